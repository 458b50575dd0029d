"""The record of how one search went."""

from collections.abc import Callable

from ethos_cp.plan.solution import Progress

Listener = Callable[[Progress], None]


class History:
    def __init__(self, spent_seconds: Callable[[], float], listener: Listener | None) -> None:
        self.steps: list[Progress] = []
        self._spent_seconds, self._listener = spent_seconds, listener

    def note(self, stage: str, best_cycles: int, bound_cycles: int, into_solve: float = 0.0) -> None:
        """`into_solve` is the time of a solve that is still running."""
        self.steps.append(Progress(stage, round(self._spent_seconds() + into_solve, 4), best_cycles, bound_cycles))
        if self._listener:
            self._listener(self.steps[-1])

    def note_selection(self, best_cycles: int, bound_cycles: int, into_solve: float) -> None:
        if self.steps:  # CP-SAT starts from weaker figures than those already known
            known = self.steps[-1]
            best_cycles = min(best_cycles, known.best_cycles or best_cycles)
            bound_cycles = min(best_cycles, max(bound_cycles, known.bound_cycles or 0))
        self.note("select", best_cycles, bound_cycles, into_solve)
