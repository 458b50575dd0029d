"""Reads a solver's plan back into a schedule."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count, groupby

from ethos_cp.hw.npus import BRICK_CHANNELS, LUT_SLOTS
from ethos_cp.hw.rates import ceil_div
from ethos_cp.hw.target import Target
from ethos_cp.ir.program import Kernel
from ethos_cp.npu.u55 import blocks, tables
from ethos_cp.npu.u55.candidates import Recipe
from ethos_cp.npu.u55.cascades import rows_at
from ethos_cp.npu.u55.commands import rows_read
from ethos_cp.npu.u55.pose import Posed
from ethos_cp.npu.u55.schedule import KernelPlan, Pass, Place, Schedule, Turn, WeightBuffer
from ethos_cp.npu.u55.stripes import Timeline
from ethos_cp.plan.problem import Option
from ethos_cp.plan.solution import BoxId, Plan
from ethos_cp.plan.tables import assign_slots


def resolve(target: Target, posed: Posed, plan: Plan) -> Schedule:
    numbers = {kernel: number for number, kernel in enumerate(posed.program.kernels)}
    turns = tuple(_turn(target, posed, plan, turn, numbers) for turn in range(len(plan.selection.options)))
    return Schedule(_places(posed, plan), turns, posed.variant)


def _places(posed: Posed, plan: Plan) -> tuple[Place, ...]:
    lineup = posed.lineup
    cascades = [cascade for index in plan.selection.options if (cascade := posed.recipes[index].cascade)]
    rings = dict(ring for cascade in cascades for ring in zip(cascade.run.inner, cascade.ring_lines, strict=True))
    slices = {lineup.writes[step][0] for cascade in cascades for step in cascade.pairs}
    places = []
    for index, buffer in enumerate(lineup.buffers):
        storage = lineup.storages.choices[buffer][lineup.near[index] if index in rings else plan.selection.homes[index]]
        box, address = plan.boxes[BoxId("value", index)], plan.addresses[BoxId("value", index)]
        bricked, is_slice = storage.bricked and index not in slices, index in slices
        places.append(Place(storage.region, address, box.size_bytes, bricked, rings.get(index), *box[1:3], is_slice))
    return tuple(places)


def _turn(target: Target, posed: Posed, plan: Plan, turn: int, numbers: Mapping[Kernel, int]) -> Turn:
    index, lineup = plan.selection.options[turn], posed.lineup
    option, recipe = posed.problem.options[index], posed.recipes[index]
    if not recipe.ways:
        return Turn()
    preloads, scratch = (BoxId("preload", turn, part) for part in count()), (BoxId("scratch", turn, p) for p in count())
    kernels, plans = [], []
    for step, way in zip(option.steps, recipe.ways, strict=True):
        kernel = lineup.kernel(step)
        guard = recipe.guarded and not kernel.lut
        kernels.append(tables.guarded(kernel) if guard else kernel)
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
    stripes = list(_passes(posed, plan, option, recipe))
    if option.uses_table:
        slots: Sequence[int | None] = [plan.selection.tables[option.first].slot] * len(stripes)
    else:
        slots = _cascade_slots(target, [kernels[stripe.member] for stripe in stripes])
    passes = tuple(stripe._replace(table_slot=slot) for stripe, slot in zip(stripes, slots, strict=True))
    return Turn(tuple(plans), passes, option.cycles)


def _passes(posed: Posed, plan: Plan, option: Option, recipe: Recipe) -> Iterator[Pass]:
    """The addresses decide the direction."""
    lineup, bottom_up = posed.lineup, False
    if overlap := option.overlap:
        source, target = BoxId("value", overlap.source), BoxId("value", overlap.target)
        shift = plan.addresses[target] - plan.addresses[source]
        apart = not -plan.boxes[target].size_bytes < shift < plan.boxes[source].size_bytes
        bottom_up = not apart and shift > -overlap.below_bytes
    if not recipe.cascade:
        yield Pass(0, 0, lineup.kernel(option.first).ofm.height, None)
        return
    timeline, pairs = Timeline(recipe.cascade.stripe_rows, bottom_up), recipe.cascade.pairs
    steps = [step for step in option.steps if step - 1 not in pairs]
    for step in reversed(steps):
        timeline.prepend(rows_at(lineup, step, step in pairs, bottom_up))
    for number, first_row, end_row in timeline.stripes():
        step = steps[number]
        if step not in pairs:
            yield Pass(step - option.first, first_row, end_row, None)
            continue
        second = lineup.kernel(step + 1)
        between = rows_read(second, range(first_row, end_row))
        for part in range(ceil_div(second.ofm.depth, BRICK_CHANNELS)):
            yield Pass(step - option.first, between.start, between.stop, None, part)
            yield Pass(step - option.first + 1, first_row, end_row, None, part)


def _cascade_slots(target: Target, kernels: Sequence[Kernel]) -> list[int | None]:
    wanted = tables.tables_of(kernels, target)
    slots: list[int | None] = []
    for _, group in groupby(wanted, key=lambda table: table is None and target.npu.lut_shares_banks):
        run = list(group)
        uses = iter(assign_slots([table for table in run if table], LUT_SLOTS))
        slots += [next(uses).slot if table else None for table in run]
    return slots
