"""Interleaves the stripes of a cascade's kernels, so that each row is made just before it is needed.

Everything here counts rows and lines in the order in which they are worked on, which may be from the bottom.
"""

from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ethos_cp.integers import ceil_div, round_up
from ethos_cp.ir.graph import Array
from ethos_cp.ir.program import Buffer, Kernel, Upscale, View
from ethos_cp.schedule.geometry import RowGeometry, first_byte, row_bytes


class Reach(NamedTuple):
    """For each output row of a kernel, the lines `low` to `high - 1` of one buffer that it touches."""

    buffer: Buffer
    low: Array
    high: Array


class Rows(NamedTuple):
    """A kernel, row by row."""

    height: int
    reads: tuple[Reach, ...]
    write: Reach
    next_cut: Array | None  # for each number of rows, the next at which a stripe may end; None if any may
    is_upscaled: bool = False

    @property
    def finest_edges(self) -> Array:
        """Every number of rows at which a stripe may start or end."""
        return np.arange(self.height + 1) if self.next_cut is None else np.unique(self.next_cut)


class Stripe(NamedTuple):
    """Rows `first_row` to `end_row - 1` of one kernel's output, counted from the top whichever way they run."""

    member: int  # index into the kernels of its turn
    first_row: int
    end_row: int
    lut_slot: int | None = None
    only_slice: int | None = None  # None for all its depth slices


def may_stripe(kernel: Kernel) -> bool:
    """Each stripe must read at least one real row, and move through its buffers in one direction."""
    if any(view.buffer.is_state or (view.stride_y <= 0 and view.height > 1) for view in kernel.views):
        return False
    return not has_blind_rows(kernel) or (kernel.window.zoom == 1 and len(_seeing_rows(kernel)) > 1)


def has_blind_rows(kernel: Kernel) -> bool:
    """Whether the window of some output row holds nothing but padding."""
    return not kernel.operation.is_elementwise and len(_seeing_rows(kernel)) < kernel.ofm.height


def _seeing_rows(kernel: Kernel) -> range:
    """The output rows whose windows meet the input."""
    window = kernel.window
    first = max(0, (window.pad_top - window.span_y) // window.stride_y + 1)
    end = ceil_div(kernel.ifm.height * window.zoom + window.pad_top, window.stride_y)
    return range(first, min(end, kernel.ofm.height))


def rows_of(kernel: Kernel, geometries: Mapping[Buffer, RowGeometry], bottom_up: bool) -> Rows:
    count, window = kernel.ofm.height, kernel.window
    rows = np.arange(count)

    def reach(view: View, first_rows: Array, last_rows: Array) -> Reach:
        geometry = geometries[view.buffer]
        starts = first_byte(view) + np.clip((first_rows, last_rows), 0, view.height - 1) * view.stride_y
        low, high = starts[0] // geometry.line_bytes, (starts[1] + row_bytes(view) - 1) // geometry.line_bytes + 1
        if bottom_up:
            low, high = geometry.lines - high[::-1], geometry.lines - low[::-1]
        return Reach(view.buffer, low, high)

    tops = rows * window.stride_y - window.pad_top
    own = kernel.inputs[: 1 + bool(kernel.ifm2)]
    reads = [reach(view, tops // window.zoom, (tops + window.span_y - 1) // window.zoom) for view in own]
    reads += [reach(view, rows, rows) for view in kernel.link_inputs]
    is_upscaled, next_cut = window.upscale is not Upscale.NONE, None
    if is_upscaled:  # a stripe cannot start halfway through an upscaled row
        next_cut = _next_cuts((tops <= 0) | (tops % window.zoom == 0), bottom_up)
    elif has_blind_rows(kernel):  # they go with the nearest row that meets the input
        seeing = _seeing_rows(kernel)
        next_cut = _next_cuts((rows == 0) | ((rows > seeing.start) & (rows < seeing.stop)), bottom_up)
    computed = tuple(each for each in reads if each.buffer.data is None)
    return Rows(count, computed, reach(kernel.ofm, rows, rows), next_cut, is_upscaled)


def _next_cuts(may_start: Array, bottom_up: bool) -> Array:
    """`Rows.next_cut`, from the rows that may be the top of a stripe."""
    legal = np.append(may_start, True)
    cuts = np.flatnonzero(legal[::-1] if bottom_up else legal)
    return cuts[np.searchsorted(cuts, np.arange(len(legal)))]


def through(producer: Rows, consumer: Rows) -> Rows:
    """Two kernels as one, each stripe of which makes anew all the rows that it reads in between."""
    (between,) = consumer.reads
    reads = tuple(Reach(r.buffer, r.low[between.low], r.high[between.high - 1]) for r in producer.reads)
    return consumer._replace(reads=reads)


class _Touches(NamedTuple):
    stripes: Array  # indices into the timeline's ranks
    low: Array
    high: Array
    position: int  # of the kernel, counted from the last
    reach: Reach


class Timeline:
    """Grows from a cascade's last kernel to its first. Adding a kernel never reorders the stripes of later ones."""

    def __init__(self, stripe_rows: int, bottom_up: bool) -> None:
        self.stripe_rows, self.bottom_up = stripe_rows, bottom_up
        self.ends: list[Array] = []  # of each kernel's stripes, the last kernel first
        self._rows: list[Rows] = []
        self.extra_edges: dict[int, set[int]] = defaultdict(set)  # by position: where `cut_at` has split stripes
        self._ranks = np.zeros(0, np.int64)
        self._reads: dict[Buffer, list[_Touches]] = defaultdict(list)
        self._writes: dict[Buffer, list[_Touches]] = defaultdict(list)

    def prepend(self, rows: Rows) -> Array:
        """Adds a kernel before all the others, and returns the heights of its stripes."""
        ends, before = self._cut(rows, *self._demand(rows))
        stripes = np.arange(len(self._ranks), len(self._ranks) + len(ends))
        shifted = self._ranks + before.searchsorted(self._ranks, "right")
        self._ranks = np.concatenate((shifted, before + np.arange(len(ends))))
        starts, lasts, position = np.concatenate(((0,), ends[:-1])), ends - 1, len(self.ends)
        self.ends.append(ends)
        self._rows.append(rows)
        for touches, reach in (*((self._reads, read) for read in rows.reads), (self._writes, rows.write)):
            touches[reach.buffer].append(_Touches(stripes, reach.low[starts], reach.high[lasts], position, reach))
        return ends - starts

    def crossings(self, buffer: Buffer, lines: int, finest: bool) -> Array:
        """For each of 0 to `lines`, how many stripes touch lines on both sides of it: as cut, or at their `finest`."""
        changes = np.zeros(lines + 1, np.int64)
        for _, low, high, position, reach in self._writes[buffer] + self._reads[buffer]:
            if finest:
                edges = self._rows[position].finest_edges
                low, high = reach.low[edges[:-1]], reach.high[edges[1:] - 1]
            changes += np.bincount(low + 1, minlength=lines + 1) - np.bincount(high, minlength=lines + 1)
        return changes.cumsum()

    def cut_at(self, buffer: Buffer, lines: Array) -> None:
        """Splits the stripes that cross these lines. The parts run back to back, so no ring or lead has to grow."""
        for touches in self._writes[buffer] + self._reads[buffer]:
            edges = self._rows[touches.position].finest_edges
            self.extra_edges[touches.position].update(edges[touches.reach.low[edges[:-1]].searchsorted(lines)].tolist())

    def heights(self, position: int) -> list[int]:
        edges = sorted({0, *self.ends[position].tolist(), *self.extra_edges.get(position, ())})
        return [end - start for start, end in pairwise(edges)]

    def ring_lines(self, buffer: Buffer) -> int:
        """The most lines that are ever in use at once."""
        _, low, high = self._in_order(self._writes[buffer] + self._reads[buffer])
        return int((np.maximum.accumulate(high) - _later_minimum(low)).max())

    def lead_bytes(self, source: Buffer, source_line_bytes: int, target: Buffer, target_line_bytes: int) -> int | None:
        """How far `source` must be ahead of `target` for no stripe to write where it or a later one reads."""
        read_ranks, low, _ = self._in_order(self._reads[source])
        write_ranks, _, high = self._in_order(self._writes[target])
        matter = int(write_ranks.searchsorted(read_ranks[-1], "right"))
        if not matter:
            return None
        unread = _later_minimum(low)[read_ranks.searchsorted(write_ranks[:matter])]
        return int((high[:matter] * target_line_bytes - unread * source_line_bytes).max())

    def stripes(self) -> tuple[Stripe, ...]:
        found = []
        for position, ends in enumerate(self.ends):
            member, count = len(self.ends) - 1 - position, int(ends[-1])
            extra = self.extra_edges.get(position, set())
            for start, end in pairwise([0, *ends.tolist()]):
                parts = pairwise([start, *sorted(extra.intersection(range(start + 1, end))), end])
                rows = ((count - high, count - low) if self.bottom_up else (low, high) for low, high in parts)
                found.append([Stripe(member, first_row, end_row) for first_row, end_row in rows])
        return tuple(stripe for index in self._ranks.argsort() for stripe in found[index])

    def _demand(self, rows: Rows) -> tuple[Array, Array]:
        """How many rows must be done before each of some ranks."""
        if self._rows and all(each.height == 1 for each in (rows, *self._rows)):
            return np.ones(1, np.int64), np.zeros(1, np.int64)  # single rows keep their order
        if reads := self._reads.get(rows.write.buffer):
            ranks, _, high = self._in_order(reads)
            return rows.write.low.searchsorted(np.maximum.accumulate(high)), ranks
        if self.ends:  # nothing in the cascade reads it, so it keeps pace with the last kernel
            pace = self.ends[0]
            return -(-pace * rows.height // pace[-1]), self._ranks[: len(pace)]
        needed = np.arange(self.stripe_rows, rows.height, self.stripe_rows)
        return needed, np.zeros_like(needed)

    def _cut(self, rows: Rows, needed: Array, before: Array) -> tuple[Array, Array]:
        """Where the stripes end, and the rank before which each goes. Rows that nothing needs come last."""
        needed, before = np.concatenate((needed, (rows.height,))), np.concatenate((before, (len(self._ranks),)))
        height = round_up(self.stripe_rows, 2) if rows.is_upscaled else self.stripe_rows
        if rows.next_cut is not None:
            needed = rows.next_cut[needed]
        gains = needed.copy()
        gains[1:] -= needed[:-1]
        counts = (gains + (height - 1)) // height
        totals = counts.cumsum()
        # The short stripe of each demand comes first, which keeps later ones in step with their readers.
        ends = (needed - totals * height).repeat(counts) + np.arange(1, totals[-1] + 1) * height
        before = before.repeat(counts)
        if rows.next_cut is not None:
            ends, firsts = np.unique(rows.next_cut[ends], return_index=True)
            before = before[firsts]
        return ends, before

    def _in_order(self, touches: list[_Touches]) -> tuple[Array, Array, Array]:
        if len(touches) == 1:
            return self._ranks[touches[0].stripes], touches[0].low, touches[0].high
        stripes, low, high = map(np.concatenate, zip(*((t.stripes, t.low, t.high) for t in touches), strict=True))
        ranks = self._ranks[stripes]
        order = ranks.argsort(kind="stable")
        return ranks[order], low[order], high[order]


def _later_minimum(values: Array) -> Array:
    return np.minimum.accumulate(values[::-1])[::-1]
