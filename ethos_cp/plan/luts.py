"""Table slots by a heuristic: evict what is needed last."""

from collections.abc import Sequence

from ethos_cp.plan.problem import Problem, Table
from ethos_cp.plan.solution import TableUse


def assign_slots(uses: Sequence[Table], slot_count: int) -> list[TableUse]:
    """A slot for each of a run of uses, during which nothing else destroys a table."""
    following = [len(uses)] * len(uses)
    seen: dict[Table, int] = {}
    for index in reversed(range(len(uses))):
        following[index] = seen.get(uses[index], len(uses))
        seen[uses[index]] = index

    held: dict[Table, tuple[int, int]] = {}  # its slot and its latest use
    found = []
    for index, table in enumerate(uses):
        loads = table not in held
        if loads:
            ranked = []
            for start in range(0, slot_count, table.slots):
                victims = [t for t, (slot, _) in held.items() if slot < start + table.slots and start < slot + t.slots]
                needed = [following[held[t][1]] for t in victims if following[held[t][1]] < len(uses)]
                still_running = any(held[t][1] == index - 1 for t in victims)
                ranked.append((-min(needed, default=len(uses)), len(needed), still_running, start, victims))
            *_, slot, victims = min(ranked)
            for victim in victims:
                del held[victim]
        else:
            slot = held[table][0]
        held[table] = slot, index
        found.append(TableUse(slot, loads))
    return found


def assign_tables(problem: Problem, options: Sequence[int]) -> dict[int, TableUse]:
    runs: list[dict[int, Table]] = [{}]
    for option in (problem.options[index] for index in options):
        step = problem.steps[option.first]
        if option.wipes_tables or step.is_barrier:
            runs.append({})
        elif option.uses_table and step.table:
            runs[-1][option.first] = step.table
    return {
        step: use
        for run in runs
        for step, use in zip(run, assign_slots(list(run.values()), problem.table_slots), strict=True)
    }
