"""All that verifying, compiling and reporting know of an NPU family's streams."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ethos_cp.hw.npu import LUT_SLOT_BYTES, Hwc, Npu
from ethos_cp.hw.registers import LUT_REGION
from ethos_cp.hw.target import CONSTANTS, REGION_NAMES, Target
from ethos_cp.ir.image import Image
from ethos_cp.ir.intent import Intent
from ethos_cp.ir.program import Operation
from ethos_cp.sim.commands import DmaCommand, KernelCommand
from ethos_cp.sim.disassemble import disassemble, headline
from ethos_cp.sim.envelope import classify, vela_envelope
from ethos_cp.sim.family import AnyFamily, BankUse
from ethos_cp.sim.findings import Hazard
from ethos_cp.sim.hazards.search import find_hazards
from ethos_cp.sim.machine import Machine, RunOnCpu
from ethos_cp.sim.memory_map import memory_region
from ethos_cp.sim.timer import time_streams
from ethos_cp.sim.timing import Timing


class KernelFacts(NamedTuple):
    operation: Operation
    ofm: Hwc
    block: Hwc
    blockdep: int
    banks: BankUse
    lut_slot: int | None
    weight_read_bytes: tuple[float, ...]  # by region, with scales, and as often as they are read


class DmaFacts(NamedTuple):
    source: str  # a region's name, or shram
    destination: str
    address: int  # in the destination
    size_bytes: int
    lut_slot: int | None  # that it fills
    moves_constants: bool


@dataclass(frozen=True)
class Simulator:
    family: AnyFamily

    def hazards(self, image: Image, strict: bool = False, intent: Intent | None = None) -> tuple[Hazard, ...]:
        """Every reason why hardware might not do what the image says, in the order of execution.

        `strict` adds the rules that our own files keep and Vela's do not: above all, that only declared tensors survive
        from one `ethos-u` operator to the next. With the compiler's `intent`, each read must also find the bytes meant.
        """
        return find_hazards(self.family, image, strict, intent)

    def machine(self, image: Image, run_on_cpu: RunOnCpu, strict: bool = False) -> Machine:
        return Machine(self.family, image, run_on_cpu, strict)

    def time(self, image: Image, target: Target) -> Timing:
        return time_streams(self.family, [self.family.decode(call.payload) for call in image.calls], target)

    def describe(self, image: Image) -> Iterator[KernelFacts | DmaFacts]:
        """One for each of `Timing.commands`."""
        for stream in (self.family.decode(call.payload) for call in image.calls):
            for command in stream.commands:
                if isinstance(command, KernelCommand):
                    yield _kernel_facts(command, self.family.banks(command, stream.npu))
                elif isinstance(command, DmaCommand):
                    yield _dma_facts(command, stream.npu)

    def traits(self, image: Image) -> Iterator[frozenset[str]]:
        """For each of `Timing.commands`."""
        return classify(self.family, image)

    def outside_envelope(self, image: Image) -> Iterator[frozenset[str]]:
        """For each of `Timing.commands`, its traits that none of Vela's streams has."""
        return (traits - vela_envelope(self.family.package) for traits in self.traits(image))

    def headlines(self, payload: bytes) -> list[tuple[int, str]]:
        """Each command's position in words, and a line about it."""
        return [(command.position, headline(command)) for command in self.family.decode(payload).commands]

    def disassemble(self, payload: bytes) -> list[str]:
        return disassemble(self.family, payload)


def _kernel_facts(command: KernelCommand, banks: BankUse) -> KernelFacts:
    by_region = [0.0] * len(REGION_NAMES)
    for part in (*command.weights, *command.scales):
        by_region[memory_region(part.region)] += command.weight_reads * part.size_bytes
    lut_slot = next((member.lut_slot for member in command.members if member.lut_slot is not None), None)
    return KernelFacts(
        command.operation, command.shape, command.block, command.blockdep, banks, lut_slot, tuple(by_region)
    )


def _dma_facts(command: DmaCommand, npu: Npu) -> DmaFacts:
    source, destination = command.source, command.destination
    slot = (destination.address - npu.lut_address) // LUT_SLOT_BYTES
    return DmaFacts(
        source=_region_name(source.region),
        destination=_region_name(destination.region),
        address=destination.address,
        size_bytes=command.size_bytes,
        lut_slot=slot if destination.region == LUT_REGION else None,
        moves_constants=source.region == CONSTANTS and not command.indices,
    )


def _region_name(region: int) -> str:
    return "shram" if region == LUT_REGION else REGION_NAMES[memory_region(region)]
