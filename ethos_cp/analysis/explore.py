"""Finds the curve of SRAM against cycles."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import TYPE_CHECKING

from ethos_cp.analysis.compilation import Compilation
from ethos_cp.analysis.figures import compile_figures, target_figures
from ethos_cp.analysis.results import result_table
from ethos_cp.errors import BudgetError, InputError
from ethos_cp.formats.files import File
from ethos_cp.hw.config import load_target
from ethos_cp.hw.target import Target
from ethos_cp.options import Options
from ethos_cp.pipeline.compiler import Compiler
from ethos_cp.pipeline.goals import meet_goal
from ethos_cp.plan.history import Listener
from ethos_cp.plan.solution import Progress

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_POINTS = 8
TRIES_PER_POINT = 2
_LEAST_SHARE = 1 / 256  # of the largest budget; it stands for a cache of 0 on a scale of ratios


@dataclass(frozen=True)
class Front:
    """From the least SRAM to the fewest cycles. Each build is larger and faster than the one before."""

    compilations: tuple[Compilation, ...] = field(repr=False)

    @property
    def knee(self) -> Compilation:
        """The build nearest to having both the least SRAM and the fewest cycles, with each range scaled to 1."""
        smallest, fastest = self.compilations[0], self.compilations[-1]
        sram_range, cycle_range = fastest.sram_bytes - smallest.sram_bytes, smallest.cycles - fastest.cycles
        return min(
            self.compilations,
            key=lambda each: math.hypot(
                (each.sram_bytes - smallest.sram_bytes) / (sram_range or 1),
                (each.cycles - fastest.cycles) / (cycle_range or 1),
            ),
        )

    @property
    def points(self) -> pd.DataFrame:
        knee = self.knee
        return result_table(
            {"budget_bytes": each.options.arena_cache_size, **compile_figures(each), "knee": each is knee}
            | target_figures(each.target)
            for each in self.compilations
        )


def explore(
    model: File,
    target: Target | None = None,
    options: Options | None = None,
    points: int = DEFAULT_POINTS,
    progress: Listener | None = None,
) -> Front:
    """Up to `points` builds, each of them just what `compile` gives with its `budget_bytes` as `arena_cache_size`.

    A budget in `options`, or else in the memory mode, ends the curve. Ctrl-C in a search ends it early.
    """
    target, options = target or load_target(), options or Options()
    if points < 2:
        raise InputError(f"a curve cannot have {points} points: ask for 2 or more")
    if (options.optimise, options.max_cycles, options.max_flash) != ("Performance", None, None):
        raise InputError("explore covers every goal: leave out optimise, max_cycles and max_flash")
    compiler = Compiler(model, target, replace(options, arena_cache_size=None))
    limit_bytes = target.arena_cache_size if options.arena_cache_size is None else options.arena_cache_size
    most_bytes = compiler.problems.useful_bytes(limit_bytes)
    built: dict[int, Compilation] = {}

    def build(budget_bytes: int) -> None:
        if progress:
            progress(Progress(f"{len(_unbeaten(built))} of {points} points, trying {budget_bytes:,} bytes"))
        if budget_bytes not in built:
            found = meet_goal(compiler, replace(options, arena_cache_size=budget_bytes))
            if found.proof.stopped_by == "interrupt":  # another compile would not give this plan
                raise KeyboardInterrupt
            built[budget_bytes] = Compilation.of(found)

    try:
        build(int(most_bytes))
        try:
            build(compiler.problems.least_bytes)
        except BudgetError as error:
            build(error.least_bytes)
        while len(_unbeaten(built)) < points and len(built) < TRIES_PER_POINT * points:
            if (budget_bytes := _next_budget(built, compiler.problems.alignment_bytes)) is None:
                break
            build(budget_bytes)
    except KeyboardInterrupt:
        if not built:
            raise
    return Front(tuple(_unbeaten(built)))


def _unbeaten(built: Mapping[int, Compilation]) -> Sequence[Compilation]:
    kept: list[Compilation] = []
    for budget_bytes in sorted(built, key=lambda budget: (built[budget].sram_bytes, built[budget].cycles, budget)):
        if not kept or built[budget_bytes].cycles < kept[-1].cycles:
            kept.append(built[budget_bytes])
    return kept


def _next_budget(built: Mapping[int, Compilation], unit_bytes: int) -> int | None:
    """Halves the gap in which the curve is least known: by the ratio of its sizes times the ratio of its cycles."""
    gaps = []
    for low, high in pairwise(sorted(built)):
        slower, faster = built[low], built[high]
        start, end = max(low, max(built) * _LEAST_SHARE * (low == 0)), faster.sram_bytes
        middle = int(math.sqrt(start * end)) // unit_bytes * unit_bytes
        if low < middle < end and slower.cycles > faster.cycles:
            gaps.append((math.log(end / start) * math.log(slower.cycles / faster.cycles), middle))
    return max(gaps)[1] if gaps else None
