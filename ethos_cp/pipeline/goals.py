"""Meets what the user asked for. Cycles and flash are limits on the finished file, so they are checked on it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ethos_cp.errors import BudgetError, UnmetRequestError
from ethos_cp.ir.micro import describe_missing, missing_kernels
from ethos_cp.options import Options
from ethos_cp.pipeline.build import Budget, Build
from ethos_cp.pipeline.compiler import Compiler
from ethos_cp.pipeline.limits import is_hopeless, misses, plans_below
from ethos_cp.plan import bounds, cost, greedy
from ethos_cp.plan.problem import Limits
from ethos_cp.plan.search import Result, Search
from ethos_cp.schedule.sequenced import BuiltProblem
from ethos_cp.schedule.windows import has_freedom

EASING = 1.25
FLASH_TRIES = 6
NOTABLE_SLOWDOWN = 1.5
NAMED_LAYERS = 5


def meet_goal(compiler: Compiler, options: Options | None = None) -> Build:
    """`options` may differ from the compiler's own in the budget alone."""
    goal = _Goal(compiler, options or compiler.options)
    try:
        best = goal.no_worse_than_greedy(goal.first_choice())
    except KeyboardInterrupt:  # before any search had a plan to keep; a second one ends the compile
        if not (hurried := goal.hurried()):
            raise
        return hurried
    if not goal.is_met_by(best):
        best = goal.least_that_meets_limits(best)
    return replace(best, notes=tuple(goal.notes_on(best)))


class _Solved(NamedTuple):
    built: BuiltProblem
    search: Search
    result: Result


class _Goal:
    def __init__(self, compiler: Compiler, options: Options, is_greedy: bool = False) -> None:
        self.compiler, self.options, target = compiler, options, compiler.target
        self.problems = compiler.problems.without_solver() if is_greedy else compiler.problems
        self._searching = replace(options, solver="greedy") if is_greedy else options
        budget = target.arena_cache_size if options.arena_cache_size is None else options.arena_cache_size
        self.limit_bytes = budget if compiler.uses_cache or not target.has_cache else None
        given = Budget(budget, "memory mode" if options.arena_cache_size is None else "flag")
        self.limit = Budget() if self.limit_bytes is None else given
        self.is_named = self.limit.origin == "flag"

    def first_choice(self) -> Build:
        compiler, limit_bytes = self.compiler, self.limit_bytes
        if self.options.optimise == "Performance":
            found = self._fastest(self.limit) if self.is_named else self._by_default()
            if found:
                return found
        is_free = self.options.optimise == "Performance" and limit_bytes is None
        with compiler.stage("pose"):
            eased = self._eased if is_free else None
        if eased and (found := self._fastest(eased, is_quick=True)):
            return found
        with compiler.stage("pose"):
            built = self.problems.smallest()
        with compiler.stage("search"):
            search = Search(built.problem, self._searching, compiler.progress)
            result = search.smallest()
        if limit_bytes is not None and result.plan.height_bytes() > limit_bytes:
            raise _over_budget(built, limit_bytes, result.plan.height_bytes())
        return replace(self._within_flash(built, search, result, result.plan.height_bytes()), budget=self.limit)

    def no_worse_than_greedy(self, best: Build) -> Build:
        """An order is chosen by an estimate, so CP-SAT's may lose to the heuristics' once both are planned."""
        if not self.problems.is_reordered or best.proof.stopped_by == "interrupt":
            return best

        def merit(build: Build) -> tuple[int, int]:
            by_size = self.options.optimise == "Size" or best.budget.origin != build.budget.origin
            return build.sram_bytes * by_size, build.predicted_cycles

        try:
            other = _Goal(self.compiler, self.options, is_greedy=True).first_choice()
        except (BudgetError, KeyboardInterrupt):
            return best
        if merit(best) <= merit(other) or not self.is_met_by(other):
            return best
        proof = best.proof.bounded_by(other.proof.bound_cycles)
        return replace(other, proof=replace(proof, bound_bytes=min(proof.bound_bytes, other.proof.bound_bytes)))

    def hurried(self) -> Build | None:
        """The first plan that the greedy solver finds among the fewest modes, if it keeps the limits."""
        compiler, options = self.compiler, replace(self.options, solver="greedy")
        budget = self.limit if self.is_named else self._default
        cap_bytes = budget.size_bytes if options.optimise == "Performance" else None
        built = self.problems.hurried(cap_bytes)
        search = Search(built.problem, options)
        result = (cap_bytes and search.fastest(Limits(cap_bytes))) or search.smallest()
        if self.limit_bytes is not None and result.plan.height_bytes() > self.limit_bytes:
            return None
        build = compiler.realise(built, result, self.options)
        proof = replace(result.proof, bound_cycles=0, bound_bytes=0, stopped_by="interrupt")
        return replace(build, proof=proof, budget=self.limit) if self.is_met_by(build) else None

    def is_met_by(self, build: Build) -> bool:
        return not any(misses(self.options, build.cycles, len(build.model)))

    def least_that_meets_limits(self, first: Build) -> Build:
        """Finds any plan that keeps the cycle and flash limits, and bisects from there towards `first`."""
        unit = self.problems.alignment_bytes
        already_tried = self.options.optimise == "Performance" and self.is_named
        top = first if already_tried else self._fastest(self.limit) or first
        best, failed_bytes = self._any_that_meets_limits(top, first), first.sram_bytes
        while best.sram_bytes - failed_bytes > unit and best.proof.stopped_by != "interrupt":
            middle_bytes = (failed_bytes + best.sram_bytes) // 2 // unit * unit
            found = self._fastest(Budget(middle_bytes))
            if found and self.is_met_by(found):
                best = found
            else:
                failed_bytes = middle_bytes
        # Plans in all the SRAM that is allowed would meet the request too, so the bounds must cover them.
        proof = best.proof.bounded_by(top.proof.bound_cycles)
        return replace(best, proof=replace(proof, bound_bytes=self._least_bytes), budget=top.budget)

    @property
    def _least_bytes(self) -> int:
        return self.problems.least_bytes

    @property
    def _eased(self) -> Budget:
        """For when the default budget is out of reach. The very least would cost many times the cycles of this."""
        return Budget(min(round(self._least_bytes * EASING), self.problems.unstriped_bytes), "eased")

    def _any_that_meets_limits(self, top: Build, first: Build) -> Build:
        tried = []
        for found in self._alternatives(top):
            if self.is_met_by(found):
                return found
            tried.append(found)
            if found.proof.stopped_by == "interrupt":
                break
        cycles, file_bytes = min(each.cycles for each in (first, *tried)), min(len(e.model) for e in (first, *tried))
        missed = misses(self.options, cycles, file_bytes, has_budget=self.limit_bytes is not None)
        raise UnmetRequestError("; ".join(missed) or "no plan keeps the limits on cycles and flash at once: raise one")

    def _alternatives(self, top: Build) -> Iterator[Build]:
        """The plan with the most SRAM, and if that is near the limits, those that lesser requests would give."""
        yield top
        if is_hopeless(self.options, top):
            return
        compiler, limit_bytes = self.compiler, self.limit_bytes
        if found := self._by_default():
            yield found
        for budget in (Budget(compiler.default_budget_bytes, "default"), self._eased):
            if limit_bytes is not None and (budget.size_bytes or 0) < limit_bytes:
                yield from filter(None, [self._fastest(budget, is_quick=True)])

        # A flash limit changes which plan a budget gives, so the budgets are explored without it.
        def untightened(size_bytes: int | None) -> Build | None:
            return self._fastest(Budget(size_bytes), tighten=False)

        has_flash_limit = self.options.max_flash is not None
        start = (untightened(limit_bytes) if has_flash_limit else None) or top
        for plan in plans_below(start, self._least_bytes, self.problems.alignment_bytes, untightened):
            yield (self._fastest(Budget(plan.sram_bytes)) if has_flash_limit else None) or plan

    def notes_on(self, build: Build) -> Iterator[str]:
        compiler, options = self.compiler, self.options
        if missing := missing_kernels([*build.image.cpu_ops, *compiler.source.later_ops]):
            yield describe_missing(missing)
        if options.force_block_config and (count := self.problems.kernels_without_forced_block(build.program)):
            yield f"the forced block config is illegal for {count} kernels, which keep the solver's choice"
        granted_bytes, budget = self.limit_bytes, build.budget
        if budget.origin == "default" and granted_bytes and granted_bytes > (budget.size_bytes or 0):
            yield (
                f"the memory mode grants {granted_bytes:,} bytes, more than the default budget: "
                f"--arena-cache-size {granted_bytes} would use them"
            )
        roomy_bytes = compiler.default_budget_bytes
        if options.optimise == "Size" and not compiler.uses_cache and roomy_bytes > build.sram_bytes:
            roomy_cycles = greedy.estimate(self.problems.smallest().problem, roomy_bytes)
            if 0 < roomy_cycles * NOTABLE_SLOWDOWN <= build.predicted_cycles:
                yield (
                    f"the least SRAM takes about {build.predicted_cycles / roomy_cycles:.1f} times the cycles "
                    f"that {roomy_bytes:,} bytes would: `ethos-cp explore` shows the sizes between"
                )

    def _by_default(self) -> Build | None:
        return self._fastest(self._default, is_quick=True)

    @property
    def _default(self) -> Budget:
        """A memory mode's figure for the arena is the size of a board's SRAM, not a wish to fill it."""
        default_bytes, limit_bytes = self.compiler.default_budget_bytes, self.limit_bytes
        fills_limit = limit_bytes is not None and (self.compiler.uses_cache or limit_bytes < default_bytes)
        return self.limit if fills_limit else Budget(default_bytes, "default")

    def _fastest(self, budget: Budget, is_quick: bool = False, tighten: bool = True) -> Build | None:
        compiler = self.compiler
        with compiler.stage("pose"):
            cap_bytes = self.problems.useful_bytes(budget.size_bytes)
            problems = self.problems.within(cap_bytes, is_quick)
        found: list[_Solved] = []
        bound_cycles = bounds.UNREACHED
        for built in problems:
            least_cycles = bounds.least_cycles(built.problem, cap_bytes)
            results = (each.result for each in found)
            if not any(each.plan.cycles <= least_cycles or each.proof.stopped_by == "interrupt" for each in results):
                with compiler.stage("search"):
                    search = Search(built.problem, self._searching, compiler.progress)
                    if result := search.fastest(Limits(cap_bytes)):
                        found.append(_Solved(built, search, result))
                        least_cycles = result.proof.bound_cycles
            bound_cycles = min(bound_cycles, least_cycles)
        if not found:
            return None
        built, search, result = min(found, key=lambda each: each.result.plan.cycles)
        if tighten:
            best = self._within_flash(built, search, result, cap_bytes)
        else:
            best = compiler.realise(built, result, self.options)
        is_narrow = problems[-1].is_narrow or (self.options.allows("order") and has_freedom(built.liveness))
        return replace(best, proof=best.proof.bounded_by(bound_cycles), budget=budget._replace(is_narrow=is_narrow))

    def _within_flash(self, built: BuiltProblem, search: Search, result: Result, cap_bytes: int) -> Build:
        """The modes' flash sizes are estimates, so the limit on them is tightened by what the real file is over."""
        best, max_flash = self.compiler.realise(built, result, self.options), self.options.max_flash
        if max_flash is None:
            return best
        least_flash, bound_cycles = bounds.least_flash_bytes(built.problem, cap_bytes), result.proof.bound_cycles
        for attempt in range(FLASH_TRIES):
            planned = cost.flash_bytes(built.problem, result.plan.selection)
            if len(best.model) <= max_flash or planned <= least_flash:
                break
            cut_bytes = planned if attempt == FLASH_TRIES - 1 else (len(best.model) - max_flash + 16) << attempt
            with self.compiler.stage("search"):
                tighter = search.fastest(Limits(cap_bytes, max(least_flash, planned - cut_bytes)))
            if tighter is None:
                break
            result, other = tighter, self.compiler.realise(built, tighter, self.options)
            best = min(best, other, key=lambda build: len(build.model))
        # A plan over the tightened limit may be within the real one, so only the first bound holds.
        return replace(best, proof=best.proof.bounded_by(bound_cycles))


def _over_budget(built: BuiltProblem, limit_bytes: int, least_bytes: int) -> BudgetError:
    problem = built.problem
    steps = bounds.blocking_steps(problem, min(least_bytes, bounds.least_bytes(problem)) - 1)
    # The converter joins the names of all the layers that it fused with semicolons.
    names = list(dict.fromkeys(repr(problem.steps[step].name.partition(";")[0]) for step in steps))
    listed = ", ".join(names[:NAMED_LAYERS]) + (f" and {len(names) - NAMED_LAYERS} more" * (len(names) > NAMED_LAYERS))
    return BudgetError(
        f"no plan fits in {limit_bytes} bytes of SRAM. The least that fits is {least_bytes} bytes, set by {listed}: "
        "raise --arena-cache-size to that, or make those smaller",
        least_bytes,
    )
