import pytest
from hypothesis import given
from hypothesis import strategies as st

from devkit.builder import Builder
from tests.lower.rules.strategies import TYPES, UNSTRIPED, builders, kernels_of, npus
from tests.support import compile_and_verify

BILINEAR, NEAREST = "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"
MODES = ({}, {"align_corners": True}, {"half_pixel_centers": True})


def scaled(size, factor, mode):
    return (size - 1) * factor + 1 if "align_corners" in mode else size * factor


@pytest.mark.parametrize("kind", [BILINEAR, NEAREST])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("factor", "dtype"), list(zip((2, 4, 8), TYPES, strict=True)))
def test_powers_of_two_are_exact(kind, mode, factor, dtype):
    b = Builder(dtype)
    size = scaled(4, factor, mode), scaled(5, factor, mode)
    compile_and_verify(b.build(b.resize(kind, b.input((1, 4, 5, 3)), size, **mode)), **UNSTRIPED)


@given(
    builders(),
    st.tuples(st.integers(1, 2), st.integers(1, 6), st.integers(1, 6), st.sampled_from([1, 8, 19])),
    st.tuples(*[st.sampled_from([1, 2, 4])] * 2),
    st.sampled_from(MODES),
    npus,
)
def test_bilinear_with_any_small_factors_is_exact(b, shape, factors, mode, npu):
    size = tuple(scaled(extent, factor, mode) for extent, factor in zip(shape[1:3], factors, strict=True))
    compile_and_verify(b.build(b.resize(BILINEAR, b.input(shape), size, **mode)), npu)


@given(builders(), *[st.tuples(st.integers(1, 14), st.integers(1, 14))] * 2, st.sampled_from(MODES), npus)
def test_nearest_between_any_sizes_is_exact(b, before, after, mode, npu):
    compile_and_verify(b.build(b.resize(NEAREST, b.input((2, *before, 5)), after, **mode)), npu)


@pytest.mark.parametrize(
    ("before", "after", "dtype", "on_npu"),
    [
        ((8, 12), (4, 6), "int8", True),
        ((1, 1), (7, 9), "uint8", True),
        ((1, 5), (1, 13), "int8", True),
        ((1, 5), (1, 13), "uint8", False),
        ((1, 16), (3, 32), "uint8", False),
        ((1, 16), (4, 32), "uint8", True),
        ((4, 4), (12, 12), "int8", False),
    ],
)
def test_other_bilinear_sizes(before, after, dtype, on_npu):
    b = Builder(dtype)
    model = b.build(b.resize(BILINEAR, b.input((1, *before, 4)), after, half_pixel_centers=True))
    compile_and_verify(model, cpu_ops=[] if on_npu else [BILINEAR])


@pytest.mark.parametrize("kind", [BILINEAR, NEAREST])
def test_plain_doubling_takes_one_kernel(kind):
    b = Builder()
    assert len(kernels_of(compile_and_verify(b.build(b.resize(kind, b.input((1, 6, 7, 8)), (12, 14)))))) == 1


@pytest.mark.parametrize("kind", [BILINEAR, NEAREST])
@pytest.mark.parametrize(("dtype", "function"), [("int8", "RELU"), ("int8", "TANH"), ("int16", "RELU")])
def test_u85_applies_a_function_as_it_resizes(kind, dtype, function):
    b = Builder(dtype)
    resized = b.resize(kind, b.input((1, 4, 6, 19)), (8, 12))
    result = b.unary(function, resized, quant=resized.quantisation if function == "RELU" else None)
    assert len(kernels_of(compile_and_verify(b.build(result), "ethos-u85-256"))) == 1


@pytest.mark.parametrize(("kind", "kernels"), [(BILINEAR, 2), (NEAREST, 1)])
@pytest.mark.parametrize(("dtype", "function"), [("int8", "RELU"), ("int8", "TANH"), ("int16", "RELU")])
def test_u85_applies_an_earlier_function_only_if_the_resize_blends_nothing(kind, kernels, dtype, function):
    b = Builder(dtype)
    x = b.input((1, 4, 6, 19))
    resized = b.resize(kind, b.unary(function, x, quant=x.quantisation if function == "RELU" else None), (8, 12))
    assert len(kernels_of(compile_and_verify(b.build(resized), "ethos-u85-256"))) == kernels
