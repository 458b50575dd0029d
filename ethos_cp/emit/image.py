"""Turns a program and its schedule into command streams and constants."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, count, groupby, pairwise
from typing import NamedTuple

from ethos_cp.emit.constants import ConstantPool
from ethos_cp.emit.encoder import Encoder
from ethos_cp.emit.intent import intent_of
from ethos_cp.errors import UnmetRequestError
from ethos_cp.hw.npu import ALIGNMENT_BYTES, LUT_SLOT_BYTES
from ethos_cp.hw.target import ARENA, CACHE, CONSTANTS, INPUTS, OUTPUTS
from ethos_cp.integers import round_up
from ethos_cp.ir.graph import Op, Tensor
from ethos_cp.ir.image import Image, NpuCall, Subgraph
from ethos_cp.ir.intent import Intent
from ethos_cp.ir.program import Buffer, Kernel, Lut, Program, Segment, View
from ethos_cp.options import Options
from ethos_cp.schedule.costs import CostModel
from ethos_cp.schedule.decisions import KernelPlan, Place, Schedule, Turn, WeightBuffer
from ethos_cp.schedule.geometry import geometries_of
from ethos_cp.schedule.launches import DmaLaunch, KernelLaunch, kernel_launch, lut_range
from ethos_cp.schedule.liveness import buffers_of
from ethos_cp.schedule.placed_views import ByteRange, PlacedView, placed_view
from ethos_cp.schedule.stripes import Stripe
from ethos_cp.schedule.transfers import QueuedKernel, WeightTransfer, interleave

MAX_PAYLOAD_BYTES = 1 << 24


class Served(NamedTuple):
    """What one kernel or DMA command is for."""

    kernel: int  # index among the program's kernels
    kind: str  # kernel, weights or lut
    size_bytes: int = 0  # that a DMA moves


@dataclass(frozen=True)
class Emitted:
    image: Image
    commands: tuple[Served, ...]  # in the order of the streams
    weight_bytes: tuple[int, ...]  # by kernel: encoded, with scales
    intent: Intent


def emit(program: Program, schedule: Schedule, model: CostModel, encoder: Encoder, options: Options) -> Emitted:
    emitter = _Emitter(program, schedule, model, encoder)
    payloads, served, launches = [], [], []
    sram_bytes = schedule.height_bytes(CACHE if model.target.has_cache else ARENA)
    # Two segments can be neighbours, where one subgraph ends and another goes on.
    segments = [step for step in program.steps if isinstance(step, Segment) for _ in step.kernels]
    for segment, turns in groupby(
        enumerate(schedule.turns), key=lambda pair: pair[1].kernels and segments[pair[1].kernels[0].kernel]
    ):
        if segment:
            commands = emitter.commands(list(turns))
            payloads.append(encoder.payload((command for command, _ in commands), sram_bytes))
            served += [_served(command, kernel) for command, kernel in commands]
            launches += [encoder.as_commanded(each) for each, _ in commands if isinstance(each, KernelLaunch)]
    if any(len(payload) >= MAX_PAYLOAD_BYTES for payload in payloads):
        raise UnmetRequestError(
            "a command stream exceeds the NPU's limit of 16 MiB: allow more SRAM, or split the model"
        )

    cache_bytes = schedule.height_bytes(CACHE) if model.target.has_cache else None
    places = {tensor: emitter.places[buffer] for tensor, buffer in program.ports.items()}
    offsets = {tensor: place.address for tensor, place in places.items() if place.region == ARENA}
    separate = {tensor: (place.region, place.address) for tensor, place in places.items() if place.region != ARENA}
    call = NpuCall(b"", bytes(emitter.constants), schedule.height_bytes(ARENA), cache_bytes, (), (), separate=separate)
    image = _image(program, (replace(call, payload=payload) for payload in payloads), offsets)
    intent = intent_of(program, launches, emitter.constants, options.preserve_inputs)
    return Emitted(image, tuple(served), tuple(emitter.weight_bytes), intent)


def skeleton(program: Program, has_cache: bool) -> Image:
    """An image with the operators and tensors that each plan's has, but no commands and no real addresses."""
    streams = (NpuCall(number.to_bytes(4), b"", 1, 2 if has_cache else None, (), ()) for number in count())
    return _image(program, streams, dict.fromkeys(program.ports, 0))


def _image(program: Program, calls: Iterator[NpuCall], offsets: Mapping[Tensor, int]) -> Image:
    steps: dict[int, list[NpuCall | Op]] = defaultdict(list)
    for step, number in program.subgraph_of.items():
        if isinstance(step, Segment):
            steps[number].append(replace(next(calls), inputs=step.inputs, outputs=step.outputs))
        else:
            steps[number].append(step.op)
    later = {number: Subgraph(tuple(steps[number]), p.inputs, p.outputs) for number, p in program.later.items()}
    return Image(tuple(steps[0]), program.inputs, program.outputs, offsets, later)


def _served(command: KernelLaunch | DmaLaunch, kernel: int) -> Served:
    if isinstance(command, KernelLaunch):
        return Served(kernel, "kernel")
    kind = "weights" if command.destination.region in (ARENA, CACHE) else "lut"
    return Served(kernel, kind, command.source.end - command.source.start)


def _external_places(program: Program, places: Mapping[Buffer, Place]) -> dict[Buffer, Place]:
    """The inputs lie end to end in one region, and the outputs in another."""
    found: dict[Buffer, Place] = {}
    for region, tensors in ((INPUTS, program.inputs), (OUTPUTS, program.outputs)):
        address = 0
        for buffer in (program.ports.get(tensor) for tensor in tensors):
            if buffer and buffer in program.external and buffer not in found:
                found[buffer] = places[buffer]._replace(region=region, address=address, size_bytes=buffer.size_bytes)
                address += round_up(buffer.size_bytes, ALIGNMENT_BYTES)
    return found


class _Located(NamedTuple):
    """Where a command finds its weights and its scales, and the DMA that puts them there."""

    weights: tuple[ByteRange, ...]
    scales: tuple[ByteRange, ...]
    sources: tuple[int, ...]
    dma: DmaLaunch | None


class _Emitter:
    def __init__(self, program: Program, schedule: Schedule, model: CostModel, encoder: Encoder) -> None:
        self.model, self.encoder, self.constants = model, encoder, ConstantPool()
        self.kernels = list(program.kernels)
        self.geometries = geometries_of(program)
        self.places = dict(zip(buffers_of(program), schedule.places, strict=True))
        self.places |= _external_places(program, self.places)
        self.weight_bytes = [0] * len(self.kernels)

    def commands(self, turns: Sequence[tuple[int, Turn]]) -> list[tuple[KernelLaunch | DmaLaunch, int]]:
        """One segment's commands, each with the kernel that it serves."""
        queued: list[QueuedKernel] = []
        transfers: list[WeightTransfer] = []
        slots: dict[int, tuple[Lut, int]] = {}
        first_queued: dict[int, int] = {}
        for number, turn in turns:
            first_queued[number] = len(queued)
            kernels = [plan.as_run(self.kernels[plan.kernel]) for plan in turn.kernels]
            located: dict[tuple[int, int], _Located] = {}
            for stripe in turn.stripes:
                kernel, plan = kernels[stripe.member], turn.kernels[stripe.member]
                buffers = plan.weight_buffers
                for part, channels, idle_cycles in _slices(kernel, plan, stripe):
                    launch = kernel_launch(kernel, plan, stripe, channels, self._locate)
                    if kernel.weights and (stripe.member, part) not in located:
                        buffer = buffers[part % len(buffers)] if buffers else None
                        found = located[stripe.member, part] = self._weights(kernel, plan, channels, buffer)
                        if found.dma and buffer:
                            # A buffer is free for another slice once the slice after its last one is running.
                            refills = part >= len(buffers)
                            free_at = len(queued) - len(buffers) + 1 if refills else first_queued[buffer.first_turn]
                            transfers.append(WeightTransfer(found.dma, plan.kernel, free_at, len(queued), refills))
                    if kernel.weights:
                        found = located[stripe.member, part]
                        launch = launch._replace(weights=found.weights, scales=found.scales, sources=found.sources)
                    queued.append(QueuedKernel(launch, idle_cycles, self._lut_load(kernel, stripe.lut_slot, slots)))
        return interleave(self.model, queued, transfers)

    def _locate(self, view: View, rows: range, width: int, channels: range) -> PlacedView:
        buffer = view.buffer
        if buffer.data is not None and buffer not in self.places:
            self.places[buffer] = Place(
                CONSTANTS, self.constants.add(buffer.data).start, buffer.size_bytes, False, None, 0, 0
            )
        return placed_view(view, self.geometries[buffer], self.places[buffer], rows, width, channels)

    def _weights(self, kernel: Kernel, plan: KernelPlan, channels: range, buffer: WeightBuffer | None) -> _Located:
        streams = self.encoder.weight_streams(kernel, plan.config, channels)
        parts, decoders = (*streams.weights, *streams.scales), len(streams.weights)
        size_bytes = sum(map(len, parts))
        self.weight_bytes[plan.kernel] += size_bytes
        # The buffer was sized by an estimate. In the rare case that it falls short, the rest is read from flash.
        if buffer and size_bytes <= buffer.size_bytes:
            copied = parts
        elif buffer and sum(map(len, streams.weights)) <= buffer.size_bytes:
            copied = streams.weights
        else:
            copied = ()
        in_flash = [self.constants.add(part) for part in parts[len(copied) :]]
        ranges, sources, dma = in_flash, in_flash, None
        if buffer and copied:
            source = self.constants.add(b"".join(copied))
            buffered = _end_to_end(buffer.region, buffer.address, copied)
            ranges, sources = buffered + in_flash, _end_to_end(CONSTANTS, source.start, copied) + in_flash
            dma = DmaLaunch(source, ByteRange(buffer.region, buffer.address, buffered[-1].end))
        return _Located(tuple(ranges[:decoders]), tuple(ranges[decoders:]), tuple(each.start for each in sources), dma)

    def _lut_load(self, kernel: Kernel, slot: int | None, slots: dict[int, tuple[Lut, int]]) -> DmaLaunch | None:
        """Follows what each slot holds."""
        if not kernel.lut or slot is None:
            if self.model.target.npu.shares_lut_memory:
                slots.clear()
            return None
        wanted = {slot + part: (kernel.lut, part) for part in range(len(kernel.lut.data) // LUT_SLOT_BYTES)}
        if wanted.items() <= slots.items():
            return None
        slots |= wanted
        return DmaLaunch(
            self.constants.add(kernel.lut.data), lut_range(self.model.target.npu, slot, len(kernel.lut.data))
        )


def _slices(kernel: Kernel, plan: KernelPlan, stripe: Stripe) -> Iterator[tuple[int, range, float]]:
    """The channels of each command, and its idle cycles. It has none if a later slice arrives meanwhile."""
    depth = kernel.ofm.depth
    firsts = range(0, depth, plan.slice_depth)
    busy = len(firsts) - len(plan.weight_buffers) + 1 if plan.weight_mode == "sliced" else 0
    idle_cycles = plan.idle_cycles * (stripe.end_row - stripe.first_row) / kernel.ofm.height / (len(firsts) - busy)
    for part, first in enumerate(firsts):
        if stripe.only_slice in (None, part):
            yield part, range(first, min(first + plan.slice_depth, depth)), idle_cycles * (part >= busy)


def _end_to_end(region: int, address: int, parts: Sequence[bytes]) -> list[ByteRange]:
    edges = accumulate(map(len, parts), initial=address)
    return [ByteRange(region, start, end) for start, end in pairwise(edges)]
