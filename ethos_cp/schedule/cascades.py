"""The memory that spans of striped kernels need: their rings, and how far an output may overlap an input."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ethos_cp.hw.npu import BRICK_CHANNELS
from ethos_cp.integers import ceil_div
from ethos_cp.options import Options
from ethos_cp.plan.bounds import bottleneck
from ethos_cp.plan.problem import Overlap
from ethos_cp.schedule.liveness import Liveness, StepSpan
from ethos_cp.schedule.rings import Ring, smallest_ring, stop_at_wraps
from ethos_cp.schedule.stripes import Rows, Timeline, through

MAX_KERNELS = 48  # enough for a softmax and the layers around it
MAX_WEIGHTED_KERNELS = 20
MAX_STRIPES = 256  # of a span's last kernel
MAX_HEIGHTS = 6
COOL_STEPS = 6  # how far a cascade may reach beyond the steps that need it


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


def stripe_heights(rows: int) -> list[int]:
    """Powers of two, lowest first, and at least two stripes."""
    lowest = 1 << (ceil_div(rows, MAX_STRIPES) - 1).bit_length()
    return [height for doubling in range(MAX_HEIGHTS) if (height := lowest << doubling) < rows]


def useful_spans(liveness: Liveness, last: int, hot_bytes: int, options: Options) -> list[StepSpan]:
    """The spans that end at `last`, as far back as is of use to a step that needs more than `hot_bytes` unstriped."""
    if not liveness.stripeable[last]:
        return []
    spans: list[StepSpan] = []
    weighted = cool = useful = 0
    for span in liveness.spans_ending_at(last):
        weighted += liveness.kernel(span.first).weights is not None
        cool = 0 if liveness.whole_bytes(span.first) > hot_bytes else cool + 1
        if cool > COOL_STEPS or len(spans) == MAX_KERNELS or weighted > MAX_WEIGHTED_KERNELS:
            break
        # Cool steps at either end pay only if less is handed over beyond them.
        if cool and not useful and liveness.cut_bytes(span.first - 1) <= liveness.cut_bytes(last):
            break
        spans.append(span)
        if not cool or (useful and liveness.cut_bytes(span.first - 1) < liveness.cut_bytes(last - useful)):
            useful = len(spans)
        if not options.allows("cascades"):
            break
    return spans[:useful]


def cascades_of(
    liveness: Liveness,
    spans: Sequence[StepSpan],
    stripe_rows: int,
    ceiling_bytes: int,
    options: Options,
    paired: bool = False,
) -> Iterator[Cascade]:
    """For each of `spans`, which grow backwards: the cascade without an overlap, and with one if that saves memory."""
    space = liveness.space
    directions = (False, True) if options.allows("bottom-up") and options.allows("overlap") else (False,)
    timelines = [Timeline(stripe_rows, bottom_up) for bottom_up in directions]
    cuts: list[Cuts] = []  # like the timelines' kernels, among which a pair is one
    slice_rows: dict[int, int] = {}  # by the position of a pair
    rings: tuple[Ring, ...] = ()
    pairs: tuple[int, ...] = ()
    for span in spans:
        step = span.first
        if paired and step - 1 in liveness.pairs:
            continue  # it joins the timelines together with the step before
        is_pair = paired and step in liveness.pairs and step < span.last
        each_way = [line.prepend(rows_at(liveness, step, is_pair, line.bottom_up)).tolist() for line in timelines]
        if is_pair:
            between, window = liveness.kernel(step).ofm, liveness.kernel(step + 1).window
            rows = min(between.height, (max(map(max, each_way)) - 1) * window.stride_y + window.span_y)
            slice_rows[len(cuts)], pairs = rows, (step, *pairs)
        cuts.append(_cuts_of(each_way[0]))
        for index in span.inner[len(rings) :]:
            buffer = liveness.buffers[index]
            if is_pair and buffer is between.buffer:
                size_bytes = space.aligned(rows * between.width * BRICK_CHANNELS * between.element_bytes)
                rings += (Ring(rows, True, size_bytes),)  # a slice is as dense as a brick, and never wraps
                continue
            lines = max(timeline.ring_lines(buffer) for timeline in timelines)
            rings += (smallest_ring(space, buffer, lines, timelines[0], options.allows("nhcwb16")),)
            if stripe_rows > 1:  # or there is nothing to cut
                stop_at_wraps(timelines[0], buffer, space.geometries[buffer].lines, rings[-1])
                for position in timelines[0].extra_edges:
                    cuts[position] = _cuts_of(timelines[0].heights(position))
        ring_bytes = sum(ring.size_bytes for ring in rings)
        if ring_bytes > ceiling_bytes:
            return
        if paired and not pairs:
            continue
        memory_bytes = span.other_bytes + ring_bytes + sum(liveness.unspilled_bytes[index] for index in span.stored)
        cascade = Cascade(span, stripe_rows, _by_kernel(cuts, slice_rows), rings, None, memory_bytes, pairs)
        if span.inner:
            yield cascade
        if span.dying and span.born and options.allows("overlap"):
            overlap, saved_bytes = _overlap(liveness, timelines, span.dying[0], span.born[0])
            if saved_bytes > 0:
                yield cascade._replace(overlap=overlap, memory_bytes=memory_bytes - saved_bytes)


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


def has_pairs(liveness: Liveness, spans: Sequence[StepSpan], options: Options) -> bool:
    return (
        options.allows("channel-slices")
        and not options.force_block_config
        and any(span.first in liveness.pairs for span in spans[1:])
    )


def _overlap(liveness: Liveness, timelines: Sequence[Timeline], source: int, target: int) -> tuple[Overlap, int]:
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
    return Overlap(source, target, below, above), source_bytes + target_bytes - joint_bytes


def unstriped_bytes(liveness: Liveness, step: int, options: Options) -> int:
    source = liveness.in_place_source(next(liveness.spans_ending_at(step))) if options.allows("in-place") else None
    return liveness.whole_bytes(step) - (0 if source is None else liveness.unspilled_bytes[source])


def least_peak_bytes(liveness: Liveness, options: Options) -> int:
    """The least peak in this order. The lowest stripes reach it, and only steps above it need them."""
    steps = range(len(liveness.steps))
    arcs = [(step, step, unstriped_bytes(liveness, step, options)) for step in steps]
    peak_bytes, explored = bottleneck(len(steps), arcs), [0] * len(steps)
    hot_bytes = peak_bytes
    while 0 < peak_bytes <= hot_bytes:
        hot_bytes = peak_bytes * 3 // 5
        for last in steps:
            spans = useful_spans(liveness, last, hot_bytes, options)
            if len(spans) > explored[last]:
                explored[last] = len(spans)
                for height in stripe_heights(liveness.kernel(last).ofm.height)[:1]:
                    for paired in {False, has_pairs(liveness, spans, options)}:
                        found = cascades_of(liveness, spans, height, peak_bytes, options, paired)
                        arcs += [(cascade.span.first, last, cascade.memory_bytes) for cascade in found]
        peak_bytes = bottleneck(len(steps), arcs)
    return peak_bytes
