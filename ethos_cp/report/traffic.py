"""Adds the simulator's bus traffic up by kind of memory, as Vela's reports do."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ethos_cp.hw.target import Target
from ethos_cp.integers import ceil_div
from ethos_cp.ir.image import Image
from ethos_cp.report.footprint import MEMORY_LABELS
from ethos_cp.sim.u55.decode import decode
from ethos_cp.sim.u55.decoded import DmaCommand, KernelCommand
from ethos_cp.sim.u55.timing import CommandTiming, Timing


class MemoryTraffic(NamedTuple):
    feature_map_read_bytes: int
    feature_map_write_bytes: int
    weight_read_bytes: int  # with scales and tables
    weight_write_bytes: int
    total_bytes: int  # with the command stream
    busy_cycles: int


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
    streams = [decode(call.payload) for call in image.calls]
    for timed in timing.commands:
        command = streams[timed.call].commands[timed.command]
        if isinstance(command, KernelCommand):
            weight_reads.append(_weight_reads(command))
        elif isinstance(command, DmaCommand) and command.source.region == 0:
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


def _weight_reads(command: KernelCommand) -> list[float]:
    """Each block of pixels reads all the weights again."""
    shape, block = command.ofm.shape, command.block
    passes = ceil_div(shape.height, block.height) * ceil_div(shape.width, block.width)
    by_region = [0.0] * 3
    for part in (*command.weights, *command.scales):
        by_region[part.region] += passes * part.size_bytes
    return by_region
