"""The details that the --verbose and --show flags print."""

from collections.abc import Callable
from dataclasses import asdict, astuple

from ethos_cp.hw.target import REGION_NAMES
from ethos_cp.ir.graph import Tensor
from ethos_cp.report.facts import disassembly, edges_table, entry_parts, row
from ethos_cp.report.footprint import MEMORY_LABELS
from ethos_cp.report.layers import LAYER_COLUMNS, layer_rows, planned_layers
from ethos_cp.report.outcome import Outcome
from ethos_cp.report.text import dimensions, table
from ethos_cp.report.traffic import compute_cycles, memory_traffic
from ethos_cp.sim.registry import simulator_for


def _config(outcome: Outcome) -> str:
    regions = zip(REGION_NAMES, outcome.compilation.target.regions, strict=True)
    header = ["Region", "Memory", "Port", "Clock scale", "Bytes a burst", "Read latency", "Write latency"]
    has_limits = any(memory.max_reads or memory.ports_used > 1 for memory in outcome.compilation.target.regions)
    header += ["Ports used", "Reads in flight", "Writes in flight"] * has_limits
    memories = table(header, [(name, *astuple(memory))[: len(header)] for name, memory in regions])
    options = [(name, str(value)) for name, value in asdict(outcome.compilation.options).items()]
    return f"{memories}\n\n{table(('Option', 'Value'), options)}"


def _graph(outcome: Outcome) -> str:
    def listed(tensors: tuple[Tensor, ...]) -> str:
        return ", ".join(f"{tensor.dtype}[{dimensions(tensor.shape)}]" for tensor in tensors)

    operators = [
        (op.index, f"{listed(op.outputs)} = {op.custom_code or op.kind}({listed(op.operands)})", op.name)
        for op in outcome.compilation.graph.ops
    ]
    kernels = [
        (
            kernel.origin.op_index,
            kernel.operation.value,
            ", ".join(dimensions(view.shape) for view in kernel.inputs),
            dimensions(kernel.ofm.shape),
            kernel.origin.name,
        )
        for kernel in outcome.compilation.program.kernels
    ]
    lowered = table(("Operator", "NPU kernel", "Inputs", "Output", "Name"), kernels)
    return f"{table(('Operator', 'Source', 'Name'), operators)}\n\n{lowered}"


def _quantisation(outcome: Outcome) -> str:
    def span(values: tuple[float, ...]) -> str:
        return f"{min(values):g}" if min(values) == max(values) else f"{min(values):g} to {max(values):g}"

    tensors = dict.fromkeys(tensor for op in outcome.compilation.graph.ops for tensor in (*op.operands, *op.outputs))
    rows = [
        (t.dtype, len(q.scales), span(q.scales), span(q.zero_points), t.name) for t in tensors if (q := t.quantisation)
    ]
    return table(("Type", "Scales", "Scale", "Zero point", "Name"), rows)


def _schedule(outcome: Outcome) -> str:
    rows = [
        (
            layer.turn,
            layer.operation,
            dimensions((layer.height, layer.width, layer.depth)),
            dimensions((layer.block_height, layer.block_width, layer.block_depth)),
            layer.stripes,
            layer.weight_mode or "-",
            layer.sram_bytes,
            layer.cycles,
            layer.bound,
            layer.name,
        )
        for layer in planned_layers(outcome.compilation)
    ]
    header = "Turn", "Kernel", "Output", "Block (HxWxC)", "Stripes", "Weights", "SRAM", "Cycles", "Bound by", "Name"
    return table(header, rows)


def _allocation(outcome: Outcome) -> str:
    rows = [
        (b.region, b.address, b.size_bytes, f"{b.first_turn}-{b.last_turn}", b.kind, b.layout or "", b.name)
        for b in sorted(outcome.compilation.buffers, key=lambda buffer: (buffer.first_turn, buffer.address))
    ]
    return table(("Region", "Address", "Bytes", "Turns", "Holds", "Layout", "Name"), rows)


def _weights(outcome: Outcome) -> str:
    original = row("Original weights", f"{outcome.original_weight_bytes:,}", "bytes")
    return f"{original}\n{row('Encoded, with scales and tables', f'{outcome.encoded_constant_bytes:,}', 'bytes')}"


def _commands(outcome: Outcome) -> str:
    image = outcome.compilation.image
    segments = [simulator_for(image).headlines(call.payload) for call in image.calls]
    rows = [(number, position, line) for number, lines in enumerate(segments) for position, line in lines]
    return table(("Segment", "Word", "Command"), rows)


def _performance(outcome: Outcome) -> str:
    rows = layer_rows(outcome.compilation)
    return table(LAYER_COLUMNS, ([cells.get(column, "-") for column in LAYER_COLUMNS] for cells in rows))


def _traffic(outcome: Outcome) -> str:
    compilation = outcome.compilation
    by_kind = memory_traffic(compilation.image, compilation.timing, compilation.target)
    traffic = {MEMORY_LABELS[kind]: figures for kind, figures in by_kind.items()}
    header = "Bytes moved", "Map reads", "Map writes", "Weight reads", "Weight writes", "Total"
    return "\n".join(
        [
            table(
                header,
                [(label, *figures.byte_counts.values()) for label, figures in traffic.items() if figures.total_bytes],
            ),
            "",
            row("NPU cycles", str(compute_cycles(compilation.timing.commands)), "cycles/batch"),
            *(row(f"{label} Access cycles", str(each.busy_cycles), "cycles/batch") for label, each in traffic.items()),
        ]
    )


def _edges(outcome: Outcome) -> str:
    image = outcome.compilation.image
    segments = {f"NPU segment {number} ": call for number, call in enumerate(image.calls)}
    return edges_table(image, {**entry_parts(image), **segments})


def _timing(outcome: Outcome) -> str:
    seconds = outcome.compilation.stage_seconds
    stages = [("Compile time", sum(seconds.values())), *((f"  {name}", s) for name, s in seconds.items())]
    return "\n".join(row(label, f"{spent:.3f}", "s") for label, spent in stages)


DUMPS: dict[str, Callable[[Outcome], str]] = {
    "config": _config,
    "graph": _graph,
    "quantisation": _quantisation,
    "schedule": _schedule,
    "allocation": _allocation,
    "weights": _weights,
    "commands": _commands,
    "registers": lambda outcome: disassembly(outcome.compilation.image),
    "performance": _performance,
    "traffic": _traffic,
    "edges": _edges,
    "timing": _timing,
}
