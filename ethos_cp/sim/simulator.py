"""All that verifying, compiling and reporting know of an NPU family's streams."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from ethos_cp.hw.npu import Hwc
from ethos_cp.hw.target import Target
from ethos_cp.ir.image import Image
from ethos_cp.ir.intent import Intent
from ethos_cp.ir.program import Operation
from ethos_cp.sim.hazards.kinds import Hazard
from ethos_cp.sim.machine import Machine, RunOnCpu
from ethos_cp.sim.timing import Timing


class BankUse(NamedTuple):
    """How a command shares out the NPU's internal memory."""

    output: int
    inputs: int
    accumulators: int
    luts: int
    free: int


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


class Simulator(Protocol):
    def hazards(self, image: Image, strict: bool = False, intent: Intent | None = None) -> tuple[Hazard, ...]:
        """Every reason why hardware might not do what the image says, in the order of execution.

        `strict` adds the rules that our own files keep and Vela's do not: above all, that only declared tensors survive
        from one `ethos-u` operator to the next. With the compiler's `intent`, each read must also find the bytes meant.
        """

    def machine(self, image: Image, run_on_cpu: RunOnCpu, strict: bool = False) -> Machine: ...

    def time(self, image: Image, target: Target) -> Timing: ...

    def describe(self, image: Image) -> Iterator[KernelFacts | DmaFacts]:
        """One for each of `Timing.commands`."""

    def outside_envelope(self, image: Image) -> Iterator[frozenset[str]]:
        """For each of `Timing.commands`, its traits that none of Vela's streams has."""

    def headlines(self, payload: bytes) -> list[tuple[int, str]]:
        """Each command's position in words, and a line about it."""

    def disassemble(self, payload: bytes) -> list[str]: ...
