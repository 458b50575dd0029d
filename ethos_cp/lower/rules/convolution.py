"""CONV_2D and DEPTHWISE_CONV_2D."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from ethos_cp.hw.limits import KernelLimits
from ethos_cp.hw.npu import MAX_EXTENT
from ethos_cp.ir.graph import Op
from ethos_cp.ir.operators import Weighted
from ethos_cp.ir.program import Operation, View
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.filters import Filters, centred, layer_filters, layer_limits
from ethos_cp.lower.machinery.rescaling import input_view, output_view
from ethos_cp.lower.machinery.rule import (
    FUSED_ACTIVATION,
    Limit,
    Rule,
    between,
    constant,
    meaning,
    operand,
    optional_operand,
)
from ethos_cp.lower.machinery.sliding import (
    IMAGE_LIMITS,
    Axis,
    axes_of,
    images,
    lying_down,
    needs_margins,
    piece_of,
    pieces,
    slide,
    split_at_edges,
    window_of,
    with_margins,
)
from ethos_cp.lower.machinery.unsupported import UnsupportedError
from ethos_cp.lower.machinery.views import crop

_MOST_EDGE_COLUMNS = 4  # each takes a command; beyond this, a padded copy of the input is cheaper
_MOST_UNDILATED_SPAN = 32
_MOST_BUNDLES = 2048  # of groups; each is a kernel that is planned and encoded by itself
# About as many MACs take as long as starting a command, and as reading one weight from flash.
_COMMAND_MACS = 50_000
_WEIGHT_MACS = 64
_SLOW_FLASH = 8  # times that, at the most


def _lower(op: Op, build: Builder) -> None:
    source, values = operand(op, 0), centred(op)
    if op.kind == "DEPTHWISE_CONV_2D":
        values = values.transpose(3, 1, 2, 0)
    (rows, y), (columns, x) = (axis.trimmed() for axis in axes_of(op, meaning(op, Weighted).sliding, values.shape[1:3]))
    whole_ifm, whole_ofm = input_view(op, build, source), output_view(op, build)
    filters = layer_filters(op, source, values[:, rows, columns], optional_operand(op, 2))
    filters, y, x = _undilated(build, filters, y, x)
    for operation, inputs, outputs, part in _groups(filters, source.shape[3], build.limits.channel_lanes):
        for ifm, ofm, image_y in images(crop(whole_ifm, c=inputs), crop(whole_ofm, c=outputs), y):
            convolve(build, ifm, ofm, image_y, x, part, operation)


def _undilated(build: Builder, filters: Filters, y: Axis, x: Axis) -> tuple[Filters, Axis, Axis]:
    """A large dilation takes a command for each phase. In a small layer, zeros between the taps cost less.

    They can in a larger one too, if each phase must read the weights from slow flash. The planner decides that.
    """
    limits = build.limits
    gaps = [axis.dilation // math.gcd(axis.dilation, limits.dilation) for axis in (y, x)]
    wide_y, wide_x = (
        replace(axis, taps=(axis.taps - 1) * gap + 1, dilation=axis.dilation // gap)
        for axis, gap in zip((y, x), gaps, strict=True)
    )
    if max(gaps) == 1 or max(wide_y.span, wide_x.span) > _MOST_UNDILATED_SPAN:
        return filters, y, x
    count, _, _, depth = filters.values.shape
    before, after = (math.prod(len(pieces(limits, axis)) for axis in axes) for axes in ((y, x), (wide_y, wide_x)))
    tap_macs = y.count * x.count * max(count, limits.channel_lanes) * max(depth, limits.channel_lanes)
    added_macs = tap_macs * (wide_y.taps * wide_x.taps - y.taps * x.taps)
    saved_macs = (before - after) * (_COMMAND_MACS + _WEIGHT_MACS * filters.values.size)
    if added_macs >= saved_macs and not (added_macs < _SLOW_FLASH * saved_macs and build.takes("spread")):
        return filters, y, x
    values = np.zeros((count, wide_y.taps, wide_x.taps, depth), np.int16)
    values[:, :: gaps[0], :: gaps[1]] = filters.values
    return filters.with_values(values), wide_y, wide_x


def _groups(filters: Filters, depth: int, lanes: int) -> Iterator[tuple[Operation, slice, slice, Filters]]:
    """The MAC array reads `lanes` input channels at once, so thinner groups are run side by side."""
    count, height, width, group_inputs = filters.values.shape
    groups = depth // group_inputs
    if groups == 1 or groups == depth == count:
        yield Operation.CONV if groups == 1 else Operation.DEPTHWISE, slice(None), slice(None), filters
        return
    group_outputs, bundle = count // groups, max(lanes // group_inputs, 1)
    if groups > (most := _MOST_BUNDLES * bundle):
        raise UnsupportedError(f"the channels must form at most {most} groups, found {groups}: split the layer")
    for first in range(0, groups, bundle):
        size = min(bundle, groups - first)
        outputs = slice(first * group_outputs, (first + size) * group_outputs)
        diagonal = np.zeros((size * group_outputs, height, width, size, group_inputs), np.int16)
        channels = np.arange(len(diagonal))
        diagonal[channels, :, :, channels // group_outputs] = filters.values[outputs]
        part = filters.with_values(diagonal.reshape(len(diagonal), height, width, -1), outputs)
        yield Operation.CONV, slice(first * group_inputs, (first + size) * group_inputs), outputs, part


def convolve(
    build: Builder, ifm: View, ofm: View, y: Axis, x: Axis, filters: Filters, operation: Operation = Operation.CONV
) -> None:
    """One image, with any stride and dilation."""
    limits = build.limits

    @cache
    def transposed() -> Filters:
        return filters.with_values(filters.values.swapaxes(1, 2))

    def emit(ifm: View, ofm: View, y: Axis, x: Axis) -> None:
        if swapped := lying_down(limits, ifm, ofm, y, x):
            ifm, ofm, y, x = swapped
            transposed().apply(build, ifm, ofm, window_of(y, x), operation)
        else:
            filters.apply(build, ifm, ofm, window_of(y, x), operation)

    mixes = operation is Operation.CONV
    in_patches = mixes and (_is_far_strided(limits, x) or _is_oversized(limits, y, x)) and _taps_are_adjacent(ifm, x)
    is_overpadded = needs_margins(limits, y, x, has_weights=not in_patches)
    if (
        mixes
        and (_is_far_strided(limits, y) or _is_oversized(limits, y, x))
        and x.size == x.count == x.taps == 1
        and y.dilation == 1
    ):
        convolve(build, _as_row(ifm), _as_row(ofm), x, y, transposed())
    elif is_overpadded or (in_patches and x.is_padded and _has_costly_edges(limits, y, x)):
        padded, y, x = with_margins(build, ifm, y, x, ifm.zero_point)
        convolve(build, padded, ofm, y, x, filters, operation)
    elif in_patches:
        _convolve_patches(build, ifm, ofm, y, x, filters)
    else:
        slide(build, ifm, ofm, y, x, emit)


def _is_far_strided(limits: KernelLimits, axis: Axis) -> bool:
    return axis.stride > limits.stride and axis.count > 1 and axis.taps > 1


def _is_oversized(limits: KernelLimits, y: Axis, x: Axis) -> bool:
    return min(y.taps, x.taps) > limits.kernel_rows or y.taps * x.taps > limits.kernel_area


def _has_costly_edges(limits: KernelLimits, y: Axis, x: Axis) -> bool:
    return _is_oversized(limits, y, x) or x.count - len(x.unpadded_outputs) > _MOST_EDGE_COLUMNS


def _taps_are_adjacent(ifm: View, x: Axis) -> bool:
    is_dense = ifm.stride_x == ifm.depth * ifm.element_bytes
    return is_dense and x.dilation == 1 and x.taps > 1 and x.taps * ifm.depth <= MAX_EXTENT


def _as_row(column: View) -> View:
    return replace(column, height=1, width=column.height, stride_x=column.stride_y)


def _convolve_patches(build: Builder, ifm: View, ofm: View, y: Axis, x: Axis, filters: Filters) -> None:
    """Reads the columns of a window as one deep pixel. Pixels may lie any distance apart, which strides may not."""
    for outputs in split_at_edges(x):
        piece = piece_of(build.limits, x, outputs)
        source, target = crop(ifm, x=piece.inputs), crop(ofm, x=piece.outputs)
        if piece.axis.is_padded:
            convolve(build, source, target, y, piece.axis, filters)
            continue
        patches = replace(source, width=len(outputs), depth=x.taps * ifm.depth, stride_x=x.stride * ifm.stride_x)
        deep = filters.with_values(filters.values.reshape(ofm.depth, y.taps, 1, -1))
        convolve(build, patches, target, y, Axis(len(outputs), len(outputs), 1), deep)


def _mismatched_channels(op: Op) -> str | None:
    inputs, outputs, shape = operand(op, 0).shape[3], op.outputs[0].shape[3], operand(op, 1).shape
    count, group_inputs = (shape[0], shape[3]) if op.kind == "CONV_2D" else (shape[3], shape[0])
    fits = count == outputs and inputs % group_inputs == 0 and count % (inputs // group_inputs) == 0
    return None if fits else f"weights of shape {shape} between {inputs} and {outputs} channels"


WEIGHT_RANK = between("the weights' rank", lambda op: len(operand(op, 1).shape), 4, 4, "convert the model again")
CONSTANT_FILTERS = constant("weights and bias", 1, 2)
_LIMITS = (
    *IMAGE_LIMITS,
    CONSTANT_FILTERS,
    WEIGHT_RANK,
    *layer_limits(),
    Limit("channels must divide into equal groups", _mismatched_channels, "convert the model again"),
    FUSED_ACTIVATION,
)
RULES = (
    Rule(("CONV_2D",), _lower, _LIMITS, note="Any stride, dilation, batch and number of groups."),
    Rule(("DEPTHWISE_CONV_2D",), _lower, _LIMITS, note="Any stride, dilation, batch and depth multiplier."),
)
