"""The memories and layouts in which each buffer may be stored."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ethos_cp.hw.npu import BRICK_CHANNELS
from ethos_cp.hw.target import ARENA, CACHE, CONSTANTS, Target
from ethos_cp.integers import round_up
from ethos_cp.ir.program import Buffer, Kernel, Operation, Program, View, Window
from ethos_cp.options import Options
from ethos_cp.schedule.geometry import Frame, frames_of
from ethos_cp.schedule.stripes import Rows, rows_of


class Storage(NamedTuple):
    region: int
    bricked: bool = False


@dataclass(frozen=True)
class Storages:
    """Which region the budget counts, and each buffer's storages, the one that costs the budget least first."""

    budget_region: int
    alignment_bytes: int
    frames: Mapping[Buffer, Frame]
    choices: Mapping[Buffer, tuple[Storage, ...]]
    _rows: dict[tuple[Kernel, bool], Rows] = field(default_factory=dict)

    def aligned(self, size_bytes: int) -> int:
        return round_up(size_bytes, self.alignment_bytes)

    def line_bytes(self, buffer: Buffer, home: int) -> int:
        return self.frames[buffer].stored_line_bytes(self.choices[buffer][home].bricked)

    def size_bytes(self, buffer: Buffer, home: int) -> int:
        return self.aligned(max(1, self.frames[buffer].lines * self.line_bytes(buffer, home)))

    def near_home(self, buffer: Buffer) -> int:
        """The smallest home in the budget's region, which cascades use; the only home if it has none."""
        return int(len(self.choices[buffer]) > 1 and self.choices[buffer][0].region != self.budget_region)

    def rows(self, kernel: Kernel, bottom_up: bool) -> Rows:
        if (kernel, bottom_up) not in self._rows:
            self._rows[kernel, bottom_up] = rows_of(kernel, self.frames, bottom_up)
        return self._rows[kernel, bottom_up]


def storages_of(program: Program, target: Target, options: Options, use_cache: bool) -> Storages:
    frames = frames_of(program, target.npu)
    ports = set(program.ports.values())
    region = CACHE if use_cache else ARENA
    layouts = {buffer: _layouts(frame, options) for buffer, frame in frames.items()}
    # Working in place needs one layout on both sides, so NHWC stays open to the neighbours of a buffer that needs it.
    pairs = [(view.buffer, kernel.ofm.buffer) for kernel in program.kernels for view in in_place_inputs(kernel)]
    for one, other in (*pairs, *(pair[::-1] for pair in reversed(pairs))) if options.allows("nhwc") else ():
        if layouts[one] == (False,) and layouts[other] == (True,):
            layouts[other] = (False,)

    def choices(buffer: Buffer) -> tuple[Storage, ...]:
        if buffer.data is not None:
            return (Storage(CONSTANTS),)
        if buffer in ports or buffer.is_state:
            return (Storage(ARENA),)
        if use_cache:
            return Storage(ARENA, layouts[buffer][-1]), Storage(CACHE, layouts[buffer][0])
        return tuple(Storage(ARENA, bricked) for bricked in layouts[buffer])

    alignment = max(options.allocation_alignment, options.cpu_tensor_alignment)
    return Storages(region, alignment, frames, {buffer: choices(buffer) for buffer in frames})


def _layouts(frame: Frame, options: Options) -> tuple[bool, ...]:
    """Whether bricked, smallest first. Up to 16 channels NHWC is dense, and so no slower."""
    if not (frame.may_brick and options.allows("nhcwb16")):
        return (False,)
    if not options.allows("nhwc"):
        return (True,)
    if frame.depth <= BRICK_CHANNELS or frame.width == 1:
        return (False,)
    return (False, True) if frame.depth % BRICK_CHANNELS else (True,)


def in_place_inputs(kernel: Kernel) -> list[View]:
    """The inputs whose every element lies where its result would, were the two buffers at one address."""
    pools = (Operation.MAX_POOL, Operation.AVERAGE_POOL)
    if not (kernel.operation.is_elementwise or (kernel.operation in pools and kernel.window == Window())):
        return []

    def footprint(view: View) -> tuple[object, ...]:
        return view.shape, view.stride_y, view.stride_x, view.offset, view.element_bytes, view.buffer.size_bytes

    wanted = footprint(kernel.ofm)
    return [
        view
        for view in kernel.inputs
        if view.buffer.data is None
        and all(footprint(other) == wanted for other in kernel.inputs if other.buffer is view.buffer)
    ]
