"""The memory that runs of striped kernels need: their rings, and how far an output may overlap an input."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ethos_cp.hw.npu import BRICK_CHANNELS
from ethos_cp.integers import ceil_div
from ethos_cp.options import Options
from ethos_cp.plan.bounds import bottleneck
from ethos_cp.plan.problem import Overlap
from ethos_cp.schedule.liveness import Lineup, Run
from ethos_cp.schedule.rings import Ring, smallest_ring, stop_at_wraps
from ethos_cp.schedule.stripes import Rows, Timeline, through

MAX_KERNELS = 48  # enough for a softmax and the layers around it
MAX_WEIGHTED_KERNELS = 20
MAX_STRIPES = 256  # of a run's last kernel
MAX_HEIGHTS = 6
COOL_STEPS = 6  # how far a cascade may reach beyond the steps that need it


class Cuts(NamedTuple):
    """How one kernel is cut."""

    stripes: int
    rows: int  # of its highest stripe
    full: int  # stripes that are that high


class Cascade(NamedTuple):
    run: Run
    stripe_rows: int
    cuts: tuple[Cuts, ...]  # in running order
    rings: tuple[Ring, ...]  # like run.inner
    overlap: Overlap | None
    memory_bytes: int  # without weights, and with all that it stores in near homes
    pairs: tuple[int, ...]  # steps that take turns with the next, a slice of channels at a time

    @property
    def ring_bytes(self) -> tuple[int, ...]:
        return tuple(ring.size_bytes for ring in self.rings)


def stripe_heights(rows: int) -> list[int]:
    """Powers of two, lowest first, and at least two stripes."""
    lowest = 1 << (ceil_div(rows, MAX_STRIPES) - 1).bit_length()
    return [height for doubling in range(MAX_HEIGHTS) if (height := lowest << doubling) < rows]


def useful_runs(lineup: Lineup, last: int, hot_bytes: int, options: Options) -> list[Run]:
    """The runs that end at `last`, as far back as is of use to a step that needs more than `hot_bytes` unstriped."""
    if not lineup.stripeable[last]:
        return []
    runs: list[Run] = []
    weighted = cool = useful = 0
    for run in lineup.runs_ending_at(last):
        weighted += lineup.kernel(run.first).weights is not None
        cool = 0 if lineup.whole_bytes(run.first) > hot_bytes else cool + 1
        if cool > COOL_STEPS or len(runs) == MAX_KERNELS or weighted > MAX_WEIGHTED_KERNELS:
            break
        # Cool steps at either end pay only if less is handed over beyond them.
        if cool and not useful and lineup.cut_bytes(run.first - 1) <= lineup.cut_bytes(last):
            break
        runs.append(run)
        if not cool or (useful and lineup.cut_bytes(run.first - 1) < lineup.cut_bytes(last - useful)):
            useful = len(runs)
        if not options.allows("cascades"):
            break
    return runs[:useful]


def cascades_of(
    lineup: Lineup, runs: Sequence[Run], stripe_rows: int, ceiling_bytes: int, options: Options, paired: bool = False
) -> Iterator[Cascade]:
    """For each of `runs`, which grow backwards: the cascade without an overlap, and with one if that saves memory."""
    storages = lineup.storages
    ways = (False, True) if options.allows("bottom-up") and options.allows("overlap") else (False,)
    timelines = [Timeline(stripe_rows, bottom_up) for bottom_up in ways]
    cuts: list[Cuts] = []  # like the timelines' kernels, among which a pair is one
    slice_rows: dict[int, int] = {}  # by the position of a pair
    rings: tuple[Ring, ...] = ()
    pairs: tuple[int, ...] = ()
    for run in runs:
        step = run.first
        if paired and step - 1 in lineup.pairs:
            continue  # it joins the timelines together with the step before
        is_pair = paired and step in lineup.pairs and step < run.last
        each_way = [line.prepend(rows_at(lineup, step, is_pair, line.bottom_up)).tolist() for line in timelines]
        if is_pair:
            between, window = lineup.kernel(step).ofm, lineup.kernel(step + 1).window
            rows = min(between.height, (max(map(max, each_way)) - 1) * window.stride_y + window.span_y)
            slice_rows[len(cuts)], pairs = rows, (step, *pairs)
        cuts.append(_cuts_of(each_way[0]))
        for index in run.inner[len(rings) :]:
            buffer = lineup.buffers[index]
            if is_pair and buffer is between.buffer:
                size_bytes = storages.aligned(rows * between.width * BRICK_CHANNELS * between.element_bytes)
                rings += (Ring(rows, True, size_bytes),)  # a slice is as dense as a brick, and never wraps
                continue
            lines = max(timeline.ring_lines(buffer) for timeline in timelines)
            rings += (smallest_ring(storages, buffer, lines, timelines[0], options.allows("nhcwb16")),)
            if stripe_rows > 1:  # or there is nothing to cut
                stop_at_wraps(timelines[0], buffer, storages.frames[buffer].lines, rings[-1])
                for position in timelines[0].extra_edges:
                    cuts[position] = _cuts_of(timelines[0].heights(position))
        ring_bytes = sum(ring.size_bytes for ring in rings)
        if ring_bytes > ceiling_bytes:
            return
        if paired and not pairs:
            continue
        memory_bytes = run.other_bytes + ring_bytes + sum(lineup.near_bytes[index] for index in run.stored)
        cascade = Cascade(run, stripe_rows, _by_kernel(cuts, slice_rows), rings, None, memory_bytes, pairs)
        if run.inner:
            yield cascade
        if run.dying and run.born and options.allows("overlap"):
            overlap, saved_bytes = _overlap(lineup, timelines, run.dying[0], run.born[0])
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


def rows_at(lineup: Lineup, step: int, is_pair: bool, bottom_up: bool) -> Rows:
    rows = lineup.storages.rows(lineup.kernel(step), bottom_up)
    return through(rows, lineup.storages.rows(lineup.kernel(step + 1), bottom_up)) if is_pair else rows


def has_pairs(lineup: Lineup, runs: Sequence[Run], options: Options) -> bool:
    return (
        options.allows("channel-slices")
        and not options.force_block_config
        and any(run.first in lineup.pairs for run in runs[1:])
    )


def _overlap(lineup: Lineup, timelines: Sequence[Timeline], source: int, target: int) -> tuple[Overlap, int]:
    """The saving is that of the better direction. The placement may take the other if there is room."""
    storages = lineup.storages
    buffers = lineup.buffers[source], lineup.buffers[target]
    source_line, target_line = (storages.line_bytes(lineup.buffers[i], lineup.near[i]) for i in (source, target))
    source_bytes, target_bytes = lineup.near_bytes[source], lineup.near_bytes[target]
    leads = [timeline.lead_bytes(buffers[0], source_line, buffers[1], target_line) for timeline in timelines]
    below = storages.aligned(leads[0] or 0)
    joint_bytes, above = max(max(below, 0) + source_bytes, target_bytes), source_bytes
    if len(leads) > 1:
        # Bottom-up, the lead lies between the buffers' ends.
        frames = storages.frames
        ends_apart = frames[buffers[0]].lines * source_line - frames[buffers[1]].lines * target_line
        above = storages.aligned((leads[1] or 0) + ends_apart)
        joint_bytes = min(joint_bytes, max(max(above, 0) + target_bytes, source_bytes))
    return Overlap(source, target, below, above), source_bytes + target_bytes - joint_bytes


def unstriped_bytes(lineup: Lineup, step: int, options: Options) -> int:
    source = lineup.in_place_source(next(lineup.runs_ending_at(step))) if options.allows("in-place") else None
    return lineup.whole_bytes(step) - (0 if source is None else lineup.near_bytes[source])


def least_peak_bytes(lineup: Lineup, options: Options) -> int:
    """The least peak in this order. The lowest stripes reach it, and only steps above it need them."""
    steps = range(len(lineup.steps))
    arcs = [(step, step, unstriped_bytes(lineup, step, options)) for step in steps]
    peak_bytes, explored = bottleneck(len(steps), arcs), [0] * len(steps)
    hot_bytes = peak_bytes
    while 0 < peak_bytes <= hot_bytes:
        hot_bytes = peak_bytes * 3 // 5
        for last in steps:
            runs = useful_runs(lineup, last, hot_bytes, options)
            if len(runs) > explored[last]:
                explored[last] = len(runs)
                for height in stripe_heights(lineup.kernel(last).ofm.height)[:1]:
                    for paired in {False, has_pairs(lineup, runs, options)}:
                        found = cascades_of(lineup, runs, height, peak_bytes, options, paired)
                        arcs += [(cascade.run.first, last, cascade.memory_bytes) for cascade in found]
        peak_bytes = bottleneck(len(steps), arcs)
    return peak_bytes
