"""The tables that only the compile itself can give. docs/analysis.md has the columns."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ethos_cp.analysis.file_rows import BufferRow, CpuOpRow, KernelRow
from ethos_cp.hw.target import REGION_NAMES
from ethos_cp.pipeline.build import Compilation


class LayerRow(NamedTuple):
    layer: int
    turn: int
    op_index: int | None
    op_kind: str
    name: str
    operation: str
    height: int
    width: int
    depth: int
    block_height: int
    block_width: int
    block_depth: int
    traversal: str
    stripes: int
    weight_mode: str | None
    weight_bytes: int
    sram_bytes: int
    cycles: int
    wait_cycles: int
    bound: str
    macs: int
    mac_use: float


class SolveRow(NamedTuple):
    stage: str
    seconds: float
    best_cycles: int | None
    bound_cycles: int | None


def layer_numbers(compilation: Compilation) -> list[int]:
    """For each command, the place in running order of the layer that it serves."""
    numbers = {layer.plan.kernel: number for number, layer in enumerate(compilation.layers)}
    return [numbers[served.kernel] for served in compilation.served]


def layers(compilation: Compilation, kernels: Iterable[KernelRow]) -> Iterator[LayerRow]:
    owned: dict[int | None, list[KernelRow]] = defaultdict(list)
    for kernel in kernels:
        owned[kernel.layer].append(kernel)
    outputs = [kernel.ofm for kernel in compilation.program.kernels]
    for number, layer in enumerate(compilation.layers):
        plan, output, bounds = layer.plan, outputs[layer.plan.kernel], Counter[str]()
        for kernel in owned[number]:
            bounds[kernel.bound] += kernel.cycles - kernel.wait_cycles
            bounds["waiting"] += kernel.wait_cycles
        cycles, macs = bounds.total(), sum(kernel.macs for kernel in owned[number])
        yield LayerRow(
            number,
            layer.turn,
            *layer.origin,
            layer.operation.value,
            output.height,
            output.width,
            output.depth,
            *plan.block,
            plan.traversal.value,
            layer.stripes,
            plan.weight_mode if layer.weight_bytes else None,
            layer.weight_bytes,
            layer.sram_bytes,
            cycles,
            bounds["waiting"],
            bounds.most_common(1)[0][0],
            macs,
            round(macs / (max(cycles, 1) * compilation.target.npu.macs), 4),
        )


def buffers(compilation: Compilation) -> Iterator[BufferRow]:
    for each in compilation.buffers:
        where = REGION_NAMES[each.region], compilation.target.regions[each.region].kind, each.address
        life = each.first_turn, each.last_turn
        yield BufferRow(each.name, each.kind, *where, each.size_bytes, *life, each.layout or None)


def cpu_ops(compilation: Compilation) -> Iterator[CpuOpRow]:
    turns = [number for number, turn in enumerate(compilation.schedule.turns) if not turn.kernels]
    for turn, step in zip([*turns, *[None] * len(compilation.nested_ops)], compilation.cpu_ops, strict=True):
        yield CpuOpRow(turn, step.op.custom_code or step.op.kind, step.op.name, step.reason)


def solve(compilation: Compilation) -> Iterator[SolveRow]:
    for step in compilation.proof.history:
        yield SolveRow(step.stage, step.seconds, step.best_cycles, step.bound_cycles)
