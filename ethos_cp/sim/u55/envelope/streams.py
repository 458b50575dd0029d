"""The traits of every command of a compiled model."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ethos_cp.hw.npu import LUT_SLOT_BYTES
from ethos_cp.hw.u55.registers import SHRAM_REGION
from ethos_cp.ir.image import Image, NpuCall
from ethos_cp.sim.memory_map import MemoryMap
from ethos_cp.sim.payload import unwrap
from ethos_cp.sim.u55 import shram
from ethos_cp.sim.u55.decode import decode, instructions
from ethos_cp.sim.u55.decoded import DmaCommand, DmaWait, KernelCommand, KernelWait
from ethos_cp.sim.u55.envelope.settings import kernel_traits
from ethos_cp.sim.u55.footprint import Canvas, dma_view, map_bytes
from ethos_cp.sim.u55.weights_codec import codings_in

_codings_in = lru_cache(maxsize=256)(codings_in)


class Classified(NamedTuple):
    command: KernelCommand | DmaCommand
    traits: frozenset[str]  # with those of the waits just before it


def classify(image: Image) -> Iterator[Classified]:
    """In the order of the streams. The image must be free of hazards."""
    memory_map = MemoryMap(image, strict=False)
    for call in image.calls:
        yield from _Classifier(memory_map, call).commands()


class _Classifier:
    """Performs the transfers alone, which is enough to see each command's weights and table."""

    def __init__(self, memory_map: MemoryMap, call: NpuCall) -> None:
        self.payload, self.stream, self.luts = call.payload, decode(call.payload), memory_map.luts
        self.bases = {
            number: region.base for number, region in shram.regions(memory_map, call, self.stream.npu).items()
        }
        self.memory, self.canvas = np.zeros(memory_map.size_bytes, np.uint8), Canvas(memory_map.size_bytes)
        for place, data in memory_map.constants:
            place.of(self.memory)[:] = data
        self.previous: KernelCommand | None = None

    def commands(self) -> Iterator[Classified]:
        commands = {command.position: command for command in self.stream.commands}
        registers: dict[int, int] = {}
        traits: list[str] = []
        product = "U65" if self.stream.npu.product else "U55"
        for position, code, value in instructions(unwrap(self.payload).words):
            command = commands.get(position)
            if command is None:
                registers[code] = value
            elif isinstance(command, DmaWait | KernelWait):
                name = "DMA_WAIT" if isinstance(command, DmaWait) else "KERNEL_WAIT"
                traits.append(f"waits: {name} {command.outstanding} on {product}")
            elif isinstance(command, DmaCommand):
                yield Classified(command, frozenset((*traits, *self.transfer(command))))
                traits = []
            elif isinstance(command, KernelCommand):
                yield Classified(
                    command, frozenset((*traits, *kernel_traits(command, registers), *self.kernel(command)))
                )
                traits, self.previous = [], command

    def transfer(self, command: DmaCommand) -> Iterator[str]:
        ends = command.source, command.destination
        source, destination = (dma_view(self.memory, command, end, self.bases[end.region]) for end in ends)
        destination[...] = source
        places = [{0: "constants", SHRAM_REGION: "a table"}.get(end.region, "memory") for end in ends]
        yield f"operation: a DMA from {places[0]} to {places[1]}" + " with strides" * (command.rows > 1)

    def kernel(self, command: KernelCommand) -> Iterator[str]:
        for region, address, size_bytes in command.weights:
            stream = self.memory[self.bases[region] + address :][:size_bytes].tobytes()
            yield from (f"weights: {coding}" for coding in _codings_in(stream))
        if command.weights and command.weights[0].region != command.scales[0].region:
            yield "weights: in another region than their scales"
        if command.lut_slot is not None and self.stream.npu.shares_lut_memory and self.has_identity_lut(command):
            yield "activation: the identity table on 16 banks"
        second, previous = command.ifm2, self.previous
        if previous and command.blockdep and second and second.shape != command.ofm.shape:
            read, written = (map_bytes(each, self.bases[each.region]) for each in (second, previous.ofm))
            if self.canvas.meet(read, written):
                yield "waits: BLOCKDEP above 0 into a broadcast input"

    def has_identity_lut(self, command: KernelCommand) -> bool:
        lut = self.luts.of(self.memory)[(command.lut_slot or 0) * LUT_SLOT_BYTES :][:LUT_SLOT_BYTES]
        return command.ofm.element_bytes == 1 and np.array_equal(lut, np.arange(256) ^ 128 * command.ofm.signed)
