"""The simulator of Ethos-U55 and U65."""

from collections.abc import Iterator

from ethos_cp.hw.npu import LUT_SLOT_BYTES
from ethos_cp.hw.target import CONSTANTS, REGION_NAMES, Target
from ethos_cp.hw.u55.npus import OUTPUT_BANKS, U55Npu
from ethos_cp.hw.u55.registers import SHRAM_REGION
from ethos_cp.integers import ceil_div
from ethos_cp.ir.image import Image
from ethos_cp.ir.intent import Intent
from ethos_cp.sim.hazards.kinds import Hazard
from ethos_cp.sim.machine import Machine, RunOnCpu
from ethos_cp.sim.simulator import BankUse, DmaFacts, KernelFacts
from ethos_cp.sim.timing import Timing
from ethos_cp.sim.u55 import shram
from ethos_cp.sim.u55.decode import decode
from ethos_cp.sim.u55.decoded import DmaCommand, KernelCommand
from ethos_cp.sim.u55.disassemble import disassemble, headline
from ethos_cp.sim.u55.envelope import classify, vela_envelope
from ethos_cp.sim.u55.hazards import find_hazards
from ethos_cp.sim.u55.machine import U55Machine
from ethos_cp.sim.u55.timing import time_image
from ethos_cp.sim.u55.timing_kernels import memory_region


class U55Simulator:
    def hazards(self, image: Image, strict: bool = False, intent: Intent | None = None) -> tuple[Hazard, ...]:
        return find_hazards(image, strict, intent)

    def machine(self, image: Image, run_on_cpu: RunOnCpu, strict: bool = False) -> Machine:
        return U55Machine(image, run_on_cpu, strict)

    def time(self, image: Image, target: Target) -> Timing:
        return time_image(image, target)

    def describe(self, image: Image) -> Iterator[KernelFacts | DmaFacts]:
        for stream in (decode(call.payload) for call in image.calls):
            for command in stream.commands:
                if isinstance(command, KernelCommand):
                    yield _kernel_facts(command, stream.npu)
                elif isinstance(command, DmaCommand):
                    yield _dma_facts(command, stream.npu)

    def outside_envelope(self, image: Image) -> Iterator[frozenset[str]]:
        return (each.traits - vela_envelope() for each in classify(image))

    def headlines(self, payload: bytes) -> list[tuple[int, str]]:
        return [(command.position, headline(command)) for command in decode(payload).commands]

    def disassemble(self, payload: bytes) -> list[str]:
        return disassemble(payload)


def _kernel_facts(command: KernelCommand, npu: U55Npu) -> KernelFacts:
    inputs = shram.ifm_banks(command, npu) * len(command.inputs)
    accumulators, usable = shram.accumulator_banks(command, npu), shram.usable_banks(command, npu)
    banks = BankUse(
        OUTPUT_BANKS, inputs, accumulators, npu.banks - usable, usable - OUTPUT_BANKS - inputs - accumulators
    )
    shape, block = command.ofm.shape, command.block
    # Each block of pixels reads all the weights again.
    reads = ceil_div(shape.height, block.height) * ceil_div(shape.width, block.width)
    by_region = [0.0] * len(REGION_NAMES)
    for part in (*command.weights, *command.scales):
        by_region[memory_region(part.region)] += reads * part.size_bytes
    return KernelFacts(command.operation, shape, block, command.blockdep, banks, command.lut_slot, tuple(by_region))


def _dma_facts(command: DmaCommand, npu: U55Npu) -> DmaFacts:
    source, destination = command.source, command.destination
    slot = (destination.address - npu.lut_address) // LUT_SLOT_BYTES
    return DmaFacts(
        source=_region_name(source.region),
        destination=_region_name(destination.region),
        address=destination.address,
        size_bytes=command.size_bytes,
        lut_slot=slot if destination.region == SHRAM_REGION else None,
        moves_constants=source.region == CONSTANTS,
    )


def _region_name(region: int) -> str:
    return "shram" if region == SHRAM_REGION else REGION_NAMES[memory_region(region)]
