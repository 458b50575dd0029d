"""TRANSPOSE_CONV, as one plain convolution for each phase of the output, so that no inserted zero is multiplied."""

from typing import NamedTuple

import numpy as np

from ethos_cp.ir.graph import Array, Op
from ethos_cp.ir.operators import Weighted
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.filters import centred, layer_filters, layer_limits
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
    same,
)
from ethos_cp.lower.machinery.sliding import Axis, images
from ethos_cp.lower.machinery.views import crop, reshape
from ethos_cp.lower.rules.convolution import WEIGHT_RANK, convolve

_MAX_STRIDE = 16


class _Phases(NamedTuple):
    """Outputs `first`, `first + stride`, ... and those that follow each, as a plain convolution."""

    first: int
    axis: Axis
    taps: Array  # (phase, tap): the place in the transposed kernel, or -1 for a weight of zero


def _lower(op: Op, build: Builder) -> None:
    source, result = operand(op, 2), op.outputs[0]
    filters = layer_filters(op, source, centred(op), optional_operand(op, 3))
    padded = np.pad(filters.values, ((0, 0), (0, 1), (0, 1), (0, 0)))
    y, x = _reverse_axis(op, 0), _reverse_axis(op, 1)
    columns = _column_phases(x, result.shape[3], build.limits.channel_lanes)
    for row in (_phases(y, first, 1) for first in range(min(y.stride, y.size))):
        for column in columns:
            merged, depth = len(column.taps), result.shape[3]
            values = np.concatenate([padded[:, row.taps[0]][:, :, taps] for taps in column.taps])
            part = filters.with_values(values, np.tile(np.arange(depth), merged))
            whole = output_view(op, build)
            pixels = reshape(whole, (whole.height, whole.width // merged, depth * merged))
            for ifm, image, _ in images(input_view(op, build, source), pixels, Axis(y.count, y.size, 2, pad=1)):
                ofm = crop(image, slice(row.first, None, y.stride), slice(column.first, None, x.stride // merged))
                convolve(build, ifm, ofm, row.axis, column.axis, part)


def _reverse_axis(op: Op, axis: int) -> Axis:
    """The axis of the convolution that this operator is the transpose of: its input is our output."""
    size, count, taps = (tensor.shape[axis + 1] for tensor in (op.outputs[0], operand(op, 2), operand(op, 1)))
    sliding = meaning(op, Weighted).sliding
    return Axis(size, count, taps, sliding.strides[axis], pad=sliding.padding[axis][0])


def _column_phases(x: Axis, depth: int, lanes: int) -> list[_Phases]:
    """Neighbouring columns become the channels of one kernel if that wastes no more than it saves."""
    apart = [_phases(x, first, 1) for first in range(min(x.stride, x.size))]
    if x.size % x.stride:
        return apart
    together = _phases(x, 0, x.stride)

    def work(phases: _Phases) -> int:
        return phases.axis.taps * -(-len(phases.taps) * depth // lanes)

    return [together] if work(together) <= sum(map(work, apart)) else apart


def _phases(reverse: Axis, first: int, merged: int) -> _Phases:
    count = len(range(first, reverse.size, reverse.stride))
    # Output `first + phase + i * stride` takes input `i + shift` times tap `first + phase + pad - shift * stride`.
    shifts = np.arange(-min(reverse.taps - min(reverse.pad, 0), count - 1), min(reverse.taps + 1, reverse.count))
    taps = first + np.arange(merged)[:, None] + reverse.pad - shifts * reverse.stride
    taps = np.where((taps >= 0) & (taps < reverse.taps), taps, -1)
    # Outputs that no input reaches are only their bias, but their windows must still hold a real input.
    used = shifts[(taps >= 0).any(0) | (shifts == 0)]
    low, high = min(int(used.min()), reverse.count - count), int(used.max())
    window = np.full((merged, high - low + 1), -1)
    window[:, used - low] = taps[:, used - shifts[0]]
    return _Phases(first, Axis(reverse.count, count, high - low + 1, pad=-low), window)


def _stride(name: str, axis: int) -> Limit:
    return between(
        name, lambda op: meaning(op, Weighted).sliding.strides[axis], 1, _MAX_STRIDE, "upsample in two steps"
    )


STRIDES = _stride("the row stride", 0), _stride("the column stride", 1)
_AGAIN = "convert the model again"
RULES = (
    Rule(
        ("TRANSPOSE_CONV",),
        _lower,
        (
            constant("weights and bias", 1, 3),
            WEIGHT_RANK,
            same("the ranks of all three", lambda op: [len(t.shape) for t in (*op.operands[1:3], *op.outputs)], _AGAIN),
            same("input and output batch sizes", lambda op: (operand(op, 2).shape[0], op.outputs[0].shape[0]), _AGAIN),
            same("input and weight depths", lambda op: (operand(op, 2).shape[3], operand(op, 1).shape[3]), _AGAIN),
            same("output depth and filter count", lambda op: (op.outputs[0].shape[3], operand(op, 1).shape[0]), _AGAIN),
            *layer_limits(ifm_index=2, bias_index=3),
            *STRIDES,
            FUSED_ACTIVATION,
        ),
        feature_maps=(2,),
        note="Any batch. The two strides may differ.",
    ),
)
