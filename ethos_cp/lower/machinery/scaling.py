"""TFLite's fixed-point conventions, in the NPU's terms."""

import math

import numpy as np

from ethos_cp.ir.graph import Array, Tensor
from ethos_cp.ir.operators import scaled
from ethos_cp.ir.program import Rounding, Scale
from ethos_cp.ir.semantics import activation_clamp, activation_steps
from ethos_cp.lower.machinery.unsupported import UnsupportedError


def scale_of(tensor: Tensor) -> float:
    if tensor.quantisation is None:
        raise UnsupportedError(f"{tensor.name!r} must be quantised, found no scale: quantise the whole model")
    return tensor.quantisation.scale


def quantise_multipliers(reals: Array) -> tuple[Array, Array]:
    """TFLite's 31-bit multipliers, with the NPU's right shifts (31 minus TFLite's exponent), as int64 arrays."""
    fractions, exponents = np.frexp(np.asarray(reals, np.float64))
    multipliers = np.floor(fractions * 2.0**31 + 0.5).astype(np.int64)
    carried = multipliers == 1 << 31
    multipliers, shifts = multipliers >> carried, 31 - (exponents.astype(np.int64) + carried)
    vanishes = shifts > 62
    return np.where(vanishes, 0, multipliers), np.where(vanishes, 31, shifts)


def quantise_multiplier(real: float) -> Scale:
    """With `Rounding.DOUBLE`, equal to TFLite's QuantizeMultiplier followed by MultiplyByQuantizedMultiplier."""
    multiplier, shift = quantise_multipliers(np.array(real))
    return Scale(int(multiplier), int(shift))


def rounded_once(real: float) -> Scale:
    """With `Rounding.NATURAL`, equal to `round(x * real)` for each integer `x` that gives an 8-bit result."""
    nearest = quantise_multiplier(real)
    if real * 2**31 < 0.5:
        return nearest
    steps = np.rint((np.arange(-256, 256) + 0.5) / real)
    inputs = np.clip(steps[:, None] + (-1, 0, 1), -(2**31), 2**31 - 1).astype(np.int64)
    expected = np.copysign(np.floor(np.abs(inputs * real) + 0.5), inputs).clip(-256, 256)
    for multiplier in (nearest.multiplier + excess for excess in (0, 1, -1)):
        results = (inputs * multiplier + (1 << max(nearest.shift, 0) >> 1)) >> max(nearest.shift, 0)
        if np.array_equal(results.clip(-256, 256), expected):
            return Scale(multiplier, nearest.shift)
    raise UnsupportedError(f"a 31-bit multiplier must round as the scale does, found none for {real}: use int8")


def reduce_multipliers(multipliers: Array, shifts: Array) -> tuple[Array, Array]:
    """The 15-bit form that TFLite uses on 64-bit accumulators, to be applied with `Rounding.NATURAL`."""
    return np.minimum((multipliers + (1 << 15)) >> 16, 0x7FFF), shifts - 16


def apply_scale(values: Array, scale: Scale) -> Array:
    """What `Rounding.DOUBLE` makes of values that fit 32 bits."""
    if scale.shift < 0:
        raise UnsupportedError(f"the rescaling shift must be 0 or more, found {scale.shift}: calibrate the model again")
    return scaled(values, *scale, Rounding.DOUBLE)


def average_scale(count: int, reciprocal_bits: int = 31) -> Scale:
    """Divides a sum of `count` elements; the small excess makes halves round away from zero."""
    bits = (count - 1).bit_length()
    return Scale((((1 << reciprocal_bits) + 1) << bits) // count, reciprocal_bits + bits)


def activation_range(activation: str, output: Tensor) -> tuple[int, int]:
    """`activation_clamp`, if the reference's own arithmetic for it does not overflow."""
    for bound, steps in activation_steps(activation, output).items():
        if math.isfinite(bound) and not abs(steps) < 2**31 - 2**16:
            raise UnsupportedError(f"{activation} must clamp within 32 bits, found {steps:.3g}: calibrate it again")
    return activation_clamp(activation, output)
