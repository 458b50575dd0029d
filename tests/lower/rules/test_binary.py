"""Elementwise functions of two tensors."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from devkit.builder import Builder
from ethos_cp.ir.program import Scaled
from tests.lower.rules.strategies import (
    TYPES,
    any_input,
    any_output_quant,
    any_quant,
    builders,
    kernels_of,
    npus,
    shapes,
)
from tests.support import compile_and_verify

KINDS = ("ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE")
CASES = [(kind, dtype) for kind in KINDS for dtype in TYPES if (kind, dtype) != ("SQUARED_DIFFERENCE", "uint8")]


def apply(b, kind, x, y, activation="NONE", quant=None):
    if kind in ("ADD", "SUB", "MUL"):
        return getattr(b, kind.lower())(x, y, activation, quant)
    return b.binary(kind, x, y, quant)


@pytest.mark.parametrize(("kind", "dtype"), CASES)
def test_every_pair_of_bytes_and_many_pairs_of_words_are_exact(kind, dtype):
    b, limits = Builder(dtype), np.iinfo(dtype)
    values = np.linspace(limits.min, limits.max, 256).astype(dtype)
    pairs = [grid.reshape(1, 32, 64, 32) for grid in np.meshgrid(values, values)]
    outputs = []
    for number in range(5):
        x = any_input(b, pairs[0].shape, least=4, most=12)
        y = any_input(b, x.shape) if number else b.input(x.shape, quant=x.quantisation)
        outputs.append(apply(b, kind, x, y))
    compile_and_verify(b.build(*outputs), inputs=pairs * 5)


@pytest.mark.parametrize("kind", KINDS)
@given(data=st.data(), shape=shapes, npu=npus, activation=st.sampled_from(["NONE", "RELU", "RELU6", "RELU_N1_TO_1"]))
def test_any_broadcast_of_tensors_and_constants_is_exact(kind, data, shape, npu, activation):
    b = data.draw(builders([dtype for name, dtype in CASES if name == kind]))
    constant_side = data.draw(st.sampled_from([None, 0, 1]))
    operands = []
    for side in range(2):
        own = [data.draw(st.sampled_from([extent, extent, 1])) for extent in shape]
        own = own[data.draw(st.sampled_from([0, 0, 1, len(own)])) :]
        operands.append(b.random(own) if side == constant_side else any_input(b, own))
    compile_and_verify(b.build(apply(b, kind, *operands, activation, any_output_quant(b, operands[0]))), npu)


@pytest.mark.parametrize(
    ("first", "second"),
    [((2, 3, 4, 5), (1, 3, 1, 5)), ((2, 1, 4, 1, 6), (1, 3, 1, 5, 1)), ((7, 1), (1, 9)), ((3, 65540), (65540,))],
)
def test_broadcasts_beyond_the_npus_own_are_exact(first, second):
    b = Builder()
    compile_and_verify(b.build(b.sub(any_input(b, first), any_input(b, second))))


@pytest.mark.parametrize("ratio", [1, 2, 1.37, 1e-3, 1e-6])
def test_sums_of_very_different_scales_are_exact(ratio):
    b = Builder()
    x, y = b.input((1, 40, 40, 16), quant=(0.05, 3)), b.input((1, 40, 40, 16), quant=(0.05 * ratio, -9))
    compile_and_verify(b.build(b.add(x, y, quant=(0.1, 1)), b.sub(y, x)))


@pytest.mark.parametrize("kind", KINDS[:3])
@pytest.mark.parametrize("activation", ["NONE", "RELU"])
def test_int32_is_not_scaled_and_cannot_be_clamped(kind, activation):
    b = Builder("int32")
    result = apply(b, kind, b.constant([-7, 48, 300]), b.input((5, 3)), activation)
    compile_and_verify(b.build(result), cpu_ops=[kind] * (activation != "NONE" or kind == "MUL"))


def test_most_byte_sums_use_the_faster_operand_scaling():
    b = Builder()
    sums = [b.add(any_input(b, (1, 4), least=4, most=12), any_input(b, (1, 4), least=4, most=12)) for _ in range(20)]
    scaled = [kernel.operand_scaling.scaled for kernel in kernels_of(compile_and_verify(b.build(*sums)))]
    assert scaled.count(Scaled.BOTH) >= 17


def test_scaling_by_a_number_needs_no_table():
    b = Builder()
    (kernel,) = kernels_of(compile_and_verify(b.build(b.mul(b.input((1, 64)), b.quantised(0.4), quant=(0.03, 5)))))
    assert kernel.lut is None


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize(("width", "has_table"), [(16, False), (256, True)])
def test_on_u85_a_falling_line_needs_no_table_on_a_small_map(dtype, width, has_table):
    b = Builder(dtype)
    model = b.build(b.mul(b.input((1, 2, width, 16)), b.quantised(-0.4), quant=(0.03, 70)))
    (kernel,) = kernels_of(compile_and_verify(model, "ethos-u85-256"))
    assert (kernel.lut is not None) == has_table


@given(builders(), st.sampled_from([(16,), (1, 1, 16), (5, 3, 16), (5, 1, 1), (1,)]), st.booleans(), npus)
def test_prelu_is_exact(b, slope_shape, computed, npu):
    low, high = np.sort(b.rng.uniform(-1, 2, 2))
    dtype = "uint8" if b.dtype == "uint8" else "int8"
    slopes = b.input(slope_shape, dtype, (0.01, 40)) if computed else b.random(slope_shape, low, high, dtype)
    x = any_input(b, (2, 5, 3, 16))
    compile_and_verify(b.build(b.binary("PRELU", x, slopes, any_output_quant(b, x))), npu)


def test_int16_slopes_stay_on_the_cpu():
    b = Builder("int16")
    compile_and_verify(b.build(b.binary("PRELU", b.input((2, 8)), b.random((8,)))), cpu_ops=["PRELU"])


@pytest.mark.parametrize(
    ("low", "high", "rescaled", "passes"),
    [(-0.5, 0.9, False, 2), (-0.5, 0.9, True, 3), (1.1, 2, True, 3), (0.1, 2, True, 3), (-0.5, 2, True, 4)],
)
def test_prelu_takes_few_passes(low, high, rescaled, passes):
    b = Builder()
    x = b.input((1, 16, 16, 8))
    y = b.binary("PRELU", x, b.quantised(np.linspace(low, high, 8)), any_quant(b, 5, 9) if rescaled else x.quantisation)
    assert len(kernels_of(compile_and_verify(b.build(y), disable=("two-pass-prelu",)))) == passes
