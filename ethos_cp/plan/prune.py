"""Drops modes that others beat."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from ethos_cp.plan.problem import Mode

LEVELS = 32


def _kinds(modes: Sequence[Mode]) -> Iterable[list[int]]:
    """Groups of modes that their neighbours cannot tell apart."""
    kinds: dict[object, list[int]] = defaultdict(list)
    for index, m in enumerate(modes):
        kinds[m.first, m.last, m.storages, m.overlap is None, m.uses_lut, m.wipes_luts].append(index)
    return kinds.values()


def fastest_within(modes: Sequence[Mode], caps: Sequence[int]) -> list[int]:
    """Of each kind of mode, the fastest within each cap."""
    return sorted(
        {
            min(fitting, key=lambda index: modes[index].cycles + modes[index].preload_cycles)
            for indices in _kinds(modes)
            for cap_bytes in caps
            if (fitting := [index for index in indices if modes[index].memory_bytes <= cap_bytes])
        }
    )


def unbeaten(modes: Sequence[Mode]) -> list[int]:
    """The modes than which no other of the same kind is as small and as fast, with prefetch and without."""
    kept: list[int] = []
    for indices in _kinds(modes):
        front: list[Mode] = []
        for index in sorted(indices, key=lambda i: (modes[i].memory_bytes, modes[i].cycles)):
            if not any(_beats(rival, modes[index]) for rival in front):
                front.append(modes[index])
                kept.append(index)
    return sorted(kept)


def _beats(one: Mode, other: Mode) -> bool:
    """Idle time that comes only from being slower is no gain, so the bus counts by its busy time."""
    busy, other_busy = (m.cycles - m.idle_cycles + m.preload_cycles for m in (one, other))
    return (
        one.cycles <= other.cycles
        and one.cycles + one.preload_cycles <= other.cycles + other.preload_cycles
        and busy <= other_busy + other.cycles - one.cycles + other.cycles // 100
    )


def needed_cascades(modes: Sequence[Mode], step_count: int, least_bytes: int) -> list[int]:
    """Drops each mode of several steps if shorter ones cover those steps as fast in as little memory.

    Memory below `least_bytes` is free, since some other step needs that much anyway.
    """
    top_bytes = max(least_bytes + 1, *(mode.memory_bytes for mode in modes))
    levels = np.geomspace(max(least_bytes, 1), top_bytes, LEVELS).round()
    sizes = [max(mode.memory_bytes, levels[0]) for mode in modes]
    fits_from, rivals_up_to = levels.searchsorted(sizes).tolist(), (levels.searchsorted(sizes, "right") - 1).tolist()
    by_span: list[dict[int, list[int]]] = [defaultdict(list) for _ in range(step_count)]
    for index, mode in enumerate(modes):
        by_span[mode.last][mode.first].append(index)

    longest = max(mode.last - mode.first for mode in modes) + 1
    # For paths that end at each recent step: [steps covered - 1, level, (with prefetch, without)].
    paths: dict[int, np.ndarray] = {}
    kept = []
    for last, spans in enumerate(by_span):
        best = np.full((longest, LEVELS, 2), np.inf)
        for first in sorted(spans, reverse=True):
            length, direct = last - first, np.full((LEVELS, 2), np.inf)
            rivals = best[length].tolist()
            for index in spans[first]:
                mode = modes[index]
                cycles = mode.cycles, mode.cycles + mode.preload_cycles
                rival = rivals[rivals_up_to[index]]
                if not length or cycles[0] < rival[0] or cycles[1] < rival[1]:
                    kept.append(index)
                    if not any(storage for _, storage in mode.storages):
                        direct[fits_from[index] :] = np.minimum(direct[fits_from[index] :], cycles)
            best[length] = np.minimum(best[length], direct)
            if first:
                best[length + 1 :] = np.minimum(best[length + 1 :], paths[first - 1][: longest - length - 1] + direct)
        paths[last] = best
        paths.pop(last - longest, None)
    return sorted(kept)
