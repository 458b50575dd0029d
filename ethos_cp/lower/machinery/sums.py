"""How ADD and SUB scale their operands and their result."""

from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ethos_cp.ir.graph import Array, Op, Tensor
from ethos_cp.ir.program import OperandScaling, Rounding, Scale, Scaled
from ethos_cp.ir.semantics import zero_point_of
from ethos_cp.lower.machinery.luts import centred_values, slope_range
from ethos_cp.lower.machinery.scaling import apply_scale, quantise_multiplier, scale_of

_MAX_FACTOR = 32767
_FACTOR_ATTEMPTS = 12


class Scaling(NamedTuple):
    """Fields of a kernel."""

    operand_scaling: OperandScaling
    scale: Scale
    rounding: Rounding


class _ReferenceScales(NamedTuple):
    """The reference shifts both operands left, brings them to a common scale, and scales their sum."""

    left_shift: int
    a: Scale
    b: Scale
    result: Scale


def weighted(a_factor: int, b_factor: int) -> OperandScaling:
    return OperandScaling(Scaled.BOTH, Scale(a_factor, 0), b_factor)


def reference_sum(op: Op, a: Array, b: Array) -> Array:
    """Of operands less their zero points; the result has neither zero point nor clamp."""
    reference = _reference(op)
    a, b = apply_scale(a << reference.left_shift, reference.a), apply_scale(b << reference.left_shift, reference.b)
    return apply_scale(a - b if op.kind == "SUB" else a + b, reference.result)


def sum_scaling(op: Op, bounds: tuple[int, int], conservative: bool) -> Scaling:
    """Whole factors where they are exact, as the NPU applies them 1.5 times as fast as a fractional one."""
    left_shift, a, b, result = _reference(op)
    if op.outputs[0].dtype != "int16":
        if not conservative and (found := _search_whole_factors(op, bounds)):
            return found
    elif a == b:
        return Scaling(weighted(1 << (left_shift - 1), 1 << (left_shift - 1)), result, Rounding.DOUBLE)
    scaled, smaller = (Scaled.A, a) if scale_of(op.operands[0]) <= scale_of(op.operands[1]) else (Scaled.B, b)
    operands = OperandScaling(scaled, Scale(smaller.multiplier, smaller.shift - left_shift), 0)
    return Scaling(operands, result, Rounding.DOUBLE)


def _reference(op: Op) -> _ReferenceScales:
    a, b, output = map(scale_of, (*op.operands, *op.outputs))
    left_shift, common = 15 if op.outputs[0].dtype == "int16" else 20, 2 * max(a, b)
    reals = (a / common, b / common, common / (output * 2**left_shift))
    return _ReferenceScales(left_shift, *map(quantise_multiplier, reals))


def _search_whole_factors(op: Op, bounds: tuple[int, int]) -> Scaling | None:
    """Tries ratios near that of the two scales, against the reference on every pair of 8-bit operands."""
    a, b = _reachable(op.operands[0])[:, None], _reachable(op.operands[1])
    low, high = (bound - zero_point_of(op.outputs[0]) for bound in bounds)
    wanted = np.clip(reference_sum(op, a, b), low, high)
    for a_factor, b_factor in _ratios(Fraction(scale_of(op.operands[0])) / Fraction(scale_of(op.operands[1]))):
        sums = a * a_factor + b * (-b_factor if op.kind == "SUB" else b_factor)
        if scale := _fit_scale(sums.ravel(), wanted.ravel(), low, high):
            return Scaling(weighted(a_factor, b_factor), scale, Rounding.NATURAL)
    return None


def _reachable(tensor: Tensor) -> Array:
    if tensor.data is None:
        return centred_values(tensor)
    return np.unique(tensor.data).astype(np.int64) - zero_point_of(tensor)


def _ratios(ratio: Fraction) -> Iterator[tuple[int, int]]:
    """The fractions of 15-bit terms that lie closest to a ratio, best first."""
    proper = float(min(ratio, 1 / ratio))
    larger = np.arange(1, _MAX_FACTOR + 1)
    smaller = np.rint(larger * proper).astype(np.int64)
    errors = np.abs(smaller / larger - proper)
    near = np.flatnonzero(errors < 1e-7)
    near = near[np.gcd(smaller[near], larger[near]) == 1]
    for index in near[np.argsort(errors[near], kind="stable")][:_FACTOR_ATTEMPTS]:
        terms = int(smaller[index]), int(larger[index])
        yield terms if ratio <= 1 else (terms[1], terms[0])


def _fit_scale(sums: Array, wanted: Array, low: int, high: int) -> Scale | None:
    """A scale that takes each sum to its wanted value, rounding naturally and then clamping, if there is one."""
    least, most = slope_range(sums, wanted, low, high)
    scale = quantise_multiplier(float(least + most) / 2)
    results = (sums * scale.multiplier + ((1 << scale.shift) >> 1)) >> scale.shift
    return scale if np.array_equal(np.clip(results, low, high), wanted) else None
