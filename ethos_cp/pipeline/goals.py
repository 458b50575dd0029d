"""Meets what the user asked for. Cycles and flash are limits on the finished file, so they are checked on it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ethos_cp.errors import BudgetError, UnmetRequestError
from ethos_cp.hw.config import load_target
from ethos_cp.hw.target import Target
from ethos_cp.npu.u55.pose import Posed
from ethos_cp.options import Options
from ethos_cp.pipeline.compilation import Compilation
from ethos_cp.pipeline.compiler import Compiler, Listener, Model
from ethos_cp.plan import bounds, cost, greedy
from ethos_cp.plan.problem import Limits
from ethos_cp.plan.search import Result, Search

EASING = 1.25
FLASH_TRIES = 6
NOTABLE_SLOWDOWN = 1.5
NAMED_LAYERS = 5


def compile(
    model: Model, target: Target | None = None, options: Options | None = None, progress: Listener | None = None
) -> Compilation:
    """Compiles a TFLite model, given as a path or as bytes. It never prints, exits or writes a file.

    Raises `InputError` for a bad model, and `UnmetRequestError` if no plan keeps the limits in `options`.
    """
    return meet_goal(Compiler(model, target or load_target(), options or Options(), progress))


def meet_goal(compiler: Compiler, options: Options | None = None) -> Compilation:
    """`options` may differ from the compiler's own in the budget alone."""
    goal = _Goal(compiler, options or compiler.options)
    best = goal.first_choice()
    if not goal.is_met_by(best):
        best = goal.least_that_meets_limits(best)
    return replace(best, notes=tuple(goal.notes_on(best)))


class _Goal:
    def __init__(self, compiler: Compiler, options: Options) -> None:
        self.compiler, self.options, target = compiler, options, compiler.target
        budget = target.arena_cache_size if options.arena_cache_size is None else options.arena_cache_size
        self.limit_bytes = budget if compiler.uses_cache or not target.has_cache else None
        # A memory mode's figure for the arena is the size of a board's SRAM, not a wish to fill it.
        self.fills_limit = self.limit_bytes is not None and (options.arena_cache_size is not None or target.has_cache)

    def first_choice(self) -> Compilation:
        compiler, limit_bytes = self.compiler, self.limit_bytes
        if self.options.optimise == "Performance":
            if self.fills_limit and limit_bytes is not None:
                found = self._fastest(min(limit_bytes, compiler.poser.roomiest_bytes))
            else:
                default_bytes = compiler.default_budget_bytes
                found = self._fastest(
                    default_bytes if limit_bytes is None else min(default_bytes, limit_bytes), roomy=True
                )
            if found:
                return found
        with compiler.stage("pose"):
            posed = compiler.poser.smallest()
        if self.options.optimise == "Performance" and limit_bytes is None:
            # The default budget is out of reach. The very least would cost many times the cycles of a little more.
            eased_bytes = round(bounds.least_bytes(posed.problem) * EASING)
            if found := self._fastest(min(eased_bytes, compiler.poser.unstriped_bytes)):
                return found
        with compiler.stage("search"):
            search = Search(posed.problem, self.options, compiler.progress)
            result = search.smallest()
        if limit_bytes is not None and result.plan.height_bytes() > limit_bytes:
            raise _over_budget(posed, limit_bytes, result.plan.height_bytes())
        return self._within_flash(posed, search, result, result.plan.height_bytes())

    def is_met_by(self, compilation: Compilation) -> bool:
        return not any(self._misses(compilation))

    def least_that_meets_limits(self, first: Compilation) -> Compilation:
        """Bisects between a plan that misses the cycle or flash limit and the most SRAM that is allowed."""
        unit, roomiest_bytes = self.compiler.poser.alignment_bytes, self.compiler.poser.roomiest_bytes
        most_bytes = roomiest_bytes if self.limit_bytes is None else min(self.limit_bytes, roomiest_bytes)
        already_tried = self.options.optimise == "Performance" and self.fills_limit
        best = first if already_tried else self._fastest(most_bytes) or first
        if not self.is_met_by(best):
            raise UnmetRequestError("; ".join(self._misses(best)))
        failed_bytes = first.sram_bytes
        while best.sram_bytes - failed_bytes > unit and best.proof.stopped_by != "interrupt":
            middle_bytes = (failed_bytes + best.sram_bytes) // 2 // unit * unit
            found = self._fastest(middle_bytes)
            if found and self.is_met_by(found):
                best = found
            else:
                failed_bytes = middle_bytes
        if self.options.optimise == "Size" and best.status == "optimal":  # the bisection proves nothing about SRAM
            return replace(best, proof=replace(best.proof, status="feasible"))
        return best

    def notes_on(self, compilation: Compilation) -> Iterator[str]:
        compiler, options = self.compiler, self.options
        if options.force_block_config and (count := compiler.poser.kernels_without_forced_block(compilation.program)):
            yield f"the forced block config is illegal for {count} kernels, which keep the solver's choice"
        roomy_bytes = compiler.default_budget_bytes
        if options.optimise == "Size" and not compiler.uses_cache and roomy_bytes > compilation.sram_bytes:
            roomy_cycles = greedy.estimate(compiler.poser.smallest().problem, roomy_bytes)
            if 0 < roomy_cycles * NOTABLE_SLOWDOWN <= compilation.predicted_cycles:
                yield (
                    f"the least SRAM takes about {compilation.predicted_cycles / roomy_cycles:.1f} times the cycles "
                    f"that {roomy_bytes:,} bytes would: `ethos-cp explore` shows the sizes between"
                )

    def _misses(self, compilation: Compilation) -> Iterator[str]:
        max_cycles, max_flash = self.options.max_cycles, self.options.max_flash
        if max_cycles is not None and compilation.cycles > max_cycles:
            more = " or allow more SRAM" if self.limit_bytes is not None else ""
            yield f"the fastest plan takes {compilation.cycles} cycles, over the limit of {max_cycles}: raise it{more}"
        if max_flash is not None and len(compilation.model) > max_flash:
            yield f"the smallest file found has {len(compilation.model)} bytes, over the limit of {max_flash}: raise it"

    def _fastest(self, cap_bytes: int, roomy: bool = False) -> Compilation | None:
        compiler = self.compiler
        with compiler.stage("pose"):
            posed = compiler.poser.within(cap_bytes, roomy)
        with compiler.stage("search"):
            search = Search(posed.problem, self.options, compiler.progress)
            result = search.fastest(Limits(cap_bytes))
        return result and self._within_flash(posed, search, result, cap_bytes)

    def _within_flash(self, posed: Posed, search: Search, result: Result, cap_bytes: int) -> Compilation:
        """The options' flash sizes are estimates, so the limit on them is tightened by what the real file is over."""
        best, max_flash = self.compiler.realise(posed, result, self.options), self.options.max_flash
        least_flash = bounds.least_flash_bytes(posed.problem, cap_bytes) if max_flash is not None else 0
        for attempt in range(FLASH_TRIES):
            planned = cost.flash_bytes(posed.problem, result.plan.selection)
            if max_flash is None or len(best.model) <= max_flash or planned <= least_flash:
                break
            wanted = max(least_flash, planned - ((len(best.model) - max_flash + 16) << attempt))
            with self.compiler.stage("search"):
                tighter = search.fastest(Limits(cap_bytes, wanted))
            if tighter is None:
                break
            result, other = tighter, self.compiler.realise(posed, tighter, self.options)
            best = min(best, other, key=lambda compilation: len(compilation.model))
        return best


def _over_budget(posed: Posed, limit_bytes: int, least_bytes: int) -> BudgetError:
    problem = posed.problem
    steps = bounds.blocking_steps(problem, min(least_bytes, bounds.least_bytes(problem)) - 1)
    # The converter joins the names of all the layers that it fused with semicolons.
    names = list(dict.fromkeys(repr(problem.steps[step].name.partition(";")[0]) for step in steps))
    listed = ", ".join(names[:NAMED_LAYERS]) + (f" and {len(names) - NAMED_LAYERS} more" * (len(names) > NAMED_LAYERS))
    return BudgetError(
        f"no plan fits in {limit_bytes} bytes of SRAM. The least that fits is {least_bytes} bytes, set by {listed}: "
        "raise --arena-cache-size to that, or shrink those layers",
        least_bytes,
    )
