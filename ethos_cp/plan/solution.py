"""What a solver answers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

Status = Literal["optimal", "feasible", "greedy"]
StopReason = Literal["time limit", "stalled", "wall clock", "interrupt"]


class LutUse(NamedTuple):
    slot: int
    loads: bool  # False if the table is still there from an earlier step


@dataclass(frozen=True)
class Selection:
    modes: tuple[int, ...]  # in running order; the position of one is called its turn
    storages: tuple[int, ...]  # of each value
    luts: Mapping[int, LutUse]  # by step


class BoxId(NamedTuple):
    """Names a block of memory: a value by its index, or a weight buffer by its turn and its index in the mode."""

    kind: Literal["value", "preload", "scratch"]
    owner: int
    part: int = 0


class Box(NamedTuple):
    size_bytes: int
    first: int  # turns, inclusive
    last: int
    spilled: bool = False


@dataclass(frozen=True)
class Plan:
    selection: Selection
    boxes: Mapping[BoxId, Box]  # a preload's first turn is the earliest at which its transfer may start
    addresses: Mapping[BoxId, int]
    cycles: int  # the objective, with the waits of any prefetch that selection counted on and that found no room

    def height_bytes(self, spilled: bool = False) -> int:
        ends = (self.addresses[key] + box.size_bytes for key, box in self.boxes.items() if box.spilled == spilled)
        return max(ends, default=0)


class Progress(NamedTuple):
    stage: str
    seconds: float = 0.0  # of the solver's deterministic time
    best_cycles: int | None = None
    bound_cycles: int | None = None


@dataclass(frozen=True)
class Proof:
    """What is known about a plan, over the problem's order, modes and cost model."""

    is_solved: bool  # CP-SAT chose the plan, or showed that none is 0.1% faster; otherwise it is the greedy solver's
    bound_cycles: int  # no plan within the limits is faster
    bound_bytes: int  # no plan is smaller
    modes: int = 0
    variables: int = 0
    constraints: int = 0
    cuts: int = 0
    stopped_by: StopReason | None = None
    history: tuple[Progress, ...] = ()

    def bounded_by(self, bound_cycles: int) -> Proof:
        """What is left of it among more plans, for which this bound holds."""
        return replace(self, bound_cycles=min(self.bound_cycles, bound_cycles))


def status_of(proof: Proof, objective: int, bound: int) -> Status:
    """The one source of a plan's status. The objective and its bound are both bytes, or both cycles."""
    if not proof.is_solved:
        return "greedy"
    return "optimal" if objective <= bound else "feasible"
