"""Places a selection without a solver, and completes a placed selection into a plan."""

from ethos_cp.hw.rates import round_up
from ethos_cp.options import Allocator
from ethos_cp.plan import cost, packing, prefetch
from ethos_cp.plan.packing import Addresses, Packing, Stuck
from ethos_cp.plan.problem import Problem
from ethos_cp.plan.solution import Plan, Selection

SPARE_SHARE = 8  # a plan that needs less than the cap may spread its prefetch over one eighth more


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


def finish(problem: Problem, selection: Selection, addresses: Addresses, cap_bytes: int) -> Plan:
    """Gives the preloads their head starts, and the spilled values their addresses."""
    near = packing.packing_of(problem, selection)
    starts = prefetch.wanted_starts(problem, selection, cap_bytes)
    earliest, live = [], cost.memory_bytes(problem, selection)
    for turn, index in enumerate(selection.options):
        barrier = problem.steps[problem.options[index].first].is_barrier
        earliest.append(turn + 1 if barrier else earliest[-1] if earliest else 0)
    for key, start in starts.items():
        for turn in range(start, key.owner):
            live[turn] += near.boxes[key].size_bytes
    wanted_bytes = round_up(max(live) + max(live) // SPARE_SHARE, problem.alignment_bytes)
    room_bytes = min(cap_bytes, max(near.height_bytes(addresses), wanted_bytes))
    boxes, addresses = prefetch.extend_preloads(near.boxes, addresses, starts, earliest, room_bytes)
    far = packing.packing_of(problem, selection, spilled=True)
    return Plan(
        selection,
        boxes | dict(far.boxes),
        addresses | packing.best_first_fit(far),
        cost.total_cycles(problem, selection, cap_bytes),
    )
