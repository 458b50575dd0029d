"""Reads a solver's plan back into a schedule."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count, groupby
from typing import NamedTuple

from ethos_cp.hw.npu import BRICK_CHANNELS, LUT_SLOTS
from ethos_cp.hw.target import Target
from ethos_cp.integers import ceil_div
from ethos_cp.ir.program import Kernel
from ethos_cp.npu.u55 import blocks
from ethos_cp.plan.luts import assign_slots
from ethos_cp.plan.problem import Option
from ethos_cp.plan.solution import BoxId, Plan
from ethos_cp.schedule import luts
from ethos_cp.schedule.cascades import Cascade, rows_at
from ethos_cp.schedule.decisions import KernelPlan, Pass, Place, Schedule, Turn, WeightBuffer
from ethos_cp.schedule.launches import rows_read
from ethos_cp.schedule.orders import has_arrival
from ethos_cp.schedule.problems import Posed
from ethos_cp.schedule.rings import stop_at_wraps
from ethos_cp.schedule.stripes import Timeline


class _Flow(NamedTuple):
    """A cascade, once its direction is known."""

    cascade: Cascade
    timeline: Timeline
    steps: list[int]  # of the timeline's members: a pair is one
    phases: dict[int, int]  # of its rings, by value


def resolve(target: Target, posed: Posed, plan: Plan) -> Schedule:
    numbers = {kernel: number for number, kernel in enumerate(posed.program.kernels)}
    flows = [_flow(posed, plan, index) for index in plan.selection.options]
    turns = tuple(_turn(target, posed, plan, turn, flow, numbers) for turn, flow in enumerate(flows))
    schedule = Schedule(_places(posed, plan, [flow for flow in flows if flow]), turns, posed.variant)
    return _without_first_turn(schedule) if has_arrival(posed.program) else schedule


def _without_first_turn(schedule: Schedule) -> Schedule:
    def earlier(plan: KernelPlan) -> KernelPlan:
        return plan._replace(weight_buffers=tuple(b._replace(first_turn=b.first_turn - 1) for b in plan.weight_buffers))

    places = (
        p._replace(first_turn=max(p.first_turn - 1, 0), last_turn=max(p.last_turn - 1, 0)) for p in schedule.places
    )
    turns = (turn._replace(kernels=tuple(map(earlier, turn.kernels))) for turn in schedule.turns[1:])
    return schedule._replace(places=tuple(places), turns=tuple(turns))


def _flow(posed: Posed, plan: Plan, index: int) -> _Flow | None:
    lineup, option, cascade = posed.lineup, posed.problem.options[index], posed.recipes[index].cascade
    if not cascade:
        return None
    timeline = Timeline(cascade.stripe_rows, _runs_bottom_up(plan, option))
    steps = [step for step in option.steps if step - 1 not in cascade.pairs]
    for step in reversed(steps):
        timeline.prepend(rows_at(lineup, step, step in cascade.pairs, timeline.bottom_up))
    phases = {}
    for value, ring in zip(cascade.run.inner, cascade.rings, strict=True):
        buffer = lineup.buffers[value]
        phases[value] = stop_at_wraps(timeline, buffer, lineup.storages.frames[buffer].lines, ring)
    return _Flow(cascade, timeline, steps, phases)


def _runs_bottom_up(plan: Plan, option: Option) -> bool:
    """The addresses decide the direction."""
    if not (overlap := option.overlap):
        return False
    source, target = BoxId("value", overlap.source), BoxId("value", overlap.target)
    shift = plan.addresses[target] - plan.addresses[source]
    apart = not -plan.boxes[target].size_bytes < shift < plan.boxes[source].size_bytes
    return not apart and shift > -overlap.below_bytes


def _places(posed: Posed, plan: Plan, flows: Sequence[_Flow]) -> tuple[Place, ...]:
    lineup, places = posed.lineup, []
    for index, buffer in enumerate(lineup.buffers):
        storage = lineup.storages.choices[buffer][plan.selection.homes[index]]
        box, address = plan.boxes[BoxId("value", index)], plan.addresses[BoxId("value", index)]
        places.append(Place(storage.region, address, box.size_bytes, storage.bricked, None, box.first, box.last))
    for cascade, _, _, phases in flows:
        slices = {lineup.writes[step][0] for step in cascade.pairs}
        for index, ring in zip(cascade.run.inner, cascade.rings, strict=True):
            places[index] = places[index]._replace(
                region=lineup.storages.budget_region,
                bricked=ring.bricked and index not in slices,
                ring_rows=ring.lines,
                is_slice=index in slices,
                ring_phase=phases[index],
            )
    return tuple(places)


def _turn(
    target: Target, posed: Posed, plan: Plan, turn: int, flow: _Flow | None, numbers: Mapping[Kernel, int]
) -> Turn:
    index, lineup = plan.selection.options[turn], posed.lineup
    option, recipe = posed.problem.options[index], posed.recipes[index]
    if not recipe.ways:
        return Turn()
    preloads, scratch = (BoxId("preload", turn, part) for part in count()), (BoxId("scratch", turn, p) for p in count())
    kernels, plans = [], []
    for step, way in zip(option.steps, recipe.ways, strict=True):
        kernel = lineup.kernel(step)
        guard = recipe.guarded and not kernel.lut
        kernels.append(luts.guarded(kernel) if guard else kernel)
        keys = [*(next(preloads) for _ in way.preloads), *(next(scratch) for _ in way.scratch)]
        region = lineup.storages.budget_region
        plans.append(
            KernelPlan(
                numbers[kernel],
                way.block,
                way.traversal,
                blocks.shram_layout(target.npu, blocks.shape_of(kernels[-1]), way.traversal, way.block),
                guard,
                way.weight_mode,
                way.slice_depth,
                tuple(WeightBuffer(region, plan.addresses[k], *plan.boxes[k][:2]) for k in keys),
                round(way.idle_cycles) if option.idle_cycles else 0,
            )
        )
    stripes = list(_passes(posed, option, flow)) if flow else [Pass(0, 0, kernels[0].ofm.height, None)]
    if option.uses_table:
        slots: Sequence[int | None] = [plan.selection.tables[option.first].slot] * len(stripes)
    else:
        slots = _cascade_slots(target, [kernels[stripe.member] for stripe in stripes])
    passes = tuple(stripe._replace(table_slot=slot) for stripe, slot in zip(stripes, slots, strict=True))
    return Turn(tuple(plans), passes, option.cycles)


def _passes(posed: Posed, option: Option, flow: _Flow) -> Iterator[Pass]:
    for number, first_row, end_row in flow.timeline.stripes():
        step = flow.steps[number]
        if step not in flow.cascade.pairs:
            yield Pass(step - option.first, first_row, end_row, None)
            continue
        second = posed.lineup.kernel(step + 1)
        between = rows_read(second, range(first_row, end_row))
        for part in range(ceil_div(second.ofm.depth, BRICK_CHANNELS)):
            yield Pass(step - option.first, between.start, between.stop, None, part)
            yield Pass(step - option.first + 1, first_row, end_row, None, part)


def _cascade_slots(target: Target, kernels: Sequence[Kernel]) -> list[int | None]:
    wanted = luts.tables_of(kernels, target)
    slots: list[int | None] = []
    for _, group in groupby(wanted, key=lambda table: table is None and target.npu.shares_lut_memory):
        run = list(group)
        uses = iter(assign_slots([table for table in run if table], LUT_SLOTS))
        slots += [next(uses).slot if table else None for table in run]
    return slots
