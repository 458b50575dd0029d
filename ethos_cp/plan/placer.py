"""Gives a selection's boxes addresses: by the heuristics, and by CP-SAT where a search has it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from ethos_cp.options import Allocator
from ethos_cp.plan import cost
from ethos_cp.plan.finish import finish, pack
from ethos_cp.plan.packing import Addresses, Packing, Stuck, any_fit, packing_of
from ethos_cp.plan.prefetch import Prefetched
from ethos_cp.plan.problem import Mode, Problem
from ethos_cp.plan.solution import Plan, Selection

if TYPE_CHECKING:
    from ethos_cp.plan.cpsat.engine import Engine

MAX_SEARCHED_BOXES = 400  # for a placement that would only make prefetch better
QUICK_CONFLICTS = 500


class Placed(NamedTuple):
    """A selection that fits, before its preloads have their head starts."""

    selection: Selection
    addresses: Addresses
    cycles: int
    height_bytes: int


@dataclass(frozen=True)
class Placer:
    problem: Problem
    allocator: Allocator
    engine: Engine | None = None

    @property
    def without_solver(self) -> Placer:
        return Placer(self.problem, self.allocator)

    def place(self, selection: Selection, cap_bytes: int) -> Placed | Stuck:
        """The heuristics' addresses are CP-SAT's starting point; it searches when they fail."""
        problem, engine = self.problem, self.engine
        boxes = packing_of(problem, selection)
        addresses = pack(boxes, max(cost.memory_bytes(problem, selection)), cap_bytes, self.allocator)
        if engine and engine.stopped_by not in ("interrupt", "wall clock") and self.allocator == "CpSat":
            from ethos_cp.plan.cpsat.placement import place

            hint = None if isinstance(addresses, Stuck) else addresses
            outcome, found = place(engine, boxes, cap_bytes, problem.alignment_bytes, hint)
            if outcome == "feasible":
                addresses = found
        if isinstance(addresses, Stuck):
            return addresses
        cycles = cost.total_cycles(problem, selection, cap_bytes)
        return Placed(selection, addresses, cycles, boxes.height_bytes(addresses))

    def finish(self, placed: Placed, cap_bytes: int) -> Plan:
        return finish(
            self.problem,
            placed.selection,
            placed.addresses,
            cap_bytes,
            self._any_fit,
            self._improve if self.engine else None,
        )

    def _improve(
        self, modes: Sequence[Mode], boxes: Packing, addresses: Addresses, turns: range, cap_bytes: int
    ) -> Prefetched | None:
        if not self.engine or self.engine.is_spent or self.allocator != "CpSat":
            return None
        from ethos_cp.plan.cpsat.prefetching import improve_window

        return improve_window(self.engine, self.problem, modes, boxes, addresses, turns, cap_bytes)

    def _any_fit(self, boxes: Packing, cap_bytes: int) -> Addresses | None:
        found, engine = any_fit(boxes, cap_bytes), self.engine
        if found is not None or not engine or engine.is_spent or len(boxes.boxes) > MAX_SEARCHED_BOXES:
            return found
        from ethos_cp.plan.cpsat.placement import place

        _, found = place(engine, boxes, cap_bytes, self.problem.alignment_bytes, max_conflicts=QUICK_CONFLICTS)
        return found or None
