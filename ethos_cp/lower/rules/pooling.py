"""MAX_POOL_2D and AVERAGE_POOL_2D."""

import math

import numpy as np

from ethos_cp.hw.limits import KernelLimits
from ethos_cp.ir.graph import Array, Op
from ethos_cp.ir.operators import Pool
from ethos_cp.ir.program import Operation, Rounding, Scale, View
from ethos_cp.ir.semantics import type_range
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.filters import Filters
from ethos_cp.lower.machinery.kernels import combine, uniform_weights, with_zero_point
from ethos_cp.lower.machinery.rescaling import input_view, output_view
from ethos_cp.lower.machinery.rule import FUSED_ACTIVATION, SAME_TYPE, Limit, Rule, meaning, same
from ethos_cp.lower.machinery.scaling import average_scale
from ethos_cp.lower.machinery.sliding import (
    IMAGE_LIMITS,
    Axis,
    axes_of,
    images,
    lying_down,
    needs_margins,
    slide,
    split_at_edges,
    window_of,
    with_margins,
)
from ethos_cp.lower.machinery.unsupported import UnsupportedError
from ethos_cp.lower.rules.convolution import convolve

_MAX_WIDE_AVERAGE = 32767  # beyond this, the reciprocal's excess could round an int16 average the wrong way
_MAX_POSITIONAL_SIDE = 32  # likewise for bytes, with 30 bits for every reciprocal
_MOST_EDGE_COMMANDS = 8


def _lower(op: Op, build: Builder) -> None:
    typed = meaning(op, Pool)
    y, x = axes_of(op, typed.sliding, typed.taps)
    if typed.padding_value is None:
        y, x = y.trimmed()[1], x.trimmed()[1]
    for ifm, ofm, image_y in images(input_view(op, build, op.operands[0]), output_view(op, build), y):
        if op.kind == "MAX_POOL_2D":
            _max_pool(build, ifm, ofm, image_y, x, typed.rescale.clamp)
        elif typed.padding_value is None:
            _average_pool(build, ifm, ofm, image_y, x, typed)
        else:
            _average_with_padding(build, with_zero_point(ifm, typed.padding_value), ofm, image_y, x, typed)


def _max_pool(build: Builder, ifm: View, ofm: View, y: Axis, x: Axis, clamp: tuple[int, int]) -> None:
    def emit(ifm: View, ofm: View, y: Axis, x: Axis) -> None:
        ifm, ofm, y, x = _fitted(build.limits, ifm, ofm, y, x)
        build.add(Operation.MAX_POOL, ifm, ofm, window=window_of(y, x), clamp=clamp)

    (near_y, far_y), (near_x, far_x) = _factored(y, build.limits.stride), _factored(x, build.limits.stride)
    if near_y.taps * near_x.taps > 1:
        partial = build.scratch("partial", ifm.dtype, (near_y.count, near_x.count, ifm.depth))
        slide(build, ifm, partial, near_y, near_x, emit)
        _max_pool(build, partial, ofm, far_y, far_x, clamp)
        return
    if needs_margins(build.limits, y, x):
        ifm, y, x = with_margins(build, ifm, y, x, type_range(ifm.dtype)[0])
    slide(build, ifm, ofm, y, x, emit)


def _factored(axis: Axis, most_stride: int) -> tuple[Axis, Axis]:
    """A maximum with a large stride is a maximum of maxima with smaller ones, if window and padding divide alike."""
    common = math.gcd(axis.stride, axis.taps, axis.pad) if axis.stride > most_stride and axis.count > 1 else 1
    factor = max(factor for factor in range(1, most_stride + 1) if common % factor == 0)
    size = -(-axis.size // factor)
    far = Axis(size, axis.count, axis.taps // factor, axis.stride // factor, pad=axis.pad // factor)
    return Axis(axis.size, size, factor, factor), far


def _average_pool(build: Builder, ifm: View, ofm: View, y: Axis, x: Axis, typed: Pool) -> None:
    def emit(ifm: View, ofm: View, y: Axis, x: Axis) -> None:
        ifm, ofm, y, x = _fitted(build.limits, ifm, ofm, y, x)
        count = y.taps * x.taps
        bits = min(typed.reciprocal_bits, build.limits.multiplier_bits - 1)
        if bits < typed.reciprocal_bits and ifm.element_bytes == 2 and count > _MAX_WIDE_AVERAGE // 2:
            raise UnsupportedError(
                f"an int16 window's area must be at most {_MAX_WIDE_AVERAGE // 2}, found {count}: use MEAN"
            )
        scale = average_scale(count, bits) if count > 1 else Scale()
        arithmetic = {"scale": scale, "rounding": Rounding.NATURAL, "clamp": typed.rescale.clamp}
        build.add(Operation.AVERAGE_POOL, ifm, ofm, window=window_of(y, x), **arithmetic)

    cut_edges = (y.is_padded or x.is_padded) and max(y.taps, x.taps) > build.limits.padded_average_side
    if cut_edges and _has_many_edges(ifm, y, x) and not build.conservative and not build.takes("apart"):
        _average_by_position(build, ifm, ofm, y, x, typed.rescale.clamp)
    else:
        slide(build, ifm, ofm, y, x, emit, cut_edges)


def _has_many_edges(ifm: View, y: Axis, x: Axis) -> bool:
    """And whether `_average_by_position` would be exact."""
    is_small = ifm.element_bytes == 1 and max(y.taps, x.taps) <= _MAX_POSITIONAL_SIDE
    return is_small and len(split_at_edges(y)) * len(split_at_edges(x)) > _MOST_EDGE_COMMANDS


def _average_by_position(build: Builder, ifm: View, ofm: View, y: Axis, x: Axis, clamp: tuple[int, int]) -> None:
    """Multiplies each sum by a little over the reciprocal of its own count, so that halves round away from zero."""

    def covered(axis: Axis) -> Array:
        starts = np.arange(axis.count) * axis.stride - axis.pad
        return np.asarray(np.minimum(starts + axis.taps, axis.size) - np.maximum(starts, 0))

    sums, ones = build.scratch("sums", "int32", ofm.shape), uniform_weights(np.ones((ifm.depth, y.taps, x.taps, 1)))
    convolve(build, ifm, sums, y, x, Filters(ones), Operation.DEPTHWISE)
    reciprocals = build.constant((1 << 30) // np.outer(covered(y), covered(x))[:, :, None] + 1, "int32")
    combine(build, Operation.MUL, sums, reciprocals, ofm, scale=Scale(1, 30), rounding=Rounding.NATURAL, clamp=clamp)


def _average_with_padding(build: Builder, ifm: View, ofm: View, y: Axis, x: Axis, typed: Pool) -> None:
    """The elements of a folded PAD count towards the average, as a convolution's padding does."""
    count = y.taps * x.taps
    scale = average_scale(count, typed.reciprocal_bits)
    if typed.reciprocal_bits > 30:  # halved and rounded up, the multiplier fits 31 bits like any other
        scale = Scale(scale.multiplier // 2 + 1, scale.shift - 1)
    bias = count * (ifm.zero_point - typed.zero_points[0])
    weights = uniform_weights(np.ones((ifm.depth, y.taps, x.taps, 1)), scale, bias)
    convolve(build, ifm, ofm, y, x, Filters(weights, Rounding.NATURAL, typed.rescale.clamp), Operation.DEPTHWISE)


def _fitted(limits: KernelLimits, ifm: View, ofm: View, y: Axis, x: Axis) -> tuple[View, View, Axis, Axis]:
    y, x = y.trimmed()[1], x.trimmed()[1]
    return (y.span > limits.pool_rows and lying_down(limits, ifm, ofm, y, x)) or (ifm, ofm, y, x)


def _wide_average(op: Op) -> int | None:
    area = int(op.options["filter_height"] * op.options["filter_width"])
    return area if op.outputs[0].dtype == "int16" and area > _MAX_WIDE_AVERAGE else None


_LIMITS = (
    *IMAGE_LIMITS,
    SAME_TYPE,
    same("input and output depths", lambda op: (op.operands[0].shape[3], op.outputs[0].shape[3]), "convert it again"),
    FUSED_ACTIVATION,
)
_WIDE_AVERAGE = Limit(f"an int16 window's area must be at most {_MAX_WIDE_AVERAGE}", _wide_average, "use MEAN")
RULES = (
    Rule(("MAX_POOL_2D",), _lower, _LIMITS, note="Any stride and batch."),
    Rule(("AVERAGE_POOL_2D",), _lower, (*_LIMITS, _WIDE_AVERAGE), note="Any stride, padding and batch."),
)
