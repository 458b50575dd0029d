import pytest

from devkit.builder import Builder
from tests.support import compile_and_verify


@pytest.mark.parametrize(
    ("shape", "other", "constant", "regrouped"),
    [
        ((1, 6, 32, 1), (1, 6, 32, 1), False, (6, 2, 16)),
        ((1, 6, 32, 3), (1, 6, 1, 1), False, (6, 6, 16)),
        ((1, 6, 32, 3), (3,), True, (6, 4, 24)),
        ((1, 6, 32, 3), (3,), False, (6, 32, 3)),
        ((1, 6, 32, 3), (32, 1), True, (6, 32, 3)),
        ((1, 6, 32, 30), (1, 6, 32, 30), False, (6, 32, 30)),
    ],
)
def test_shallow_rows_are_regrouped_where_the_broadcast_allows(shape, other, constant, regrouped):
    b = Builder()
    model = b.build(b.sub(b.input(shape), b.random(other) if constant else b.input(other)))
    (kernel,) = compile_and_verify(model).program.kernels
    assert kernel.ofm.shape == regrouped
