"""The objective: the options' own cycles, waits for weights that could not be prefetched, and table loads."""

from collections.abc import Mapping
from typing import NamedTuple

from ethos_cp.plan.problem import Option, Problem
from ethos_cp.plan.solution import Selection, TableUse


class Stock(NamedTuple):
    """The state of prefetching between two options."""

    cycles: int = 0  # worth of later options' weights that can already be in memory
    room_bytes: int = 0  # that the option before left free
    earlier_room_bytes: int = 0  # at the step before the latest
    fresh_cycles: int = 0  # for which the option before was idle


def advance(problem: Problem, stock: Stock, option: Option, room_bytes: int) -> tuple[int, Stock]:
    """The cycles that `option` waits for its preloads, and the stock that it leaves."""
    if problem.steps[option.first].is_barrier:
        return 0, Stock()
    # A buffer is allocated whole, so it can be filled only in steps at which all of it fits.
    first_bytes = sum(option.preloads[:1])
    used = min(stock.cycles, option.preload_cycles) if first_bytes <= stock.room_bytes else 0
    used = used if first_bytes <= stock.earlier_room_bytes else min(used, stock.fresh_cycles)
    left = min(stock.cycles - used + option.idle_cycles, problem.transfer_cycles(room_bytes))
    earlier_room_bytes = room_bytes if option.first < option.last else stock.room_bytes
    return option.preload_cycles - used, Stock(left, room_bytes, earlier_room_bytes, option.idle_cycles)


def memory_bytes(problem: Problem, selection: Selection) -> list[int]:
    """What the budget counts at each turn."""
    extra = [0] * len(problem.steps)
    for value, home in zip(problem.values, selection.homes, strict=True):
        if home:
            for step in range(value.first, value.last + 1):
                extra[step] += value.extra_bytes(home)
    return [
        option.memory_bytes
        + extra[option.first]
        - sum(problem.values[v].extra_bytes(h) for v, h in option.homes if problem.values[v].first <= option.first)
        for option in (problem.options[index] for index in selection.options)
    ]


def waits(problem: Problem, selection: Selection, cap_bytes: int) -> list[int]:
    """The cycles for which each turn waits for weights."""
    stock, found = Stock(), []
    for index, used in zip(selection.options, memory_bytes(problem, selection), strict=True):
        wait, stock = advance(problem, stock, problem.options[index], cap_bytes - used)
        found.append(wait)
    return found


def table_cycles(problem: Problem, tables: Mapping[int, TableUse]) -> int:
    total = 0
    for step, use in tables.items():
        table, before = problem.steps[step].table, problem.steps[step - 1].table
        if table and use.loads:
            total += table.load_cycles
            if before and (busy := tables.get(step - 1)):
                clash = use.slot < busy.slot + before.slots and busy.slot < use.slot + table.slots
                total += problem.table_clash_cycles * clash
    return total


def total_cycles(problem: Problem, selection: Selection, cap_bytes: int) -> int:
    own = sum(problem.options[index].cycles for index in selection.options)
    return own + sum(waits(problem, selection, cap_bytes)) + table_cycles(problem, selection.tables)


def flash_bytes(problem: Problem, selection: Selection) -> int:
    return sum(problem.options[index].flash_bytes for index in selection.options)
