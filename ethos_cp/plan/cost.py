"""The objective: the modes' own cycles, waits for weights that could not be prefetched, and table loads."""

from collections.abc import Mapping
from typing import NamedTuple

from ethos_cp.plan.problem import Mode, Problem
from ethos_cp.plan.solution import LutUse, Selection


class PrefetchState(NamedTuple):
    """The state of prefetching between two modes."""

    prefetched_cycles: int = 0  # worth of later modes' weights that can already be in memory
    free_bytes: int = 0  # that the mode before left free
    earlier_free_bytes: int = 0  # at the step before the latest
    fresh_cycles: int = 0  # for which the mode before was idle


def advance(problem: Problem, prefetch: PrefetchState, mode: Mode, free_bytes: int) -> tuple[int, PrefetchState]:
    """The cycles that `mode` waits for its preloads, and the state that it leaves."""
    if problem.steps[mode.first].is_barrier:
        return 0, PrefetchState()
    # A buffer is allocated whole, so it can be filled only in steps at which all of it fits.
    first_bytes = sum(mode.preloads[:1])
    hidden = min(prefetch.prefetched_cycles, mode.preload_cycles) if first_bytes <= prefetch.free_bytes else 0
    hidden = hidden if first_bytes <= prefetch.earlier_free_bytes else min(hidden, prefetch.fresh_cycles)
    left = min(prefetch.prefetched_cycles - hidden + mode.idle_cycles, problem.transfer_cycles(free_bytes))
    earlier_free_bytes = free_bytes if mode.first < mode.last else prefetch.free_bytes
    return mode.preload_cycles - hidden, PrefetchState(left, free_bytes, earlier_free_bytes, mode.idle_cycles)


def memory_bytes(problem: Problem, selection: Selection) -> list[int]:
    """What the budget counts at each turn."""
    extra = [0] * len(problem.steps)
    for value, storage in zip(problem.values, selection.storages, strict=True):
        if storage:
            for step in range(value.first, value.last + 1):
                extra[step] += value.extra_bytes(storage)
    found = []
    for mode in (problem.modes[index] for index in selection.modes):
        touched = ((problem.values[index], storage) for index, storage in mode.storages)
        counted_bytes = sum(value.extra_bytes(storage) for value, storage in touched if value.first <= mode.first)
        found.append(mode.memory_bytes + extra[mode.first] - counted_bytes)
    return found


def waits(problem: Problem, selection: Selection, cap_bytes: int) -> list[int]:
    """The cycles for which each turn waits for weights."""
    prefetch, found = PrefetchState(), []
    for index, used in zip(selection.modes, memory_bytes(problem, selection), strict=True):
        wait, prefetch = advance(problem, prefetch, problem.modes[index], cap_bytes - used)
        found.append(wait)
    return found


def lut_cycles(problem: Problem, luts: Mapping[int, LutUse]) -> int:
    total = 0
    for step, use in luts.items():
        lut, before = problem.steps[step].lut, problem.steps[step - 1].lut
        if lut and use.loads:
            total += lut.load_cycles
            if before and (busy := luts.get(step - 1)):
                clash = use.slot < busy.slot + before.slots and busy.slot < use.slot + lut.slots
                total += problem.lut_clash_cycles * clash
    return total


def total_cycles(problem: Problem, selection: Selection, cap_bytes: int) -> int:
    own = sum(problem.modes[index].cycles for index in selection.modes)
    return own + sum(waits(problem, selection, cap_bytes)) + lut_cycles(problem, selection.luts)


def flash_bytes(problem: Problem, selection: Selection) -> int:
    return sum(problem.modes[index].flash_bytes for index in selection.modes)
