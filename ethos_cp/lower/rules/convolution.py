"""CONV_2D and DEPTHWISE_CONV_2D."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from ethos_cp.hw.npu import MAX_EXTENT
from ethos_cp.ir.graph import Op
from ethos_cp.ir.program import Operation, View
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.filters import Filters, centred, layer_filters, layer_limits
from ethos_cp.lower.machinery.ranges import MAX_KERNEL_AREA, MAX_KERNEL_ROWS, MAX_STRIDE
from ethos_cp.lower.machinery.rule import FUSED_ACTIVATION, Limit, Rule, between, constant, operand, optional_operand
from ethos_cp.lower.machinery.sliding import (
    IMAGE_LIMITS,
    Axis,
    axes_of,
    images,
    lying_down,
    needs_margins,
    piece_of,
    slide,
    split_at_edges,
    window_of,
    with_margins,
)
from ethos_cp.lower.machinery.views import crop

_MAC_DEPTH = 8  # the MAC array reads this many input channels at once, so thinner groups are run side by side
_MOST_EDGE_COLUMNS = 4  # each takes a command; beyond this, a padded copy of the input is cheaper


def _lower(op: Op, build: Builder) -> None:
    source, result, values = operand(op, 0), op.outputs[0], centred(op)
    if op.kind == "DEPTHWISE_CONV_2D":
        values = values.transpose(3, 1, 2, 0)
    (rows, y), (columns, x) = (axis.trimmed() for axis in axes_of(op, (values.shape[1], values.shape[2])))
    filters = layer_filters(op, source, values[:, rows, columns], optional_operand(op, 2))
    for operation, inputs, outputs, part in _groups(filters, source.shape[3]):
        for ifm, ofm, image_y in images(crop(build.view(source), c=inputs), crop(build.view(result), c=outputs), y):
            convolve(build, ifm, ofm, image_y, x, part, operation)


def _groups(filters: Filters, depth: int) -> Iterator[tuple[Operation, slice, slice, Filters]]:
    count, height, width, group_inputs = filters.values.shape
    groups = depth // group_inputs
    if groups == 1 or groups == depth == count:
        yield Operation.CONV if groups == 1 else Operation.DEPTHWISE, slice(None), slice(None), filters
        return
    group_outputs, bundle = count // groups, max(_MAC_DEPTH // group_inputs, 1)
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

    @cache
    def transposed() -> Filters:
        return filters.with_values(filters.values.swapaxes(1, 2))

    def emit(ifm: View, ofm: View, y: Axis, x: Axis) -> None:
        if swapped := lying_down(ifm, ofm, y, x):
            transposed().apply(build, *swapped[:2], window_of(*swapped[2:]), operation)
        else:
            filters.apply(build, ifm, ofm, window_of(y, x), operation)

    mixes = operation is Operation.CONV
    in_patches = mixes and (_is_far_strided(x) or _is_oversized(y, x)) and _taps_are_adjacent(ifm, x)
    if mixes and (_is_far_strided(y) or _is_oversized(y, x)) and x.size == x.count == x.taps == 1 and y.dilation == 1:
        convolve(build, _as_row(ifm), _as_row(ofm), x, y, transposed())
    elif needs_margins(y, x) or (in_patches and x.is_padded and _has_costly_edges(y, x)):
        padded, y, x = with_margins(build, ifm, y, x, ifm.zero_point)
        convolve(build, padded, ofm, y, x, filters, operation)
    elif in_patches:
        _convolve_patches(build, ifm, ofm, y, x, filters)
    else:
        slide(build, ifm, ofm, y, x, emit)


def _is_far_strided(axis: Axis) -> bool:
    return axis.stride > MAX_STRIDE and axis.count > 1 and axis.taps > 1


def _is_oversized(y: Axis, x: Axis) -> bool:
    return min(y.taps, x.taps) > MAX_KERNEL_ROWS or y.taps * x.taps > MAX_KERNEL_AREA


def _has_costly_edges(y: Axis, x: Axis) -> bool:
    return _is_oversized(y, x) or x.count - len(x.unpadded_outputs) > _MOST_EDGE_COLUMNS


def _taps_are_adjacent(ifm: View, x: Axis) -> bool:
    is_dense = ifm.stride_x == ifm.depth * ifm.element_bytes
    return is_dense and x.dilation == 1 and x.taps > 1 and x.taps * ifm.depth <= MAX_EXTENT


def _as_row(column: View) -> View:
    return replace(column, height=1, width=column.height, stride_x=column.stride_y)


def _convolve_patches(build: Builder, ifm: View, ofm: View, y: Axis, x: Axis, filters: Filters) -> None:
    """Reads the columns of a window as one deep pixel. Pixels may lie any distance apart, which strides may not."""
    for run in split_at_edges(x):
        piece = piece_of(x, run)
        source, target = crop(ifm, x=piece.inputs), crop(ofm, x=piece.outputs)
        if piece.axis.is_padded:
            convolve(build, source, target, y, piece.axis, filters)
            continue
        patches = replace(source, width=len(run), depth=x.taps * ifm.depth, stride_x=x.stride * ifm.stride_x)
        deep = filters.with_values(filters.values.reshape(ofm.depth, y.taps, 1, -1))
        convolve(build, patches, target, y, Axis(len(run), len(run), 1), deep)


def _mismatched_channels(op: Op) -> str | None:
    inputs, outputs, shape = operand(op, 0).shape[3], op.outputs[0].shape[3], operand(op, 1).shape
    count, group_inputs = (shape[0], shape[3]) if op.kind == "CONV_2D" else (shape[3], shape[0])
    fits = count == outputs and inputs % group_inputs == 0 and count % (inputs // group_inputs) == 0
    return None if fits else f"weights of shape {shape} between {inputs} and {outputs} channels"


WEIGHT_RANK = between("the weights' rank", lambda op: len(operand(op, 1).shape), 4, 4, "convert the model again")
_LIMITS = (
    *IMAGE_LIMITS,
    constant("weights and bias", 1, 2),
    WEIGHT_RANK,
    *layer_limits(),
    Limit("channels must divide into equal groups", _mismatched_channels, "convert the model again"),
    FUSED_ACTIVATION,
)
RULES = (
    Rule(("CONV_2D",), _lower, _LIMITS, note="Any stride, dilation, batch and number of groups."),
    Rule(("DEPTHWISE_CONV_2D",), _lower, _LIMITS, note="Any stride, dilation, batch and depth multiplier."),
)
