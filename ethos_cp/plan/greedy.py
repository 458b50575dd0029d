"""Selects modes without a solver: one pass from the first step to the last that keeps a few partial plans."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ethos_cp.plan import cost
from ethos_cp.plan.bounds import UNREACHED
from ethos_cp.plan.luts import assign_luts
from ethos_cp.plan.problem import Limits, Problem
from ethos_cp.plan.solution import Selection

BEAM_WIDTH = 8
FLASH_PRICES = (0, 1, 4, 16, 64, 1024, 1 << 20)  # cycles a byte, tried in turn until a flash limit is kept


class _Partial(NamedTuple):
    cycles: int
    prefetch: cost.PrefetchState
    storages: tuple[tuple[int, int], ...]  # of the live values that are not in their first storage
    mode: int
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
    arrived[0].append(_Partial(0, cost.PrefetchState(), (), -1, None))
    for step, indices in enumerate(problem.starting_at):
        by_storages: dict[tuple[tuple[int, int], ...], list[_Partial]] = {}
        for partial in _survivors(arrived[step]):
            by_storages.setdefault(partial.storages, []).append(partial)
        arrived[step] = []
        for index in indices:
            mode = problem.modes[index]
            limit = min(step_caps[step : mode.last + 1]) if step_caps else cap_bytes
            if mode.memory_bytes > limit:
                continue
            own = mode.cycles + flash_price * mode.flash_bytes
            own += lut.load_cycles if mode.uses_lut and (lut := problem.steps[mode.lut_step].lut) else 0
            wanted = dict(mode.storages)
            inherited = {(v, storage) for v, storage in mode.storages if storage and values[v].first < step}
            handed_on = [(v, storage) for v, storage in mode.storages if storage and values[v].last > mode.last]
            for storages, partials in by_storages.items():
                if {pair for pair in storages if pair[0] in wanted} != inherited:
                    continue
                untouched = [pair for pair in storages if pair[0] not in wanted]
                used = mode.memory_bytes + sum(values[v].extra_bytes(storage) for v, storage in untouched)
                if used > limit:
                    continue
                after = tuple(sorted(untouched + handed_on))
                for partial in partials:
                    wait, prefetch = cost.advance(problem, partial.prefetch, mode, cap_bytes - used)
                    arrived[mode.last + 1].append(
                        _Partial(partial.cycles + own + wait, prefetch, after, index, partial)
                    )
    return _unwind(problem, min(arrived[-1], key=lambda partial: partial.cycles)) if arrived[-1] else None


def _survivors(partials: list[_Partial]) -> list[_Partial]:
    """The best few, and always one with every value in its first storage: that one can be finished if any can."""
    partials.sort(key=_promise)
    kept: list[_Partial] = []
    for partial in partials:
        rivals = [other for other in kept if other.storages == partial.storages]
        if len(rivals) < BEAM_WIDTH // 2 and not any(_beats(other, partial) for other in rivals):
            kept.append(partial)
            if len(kept) == BEAM_WIDTH:
                break
    plain = [partial for partial in partials if not partial.storages]
    return kept + ([min(plain, key=lambda partial: partial.cycles)] if plain else [])


def _promise(partial: _Partial) -> tuple[int, int]:
    """Least is best. Half of what is prefetched is taken to pay off."""
    return partial.cycles - partial.prefetch.prefetched_cycles // 2, -partial.prefetch.free_bytes


def _beats(one: _Partial, other: _Partial) -> bool:
    return one.cycles + max(0, other.prefetch.prefetched_cycles - one.prefetch.prefetched_cycles) <= other.cycles


def _unwind(problem: Problem, partial: _Partial) -> Selection:
    modes = []
    while partial.before:
        modes.append(partial.mode)
        partial = partial.before
    modes.reverse()
    storages = dict(pair for index in modes for pair in problem.modes[index].storages)
    return Selection(
        tuple(modes), tuple(storages.get(v, 0) for v in range(len(problem.values))), assign_luts(problem, modes)
    )
