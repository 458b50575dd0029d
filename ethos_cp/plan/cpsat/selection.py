"""The selection model: which modes run, where each value lives, and which tables stay."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from ortools.sat.python.cp_model import CpModel, CpSolver, LinearExpr

from ethos_cp.plan import cost
from ethos_cp.plan.bounds import STALL_SHARE, is_near, promising
from ethos_cp.plan.cpsat.constraints import FAMILIES
from ethos_cp.plan.cpsat.engine import Engine, SolverOutcome
from ethos_cp.plan.cpsat.objective import total_cycles
from ethos_cp.plan.cpsat.variables import make_variables
from ethos_cp.plan.luts import assign_luts
from ethos_cp.plan.problem import Limits, Mode, Problem
from ethos_cp.plan.solution import LutUse, Selection

PATIENCE_SECONDS = 0.1  # deterministic
MOST_PATIENCE = 5  # times that, for a small problem, whose seconds are shorter

OnSolution = Callable[[int, int, float], None]


class Answer(NamedTuple):
    outcome: SolverOutcome
    selection: Selection | None
    bound_cycles: int


class Selector:
    def __init__(self, problem: Problem, limits: Limits, most_cycles: int | None) -> None:
        """Modes that cannot be part of a plan within `most_cycles` are left out."""
        self.problem, self.limits, self.model = problem, limits, CpModel()
        indices = promising(problem, limits.memory_bytes, most_cycles)
        self.variables = make_variables(self.model, problem, indices, limits.memory_bytes)
        for family in FAMILIES:
            family(self.model, problem, self.variables, limits)
        self.model.minimize(total_cycles(problem, self.variables))

    def solve(self, engine: Engine, hint: Selection | None, on_solution: OnSolution, prove: bool = True) -> Answer:
        """Unless it must `prove`, it gives up a gap that is small and has not closed in a short time."""
        seconds = PATIENCE_SECONDS * self.problem.tries(MOST_PATIENCE)
        if prove or engine.seconds_left <= seconds:
            return self._solve(engine, hint, on_solution)
        first = self._solve(engine, hint, on_solution, max_deterministic_time=seconds)
        if first.outcome in ("optimal", "infeasible") or engine.is_spent:
            return first
        found = self._better(first.selection, hint)
        if not (found and is_near(self._cycles(found), first.bound_cycles)):
            second = self._solve(engine, found, on_solution, relative_gap_limit=STALL_SHARE)
            first = second._replace(bound_cycles=max(first.bound_cycles, second.bound_cycles))
            found = self._better(second.selection, found)
        return first._replace(selection=found)

    def _cycles(self, selection: Selection) -> int:
        return cost.total_cycles(self.problem, selection, self.limits.memory_bytes)

    def _better(self, one: Selection | None, other: Selection | None) -> Selection | None:
        return min(filter(None, (one, other)), key=self._cycles, default=None)

    def _solve(self, engine: Engine, hint: Selection | None, on_solution: OnSolution, **limits: float) -> Answer:
        self.model.clear_hints()  # type: ignore[no-untyped-call]
        if hint:
            self._hint(hint)
        # Dual reductions would creep along the chain one step a round, and deterministic time does not count them.
        settings = {"linearization_level": 2, "keep_all_feasible_solutions_in_presolve": True}
        settings["add_lp_constraints_lazily"] = False  # nearly all rows bind
        outcome, solver = engine.solve(self.model, on_solution, **settings, **limits)
        selection = self._read(solver) if outcome in ("optimal", "feasible") else None
        return Answer(outcome, selection, math.ceil(solver.best_objective_bound - 1e-6))

    def forbid(self, selection: Selection, turns: range) -> None:
        """Rules out these turns' modes, and any others that need all the same boxes or larger ones."""
        v, modes = self.variables, self.problem.modes
        chosen = [modes[selection.modes[turn]] for turn in turns]
        terms = [
            LinearExpr.sum([v.chosen[i] for i in v.starting[mode.first] if _needs_no_less(modes[i], mode)])
            for mode in chosen
        ]
        terms += [
            storages[selection.storages[index]]
            for index, storages in v.storages.items()
            if self.problem.values[index].first <= chosen[-1].last
            and self.problem.values[index].last >= chosen[0].first
        ]
        self.model.add(LinearExpr.sum(terms) < len(terms))

    def _hint(self, selection: Selection) -> None:
        v, model, problem, cap_bytes = self.variables, self.model, self.problem, self.limits.memory_bytes
        chosen = set(selection.modes)
        for index, variable in v.chosen.items():
            model.add_hint(variable, index in chosen)
        for index, storages in v.storages.items():
            for storage, variable in enumerate(storages):
                model.add_hint(variable, storage == selection.storages[index])
        for step, use in selection.luts.items():
            model.add_hint(v.luts[step].position, use.slot // v.luts[step].lut.slots)
            model.add_hint(v.luts[step].kept, not use.loads)
        for index, wait in zip(selection.modes, cost.waits(problem, selection, cap_bytes), strict=True):
            mode = problem.modes[index]
            model.add_hint(v.hidden_cycles[mode.first], mode.preload_cycles - wait)

    def _read(self, solver: CpSolver) -> Selection:
        v = self.variables
        modes = [index for index, variable in v.chosen.items() if solver.value(variable)]
        storages = {
            index: [solver.value(storage) for storage in choices].index(1) for index, choices in v.storages.items()
        }
        modes.sort(key=lambda index: self.problem.modes[index].first)
        used = {step: use for step, use in v.luts.items() if solver.value(use.used)}
        luts = {step: LutUse(solver.value(use.slot), not solver.value(use.kept)) for step, use in used.items()}
        return Selection(
            tuple(modes),
            tuple(storages.get(index, 0) for index in range(len(self.problem.values))),
            luts if v.places_luts else assign_luts(self.problem, modes),
        )


def _needs_no_less(mode: Mode, other: Mode) -> bool:
    has_same_rings = [value for value, _ in mode.rings] == [value for value, _ in other.rings]
    if mode.last != other.last or mode.storages != other.storages or not has_same_rings:
        return False
    if one := mode.overlap:
        rival = other.overlap
        if not rival or (one.source, one.target) != (rival.source, rival.target) or one.in_place > rival.in_place:
            return False
        if one.below_bytes < rival.below_bytes or one.above_bytes < rival.above_bytes:
            return False
    return _covers(_passing_boxes(mode), _passing_boxes(other))


def _passing_boxes(mode: Mode) -> list[int]:
    return sorted((*mode.preloads, *mode.scratch, *(size for _, size in mode.rings)), reverse=True)


def _covers(sizes: list[int], others: list[int]) -> bool:
    return len(sizes) >= len(others) and all(size >= other for size, other in zip(sizes, others, strict=False))
