"""The ways to run a move as kernels. The back end gives each a rough cost.

The NPU works on several channels at once, and they must be adjacent at both ends. A move that has no such axis, as a
transposition of channels, is up to ten times faster as a convolution whose weights pick elements.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ethos_cp.hw.limits import KernelLimits
from ethos_cp.hw.npu import MAX_EXTENT
from ethos_cp.ir.graph import Array
from ethos_cp.lower.machinery.regions import MoveAxis, joined

_NATURAL_BONUS = 1.5  # rows that keep their length can pass through a ring, which is worth some cycles
_CHUNKS = (8, 16, 15, 14, 7, 13, 12, 6, 11, 10, 5, 9, 4)  # lengths to cut a long axis into, best first
_MAX_WINDOW = 512


@dataclass(frozen=True)
class CopyShape:
    """One kernel, repeated along `loops`. With `picks`, it is a convolution of `taps` rows that makes them one."""

    y: MoveAxis
    x: MoveAxis
    depth_in: int
    depth_out: int
    loops: tuple[MoveAxis, ...]
    picks: Array | None = field(default=None, compare=False)  # for each output channel: tap * depth_in + channel
    taps: int = 1
    backwards: int = 0  # elements by which reversed channels start before the move's first element
    transposes: bool = False  # `x` then has the source's columns and the target's, which are its channels

    @property
    def reverses(self) -> bool:
        """The channels, as it stores them."""
        return self.backwards > 0 and self.picks is None

    def is_legal(self, element_bytes: int) -> bool:
        """Whether the registers can describe its input, and no two elements of that share a byte."""
        sides = [(self.y.source_stride, self.y.extent * self.taps), (self.x.source_stride, self.x.extent)]
        reach_bytes = self.depth_in * element_bytes
        for stride, extent in sorted(sides):
            if extent > MAX_EXTENT or (extent > 1 and stride < reach_bytes):
                return False
            reach_bytes += (extent - 1) * stride
        return self.depth_in <= MAX_EXTENT


CopyCycles = Callable[[CopyShape, int], float]  # for elements of so many bytes


def cheapest_shape(
    axes: Sequence[MoveAxis],
    element_bytes: int,
    limits: KernelLimits,
    copy_cycles: CopyCycles,
    may_convolve: bool = True,
) -> CopyShape:
    """No axis may be longer than a register can say."""

    def cycles(shape: CopyShape) -> float:
        return copy_cycles(shape, element_bytes)

    may_convolve &= element_bytes < 4

    def best(tried: list[MoveAxis]) -> CopyShape | None:
        shapes = [*_plain(tried, element_bytes), *(_picking(tried, element_bytes, limits) if may_convolve else ())]
        if limits.transposes:
            shapes += (*_transposing(tried, element_bytes), *_reversing(tried, element_bytes))
        return min((shape for shape in shapes if shape.is_legal(element_bytes)), key=cycles, default=None)

    in_order = sorted(axes, key=lambda axis: -abs(axis.target_stride))
    rows = [*joined(axes[:-2]), *joined(axes[-2:])]
    choices = [
        _natural(axes, element_bytes),
        best(rows),
        best(joined(in_order)),
        best([r for r in axes if r.extent > 1]),
    ]
    found = [shape for shape in choices if shape is not None]
    least = min(map(cycles, found))
    return next(shape for shape in found if cycles(shape) <= _NATURAL_BONUS * least)


def _natural(axes: Sequence[MoveAxis], size: int) -> CopyShape | None:
    if not axes or (axes[-1].extent > 1 and not axes[-1].steps_by(size, size)):
        return None
    depth = axes[-1].extent
    x = axes[-2] if len(axes) > 1 else _idle(MoveAxis(depth, size, size))
    y, *others = joined(axes[:-2]) or axes[-3:-2] or [_idle(x)]
    if others or min(y.source_stride, x.source_stride) <= 0 or y.extent > MAX_EXTENT:
        return None
    return CopyShape(y, x, depth, depth, ())


def _plain(axes: list[MoveAxis], size: int) -> Iterator[CopyShape]:
    depth = next((axis for axis in axes if axis.steps_by(size, size)), MoveAxis(1, size, size))
    others = [axis for axis in axes if axis is not depth]
    for inner in (depth.extent, *(n for n in (128, 64, 32, 16, 8) if depth.extent % n == 0 and depth.extent > n)):
        yield _spread([*others, _outer(depth, inner)], inner, inner, size)


def _transposing(axes: list[MoveAxis], size: int) -> Iterator[CopyShape]:
    along = next((axis for axis in axes if axis.source_stride == size), None)
    across = next((axis for axis in axes if axis.target_stride == size), None)
    if along is None or across is None or along is across or across.source_stride == 0:
        return
    others = [axis for axis in axes if axis is not along and axis is not across]
    x = MoveAxis(across.extent, across.source_stride, along.target_stride)
    y = max((axis for axis in others if axis.source_stride > 0), key=lambda axis: axis.extent, default=None)
    idle = MoveAxis(1, across.extent * across.source_stride, along.extent * abs(along.target_stride))
    yield CopyShape(
        y or idle, x, along.extent, across.extent, tuple(axis for axis in others if axis is not y), transposes=True
    )


def _reversing(axes: list[MoveAxis], size: int) -> Iterator[CopyShape]:
    """Rows and columns must then keep their order."""
    if depth := next((axis for axis in axes if axis.steps_by(size, -size)), None):
        shape = _spread([axis for axis in axes if axis is not depth], depth.extent, depth.extent, size)
        if shape.y.target_stride >= shape.x.target_stride > 0 and shape.y.source_stride >= shape.x.source_stride:
            yield replace(shape, backwards=depth.extent - 1)


def _picking(axes: list[MoveAxis], size: int, limits: KernelLimits) -> Iterator[CopyShape]:
    """`across` is the axis that is adjacent in the target. A chunk of it becomes the output channels."""
    across = next((axis for axis in axes if abs(axis.target_stride) == size), None)
    if across is None or across.steps_by(size, size):
        return
    others = [axis for axis in axes if axis is not across]
    for chunk in dict.fromkeys((_chunk(across.extent), across.extent)):
        if 1 < chunk <= limits.kernel_rows:
            order = np.arange(chunk)[:: 1 if across.target_stride > 0 else -1]
            for shape in (
                *_from_channels(others, across, order, size),
                *_from_rows(others, across, order, size, limits),
            ):
                yield replace(shape, backwards=int(order[0]))


def _from_channels(others: list[MoveAxis], across: MoveAxis, order: Array, size: int) -> Iterator[CopyShape]:
    """The chunk's elements lie close enough to be read, with all between them, as one pixel."""
    picks = order * (across.source_stride // size)
    if picks.max() < _MAX_WINDOW:
        shape = _spread([*others, _outer(across, len(order))], int(picks.max()) + 1, len(order), size)
        yield replace(shape, picks=picks)


def _from_rows(
    others: list[MoveAxis], across: MoveAxis, order: Array, size: int, limits: KernelLimits
) -> Iterator[CopyShape]:
    """The chunk's elements are the rows of a window, which slides along the axis that is adjacent in the source."""
    along, taps = next((axis for axis in others if axis.source_stride == size), None), len(order)
    if along is None or across.source_stride == 0:
        return
    loops = [axis for axis in (*others, _outer(across, taps)) if axis.extent > 1 and axis is not along]
    # Where the taps of one output row follow those of the last, the hardware's own stride steps through them.
    strided = [axis for axis in loops if taps <= limits.stride and axis.source_stride == taps * across.source_stride]
    is_interleaved = taps == across.extent < limits.channel_lanes and along.target_stride == taps * size
    for depth in (1, _chunk(along.extent)) if is_interleaved else (1,):
        x = _outer(along, depth)
        y = strided[0] if strided else _idle(x)
        picks = (np.arange(depth)[:, None] + order * depth).reshape(-1)
        rest = tuple(axis for axis in loops if axis is not y)
        yield CopyShape(y._replace(source_stride=across.source_stride), x, depth, depth * taps, rest, picks, taps)


def _spread(axes: list[MoveAxis], depth_in: int, depth_out: int, size: int) -> CopyShape:
    """The two longest axes become rows and columns. The hardware cannot read with a stride of zero."""
    axes = [axis for axis in axes if axis.extent > 1]
    readable = [index for index, axis in enumerate(axes) if axis.source_stride > 0]
    chosen = sorted(sorted(readable, key=lambda index: -axes[index].extent)[:2])
    x = axes[chosen[-1]] if chosen else MoveAxis(1, depth_in * size, depth_out * size)
    y = axes[chosen[0]] if len(chosen) == 2 else _idle(x)
    if len(chosen) == 1 and (width := next((n for n in (64, 32, 16, 8) if x.extent % (2 * n) == 0), 0)):
        y, x = _outer(x, width), x._replace(extent=width)
    return CopyShape(y, x, depth_in, depth_out, tuple(axis for i, axis in enumerate(axes) if i not in chosen))


def _chunk(extent: int) -> int:
    return extent if extent <= max(_CHUNKS) else next((chunk for chunk in _CHUNKS if extent % chunk == 0), 1)


def _outer(axis: MoveAxis, inner: int) -> MoveAxis:
    return MoveAxis(axis.extent // inner, axis.source_stride * inner, axis.target_stride * inner)


def _idle(inner: MoveAxis) -> MoveAxis:
    return MoveAxis(1, inner.extent * inner.source_stride, inner.extent * abs(inner.target_stride))
