"""Runs CP-SAT so that a build repeats: one worker, and limits that count work instead of time."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, Literal

from ortools.sat.python import cp_model

from ethos_cp.errors import InternalError
from ethos_cp.plan.solution import StopReason

# Deterministic time undercounts some searches, so the wall clock guards them, far beyond any normal run.
GUARD_SECONDS = 60.0
GUARD_FACTOR = 30.0

SolverOutcome = Literal["optimal", "feasible", "infeasible", "unknown"]
_OUTCOMES: dict[object, SolverOutcome] = {
    cp_model.OPTIMAL: "optimal",
    cp_model.FEASIBLE: "feasible",
    cp_model.INFEASIBLE: "infeasible",
    cp_model.UNKNOWN: "unknown",
}


@dataclass
class Engine:
    """The allowance of one search, shared by all its models."""

    seconds_left: float  # deterministic
    stopped_by: StopReason | None = None
    _deadline: float = field(init=False)

    def __post_init__(self) -> None:
        self._deadline = monotonic() + GUARD_SECONDS + GUARD_FACTOR * self.seconds_left

    @property
    def is_spent(self) -> bool:
        if self.stopped_by is None and self.seconds_left <= 0:
            self.stopped_by = "time limit"
        if self.stopped_by is None and monotonic() >= self._deadline:
            self.stopped_by = "wall clock"
        return self.stopped_by is not None

    def solve(
        self, model: cp_model.CpModel, on_solution: Callable[[int, int, float], None] | None = None, **parameters: Any
    ) -> tuple[SolverOutcome, cp_model.CpSolver]:
        solver = cp_model.CpSolver()
        fixed = {
            "num_workers": 1,
            "max_deterministic_time": max(self.seconds_left, 0.1),
            "max_time_in_seconds": max(self._deadline - monotonic(), 0.1),
            "catch_sigint_signal": False,
            "cp_model_probing_level": 0,
            "symmetry_level": 0,
        }
        for name, value in (fixed | parameters).items():
            setattr(solver.parameters, name, value)
        # In a thread, so that this one can take Ctrl-C and ask for the best plan so far.
        with ThreadPoolExecutor(1) as pool:
            try:
                running = pool.submit(solver.solve, model, on_solution and _Listener(on_solution))
            except RuntimeError as error:  # there is no room for the thread's stack
                raise MemoryError from error
            while True:
                try:
                    status = running.result(timeout=0.2)
                    break
                except TimeoutError:
                    pass
                except KeyboardInterrupt:
                    self.stopped_by = "interrupt"
                if self.stopped_by == "interrupt":
                    solver.stop_search()
        self.seconds_left -= solver.deterministic_time
        if status not in _OUTCOMES:
            raise InternalError(f"CP-SAT rejected our model ({solver.solution_info()}). Please report this")
        return _OUTCOMES[status], solver


class _Listener(cp_model.CpSolverSolutionCallback):
    def __init__(self, on_solution: Callable[[int, int, float], None]) -> None:
        super().__init__()
        self._on_solution = on_solution

    def on_solution_callback(self) -> None:
        self._on_solution(round(self.objective_value), round(self.best_objective_bound), self.deterministic_time)
