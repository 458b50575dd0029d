"""Finds the curve of SRAM against cycles, and its knee."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import TypeVar

from ethos_cp.errors import BudgetError
from ethos_cp.pipeline.build import Build
from ethos_cp.pipeline.planner import Planner
from ethos_cp.plan.history import Listener
from ethos_cp.plan.solution import Progress

DEFAULT_POINTS = 8
TRIES_PER_POINT = 2
_LEAST_SHARE = 1 / 256  # of the largest budget; it stands for a cache of 0 on a scale of ratios

B = TypeVar("B", bound=Build)


def curve(
    planner: Planner, limit_bytes: int | None, points: int, within: Callable[[int], B], progress: Listener | None
) -> Sequence[B]:
    """From the least SRAM to the fewest cycles. Ctrl-C in a search ends it early."""
    built: dict[int, B] = {}

    def build(budget_bytes: int) -> None:
        if progress:
            progress(Progress(f"{len(_unbeaten(built))} of {points} points, trying {budget_bytes:,} bytes"))
        if budget_bytes not in built:
            found = within(budget_bytes)
            if found.proof.stopped_by == "interrupt":  # another compile would not give this plan
                raise KeyboardInterrupt
            built[budget_bytes] = found

    try:
        build(int(planner.useful_bytes(limit_bytes)))
        try:
            build(planner.least_bytes)
        except BudgetError as error:
            build(error.least_bytes)
        while len(_unbeaten(built)) < points and len(built) < TRIES_PER_POINT * points:
            if (budget_bytes := _next_budget(built, planner.alignment_bytes)) is None:
                break
            build(budget_bytes)
    except KeyboardInterrupt:
        if not built:
            raise
    return _unbeaten(built)


def knee_of(builds: Sequence[B]) -> B:
    """The build nearest to having both the least SRAM and the fewest cycles, with each range scaled to 1."""
    smallest, fastest = builds[0], builds[-1]
    sram_range, cycle_range = fastest.sram_bytes - smallest.sram_bytes, smallest.cycles - fastest.cycles
    return min(
        builds,
        key=lambda each: math.hypot(
            (each.sram_bytes - smallest.sram_bytes) / (sram_range or 1),
            (each.cycles - fastest.cycles) / (cycle_range or 1),
        ),
    )


def _unbeaten(built: Mapping[int, B]) -> Sequence[B]:
    kept: list[B] = []
    for budget_bytes in sorted(built, key=lambda budget: (built[budget].sram_bytes, built[budget].cycles, budget)):
        if not kept or built[budget_bytes].cycles < kept[-1].cycles:
            kept.append(built[budget_bytes])
    return kept


def _next_budget(built: Mapping[int, Build], unit_bytes: int) -> int | None:
    """Halves the gap in which the curve is least known: by the ratio of its sizes times the ratio of its cycles."""
    gaps = []
    for low, high in pairwise(sorted(built)):
        slower, faster = built[low], built[high]
        start, end = max(low, max(built) * _LEAST_SHARE * (low == 0)), faster.sram_bytes
        middle = int(math.sqrt(start * end)) // unit_bytes * unit_bytes
        if low < middle < end and slower.cycles > faster.cycles:
            gaps.append((math.log(end / start) * math.log(slower.cycles / faster.cycles), middle))
    return max(gaps)[1] if gaps else None
