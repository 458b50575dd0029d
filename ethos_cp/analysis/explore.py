"""Finds the curve of SRAM against cycles."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from ethos_cp.analysis.compilation import Compilation
from ethos_cp.analysis.figures import compile_figures, target_figures
from ethos_cp.analysis.results import result_table
from ethos_cp.errors import InputError
from ethos_cp.formats.files import File
from ethos_cp.hw.config import load_target
from ethos_cp.hw.target import Target
from ethos_cp.options import Options
from ethos_cp.pipeline.budgets import limit_of
from ethos_cp.pipeline.compiler import Compiler
from ethos_cp.pipeline.curve import DEFAULT_POINTS, curve, knee_of
from ethos_cp.pipeline.goals import meet_goal
from ethos_cp.plan.history import Listener

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Front:
    """From the least SRAM to the fewest cycles. Each build is larger and faster than the one before."""

    compilations: tuple[Compilation, ...] = field(repr=False)

    @property
    def knee(self) -> Compilation:
        return knee_of(self.compilations)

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

    def within(budget_bytes: int) -> Compilation:
        return Compilation.of(meet_goal(compiler, replace(options, arena_cache_size=budget_bytes)))

    limit = limit_of(compiler, options, compiler.uses_cache)
    return Front(tuple(curve(compiler.planner, limit.size_bytes, points, within, progress)))
