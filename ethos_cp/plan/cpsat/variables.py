"""The decisions of the selection model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ortools.sat.python.cp_model import CpModel, IntVar, LinearExpr

from ethos_cp.plan.problem import Option, Problem, Table


class TableVariables(NamedTuple):
    table: Table
    position: IntVar  # the slot, in units of the table's own size
    used: IntVar
    kept: IntVar  # since `previous`, so that no load is needed
    clashes: IntVar  # with the slots of the step before
    previous: int | None  # the latest step that may use the same table

    @property
    def slot(self) -> LinearExpr:
        return self.position * self.table.slots


@dataclass(frozen=True)
class Variables:
    problem: Problem
    chosen: Mapping[int, IntVar]  # by option
    starting: list[list[int]]  # by step, the options that have a variable
    ending: list[list[int]]
    covering: list[list[int]]
    homes: Mapping[int, list[IntVar]]  # by value, for those with a choice
    room: list[IntVar]  # by step: bytes that are free
    stock: list[IntVar]  # cycles' worth of later weights in memory at its end
    drawn: list[IntVar]  # cycles' worth that its option takes from the stock
    tables: Mapping[int, TableVariables]

    def total(self, indices: Iterable[int], measure: Callable[[Option], int]) -> LinearExpr:
        """The measure of whichever of these options are chosen."""
        terms = [(self.chosen[i], weight) for i in indices if (weight := measure(self.problem.options[i]))]
        return LinearExpr.weighted_sum([variable for variable, _ in terms], [int(weight) for _, weight in terms])


def make_variables(model: CpModel, problem: Problem, indices: Iterable[int], cap_bytes: int) -> Variables:
    chosen = {index: model.new_bool_var("") for index in indices}
    starting: list[list[int]] = [[] for _ in problem.steps]
    ending: list[list[int]] = [[] for _ in problem.steps]
    covering: list[list[int]] = [[] for _ in problem.steps]
    for index in chosen:
        option = problem.options[index]
        starting[option.first].append(index)
        ending[option.last].append(index)
        for step in option.steps:
            covering[step].append(index)

    most_drawn = [max((problem.options[i].preload_cycles for i in options), default=0) for options in starting]
    most_stock, later = [0] * len(problem.steps), 0
    for step in reversed(range(len(problem.steps))):
        later = 0 if problem.steps[step].is_barrier else later
        most_stock[step] = min(later, problem.transfer_cycles(cap_bytes))
        later += most_drawn[step]

    return Variables(
        problem,
        chosen,
        starting,
        ending,
        covering,
        homes={
            index: [model.new_bool_var("") for _ in value.homes]
            for index, value in enumerate(problem.values)
            if len(value.homes) > 1
        },
        room=[model.new_int_var(0, cap_bytes, "") for _ in problem.steps],
        stock=[model.new_int_var(0, most, "") for most in most_stock],
        drawn=[model.new_int_var(0, most if step else 0, "") for step, most in enumerate(most_drawn)],
        tables=_table_variables(model, problem),
    )


def _table_variables(model: CpModel, problem: Problem) -> dict[int, TableVariables]:
    found = {}
    latest: dict[Table, int] = {}
    for index, step in enumerate(problem.steps):
        if step.is_barrier:
            latest.clear()
        if table := step.table:
            position = model.new_int_var(0, problem.table_slots // table.slots - 1, "")
            used, kept, clashes = (model.new_bool_var("") for _ in range(3))
            found[index] = TableVariables(table, position, used, kept, clashes, latest.get(table))
            latest[table] = index
    return found
