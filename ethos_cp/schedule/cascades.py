"""The memory that spans of striped kernels need: their rings, and how far an output may overlap an input."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from ethos_cp.hw.npu import BRICK_CHANNELS
from ethos_cp.options import Options
from ethos_cp.plan.problem import Overlap
from ethos_cp.schedule.liveness import Liveness, StepSpan
from ethos_cp.schedule.rings import Ring, smallest_ring, stop_at_wraps
from ethos_cp.schedule.stripes import Rows, Timeline, through

MOST_COMMANDS = 2048  # for one kernel. A tall map that feeds a few rows could otherwise take one for each row


class Cuts(NamedTuple):
    """How one kernel is cut."""

    stripes: int
    rows: int  # of its highest stripe
    full: int  # stripes that are that high


class Cascade(NamedTuple):
    span: StepSpan
    stripe_rows: int
    cuts: tuple[Cuts, ...]  # in running order
    rings: tuple[Ring, ...]  # like span.inner
    overlap: Overlap | None
    memory_bytes: int  # without weights, and with all that it stores unspilled
    pairs: tuple[int, ...]  # steps that take turns with the next, a slice of channels at a time

    @property
    def ring_bytes(self) -> tuple[int, ...]:
        return tuple(ring.size_bytes for ring in self.rings)


class Pattern(NamedTuple):
    """What a cascade has in common with those of any other span of like steps."""

    cuts: tuple[Cuts, ...]
    rings: tuple[Ring, ...]
    pairs: tuple[int, ...]  # counted back from its last step
    lead: _Lead | None
    is_widened: bool  # running bottom-up takes more lines of some ring

    @property
    def net_bytes(self) -> int:
        """What its rings take, less what its overlap saves."""
        return sum(ring.size_bytes for ring in self.rings) - max(self.lead.saved_bytes if self.lead else 0, 0)

    def cascades(self, liveness: Liveness, span: StepSpan, stripe_rows: int) -> Iterator[Cascade]:
        """Without an overlap, and with one if that saves memory."""
        stored_bytes = sum(liveness.unspilled_bytes[index] for index in span.stored)
        memory_bytes = span.other_bytes + stored_bytes + sum(ring.size_bytes for ring in self.rings)
        pairs = tuple(span.last - back for back in self.pairs)
        cascade = Cascade(span, stripe_rows, self.cuts, self.rings, None, memory_bytes, pairs)
        if span.inner:
            yield cascade
        if self.lead and self.lead.saved_bytes > 0:
            overlap = Overlap(span.dying[0], span.born[0], self.lead.below_bytes, self.lead.above_bytes)
            yield cascade._replace(overlap=overlap, memory_bytes=memory_bytes - self.lead.saved_bytes)


class _Lead(NamedTuple):
    below_bytes: int
    above_bytes: int
    saved_bytes: int


def patterns_of(
    liveness: Liveness, spans: Sequence[StepSpan], stripe_rows: int, paired: bool, options: Options
) -> Iterator[Pattern | None]:
    """One for each of `spans`, which grow backwards; None where `paired` would split a pair, or finds none.

    It ends early, once a kernel would take too many commands.
    """
    has_parts = any(span.last in liveness.last_parts for span in spans[:1])  # which are listed from the top
    may_turn = options.allows("bottom-up") and options.allows("overlap") and not has_parts
    grown = partial(_grown, liveness, spans, stripe_rows, paired, options)
    top_down = enumerate(grown((False,)))  # worked out only as far as it is needed
    for index, pattern in enumerate(grown((False, True) if may_turn else (False,))):
        if pattern and pattern.is_widened:
            # The placement picks the direction, so rings serve both. That may cost more than the choice saves.
            plain = next((each for at, each in top_down if at == index), None)
            yield plain if plain and plain.net_bytes < pattern.net_bytes else pattern
        else:
            yield pattern


def _grown(
    liveness: Liveness,
    spans: Sequence[StepSpan],
    stripe_rows: int,
    paired: bool,
    options: Options,
    directions: tuple[bool, ...],
) -> Iterator[Pattern | None]:
    """Patterns that may run in any of the directions, in which True is bottom-up."""
    space, is_widened = liveness.space, False
    timelines = [Timeline(stripe_rows, bottom_up) for bottom_up in directions]
    cuts: list[Cuts] = []  # like the timelines' kernels, among which a pair is one
    slice_rows: dict[int, int] = {}  # by the position of a pair
    rings: tuple[Ring, ...] = ()
    pairs: tuple[int, ...] = ()
    for span in spans:
        step = span.first
        if paired and step - 1 in liveness.pairs:
            yield None  # it joins the timelines together with the step before
            continue
        is_pair = paired and step in liveness.pairs and step < span.last
        if liveness.kernel(step + is_pair).ofm.height > MOST_COMMANDS * (stripe_rows + 1):  # however it is cut
            return
        each_way = [line.prepend(rows_at(liveness, step, is_pair, line.bottom_up)).tolist() for line in timelines]
        if is_pair:
            between, window = liveness.kernel(step).ofm, liveness.kernel(step + 1).window
            rows = min(between.height, (max(map(max, each_way)) - 1) * window.stride_y + window.span_y)
            slice_rows[len(cuts)], pairs = rows, (span.last - step, *pairs)
        cuts.append(_cuts_of(each_way[0]))
        if cuts[-1].stripes > MOST_COMMANDS:
            return
        for index in span.inner[len(rings) :]:
            buffer = liveness.buffers[index]
            if is_pair and buffer is between.buffer:
                size_bytes = space.aligned(rows * between.width * BRICK_CHANNELS * between.element_bytes)
                rings += (Ring(rows, True, size_bytes),)  # a slice is as dense as a brick, and never wraps
                continue
            lines = [timeline.ring_lines(buffer) for timeline in timelines]
            is_widened |= max(lines) > lines[0]
            rings += (smallest_ring(space, buffer, max(lines), timelines[0], options.allows("nhcwb16")),)
            if stripe_rows > 1:  # or there is nothing to cut
                stop_at_wraps(timelines[0], buffer, space.geometries[buffer].lines, rings[-1])
                for position in timelines[0].extra_edges:
                    cuts[position] = _cuts_of(timelines[0].heights(position))
        if paired and not pairs:
            yield None
            continue
        may_overlap = span.dying and span.born and options.allows("overlap")
        lead = _lead(liveness, timelines, span.dying[0], span.born[0]) if may_overlap else None
        yield Pattern(_by_kernel(cuts, slice_rows), rings, pairs, lead, is_widened)


def _cuts_of(heights: list[int]) -> Cuts:
    return Cuts(len(heights), max(heights), heights.count(max(heights)))


def _by_kernel(cuts: Sequence[Cuts], slice_rows: Mapping[int, int]) -> tuple[Cuts, ...]:
    """In running order. The first of a pair makes all the rows that a stripe of the second reads."""
    found = list(cuts)
    for position, rows in sorted(slice_rows.items(), reverse=True):
        found.insert(position + 1, cuts[position]._replace(rows=rows))
    return tuple(reversed(found))


def rows_at(liveness: Liveness, step: int, is_pair: bool, bottom_up: bool) -> Rows:
    rows = liveness.rows(step, bottom_up)
    return through(rows, liveness.rows(step + 1, bottom_up)) if is_pair else rows


def _lead(liveness: Liveness, timelines: Sequence[Timeline], source: int, target: int) -> _Lead:
    """The saving is that of the better direction. The placement may take the other if there is room."""
    space = liveness.space
    buffers = liveness.buffers[source], liveness.buffers[target]
    source_line, target_line = (space.line_bytes(liveness.buffers[i], liveness.unspilled[i]) for i in (source, target))
    source_bytes, target_bytes = liveness.unspilled_bytes[source], liveness.unspilled_bytes[target]
    leads = [timeline.lead_bytes(buffers[0], source_line, buffers[1], target_line) for timeline in timelines]
    below = space.aligned(leads[0] or 0)
    joint_bytes, above = max(max(below, 0) + source_bytes, target_bytes), source_bytes
    if len(leads) > 1:
        # Bottom-up, the lead lies between the buffers' ends.
        geometries = space.geometries
        ends_apart = geometries[buffers[0]].lines * source_line - geometries[buffers[1]].lines * target_line
        above = space.aligned((leads[1] or 0) + ends_apart)
        joint_bytes = min(joint_bytes, max(max(above, 0) + target_bytes, source_bytes))
    return _Lead(below, above, source_bytes + target_bytes - joint_bytes)
