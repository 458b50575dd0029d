"""Gives each kernel the block that suits the commands before and after it, once those are known."""

from collections.abc import Callable
from functools import cache

from ethos_cp.hw.target import CONSTANTS
from ethos_cp.ir.program import Program, View
from ethos_cp.schedule.decisions import Place, Schedule
from ethos_cp.schedule.geometry import geometries_of
from ethos_cp.schedule.launches import KernelLaunch, kernel_launch
from ethos_cp.schedule.liveness import buffers_of
from ethos_cp.schedule.placed_views import PlacedView, placed_view

MOST_KERNELS = 400  # the slowest

# For a command and its neighbours, of which either may be missing: the command with its best block.
Reblock = Callable[[KernelLaunch | None, KernelLaunch, KernelLaunch | None], KernelLaunch]


def with_suited_blocks(program: Program, schedule: Schedule, reblock: Reblock) -> Schedule:
    """A kernel's middle command speaks for all of them. No size or address changes."""
    kernels, geometries = list(program.kernels), geometries_of(program)
    places = dict(zip(buffers_of(program), schedule.places, strict=True))
    plans = [list(turn.kernels) for turn in schedule.turns]
    # A CPU operator has no stripe, and ends the stream.
    order = [(number, stripe) for number, turn in enumerate(schedule.turns) for stripe in turn.stripes or [None]]
    positions: dict[tuple[int, int], list[int]] = {}
    for position, (number, stripe) in enumerate(order):
        if stripe:
            positions.setdefault((number, stripe.member), []).append(position)
    as_run = cache(lambda number, member: plans[number][member].as_run(kernels[plans[number][member].kernel]))

    def locate(view: View, rows: range, width: int, channels: range) -> PlacedView:
        place = places.get(view.buffer) or Place(CONSTANTS, 0, view.buffer.size_bytes, False, None, 0, 0)
        return placed_view(view, geometries[view.buffer], place, rows, width, channels)

    def launch_at(position: int, part: int) -> KernelLaunch | None:
        number, stripe = order[position] if 0 <= position < len(order) else (0, None)
        if not stripe:
            return None
        plan, kernel = plans[number][stripe.member], as_run(number, stripe.member)
        first = range(0, kernel.ofm.depth, plan.slice_depth)[part if stripe.only_slice is None else stripe.only_slice]
        return kernel_launch(
            kernel, plan, stripe, range(first, min(first + plan.slice_depth, kernel.ofm.depth)), locate
        )

    slowest = sorted(positions, key=lambda key: -schedule.turns[key[0]].predicted_cycles)[:MOST_KERNELS]
    for number, member in sorted(slowest):
        middle = positions[number, member][(len(positions[number, member]) - 1) // 2]
        launch = launch_at(middle, 0)
        if launch and launch.ofm.depth == launch.kernel.ofm.depth:
            plans[number][member] = reblock(launch_at(middle - 1, -1), launch, launch_at(middle + 1, 0)).plan
    turns = (turn._replace(kernels=tuple(own)) for turn, own in zip(schedule.turns, plans, strict=True))
    return schedule._replace(turns=tuple(turns))
