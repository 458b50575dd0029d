"""Finds the fastest plan within limits, or the smallest: select, place, and feed what does not fit back as cuts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from ethos_cp.errors import InternalError
from ethos_cp.options import Options
from ethos_cp.plan import bounds, cost, greedy
from ethos_cp.plan.check import check
from ethos_cp.plan.finish import charged, finish, pack
from ethos_cp.plan.packing import UNBOUNDED_BYTES, Addresses, Packing, Stuck, any_fit, packing_of
from ethos_cp.plan.problem import Limits, Problem
from ethos_cp.plan.solution import Plan, Progress, Proof, Selection, Stop

if TYPE_CHECKING:
    from ethos_cp.plan.cpsat.engine import Engine

MAX_CUTS = 12
MAX_DESCENTS = 8
MAX_SEARCHED_BOXES = 400  # for a placement that would only make prefetch better
QUICK_CONFLICTS = 1500
GREEDY_TRIES = 12
MAX_RESELECTIONS = 3
NOTABLE_SHARE = 0.005  # of all cycles: a loss in placing that is worth selecting again


class Result(NamedTuple):
    plan: Plan
    proof: Proof


class _Placed(NamedTuple):
    """A selection that fits, before its preloads have their head starts."""

    selection: Selection
    addresses: Addresses
    cycles: int
    height_bytes: int


class Search:
    """One search, with one allowance of solver time."""

    def __init__(self, problem: Problem, options: Options, progress: Callable[[Progress], None] | None = None) -> None:
        self.problem, self.options, self._listener = problem, options, progress
        self.least_bytes = bounds.least_bytes(problem)
        self._history: list[Progress] = []
        self._engine: Engine | None = None
        if options.solver == "cpsat" and options.time_limit > 0:
            from ethos_cp.plan.cpsat.engine import Engine  # importing OR-Tools takes longer than a greedy compile

            self._engine = Engine(options.time_limit)

    def fastest(self, limits: Limits) -> Result | None:
        """None if no plan within the limits was found."""
        limits = limits._replace(memory_bytes=limits.memory_bytes - limits.memory_bytes % self.problem.alignment_bytes)
        if limits.memory_bytes < self.least_bytes:
            return None
        result = self._improve(limits, self._greedy(limits))
        if result is None and limits.flash_bytes is None:
            smallest = self.smallest()
            if smallest.plan.height_bytes() <= limits.memory_bytes:
                bound_cycles = bounds.least_cycles(self.problem, limits.memory_bytes)
                status = "feasible" if smallest.proof.status == "optimal" else smallest.proof.status
                return Result(smallest.plan, replace(smallest.proof, status=status, bound_cycles=bound_cycles))
        return result

    def smallest(self) -> Result:
        """The least memory, and then the fewest cycles."""
        limits = Limits(self.least_bytes)
        if result := self._improve(limits, self._greedy(limits)):
            return result
        plan = self._smallest_greedy()
        result = self._improve(Limits(plan.height_bytes), self._placed(*plan[:2], plan.height_bytes))
        assert result
        # The size that a refusal names should be the least that `fastest` meets, and it tries harder than greedy.
        for _ in range(MAX_DESCENTS):
            limits = Limits(result.plan.height_bytes() - self.problem.alignment_bytes)
            if limits.memory_bytes <= self.least_bytes or not (smaller := self._improve(limits, self._greedy(limits))):
                break
            result = smaller
        if result.proof.status == "optimal":  # in cycles, but no plan is proved to need this much memory
            return Result(result.plan, replace(result.proof, status="feasible"))
        return result

    def _smallest_greedy(self) -> _Placed:
        """For when the bound cannot be placed: doubles the excess until a plan packs, and then bisects."""
        unit, failed_bytes = self.problem.alignment_bytes, self.least_bytes
        step_bytes = max(unit, self.least_bytes // 256 // unit * unit)
        while not (plan := self._greedy(Limits(self.least_bytes + step_bytes), self._engine)):
            failed_bytes, step_bytes = self.least_bytes + step_bytes, 2 * step_bytes
        while plan.height_bytes - failed_bytes > unit:
            middle_bytes = (failed_bytes + plan.height_bytes) // 2 // unit * unit
            found = self._greedy(Limits(middle_bytes), self._engine)
            plan, failed_bytes = (found, failed_bytes) if found else (plan, middle_bytes)
        return plan

    def _greedy(self, limits: Limits, engine: Engine | None = None) -> _Placed | None:
        if found := self._packable(self.problem, limits, engine):
            self._report("greedy", found.cycles, bounds.least_cycles(self.problem, limits.memory_bytes))
        return found

    def _packable(self, costed: Problem, limits: Limits, engine: Engine | None) -> _Placed | None:
        """Selects by the cycles of `costed`. Where the boxes will not pack, holds the steps there to less memory."""
        cap_bytes = limits.memory_bytes
        step_caps = [cap_bytes] * len(costed.steps)
        selection = greedy.select(costed, limits)
        for attempt in range(GREEDY_TRIES):
            if selection is None:
                return None
            addresses = self._place(selection, cap_bytes, None if attempt else engine)
            if not isinstance(addresses, Stuck):
                return self._placed(selection, addresses, cap_bytes)
            is_looser = self._loosen(selection, step_caps, addresses.turn, attempt)
            selection = greedy.select(costed, limits, step_caps) if is_looser else None
        return None

    def _loosen(self, selection: Selection, caps: list[int], turn: int, attempt: int) -> bool:
        used = cost.memory_bytes(self.problem, selection)
        turns = range(max(0, turn - 2 - attempt), min(len(used), turn + 3 + attempt))
        found = False
        for near in sorted(turns, key=lambda near: -used[near])[: 2 + attempt]:
            for share in (8, 64, UNBOUNDED_BYTES):
                steps, tried = self.problem.options[selection.options[near]].steps, list(caps)
                for step in steps:
                    tried[step] = min(caps[step], used[near] - used[near] // share - 1)
                if bounds.fits_under(self.problem, tried):
                    caps[:], found = tried, True
                    break
        return found

    def _place(self, selection: Selection, cap_bytes: int, engine: Engine | None) -> Addresses | Stuck:
        """The heuristics' addresses are CP-SAT's starting point; it searches when they fail."""
        boxes = packing_of(self.problem, selection)
        peak_bytes = max(cost.memory_bytes(self.problem, selection))
        addresses = pack(boxes, peak_bytes, cap_bytes, self.options.tensor_allocator)
        if (
            engine is None
            or engine.stopped_by in ("interrupt", "wall clock")
            or self.options.tensor_allocator != "CpSat"
        ):
            return addresses
        from ethos_cp.plan.cpsat.placement import place

        hint = None if isinstance(addresses, Stuck) else addresses
        outcome, found = place(engine, boxes, cap_bytes, self.problem.alignment_bytes, hint)
        return found if outcome == "feasible" else addresses

    def _placed(self, selection: Selection, addresses: Addresses, cap_bytes: int) -> _Placed:
        height_bytes = packing_of(self.problem, selection).height_bytes(addresses)
        return _Placed(selection, addresses, cost.total_cycles(self.problem, selection, cap_bytes), height_bytes)

    def _any_fit(self, boxes: Packing, cap_bytes: int) -> Addresses | None:
        found, engine = any_fit(boxes, cap_bytes), self._engine
        if found is not None or not engine or engine.is_spent or len(boxes.boxes) > MAX_SEARCHED_BOXES:
            return found
        from ethos_cp.plan.cpsat.placement import place

        return place(engine, boxes, cap_bytes, self.problem.alignment_bytes, max_conflicts=QUICK_CONFLICTS)[1] or None

    def _reselected(self, limits: Limits, placed: _Placed) -> Plan:
        """Finishes the selection. While its prefetch finds no room, tries another with those waits charged."""
        costed, cap_bytes = self.problem, limits.memory_bytes
        plan = finish(self.problem, placed.selection, placed.addresses, cap_bytes, any_fit)
        for _ in range(MAX_RESELECTIONS):
            if plan.cycles - placed.cycles <= NOTABLE_SHARE * plan.cycles:
                break
            costed = charged(costed, plan, cap_bytes)
            other = self._packable(costed, limits, None)
            if other is None or other.cycles >= plan.cycles or other.selection == plan.selection:
                break
            finished = finish(self.problem, other.selection, other.addresses, cap_bytes, any_fit)
            if finished.cycles >= plan.cycles:
                break
            placed, plan = other, finished
        return plan

    def _improve(self, limits: Limits, start: _Placed | None) -> Result | None:
        problem, engine, cap_bytes, best = self.problem, self._engine, limits.memory_bytes, start
        proof = Proof("greedy", bounds.least_cycles(problem, cap_bytes), self.least_bytes, len(problem.options))
        try:
            if engine and not engine.is_spent:
                best, proof = self._solve(engine, limits, start, proof)
            plan = (
                finish(problem, best.selection, best.addresses, cap_bytes, self._any_fit) if engine and best else None
            )
            if (first := start or best) and not (plan and plan.cycles <= proof.bound_cycles):
                other = self._reselected(limits, first)  # the greedy solver's plan, which may lose less in placing
                plan = plan if plan and plan.cycles <= other.cycles else other
        except KeyboardInterrupt:
            if not (engine and best):
                raise
            engine.stopped_by = "interrupt"
            plan = finish(problem, best.selection, best.addresses, cap_bytes, any_fit)
        if plan is None:
            return None
        if faults := check(problem, limits, plan):
            raise InternalError(f"the plan failed its check, so nothing was written: {faults[0]}. Please report this")
        if plan.cycles < proof.bound_cycles:
            raise InternalError(
                f"a plan of {plan.cycles} cycles beats the proved bound of {proof.bound_cycles}, so nothing was "
                "written. Please report this"
            )
        if proof.variables and plan.cycles == proof.bound_cycles:
            proof = replace(proof, status="optimal")
        self._report("done", plan.cycles, proof.bound_cycles)
        stopped_by = None if best and best.cycles <= proof.bound_cycles else self._stopped_by()
        return Result(plan, replace(proof, stopped_by=stopped_by, history=tuple(self._history)))

    def _stopped_by(self) -> Stop | None:
        if self._engine:
            return self._engine.stopped_by if self._engine.is_spent else None
        return "time limit" if self.options.solver == "cpsat" else None

    def _solve(
        self, engine: Engine, limits: Limits, best: _Placed | None, proof: Proof
    ) -> tuple[_Placed | None, Proof]:
        from ethos_cp.plan.cpsat.placement import crowded_turns
        from ethos_cp.plan.cpsat.selection import Selector

        problem, cap_bytes = self.problem, limits.memory_bytes
        selector = Selector(problem, limits, best.cycles if best else None)
        bound_cycles, cuts, exact, status = proof.bound_cycles, 0, True, proof.status
        while not engine.is_spent and cuts <= MAX_CUTS:
            answer = selector.solve(engine, best.selection if best else None, lambda *now: self._report("select", *now))
            if exact and answer.outcome != "infeasible":
                bound_cycles = max(bound_cycles, answer.bound_cycles)
            if answer.selection is None:
                break
            cycles = cost.total_cycles(problem, answer.selection, cap_bytes)
            if best and best.cycles < cycles:
                break
            addresses = self._place(answer.selection, cap_bytes, engine)
            if not isinstance(addresses, Stuck):
                best, status = self._placed(answer.selection, addresses, cap_bytes), "feasible"
                break
            if best and best.cycles <= bound_cycles:
                break
            count, boxes = len(answer.selection.options), packing_of(problem, answer.selection)
            turns = crowded_turns(engine, boxes, cap_bytes, problem.alignment_bytes, addresses.turn, count)
            # Without a proof the cut may remove valid plans, so later bounds no longer hold for all of them.
            exact &= turns is not None
            selector.forbid(answer.selection, turns or range(count)[max(0, addresses.turn - 1) : addresses.turn + 2])
            cuts += 1
        if best and best.cycles <= bound_cycles:
            status = "feasible"  # and optimal, if its prefetch finds room
        model = selector.model.proto
        proof = replace(proof, variables=len(model.variables), constraints=len(model.constraints))
        return best, replace(proof, status=status, bound_cycles=bound_cycles, cuts=cuts)

    def _report(self, stage: str, best_cycles: int, bound_cycles: int, into_solve: float = 0.0) -> None:
        spent = self.options.time_limit - self._engine.seconds_left if self._engine else 0.0
        if stage == "select" and self._history:  # CP-SAT starts from weaker figures than those already known
            known = self._history[-1]
            best_cycles = min(best_cycles, known.best_cycles or best_cycles)
            bound_cycles = min(best_cycles, max(bound_cycles, known.bound_cycles or 0))
        self._history.append(Progress(stage, round(spent + into_solve, 4), best_cycles, bound_cycles))
        if self._listener:
            self._listener(self._history[-1])
