"""Changes one kernel of a finished plan at a time, and keeps what the simulator finds faster.

The planner's cycles are a little off, so this gains about as much as two good plans differ by. It is slow, and serves
only a limit on cycles that every plan has just missed. No address changes.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle, islice

from ethos_cp.emit.image import emit
from ethos_cp.hw.target import CONSTANTS
from ethos_cp.ir.program import Kernel
from ethos_cp.pipeline.build import Build
from ethos_cp.pipeline.compiler import Compiler
from ethos_cp.schedule.costs import CommandSetting, CostModel, Storage
from ethos_cp.schedule.decisions import KernelPlan, Schedule
from ethos_cp.schedule.liveness import buffers_of
from ethos_cp.sim.registry import simulator_for

RIVALS = 6
ROUNDS = 2
MOST_WORK = 12_000  # commands, of all the streams that are timed


def tuned(compiler: Compiler, build: Build, max_cycles: int) -> Build:
    """It stops once the plan is within the limit."""
    backend, program, schedule, cycles = compiler.backend, build.program, build.schedule, build.cycles
    kernels, tries = list(program.kernels), MOST_WORK // max(len(build.timing.commands), 1)
    places = zip(buffers_of(program), schedule.places, strict=True)
    storages = {buffer: Storage(place.region, place.bricked) for buffer, place in places}
    members = [(number, member) for number, turn in enumerate(schedule.turns) for member in range(len(turn.kernels))]
    members.sort(key=lambda key: -schedule.turns[key[0]].predicted_cycles)
    for number, member in islice(cycle(members), ROUNDS * len(members)):
        turn = schedule.turns[number]
        plan = turn.kernels[member]
        kernel = plan.as_run(kernels[plan.kernel])
        rows = max(stripe.end_row - stripe.first_row for stripe in turn.stripes if stripe.member == member)
        setting = CommandSetting(rows, tuple(storages.get(view.buffer, Storage(CONSTANTS)) for view in kernel.views))
        for other in _other_plans(backend.cost_model, kernel, plan, setting):
            if cycles <= max_cycles or not tries:
                break
            candidate, tries = _with_plan(schedule, number, member, other), tries - 1
            image = emit(program, candidate, backend.cost_model, backend.encoder, build.options).image
            if (found := simulator_for(image).time(image, build.target).cycles) < cycles:
                schedule, cycles = candidate, found
    if schedule is build.schedule:
        return build
    faster = compiler.build(program, schedule, build.predicted_cycles, build.proof, build.options)
    return replace(faster, sram_bytes=min(faster.sram_bytes, build.sram_bytes), budget=build.budget)


def _other_plans(model: CostModel, kernel: Kernel, plan: KernelPlan, setting: CommandSetting) -> Iterator[KernelPlan]:
    if plan.weight_buffers:
        yield plan._replace(weight_mode="streamed", weight_buffers=())
        setting = setting._replace(weight_region=plan.weight_buffers[0].region)
    if plan.slice_depth >= kernel.ofm.depth:
        yield from (
            plan._replace(config=config) for config in model.costs_of(kernel).rivals(setting, plan.config, RIVALS)
        )


def _with_plan(schedule: Schedule, number: int, member: int, plan: KernelPlan) -> Schedule:
    turn = schedule.turns[number]
    turn = turn._replace(kernels=(*turn.kernels[:member], plan, *turn.kernels[member + 1 :]))
    return schedule._replace(turns=(*schedule.turns[:number], turn, *schedule.turns[number + 1 :]))
