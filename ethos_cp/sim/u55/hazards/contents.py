"""Follows which byte of which value each address holds, and so finds a read of one that is stale or overwritten."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from ethos_cp.hw.npu import BRICK_CHANNELS, LUT_SLOT_BYTES
from ethos_cp.ir.graph import Array, Op, Tensor
from ethos_cp.ir.image import NpuCall
from ethos_cp.ir.intent import Intent, KernelIntent, Labels
from ethos_cp.sim.hazards.kinds import Hazard, Kind
from ethos_cp.sim.memory_map import MappedRegion, MemoryMap
from ethos_cp.sim.moments import trace
from ethos_cp.sim.u55 import shram
from ethos_cp.sim.u55.decode import decode
from ethos_cp.sim.u55.decoded import DmaCommand, FeatureMap, KernelCommand
from ethos_cp.sim.u55.footprint import all_tiles
from ethos_cp.sim.u55.kernels import lut_bytes

_NOTHING = -1


def check_contents(memory_map: MemoryMap, intent: Intent) -> Iterator[Hazard]:
    """Only for an image that has no other hazard, since it takes every address to be in range."""
    memory, kernels = _Memory(memory_map, intent), iter(intent.kernels)
    meant = {
        call: [next(kernels) for command in decode(call.payload).commands if isinstance(command, KernelCommand)]
        for call in memory_map.image.calls
    }
    for entry in memory_map.image.entries:
        memory.fill(memory_map.initial_tensors(entry))
        for (step, *_), (number, subgraph) in trace(memory_map, entry):
            faults = memory.call(step, meant[step]) if isinstance(step, NpuCall) else memory.run_on_cpu(step)
            yield from (Hazard(Kind.WRONG_VALUE, fault, number, position, subgraph) for fault, position in faults)
        if entry == 0:
            yield from (Hazard(Kind.WRONG_VALUE, fault) for fault in memory.check_tensors(intent.lasting))


class _Memory:
    def __init__(self, memory_map: MemoryMap, intent: Intent) -> None:
        self.memory_map, self.intent = memory_map, intent
        self.dtype = np.dtype(np.int32 if max(intent.names) < 1 << 30 else np.int64)
        self.labels = np.full(memory_map.size_bytes, _NOTHING, self.dtype)

    def fill(self, tensors: Iterable[Tensor]) -> None:
        for _, held, wanted in self._planned(tensors):
            held[:] = wanted

    def check_tensors(self, tensors: Iterable[Tensor]) -> Iterator[str]:
        for tensor, held, wanted in self._planned(tensors):
            yield from self._compare(f"the tensor '{tensor.name}'", held, wanted)

    def run_on_cpu(self, op: Op) -> Iterator[tuple[str, int | None]]:
        yield from ((fault, None) for fault in self.check_tensors(op.operands))
        self.fill(op.outputs)

    def call(self, call: NpuCall, meant: Iterable[KernelIntent]) -> Iterator[tuple[str, int | None]]:
        """Each fault comes with its command's position."""
        stream, kernels = decode(call.payload), iter(meant)
        regions = shram.regions(self.memory_map, call, stream.npu)
        self.labels[regions[0].base :][: regions[0].end] = np.arange(regions[0].end)
        for command in stream.commands:
            if isinstance(command, DmaCommand):
                self.copy(command, regions)
            elif isinstance(command, KernelCommand):
                yield from ((fault, command.position) for fault in self.run(command, next(kernels), regions))

    def copy(self, command: DmaCommand, regions: Mapping[int, MappedRegion]) -> None:
        source, destination = (regions[end.region].base + end.address for end in (command.source, command.destination))
        self.labels[destination:][: command.size_bytes] = self.labels[source:][: command.size_bytes]

    def run(self, command: KernelCommand, meant: KernelIntent, regions: Mapping[int, MappedRegion]) -> Iterator[str]:
        for name, source, labels in zip(("the IFM", "the IFM2"), command.inputs, meant.inputs, strict=False):
            for held, wanted, _ in self._pieces(source, labels, regions):
                yield from self._compare(name, held, wanted)
        for (region, address, size_bytes), first in zip(
            (*command.weights, *command.scales), meant.streams, strict=True
        ):
            if size_bytes and (region, address) != (0, first):
                yield from self._check_run("the weights or scales", regions[region].base + address, size_bytes, first)
        if command.lut_slot is not None and meant.lut is not None:
            start = self.memory_map.luts.start + command.lut_slot * LUT_SLOT_BYTES
            yield from self._check_run("the table", start, lut_bytes(command), meant.lut)
        for held, wanted, spare in self._pieces(command.ofm, meant.output, regions):
            held[...], spare[...] = wanted, _NOTHING  # a partial brick may be written whole

    def _planned(self, tensors: Iterable[Tensor]) -> Iterator[tuple[Tensor, Array, Array]]:
        for tensor in tensors:
            if tensor in self.intent.tensors:
                held = self.memory_map.places[tensor].of(self.labels)
                yield tensor, held, self.intent.tensors[tensor] + np.arange(len(held), dtype=self.dtype)

    def _pieces(
        self, feature_map: FeatureMap, labels: Labels, regions: Mapping[int, MappedRegion]
    ) -> Iterator[tuple[Array, Array, Array]]:
        """As (y, x, brick, byte): the labels that a part holds, those that it should, and the rest of its bricks."""
        pixel_bytes, unit = feature_map.shape.depth * feature_map.element_bytes, self.dtype.itemsize
        brick_bytes = BRICK_CHANNELS * feature_map.element_bytes if feature_map.bricked else pixel_bytes
        full, rest = divmod(pixel_bytes, brick_bytes)
        strides = (feature_map.stride_y * unit, feature_map.stride_x * unit, feature_map.stride_c * unit, unit)
        in_pixel = np.arange(pixel_bytes, dtype=self.dtype)
        for top, left, height, width, address in all_tiles(feature_map):
            start = (regions[feature_map.region].base + address) * unit
            held = np.ndarray((height, width, full + bool(rest), brick_bytes), self.dtype, self.labels, start, strides)
            rows = np.arange(top, top + height, dtype=self.dtype) * labels.stride_y + labels.first
            pixels = rows[:, None] + np.arange(left, left + width, dtype=self.dtype) * labels.stride_x
            pixels = pixels[:, :, None, None]
            if full:
                yield held[:, :, :full], pixels + in_pixel[: full * brick_bytes].reshape(full, -1), held[:0]
            if rest:
                yield held[:, :, full:, :rest], pixels + in_pixel[-rest:], held[:, :, full:, rest:]

    def _check_run(self, name: str, start: int, size_bytes: int, first: int) -> Iterator[str]:
        yield from self._compare(
            name, self.labels[start:][:size_bytes], first + np.arange(size_bytes, dtype=self.dtype)
        )

    def _compare(self, name: str, held: Array, wanted: Array) -> Iterator[str]:
        if (wrong := held != wanted).any():
            yield f"{name} should hold {self._named(wanted[wrong][0])}, but holds {self._named(held[wrong][0])}"

    def _named(self, label: int) -> str:
        if label == _NOTHING:
            return "nothing"
        first = max(start for start in self.intent.names if start <= label)
        return f"byte {label - first} of '{self.intent.names[first]}'"
