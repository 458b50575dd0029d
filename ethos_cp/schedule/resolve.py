"""Reads a solver's plan back into a schedule."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count, groupby
from typing import NamedTuple

from ethos_cp.hw.npu import BRICK_CHANNELS, LUT_SLOTS
from ethos_cp.integers import ceil_div
from ethos_cp.ir.program import Kernel
from ethos_cp.plan.luts import assign_slots
from ethos_cp.plan.problem import Mode
from ethos_cp.plan.solution import BoxId, Plan
from ethos_cp.schedule import luts
from ethos_cp.schedule.cascades import Cascade, rows_at
from ethos_cp.schedule.costs import CostModel
from ethos_cp.schedule.decisions import KernelPlan, Place, Schedule, Turn, WeightBuffer
from ethos_cp.schedule.launches import rows_read
from ethos_cp.schedule.orders import has_arrival
from ethos_cp.schedule.rings import stop_at_wraps
from ethos_cp.schedule.sequenced import BuiltProblem
from ethos_cp.schedule.stripes import Stripe, Timeline


class _Flow(NamedTuple):
    """A cascade, once its direction is known."""

    cascade: Cascade
    timeline: Timeline
    steps: list[int]  # of the timeline's members: a pair is one
    phases: dict[int, int]  # of its rings, by value


def resolve(model: CostModel, built: BuiltProblem, plan: Plan) -> Schedule:
    numbers = {kernel: number for number, kernel in enumerate(built.program.kernels)}
    flows = [_flow(built, plan, index) for index in plan.selection.modes]
    turns = tuple(_turn(model, built, plan, turn, flow, numbers) for turn, flow in enumerate(flows))
    schedule = Schedule(_places(built, plan, [flow for flow in flows if flow]), turns, built.variant)
    return _without_first_turn(schedule) if has_arrival(built.program) else schedule


def _without_first_turn(schedule: Schedule) -> Schedule:
    def earlier(plan: KernelPlan) -> KernelPlan:
        return plan._replace(weight_buffers=tuple(b._replace(first_turn=b.first_turn - 1) for b in plan.weight_buffers))

    places = (
        p._replace(first_turn=max(p.first_turn - 1, 0), last_turn=max(p.last_turn - 1, 0)) for p in schedule.places
    )
    turns = (turn._replace(kernels=tuple(map(earlier, turn.kernels))) for turn in schedule.turns[1:])
    return schedule._replace(places=tuple(places), turns=tuple(turns))


def _flow(built: BuiltProblem, plan: Plan, index: int) -> _Flow | None:
    liveness, mode, cascade = built.liveness, built.problem.modes[index], built.details[index].cascade
    if not cascade:
        return None
    timeline = Timeline(cascade.stripe_rows, _runs_bottom_up(plan, mode))
    steps = [step for step in mode.steps if step - 1 not in cascade.pairs]
    for step in reversed(steps):
        timeline.prepend(rows_at(liveness, step, step in cascade.pairs, timeline.bottom_up))
    phases = {}
    for value, ring in zip(cascade.span.inner, cascade.rings, strict=True):
        buffer = liveness.buffers[value]
        phases[value] = stop_at_wraps(timeline, buffer, liveness.space.geometries[buffer].lines, ring)
    return _Flow(cascade, timeline, steps, phases)


def _runs_bottom_up(plan: Plan, mode: Mode) -> bool:
    """The addresses decide the direction."""
    if not (overlap := mode.overlap):
        return False
    source, target = BoxId("value", overlap.source), BoxId("value", overlap.target)
    shift = plan.addresses[target] - plan.addresses[source]
    apart = not -plan.boxes[target].size_bytes < shift < plan.boxes[source].size_bytes
    return not apart and shift > -overlap.below_bytes


def _places(built: BuiltProblem, plan: Plan, flows: Sequence[_Flow]) -> tuple[Place, ...]:
    liveness, places = built.liveness, []
    for index, buffer in enumerate(liveness.buffers):
        storage = liveness.space.storages[buffer][plan.selection.storages[index]]
        box, address = plan.boxes[BoxId("value", index)], plan.addresses[BoxId("value", index)]
        places.append(Place(storage.region, address, box.size_bytes, storage.bricked, None, box.first, box.last))
    for flow in flows:
        cascade = flow.cascade
        slices = {liveness.writes[step][0] for step in cascade.pairs}
        for index, ring in zip(cascade.span.inner, cascade.rings, strict=True):
            places[index] = places[index]._replace(
                region=liveness.space.budget_region,
                bricked=ring.bricked and index not in slices,
                ring_rows=ring.lines,
                is_slice=index in slices,
                ring_phase=flow.phases[index],
            )
    return tuple(places)


def _turn(
    model: CostModel, built: BuiltProblem, plan: Plan, turn: int, flow: _Flow | None, numbers: Mapping[Kernel, int]
) -> Turn:
    index, liveness = plan.selection.modes[turn], built.liveness
    mode, detail = built.problem.modes[index], built.details[index]
    if not detail.weight_plans:
        return Turn()
    preloads = (BoxId("preload", turn, part) for part in count())
    scratch = (BoxId("scratch", turn, part) for part in count())

    def buffer_of(key: BoxId) -> WeightBuffer:
        box = plan.boxes[key]
        return WeightBuffer(liveness.space.budget_region, plan.addresses[key], box.size_bytes, box.first)

    kernels, plans = [], []
    for step, weight_plan in zip(mode.steps, detail.weight_plans, strict=True):
        kernel = liveness.kernel(step)
        keeps_luts = detail.keeps_luts and not kernel.lut
        keys = [*(next(preloads) for _ in weight_plan.preloads), *(next(scratch) for _ in weight_plan.scratch)]
        plans.append(
            KernelPlan(
                kernel=numbers[kernel],
                config=weight_plan.config,
                keeps_luts=keeps_luts,
                weight_mode=weight_plan.weight_mode,
                slice_depth=weight_plan.slice_depth,
                weight_buffers=tuple(map(buffer_of, keys)),
                idle_cycles=round(weight_plan.idle_cycles) if mode.idle_cycles else 0,
                form=weight_plan.form,
            )
        )
        kernels.append(plans[-1].as_run(kernel))
    stripes = list(_stripes(built, mode, flow)) if flow else [Stripe(0, 0, kernels[0].ofm.height)]
    if mode.uses_lut:
        slot = plan.selection.luts[mode.lut_step].slot
        slots: Sequence[int | None] = [slot if kernels[stripe.member].lut else None for stripe in stripes]
    else:
        slots = _cascade_slots(model, [kernels[stripe.member] for stripe in stripes])
    with_slots = tuple(stripe._replace(lut_slot=slot) for stripe, slot in zip(stripes, slots, strict=True))
    return Turn(tuple(plans), with_slots, mode.cycles)


def _stripes(built: BuiltProblem, mode: Mode, flow: _Flow) -> Iterator[Stripe]:
    for stripe in flow.timeline.stripes():
        step, first_row, end_row = flow.steps[stripe.member], stripe.first_row, stripe.end_row
        if step not in flow.cascade.pairs:
            yield Stripe(step - mode.first, first_row, end_row)
            continue
        second = built.liveness.kernel(step + 1)
        between = rows_read(second, range(first_row, end_row))
        for part in range(ceil_div(second.ofm.depth, BRICK_CHANNELS)):
            yield Stripe(step - mode.first, between.start, between.stop, only_slice=part)
            yield Stripe(step - mode.first + 1, first_row, end_row, only_slice=part)


def _cascade_slots(model: CostModel, kernels: Sequence[Kernel]) -> list[int | None]:
    wanted = luts.specs_of(kernels, model)
    slots: list[int | None] = []
    for _, group in groupby(wanted, key=lambda lut: lut is None and model.target.npu.shares_lut_memory):
        stretch = list(group)
        uses = iter(assign_slots([lut for lut in stretch if lut], LUT_SLOTS))
        slots += [next(uses).slot if lut else None for lut in stretch]
    return slots
