"""Functions of one value, on every value that their input can hold."""

import pytest
from hypothesis import given

from devkit.builder import FIXED_QUANTISATION, Builder
from tests.lower.rules.strategies import (
    TYPES,
    UNSTRIPED,
    any_input,
    any_output_quant,
    any_quant,
    builders,
    every_value,
    kernels_of,
    npus,
    shapes,
)
from tests.support import compile_and_verify

# The types that a reference kernel exists for.
FUNCTIONS = {
    "ABS": ("int8", "int16"),
    "ELU": ("int8",),
    "EXP": ("int8", "int16"),
    "GELU": TYPES,
    "HARD_SWISH": ("int8", "uint8"),
    "LOG": ("int8", "int16"),
    "LOGISTIC": TYPES,
    "NEG": ("int8", "int16"),
    "RELU": TYPES,
    "RELU6": TYPES,
    "RELU_0_TO_1": ("int8", "uint8"),
    "RELU_N1_TO_1": ("int8", "uint8"),
    "RSQRT": ("int8", "int16"),
    "TANH": TYPES,
}


def check_every_value(b, apply, count, non_negative=False, **widths):
    """One model holds several differently quantised copies of the operator."""
    inputs = [any_input(b, every_value(b.dtype).shape, **widths) for _ in range(count)]
    values = [every_value(b.dtype, x.quantisation.zero_point if non_negative else None) for x in inputs]
    return compile_and_verify(b.build(*map(apply, inputs)), inputs=values, **UNSTRIPED)


@pytest.mark.parametrize(("kind", "dtype"), [(kind, dtype) for kind, types in FUNCTIONS.items() for dtype in types])
def test_functions_are_exact(kind, dtype):
    b = Builder(dtype)

    def apply(x):
        return b.unary(kind, x, quant=None if kind in FIXED_QUANTISATION else any_output_quant(b, x))

    check_every_value(b, apply, 3 if dtype == "int16" else 12, non_negative=kind == "RSQRT")


@pytest.mark.parametrize("dtype", TYPES)
def test_approximate_gelu_is_exact(dtype):
    b = Builder(dtype)
    check_every_value(b, lambda x: b.unary("GELU", x, approximate=True), 3)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("alpha", [0.0, 0.1, 1.0, 2.5, -0.3, -1.7, -0.5, -0.25, -1.5])
def test_leaky_relu_is_exact(dtype, alpha):
    b = Builder(dtype)
    quants = iter([True, False])
    check_every_value(b, lambda x: b.leaky_relu(x, alpha, x.quantisation if next(quants) else None), 2)


@pytest.mark.parametrize("kind", ["LOGISTIC", "TANH"])
@pytest.mark.parametrize("scale", [2**-12, 2**-11, 2**-13, 1.0005 * 2**-12, 1e-7, 5])
def test_built_in_functions_follow_the_references_special_scales(kind, scale):
    b = Builder("int16")
    values = every_value("int16")
    compile_and_verify(b.build(b.unary(kind, b.input(values.shape, quant=(scale, 0)))), inputs=[values])


def test_a_scale_that_overflows_the_reference_stays_on_the_cpu():
    b = Builder("int16")
    compile_and_verify(b.build(b.unary("LOGISTIC", b.input((1, 8), quant=(5.1, 0)))), cpu_ops=["LOGISTIC"])


@pytest.mark.parametrize(
    ("source", "target"),
    [(a, b) for a in TYPES for b in (*TYPES, "int32") if (a, b) not in (("int16", "uint8"), ("uint8", "int32"))],
)
def test_quantize_is_exact(source, target):
    b = Builder(source)
    other = Builder("int16" if target == "int32" else target)
    check_every_value(b, lambda x: b.unary("QUANTIZE", x, dtype=target, quant=any_quant(other)), 3)


def test_quantize_to_int32_adds_the_zero_point():
    b = Builder("int16")
    check_every_value(b, lambda x: b.unary("QUANTIZE", x, dtype="int32", quant=(0.001, -77)), 1)


@pytest.mark.parametrize(
    ("source", "target", "on_npu"),
    [("int8", "int16", True), ("uint8", "int32", True), ("int16", "int16", True), ("int16", "int8", False)],
)
def test_casts_that_lose_nothing_run_on_the_npu(source, target, on_npu):
    b = Builder(source)
    compile_and_verify(b.build(b.op("CAST", [b.input((3, 5))], dtype=target)), cpu_ops=[] if on_npu else ["CAST"])


@given(builders(), shapes, npus)
def test_any_rank_works(b, shape, npu):
    compile_and_verify(b.build(b.unary("TANH", b.unary("RELU", any_input(b, shape)))), npu)


@pytest.mark.parametrize("shape", [(1, 65537), (70001, 1), (65537, 1, 2)])
def test_an_axis_may_be_longer_than_the_npus(shape):
    b = Builder()
    compile_and_verify(b.build(b.unary("TANH", b.input(shape))), **UNSTRIPED)


def test_a_chain_of_byte_functions_costs_no_kernel():
    b = Builder()
    x = b.unary("HARD_SWISH", b.conv(b.input((1, 4, 4, 8)), 8))
    y = b.mul(b.add(x, b.quantised(3.0), "RELU6"), b.quantised(1 / 6))
    assert len(kernels_of(compile_and_verify(b.build(y)))) == 1


@pytest.mark.parametrize("scales", [(0.03, 14.0), (0.001, 0.4), (3e-7, 1e-7)])
def test_hard_swish_may_shift_by_15_bits(scales):
    b = Builder()
    x = b.input((1, 4, 4, 128), quant=(scales[0], -21))
    compile_and_verify(b.build(b.unary("HARD_SWISH", x, quant=(scales[1], 3))), cpu_ops=[])
