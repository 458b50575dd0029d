"""The decisions of the selection model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ortools.sat.python.cp_model import CpModel, IntVar, LinearExpr

from ethos_cp.plan.problem import LutSpec, Mode, Problem

MOST_PLACED_LUTS = 150  # uses; with more, the search for slots takes minutes that deterministic time does not count


class LutVariables(NamedTuple):
    lut: LutSpec
    position: IntVar  # the slot, in units of the table's own size
    used: IntVar
    kept: IntVar  # since `previous`, so that no load is needed
    clashes: IntVar  # with the slots of the step before
    previous: int | None  # the latest step that may use the same table

    @property
    def slot(self) -> LinearExpr:
        return self.position * self.lut.slots


@dataclass(frozen=True)
class Variables:
    problem: Problem
    chosen: Mapping[int, IntVar]  # by mode
    starting: Sequence[Sequence[int]]  # by step, the modes that have a variable
    ending: Sequence[Sequence[int]]
    covering: Sequence[Sequence[int]]
    storages: Mapping[int, list[IntVar]]  # by value, for those with a choice
    free_bytes: Sequence[IntVar]  # by step: bytes that are free
    prefetched_cycles: Sequence[IntVar]  # cycles' worth of later weights in memory at its end
    hidden_cycles: Sequence[IntVar]  # cycles' worth of its mode's preloads that were prefetched
    luts: Mapping[int, LutVariables]

    @property
    def places_luts(self) -> bool:
        """If not, slots are left to the heuristic: it is exact if all tables fit at once, and the bound still holds."""
        distinct = {use.lut for use in self.luts.values()}
        return sum(lut.slots for lut in distinct) > self.problem.lut_slots and len(self.luts) <= MOST_PLACED_LUTS

    def total(self, indices: Iterable[int], measure: Callable[[Mode], int]) -> LinearExpr:
        """The measure of whichever of these modes are chosen."""
        terms = [(self.chosen[i], weight) for i in indices if (weight := measure(self.problem.modes[i]))]
        return LinearExpr.weighted_sum([variable for variable, _ in terms], [int(weight) for _, weight in terms])


def make_variables(model: CpModel, problem: Problem, indices: Iterable[int], cap_bytes: int) -> Variables:
    chosen = {index: model.new_bool_var("") for index in indices}
    starting: list[list[int]] = [[] for _ in problem.steps]
    ending: list[list[int]] = [[] for _ in problem.steps]
    covering: list[list[int]] = [[] for _ in problem.steps]
    for index in chosen:
        mode = problem.modes[index]
        starting[mode.first].append(index)
        ending[mode.last].append(index)
        for step in mode.steps:
            covering[step].append(index)

    most_hidden = [max((problem.modes[i].preload_cycles for i in modes), default=0) for modes in starting]
    most_prefetched, later = [0] * len(problem.steps), 0
    for step in reversed(range(len(problem.steps))):
        later = 0 if problem.steps[step].is_barrier else later
        most_prefetched[step] = min(later, problem.transfer_cycles(cap_bytes))
        later += most_hidden[step]

    return Variables(
        problem,
        chosen,
        starting,
        ending,
        covering,
        storages={
            index: [model.new_bool_var("") for _ in value.storages]
            for index, value in enumerate(problem.values)
            if len(value.storages) > 1
        },
        free_bytes=[model.new_int_var(0, cap_bytes, "") for _ in problem.steps],
        prefetched_cycles=[model.new_int_var(0, most, "") for most in most_prefetched],
        hidden_cycles=[model.new_int_var(0, most if step else 0, "") for step, most in enumerate(most_hidden)],
        luts=_lut_variables(model, problem),
    )


def _lut_variables(model: CpModel, problem: Problem) -> dict[int, LutVariables]:
    found = {}
    latest: dict[LutSpec, int] = {}
    for index, step in enumerate(problem.steps):
        if step.is_barrier:
            latest.clear()
        if lut := step.lut:
            position = model.new_int_var(0, problem.lut_slots // lut.slots - 1, "")
            used, kept, clashes = (model.new_bool_var("") for _ in range(3))
            found[index] = LutVariables(lut, position, used, kept, clashes, latest.get(lut))
            latest[lut] = index
    return found
