"""The tables that only the compile itself can give. docs/analysis.md has the columns."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ethos_cp.analysis.file_rows import CpuOpRow, KernelRow
from ethos_cp.ir.program import Segment
from ethos_cp.pipeline.build import Build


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
    subgraph: int


class SolveRow(NamedTuple):
    stage: str
    seconds: float
    best_cycles: int | None
    bound_cycles: int | None


def layer_numbers(build: Build) -> list[int]:
    """For each command, the place in running order of the layer that it serves."""
    numbers = {layer.plan.kernel: number for number, layer in enumerate(build.layers)}
    return [numbers[served.kernel] for served in build.served]


def layers(build: Build, kernels: Iterable[KernelRow]) -> Iterator[LayerRow]:
    owned: dict[int | None, list[KernelRow]] = defaultdict(list)
    for kernel in kernels:
        owned[kernel.layer].append(kernel)
    outputs = [kernel.ofm for kernel in build.program.kernels]
    subgraphs = [n for step, n in build.program.subgraph_of.items() if isinstance(step, Segment) for _ in step.kernels]
    for number, layer in enumerate(build.layers):
        plan, output, bounds = layer.plan, outputs[layer.plan.kernel], Counter[str]()
        for kernel in owned[number]:
            bounds[kernel.bound] += kernel.cycles - kernel.wait_cycles
            bounds["waiting"] += kernel.wait_cycles
        cycles, macs = bounds.total(), sum(kernel.macs for kernel in owned[number])
        yield LayerRow(
            layer=number,
            turn=layer.turn,
            op_index=layer.origin.op_index,
            op_kind=layer.origin.kind,
            name=layer.origin.name,
            operation=layer.operation.value,
            height=output.height,
            width=output.width,
            depth=output.depth,
            block_height=layer.block.height,
            block_width=layer.block.width,
            block_depth=layer.block.depth,
            traversal=plan.config.traversal_name,
            stripes=layer.stripes,
            weight_mode=plan.weight_mode if layer.weight_bytes else None,
            weight_bytes=layer.weight_bytes,
            sram_bytes=layer.sram_bytes,
            cycles=cycles,
            wait_cycles=bounds["waiting"],
            bound=max(bounds, key=bounds.__getitem__, default="waiting"),
            macs=macs,
            mac_use=round(macs / (max(cycles, 1) * build.target.npu.macs), 4),
            subgraph=subgraphs[plan.kernel],
        )


def cpu_ops(build: Build) -> Iterator[CpuOpRow]:
    turns = [number for number, turn in enumerate(build.schedule.turns) if not turn.kernels]
    for turn, step in zip(turns, build.cpu_ops, strict=True):
        yield CpuOpRow(
            turn, step.op.custom_code or step.op.kind, step.op.name, step.reason, build.program.subgraph_of[step]
        )


def solve(build: Build) -> Iterator[SolveRow]:
    for step in build.proof.history:
        yield SolveRow(step.stage, step.seconds, step.best_cycles, step.bound_cycles)
