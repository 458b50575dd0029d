"""Turns the objective's prefetched cycles into addresses and starting turns for whole buffers."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from ethos_cp.plan.packing import Addresses, Packing, free_ranges
from ethos_cp.plan.problem import Mode, Problem
from ethos_cp.plan.solution import Box, BoxId

MOST_AHEAD = 96  # buffers; an unrolled loop could otherwise fill the memory with thousands

Gaps = list[tuple[int, int]]


class Style(NamedTuple):
    choose: Callable[[Gaps], int]
    lookahead: int  # how many buffers that find no room may be overtaken by later ones
    courtesy: int  # turns for which it avoids, if it can, the places that coming preloads fall back on


def _highest(gaps: Gaps) -> int:
    return gaps[-1][1]


def _tightest(gaps: Gaps) -> int:
    return min(reversed(gaps), key=lambda gap: gap[1] - gap[0])[1]


STYLES = (Style(_highest, 0, 1), Style(_tightest, 6, 2), Style(_highest, 6, 0), Style(_tightest, 0, 0))


class Prefetched(NamedTuple):
    wait_cycles: int
    boxes: dict[BoxId, Box]
    addresses: Addresses


def allocate(
    problem: Problem, modes: Sequence[Mode], packing: Packing, addresses: Addresses, cap_bytes: int, aim_cycles: int
) -> Prefetched:
    """The fewest waits that a few styles of allocation reach, or the first that reach `aim_cycles`."""
    low = _compacted(packing, addresses, cap_bytes)
    found = []
    for style in STYLES:
        found.append(_allocate(problem, modes, packing, low, cap_bytes, style))
        if found[-1].wait_cycles <= aim_cycles:
            break
    return min(found, key=lambda each: each.wait_cycles)


def placed_waits(modes: Sequence[Mode], boxes: Mapping[BoxId, Box]) -> list[int]:
    """The cycles for which each turn waits, if idle time goes to the earliest preload whose buffer is free by then."""
    opening: list[list[tuple[BoxId, int]]] = [[] for _ in modes]
    for turn, mode in enumerate(modes):
        for part, cycles in enumerate(mode.preload_shares):
            key = BoxId("preload", turn, part)
            opening[boxes[key].first].append((key, cycles))
    left: dict[BoxId, int] = {}
    waits = []
    for turn, mode in enumerate(modes):
        left.update(opening[turn])
        waits.append(sum(left.pop(BoxId("preload", turn, part), 0) for part in range(len(mode.preloads))))
        idle_cycles = mode.idle_cycles
        for key in sorted(left):
            moved = min(idle_cycles, left[key])
            idle_cycles, left[key] = idle_cycles - moved, left[key] - moved
    return waits


def with_head_starts(
    problem: Problem, modes: Sequence[Mode], packing: Packing, waits: Sequence[int], free_bytes: Sequence[int]
) -> Packing:
    """Each preload lives from the latest turn that avoids more than these waits, as far as the free bytes allow."""
    idle = [float(mode.idle_cycles) for mode in modes]
    wanted, host = {}, len(modes)
    for turn, mode in reversed(list(enumerate(modes))):
        waiting, host = float(waits[turn]), min(host, turn - 1)
        for part, size in reversed(list(enumerate(mode.preloads))):
            needed = mode.preload_cycles * size / sum(mode.preloads)
            needed, waiting = max(0.0, needed - waiting), max(0.0, waiting - needed)
            while needed > 0 and host >= 0 and not problem.steps[modes[host].first].is_barrier:
                moved = min(needed, idle[host])
                needed, idle[host], wanted[BoxId("preload", turn, part)] = needed - moved, idle[host] - moved, host
                host -= needed > 0
    boxes, free = dict(packing.boxes), list(free_bytes)
    for key, start in sorted(wanted.items()):
        first, size_bytes = key.owner, boxes[key].size_bytes
        while first > start and free[first - 1] >= size_bytes:
            first -= 1
            free[first] -= size_bytes
        boxes[key] = boxes[key]._replace(first=first)
    return Packing(boxes, packing.overlaps)


def _compacted(packing: Packing, addresses: Addresses, cap_bytes: int) -> Addresses:
    """Weights to the top and feature maps to the bottom, which leaves the free bytes of each turn in one piece."""
    moved = dict(addresses)
    for _ in range(2):
        for key in sorted(moved, key=moved.__getitem__, reverse=True):
            if key.kind == "preload":
                moved[key] = packing.gaps(key, moved, cap_bytes)[-1][1]
        for key in sorted(moved, key=moved.__getitem__):
            if key.kind != "preload":
                moved[key] = packing.gaps(key, moved, cap_bytes)[0][0]
    return moved


def _allocate(
    problem: Problem, modes: Sequence[Mode], packing: Packing, addresses: Addresses, cap_bytes: int, style: Style
) -> Prefetched:
    """Walks through time and spends idle cycles on the next preloads that find room.

    A preload keeps its given address until it finds a better one, so each has a place in its own turn.
    """
    keys = list(packing.boxes)
    sizes = np.array([box.size_bytes for box in packing.boxes.values()], np.int64)
    firsts = np.array([box.first for box in packing.boxes.values()], np.int64)
    lasts = np.array([box.last for box in packing.boxes.values()], np.int64)
    starts = np.array([addresses[key] for key in keys], np.int64)
    queue = deque(row for row, key in sorted(enumerate(keys), key=lambda pair: pair[1]) if key.kind == "preload")
    left = {
        row: modes[keys[row].owner].preload_cycles * sizes[row] / sum(modes[keys[row].owner].preloads) for row in queue
    }
    barriers = deque([*(t for t, mode in enumerate(modes) if problem.steps[mode.first].is_barrier), len(modes)])

    is_preload = np.array([key.kind == "preload" for key in keys])

    def finds_room(row: int, turn: int) -> bool:
        if firsts[row] <= turn:
            return True
        for courtesy in dict.fromkeys((style.courtesy, 0)):
            rivals = (firsts - courtesy * is_preload <= lasts[row]) & (lasts >= turn)
            rivals[row] = False
            barred = zip((starts[rivals] - sizes[row]).tolist(), (starts[rivals] + sizes[rivals]).tolist(), strict=True)
            if gaps := free_ranges(barred, cap_bytes - int(sizes[row])):
                starts[row], firsts[row] = style.choose(gaps), turn
                return True
        return False

    wait_cycles = 0.0
    for turn, mode in enumerate(modes):
        while queue and lasts[queue[0]] == turn:
            wait_cycles += left[queue.popleft()]
        while barriers[0] < turn:
            barriers.popleft()
        idle_cycles, overtaken = float(mode.idle_cycles), 0
        for row in islice(queue, MOST_AHEAD):
            if idle_cycles <= 0 or overtaken > style.lookahead or lasts[row] > barriers[0]:
                break
            if left[row] and finds_room(row, turn):
                moved = min(idle_cycles, left[row])
                idle_cycles, left[row] = idle_cycles - moved, left[row] - moved
            elif left[row]:
                overtaken += 1
    boxes = {key: packing.boxes[key]._replace(first=first) for key, first in zip(keys, firsts.tolist(), strict=True)}
    return Prefetched(round(wait_cycles), boxes, dict(zip(keys, starts.tolist(), strict=True)))
