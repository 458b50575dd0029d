"""Plans every subgraph of a model. Those that an operator runs come first, since their sizes go into its problem."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, NamedTuple

from ethos_cp.ir.program import Buffer, Program
from ethos_cp.npu.backend import Backend
from ethos_cp.pipeline.control_flow import too_early
from ethos_cp.pipeline.default_budget import default_budget_bytes
from ethos_cp.pipeline.joining import joined_proof
from ethos_cp.pipeline.subgraphs import Lowered, Stage, Subgraphs
from ethos_cp.plan import bounds, greedy
from ethos_cp.plan.history import Listener
from ethos_cp.plan.problem import Limits
from ethos_cp.plan.search import Result, Search
from ethos_cp.plan.solution import Progress, Proof
from ethos_cp.schedule.problems import ProblemBuilder
from ethos_cp.schedule.sequenced import BuiltProblem
from ethos_cp.schedule.windows import has_freedom

MOST_DESCENDED_STEPS = 32  # in a lone subgraph; with more, each try for fewer bytes takes too long


class Solved(NamedTuple):
    builder: ProblemBuilder
    built: BuiltProblem
    search: Search
    result: Result
    cap_bytes: int
    is_narrow: bool = False  # as in `Budget`


class _Setting(NamedTuple):
    """The arguments of `Lowered.amended`."""

    sizes: tuple[int, ...]
    apart: frozenset[Buffer] = frozenset()


Draft = Mapping[int, Solved]  # by subgraph
_Solve = Callable[[ProblemBuilder, int | None], Solved | None]


class Planner:
    def __init__(
        self, subgraphs: Subgraphs, backend: Backend, use_cache: bool, stage: Stage, progress: Listener | None
    ) -> None:
        self._subgraphs, self._backend, self._stage, self._progress = subgraphs, backend, stage, progress
        self.use_cache = use_cache
        self._options = subgraphs.entries[0].options
        self.alignment_bytes = max(self._options.allocation_alignment, self._options.cpu_tensor_alignment)
        self._original: Planner | None = None
        self._builders: dict[tuple[Lowered, _Setting | None], ProblemBuilder] = {}

    def without_solver(self) -> Planner:
        twin = copy(self)
        twin._original, twin._builders, twin._options = self, {}, replace(self._options, solver="greedy")
        return twin

    @property
    def may_lose_to_greedy(self) -> bool:
        """An order is chosen by an estimate, and a subgraph is planned without regard to the one that runs it."""
        has_callees = any(lowered.callees for lowered in self._subgraphs.entries)
        is_reordered = any(builder.is_reordered for builder in self._builders.values())
        return is_reordered or (has_callees and self._options.solver != "greedy")

    @property
    def orders_solved(self) -> int:
        return sum(builder.orders_solved for builder in self._builders.values())

    @cached_property
    def default_bytes(self) -> int:
        graphs = {number: each.graph for number, each in self._subgraphs.lowered.items()}
        count_edges = not (self.use_cache or self._options.separate_io_regions)
        limits = self._backend.capabilities.limits
        rule_bytes = max(default_budget_bytes(e.graph, count_edges, graphs, limits) for e in self._subgraphs.entries)
        return rule_bytes - rule_bytes % self.alignment_bytes

    @property
    def least_bytes(self) -> int:
        """No plan is smaller."""
        return self._size_bytes(lambda problems: problems.least_bytes)

    @property
    def unstriped_bytes(self) -> int:
        return self._size_bytes(lambda problems: problems.unstriped_bytes)

    def useful_bytes(self, budget_bytes: int | None) -> int:
        """As much of a budget as could gain anything."""
        return self._size_bytes(lambda problems: problems.useful_bytes(budget_bytes))

    def fastest(self, budget_bytes: int | None, is_quick: bool = False) -> Draft | None:
        return self._draft(partial(self._fastest, is_quick=is_quick), budget_bytes)

    def smallest(self) -> Draft:
        draft = self._draft(self._smallest, None)
        assert draft
        (first, *others), proof = draft.values(), self.proof(draft)
        is_long = not others and len(first.built.problem.steps) > MOST_DESCENDED_STEPS
        if is_long or self.use_cache or proof.stopped_by == "interrupt":
            return draft
        bound_bytes = proof.bound_bytes
        best = self._descended(draft, bound_bytes)
        # Only some subgraphs set the peak, and the others can use the rest of it.
        roomier = best is draft and bool(others) and self.fastest(self.height_bytes(draft))
        best = roomier if roomier and _cycles(roomier) < _cycles(draft) else best
        if best is draft:
            return draft
        # No subgraph has now been shown to need its bytes, but the whole still does.
        return {number: _with_proof(each, bound_bytes=bound_bytes) for number, each in best.items()}

    def _descended(self, draft: Draft, bound_bytes: int) -> Draft:
        """The size that a refusal names must be the least that `fastest` meets, and its problems may pack better."""
        unit = step_bytes = self.alignment_bytes
        while (spare_bytes := self.height_bytes(draft) - bound_bytes) > 0:
            if smaller := self.fastest(self.height_bytes(draft) - min(step_bytes, spare_bytes)):
                draft, step_bytes = smaller, 2 * step_bytes
            elif step_bytes > unit:
                step_bytes = unit
            else:
                break
        return draft

    def swapped(self, draft: Draft, step: int) -> Draft | None:
        """A plan of as many cycles with this step after the next, if the greedy solver finds one. For one subgraph."""
        (number, solved), *others = draft.items()
        with self._stage("pose"):
            built = None if others else solved.builder.swapped(solved.built, step)
        if not built:
            return None
        with self._stage("search"):
            search = Search(built.problem, replace(self._options, solver="greedy"))
            result = search.fastest(Limits(solved.cap_bytes))
        if not result or result.plan.cycles != solved.result.plan.cycles:
            return None
        return {number: solved._replace(built=built, search=search, result=result)}

    def hurried(self, budget_bytes: int | None) -> Draft:
        """The first plan that the greedy solver finds among the fewest modes: within the budget, if that is easy."""
        draft = self._draft(self._hurried, budget_bytes)
        assert draft
        return draft

    def estimate(self, draft: Draft, more_bytes: int) -> int:
        """About the cycles with so many more bytes. It places nothing, and takes the better of two sets of modes."""
        total = 0
        for each in draft.values():
            cap_bytes = each.cap_bytes + more_bytes
            with self._stage("pose"):
                problems = [each.built, *each.builder.within(cap_bytes, is_quick=True)]
            total += min(greedy.estimate(built.problem, cap_bytes) for built in problems)
        return total

    def problem_count(self, draft: Draft, budget_bytes: int) -> int:
        """The most problems that `fastest` would solve for one of the draft's subgraphs."""
        builders = [each.builder for each in draft.values()]
        with self._stage("pose"):
            return max(len(builder.within(builder.useful_bytes(budget_bytes))) for builder in builders)

    def height_bytes(self, draft: Draft) -> int:
        return max(each.result.plan.height_bytes() for each in draft.values())

    def proof(self, draft: Draft) -> Proof:
        entries = [entry.number for entry in self._subgraphs.entries]
        inner = [each.result for number, each in draft.items() if number not in entries]
        return joined_proof([draft[number].result for number in entries], inner)

    def kernels_without_forced_block(self, program: Program) -> int:
        return self.own_problems(self._subgraphs.entries[0]).kernels_without_forced_block(program)

    def own_problems(self, lowered: Lowered) -> ProblemBuilder:
        """Of the subgraph by itself."""
        return self._problems(lowered, None)

    def _problems(self, lowered: Lowered, setting: _Setting | None) -> ProblemBuilder:
        key = lowered, setting if lowered.callees or lowered.borrowed else None
        if key not in self._builders:
            self._builders[key] = self._posed(*key)
        return self._builders[key]

    def _posed(self, lowered: Lowered, setting: _Setting | None) -> ProblemBuilder:
        def report(text: str) -> None:
            if self._progress:
                self._progress(Progress(f"pose: {text}"))

        if self._original:
            return self._original._problems(lowered, setting).without_solver()
        if setting is None:
            model, limits = self._backend.cost_model, self._backend.capabilities.limits
            with self._stage("pose"):
                return ProblemBuilder(lowered.lowering, model, limits, lowered.options, self.use_cache, report)
        return self.own_problems(lowered).amended(lambda program: lowered.amended(program, *setting))

    def _size_bytes(self, measure: Callable[[ProblemBuilder], int]) -> int:
        def size_of(lowered: Lowered) -> int:
            sizes = tuple(max(map(size_of, inner)) for inner in lowered.callees.values())
            problems = self._problems(lowered, _Setting(sizes))
            with self._stage("pose"):
                return measure(problems)

        return max(map(size_of, self._subgraphs.entries))

    def _draft(self, solve: _Solve, cap_bytes: int | None) -> Draft | None:
        return self._all(self._subgraphs.entries, solve, cap_bytes)

    def _all(self, subgraphs: Iterable[Lowered], solve: _Solve, cap_bytes: int | None) -> dict[int, Solved] | None:
        draft: dict[int, Solved] = {}
        for lowered in subgraphs:
            if not (found := self._family(lowered, solve, cap_bytes)):
                return None
            draft |= found
        return draft

    def _family(self, lowered: Lowered, solve: _Solve, cap_bytes: int | None) -> dict[int, Solved] | None:
        inner: dict[int, Solved] = {}
        for index, called in lowered.callees.items():
            held_bytes = 0 if self.use_cache else lowered.held_bytes(index, self.alignment_bytes)
            if not (found := self._all(called, solve, cap_bytes and max(0, cap_bytes - held_bytes))):
                return None
            inner |= found
        own = self._around(lowered, inner, solve, cap_bytes)
        if inner and not own:  # what is held may leave no gap as wide as all the rest
            least = self._all(chain.from_iterable(lowered.callees.values()), self._smallest, None)
            assert least
            inner = {n: _bounded(each, inner[n].result.proof.bound_cycles) for n, each in least.items()}
            own = self._around(lowered, inner, solve, cap_bytes)
        return own and {lowered.number: own, **inner}

    def _around(self, lowered: Lowered, inner: Draft, solve: _Solve, cap_bytes: int | None) -> Solved | None:
        def arena_bytes(callee: Lowered) -> int:
            return inner[callee.number].result.plan.height_bytes(spilled=self.use_cache)

        setting = _Setting(tuple(max(map(arena_bytes, called)) for called in lowered.callees.values()))
        first = solved = solve(self._problems(lowered, setting), cap_bytes)
        while solved and (early := set(too_early(solved.built, solved.result.plan, lowered.replacing)) - setting.apart):
            setting = setting._replace(apart=setting.apart | early)
            solved = solve(self._problems(lowered, setting), cap_bytes)
        if not first or not solved:
            return None
        # Only the first problem covers every plan.
        proof = first.result.proof
        return _with_proof(_bounded(solved, proof.bound_cycles), bound_bytes=proof.bound_bytes)

    def _fastest(self, builder: ProblemBuilder, budget_bytes: int | None, is_quick: bool) -> Solved | None:
        with self._stage("pose"):
            cap_bytes = builder.useful_bytes(budget_bytes)
            problems = builder.within(cap_bytes, is_quick)
        found: list[Solved] = []
        bound_cycles = bounds.UNREACHED
        for built in problems:
            least_cycles = bounds.least_cycles(built.problem, cap_bytes)
            results = (each.result for each in found)
            if not any(each.plan.cycles <= least_cycles or each.proof.stopped_by == "interrupt" for each in results):
                with self._stage("search"):
                    search = Search(built.problem, self._options, self._progress)
                    if result := search.fastest(Limits(cap_bytes)):
                        found.append(Solved(builder, built, search, result, cap_bytes))
                        least_cycles = result.proof.bound_cycles
            bound_cycles = min(bound_cycles, least_cycles)
        if not found:
            return None
        best = min(found, key=lambda each: each.result.plan.cycles)
        is_narrow = problems[-1].is_narrow or (self._options.allows("order") and has_freedom(best.built.liveness))
        return _bounded(best, bound_cycles)._replace(is_narrow=is_narrow)

    def _smallest(self, builder: ProblemBuilder, _: int | None) -> Solved:
        with self._stage("pose"):
            built = builder.smallest()
        with self._stage("search"):
            search = Search(built.problem, self._options, self._progress)
            result = search.smallest()
        return Solved(builder, built, search, result, result.plan.height_bytes())

    def _hurried(self, builder: ProblemBuilder, cap_bytes: int | None) -> Solved:
        built = builder.hurried(cap_bytes)
        search = Search(built.problem, replace(self._options, solver="greedy"))
        result = (cap_bytes and search.fastest(Limits(cap_bytes))) or search.smallest()
        return Solved(builder, built, search, result, result.plan.height_bytes())


def _cycles(draft: Draft) -> int:
    return sum(each.result.plan.cycles for each in draft.values())


def _bounded(solved: Solved, bound_cycles: int) -> Solved:
    return _with_proof(solved, bound_cycles=min(bound_cycles, solved.result.proof.bound_cycles))


def _with_proof(solved: Solved, **changes: Any) -> Solved:
    return solved._replace(result=solved.result._replace(proof=replace(solved.result.proof, **changes)))
