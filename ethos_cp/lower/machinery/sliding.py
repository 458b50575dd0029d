"""Sliding windows of any stride and dilation, cut into pieces that the hardware can run."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from ethos_cp.hw.limits import KernelLimits
from ethos_cp.hw.npu import MAX_EXTENT
from ethos_cp.ir.graph import Op
from ethos_cp.ir.operators import Sliding
from ethos_cp.ir.program import View, Window
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.regions import Region
from ethos_cp.lower.machinery.rule import between, same
from ethos_cp.lower.machinery.views import crop, swap_rows_and_columns

_MOST_PIECES = 64  # beyond this, computing columns only to drop them beats a command for each output

IMAGE_LIMITS = (
    between("the input's rank", lambda op: len(op.operands[0].shape), 4, 4, "reshape it to NHWC"),
    between("the output's rank", lambda op: len(op.outputs[0].shape), 4, 4, "convert the model again"),
    same(
        "input and output batch sizes",
        lambda op: (op.operands[0].shape[0], op.outputs[0].shape[0]),
        "convert the model again",
    ),
)


@dataclass(frozen=True)
class Axis:
    """Along one axis, output `i` reads the inputs `i * stride + tap * dilation - pad`."""

    size: int
    count: int  # of outputs
    taps: int
    stride: int = 1
    dilation: int = 1
    pad: int = 0

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def pad_after(self) -> int:
        return max((self.count - 1) * self.stride + self.span - self.pad - self.size, 0)

    @property
    def is_padded(self) -> bool:
        return self.pad > 0 or self.pad_after > 0

    @property
    def is_pointwise(self) -> bool:
        return self.taps == 1 and self.size == self.count and self.pad == 0 and (self.stride == 1 or self.count == 1)

    @property
    def unpadded_outputs(self) -> range:
        first = min(-(-max(self.pad, 0) // self.stride), self.count)
        return range(first, max(first, min((self.size + self.pad - self.span) // self.stride + 1, self.count)))

    def trimmed(self) -> tuple[slice, Axis]:
        """Without the taps that only ever see padding."""
        first = max(-((self.count - 1) * self.stride - self.pad) + self.dilation - 1, 0) // self.dilation
        stop = min((self.size - 1 + self.pad) // self.dilation + 1, self.taps)
        if first >= stop:
            return slice(None), self
        return slice(first, stop), replace(self, taps=stop - first, pad=self.pad - first * self.dilation)


class Piece(NamedTuple):
    inputs: slice
    outputs: slice
    axis: Axis


Emit = Callable[[View, View, Axis, Axis], None]


def axes_of(op: Op, sliding: Sliding, taps: tuple[int, ...]) -> tuple[Axis, Axis]:
    """The rows and columns of a convolution or a pool."""

    def axis(index: int) -> Axis:
        size, count = op.operands[0].shape[index + 1], op.outputs[0].shape[index + 1]
        steps = sliding.strides[index], sliding.dilations[index]
        return Axis(size, count, taps[index], *steps, pad=sliding.padding[index][0])

    return axis(0), axis(1)


def window_of(y: Axis, x: Axis) -> Window:
    return Window(y.taps, x.taps, y.stride, x.stride, y.dilation, x.dilation, y.pad, x.pad)


def images(ifm: View, ofm: View, y: Axis) -> Iterator[tuple[View, View, Axis]]:
    """The images of a batch that lies folded into height; as one image if no window would cross between them."""
    if (y.size == y.count * y.stride and not y.is_padded) or y.is_pointwise:
        yield ifm, ofm, replace(y, size=ifm.height, count=ofm.height, stride=y.size // y.count)
        return
    for index in range(ofm.height // y.count):
        inputs, outputs = (slice(index * rows, (index + 1) * rows) for rows in (y.size, y.count))
        yield crop(ifm, inputs), crop(ofm, outputs), y


def slide(build: Builder, ifm: View, ofm: View, y: Axis, x: Axis, emit: Emit, cut_edges: bool = False) -> None:
    """Calls `emit` for each piece. With `cut_edges`, each output that sees padding is a piece of its own."""
    limits = build.limits
    rows, columns = pieces(limits, y, cut_edges), pieces(limits, x, cut_edges)
    if (
        len(rows) * len(columns) > _MOST_PIECES
        and min(y.stride, x.stride) > limits.stride
        and min(y.count - 1, x.count - 4) > 0
    ):
        stride = max(step for step in range(1, limits.stride + 1) if x.stride % step == 0)
        surplus = x.stride // stride
        wide = build.scratch("columns", ofm.dtype, (y.count, (x.count - 1) * surplus + 1, ofm.depth), ofm.zero_point)
        slide(build, ifm, wide, y, replace(x, stride=stride, count=wide.width), emit, cut_edges)
        build.move(crop(wide, x=slice(None, None, surplus)), ofm)
        return
    if y == replace(y, size=1, count=1, taps=1, pad=0):
        for source, target, beside, axis in _side_by_side(ifm, ofm, columns):
            emit(source, target, beside, axis)
    elif x == replace(x, size=1, count=1, taps=1, pad=0):
        for source, target, beside, axis in _side_by_side(swap_rows_and_columns(ifm), swap_rows_and_columns(ofm), rows):
            emit(swap_rows_and_columns(source), swap_rows_and_columns(target), axis, beside)
    else:
        for row, column in product(rows, columns):
            emit(crop(ifm, row.inputs, column.inputs), crop(ofm, row.outputs, column.outputs), row.axis, column.axis)


def _side_by_side(ifm: View, ofm: View, columns: list[Piece]) -> Iterator[tuple[View, View, Axis, Axis]]:
    """Data of one row leaves an axis free, so pieces that are alike and evenly spaced become the rows of one kernel."""

    def gaps(one: Piece, other: Piece) -> tuple[int, int]:
        return other.inputs.start - one.inputs.start, other.outputs.start - one.outputs.start

    groups: list[list[Piece]] = []
    for piece in columns:
        group = groups[-1] if groups else []
        is_alike = 0 < len(group) < MAX_EXTENT and piece.axis == group[0].axis and min(gaps(group[-1], piece)) > 0
        if is_alike and (len(group) == 1 or gaps(group[-1], piece) == gaps(group[0], group[1])):
            group.append(piece)
        else:
            groups.append([piece])
    for first, *others in groups:
        source, target, count = crop(ifm, x=first.inputs), crop(ofm, x=first.outputs), len(others) + 1
        if others:
            input_gap, output_gap = gaps(first, others[0])
            source = replace(source, height=count, stride_y=input_gap * ifm.stride_x)
            target = replace(target, height=count, stride_y=output_gap * ofm.stride_x)
        yield source, target, Axis(count, count, 1), first.axis


def needs_margins(limits: KernelLimits, *axes: Axis, has_weights: bool = False) -> bool:
    """Whether some piece has more padding than the hardware takes, or reads nothing else."""

    def is_unfit(axis: Axis) -> bool:
        inputs_read = min(axis.size, (axis.count - 1) * axis.stride + axis.span - axis.pad)
        return inputs_read < 1 or max(axis.pad, axis.pad_after) > limits.most_padding(axis.span, has_weights)

    return any(is_unfit(piece.axis) for axis in axes for piece in pieces(limits, axis))


def with_margins(build: Builder, ifm: View, y: Axis, x: Axis, value: int) -> tuple[View, Axis, Axis]:
    """A copy of the input that holds its padding, and the axes that then apply."""
    margins = [(max(axis.pad, 0), axis.pad_after) for axis in (y, x)]
    y, x = (
        replace(axis, size=before + axis.size + after, pad=axis.pad - before)
        for axis, (before, after) in zip((y, x), margins, strict=True)
    )
    padded = build.scratch("padded", ifm.dtype, (y.size, x.size, ifm.depth), ifm.zero_point)
    build.pad(Region.of(ifm), Region.of(padded), margins, value)
    return padded, y, x


def lying_down(limits: KernelLimits, ifm: View, ofm: View, y: Axis, x: Axis) -> tuple[View, View, Axis, Axis] | None:
    """The same work with rows and columns swapped, if the window is too tall as it is."""
    if y.span <= limits.kernel_rows or x.span >= y.span:
        return None
    return swap_rows_and_columns(ifm), swap_rows_and_columns(ofm), x, y


def pieces(limits: KernelLimits, axis: Axis, cut_edges: bool = False) -> list[Piece]:
    """A large dilation is run as interleaved phases, and a large stride one output at a time."""
    dilation = axis.dilation if axis.taps > 1 else 1
    gap = 1 if dilation <= limits.dilation else dilation // math.gcd(dilation, limits.dilation)
    phases = gap // math.gcd(gap, axis.stride)
    groups = [range(phase, axis.count, phases) for phase in range(min(phases, axis.count))]
    if cut_edges:
        groups = split_at_edges(axis)
    found = []
    for outputs in groups:
        stride = piece_of(limits, axis, outputs).axis.stride
        longest = 1 if stride > limits.stride else max((MAX_EXTENT - axis.span) // stride + 1, 1)
        found += [piece_of(limits, axis, outputs[start : start + longest]) for start in range(0, len(outputs), longest)]
    return found


def split_at_edges(axis: Axis) -> list[range]:
    inner = axis.unpadded_outputs
    edges = [range(index, index + 1) for index in (*range(inner.start), *range(inner.stop, axis.count))]
    return [inner, *edges] if inner else edges


def piece_of(limits: KernelLimits, axis: Axis, outputs: range) -> Piece:
    stride = axis.stride * outputs.step if len(outputs) > 1 else 0
    dilation = axis.dilation if axis.taps > 1 else 0
    step = math.gcd(stride, dilation) if stride > limits.stride or dilation > limits.dilation else 1
    first = outputs.start * axis.stride - axis.pad
    pad = max(-(first // step), 0)
    is_whole = len(outputs) == axis.count and axis.size <= MAX_EXTENT
    stop = axis.size if is_whole else outputs[-1] * axis.stride - axis.pad + axis.span
    inputs = slice(first + pad * step, max(stop, 0), step)
    local = Axis(
        len(range(axis.size)[inputs]), len(outputs), axis.taps, stride // step or 1, dilation // step or 1, pad
    )
    return Piece(inputs, slice(outputs.start, outputs.stop, outputs.step), local)
