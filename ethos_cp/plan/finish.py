"""Places a selection without a solver, and completes a placed selection into a plan."""

from collections.abc import Callable
from dataclasses import replace

from ethos_cp.options import Allocator
from ethos_cp.plan import cost, packing
from ethos_cp.plan.packing import UNBOUNDED_BYTES, Addresses, Packing, Stuck
from ethos_cp.plan.prefetch import Prefetched, allocate, placed_waits, with_head_starts
from ethos_cp.plan.problem import Option, Problem
from ethos_cp.plan.solution import Plan, Selection

Placer = Callable[[Packing, int], Addresses | None]

FILLS = (1.0, 0.9, 0.75, 0.5)  # shares of the free bytes that prefetch may take, tried until the boxes pack
SPARES = (1.0, 1.125, 1.4, 2.0)  # multiples of the bytes that are live at once, tried until nothing is lost
NEGLIGIBLE_SHARE = 0.002  # of all cycles


def pack(boxes: Packing, peak_bytes: int, cap_bytes: int, allocator: Allocator) -> Addresses | Stuck:
    """As low as the heuristics manage. `peak_bytes` is the most that is live at once."""
    lowest = packing.in_running_order(boxes) if allocator == "LinearAlloc" else packing.best_first_fit(boxes)
    height_bytes = boxes.height_bytes(lowest)
    if height_bytes <= peak_bytes or (allocator == "LinearAlloc" and height_bytes <= cap_bytes):
        return lowest
    tight = packing.from_both_ends(boxes, peak_bytes)
    if not isinstance(tight, Stuck) or peak_bytes == cap_bytes:
        return tight
    return lowest if height_bytes <= cap_bytes else packing.from_both_ends(boxes, cap_bytes)


def finish(problem: Problem, selection: Selection, addresses: Addresses, cap_bytes: int, placer: Placer) -> Plan:
    """Gives the preloads their head starts, and the spilled values their addresses."""
    far = packing.packing_of(problem, selection, spilled=True)
    found = _Prefetcher(problem, selection, addresses, cap_bytes).best(placer)
    options = [problem.options[index] for index in selection.options]
    unplaced_cycles = sum(placed_waits(options, found.boxes)) - sum(cost.waits(problem, selection, cap_bytes))
    return Plan(
        selection,
        found.boxes | dict(far.boxes),
        found.addresses | packing.best_first_fit(far),
        cost.total_cycles(problem, selection, cap_bytes) + max(0, unplaced_cycles),
    )


def charged(problem: Problem, plan: Plan, cap_bytes: int) -> Problem:
    """Where a preload found no room for its head start, the problem in which none as large there gets one."""
    options = [problem.options[index] for index in plan.selection.options]
    waits = zip(options, placed_waits(options, plan.boxes), cost.waits(problem, plan.selection, cap_bytes), strict=True)
    lost = {(each.first, each.last): (max(each.preloads), real) for each, real, ideal in waits if real > ideal}

    def charge(option: Option) -> Option:
        size_bytes, cycles = lost.get((option.first, option.last), (0, 0))
        cycles = min(cycles, option.preload_cycles) if max(option.preloads, default=0) >= size_bytes else 0
        return option._replace(cycles=option.cycles + cycles, preload_cycles=option.preload_cycles - cycles)

    return replace(problem, options=tuple(map(charge, problem.options)))


class _Prefetcher:
    """Selection treats prefetched weights as a fluid. This finds whole buffers that lose little against it."""

    def __init__(self, problem: Problem, selection: Selection, addresses: Addresses, cap_bytes: int) -> None:
        self.problem, self.addresses, self.cap_bytes = problem, addresses, cap_bytes
        self.options = [problem.options[index] for index in selection.options]
        self.boxes = packing.packing_of(problem, selection)
        self.waits = cost.waits(problem, selection, cap_bytes)
        self.used = cost.memory_bytes(problem, selection)
        self.aim_cycles = sum(self.waits) + round(NEGLIGIBLE_SHARE * sum(option.cycles for option in self.options))

    def best(self, placer: Placer) -> Prefetched:
        """Tries a little memory first, in steps that do not depend on the cap, so that a larger cap changes nothing."""
        unbounded = [UNBOUNDED_BYTES] * len(self.used)
        live = list(self.used)
        for key, box in with_head_starts(self.problem, self.options, self.boxes, self.waits, unbounded).boxes.items():
            for turn in range(box.first, box.last) if key.kind == "preload" else ():
                live[turn] += box.size_bytes
        unit, least_bytes = self.problem.alignment_bytes, self.boxes.height_bytes(self.addresses)
        rooms = {max(least_bytes, round(max(live) * spare) // unit * unit) for spare in SPARES}
        found = []
        for room_bytes in sorted({min(room, self.cap_bytes) for room in rooms}):
            found.append(self._around(self.boxes, self.addresses, room_bytes))
            if found[-1].wait_cycles <= self.aim_cycles:
                return found[-1]
        return min(*found, self._repacked(room_bytes, placer) or found[-1], key=lambda each: each.wait_cycles)

    def _around(self, boxes: Packing, addresses: Addresses, room_bytes: int) -> Prefetched:
        return allocate(self.problem, self.options, boxes, addresses, room_bytes, self.aim_cycles)

    def _repacked(self, room_bytes: int, placer: Placer) -> Prefetched | None:
        """Places the feature maps anew, together with preloads that have their head starts."""
        for fill in FILLS:
            rooms = [round((room_bytes - used) * fill) for used in self.used]
            boxes = with_head_starts(self.problem, self.options, self.boxes, self.waits, rooms)
            addresses = placer(boxes, room_bytes)
            if addresses is not None:
                return self._around(boxes, addresses, room_bytes)
        return None
