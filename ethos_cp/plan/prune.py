"""Drops options that others beat."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from ethos_cp.plan.problem import Option

LEVELS = 32


def _kinds(options: Sequence[Option]) -> Iterable[list[int]]:
    """Groups of options that their neighbours cannot tell apart."""
    kinds: dict[object, list[int]] = defaultdict(list)
    for index, o in enumerate(options):
        kinds[o.first, o.last, o.homes, o.overlap is None, o.uses_table, o.wipes_tables].append(index)
    return kinds.values()


def fastest_within(options: Sequence[Option], caps: Sequence[int]) -> list[int]:
    """Of each kind of option, the fastest within each cap."""
    return sorted(
        {
            min(fitting, key=lambda index: options[index].cycles + options[index].preload_cycles)
            for indices in _kinds(options)
            for cap_bytes in caps
            if (fitting := [index for index in indices if options[index].memory_bytes <= cap_bytes])
        }
    )


def unbeaten(options: Sequence[Option]) -> list[int]:
    """The options than which no other of the same kind is as small and as fast, with prefetch and without."""
    kept: list[int] = []
    for indices in _kinds(options):
        front: list[Option] = []
        for index in sorted(indices, key=lambda i: (options[i].memory_bytes, options[i].cycles)):
            if not any(_beats(rival, options[index]) for rival in front):
                front.append(options[index])
                kept.append(index)
    return sorted(kept)


def _beats(one: Option, other: Option) -> bool:
    """Idle time that comes only from being slower is no gain, so the bus counts by its busy time."""
    busy, other_busy = (o.cycles - o.idle_cycles + o.preload_cycles for o in (one, other))
    return (
        one.cycles <= other.cycles
        and one.cycles + one.preload_cycles <= other.cycles + other.preload_cycles
        and busy <= other_busy + other.cycles - one.cycles + other.cycles // 100
    )


def needed_cascades(options: Sequence[Option], step_count: int, least_bytes: int) -> list[int]:
    """Drops each option of several steps if shorter ones cover those steps as fast in as little memory.

    Memory below `least_bytes` is free, since some other step needs that much anyway.
    """
    top_bytes = max(least_bytes + 1, *(option.memory_bytes for option in options))
    levels = np.geomspace(max(least_bytes, 1), top_bytes, LEVELS).round()
    sizes = [max(option.memory_bytes, levels[0]) for option in options]
    fits_from, rivals_up_to = levels.searchsorted(sizes).tolist(), (levels.searchsorted(sizes, "right") - 1).tolist()
    by_span: list[dict[int, list[int]]] = [defaultdict(list) for _ in range(step_count)]
    for index, option in enumerate(options):
        by_span[option.last][option.first].append(index)

    longest = max(option.last - option.first for option in options) + 1
    # For paths that end at each recent step: [steps covered - 1, level, (with prefetch, without)].
    paths: dict[int, np.ndarray] = {}
    kept = []
    for last, spans in enumerate(by_span):
        best = np.full((longest, LEVELS, 2), np.inf)
        for first in sorted(spans, reverse=True):
            length, direct = last - first, np.full((LEVELS, 2), np.inf)
            rivals = best[length].tolist()
            for index in spans[first]:
                option = options[index]
                cycles = option.cycles, option.cycles + option.preload_cycles
                rival = rivals[rivals_up_to[index]]
                if not length or cycles[0] < rival[0] or cycles[1] < rival[1]:
                    kept.append(index)
                    if not any(home for _, home in option.homes):
                        direct[fits_from[index] :] = np.minimum(direct[fits_from[index] :], cycles)
            best[length] = np.minimum(best[length], direct)
            if first:
                best[length + 1 :] = np.minimum(best[length + 1 :], paths[first - 1][: longest - length - 1] + direct)
        paths[last] = best
        paths.pop(last - longest, None)
    return sorted(kept)
