import pytest
from hypothesis import given
from hypothesis import strategies as st

from devkit.builder import REDUCTIONS, Builder
from tests.lower.rules.strategies import (
    TYPES,
    UNSTRIPED,
    any_input,
    any_output_quant,
    arg_max,
    builders,
    kernels_of,
    npus,
    shapes,
)
from tests.support import compile_and_verify


@pytest.mark.parametrize("kind", ["SUM", "MEAN"])
@pytest.mark.parametrize("axis", range(4))
def test_each_axis_with_a_zero_point_takes_one_kernel(kind, axis):
    b = Builder()
    model = b.build(b.reduce(kind, b.input((1, 5, 7, 17), quant=(0.03, -21)), [axis]))
    assert len(kernels_of(compile_and_verify(model))) == 1


@pytest.mark.parametrize("kind", REDUCTIONS)
@given(b=builders(), shape=shapes.filter(len), keep_dims=st.booleans(), npu=npus, data=st.data())
def test_any_axes_are_exact(kind, b, shape, keep_dims, npu, data):
    axes = data.draw(st.lists(st.integers(-len(shape), len(shape) - 1), min_size=1, max_size=min(len(shape), 4)))
    x = any_input(b, shape)
    quant = any_output_quant(b, x) if kind in ("MEAN", "SUM") else None
    compile_and_verify(b.build(b.reduce(kind, x, axes, keep_dims, quant)), npu)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((1, 256, 3, 2), (1, 2)),
        ((1, 257, 3, 2), (1, 2)),
        ((1, 256, 256, 2), (1, 2)),
        ((1, 257, 301, 2), (1, 2)),
        ((2, 300, 300, 1), (1, 2, 3)),
        ((3, 4, 5, 6), (1, 3)),
        ((3, 4, 5, 6), (0, 2)),
        ((2, 65540), (0,)),
        ((65540, 2), (1,)),
    ],
)
def test_long_and_scattered_axes_are_exact(shape, axes):
    b = Builder()
    compile_and_verify(b.build(b.mean(b.input(shape), axes)), **UNSTRIPED)


@pytest.mark.parametrize(("kind", "dtype"), [("MEAN", "int16"), ("REDUCE_MAX", "int8")])
@pytest.mark.parametrize("count", [65536, 65538])
def test_the_limit_on_values_reduced(kind, dtype, count):
    b = Builder(dtype)
    compile_and_verify(b.build(b.reduce(kind, b.input((1, count)), [1])), cpu_ops=[kind] * (count > 65536))


@given(builders(TYPES[:2]), shapes.filter(len), st.sampled_from(["int32", "int64"]), npus, st.data())
def test_arg_max_finds_the_first_greatest_along_any_axis(b, shape, dtype, npu, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    compile_and_verify(b.build(arg_max(b, any_input(b, shape), axis, dtype)), npu)


@pytest.mark.parametrize("shape", [(1, 16, 12, 21), (131, 5)])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_arg_max_over_the_channels_of_many_positions(shape, dtype):
    b = Builder()
    compile_and_verify(b.build(arg_max(b, b.input(shape), -1, dtype)))


@pytest.mark.parametrize("count", [128, 129, 32768, 32769])
def test_arg_max_at_the_limits_of_each_method(count):
    b = Builder()
    compile_and_verify(b.build(arg_max(b, b.input((3, count)), 1)), cpu_ops=["ARG_MAX"] * (count > 32768), **UNSTRIPED)
