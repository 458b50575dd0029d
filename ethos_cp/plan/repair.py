"""Selects greedily again, for as long as the boxes will not pack or their prefetch finds no room."""

from ethos_cp.plan import bounds, cost, greedy
from ethos_cp.plan.finish import charged
from ethos_cp.plan.placer import Placed, Placer
from ethos_cp.plan.problem import Limits, Problem
from ethos_cp.plan.solution import Plan, Selection

PACKING_TRIES = 11
SLACK_SHARES = (1 / 8, 1 / 4, 1 / 2, 3 / 4)  # of the bytes between the least and the limit
MAX_RESELECTIONS = 3
RESELECTION_TRIES = 2
NOTABLE_SHARE = 0.005  # of all cycles: a loss in placing that is worth selecting again


def packable(placer: Placer, costed: Problem, limits: Limits, tries: int = PACKING_TRIES) -> Placed | None:
    """Selects by the cycles of `costed`. Where the boxes will not pack, holds the steps there to less memory."""
    step_caps = [limits.memory_bytes] * len(costed.steps)
    selection = greedy.select(costed, limits)
    for attempt in range(1 + costed.tries(tries)):
        if selection is None:
            return None
        found = placer.place(selection, limits.memory_bytes)
        if isinstance(found, Placed):
            return found
        placer = placer.without_solver  # only the first selection is worth its time
        lower_caps = _lowered(placer.problem, selection, step_caps, found.turn, attempt)
        if lower_caps is None:
            return None
        step_caps, selection = lower_caps, greedy.select(costed, limits, lower_caps)
    return None


def with_slack(placer: Placer, limits: Limits, least_bytes: int) -> Placed | None:
    """Leaves ever more bytes free at every step. A long model can be tight in more places than `packable` can mend."""
    problem, failed = placer.problem, None
    for share in SLACK_SHARES:
        step_bytes = limits.memory_bytes - round(share * (limits.memory_bytes - least_bytes))
        selection = greedy.select(problem, limits, [step_bytes] * len(problem.steps))
        if selection is None:
            break
        if selection != failed and isinstance(found := placer.place(selection, limits.memory_bytes), Placed):
            return found
        failed = selection
    return None


def _lowered(problem: Problem, selection: Selection, caps: list[int], turn: int, attempt: int) -> list[int] | None:
    """Caps that leave some bytes free in the fullest turns near this one; None if no path would then be left."""
    used = cost.memory_bytes(problem, selection)
    turns = range(max(0, turn - 2 - attempt), min(len(used), turn + 3 + attempt))
    found = None
    for near in sorted(turns, key=lambda near: -used[near])[: 2 + attempt]:
        for freed_bytes in (used[near] // 8 + 1, used[near] // 64 + 1, 1):
            tried = list(found or caps)
            for step in problem.modes[selection.modes[near]].steps:
                tried[step] = min(tried[step], used[near] - freed_bytes)
            if bounds.fits_under(problem, tried):
                found = tried
                break
    return found


def reselected(placer: Placer, limits: Limits, placed: Placed) -> Plan:
    """Finishes the selection. While its prefetch finds no room, tries another with those waits charged."""
    costed, cap_bytes = placer.problem, limits.memory_bytes
    plan = placer.finish(placed, cap_bytes)
    for _ in range(costed.tries(MAX_RESELECTIONS)):
        if plan.cycles - placed.cycles <= NOTABLE_SHARE * plan.cycles:
            break
        costed = charged(costed, plan, cap_bytes)
        other = packable(placer, costed, limits, RESELECTION_TRIES)
        if other is None or other.cycles >= plan.cycles or other.selection == plan.selection:
            break
        finished = placer.finish(other, cap_bytes)
        if finished.cycles >= plan.cycles:
            break
        placed, plan = other, finished
    return plan
