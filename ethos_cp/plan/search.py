"""Finds the fastest plan within limits, or the smallest: the greedy solver first, and then CP-SAT from its plan."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from ethos_cp.errors import InternalError
from ethos_cp.options import Options
from ethos_cp.plan import bounds, cost, repair
from ethos_cp.plan.check import check
from ethos_cp.plan.history import History, Listener
from ethos_cp.plan.placer import Placed, Placer
from ethos_cp.plan.problem import Limits, Problem
from ethos_cp.plan.solution import Plan, Proof, StopReason

if TYPE_CHECKING:
    from ethos_cp.plan.cpsat.engine import Engine

MAX_DESCENTS = 8
MAX_BISECTIONS = 16
ROOMY = 1.01  # times the least memory; a lower limit has no slack worth trying
LONG_STEPS = 300  # with more, a second plan takes too long to be made for a few cycles


class Result(NamedTuple):
    plan: Plan
    proof: Proof


class _Chosen(NamedTuple):
    """Selections that fit, before their prefetch is placed."""

    limits: Limits
    best: Placed
    first: Placed  # the greedy solver's, if it found one
    proof: Proof


class Search:
    """One search, with one allowance of solver time."""

    def __init__(self, problem: Problem, options: Options, progress: Listener | None = None) -> None:
        self.problem, self.options = problem, options
        self.least_bytes = bounds.least_bytes(problem)
        self._engine: Engine | None = None
        if options.solver == "cpsat" and options.time_limit > 0:
            from ethos_cp.plan.cpsat.engine import Engine  # importing OR-Tools takes longer than a greedy compile

            self._engine = Engine(options.time_limit)
        self._placer = Placer(problem, options.tensor_allocator, self._engine)
        self._history = History(self._spent_seconds, progress)

    def fastest(self, limits: Limits) -> Result | None:
        """None if no plan within the limits was found."""
        limits = limits._replace(memory_bytes=limits.memory_bytes - limits.memory_bytes % self.problem.alignment_bytes)
        if limits.memory_bytes < self.least_bytes:
            return None
        if chosen := self._within(limits):
            return self._result(chosen)
        if limits.flash_bytes is None:
            plan, proof = self.smallest()
            if plan.height_bytes() <= limits.memory_bytes:
                return Result(plan, replace(proof, bound_cycles=bounds.least_cycles(self.problem, limits.memory_bytes)))
        return None

    def smallest(self) -> Result:
        """The least memory, and then the fewest cycles."""
        if chosen := self._within(Limits(self.least_bytes)):
            return self._result(chosen)
        greedy = self._smallest_greedy()
        cycles = cost.total_cycles(self.problem, greedy.selection, greedy.height_bytes)
        chosen = self._improve(Limits(greedy.height_bytes), greedy._replace(cycles=cycles))
        assert chosen
        # The size that a refusal names should be the least that `fastest` meets, and it tries harder than greedy.
        for _ in range(self.problem.tries(MAX_DESCENTS)):
            cap_bytes = chosen.best.height_bytes - self.problem.alignment_bytes
            if cap_bytes <= self.least_bytes or not (smaller := self._within(Limits(cap_bytes))):
                break
            chosen = smaller
        if chosen.best.height_bytes < chosen.limits.memory_bytes:  # or prefetch would take the rest
            limits, best = Limits(chosen.best.height_bytes), chosen.best
            best = best._replace(cycles=cost.total_cycles(self.problem, best.selection, limits.memory_bytes))
            chosen = _Chosen(limits, best, best, chosen.proof)
        return self._result(chosen)

    def _smallest_greedy(self) -> Placed:
        """For when the bound cannot be placed: doubles the excess until a plan packs, and then bisects."""
        unit, failed_bytes = self.problem.alignment_bytes, self.least_bytes
        step_bytes = max(unit, self.least_bytes // self.problem.tries(256) // unit * unit)
        while not (best := self._greedy(Limits(self.least_bytes + step_bytes), self._placer)):
            failed_bytes, step_bytes = self.least_bytes + step_bytes, 2 * step_bytes
        for _ in range(self.problem.tries(MAX_BISECTIONS)):
            if best.height_bytes - failed_bytes <= unit:
                break
            middle_bytes = (failed_bytes + best.height_bytes) // 2 // unit * unit
            if found := self._greedy(Limits(middle_bytes), self._placer):
                best = found
            else:
                failed_bytes = middle_bytes
        return best

    def _within(self, limits: Limits) -> _Chosen | None:
        return self._improve(limits, self._greedy(limits, self._placer.without_solver))

    def _greedy(self, limits: Limits, placer: Placer) -> Placed | None:
        found = repair.packable(placer, self.problem, limits)
        if not found and limits.memory_bytes > ROOMY * self.least_bytes:
            found = repair.with_slack(placer.without_solver, limits, self.least_bytes)
        if found:
            self._history.note("greedy", found.cycles, bounds.least_cycles(self.problem, limits.memory_bytes))
        return found

    def _improve(self, limits: Limits, start: Placed | None) -> _Chosen | None:
        problem, engine, best = self.problem, self._engine, start
        proof = Proof(False, bounds.least_cycles(problem, limits.memory_bytes), self.least_bytes, len(problem.modes))
        try:
            if engine and not engine.is_spent:
                from ethos_cp.plan.cuts import solve

                best, proof = solve(engine, self._placer, limits, start, proof, self._history, self.options.prove)
        except KeyboardInterrupt:
            if not (engine and best):
                raise
            engine.stopped_by = "interrupt"
        return _Chosen(limits, best, start or best, proof) if best else None

    def _result(self, chosen: _Chosen) -> Result:
        limits, best, first, proof = chosen
        try:
            plan = self._finished(limits, best, first, proof.bound_cycles)
        except KeyboardInterrupt:
            if not self._engine:
                raise
            self._engine.stopped_by = "interrupt"
            plan = self._placer.without_solver.finish(best, limits.memory_bytes)
        _require_sound(self.problem, limits, plan, proof)
        self._history.note("done", plan.cycles, proof.bound_cycles)
        stopped_by = None if best.cycles <= proof.bound_cycles else self._stopped_by(best.cycles, proof)
        return Result(plan, replace(proof, stopped_by=stopped_by, history=tuple(self._history.steps)))

    def _finished(self, limits: Limits, best: Placed, first: Placed, bound_cycles: int) -> Plan:
        """The best selection as a plan, unless the first one loses less in placing."""
        plan = self._placer.finish(best, limits.memory_bytes) if self._engine else None
        is_long = len(self.problem.steps) > LONG_STEPS
        if plan and (plan.cycles <= bound_cycles or (is_long and bounds.is_near(plan.cycles, best.cycles))):
            return plan
        other = repair.reselected(self._placer.without_solver, limits, first)
        return plan if plan and plan.cycles <= other.cycles else other

    def _spent_seconds(self) -> float:
        return self.options.time_limit - self._engine.seconds_left if self._engine else 0.0

    def _stopped_by(self, cycles: int, proof: Proof) -> StopReason | None:
        if self._engine and self._engine.is_spent:
            return self._engine.stopped_by
        if self._engine:
            return "stalled" if bounds.is_near(cycles, proof.bound_cycles) else None
        return "time limit" if self.options.solver == "cpsat" else None


def _require_sound(problem: Problem, limits: Limits, plan: Plan, proof: Proof) -> None:
    if faults := check(problem, limits, plan):
        raise InternalError(f"the plan failed its check, so nothing was written: {faults[0]}. Please report this")
    if plan.cycles < proof.bound_cycles:
        raise InternalError(
            f"a plan of {plan.cycles} cycles beats the proved bound of {proof.bound_cycles}, so nothing was "
            "written. Please report this"
        )
