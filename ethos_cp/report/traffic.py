"""Adds the simulator's bus traffic up by kind of memory, as Vela's reports do."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ethos_cp.hw.target import Target
from ethos_cp.ir.image import Image
from ethos_cp.report.footprint import MEMORY_LABELS
from ethos_cp.sim.registry import simulator_for
from ethos_cp.sim.simulator import KernelFacts
from ethos_cp.sim.timing import CommandTiming, Timing


class MemoryTraffic(NamedTuple):
    feature_map_read_bytes: int
    feature_map_write_bytes: int
    weight_read_bytes: int  # with scales and tables
    weight_write_bytes: int
    total_bytes: int  # with the command stream
    busy_cycles: int

    @property
    def byte_counts(self) -> dict[str, int]:
        return {name: count for name, count in self._asdict().items() if name.endswith("_bytes")}


def by_memory(target: Target, by_region: Iterable[Sequence[float]]) -> dict[str, int]:
    totals = dict.fromkeys(MEMORY_LABELS, 0.0)
    for amounts in by_region:
        for memory, amount in zip(target.regions, amounts, strict=True):
            totals[memory.kind] += amount
    return {kind: round(total) for kind, total in totals.items()}


def compute_cycles(commands: Iterable[CommandTiming]) -> int:
    """What the commands would take if memory never held them up."""
    return round(sum(max(command.mac_cycles, command.output_cycles) for command in commands))


def memory_traffic(image: Image, timing: Timing, target: Target) -> dict[str, MemoryTraffic]:
    weight_reads: list[Sequence[float]] = []
    weight_writes: list[Sequence[float]] = []
    for timed, command in zip(timing.commands, simulator_for(image).describe(image), strict=True):
        if isinstance(command, KernelFacts):
            weight_reads.append(command.weight_read_bytes)
        elif command.moves_constants:
            weight_reads.append(timed.traffic.read_bytes)
            weight_writes.append(timed.traffic.written_bytes)
    reads = by_memory(target, (timed.traffic.read_bytes for timed in timing.commands))
    writes = by_memory(target, [timing.traffic.written_bytes])
    weights_in, weights_out = by_memory(target, weight_reads), by_memory(target, weight_writes)
    totals = by_memory(target, [timing.traffic.read_bytes, timing.traffic.written_bytes])
    busy = by_memory(target, [timing.traffic.busy_cycles])
    return {
        kind: MemoryTraffic(
            reads[kind] - weights_in[kind],
            writes[kind] - weights_out[kind],
            weights_in[kind],
            weights_out[kind],
            totals[kind],
            busy[kind],
        )
        for kind in MEMORY_LABELS
    }
