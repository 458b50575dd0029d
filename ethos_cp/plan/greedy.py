"""Selects options without a solver: one pass from the first step to the last that keeps a few partial plans."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ethos_cp.plan import cost
from ethos_cp.plan.bounds import UNREACHED
from ethos_cp.plan.luts import assign_tables
from ethos_cp.plan.problem import Limits, Problem
from ethos_cp.plan.solution import Selection

BEAM_WIDTH = 8
FLASH_PRICES = (0, 1, 4, 16, 64, 1024, 1 << 20)  # cycles a byte, tried in turn until a flash limit is kept


class _Partial(NamedTuple):
    cycles: int
    stock: cost.Stock
    homes: tuple[tuple[int, int], ...]  # of the live values that are not in their first home
    option: int
    before: _Partial | None


def select(problem: Problem, limits: Limits, step_caps: Sequence[int] | None = None) -> Selection | None:
    """`step_caps` holds single steps to less memory than the limit."""
    for price in FLASH_PRICES:
        selection = _search(problem, limits.memory_bytes, step_caps, price)
        if not selection or limits.flash_bytes is None or cost.flash_bytes(problem, selection) <= limits.flash_bytes:
            return selection
    return None


def estimate(problem: Problem, cap_bytes: int) -> int:
    """The cycles of the selection for a cap, whether or not it can be placed."""
    selection = select(problem, Limits(cap_bytes))
    return cost.total_cycles(problem, selection, cap_bytes) if selection else UNREACHED


def _search(problem: Problem, cap_bytes: int, step_caps: Sequence[int] | None, flash_price: int) -> Selection | None:
    values = problem.values
    arrived: list[list[_Partial]] = [[] for _ in range(len(problem.steps) + 1)]
    arrived[0].append(_Partial(0, cost.Stock(), (), -1, None))
    for step, indices in enumerate(problem.starting_at):
        by_homes: dict[tuple[tuple[int, int], ...], list[_Partial]] = {}
        for partial in _survivors(arrived[step]):
            by_homes.setdefault(partial.homes, []).append(partial)
        arrived[step] = []
        table = problem.steps[step].table
        for index in indices:
            option = problem.options[index]
            limit = min(step_caps[step : option.last + 1]) if step_caps else cap_bytes
            if option.memory_bytes > limit:
                continue
            own = option.cycles + flash_price * option.flash_bytes
            own += table.load_cycles if table and option.uses_table else 0
            wanted = dict(option.homes)
            inherited = {(v, home) for v, home in option.homes if home and values[v].first < step}
            handed_on = [(v, home) for v, home in option.homes if home and values[v].last > option.last]
            for homes, partials in by_homes.items():
                if {pair for pair in homes if pair[0] in wanted} != inherited:
                    continue
                untouched = [pair for pair in homes if pair[0] not in wanted]
                used = option.memory_bytes + sum(values[v].extra_bytes(home) for v, home in untouched)
                if used > limit:
                    continue
                after = tuple(sorted(untouched + handed_on))
                for partial in partials:
                    wait, stock = cost.advance(problem, partial.stock, option, cap_bytes - used)
                    arrived[option.last + 1].append(_Partial(partial.cycles + own + wait, stock, after, index, partial))
    return _unwind(problem, min(arrived[-1], key=lambda partial: partial.cycles)) if arrived[-1] else None


def _survivors(partials: list[_Partial]) -> list[_Partial]:
    """The best few, and always one with every value in its first home: that one can be finished if any can."""
    partials.sort(key=lambda partial: (partial.cycles - partial.stock.cycles // 2, -partial.stock.room_bytes))
    kept: list[_Partial] = []
    for partial in partials:
        rivals = [other for other in kept if other.homes == partial.homes]
        if len(rivals) < BEAM_WIDTH // 2 and not any(_beats(other, partial) for other in rivals):
            kept.append(partial)
            if len(kept) == BEAM_WIDTH:
                break
    plain = [partial for partial in partials if not partial.homes]
    return kept + ([min(plain, key=lambda partial: partial.cycles)] if plain else [])


def _beats(one: _Partial, other: _Partial) -> bool:
    return one.cycles + max(0, other.stock.cycles - one.stock.cycles) <= other.cycles


def _unwind(problem: Problem, partial: _Partial) -> Selection:
    options = []
    while partial.before:
        options.append(partial.option)
        partial = partial.before
    options.reverse()
    homes = dict(pair for index in options for pair in problem.options[index].homes)
    return Selection(
        tuple(options), tuple(homes.get(v, 0) for v in range(len(problem.values))), assign_tables(problem, options)
    )
