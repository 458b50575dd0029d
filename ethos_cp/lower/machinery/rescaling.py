"""The zero points and the rescale of a typed operator, as views and kernels."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from ethos_cp.integers import round_up
from ethos_cp.ir.graph import Op, Tensor
from ethos_cp.ir.operators import Arithmetic, Rescale, Term
from ethos_cp.ir.program import InputScale, OperandScaling, Operation, Scale, Scaled, View
from ethos_cp.ir.semantics import type_range
from ethos_cp.lower.machinery.broadcast import aligned
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.kernels import (
    Destination,
    Operand,
    channel_scales,
    combine,
    place,
    scale_channels,
    widen,
    with_zero_point,
)
from ethos_cp.lower.machinery.rule import QUANTISED_TYPES, meaning
from ethos_cp.lower.machinery.sums import input_scale
from ethos_cp.lower.machinery.views import Shape, crop, raw

_COMMAND_VALUES = 200  # that the NPU scales in the time that one more command costs
_SUM_TYPES = ("int8", "int16", "int32")  # that Vela's streams scale preloaded sums to


def clamp_of(rescale: Rescale, dtype: str) -> tuple[int, int] | None:
    """The NPU does not clamp 32 bits."""
    return None if dtype == "int32" else rescale.clamp


def input_view(op: Op, build: Builder, tensor: Tensor, shape: Shape | None = None) -> View:
    return with_zero_point(build.view(tensor, shape), meaning(op, Arithmetic).zero_points[0])


def output_view(op: Op, build: Builder, shape: Shape | None = None) -> View:
    return with_zero_point(build.view(op.outputs[0], shape), meaning(op, Arithmetic).rescale.zero_point)


def operand_views(op: Op, build: Builder) -> Iterator[tuple[View, ...]]:
    """Of an elementwise operator: its inputs and then its output, once for each kernel needed."""
    typed = meaning(op, Arithmetic)
    for views in aligned(build, *op.operands, op.outputs[0]):
        yield tuple(map(with_zero_point, views, (*typed.zero_points, typed.rescale.zero_point)))


def rescale_32(build: Builder, values: View, rescale: Rescale, ofm: View) -> None:
    if ofm.dtype == "int32" and ofm.zero_point:  # which the NPU does not add to a 32-bit result
        products = place(build, "int32", ofm.shape)
        rescale_32(build, values, rescale, products)
        combine(build, Operation.ADD, products, ofm.zero_point, raw(ofm))
    elif rescale.is_per_channel:
        _rescale_channels(build, values, rescale, ofm)
    else:
        multiplier, shift = rescale.scale if rescale.scale.shift else Scale(2 * rescale.scale.multiplier, 1)
        _multiply(build, values, multiplier, shift, rescale, ofm)


def _multiply(build: Builder, values: View, factors: Operand, shift: int, rescale: Rescale, ofm: View) -> None:
    clamp = clamp_of(rescale, ofm.dtype)
    combine(build, Operation.MUL, values, factors, ofm, scale=Scale(1, shift), rounding=rescale.rounding, clamp=clamp)


def _rescale_channels(build: Builder, values: View, rescale: Rescale, ofm: View) -> None:
    """A product has one shift. So neighbours that share one go together, if that is less work than whole passes."""
    multipliers, shifts = np.array(rescale.multipliers), np.array(rescale.shifts)
    if build.limits.preloads_sums and ofm.dtype in _SUM_TYPES and (ofm.dtype == "int8" or not ofm.zero_point):
        weights, clamp = channel_scales(multipliers, shifts), clamp_of(rescale, ofm.dtype)
        build.add(Operation.NO_POOL, values, ofm, weights=weights, rounding=rescale.rounding, clamp=clamp)
        return

    def work(depth: int) -> int:
        return _COMMAND_VALUES + ofm.height * ofm.width * round_up(depth, build.limits.channel_lanes)

    runs = [slice(*ends) for ends in pairwise((0, *(np.flatnonzero(np.diff(shifts)) + 1).tolist(), len(shifts)))]
    passes = 2 if build.limits.preloads_sums else 2 * len(set(rescale.shifts))
    if shifts.min() and sum(work(run.stop - run.start) for run in runs) <= passes * work(len(shifts)):
        for run in runs:
            factors = build.constant(multipliers[run], "int32")
            _multiply(build, crop(values, c=run), factors, int(shifts[run.start]), rescale, crop(ofm, c=run))
    else:
        _multiply(build, scale_channels(build, values, multipliers, shifts, rescale.rounding), 2, 1, rescale, ofm)


def term_32(build: Builder, values: View, term: Term, result: Destination = "int32") -> View:
    """A term of a sum, in 32 bits. Its input has its zero point."""
    factor, is_wide = term.whole_factor, values.dtype == "int32"
    if factor == 1 and is_wide and isinstance(result, str):
        return values
    may_scale = build.limits.scales_each_operand and values.dtype in QUANTISED_TYPES
    if factor != 1 and may_scale and (own := input_scale(term)):
        scaling = OperandScaling(Scaled.EACH, each=(own, InputScale()))
        return combine(build, Operation.ADD, values, 0, result, operand_scaling=scaling)
    if factor is not None and not is_wide and factor <= type_range(values.dtype)[1]:
        return widen(build, values, result) if factor == 1 else combine(build, Operation.MUL, values, factor, result)
    assert not term.left_shift
    ofm = place(build, result, values.shape)
    rescale = Rescale((term.scale.multiplier,), (term.scale.shift,), term.rounding, 0, type_range("int32"))
    rescale_32(build, values if is_wide else widen(build, values), rescale, ofm)
    return ofm
