"""The zero points and the rescale of a typed operator, as views and kernels."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ethos_cp.ir.graph import Op, Tensor
from ethos_cp.ir.operators import Arithmetic, Rescale, Term
from ethos_cp.ir.program import InputScale, OperandScaling, Operation, Scale, Scaled, View
from ethos_cp.ir.semantics import type_range
from ethos_cp.lower.machinery.broadcast import aligned
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.kernels import Destination, combine, place, scale_channels, widen, with_zero_point
from ethos_cp.lower.machinery.rule import QUANTISED_TYPES, meaning
from ethos_cp.lower.machinery.sums import input_scale
from ethos_cp.lower.machinery.views import Shape, raw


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
    if rescale.is_per_channel:
        multipliers, shifts = np.array(rescale.multipliers), np.array(rescale.shifts)
        values = scale_channels(build, values, multipliers, shifts, rescale.rounding)
        rescale = replace(rescale, multipliers=(1,), shifts=(0,))
    multiplier, shift = rescale.scale if rescale.scale.shift else Scale(2 * rescale.scale.multiplier, 1)
    arithmetic: dict[str, Any] = {
        "scale": Scale(1, shift),
        "rounding": rescale.rounding,
        "clamp": clamp_of(rescale, ofm.dtype),
    }
    if ofm.dtype == "int32" and ofm.zero_point:  # which the NPU does not add to a 32-bit result
        products = combine(build, Operation.MUL, values, multiplier, **arithmetic)
        combine(build, Operation.ADD, products, ofm.zero_point, raw(ofm))
    else:
        combine(build, Operation.MUL, values, multiplier, ofm, **arithmetic)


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
