"""Chooses the cascades that get a full costing when steps do not fit a cap, and there are too many to cost them all."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import chain
from typing import NamedTuple

import networkx as nx

from ethos_cp.hw.npu import BRICK_CHANNELS
from ethos_cp.integers import ceil_div, round_up
from ethos_cp.plan.bounds import UNREACHED
from ethos_cp.schedule.cascades import Cascade
from ethos_cp.schedule.costs import CostModel
from ethos_cp.schedule.least import LeastPeak
from ethos_cp.schedule.liveness import Liveness
from ethos_cp.schedule.spans import Family, Spans

MOST_PATTERNS = 5000  # for each height of stripe, counting like spans once
CHOICES_PER_STEP = 10
MOST_CASCADES = 1500
STRIPE_CYCLES = 200  # that a command more costs, roughly


class _Edge(NamedTuple):
    first: int
    end: int
    cycles: float  # beyond those of its kernels in one piece
    cascade: Cascade | None = None


def shortlist(spans: Spans, model: CostModel, least: LeastPeak, cap_bytes: int) -> list[Cascade]:
    """For each step, the cascades over it that lie on the best paths by a rough cost. Some path is sure to fit."""
    steps = range(len(spans.liveness.steps))
    whole = [_Edge(step, step + 1, 0) for step in steps if spans.unstriped_bytes[step] <= cap_bytes]
    rough = _RoughCost(spans.liveness, model, cap_bytes)

    def edges_of(counts: Mapping[Family, int]) -> dict[Family, list[_Edge]]:
        return {
            family: [
                _Edge(each.span.first, family.last + 1, rough.cycles(each), each)
                for each in spans.cascades(family, count, cap_bytes)
                if each.memory_bytes <= cap_bytes
            ]
            for family, count in counts.items()
        }

    sure = {leg.family: leg.last - leg.first + 1 for leg in least.legs if leg.family}
    counts = _within_work(spans, _lowest_families(spans, cap_bytes))
    counts |= {family: max(count, counts.get(family, 0)) for family, count in sure.items()}
    found: list[_Edge] = []
    while counts:
        fresh = edges_of(counts)
        found += chain.from_iterable(fresh.values())
        through = _path_cycles([*whole, *found], len(steps))
        # Higher stripes need more memory, so they can fit only where the lower ones do.
        counts = {}
        for family, edges in fresh.items():
            firsts = [edge.first for edge in edges if through(edge) < UNREACHED]
            if firsts and 2 * family.stripe_rows in spans.heights(family.last):
                counts[family._replace(stripe_rows=2 * family.stripe_rows)] = family.last - min(firsts) + 1
        counts = _within_work(spans, counts)
    through = _path_cycles([*whole, *found], len(steps))
    best = _best_over_each_step(sorted((edge for edge in found if through(edge) < UNREACHED), key=through))
    # The rough cost knows nothing of packing, so the smallest cascades stay as well.
    smallest = [
        each
        for family, count in sure.items()
        for each in spans.cascades(family, count, cap_bytes)
        if each.span.first == family.last - count + 1
    ]
    return list(dict.fromkeys([*best, *smallest]))


def _lowest_families(spans: Spans, cap_bytes: int) -> dict[Family, int]:
    """With how many steps each could have."""
    found = {}
    for last in range(len(spans.liveness.steps)):
        if spans.liveness.cut_bytes(last) <= cap_bytes and (useful := spans.useful(last, cap_bytes * 7 // 8)):
            fitting = [span for span in spans.ending_at(last)[:useful] if spans.floor_bytes(span) <= cap_bytes]
            count = last - fitting[-1].first + 1 if fitting else 0
            for paired in (False, True) if spans.has_pairs(last, count) else (False,) * bool(count):
                found[Family(last, spans.heights(last)[0], paired)] = count
    return found


def _within_work(spans: Spans, counts: Mapping[Family, int]) -> dict[Family, int]:
    """Shortens the longest families until their work is within the limit."""
    distinct: dict[object, int] = defaultdict(int)
    for family, count in counts.items():
        key = spans.likeness(family.last), family.paired
        distinct[key] = max(distinct[key], count)
    most = max(counts.values(), default=0)
    while most > 2 and sum(min(count, most) for count in distinct.values()) > MOST_PATTERNS:
        most = most * 3 // 4
    return {family: min(count, most) for family, count in counts.items()}


def _path_cycles(edges: Sequence[_Edge], step_count: int) -> Callable[[_Edge], float]:
    """Gives the cost of the best path through an edge."""
    graph: nx.DiGraph[int] = nx.DiGraph()
    graph.add_nodes_from((0, step_count))
    for edge in sorted(edges, key=lambda edge: -edge.cycles):  # the best of parallel edges comes last, and stays
        graph.add_edge(edge.first, edge.end, weight=edge.cycles)
    before = nx.single_source_dijkstra_path_length(graph, 0)
    after = nx.single_source_dijkstra_path_length(graph.reverse(copy=False), step_count)
    return lambda edge: round(before.get(edge.first, UNREACHED) + edge.cycles + after.get(edge.end, UNREACHED))


def _best_over_each_step(ranked: Sequence[_Edge]) -> list[Cascade]:
    covered = Counter[int]()
    steps = len({step for edge in ranked for step in range(edge.first, edge.end)})
    wanted = max(2, min(CHOICES_PER_STEP, MOST_CASCADES // max(steps, 1)))
    kept = []
    for edge in ranked:
        over = range(edge.first, edge.end)
        if edge.cascade and min(covered[step] for step in over) < wanted:
            kept.append(edge.cascade)
            covered.update(over)
    return kept


class _RoughCost:
    """Each stripe costs a command, and reads again those weights for which the cap leaves no room."""

    def __init__(self, liveness: Liveness, model: CostModel, cap_bytes: int) -> None:
        self._cap_bytes, self._rate = cap_bytes, model.transfer_rate
        self._liveness, self._granule = liveness, model.row_granule
        self._busy_cycles = cache(lambda step: model.busy_cycles(liveness.kernel(step)))

    def cycles(self, cascade: Cascade) -> float:
        free_bytes, total = self._cap_bytes - cascade.memory_bytes, 0.0
        for step, cuts in sorted(enumerate(cascade.cuts, cascade.span.first), key=lambda pair: -pair[1].stripes):
            kernel, busy_cycles = self._liveness.kernel(step), self._busy_cycles(step)
            is_paired = step in cascade.pairs or step - 1 in cascade.pairs
            commands = cuts.stripes * (ceil_div(kernel.ofm.depth, BRICK_CHANNELS) if is_paired else 1)
            padded_rows = cuts.stripes * round_up(cuts.rows, self._granule) if cuts.rows < self._granule else 0
            repeated_rows = cuts.stripes * cuts.rows if step in cascade.pairs else 0
            cycles = busy_cycles * max(1, padded_rows / kernel.ofm.height, repeated_rows / kernel.ofm.height)
            weight_bytes = kernel.weights.values.size + 10 * kernel.ofm.depth if kernel.weights else 0
            if weight_bytes <= free_bytes and not is_paired:
                free_bytes -= weight_bytes
            else:
                cycles = max(cycles, cuts.stripes * weight_bytes / self._rate)
            total += cycles - busy_cycles + (commands - 1) * STRIPE_CYCLES
        return total
