"""Judges a plan against its problem. It shares no logic with the solvers but `cost.waits`, which defines the model."""

from collections.abc import Iterator
from itertools import combinations

from ethos_cp.plan import cost
from ethos_cp.plan.problem import Limits, Option, Problem
from ethos_cp.plan.solution import BoxId, Plan


def check(problem: Problem, limits: Limits, plan: Plan) -> list[str]:
    """Everything that is wrong with the plan."""
    options = [problem.options[index] for index in plan.selection.options]
    if [step for option in options for step in option.steps] != list(range(len(problem.steps))):
        return ["the options do not cover each step once, in order"]
    faults = [*_homes(problem, plan, options), *_tables(problem, plan, options)]
    if limits.flash_bytes is not None and sum(option.flash_bytes for option in options) > limits.flash_bytes:
        faults.append("the options exceed the flash limit")
    faults += list(_boxes(problem, plan, options)) or list(_addresses(problem, limits, plan, options))
    if not faults and plan.cycles != (cycles := _cycles(problem, limits, plan, options)):
        faults.append(f"the plan claims {plan.cycles} cycles, but takes {cycles}")
    return faults


def _cycles(problem: Problem, limits: Limits, plan: Plan, options: list[Option]) -> int:
    """Each preload, earliest first, takes what idle time is left between its box's first turn and its own."""
    idle, waited = [option.idle_cycles for option in options], 0
    for turn, option in enumerate(options):
        for part, cycles in enumerate(option.preload_shares):
            for host in range(plan.boxes[BoxId("preload", turn, part)].first, turn):
                cycles, idle[host] = max(0, cycles - idle[host]), max(0, idle[host] - cycles)
            waited += cycles
    waited = max(waited, sum(cost.waits(problem, plan.selection, limits.memory_bytes)))
    return sum(option.cycles for option in options) + waited + _load_cycles(problem, plan)


def _load_cycles(problem: Problem, plan: Plan) -> int:
    tables = {step: table for step in plan.selection.tables if (table := problem.steps[step].table)}
    slots = {step: set(range(use.slot, use.slot + tables[step].slots)) for step, use in plan.selection.tables.items()}
    return sum(
        tables[step].load_cycles + problem.table_clash_cycles * bool(slots[step] & slots.get(step - 1, set()))
        for step, use in plan.selection.tables.items()
        if use.loads
    )


def _homes(problem: Problem, plan: Plan, options: list[Option]) -> Iterator[str]:
    for option in options:
        for value, home in option.homes:
            if plan.selection.homes[value] != home:
                yield f"step {option.first} expects {problem.values[value].name} in another home"


def _boxes(problem: Problem, plan: Plan, options: list[Option]) -> Iterator[str]:
    """Each thing has a box that is large enough, in the right memory, for as long as it is needed."""
    turn_of = {step: turn for turn, option in enumerate(options) for step in option.steps}
    needs: dict[BoxId, tuple[int, bool, int, int]] = {}
    for index, value in enumerate(problem.values):
        home = value.homes[plan.selection.homes[index]]
        needs[BoxId("value", index)] = home.size_bytes, home.spilled, turn_of[value.first], turn_of[value.last]
    for turn, option in enumerate(options):
        needs |= {BoxId("value", index): (size, False, turn, turn) for index, size in option.rings}
        needs |= {BoxId("preload", turn, part): (size, False, turn, turn) for part, size in enumerate(option.preloads)}
        needs |= {BoxId("scratch", turn, part): (size, False, turn, turn) for part, size in enumerate(option.scratch)}
    for key, (size, spilled, first, last) in needs.items():
        box = plan.boxes.get(key)
        if not box or key not in plan.addresses:
            yield f"{key} has no place"
        elif box.size_bytes < size or box.spilled != spilled or box.first > first or box.last < last:
            yield f"{key} is too small, too short-lived or in the wrong memory"
        elif key.kind == "preload" and any(problem.steps[o.first].is_barrier for o in options[box.first : last]):
            yield f"{key} is held across a barrier"


def _addresses(problem: Problem, limits: Limits, plan: Plan, options: list[Option]) -> Iterator[str]:
    live: list[list[BoxId]] = [[] for _ in options]
    for key, box in plan.boxes.items():
        address = plan.addresses[key]
        if address < 0 or address % problem.alignment_bytes:
            yield f"{key} is misaligned"
        if not box.spilled and address + box.size_bytes > limits.memory_bytes:
            yield f"{key} ends beyond the memory limit"
        for turn in range(box.first, box.last + 1):
            live[turn].append(key)
    for turn, (option, keys) in enumerate(zip(options, live, strict=True)):
        excused = set()
        if overlap := option.overlap:
            source, target = BoxId("value", overlap.source), BoxId("value", overlap.target)
            shift = plan.addresses[target] - plan.addresses[source]
            if shift <= -overlap.below_bytes or shift >= overlap.above_bytes or (overlap.in_place and shift == 0):
                excused = {source, target}
        for one, other in combinations(keys, 2):
            shift = plan.addresses[other] - plan.addresses[one]
            meet = -plan.boxes[other].size_bytes < shift < plan.boxes[one].size_bytes
            if meet and plan.boxes[one].spilled == plan.boxes[other].spilled and {one, other} != excused:
                yield f"{one} and {other} share bytes in turn {turn}"


def _tables(problem: Problem, plan: Plan, options: list[Option]) -> Iterator[str]:
    """Replays what each slot holds."""
    slots: dict[int, tuple[int, int]] = {}
    for option in options:
        step = problem.steps[option.first]
        if option.wipes_tables or step.is_barrier:
            slots.clear()
        if not (option.uses_table and step.table):
            continue
        use = plan.selection.tables.get(option.first)
        if not use or use.slot % step.table.slots or not 0 <= use.slot <= problem.table_slots - step.table.slots:
            yield f"the table of {step.name} has no legal slot"
            continue
        wanted = {use.slot + part: (step.table.identity, part) for part in range(step.table.slots)}
        if use.loads:
            slots |= wanted
        elif not wanted.items() <= slots.items():
            yield f"the table of {step.name} is not in slot {use.slot}"
