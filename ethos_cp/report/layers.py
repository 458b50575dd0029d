"""Vela's per-layer table, with a row for each kernel and each CPU operator."""

from collections.abc import Iterator

from ethos_cp.analysis.compilation import Compilation
from ethos_cp.analysis.figures import Row
from ethos_cp.analysis.plan_rows import LayerRow, cpu_ops
from ethos_cp.pipeline.build import Layer
from ethos_cp.report.traffic import by_memory, compute_cycles

_ACCESS_COLUMNS = {"Sram": "SRAM AC", "Dram": "DRAM AC", "OnChipFlash": "OnFlash AC", "OffChipFlash": "OffFlash AC"}
LAYER_COLUMNS = (
    *("Original Operator", "NNG Operator", "Target", "Staging Usage", "Peak% (Staging)"),
    *("Op Cycles", "Network% (cycles)", "NPU", *_ACCESS_COLUMNS.values()),
    *("MAC Count", "Network% (MAC)", "Util% (MAC)", "Name"),
)


def planned_layers(compilation: Compilation) -> list[LayerRow]:
    return [LayerRow._make(row) for row in compilation.tables.sheets["layers"].rows]


def layer_rows(compilation: Compilation) -> list[Row]:
    """In running order. A CPU operator is not timed, so it has no figures."""
    on_cpu: list[tuple[int, Row]] = [
        (op.turn, {"Original Operator": op.kind, "NNG Operator": op.kind, "Target": "CPU", "Name": op.name})
        for op in cpu_ops(compilation)
    ]
    return [row for _, row in sorted([*_npu_rows(compilation), *on_cpu], key=lambda pair: pair[0])]


def _npu_rows(compilation: Compilation) -> Iterator[tuple[int, Row]]:
    peak_bytes = max((layer.sram_bytes for layer in compilation.layers), default=0)
    macs = compilation.timing.macs
    for layer, planned in zip(compilation.layers, planned_layers(compilation), strict=True):
        row: Row = {
            "Original Operator": planned.op_kind,
            "NNG Operator": planned.operation,
            "Target": "NPU",
            "Staging Usage": planned.sram_bytes,
            "Peak% (Staging)": _percent(planned.sram_bytes, peak_bytes),
            "Op Cycles": planned.cycles,
            "Network% (cycles)": _percent(planned.cycles, compilation.cycles),
            "MAC Count": planned.macs,
            "Network% (MAC)": _percent(planned.macs, macs),
            "Util% (MAC)": _percent(planned.mac_use, 1),
            "Name": planned.name,
        }
        yield layer.turn, row | _unit_cycles(compilation, layer)


def _unit_cycles(compilation: Compilation, layer: Layer) -> Row:
    busy = by_memory(compilation.target, (command.traffic.busy_cycles for command in layer.commands))
    return {"NPU": compute_cycles(layer.commands)} | {column: busy[kind] for kind, column in _ACCESS_COLUMNS.items()}


def _percent(part: float, whole: float) -> float:
    return round(100 * part / whole, 2) if whole else 0.0
