"""Every decision of a plan, in the NPU's terms. With the program, it is all that the emitter needs."""

from typing import NamedTuple

from ethos_cp.ir.program import Kernel
from ethos_cp.schedule.costs import KernelConfig
from ethos_cp.schedule.forms import in_form
from ethos_cp.schedule.luts import with_identity
from ethos_cp.schedule.stripes import Stripe
from ethos_cp.schedule.weight_plans import WeightMode


class Place(NamedTuple):
    """Where a buffer of the program is."""

    region: int
    address: int
    size_bytes: int
    bricked: bool
    ring_rows: int | None  # None if it is stored whole
    first_turn: int
    last_turn: int
    is_slice: bool = False  # holds just the rows and the 16 channels that one command wrote
    ring_phase: int = 0  # the ring's row that holds the top row


class WeightBuffer(NamedTuple):
    region: int
    address: int
    size_bytes: int
    first_turn: int  # at which it may be written


class KernelPlan(NamedTuple):
    kernel: int  # index among the program's kernels
    config: KernelConfig
    keeps_luts: bool  # runs with an identity table, so that other tables survive it
    weight_mode: WeightMode
    slice_depth: int
    weight_buffers: tuple[WeightBuffer, ...]  # slices take them in turn
    idle_cycles: int  # for which it is expected to leave the constants' port to prefetching
    form: str = ""  # as `forms.in_form` names it

    def as_run(self, kernel: Kernel) -> Kernel:
        return in_form(with_identity(kernel) if self.keeps_luts else kernel, self.form)


class Turn(NamedTuple):
    """Kernels that run interleaved, or a CPU operator if there are none."""

    kernels: tuple[KernelPlan, ...] = ()
    stripes: tuple[Stripe, ...] = ()
    predicted_cycles: int = 0


class Schedule(NamedTuple):
    places: tuple[Place, ...]  # like `buffers_of(program)`
    turns: tuple[Turn, ...]
    variant: str = "plain"  # the name of the program's variant that it schedules

    def height_bytes(self, region: int) -> int:
        buffers = [buffer for turn in self.turns for plan in turn.kernels for buffer in plan.weight_buffers]
        things: list[Place | WeightBuffer] = [*self.places, *buffers]
        return max((each.address + each.size_bytes for each in things if each.region == region), default=0)
