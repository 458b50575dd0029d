"""Places a selection without a solver, and completes a placed selection into a plan."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ethos_cp.options import Allocator
from ethos_cp.plan import cost, packing
from ethos_cp.plan.packing import UNBOUNDED_BYTES, Addresses, Packing, Stuck
from ethos_cp.plan.prefetch import Prefetched, allocate, placed_waits, with_head_starts
from ethos_cp.plan.problem import Mode, Problem
from ethos_cp.plan.solution import Plan, Selection

TryPacking = Callable[[Packing, int], Addresses | None]
ImproveWindow = Callable[[Sequence[Mode], Packing, Addresses, range, int], Prefetched | None]

FILLS = (1.0, 0.9, 0.75, 0.5)  # shares of the free bytes that prefetch may take, tried until the boxes pack
SPARES = (1.0, 1.125, 1.4, 2.0)  # multiples of the bytes that are live at once, tried until nothing is lost
MOST_WINDOWS = 3
TURNS_BEFORE = 8
TURNS_AFTER = 2
NEGLIGIBLE_SHARE = 0.002  # of all cycles


def pack(boxes: Packing, peak_bytes: int, cap_bytes: int, allocator: Allocator) -> Addresses | Stuck:
    """As low as the heuristics manage. `peak_bytes` is the most that is live at once."""
    is_linear = allocator == "LinearAlloc"
    lowest = packing.in_running_order(boxes) if is_linear else packing.best_first_fit(boxes, peak_bytes)
    height_bytes = boxes.height_bytes(lowest)
    if height_bytes <= peak_bytes or (is_linear and height_bytes <= cap_bytes):
        return lowest
    found = packing.from_both_ends(boxes, peak_bytes)
    if isinstance(found, Stuck) and height_bytes <= cap_bytes:
        return lowest
    if isinstance(found, Stuck) and peak_bytes < cap_bytes:
        found = packing.from_both_ends(boxes, cap_bytes)
    return (packing.by_promotion(boxes, cap_bytes) or found) if isinstance(found, Stuck) else found


def finish(
    problem: Problem,
    selection: Selection,
    addresses: Addresses,
    cap_bytes: int,
    try_packing: TryPacking,
    improve: ImproveWindow | None,
) -> Plan:
    """Gives the preloads their head starts, and the spilled values their addresses."""
    far = packing.packing_of(problem, selection, spilled=True)
    prefetcher = _Prefetcher(problem, selection, addresses, cap_bytes)
    found = prefetcher.best(try_packing)
    found = prefetcher.improved(found, improve) if improve else found
    modes = [problem.modes[index] for index in selection.modes]
    unplaced_cycles = sum(placed_waits(modes, found.boxes)) - sum(cost.waits(problem, selection, cap_bytes))
    return Plan(
        selection,
        found.boxes | dict(far.boxes),
        found.addresses | packing.best_first_fit(far),
        cost.total_cycles(problem, selection, cap_bytes) + max(0, unplaced_cycles),
    )


def charged(problem: Problem, plan: Plan, cap_bytes: int) -> Problem:
    """Where a preload found no room for its head start, the problem in which none as large there gets one."""
    modes = [problem.modes[index] for index in plan.selection.modes]
    waits = zip(modes, placed_waits(modes, plan.boxes), cost.waits(problem, plan.selection, cap_bytes), strict=True)
    lost = {(each.first, each.last): (max(each.preloads), real) for each, real, ideal in waits if real > ideal}

    def charge(mode: Mode) -> Mode:
        size_bytes, cycles = lost.get((mode.first, mode.last), (0, 0))
        cycles = min(cycles, mode.preload_cycles) if max(mode.preloads, default=0) >= size_bytes else 0
        return mode._replace(cycles=mode.cycles + cycles, preload_cycles=mode.preload_cycles - cycles)

    return replace(problem, modes=tuple(map(charge, problem.modes)))


class _Prefetcher:
    """Selection treats prefetched weights as a fluid. This finds whole buffers that lose little against it."""

    def __init__(self, problem: Problem, selection: Selection, addresses: Addresses, cap_bytes: int) -> None:
        self.problem, self.addresses, self.cap_bytes = problem, addresses, cap_bytes
        self.modes = [problem.modes[index] for index in selection.modes]
        self.boxes = packing.packing_of(problem, selection)
        self.waits = cost.waits(problem, selection, cap_bytes)
        self.used = cost.memory_bytes(problem, selection)
        self.aim_cycles = sum(self.waits) + round(NEGLIGIBLE_SHARE * sum(mode.cycles for mode in self.modes))

    def best(self, try_packing: TryPacking) -> Prefetched:
        """Tries a little memory first, in steps that do not depend on the cap, so that a larger cap changes nothing."""
        unbounded = [UNBOUNDED_BYTES] * len(self.used)
        live = list(self.used)
        for key, box in with_head_starts(self.problem, self.modes, self.boxes, self.waits, unbounded).boxes.items():
            for turn in range(box.first, box.last) if key.kind == "preload" else ():
                live[turn] += box.size_bytes
        unit, least_bytes = self.problem.alignment_bytes, self.boxes.height_bytes(self.addresses)
        tops = {max(least_bytes, round(max(live) * spare) // unit * unit) for spare in SPARES}
        found = []
        for top_bytes in sorted({min(top, self.cap_bytes) for top in tops}):
            found.append(self._around(self.boxes, self.addresses, top_bytes))
            if found[-1].wait_cycles <= self.aim_cycles:
                return found[-1]
        return min(*found, self._repacked(top_bytes, try_packing) or found[-1], key=lambda each: each.wait_cycles)

    def improved(self, found: Prefetched, improve: ImproveWindow) -> Prefetched:
        """Solves the turns before each of the longest waits that selection did not count on."""
        tried: set[int] = set()
        for _ in range(MOST_WINDOWS):
            waits = placed_waits(self.modes, found.boxes)
            losses = {turn: real - ideal for turn, (real, ideal) in enumerate(zip(waits, self.waits, strict=True))}
            worst = max(sorted(losses.keys() - tried), key=losses.__getitem__, default=None)
            if worst is None or losses[worst] <= 0 or sum(waits) <= sum(self.waits):
                break
            turns = self._window(worst)
            tried.update(range(worst - 1, worst + 2))
            other = improve(
                self.modes, Packing(found.boxes, self.boxes.overlaps), found.addresses, turns, self.cap_bytes
            )
            found = other if other and other.wait_cycles < sum(waits) else found
        return found

    def _window(self, turn: int) -> range:
        start, stop = max(0, turn - TURNS_BEFORE), min(len(self.modes), turn + 1 + TURNS_AFTER)
        barriers = [each for each in range(start, stop) if self.problem.steps[self.modes[each].first].is_barrier]
        start = max((each + 1 for each in barriers if each < turn), default=start)
        return range(start, min((each for each in barriers if each > turn), default=stop))

    def _around(self, boxes: Packing, addresses: Addresses, top_bytes: int) -> Prefetched:
        return allocate(self.problem, self.modes, boxes, addresses, top_bytes, self.aim_cycles)

    def _repacked(self, top_bytes: int, try_packing: TryPacking) -> Prefetched | None:
        """Places the feature maps anew, together with preloads that have their head starts."""
        for fill in FILLS:
            free_bytes = [round((top_bytes - used) * fill) for used in self.used]
            boxes = with_head_starts(self.problem, self.modes, self.boxes, self.waits, free_bytes)
            addresses = try_packing(boxes, top_bytes)
            if addresses is not None:
                return self._around(boxes, addresses, top_bytes)
        return None
