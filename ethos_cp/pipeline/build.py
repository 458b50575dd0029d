"""The result of a compile."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from ethos_cp.emit.image import Served
from ethos_cp.hw.npu import Hwc
from ethos_cp.hw.target import REGION_NAMES, Target
from ethos_cp.ir.graph import Graph
from ethos_cp.ir.image import Image
from ethos_cp.ir.program import CpuOp, Operation, Origin, Program
from ethos_cp.options import Options
from ethos_cp.plan.solution import Proof, Status, status_of
from ethos_cp.schedule.decisions import KernelPlan, Place, Schedule, WeightBuffer
from ethos_cp.schedule.liveness import buffers_of
from ethos_cp.sim.timing import CommandTiming, Timing


class Layer(NamedTuple):
    """One NPU kernel."""

    origin: Origin
    operation: Operation
    turn: int  # kernels of one turn run interleaved
    plan: KernelPlan
    stripes: int
    sram_bytes: int  # live during its turn
    weight_bytes: int  # encoded, with scales
    commands: tuple[CommandTiming, ...]  # the DMAs that serve it too

    @property
    def block(self) -> Hwc:
        return self.plan.config.block


class BufferRow(NamedTuple):
    """One block of the arena or the cache, as the `buffers` table has it."""

    name: str
    kind: str
    region: str
    memory: str
    address: int
    size_bytes: int
    first_turn: int
    last_turn: int
    layout: str | None


class Budget(NamedTuple):
    """The SRAM within which the plan was chosen, and over which its bound holds."""

    size_bytes: int | None = None
    origin: Literal["none", "flag", "tensor arena", "memory mode", "default", "eased", "knee"] = "none"
    is_narrow: bool = False  # its cascades or its order were picked for this budget, so the bound covers no other


@dataclass(frozen=True, eq=False)
class Build:
    model: bytes = field(repr=False)  # the output file
    file_bytes: int  # of it that firmware keeps: a raw archive's packaging does not count
    target: Target
    options: Options
    sram_bytes: int  # of the memory that was planned for: the cache if it is in use, and otherwise the arena
    floor_bytes: int  # what the model's inputs, outputs and state need of that memory by themselves
    predicted_cycles: int  # the planner's objective
    proof: Proof = field(repr=False)
    source_sha256: str = field(repr=False)
    graphs: Mapping[int, Graph] = field(repr=False)  # the source's subgraphs
    program: Program = field(repr=False)
    schedule: Schedule = field(repr=False)
    image: Image = field(repr=False)
    timing: Timing = field(repr=False)
    served: tuple[Served, ...] = field(repr=False)  # like timing.commands
    weight_bytes: tuple[int, ...] = field(repr=False)  # by kernel
    budget: Budget = field(default=Budget(), repr=False)
    notes: tuple[str, ...] = ()
    stage_seconds: Mapping[str, float] = field(default_factory=dict, repr=False)

    @property
    def graph(self) -> Graph:
        return self.graphs[0]

    @property
    def cycles(self) -> int:
        """Simulated, on the NPU alone."""
        return self.timing.cycles

    @property
    def cpu_ops(self) -> tuple[CpuOp, ...]:
        return self.program.cpu_ops

    @property
    def status(self) -> Status:
        return status_of(self.proof, self.objective, self.bound)

    @property
    def objective(self) -> int:
        """Bytes if the goal is Size, and otherwise predicted cycles. So is `bound`."""
        return self.sram_bytes if self.options.optimise == "Size" else self.predicted_cycles

    @property
    def bound(self) -> int:
        return self.proof.bound_bytes if self.options.optimise == "Size" else self.proof.bound_cycles

    @cached_property
    def buffers(self) -> tuple[BufferRow, ...]:
        def row(name: str, kind: str, box: Place | WeightBuffer, last_turn: int, layout: str | None) -> BufferRow:
            region, memory = REGION_NAMES[box.region], self.target.regions[box.region].kind
            return BufferRow(name, kind, region, memory, box.address, box.size_bytes, box.first_turn, last_turn, layout)

        kernels, rows = list(self.program.kernels), []
        for buffer, place in zip(buffers_of(self.program), self.schedule.places, strict=True):
            if buffer in self.program.external:
                continue
            kind, layout = "ring" if place.ring_rows else "tensor", "NHCWB16" if place.bricked else "NHWC"
            rows.append(row(buffer.name, kind, place, place.last_turn, layout))
        for number, turn in enumerate(self.schedule.turns):
            for plan in turn.kernels:
                name = kernels[plan.kernel].origin.name
                rows += [row(name, "weights", buffer, number, None) for buffer in plan.weight_buffers]
        return tuple(rows)

    @cached_property
    def layers(self) -> tuple[Layer, ...]:
        """In running order."""
        kernels = list(self.program.kernels)
        commands: list[list[CommandTiming]] = [[] for _ in kernels]
        for served, command in zip(self.served, self.timing.commands, strict=True):
            commands[served.kernel].append(command)
        in_sram = live_bytes((buffer for buffer in self.buffers if buffer.memory == "Sram"), len(self.schedule.turns))
        return tuple(
            Layer(
                kernels[plan.kernel].origin,
                kernels[plan.kernel].operation,
                number,
                plan,
                sum(stripe.member == member for stripe in turn.stripes),
                in_sram[number],
                self.weight_bytes[plan.kernel],
                tuple(commands[plan.kernel]),
            )
            for number, turn in enumerate(self.schedule.turns)
            for member, plan in enumerate(turn.kernels)
        )


def live_bytes(buffers: Iterable[BufferRow], turns: int) -> list[int]:
    """In each turn. Bytes that two overlapping buffers share count once."""
    totals, reached = [0] * turns, [0] * turns
    for buffer in sorted(buffers, key=lambda buffer: buffer.address):
        for turn in range(buffer.first_turn, buffer.last_turn + 1):
            end = max(reached[turn], buffer.address + buffer.size_bytes)
            totals[turn] += end - max(reached[turn], buffer.address)
            reached[turn] = end
    return totals
