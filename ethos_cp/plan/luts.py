"""Slots for lookup tables by a heuristic: evict what is needed last."""

from collections.abc import Sequence

from ethos_cp.plan.problem import LutSpec, Problem
from ethos_cp.plan.solution import LutUse


def assign_slots(uses: Sequence[LutSpec], slot_count: int) -> list[LutUse]:
    """A slot for each of a series of uses, during which nothing else destroys a table."""
    following = [len(uses)] * len(uses)
    seen: dict[LutSpec, int] = {}
    for index in reversed(range(len(uses))):
        following[index] = seen.get(uses[index], len(uses))
        seen[uses[index]] = index

    held: dict[LutSpec, tuple[int, int]] = {}  # its slot and its latest use
    found = []
    for index, lut in enumerate(uses):
        loads = lut not in held
        if loads:
            ranked = []
            for start in range(0, slot_count, lut.slots):
                victims = [t for t, (slot, _) in held.items() if slot < start + lut.slots and start < slot + t.slots]
                needed = [following[held[t][1]] for t in victims if following[held[t][1]] < len(uses)]
                still_running = any(held[t][1] == index - 1 for t in victims)
                harm = -min(needed, default=len(uses)), len(needed), still_running
                ranked.append((harm, start, victims))
            _, slot, victims = min(ranked)
            for victim in victims:
                del held[victim]
        else:
            slot = held[lut][0]
        held[lut] = slot, index
        found.append(LutUse(slot, loads))
    return found


def assign_luts(problem: Problem, modes: Sequence[int]) -> dict[int, LutUse]:
    stretches: list[dict[int, LutSpec]] = [{}]
    for mode in (problem.modes[index] for index in modes):
        step = problem.steps[mode.lut_step]
        if mode.wipes_luts or step.is_barrier:
            stretches.append({})
        elif mode.uses_lut and step.lut:
            stretches[-1][mode.lut_step] = step.lut
    return {
        step: use
        for stretch in stretches
        for step, use in zip(stretch, assign_slots(list(stretch.values()), problem.lut_slots), strict=True)
    }
