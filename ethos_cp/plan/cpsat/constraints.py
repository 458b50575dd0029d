"""The constraint families of the selection model. Each states one truth, and they can be added in any order."""

from collections import defaultdict

from ortools.sat.python.cp_model import CpModel, IntVar, LinearExpr

from ethos_cp.plan.cpsat.variables import Variables
from ethos_cp.plan.problem import Limits, Problem


def options_form_a_path(model: CpModel, problem: Problem, v: Variables, limits: Limits) -> None:
    """Exactly one chosen option covers each step."""
    model.add_exactly_one(v.chosen[index] for index in v.starting[0])
    for step in range(1, len(problem.steps)):
        if len(v.covering[step]) == len(v.starting[step]):
            model.add_exactly_one(v.chosen[index] for index in v.starting[step])
        else:
            model.add(v.total(v.starting[step], lambda _: 1) == v.total(v.ending[step - 1], lambda _: 1))


def options_agree_on_homes(model: CpModel, problem: Problem, v: Variables, limits: Limits) -> None:
    """A value has one home, and each option that touches it expects it there."""
    expecting: dict[tuple[int, int, int], list[IntVar]] = defaultdict(list)
    touched_at: dict[int, set[int]] = defaultdict(set)
    for index in v.chosen:
        option = problem.options[index]
        if option.first == option.last:
            for value, _ in option.homes:
                touched_at[value].add(option.first)
    for index, chosen in v.chosen.items():
        option = problem.options[index]
        for value, home in (*option.homes, *((value, 0) for value, _ in option.rings)):
            if value in v.homes:
                # Options that share a step exclude each other, so their sum makes a tighter row than each alone.
                for step in touched_at[value].intersection(option.steps) or (option.first,):
                    expecting[value, home, step].append(chosen)
    for homes in v.homes.values():
        model.add_exactly_one(homes)
    for (value, home, _), options in expecting.items():
        model.add(LinearExpr.sum(options) <= v.homes[value][home])


def live_bytes_fit(model: CpModel, problem: Problem, v: Variables, limits: Limits) -> None:
    """At each step the option's bytes, the larger homes of other live values and the free room make up the limit."""
    extra: list[list[LinearExpr]] = [[] for _ in problem.steps]
    for index, homes in v.homes.items():
        value = problem.values[index]
        size = LinearExpr.weighted_sum(homes, [value.extra_bytes(home) for home in range(len(homes))])
        for step in range(value.first, value.last + 1):
            extra[step].append(size)
    for step, indices in enumerate(v.covering):
        own = [
            option.memory_bytes
            - sum(
                problem.values[value].extra_bytes(home)
                for value, home in option.homes
                if home and problem.values[value].first <= step <= problem.values[value].last
            )
            for option in (problem.options[index] for index in indices)
        ]
        used = LinearExpr.weighted_sum([v.chosen[index] for index in indices], own) + LinearExpr.sum(extra[step])
        model.add(used + v.room[step] <= limits.memory_bytes)


def prefetch_uses_idle_time_and_free_room(model: CpModel, problem: Problem, v: Variables, limits: Limits) -> None:
    """The stock of prefetched weights grows while their bus is idle, fits in the free room, and feeds preloads."""
    rate_bytes, rate_cycles = problem.transfer_rate
    for step, starting in enumerate(v.starting):
        before = v.stock[step - 1] if step else 0
        model.add(v.stock[step] <= before - v.drawn[step] + v.total(v.ending[step], lambda o: o.idle_cycles))
        model.add(rate_bytes * v.stock[step] <= rate_cycles * v.room[step])
        model.add(v.drawn[step] <= before)
        model.add(v.drawn[step] <= v.total(starting, lambda option: option.preload_cycles))


def preloads_arrive_in_whole_buffers(model: CpModel, problem: Problem, v: Variables, limits: Limits) -> None:
    """An option draws on the stock only if its first preload fits in the room of the step before.

    It draws more than the option before could bring only if that preload also fits one step earlier.
    """
    for step in range(1, len(problem.steps)):
        if any(problem.options[index].preloads for index in v.starting[step]):
            first_bytes = v.total(v.starting[step], lambda option: sum(option.preloads[:1]))
            fresh_cycles = v.total(v.ending[step - 1], lambda option: option.idle_cycles)
            for back, most_cycles in ((1, 0), (2, fresh_cycles))[:step]:
                fits = model.new_bool_var("")
                model.add(first_bytes <= v.room[step - back]).only_enforce_if(fits)
                model.add(v.drawn[step] <= most_cycles).only_enforce_if(~fits)


def kept_tables_stay_put(model: CpModel, problem: Problem, v: Variables, limits: Limits) -> None:
    """A table needs no load if its last use was in the same slot and no option since has wiped the tables."""
    wiped: dict[int, LinearExpr] = {}
    for step, use in v.tables.items():
        model.add(use.used == v.total(v.starting[step], lambda option: option.uses_table))
        if use.previous is None:
            model.add(use.kept == 0)
            continue
        model.add_bool_and(use.used, v.tables[use.previous].used).only_enforce_if(use.kept)
        model.add(use.position == v.tables[use.previous].position).only_enforce_if(use.kept)
        for between in range(use.previous + 1, step):
            if between not in wiped:
                wiped[between] = v.total(v.covering[between], lambda option: option.wipes_tables)
            model.add(use.kept + wiped[between] <= 1)


def resident_tables_are_disjoint(model: CpModel, problem: Problem, v: Variables, limits: Limits) -> None:
    """Tables that are held at the same step share no slot. A load into the slots of the step before is a clash."""
    times, slots = [], []
    for step, use in v.tables.items():
        spans = [(step, 1, use.used)]
        if use.previous is not None and use.previous + 1 < step:
            spans.append((use.previous + 1, step - use.previous - 1, use.kept))
        for start, length, present in spans:
            times.append(model.new_optional_fixed_size_interval_var(start, length, present, ""))
            slots.append(model.new_optional_fixed_size_interval_var(use.slot, use.table.slots, present, ""))
        if before := v.tables.get(step - 1):
            below = model.new_bool_var("")
            spared = [use.used, ~use.kept, before.used, ~use.clashes]
            model.add(use.slot + use.table.slots <= before.slot).only_enforce_if([*spared, below])
            model.add(use.slot >= before.slot + before.table.slots).only_enforce_if([*spared, ~below])
    if len(times) > len(v.tables):
        model.add_no_overlap_2d(times, slots)


def resident_tables_fit_the_slots(model: CpModel, problem: Problem, v: Variables, limits: Limits) -> None:
    """This follows from their being disjoint, but the linear relaxation cannot see it there."""
    held: dict[int, list[LinearExpr]] = {step: [use.table.slots * use.used] for step, use in v.tables.items()}
    for step, use in v.tables.items():
        for between in range(step if use.previous is None else use.previous + 1, step):
            if between in held:
                held[between].append(use.table.slots * use.kept)
                if use.table.slots + v.tables[between].table.slots > problem.table_slots:
                    model.add(use.kept + v.tables[between].used <= 1)
        if (before := v.tables.get(step - 1)) and use.table.slots + before.table.slots > problem.table_slots:
            model.add(use.clashes >= use.used - use.kept + before.used - 1)
    for slots in held.values():
        model.add(LinearExpr.sum(slots) <= problem.table_slots)


def flash_fits(model: CpModel, problem: Problem, v: Variables, limits: Limits) -> None:
    if limits.flash_bytes is not None:
        model.add(v.total(v.chosen, lambda option: option.flash_bytes) <= limits.flash_bytes)


FAMILIES = (
    options_form_a_path,
    options_agree_on_homes,
    live_bytes_fit,
    prefetch_uses_idle_time_and_free_room,
    preloads_arrive_in_whole_buffers,
    kept_tables_stay_put,
    resident_tables_are_disjoint,
    resident_tables_fit_the_slots,
    flash_fits,
)
