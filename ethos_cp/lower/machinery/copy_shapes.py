"""The ways to run a move as kernels, each with a rough cost.

The NPU works on eight channels at once, and they must be adjacent at both ends. A move that has no such axis, as a
transposition of channels, is up to ten times faster as a convolution whose weights pick elements.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ethos_cp.hw.npu import MAX_EXTENT
from ethos_cp.ir.graph import Array
from ethos_cp.lower.machinery.ranges import MAX_KERNEL_ROWS, MAX_STRIDE
from ethos_cp.lower.machinery.regions import Run, joined

# Rough cycles on a mid-sized NPU. They only rank shapes; the planner costs what is chosen.
_COMMAND_CYCLES = 250  # its start, its drain, and its bytes in flash
_WEIGHT_CYCLES = 60  # for each output channel, fetched from flash
_COPY_CYCLES = 0.3  # for each element
_CONVOLUTION_CYCLES = 0.55
_MACS_PER_CYCLE = 128
_BURST_CYCLES = 4
_BUS_BYTES = 8
_NATURAL_BONUS = 1.5  # rows that keep their length can pass through a ring, which is worth some cycles
_CHUNKS = (8, 16, 15, 14, 7, 13, 12, 6, 11, 10, 5, 9, 4)  # lengths to cut a long axis into, best first
_MAX_WINDOW = 512


@dataclass(frozen=True)
class CopyShape:
    """One kernel, repeated along `loops`. With `picks`, it is a convolution of `taps` rows that makes them one."""

    y: Run
    x: Run
    depth_in: int
    depth_out: int
    loops: tuple[Run, ...]
    picks: Array | None = field(default=None, compare=False)  # for each output channel: tap * depth_in + channel
    taps: int = 1
    backwards: int = 0  # elements by which reversed channels start before the move's first element

    def is_legal(self, element_bytes: int) -> bool:
        """Whether the registers can describe its input, and no two elements of that share a byte."""
        axes = [(self.y.source_stride, self.y.extent * self.taps), (self.x.source_stride, self.x.extent)]
        reach_bytes = self.depth_in * element_bytes
        for stride, extent in sorted(axes):
            if extent > MAX_EXTENT or (extent > 1 and stride < reach_bytes):
                return False
            reach_bytes += (extent - 1) * stride
        return self.depth_in <= MAX_EXTENT

    def cycles(self, element_bytes: int) -> float:
        per_element = _COPY_CYCLES * element_bytes
        overhead = _COMMAND_CYCLES
        if self.picks is not None:
            macs = _round_up(self.taps * _round_up(self.depth_in, 8), 32) * element_bytes
            per_element = max(_CONVOLUTION_CYCLES, macs / _MACS_PER_CYCLE)
            overhead += _WEIGHT_CYCLES * self.depth_out
        bus = self.taps * _bus_cycles(self.depth_in * element_bytes, self.x.source_stride)
        bus += _bus_cycles(self.depth_out * element_bytes, self.x.target_stride)
        per_pixel = max(per_element * _round_up(self.depth_out, 8), bus)
        commands = math.prod(run.extent for run in self.loops)
        return commands * (overhead + self.y.extent * _round_up(self.x.extent, 2) * per_pixel)


def cheapest_shape(runs: Sequence[Run], element_bytes: int, may_convolve: bool = True) -> CopyShape:
    """No run may be longer than a register can say."""

    def cycles(shape: CopyShape) -> float:
        return shape.cycles(element_bytes)

    def best(axes: list[Run]) -> CopyShape | None:
        shapes = [*_plain(axes, element_bytes), *(_picking(axes, element_bytes) if may_convolve else ())]
        return min((shape for shape in shapes if shape.is_legal(element_bytes)), key=cycles, default=None)

    in_order = sorted(runs, key=lambda run: -abs(run.target_stride))
    rows = [*joined(runs[:-2]), *joined(runs[-2:])]
    choices = [
        _natural(runs, element_bytes),
        best(rows),
        best(joined(in_order)),
        best([r for r in runs if r.extent > 1]),
    ]
    found = [shape for shape in choices if shape is not None]
    least = min(map(cycles, found))
    return next(shape for shape in found if cycles(shape) <= _NATURAL_BONUS * least)


def _natural(runs: Sequence[Run], size: int) -> CopyShape | None:
    if not runs or (runs[-1].extent > 1 and runs[-1][1:] != (size, size)):
        return None
    depth = runs[-1].extent
    x = runs[-2] if len(runs) > 1 else _idle(Run(depth, size, size))
    y, *others = joined(runs[:-2]) or runs[-3:-2] or [_idle(x)]
    if others or min(y.source_stride, x.source_stride) <= 0 or y.extent > MAX_EXTENT:
        return None
    return CopyShape(y, x, depth, depth, ())


def _plain(runs: list[Run], size: int) -> Iterator[CopyShape]:
    depth = next((run for run in runs if run[1:] == (size, size)), Run(1, size, size))
    others = [run for run in runs if run is not depth]
    for inner in (depth.extent, *(n for n in (128, 64, 32, 16, 8) if depth.extent % n == 0 and depth.extent > n)):
        yield _spread([*others, _outer(depth, inner)], inner, inner, size)


def _picking(runs: list[Run], size: int) -> Iterator[CopyShape]:
    """`across` is the axis that is adjacent in the target. A chunk of it becomes the output channels."""
    across = next((run for run in runs if abs(run.target_stride) == size), None)
    if across is None or across[1:] == (size, size):
        return
    others = [run for run in runs if run is not across]
    for chunk in dict.fromkeys((_chunk(across.extent), across.extent)):
        if 1 < chunk <= MAX_KERNEL_ROWS:
            order = np.arange(chunk)[:: 1 if across.target_stride > 0 else -1]
            for shape in (*_from_channels(others, across, order, size), *_from_rows(others, across, order, size)):
                yield replace(shape, backwards=int(order[0]))


def _from_channels(others: list[Run], across: Run, order: Array, size: int) -> Iterator[CopyShape]:
    """The chunk's elements lie close enough to be read, with all between them, as one pixel."""
    picks = order * (across.source_stride // size)
    if picks.max() < _MAX_WINDOW:
        shape = _spread([*others, _outer(across, len(order))], int(picks.max()) + 1, len(order), size)
        yield replace(shape, picks=picks)


def _from_rows(others: list[Run], across: Run, order: Array, size: int) -> Iterator[CopyShape]:
    """The chunk's elements are the rows of a window, which slides along the axis that is adjacent in the source."""
    along, taps = next((run for run in others if run.source_stride == size), None), len(order)
    if along is None or across.source_stride == 0:
        return
    loops = [run for run in (*others, _outer(across, taps)) if run.extent > 1 and run is not along]
    # Where the taps of one output row follow those of the last, the hardware's own stride steps through them.
    strided = [run for run in loops if taps <= MAX_STRIDE and run.source_stride == taps * across.source_stride]
    is_interleaved = taps == across.extent < 8 and along.target_stride == taps * size
    for depth in (1, _chunk(along.extent)) if is_interleaved else (1,):
        x = _outer(along, depth)
        y = strided[0] if strided else _idle(x)
        picks = (np.arange(depth)[:, None] + order * depth).reshape(-1)
        rest = tuple(run for run in loops if run is not y)
        yield CopyShape(y._replace(source_stride=across.source_stride), x, depth, depth * taps, rest, picks, taps)


def _spread(runs: list[Run], depth_in: int, depth_out: int, size: int) -> CopyShape:
    """The two longest axes become rows and columns. The hardware cannot read with a stride of zero."""
    runs = [run for run in runs if run.extent > 1]
    readable = [index for index, run in enumerate(runs) if run.source_stride > 0]
    chosen = sorted(sorted(readable, key=lambda index: -runs[index].extent)[:2])
    x = runs[chosen[-1]] if chosen else Run(1, depth_in * size, depth_out * size)
    y = runs[chosen[0]] if len(chosen) == 2 else _idle(x)
    if len(chosen) == 1 and (width := next((n for n in (64, 32, 16, 8) if x.extent % (2 * n) == 0), 0)):
        y, x = _outer(x, width), x._replace(extent=width)
    return CopyShape(y, x, depth_in, depth_out, tuple(run for i, run in enumerate(runs) if i not in chosen))


def _chunk(extent: int) -> int:
    return extent if extent <= max(_CHUNKS) else next((chunk for chunk in _CHUNKS if extent % chunk == 0), 1)


def _outer(run: Run, inner: int) -> Run:
    return Run(run.extent // inner, run.source_stride * inner, run.target_stride * inner)


def _idle(inner: Run) -> Run:
    return Run(1, inner.extent * inner.source_stride, inner.extent * abs(inner.target_stride))


def _bus_cycles(run_bytes: int, stride: int) -> float:
    return run_bytes / _BUS_BYTES if run_bytes == stride else max(run_bytes / _BUS_BYTES, _BURST_CYCLES)


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
