"""Turns a program and its schedule into command streams and constants."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

from ethos_cp.emit.constants import Constants, Encoder, Streams
from ethos_cp.emit.intent import intent_of
from ethos_cp.errors import UnmetRequestError
from ethos_cp.hw.npu import LUT_SLOT_BYTES
from ethos_cp.hw.target import ARENA, CACHE, CONSTANTS, Target
from ethos_cp.ir.graph import Op
from ethos_cp.ir.image import Image, NpuCall
from ethos_cp.ir.intent import Intent
from ethos_cp.ir.program import Kernel, Lut, Program, Segment, View
from ethos_cp.npu.u55.stream import payload_of, table_span
from ethos_cp.options import Options
from ethos_cp.schedule import luts
from ethos_cp.schedule.decisions import KernelPlan, Pass, Place, Schedule, Turn, WeightBuffer
from ethos_cp.schedule.geometry import frames_of
from ethos_cp.schedule.launches import Copy, Work, work_of
from ethos_cp.schedule.liveness import buffers_of
from ethos_cp.schedule.placed_views import Map, Span, map_of
from ethos_cp.schedule.transfers import Job, Transfer, interleave

MAX_PAYLOAD_BYTES = 1 << 24


class Served(NamedTuple):
    """What one kernel or DMA command is for."""

    kernel: int  # index among the program's kernels
    kind: str  # kernel, weights or table
    size_bytes: int = 0  # that a DMA moves


@dataclass(frozen=True)
class Emitted:
    image: Image
    commands: tuple[Served, ...]  # in the order of the streams
    weight_bytes: tuple[int, ...]  # by kernel: encoded, with scales
    intent: Intent


def emit(program: Program, schedule: Schedule, target: Target, encoder: Encoder, options: Options) -> Emitted:
    emitter = _Emitter(program, schedule, target, encoder)
    payloads, served, works = [], [], []
    for on_npu, turns in groupby(enumerate(schedule.turns), key=lambda pair: bool(pair[1].kernels)):
        if on_npu:
            commands = emitter.commands(list(turns))
            payloads.append(payload_of(target.npu, (command for command, _ in commands), options))
            served += [_served(command, kernel) for command, kernel in commands]
            works += [command for command, _ in commands if isinstance(command, Work)]
    if any(len(payload) >= MAX_PAYLOAD_BYTES for payload in payloads):
        raise UnmetRequestError(
            "a command stream exceeds the NPU's limit of 16 MiB: allow more SRAM, or split the model"
        )

    cache_bytes = schedule.height_bytes(CACHE) if target.has_cache else None
    call = NpuCall(b"", bytes(emitter.constants), schedule.height_bytes(ARENA), cache_bytes, (), ())
    remaining = iter(payloads)
    steps: list[NpuCall | Op] = [
        replace(call, payload=next(remaining), inputs=step.inputs, outputs=step.outputs)
        if isinstance(step, Segment)
        else step.op
        for step in program.steps
    ]
    offsets = {tensor: emitter.places[buffer].address for tensor, buffer in program.ports.items()}
    image = Image(tuple(steps), program.inputs, program.outputs, offsets)
    intent = intent_of(program, works, emitter.constants, options.preserve_inputs)
    return Emitted(image, tuple(served), tuple(emitter.weight_bytes), intent)


def _served(command: Work | Copy, kernel: int) -> Served:
    if isinstance(command, Work):
        return Served(kernel, "kernel")
    kind = "weights" if command.destination.region in (ARENA, CACHE) else "table"
    return Served(kernel, kind, command.source.end - command.source.start)


class _Located(NamedTuple):
    """Where a command finds its weights and its scales, and the DMA that puts them there."""

    weights: tuple[Span, ...]
    scales: tuple[Span, ...]
    sources: tuple[int, ...]
    copy: Copy | None


class _Emitter:
    def __init__(self, program: Program, schedule: Schedule, target: Target, encoder: Encoder) -> None:
        self.target, self.encoder, self.constants = target, encoder, Constants()
        self.kernels = list(program.kernels)
        self.frames = frames_of(program, target.npu)
        self.places = dict(zip(buffers_of(program), schedule.places, strict=True))
        self.weight_bytes = [0] * len(self.kernels)

    def commands(self, turns: Sequence[tuple[int, Turn]]) -> list[tuple[Work | Copy, int]]:
        """One segment's commands, each with the kernel that it serves."""
        jobs: list[Job] = []
        transfers: list[Transfer] = []
        slots: dict[int, tuple[Lut, int]] = {}
        first_job: dict[int, int] = {}
        for number, turn in turns:
            first_job[number] = len(jobs)
            kernels = [self._kernel(plan) for plan in turn.kernels]
            located: dict[tuple[int, int], _Located] = {}
            for stripe in turn.passes:
                kernel, plan = kernels[stripe.member], turn.kernels[stripe.member]
                buffers = plan.weight_buffers
                for part, channels, idle_cycles in _slices(kernel, plan, stripe):
                    work = work_of(kernel, plan, stripe, channels, self._locate)
                    if kernel.weights and (stripe.member, part) not in located:
                        buffer = buffers[part % len(buffers)] if buffers else None
                        found = located[stripe.member, part] = self._weights(kernel, plan, channels, buffer)
                        if found.copy and buffer:
                            # A buffer is free for another slice once the slice after its last one is running.
                            refills = part >= len(buffers)
                            free_at = len(jobs) - len(buffers) + 1 if refills else first_job[buffer.first_turn]
                            transfers.append(Transfer(found.copy, plan.kernel, free_at, len(jobs), refills))
                    if kernel.weights:
                        found = located[stripe.member, part]
                        work = work._replace(weights=found.weights, scales=found.scales, sources=found.sources)
                    jobs.append(Job(work, idle_cycles, self._table_load(kernel, stripe.table_slot, slots)))
        return interleave(self.target, jobs, transfers)

    def _kernel(self, plan: KernelPlan) -> Kernel:
        return luts.guarded(self.kernels[plan.kernel]) if plan.guarded else self.kernels[plan.kernel]

    def _locate(self, view: View, rows: range, width: int, channels: range) -> Map:
        buffer = view.buffer
        if buffer.data is not None and buffer not in self.places:
            self.places[buffer] = Place(
                CONSTANTS, self.constants.add(buffer.data).start, buffer.size_bytes, False, None, 0, 0
            )
        return map_of(view, self.frames[buffer], self.places[buffer], rows, width, channels)

    def _weights(self, kernel: Kernel, plan: KernelPlan, channels: range, buffer: WeightBuffer | None) -> _Located:
        streams = self.encoder.streams(kernel, plan, channels)
        self.weight_bytes[plan.kernel] += sum(map(len, (*streams.weights, *streams.scales)))
        # The buffer was sized by an estimate. In the rare case that it falls short, the rest is read from flash.
        kinds = sum(total <= buffer.size_bytes for total in _running_sizes(streams)) if buffer else 0
        spans = [tuple(map(self.constants.add, parts)) for parts in streams[kinds:]]
        in_flash = tuple(span.start for parts in spans for span in parts)
        if not (buffer and kinds):
            return _Located(spans[0], spans[1], in_flash, None)
        source = self.constants.add(b"".join(part for parts in streams[:kinds] for part in parts))
        edges = accumulate((len(part) for parts in streams[:kinds] for part in parts), initial=buffer.address)
        copied = [Span(buffer.region, start, end) for start, end in pairwise(edges)]
        cores = len(streams.weights)
        copy = Copy(source, Span(buffer.region, buffer.address, copied[-1].end))
        sources = (*(source.start + span.start - buffer.address for span in copied), *in_flash)
        return _Located(tuple(copied[:cores]), tuple(copied[cores:]) or spans[0], sources, copy)

    def _table_load(self, kernel: Kernel, slot: int | None, slots: dict[int, tuple[Lut, int]]) -> Copy | None:
        """Follows what each slot holds."""
        if not kernel.lut or slot is None:
            if self.target.npu.shares_lut_memory:
                slots.clear()
            return None
        wanted = {slot + part: (kernel.lut, part) for part in range(len(kernel.lut.data) // LUT_SLOT_BYTES)}
        if wanted.items() <= slots.items():
            return None
        slots |= wanted
        return Copy(self.constants.add(kernel.lut.data), table_span(self.target.npu, slot, len(kernel.lut.data)))


def _slices(kernel: Kernel, plan: KernelPlan, stripe: Pass) -> Iterator[tuple[int, range, float]]:
    """The channels of each command, and its idle cycles. It has none if a later slice arrives meanwhile."""
    depth = kernel.ofm.depth
    firsts = range(0, depth, plan.slice_depth)
    busy = len(firsts) - len(plan.weight_buffers) + 1 if plan.weight_mode == "sliced" else 0
    idle_cycles = plan.idle_cycles * (stripe.end_row - stripe.first_row) / kernel.ofm.height / (len(firsts) - busy)
    for part, first in enumerate(firsts):
        if stripe.only_slice in (None, part):
            yield part, range(first, min(first + plan.slice_depth, depth)), idle_cycles * (part >= busy)


def _running_sizes(streams: Streams) -> Iterator[int]:
    return accumulate(sum(map(len, parts)) for parts in streams)
