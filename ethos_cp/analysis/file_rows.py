"""The tables that can be read from a compiled file, whichever compiler made it. docs/analysis.md has the columns."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from ethos_cp.hw.target import ARENA, CACHE, REGION_NAMES, Target
from ethos_cp.ir.graph import Op, Tensor
from ethos_cp.ir.image import Image, NpuCall
from ethos_cp.pipeline.build import BufferRow
from ethos_cp.sim.registry import simulator_for
from ethos_cp.sim.simulator import DmaFacts, KernelFacts
from ethos_cp.sim.timing import Timing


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


class CpuOpRow(NamedTuple):
    turn: int
    kind: str
    name: str
    reason: str | None
    subgraph: int


class Commands:
    """`layers` gives the layer that each of `timing.commands` serves, where that is known."""

    def __init__(self, image: Image, timing: Timing, layers: Sequence[int] | None = None) -> None:
        self._timing = timing
        owners: Sequence[int | None] = layers or (None,) * len(timing.commands)
        rows = list(zip(timing.commands, simulator_for(image).describe(image), owners, strict=True))
        self._kernels = [(timed, each, layer) for timed, each, layer in rows if isinstance(each, KernelFacts)]
        self._dmas = [(timed, each, layer) for timed, each, layer in rows if isinstance(each, DmaFacts)]

    def kernels(self) -> Iterator[KernelRow]:
        """Each is charged the time since the one before ended, so that `cycles` adds up to the whole."""
        call_ends = list(accumulate(self._timing.call_cycles))
        calls = [timed.call for timed, _, _ in self._kernels]
        charged = 0
        for number, (timed, kernel, layer) in enumerate(self._kernels):
            start, end = round(timed.start), round(timed.end)
            if number + 1 == len(calls):
                until = self._timing.cycles
            else:
                until = end if calls[number + 1] == timed.call else call_ends[timed.call]
            yield KernelRow(
                segment=timed.call,
                layer=layer,
                operation=kernel.operation.value,
                height=kernel.ofm.height,
                width=kernel.ofm.width,
                depth=kernel.ofm.depth,
                block_height=kernel.block.height,
                block_width=kernel.block.width,
                block_depth=kernel.block.depth,
                blockdep=kernel.blockdep,
                start_cycle=start,
                end_cycle=end,
                cycles=until - charged,
                wait_cycles=max(0, until - charged - (end - start)),
                bound=timed.bound.value,
                macs=timed.macs,
            )
            charged = until

    def shram(self) -> Iterator[ShramRow]:
        for timed, kernel, layer in self._kernels:
            yield ShramRow(
                layer=layer,
                start_cycle=round(timed.start),
                end_cycle=round(timed.end),
                output_banks=kernel.banks.output,
                input_banks=kernel.banks.inputs,
                accumulator_banks=kernel.banks.accumulators,
                table_banks=kernel.banks.luts,
                free_banks=kernel.banks.free,
                lut_slot=kernel.lut_slot,
            )

    def dmas(self) -> Iterator[DmaRow]:
        for timed, dma, layer in self._dmas:
            start, end = round(timed.start), round(timed.end)
            yield DmaRow(timed.call, layer, dma.source, dma.destination, dma.address, dma.size_bytes, start, end)

    def luts(self) -> Iterator[LutRow]:
        for timed, dma, layer in self._dmas:
            if dma.lut_slot is not None:
                yield LutRow(timed.call, layer, dma.lut_slot, dma.size_bytes, round(timed.start), round(timed.end))


def visible_buffers(image: Image, target: Target) -> Iterator[BufferRow]:
    """A file shows only its planned tensors and each segment's whole scratch space. A turn is one of its operators."""
    turns = {step: turn for turn, step in enumerate(image.all_steps)}
    firsts, ends = dict[Tensor, int](), dict[Tensor, int]()
    for steps, inputs, outputs in image.subgraphs.values():
        firsts |= dict.fromkeys(inputs, min(map(turns.__getitem__, steps), default=0))
        ends |= dict.fromkeys(outputs, max(map(turns.__getitem__, steps), default=0))
    lasts, last_turn = dict(firsts), max(turns.values(), default=0)
    for turn, step in enumerate(image.all_steps):
        for tensor in (*(step.operands if isinstance(step, Op) else step.inputs), *step.outputs):
            firsts.setdefault(tensor, turn)
            lasts[tensor] = turn
        if isinstance(step, NpuCall):
            spaces = (ARENA, step.scratch_offset, step.scratch_bytes), (CACHE, 0, step.cache_bytes or 0)
            for region, address, size_bytes in spaces:
                name, memory = REGION_NAMES[region], target.regions[region].kind
                if size_bytes:
                    yield BufferRow(f"operator {turn}", "scratch", name, memory, address, size_bytes, turn, turn, None)
    for tensor, address in image.offsets.items():
        first = 0 if tensor.is_variable else firsts.get(tensor, 0)
        last = last_turn if tensor.is_variable else ends.get(tensor, lasts.get(tensor, last_turn))
        size_bytes = tensor.size_bytes or 0
        yield BufferRow(tensor.name, "tensor", "arena", target.arena.kind, address, size_bytes, first, last, "NHWC")


def visible_cpu_ops(image: Image) -> Iterator[CpuOpRow]:
    subgraphs = {step: number for number, subgraph in image.subgraphs.items() for step in subgraph.steps}
    for turn, step in enumerate(image.all_steps):
        if isinstance(step, Op):
            yield CpuOpRow(turn, step.custom_code or step.kind, step.name, None, subgraphs[step])
