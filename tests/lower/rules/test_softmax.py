import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from devkit.builder import Builder
from tests.lower.rules.strategies import TYPES, UNSTRIPED, any_input, builders, kernels_of, npus
from tests.support import compile_and_verify

WIDE_OUTPUT = {"dtype": "int16", "quant": (1 / 65536, -32768)}


@given(
    builders(),
    st.sampled_from([(), (1,), (3,), (2, 7), (1, 9, 16), (2, 3, 4, 2), (67,), (1, 131)]),
    st.sampled_from([1, 2, 3, 12, 17, 100]),
    st.sampled_from([1.0, 0.3, 4.0]),
    npus,
)
def test_softmax_is_exact(b, positions, classes, beta, npu):
    compile_and_verify(b.build(b.softmax(any_input(b, (*positions, classes)), beta)), npu, **UNSTRIPED)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", [(1, 32, 32, 5), (1, 1001), (3, 300)])
def test_many_values_are_exact(dtype, shape):
    b = Builder(dtype)
    compile_and_verify(b.build(b.softmax(any_input(b, shape, least=30))), **UNSTRIPED)


@pytest.mark.parametrize("classes", [1, 2, 3, 40])
def test_int8_to_int16_is_exact(classes):
    b = Builder()
    compile_and_verify(b.build(b.softmax(b.input((50, classes)), **WIDE_OUTPUT)))


@pytest.mark.parametrize(
    ("dtype", "scale", "output", "kernels"),
    [
        ("int8", 0.1, {}, 1),
        ("uint8", 0.3, {}, 1),
        ("int8", 0.02, {}, 3),
        ("uint8", 0.004, {}, 3),
        ("int8", 0.03, WIDE_OUTPUT, 2),
    ],
)
def test_two_classes_take_few_kernels_and_are_exact_on_every_lead(dtype, scale, output, kernels):
    b, limits = Builder(dtype), np.iinfo(dtype)
    values = np.stack([np.arange(limits.min, limits.max + 1), np.full(256, limits.min)], axis=1).astype(dtype)
    model = b.build(b.softmax(b.input(values.shape, quant=(scale, 7)), **output))
    assert len(kernels_of(compile_and_verify(model, inputs=[values]))) == kernels


def test_many_positions_need_less_memory_than_one_32_bit_copy():
    b = Builder()
    x = b.input((1, 1, 400, 16))
    compile_and_verify(b.build(b.softmax(x)), arena_cache_size=4 * x.size - 16)


def test_more_positions_than_the_npu_has_rows():
    b = Builder()
    compile_and_verify(b.build(b.softmax(b.input((65536 + 67, 3)))), **UNSTRIPED)
