"""Follows which byte of which value each address holds, and so finds a read of one that is stale or overwritten."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from ethos_cp.hw.npu import BRICK_CHANNELS, LUT_SLOT_BYTES
from ethos_cp.ir.graph import Array, Op, Tensor
from ethos_cp.ir.image import NpuCall
from ethos_cp.ir.intent import Intent, KernelIntent, Labels
from ethos_cp.sim.commands import Command, DmaCommand, FeatureMap, KernelCommand
from ethos_cp.sim.family import AnyFamily
from ethos_cp.sim.findings import Hazard, Kind
from ethos_cp.sim.footprint import all_tiles
from ethos_cp.sim.memory_map import MappedRegion, MemoryMap
from ethos_cp.sim.moments import trace

_NOTHING = -1


def check_contents(family: AnyFamily, memory_map: MemoryMap, intent: Intent) -> Iterator[Hazard]:
    """Only for an image that has no other hazard, since it takes every address to be in range."""
    memory, kernels = _Memory(family, memory_map, intent), iter(intent.kernels)
    meant = {
        call: [next(kernels) for command in family.decode(call.payload).commands if _runs_a_kernel(command)]
        for call in memory_map.image.calls
    }
    for entry in memory_map.image.entries:
        memory.fill(memory_map.initial_tensors(entry))
        for (step, *_), (number, subgraph) in trace(memory_map, entry):
            faults = memory.call(step, meant[step]) if isinstance(step, NpuCall) else memory.run_on_cpu(step)
            yield from (Hazard(Kind.WRONG_VALUE, fault, number, position, subgraph) for fault, position in faults)
        if entry == 0:
            yield from (Hazard(Kind.WRONG_VALUE, fault) for fault in memory.check_tensors(intent.lasting))


def _runs_a_kernel(command: Command) -> bool:
    """To the compiler, a gather is one too."""
    return isinstance(command, KernelCommand) or (isinstance(command, DmaCommand) and command.indices is not None)


class _Memory:
    def __init__(self, family: AnyFamily, memory_map: MemoryMap, intent: Intent) -> None:
        self.family, self.memory_map, self.intent = family, memory_map, intent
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
        stream, kernels = self.family.decode(call.payload), iter(meant)
        regions = self.memory_map.regions(call, stream.npu)
        self.labels[regions[0].base :][: regions[0].end] = np.arange(regions[0].end)
        for command in stream.commands:
            if isinstance(command, KernelCommand):
                yield from ((fault, command.position) for fault in self.run(command, next(kernels), regions))
            elif isinstance(command, DmaCommand) and command.indices:
                *inputs, output = command.maps
                yield from ((fault, command.position) for fault in self.flow(inputs, output, next(kernels), regions))
            elif isinstance(command, DmaCommand):
                self.copy(command, regions)

    def copy(self, command: DmaCommand, regions: Mapping[int, MappedRegion]) -> None:
        source, destination = (regions[end.region].base + end.address for end in (command.source, command.destination))
        self.labels[destination:][: command.size_bytes] = self.labels[source:][: command.size_bytes]

    def run(self, command: KernelCommand, meant: KernelIntent, regions: Mapping[int, MappedRegion]) -> Iterator[str]:
        streams = (*command.weights, *command.scales)
        for (region, address, size_bytes), first in zip(streams, meant.streams, strict=True):
            if size_bytes and (region, address) != (0, first):
                yield from self._check_run("the weights or scales", regions[region].base + address, size_bytes, first)
        for member in command.members:
            if member.lut_slot is not None and meant.lut is not None:
                start = self.memory_map.luts.start + member.lut_slot * LUT_SLOT_BYTES
                yield from self._check_run("the table", start, member.lut_bytes, meant.lut)
        inputs = [source for member in command.members for source in member.operands]
        yield from self.flow(inputs, command.members[-1].ofm, meant, regions)

    def flow(
        self, inputs: Sequence[FeatureMap], output: FeatureMap, meant: KernelIntent, regions: Mapping[int, MappedRegion]
    ) -> Iterator[str]:
        for name, source, labels in zip(
            ("the first input", "the second input", "the third input"), inputs, meant.inputs, strict=False
        ):
            for held, wanted, _ in self._pieces(source, labels, regions):
                yield from self._compare(name, held, wanted)
        for held, wanted, spare in self._pieces(output, meant.output, regions):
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
