"""Meets what the user asked for. Cycles and flash are limits on the finished file, so they are checked on it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from ethos_cp.errors import BudgetError, UnmetRequestError
from ethos_cp.hw.npu import ALIGNMENT_BYTES
from ethos_cp.hw.target import ARENA, CACHE
from ethos_cp.integers import round_up
from ethos_cp.options import Options
from ethos_cp.pipeline.budgets import limit_of, over_budget, overflows
from ethos_cp.pipeline.build import Budget, Build
from ethos_cp.pipeline.compiler import Compiler
from ethos_cp.pipeline.curve import DEFAULT_POINTS, curve, knee_of
from ethos_cp.pipeline.limits import (
    ORDER_WORK,
    budget_count,
    is_hopeless,
    keeps_flash,
    misses,
    near_misses,
    plans_above,
    plans_below,
    while_cheap,
)
from ethos_cp.pipeline.notes import notes_on
from ethos_cp.pipeline.planner import Draft, Planner
from ethos_cp.pipeline.reordering import is_worth_reordering, reordered
from ethos_cp.pipeline.tuning import tuned
from ethos_cp.plan import bounds, cost
from ethos_cp.plan.problem import Limits

EASING = 1.25
FLASH_TRIES = 6
MOST_SHRUNK = 16  # budgets that are planned a second time, for less flash, when cycles are limited too
NOTABLE_SLOWDOWN = 1.1


def meet_goal(compiler: Compiler, options: Options | None = None) -> Build:
    """`options` may differ from the compiler's own in the budget alone."""
    options = options or compiler.options
    try:
        best = _Goal(compiler, compiler.planner, options).best()
    except UnmetRequestError:
        # With no limit on cycles or flash, these requests can get a plan without the cache. It may keep the limit too.
        if compiler.uses_cache and (options.optimise == "Size" or options.tensor_arena_size is not None):
            with suppress(UnmetRequestError):
                return _without_cache(compiler, options, "no plan with the cache was found to keep the limits")
        raise
    if overflows(compiler, options, best):  # what a cache does not hold is spilled, and no limit bears on that
        return _without_cache(compiler, options, "what a plan with the cache spills does not fit --tensor-arena-size")
    is_finished = best.proof.stopped_by != "interrupt"
    if compiler.uses_cache and options.tensor_arena_size is not None and is_finished:
        return _bounded_without_cache(compiler, options, best)
    return best


def _bounded_without_cache(compiler: Compiler, options: Options, best: Build) -> Build:
    """A smaller cache may spill too much, and that request then gets a plan with none. So the bound covers those."""
    planner = compiler.new_planner(use_cache=False).without_solver()
    with suppress(KeyboardInterrupt):
        if draft := planner.fastest(limit_of(compiler, options, use_cache=False).size_bytes):
            return replace(best, proof=best.proof.bounded_by(planner.proof(draft).bound_cycles))
    return best


def _without_cache(compiler: Compiler, options: Options, cause: str) -> Build:
    best = _Goal(compiler, compiler.new_planner(use_cache=False), options).best()
    note = f"{cause}, so this one leaves the cache unused"
    proof = replace(best.proof, bound_bytes=0)
    return replace(best, sram_bytes=0, floor_bytes=0, proof=proof, notes=(*best.notes, note))


class _Goal:
    def __init__(self, compiler: Compiler, planner: Planner, options: Options) -> None:
        self.compiler, self.planner, self.options = compiler, planner, options
        self.limit = limit_of(compiler, options, planner.use_cache)
        self.limit_bytes = self.limit.size_bytes
        self.is_named = self.limit_bytes is not None and options.names_budget

    def best(self) -> Build:
        try:
            is_balanced = self.options.optimise == "Balanced"
            best = self._knee() if is_balanced else self._no_worse_than_greedy(self.first_choice())
        except KeyboardInterrupt:  # before any search had a plan to keep; a second one ends the compile
            if not (hurried := self._hurried()):
                raise
            return hurried
        if not self._is_met_by(best):
            best = self._least_that_meets_limits(best)
        return replace(best, notes=(*notes_on(self.compiler, best, self.limit_bytes), *best.notes))

    def first_choice(self) -> Build:
        planner, limit_bytes = self.planner, self.limit_bytes
        if self.options.optimise == "Performance":
            found = self._fastest(self.limit) if self.is_named else self._by_default()
            if not found and limit_bytes is None:
                found = self._fastest(self._eased, is_quick=True)
            if found:
                return found
        draft = planner.smallest()
        least_bytes = planner.height_bytes(draft)
        if not self._allows(least_bytes):
            raise over_budget(self.compiler, self.options, self.limit, draft, least_bytes)
        build = self._within_flash(draft)
        is_size = self.options.optimise == "Size" and not planner.use_cache
        return replace(build, budget=self.limit, notes=tuple(_on_more_sram(planner, draft, build) if is_size else ()))

    def _knee(self) -> Build:
        compiler, options = self.compiler, self.options
        plain = replace(options, optimise="Performance", max_cycles=None, max_flash=None)

        def within(size_bytes: int) -> Build:
            is_limit = size_bytes == self.limit_bytes and self.limit.origin == "tensor arena"
            goal = _Goal(compiler, self.planner, plain if is_limit else replace(plain, arena_cache_size=size_bytes))
            return goal._no_worse_than_greedy(goal.first_choice())

        knee = knee_of(curve(self.planner, self.limit_bytes, DEFAULT_POINTS, within, compiler.progress))
        build = compiler.build(knee.program, knee.schedule, knee.predicted_cycles, knee.proof, options)
        return replace(build, budget=knee.budget._replace(origin="knee"))

    def _no_worse_than_greedy(self, best: Build) -> Build:
        if not self.planner.may_lose_to_greedy or best.proof.stopped_by == "interrupt":
            return best

        try:
            other = _Goal(self.compiler, self.planner.without_solver(), self.options).first_choice()
        except (BudgetError, KeyboardInterrupt):
            return best
        by_size = self.options.optimise == "Size" or best.budget.size_bytes != other.budget.size_bytes
        ours, theirs = ((each.sram_bytes * by_size, each.predicted_cycles) for each in (best, other))
        if ours <= theirs or not self._is_met_by(other):
            return best
        proof = best.proof.bounded_by(other.proof.bound_cycles)
        return replace(other, proof=replace(proof, bound_bytes=min(proof.bound_bytes, other.proof.bound_bytes)))

    def _hurried(self) -> Build | None:
        """None if the first plan that comes does not keep the limits."""
        budget = self.limit if self.is_named else self._default
        draft = self.planner.hurried(None if self.options.optimise == "Size" else budget.size_bytes)
        if not self._allows(self.planner.height_bytes(draft)):
            return None
        build = self._realised(draft)
        proof = replace(build.proof, bound_cycles=0, bound_bytes=0, stopped_by="interrupt")
        return replace(build, proof=proof, budget=self.limit) if self._is_met_by(build) else None

    def _realised(self, draft: Draft) -> Build:
        build = self.compiler.realise(draft, self.options)
        return replace(build, sram_bytes=build.schedule.height_bytes(CACHE if self.planner.use_cache else ARENA))

    def _allows(self, sram_bytes: int) -> bool:
        return self.limit_bytes is None or sram_bytes <= self.limit_bytes

    def _is_met_by(self, build: Build) -> bool:
        return not any(misses(self.options, build.target, build.cycles, build.file_bytes))

    def _least_that_meets_limits(self, first: Build) -> Build:
        """Finds any plan that keeps the cycle and flash limits, and bisects from there towards `first`."""
        unit = self.planner.alignment_bytes
        already_tried = self.options.optimise == "Performance" and self.is_named
        top = first if already_tried else self._fastest(self.limit) or first
        best, failed_bytes = self._any_that_meets_limits(top, first), first.sram_bytes
        while best.sram_bytes - failed_bytes > unit and best.proof.stopped_by != "interrupt":
            middle_bytes = (failed_bytes + best.sram_bytes) // 2 // unit * unit
            found = self._fastest(Budget(middle_bytes))
            if found and self._is_met_by(found):
                best = found
            else:
                failed_bytes = middle_bytes
        # Plans in all the SRAM that is allowed would meet the request too, so the bounds must cover them.
        proof = best.proof.bounded_by(top.proof.bound_cycles)
        bound_bytes = min(self.planner.least_bytes, first.proof.bound_bytes, proof.bound_bytes)
        return replace(best, proof=replace(proof, bound_bytes=bound_bytes), budget=top.budget)

    @property
    def _eased(self) -> Budget:
        """For when the default budget is out of reach. The very least would cost many times the cycles of this."""
        return Budget(min(round(self.planner.least_bytes * EASING), self.planner.unstriped_bytes), "eased")

    def _any_that_meets_limits(self, top: Build, first: Build) -> Build:
        tried = []
        for found in self._alternatives(top):
            if self._is_met_by(found):
                return found
            tried.append(found)
            if found.proof.stopped_by == "interrupt":
                break
        else:
            for near in near_misses(self.options, tried):
                tried.append(tuned(self.compiler, near, self.options.max_cycles or 0))
                if self._is_met_by(tried[-1]):
                    return tried[-1]
        cycles, file_bytes = min(each.cycles for each in (first, *tried)), min(e.file_bytes for e in (first, *tried))
        missed = misses(self.options, top.target, cycles, file_bytes, has_budget=self.limit_bytes is not None)
        raise UnmetRequestError("; ".join(missed) or "no plan keeps the limits on cycles and flash at once: raise one")

    def _alternatives(self, top: Build) -> Iterator[Build]:
        """The plan with the most SRAM, and if that is near the limits, those that lesser requests would give."""
        yield top
        if self._is_hopeless(top):
            return
        yield from self._plans_by_default(top)
        if self.planner.may_lose_to_greedy:  # a lesser request may then get the greedy solver's plan
            yield from _Goal(self.compiler, self.planner.without_solver(), self.options)._plans_by_default(top)
        smallest = self.planner.smallest()
        if self._allows(self.planner.height_bytes(smallest)):
            yield self._within_flash(smallest)
        has_both_limits = None not in (self.options.max_flash, self.options.max_cycles)
        sizes_tried: set[int] = set()
        for plan in self._plans_at_other_budgets(top, smallest):
            yield plan
            if has_both_limits and plan.sram_bytes not in sizes_tried and len(sizes_tried) < MOST_SHRUNK:
                sizes_tried.add(plan.sram_bytes)
                yield from filter(None, [self._fastest(Budget(plan.sram_bytes))])

    def _is_hopeless(self, top: Build) -> bool:
        """Shrinking a file can cost many cycles that a smaller budget does not, so the unshrunk plan decides."""
        if not is_hopeless(self.options, top):
            return False
        is_shrunk = None not in (self.options.max_flash, self.options.max_cycles)
        return not is_shrunk or is_hopeless(self.options, self._fastest(self.limit, flash="any") or top)

    def _plans_at_other_budgets(self, top: Build, smallest: Draft) -> Iterator[Build]:
        """A flash limit changes which plan a budget gives. So these are the fastest plans, or the smallest files if
        flash alone is limited, and a tighter limit meets the same plans as a looser one.
        """
        planner, limit_bytes = self.planner, self.limit_bytes

        def plan_within(size_bytes: int | None) -> Build | None:
            return self._fastest(Budget(size_bytes), flash="least" if self.options.max_cycles is None else "any")

        start = top
        if self.options.max_flash is not None:
            start = plan_within(limit_bytes) or top
            yield start
        yield from self._allowed(plans_above(start, limit_bytes, plan_within), top)
        count = budget_count(start, planner.problem_count(smallest, start.sram_bytes))
        below = plans_below(start, planner.least_bytes, planner.alignment_bytes, count, plan_within)
        yield from while_cheap(below, lambda: self.compiler.commands_built + ORDER_WORK * planner.orders_solved)

    def _plans_by_default(self, top: Build) -> Iterator[Build]:
        if found := self._by_default():
            yield found
        if self.limit_bytes is not None:
            budgets = Budget(self.planner.default_bytes, "default"), self._eased
            yield from self._allowed((self._fastest(budget, is_quick=True) for budget in budgets), top)

    def _allowed(self, plans: Iterable[Build | None], top: Build) -> Iterator[Build]:
        """Those that keep the limit on SRAM, whatever budget they were planned for."""
        for plan in plans:
            if plan and self._allows(plan.sram_bytes):
                # Its prediction may count on room for prefetch beyond the limit. Within it, the bound holds.
                yield replace(plan, predicted_cycles=max(plan.predicted_cycles, top.proof.bound_cycles))

    def _by_default(self) -> Build | None:
        return self._fastest(self._default, is_quick=True)

    @property
    def _default(self) -> Budget:
        """A memory mode's figure for the arena is the size of a board's SRAM, not a wish to fill it."""
        default_bytes, limit_bytes = self.planner.default_bytes, self.limit_bytes
        fills_limit = limit_bytes is not None and (self.planner.use_cache or limit_bytes < default_bytes)
        return self.limit if fills_limit else Budget(default_bytes, "default")

    def _fastest(
        self, budget: Budget, is_quick: bool = False, flash: Literal["limit", "least", "any"] = "limit"
    ) -> Build | None:
        if not (draft := self.planner.fastest(budget.size_bytes, is_quick)):
            return None
        max_flash = {"limit": self.options.max_flash, "least": 0, "any": None}[flash]
        best = self._shrunk(draft, self._in_best_order(draft), max_flash)
        return replace(best, budget=budget._replace(is_narrow=any(each.is_narrow for each in draft.values())))

    def _in_best_order(self, draft: Draft) -> Build:
        first, options = self._realised(draft), self.options
        if not is_worth_reordering(first):
            return first
        if options.max_flash is None:
            return reordered(self.planner, draft, first, self._realised)
        # Another order can give a smaller file. A limit must not refuse that, so the search goes as it would with none.
        free = _Goal(self.compiler, self.planner, replace(options, max_flash=None))._in_best_order(draft)
        limited = self.compiler.build(free.program, free.schedule, free.predicted_cycles, free.proof, options)
        if keeps_flash(options, limited.file_bytes):
            return replace(limited, sram_bytes=free.sram_bytes)
        return replace(first, proof=free.proof)

    def _within_flash(self, draft: Draft) -> Build:
        return self._shrunk(draft, self._realised(draft), self.options.max_flash)

    def _shrunk(self, draft: Draft, first: Build, max_flash: int | None) -> Build:
        """The modes' flash sizes are estimates, so the limit on them is tightened by what the real file is over."""
        if max_flash is None:
            return first
        best = first
        for entry in self.compiler.subgraphs.entries:  # any other's size has gone into its caller's problem
            solved = draft[entry.number]
            problem, search, cap_bytes = solved.built.problem, solved.search, solved.cap_bytes
            least_flash = bounds.least_flash_bytes(problem, cap_bytes)
            for attempt in range(FLASH_TRIES):
                planned = cost.flash_bytes(problem, draft[entry.number].result.plan.selection)
                if best.file_bytes <= max_flash or planned <= least_flash:
                    break
                cut_bytes = planned if attempt == FLASH_TRIES - 1 else (best.file_bytes - max_flash + 16) << attempt
                flash_bytes = max(least_flash, planned - cut_bytes)
                with self.compiler.stage("search"):
                    tighter = search.fastest(Limits(cap_bytes, flash_bytes))
                if tighter is None:
                    least_flash = (flash_bytes + planned + 1) // 2
                    continue
                draft = {**draft, entry.number: solved._replace(result=tighter)}
                best = min(best, self._realised(draft), key=lambda build: build.file_bytes)
        # A plan over the tightened limit may be within the real one, so only the first bound holds.
        return replace(best, proof=best.proof.bounded_by(first.proof.bound_cycles))


def _on_more_sram(planner: Planner, smallest: Draft, build: Build) -> Iterator[str]:
    more_bytes = round_up(build.sram_bytes // 4, ALIGNMENT_BYTES)
    if 0 < (cycles := planner.estimate(smallest, more_bytes)) * NOTABLE_SLOWDOWN <= build.predicted_cycles:
        yield (
            f"a quarter more SRAM would save about {1 - cycles / build.predicted_cycles:.0%} of the cycles: give "
            f"--arena-cache-size {build.sram_bytes + more_bytes} in place of --optimise Size, or --optimise Balanced"
        )
