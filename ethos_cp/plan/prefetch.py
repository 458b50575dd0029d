"""Turns the objective's stock of prefetched bytes into addresses and starting turns for whole buffers."""

from collections.abc import Mapping

from ethos_cp.plan import cost
from ethos_cp.plan.packing import Addresses, free_ranges
from ethos_cp.plan.problem import Problem
from ethos_cp.plan.solution import Box, BoxId, Selection

# Transfers are planned as if only this share of the idle time were there, since the costs are estimates.
TRUSTED_SHARE = 0.85


def wanted_starts(problem: Problem, selection: Selection, cap_bytes: int) -> dict[BoxId, int]:
    """The latest turn at which each preload can start without a wait that the objective did not count."""
    options = [problem.options[index] for index in selection.options]
    waits = cost.waits(problem, selection, cap_bytes)
    idle = [option.idle_cycles * TRUSTED_SHARE for option in options]
    starts, host = {}, len(options)
    for turn, option in reversed(list(enumerate(options))):
        waiting = float(waits[turn])
        host = min(host, turn - 1)
        for part, size in reversed(list(enumerate(option.preloads))):
            needed = option.preload_cycles * size / sum(option.preloads)
            needed, waiting = max(0.0, needed - waiting), max(0.0, waiting - needed)
            start = turn
            while needed > 0 and host >= 0 and not problem.steps[options[host].first].is_barrier:
                moved = min(needed, idle[host])
                needed, idle[host], start = needed - moved, idle[host] - moved, host
                host -= needed > 0
            starts[BoxId("preload", turn, part)] = start
    return starts


def extend_preloads(
    boxes: Mapping[BoxId, Box],
    addresses: Mapping[BoxId, int],
    starts: Mapping[BoxId, int],
    earliest: list[int],
    cap_bytes: int,
) -> tuple[dict[BoxId, Box], Addresses]:
    """Moves each preload to where it can start soonest. Its present address always serves, so this cannot fail.

    `earliest` gives, for each turn, the first turn after the latest barrier.
    """
    boxes, addresses = dict(boxes), dict(addresses)
    live: list[set[BoxId]] = [set() for _ in earliest]
    for key, box in boxes.items():
        for turn in range(box.first, box.last + 1):
            live[turn].add(key)

    def stretch(key: BoxId, start: int, may_move: bool) -> None:
        box, barred = boxes[key], set[tuple[int, int]]()
        if not may_move:
            barred = {(-1, addresses[key]), (addresses[key], cap_bytes)}
        for turn in range(box.last if may_move else box.first - 1, start - 1, -1):
            others = live[turn] - {key}
            barred |= {(addresses[k] - box.size_bytes, addresses[k] + boxes[k].size_bytes) for k in others}
            if not (ranges := free_ranges(barred, cap_bytes - box.size_bytes)):
                return
            # The tightest gap, so that large ones stay whole.
            low, high = min(ranges, key=lambda gap: gap[1] - gap[0])
            addresses[key] = high if cap_bytes - box.size_bytes - high <= low else low
            boxes[key] = box._replace(first=turn)
            live[turn].add(key)

    # Later buffers first for the addresses: they outlive the others, so they belong at the bottom of the pile.
    for key in sorted(starts, reverse=True):
        if starts[key] < boxes[key].last:
            stretch(key, starts[key], may_move=True)
    for key in sorted(starts):
        stretch(key, max(earliest[boxes[key].last], min(starts[key], boxes[key].last) - 2), may_move=False)
    return boxes, addresses
