"""The tables that can be read from a compiled file, whichever compiler made it. docs/analysis.md has the columns."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from ethos_cp.hw.npu import LUT_SLOT_BYTES
from ethos_cp.hw.target import REGION_NAMES, Target
from ethos_cp.hw.u55.npus import OUTPUT_BANKS
from ethos_cp.hw.u55.registers import SHRAM_REGION
from ethos_cp.ir.graph import Op
from ethos_cp.ir.image import Image, NpuCall
from ethos_cp.sim.u55 import shram
from ethos_cp.sim.u55.decode import decode
from ethos_cp.sim.u55.decoded import DmaCommand, KernelCommand
from ethos_cp.sim.u55.timing import Timing
from ethos_cp.sim.u55.timing_kernels import memory_region


class KernelRow(NamedTuple):
    segment: int
    layer: int | None
    operation: str
    height: int
    width: int
    depth: int
    block_height: int
    block_width: int
    block_depth: int
    blockdep: int
    start_cycle: int
    end_cycle: int
    cycles: int
    wait_cycles: int
    bound: str
    macs: int


class ShramRow(NamedTuple):
    layer: int | None
    start_cycle: int
    end_cycle: int
    output_banks: int
    input_banks: int
    accumulator_banks: int
    table_banks: int
    free_banks: int
    lut_slot: int | None


class DmaRow(NamedTuple):
    segment: int
    layer: int | None
    source: str
    destination: str
    address: int
    size_bytes: int
    start_cycle: int
    end_cycle: int


class LutRow(NamedTuple):
    segment: int
    layer: int | None
    slot: int
    size_bytes: int
    start_cycle: int
    end_cycle: int


class BufferRow(NamedTuple):
    name: str
    kind: str
    region: str
    memory: str
    address: int
    size_bytes: int
    first_turn: int
    last_turn: int
    layout: str | None


class CpuOpRow(NamedTuple):
    turn: int | None  # None in a later subgraph
    kind: str
    name: str
    reason: str | None


class Commands:
    """`layers` gives the layer that each of `timing.commands` serves, where that is known."""

    def __init__(self, image: Image, target: Target, timing: Timing, layers: Sequence[int] | None = None) -> None:
        self._npu, self._timing = target.npu, timing
        streams = [decode(call.payload) for call in image.calls]
        rows = [
            (timed, streams[timed.call].commands[timed.command], layers[number] if layers else None)
            for number, timed in enumerate(timing.commands)
        ]
        self._kernels = [(timed, each, layer) for timed, each, layer in rows if isinstance(each, KernelCommand)]
        self._dmas = [(timed, each, layer) for timed, each, layer in rows if isinstance(each, DmaCommand)]

    def kernels(self) -> Iterator[KernelRow]:
        """Each is charged the time since the one before ended, so that `cycles` adds up to the whole."""
        call_ends = list(accumulate(self._timing.call_cycles))
        charged = 0
        for number, (timed, command, layer) in enumerate(self._kernels):
            start, end = round(timed.start), round(timed.end)
            if number + 1 == len(self._kernels):
                until = self._timing.cycles
            else:
                until = end if self._kernels[number + 1][0].call == timed.call else call_ends[timed.call]
            yield KernelRow(
                timed.call,
                layer,
                command.operation.value,
                *command.ofm.shape,
                *command.block,
                command.blockdep,
                start,
                end,
                until - charged,
                max(0, until - charged - (end - start)),
                timed.bound.value,
                timed.macs,
            )
            charged = until

    def shram(self) -> Iterator[ShramRow]:
        npu = self._npu
        for timed, command, layer in self._kernels:
            inputs = shram.ifm_banks(command, npu) * len(command.inputs)
            used = OUTPUT_BANKS, inputs, shram.accumulator_banks(command, npu)
            usable = shram.usable_banks(command, npu)
            span = round(timed.start), round(timed.end)
            yield ShramRow(layer, *span, *used, npu.banks - usable, usable - sum(used), command.lut_slot)

    def dmas(self) -> Iterator[DmaRow]:
        for timed, command, layer in self._dmas:
            ends = _region_name(command.source.region), _region_name(command.destination.region)
            span = round(timed.start), round(timed.end)
            yield DmaRow(timed.call, layer, *ends, command.destination.address, command.size_bytes, *span)

    def luts(self) -> Iterator[LutRow]:
        for dma in self.dmas():
            if dma.destination == "shram":
                slot = (dma.address - self._npu.lut_address) // LUT_SLOT_BYTES
                yield LutRow(dma.segment, dma.layer, slot, dma.size_bytes, dma.start_cycle, dma.end_cycle)


def visible_buffers(image: Image, target: Target) -> Iterator[BufferRow]:
    """A file shows only its planned tensors and each segment's whole scratch space. A turn is one of its operators."""
    turns = dict.fromkeys(image.inputs, (0, 0))
    last_turn = max(len(image.steps) - 1, 0)
    for turn, step in enumerate(image.steps):
        for tensor in (*(step.operands if isinstance(step, Op) else step.inputs), *step.outputs):
            turns[tensor] = turns.get(tensor, (turn,))[0], turn
        if isinstance(step, NpuCall):
            spaces = (1, step.scratch_offset, step.scratch_bytes), (2, 0, step.cache_bytes or 0)
            for region, address, size_bytes in spaces:
                if size_bytes:
                    where = REGION_NAMES[region], target.regions[region].kind, address
                    yield BufferRow(f"operator {turn}", "scratch", *where, size_bytes, turn, turn, None)
    for tensor, address in image.offsets.items():
        first, last = (0, last_turn) if tensor.is_variable else turns.get(tensor, (0, last_turn))
        life = first, last_turn if tensor in image.outputs else last
        yield BufferRow(
            tensor.name, "tensor", "arena", target.arena.kind, address, tensor.size_bytes or 0, *life, "NHWC"
        )


def visible_cpu_ops(image: Image) -> Iterator[CpuOpRow]:
    for turn, step in enumerate(image.steps):
        if isinstance(step, Op):
            yield CpuOpRow(turn, step.custom_code or step.kind, step.name, None)
    yield from (CpuOpRow(None, op.custom_code or op.kind, op.name, None) for op in image.nested_ops)


def _region_name(region: int) -> str:
    return "shram" if region == SHRAM_REGION else REGION_NAMES[memory_region(region)]
