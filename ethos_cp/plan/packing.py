"""The boxes that a selection needs, and heuristics that give them addresses."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ethos_cp.plan.problem import Problem, StorageChoice
from ethos_cp.plan.solution import Box, BoxId, Selection

Addresses = dict[BoxId, int]
UNBOUNDED_BYTES = 1 << 40
MOST_WORK = 100_000  # rivals that one search looks at, beyond a first pass
MOST_PROMOTIONS = 12


class Distance(NamedTuple):
    """A box must start at least `below` bytes under its rival or `above` bytes over it, or level with it if allowed."""

    below: int
    above: int
    level: bool = False


@dataclass(frozen=True)
class Packing:
    boxes: Mapping[BoxId, Box]
    overlaps: Mapping[tuple[BoxId, BoxId], Distance]  # by (target, source)

    @cached_property
    def rivals(self) -> Mapping[BoxId, Mapping[BoxId, Distance]]:
        """For each box, those in its memory that are live with it."""
        rivals: dict[BoxId, dict[BoxId, Distance]] = {key: {} for key in self.boxes}
        live: list[BoxId] = []
        for key, box in sorted(self.boxes.items(), key=lambda item: item[1].first):
            live = [other for other in live if self.boxes[other].last >= box.first]
            for other in live:
                if self.boxes[other].spilled == box.spilled:
                    rivals[key][other] = Distance(box.size_bytes, self.boxes[other].size_bytes)
                    rivals[other][key] = Distance(self.boxes[other].size_bytes, box.size_bytes)
            live.append(key)
        for (target, source), distance in self.overlaps.items():
            if source in rivals.get(target, ()):
                rivals[target][source] = distance
                rivals[source][target] = Distance(distance.above, distance.below, distance.level)
        return rivals

    @cached_property
    def pairs(self) -> int:
        return sum(map(len, self.rivals.values())) // 2

    def tries_within(self, work: int) -> int:
        """How many times a box can be placed for so much work."""
        return work * len(self.boxes) // (2 * self.pairs + 1)

    def within(self, first: int, last: int) -> Packing:
        """Only the boxes that are live in these turns."""
        boxes = {key: box for key, box in self.boxes.items() if box.first <= last and box.last >= first}
        return Packing(boxes, self.overlaps)

    def height_bytes(self, addresses: Mapping[BoxId, int]) -> int:
        return max((addresses[key] + box.size_bytes for key, box in self.boxes.items()), default=0)

    def gaps(self, key: BoxId, placed: Mapping[BoxId, int], cap_bytes: int) -> list[tuple[int, int]]:
        """The ranges of addresses, inclusive and in order, at which the box clears all that is placed."""
        near = [(placed[other], distance) for other, distance in self.rivals[key].items() if other in placed]
        barred = [(at - d.below, at + d.above) for at, d in near if not d.level]
        for at, distance in near:
            if distance.level:
                barred += [(at - distance.below, at), (at, at + distance.above)]
        return free_ranges(barred, cap_bytes - self.boxes[key].size_bytes)


def free_ranges(barred: Iterable[tuple[int, int]], highest: int) -> list[tuple[int, int]]:
    """What is left of 0..highest, inclusive, without the open intervals."""
    found, start = [], 0
    for low, high in sorted(barred):
        if start > highest:
            break
        if start <= low < high:
            found.append((start, min(low, highest)))
        if start < high > low:
            start = high
    return found + ([(start, highest)] if start <= highest else [])


def packing_of(problem: Problem, selection: Selection, spilled: bool = False) -> Packing:
    """The boxes of one memory. Preloads live for their own turn alone, which is all that they must."""
    modes = [problem.modes[index] for index in selection.modes]
    turn_of = [turn for turn, mode in enumerate(modes) for _ in mode.steps]
    rings = dict(ring for mode in modes for ring in mode.rings)
    boxes = {}
    for index, (value, choice) in enumerate(zip(problem.values, selection.storages, strict=True)):
        storage = value.storages[choice]
        if index in rings:
            storage = StorageChoice(rings[index])
        boxes[BoxId("value", index)] = Box(
            storage.size_bytes, turn_of[value.first], turn_of[value.last], storage.spilled
        )
    overlaps = {}
    for turn, mode in enumerate(modes):
        boxes |= {BoxId("preload", turn, part): Box(size, turn, turn) for part, size in enumerate(mode.preloads)}
        boxes |= {BoxId("scratch", turn, part): Box(size, turn, turn) for part, size in enumerate(mode.scratch)}
        if overlap := mode.overlap:
            pair = BoxId("value", overlap.target), BoxId("value", overlap.source)
            overlaps[pair] = Distance(overlap.below_bytes, overlap.above_bytes, overlap.in_place)
    return Packing({key: box for key, box in boxes.items() if box.spilled == spilled}, overlaps)


_ORDERS: tuple[Callable[[Box], tuple[int, ...]], ...] = (
    lambda box: (box.first == box.last, -box.size_bytes, box.first),
    lambda box: (-box.size_bytes, box.first),
    lambda box: (box.first - box.last, -box.size_bytes),
    lambda box: (box.first, -box.last, -box.size_bytes),
)


def first_fit(packing: Packing, order: Callable[[Box], tuple[int, ...]]) -> Addresses:
    placed: Addresses = {}
    for key in sorted(packing.boxes, key=lambda key: order(packing.boxes[key])):
        placed[key] = packing.gaps(key, placed, UNBOUNDED_BYTES)[0][0]
    return placed


def best_first_fit(packing: Packing, enough_bytes: int = 0) -> Addresses:
    found = []
    for order in _ORDERS:
        found.append(first_fit(packing, order))
        if packing.height_bytes(found[-1]) <= enough_bytes:
            break
    return min(found, key=packing.height_bytes)


def by_promotion(packing: Packing, cap_bytes: int) -> Addresses | None:
    """Largest first, again and again, with the boxes that ended above the cap counted as larger each time."""
    weights = {key: box.size_bytes * (1 if box.first == box.last else 2) for key, box in packing.boxes.items()}
    for _ in range(min(MOST_PROMOTIONS, 2 + MOST_WORK // (packing.pairs + 1))):
        placed: Addresses = {}
        for key in sorted(weights, key=lambda key: -weights[key]):
            placed[key] = packing.gaps(key, placed, UNBOUNDED_BYTES)[0][0]
        if not (over := [key for key, box in packing.boxes.items() if placed[key] + box.size_bytes > cap_bytes]):
            return placed
        for key in over:
            heavier = (weights[other] for other in packing.rivals[key] if weights[other] >= weights[key])
            weights[key] = max(2 * weights[key], min(heavier, default=0) + 1)
    return None


def any_fit(packing: Packing, cap_bytes: int) -> Addresses | None:
    """A quick try, for when failing is no harm."""
    for order in _ORDERS:
        if packing.height_bytes(addresses := first_fit(packing, order)) <= cap_bytes:
            return addresses
    found = from_both_ends(packing, cap_bytes, tries_per_box=4)
    return None if isinstance(found, Stuck) else found


def in_running_order(packing: Packing) -> Addresses:
    return first_fit(packing, _ORDERS[-1])


class Stuck(NamedTuple):
    turn: int  # at which a search found no address


def from_both_ends(packing: Packing, cap_bytes: int, tries_per_box: int = 40) -> Addresses | Stuck:
    """Pushes each box to the nearer end of the memory, as chains of overlaps need. Tries time in both directions."""
    boxes = packing.boxes
    tries = len(boxes) + 1 + min((tries_per_box - 1) * len(boxes), packing.tries_within(MOST_WORK))
    by_birth = sorted(boxes, key=lambda key: (boxes[key].first, -boxes[key].last, -boxes[key].size_bytes))
    forwards = _backtrack(packing, by_birth, cap_bytes, tries)
    if not isinstance(forwards, Stuck):
        return forwards
    by_death = sorted(boxes, key=lambda key: (-boxes[key].last, boxes[key].first, -boxes[key].size_bytes))
    backwards = _backtrack(packing, by_death, cap_bytes, tries)
    return forwards if isinstance(backwards, Stuck) else backwards


def _backtrack(packing: Packing, order: Sequence[BoxId], cap_bytes: int, tries: int) -> Addresses | Stuck:
    """Depth-first search that jumps back to the latest box to blame for a dead end."""
    depth_of = {key: depth for depth, key in enumerate(order)}
    placed: Addresses = {}
    untried: list[list[int]] = []
    blamed: list[set[int]] = []
    deepest = 0
    for _ in range(tries):
        depth = len(placed)
        if depth == len(order):
            return placed
        key, deepest = order[depth], max(deepest, depth)
        if depth == len(untried):
            highest = cap_bytes - packing.boxes[key].size_bytes
            ends = {end for gap in packing.gaps(key, placed, cap_bytes) for end in gap}
            untried.append(sorted(ends, key=lambda at: (min(at, highest - at), at), reverse=True))
            blamed.append({depth_of[other] for other in packing.rivals[key] if other in placed})
        if untried[depth]:
            placed[key] = untried[depth].pop()
        elif blamed[depth]:
            back = max(blamed[depth])
            blamed[back] |= blamed[depth] - {back}
            del untried[back + 1 :], blamed[back + 1 :]
            while len(placed) > back:
                placed.popitem()
        else:
            break
    return Stuck(packing.boxes[order[deepest]].first)
