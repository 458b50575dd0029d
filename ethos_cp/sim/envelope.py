"""Classifies commands by their traits, and knows which of those Vela's streams have: its envelope.

`python -m tools.envelope` writes each family's list of Vela's.
"""

from collections.abc import Iterator
from functools import cache
from importlib.resources import files

import numpy as np

from ethos_cp.hw.registers import LUT_REGION
from ethos_cp.ir.image import Image, NpuCall
from ethos_cp.sim.commands import DmaCommand, DmaWait, FeatureMap, KernelCommand, KernelWait
from ethos_cp.sim.decoding import instructions
from ethos_cp.sim.device import Device
from ethos_cp.sim.family import AnyFamily
from ethos_cp.sim.footprint import Canvas, map_bytes
from ethos_cp.sim.memory_map import MemoryMap
from ethos_cp.sim.payload import unwrap


@cache
def vela_envelope(package: str) -> frozenset[str]:
    return frozenset(files(package).joinpath("vela.txt").read_text(encoding="utf-8").splitlines())


def classify(family: AnyFamily, image: Image) -> Iterator[frozenset[str]]:
    """For each kernel or DMA command in turn, with the traits of the waits before it. The image must have no hazard."""
    memory_map = MemoryMap(image, strict=False)
    for call in image.calls:
        yield from _Classifier(family, memory_map, call).commands()


class _Classifier:
    """Performs the plain transfers alone, which is enough to see each command's weights and table."""

    def __init__(self, family: AnyFamily, memory_map: MemoryMap, call: NpuCall) -> None:
        self.family, self.stream = family, family.decode(call.payload)
        memory, self.canvas = np.zeros(memory_map.size_bytes, np.uint8), Canvas(memory_map.size_bytes)
        for place, data in memory_map.constants:
            place.of(memory)[:] = data
        self.device = Device(memory, np.random.default_rng(0))
        self.device.regions = memory_map.regions(call, self.stream.npu)
        self.instructions = instructions(unwrap(call.payload).words, set(family.codes.values()))
        self.registers: dict[int, int] = {}
        self.previous: KernelCommand | None = None

    def commands(self) -> Iterator[frozenset[str]]:
        waits: list[str] = []
        product = self.stream.npu.series.removeprefix("ethos-").upper()
        for command in self.stream.commands:
            if isinstance(command, DmaWait | KernelWait):
                name = "DMA_WAIT" if isinstance(command, DmaWait) else "KERNEL_WAIT"
                waits.append(f"waits: {name} {command.outstanding} on {product}")
            elif isinstance(command, DmaCommand | KernelCommand):
                own = self.transfer(command) if isinstance(command, DmaCommand) else self.kernel(command)
                yield frozenset((*waits, *own))
                waits = []

    def transfer(self, command: DmaCommand) -> Iterator[str]:
        places = [
            {0: "constants", LUT_REGION: "a table"}.get(end.region, "memory")
            for end in (command.source, command.destination)
        ]
        route = f"from {places[0]} to {places[1]}"
        if command.indices:
            yield f"operation: a {'scatter' if command.indices.scatters else 'gather'} {route}"
            yield f"operation: an indexed DMA of {'several planes' if command.planes > 1 else 'one plane'}"
        else:
            self.device.transfer(command)
            yield f"operation: a DMA {route}" + " with strides" * (command.rows > 1)

    def kernel(self, command: KernelCommand) -> Iterator[str]:
        for member in command.members:
            for position, code, value in self.instructions:
                if position == member.position:
                    break
                self.registers[code] = value
            yield from self.family.traits(member, self.stream.npu, self.registers, self.device)
            broadcast = (
                each for each in member.inputs if member.operation.is_elementwise and each.shape != member.shape
            )
            if command.blockdep and any(map(self.was_just_written, broadcast)):
                yield "waits: BLOCKDEP above 0 into a broadcast input"
        self.previous = command.members[-1]

    def was_just_written(self, source: FeatureMap) -> bool:
        if not (self.previous and self.previous.ofm.in_memory):
            return False
        read, written = (map_bytes(each, self.device.regions[each.region].base) for each in (source, self.previous.ofm))
        return self.canvas.meet(read, written)
