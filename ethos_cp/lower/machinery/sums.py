"""How ADD and SUB scale their operands and their result."""

from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ethos_cp.ir.graph import Array, Op
from ethos_cp.ir.operators import Sum, Term
from ethos_cp.ir.program import InputScale, OperandScaling, Rounding, Scale, Scaled
from ethos_cp.lower.machinery.luts import slope_range, stored_values
from ethos_cp.lower.machinery.rule import meaning
from ethos_cp.lower.machinery.scaling import quantise_multiplier

_MAX_FACTOR = 32767
_FACTOR_ATTEMPTS = 12
_LEFT_SHIFTS = {"int8": 20, "uint8": 20, "int16": 15}


class Scaling(NamedTuple):
    """Fields of a kernel."""

    operand_scaling: OperandScaling
    scale: Scale
    rounding: Rounding


def weighted(a_factor: int, b_factor: int) -> OperandScaling:
    return OperandScaling(Scaled.BOTH, Scale(a_factor, 0), b_factor)


def sum_scaling(op: Op, conservative: bool, scales_each: bool) -> Scaling | None:
    """Whole factors where they are exact, as the NPU applies them 1.5 times as fast as a fractional one.

    None if no one kernel is exact.
    """
    typed, (a, b), result = meaning(op, Sum), op.operands, op.outputs[0]
    if a.dtype != b.dtype or a.dtype == "int32" or (conservative and a.dtype != result.dtype):
        return None
    if result.dtype == "int32":  # which the NPU is not known to scale
        is_plain = typed.rescale.scales_nothing and all(term.whole_factor == 1 for term in typed.terms)
        return Scaling(OperandScaling(), Scale(), Rounding.DOUBLE) if is_plain else None
    if scales_each:
        each = tuple(filter(None, map(input_scale, typed.terms)))
        scaling = OperandScaling(Scaled.EACH, each=each)
        return Scaling(scaling, typed.rescale.scale, typed.rescale.rounding) if len(each) == 2 else None
    if "int16" not in (a.dtype, result.dtype) and not conservative and (found := _search_whole_factors(op)):
        return found
    return _whole_factors(typed, conservative) or _one_scaled(typed, _LEFT_SHIFTS[a.dtype])


def input_scale(term: Term) -> InputScale | None:
    """With its left shift taken into the scale, if a 31-bit multiplier has room for that."""
    multiplier, shift = term.scale.multiplier, term.scale.shift - term.left_shift
    scale = Scale(multiplier << max(-shift, 0), max(shift, 0))
    return InputScale(scale, term.rounding, term.left_shift) if scale.multiplier < 1 << 31 else None


def _whole_factors(typed: Sum, conservative: bool) -> Scaling | None:
    a, b = (term.whole_factor for term in typed.terms)
    (multiplier, shift), rounding = typed.rescale.scale, typed.rescale.rounding
    if not (a and b) or (conservative and a != b):
        return None
    # A power of two can move into the result's shift, unless that would change where it first rounds.
    rounds_once = rounding is Rounding.NATURAL or shift <= 31
    while max(a, b) > _MAX_FACTOR and rounds_once and shift and a % 2 == b % 2 == 0:
        a, b, shift = a // 2, b // 2, shift - 1
    return Scaling(weighted(a, b), Scale(multiplier, shift), rounding) if max(a, b) <= _MAX_FACTOR else None


def _one_scaled(typed: Sum, left_shift: int) -> Scaling | None:
    """The NPU shifts one operand left by a fixed count, and scales the other."""
    for scaled, (fine, coarse) in ((Scaled.A, typed.terms), (Scaled.B, typed.terms[::-1])):
        is_shifted_alike = fine.left_shift == left_shift
        if coarse.whole_factor == 1 << left_shift - 1 and fine.factor <= coarse.factor:
            if not is_shifted_alike and (fine.rounds_twice or fine.scale.shift + left_shift > 62):
                continue
            scale = Scale(fine.scale.multiplier, fine.scale.shift - fine.left_shift)
            operands = OperandScaling(scaled, scale, 0, fine.rounding if is_shifted_alike else Rounding.NATURAL)
            return Scaling(operands, typed.rescale.scale, typed.rescale.rounding)
    return None


def _search_whole_factors(op: Op) -> Scaling | None:
    """Tries ratios near that of the two scales, against the reference on every pair of 8-bit operands."""
    typed = meaning(op, Sum)
    if not all(term.factor for term in typed.terms):
        return None
    a, b = (
        stored_values(each.dtype) if each.data is None else np.unique(each.data).astype(int) for each in op.operands
    )
    wanted = typed(a[:, None], b) - typed.rescale.zero_point
    low, high = (bound - typed.rescale.zero_point for bound in typed.rescale.clamp)
    a, b = a[:, None] - typed.zero_points[0], b - typed.zero_points[1]
    for a_factor, b_factor in _ratios(Fraction(typed.terms[0].factor) / Fraction(typed.terms[1].factor)):
        sums = a * a_factor + b * (-b_factor if typed.subtracts else b_factor)
        if scale := _fit_scale(sums.ravel(), wanted.ravel(), low, high):
            return Scaling(weighted(a_factor, b_factor), scale, Rounding.NATURAL)
    return None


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
