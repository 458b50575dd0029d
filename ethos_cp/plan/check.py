"""Judges a plan against its problem. It shares no logic with the solvers but `cost.waits`, which defines the model."""

from bisect import bisect_left
from collections.abc import Iterator

from ethos_cp.plan import cost
from ethos_cp.plan.problem import Limits, Mode, Problem
from ethos_cp.plan.solution import BoxId, Plan


def check(problem: Problem, limits: Limits, plan: Plan) -> list[str]:
    """Everything that is wrong with the plan."""
    modes = [problem.modes[index] for index in plan.selection.modes]
    if [step for mode in modes for step in mode.steps] != list(range(len(problem.steps))):
        return ["the modes do not cover each step once, in order"]
    faults = [*_storages(problem, plan, modes), *_luts(problem, plan, modes)]
    if limits.flash_bytes is not None and sum(mode.flash_bytes for mode in modes) > limits.flash_bytes:
        faults.append("the modes exceed the flash limit")
    faults += list(_boxes(problem, plan, modes)) or list(_addresses(problem, limits, plan, modes))
    if not faults and plan.cycles != (cycles := _cycles(problem, limits, plan, modes)):
        faults.append(f"the plan claims {plan.cycles} cycles, but takes {cycles}")
    return faults


def _cycles(problem: Problem, limits: Limits, plan: Plan, modes: list[Mode]) -> int:
    """Each preload, earliest first, takes what idle time is left between its box's first turn and its own."""
    idle, waited = [mode.idle_cycles for mode in modes], 0
    for turn, mode in enumerate(modes):
        for part, cycles in enumerate(mode.preload_shares):
            for host in range(plan.boxes[BoxId("preload", turn, part)].first, turn):
                cycles, idle[host] = max(0, cycles - idle[host]), max(0, idle[host] - cycles)
            waited += cycles
    waited = max(waited, sum(cost.waits(problem, plan.selection, limits.memory_bytes)))
    return sum(mode.cycles for mode in modes) + waited + _load_cycles(problem, plan)


def _load_cycles(problem: Problem, plan: Plan) -> int:
    luts = {step: lut for step in plan.selection.luts if (lut := problem.steps[step].lut)}
    slots = {step: set(range(use.slot, use.slot + luts[step].slots)) for step, use in plan.selection.luts.items()}
    return sum(
        luts[step].load_cycles + problem.lut_clash_cycles * bool(slots[step] & slots.get(step - 1, set()))
        for step, use in plan.selection.luts.items()
        if use.loads
    )


def _storages(problem: Problem, plan: Plan, modes: list[Mode]) -> Iterator[str]:
    for mode in modes:
        for value, storage in mode.storages:
            if plan.selection.storages[value] != storage:
                yield f"step {mode.first} expects {problem.values[value].name} in another storage"


def _boxes(problem: Problem, plan: Plan, modes: list[Mode]) -> Iterator[str]:
    """Each thing has a box that is large enough, in the right memory, for as long as it is needed."""
    turn_of = {step: turn for turn, mode in enumerate(modes) for step in mode.steps}
    needs: dict[BoxId, tuple[int, bool, int, int]] = {}
    for index, value in enumerate(problem.values):
        storage = value.storages[plan.selection.storages[index]]
        needs[BoxId("value", index)] = storage.size_bytes, storage.spilled, turn_of[value.first], turn_of[value.last]
    for turn, mode in enumerate(modes):
        needs |= {BoxId("value", index): (size, False, turn, turn) for index, size in mode.rings}
        needs |= {BoxId("preload", turn, part): (size, False, turn, turn) for part, size in enumerate(mode.preloads)}
        needs |= {BoxId("scratch", turn, part): (size, False, turn, turn) for part, size in enumerate(mode.scratch)}
    for key, (size, spilled, first, last) in needs.items():
        box = plan.boxes.get(key)
        if not box or key not in plan.addresses:
            yield f"{key} has no place"
        elif box.size_bytes < size or box.spilled != spilled or box.first > first or box.last < last:
            yield f"{key} is too small, too short-lived or in the wrong memory"
        elif key.kind == "preload" and any(problem.steps[m.first].is_barrier for m in modes[box.first : last]):
            yield f"{key} is held across a barrier"


def _addresses(problem: Problem, limits: Limits, plan: Plan, modes: list[Mode]) -> Iterator[str]:
    live: list[list[BoxId]] = [[] for _ in modes]
    for key, box in plan.boxes.items():
        address = plan.addresses[key]
        if address < 0 or address % problem.alignment_bytes:
            yield f"{key} is misaligned"
        if not box.spilled and address + box.size_bytes > limits.memory_bytes:
            yield f"{key} ends beyond the memory limit"
        for turn in range(box.first, box.last + 1) if box.size_bytes else ():  # one in a separate region has none
            live[turn].append(key)
    for turn, (mode, keys) in enumerate(zip(modes, live, strict=True)):
        excused = set()
        if overlap := mode.overlap:
            source, target = BoxId("value", overlap.source), BoxId("value", overlap.target)
            shift = plan.addresses[target] - plan.addresses[source]
            if shift <= -overlap.below_bytes or shift >= overlap.above_bytes or (overlap.in_place and shift == 0):
                excused = {source, target}
        keys.sort(key=plan.addresses.__getitem__)
        starts = [plan.addresses[key] for key in keys]
        for index, one in enumerate(keys):
            for other in keys[index + 1 : bisect_left(starts, starts[index] + plan.boxes[one].size_bytes)]:
                if plan.boxes[one].spilled == plan.boxes[other].spilled and {one, other} != excused:
                    yield f"{one} and {other} share bytes in turn {turn}"


def _luts(problem: Problem, plan: Plan, modes: list[Mode]) -> Iterator[str]:
    """Replays what each slot holds."""
    slots: dict[int, tuple[int, int]] = {}
    for mode in modes:
        step = problem.steps[mode.lut_step]
        if mode.wipes_luts or step.is_barrier:
            slots.clear()
        if not (mode.uses_lut and step.lut):
            continue
        use = plan.selection.luts.get(mode.lut_step)
        if not use or use.slot % step.lut.slots or not 0 <= use.slot <= problem.lut_slots - step.lut.slots:
            yield f"the table of {step.name} has no legal slot"
            continue
        wanted = {use.slot + part: (step.lut.identity, part) for part in range(step.lut.slots)}
        if use.loads:
            slots |= wanted
        elif not wanted.items() <= slots.items():
            yield f"the table of {step.name} is not in slot {use.slot}"
