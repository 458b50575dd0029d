"""The constraint families of the selection model. Each states one truth, and they can be added in any order."""

from collections import defaultdict

from ortools.sat.python.cp_model import CpModel, IntVar, LinearExpr

from ethos_cp.plan.cpsat.variables import Variables
from ethos_cp.plan.problem import Limits, Problem


def modes_form_a_path(model: CpModel, problem: Problem, v: Variables, limits: Limits) -> None:
    """Exactly one chosen mode covers each step."""
    model.add_exactly_one(v.chosen[index] for index in v.starting[0])
    for step in range(1, len(problem.steps)):
        if len(v.covering[step]) == len(v.starting[step]):
            model.add_exactly_one(v.chosen[index] for index in v.starting[step])
        else:
            model.add(v.total(v.starting[step], lambda _: 1) == v.total(v.ending[step - 1], lambda _: 1))


def modes_agree_on_storages(model: CpModel, problem: Problem, v: Variables, limits: Limits) -> None:
    """A value has one storage, and each mode that touches it expects it there."""
    expecting: dict[tuple[int, int, int], list[IntVar]] = defaultdict(list)
    touched_at: dict[int, set[int]] = defaultdict(set)
    for index in v.chosen:
        mode = problem.modes[index]
        if mode.first == mode.last:
            for value, _ in mode.storages:
                touched_at[value].add(mode.first)
    for index, chosen in v.chosen.items():
        mode = problem.modes[index]
        for value, storage in (*mode.storages, *((value, 0) for value, _ in mode.rings)):
            if value in v.storages:
                # Modes that share a step exclude each other, so their sum makes a tighter row than each alone.
                for step in touched_at[value].intersection(mode.steps) or (mode.first,):
                    expecting[value, storage, step].append(chosen)
    for storages in v.storages.values():
        model.add_exactly_one(storages)
    for (value, storage, _), modes in expecting.items():
        model.add(LinearExpr.sum(modes) <= v.storages[value][storage])


def live_bytes_fit(model: CpModel, problem: Problem, v: Variables, limits: Limits) -> None:
    """At each step the mode's bytes, what other live values take beyond their least, and the free bytes fit."""
    extra: list[list[LinearExpr]] = [[] for _ in problem.steps]
    for index, storages in v.storages.items():
        value = problem.values[index]
        size = LinearExpr.weighted_sum(storages, [value.extra_bytes(storage) for storage in range(len(storages))])
        for step in range(value.first, value.last + 1):
            extra[step].append(size)
    for step, indices in enumerate(v.covering):
        own = [
            mode.memory_bytes
            - sum(
                problem.values[value].extra_bytes(storage)
                for value, storage in mode.storages
                if storage and problem.values[value].first <= step <= problem.values[value].last
            )
            for mode in (problem.modes[index] for index in indices)
        ]
        used = LinearExpr.weighted_sum([v.chosen[index] for index in indices], own) + LinearExpr.sum(extra[step])
        model.add(used + v.free_bytes[step] <= limits.memory_bytes)


def prefetch_uses_idle_time_and_free_bytes(model: CpModel, problem: Problem, v: Variables, limits: Limits) -> None:
    """Prefetched weights build up while their bus is idle, fit in the free bytes, and hide preloads."""
    rate_bytes, rate_cycles = problem.transfer_rate
    for step, starting in enumerate(v.starting):
        before = v.prefetched_cycles[step - 1] if step else 0
        idle_cycles = v.total(v.ending[step], lambda mode: mode.idle_cycles)
        model.add(v.prefetched_cycles[step] <= before - v.hidden_cycles[step] + idle_cycles)
        model.add(rate_bytes * v.prefetched_cycles[step] <= rate_cycles * v.free_bytes[step])
        model.add(v.hidden_cycles[step] <= before)
        model.add(v.hidden_cycles[step] <= v.total(starting, lambda mode: mode.preload_cycles))


def preloads_arrive_in_whole_buffers(model: CpModel, problem: Problem, v: Variables, limits: Limits) -> None:
    """A mode's preloads are hidden only if the first fits in the free bytes of the step before.

    More is hidden than the mode before could bring only if that preload also fits one step earlier.
    """
    for step in range(1, len(problem.steps)):
        if any(problem.modes[index].preloads for index in v.starting[step]):
            first_bytes = v.total(v.starting[step], lambda mode: sum(mode.preloads[:1]))
            fresh_cycles = v.total(v.ending[step - 1], lambda mode: mode.idle_cycles)
            for back, most_cycles in ((1, 0), (2, fresh_cycles))[:step]:
                fits = model.new_bool_var("")
                model.add(first_bytes <= v.free_bytes[step - back]).only_enforce_if(fits)
                model.add(v.hidden_cycles[step] <= most_cycles).only_enforce_if(~fits)


def kept_luts_stay_put(model: CpModel, problem: Problem, v: Variables, limits: Limits) -> None:
    """A table needs no load if its last use was in the same slot and no mode since has wiped the tables."""
    wiped: dict[int, LinearExpr] = {}
    places_luts = v.places_luts
    for step, use in v.luts.items():
        users = (index for index in v.covering[step] if problem.modes[index].lut_step == step)
        model.add(use.used == v.total(users, lambda mode: mode.uses_lut))
        if use.previous is None:
            model.add(use.kept == 0)
            continue
        model.add_bool_and(use.used, v.luts[use.previous].used).only_enforce_if(use.kept)
        if places_luts:
            model.add(use.position == v.luts[use.previous].position).only_enforce_if(use.kept)
        for between in range(use.previous + 1, step):
            if between not in wiped:
                wiped[between] = v.total(v.covering[between], lambda mode: mode.wipes_luts)
            model.add(use.kept + wiped[between] <= 1)


def resident_luts_are_disjoint(model: CpModel, problem: Problem, v: Variables, limits: Limits) -> None:
    """Tables that are held at the same step share no slot. A load into the slots of the step before is a clash."""
    if not v.places_luts:
        return
    times, slots = [], []
    for step, use in v.luts.items():
        spans = [(step, 1, use.used)]
        if use.previous is not None and use.previous + 1 < step:
            spans.append((use.previous + 1, step - use.previous - 1, use.kept))
        for start, length, present in spans:
            times.append(model.new_optional_fixed_size_interval_var(start, length, present, ""))
            slots.append(model.new_optional_fixed_size_interval_var(use.slot, use.lut.slots, present, ""))
        if before := v.luts.get(step - 1):
            below = model.new_bool_var("")
            spared = [use.used, ~use.kept, before.used, ~use.clashes]
            model.add(use.slot + use.lut.slots <= before.slot).only_enforce_if([*spared, below])
            model.add(use.slot >= before.slot + before.lut.slots).only_enforce_if([*spared, ~below])
    if len(times) > len(v.luts):
        model.add_no_overlap_2d(times, slots)


def resident_luts_fit_the_slots(model: CpModel, problem: Problem, v: Variables, limits: Limits) -> None:
    """This follows from their being disjoint, but the linear relaxation cannot see it there."""
    held: dict[int, list[LinearExpr]] = {step: [use.lut.slots * use.used] for step, use in v.luts.items()}
    for step, use in v.luts.items():
        for between in range(step if use.previous is None else use.previous + 1, step):
            if between in held:
                held[between].append(use.lut.slots * use.kept)
                if use.lut.slots + v.luts[between].lut.slots > problem.lut_slots:
                    model.add(use.kept + v.luts[between].used <= 1)
        if (before := v.luts.get(step - 1)) and use.lut.slots + before.lut.slots > problem.lut_slots:
            model.add(use.clashes >= use.used - use.kept + before.used - 1)
    for slots in held.values():
        model.add(LinearExpr.sum(slots) <= problem.lut_slots)


def flash_fits(model: CpModel, problem: Problem, v: Variables, limits: Limits) -> None:
    if limits.flash_bytes is not None:
        model.add(v.total(v.chosen, lambda mode: mode.flash_bytes) <= limits.flash_bytes)


FAMILIES = (
    modes_form_a_path,
    modes_agree_on_storages,
    live_bytes_fit,
    prefetch_uses_idle_time_and_free_bytes,
    preloads_arrive_in_whole_buffers,
    kept_luts_stay_put,
    resident_luts_are_disjoint,
    resident_luts_fit_the_slots,
    flash_fits,
)
