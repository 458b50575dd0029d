"""What `explore` and `compare` print and write."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING

from ethos_cp.analysis.compare import SOLVERS, Comparison
from ethos_cp.analysis.explore import Front
from ethos_cp.analysis.figures import Row
from ethos_cp.hw.target import Target, milliseconds
from ethos_cp.ir.program import Origin, short_name
from ethos_cp.report.text import csv_bytes, printable, table

if TYPE_CHECKING:
    import pandas as pd

LISTED_LAYERS = 8

_COMPARED = {
    "sram_bytes": "SRAM, bytes",
    "file_bytes": "File, bytes",
    "constant_bytes": "  weights and other constants",
    "command_bytes": "  commands",
    "other_bytes": "  the rest",
    "cycles": "NPU cycles",
    "conv_cycles": "  convolutions",
    "depthwise_cycles": "  depthwise convolutions",
    "pool_cycles": "  pools, sums and copies",
    "elementwise_cycles": "  elementwise",
    "wait_cycles": "  waiting for DMA and commands",
    "macs": "MACs",
    "kernel_commands": "Kernel commands",
    "dma_bytes": "Moved by DMA, bytes",
    "npu_segments": "NPU segments",
    "cpu_operators": "CPU operators",
    "status": "Plan",
}


def results_csv(results: pd.DataFrame) -> bytes:
    return csv_bytes(list(results.columns), _records(results))


def front_text(front: Front, others: Mapping[str, Sequence[Row]]) -> str:
    points, target = _records(front.points), front.knee.target
    header = "Budget", "SRAM, bytes", "Cycles", "Time", "Over the fastest", "File, bytes", "Plan", ""
    rows = [
        (
            *(point[name] for name in ("budget_bytes", "sram_bytes", "cycles")),
            milliseconds(point["cycles"], target),
            f"{point['cycles'] / (points[-1]['cycles'] or 1) - 1:+16.1%}" if point is not points[-1] else "",
            point["file_bytes"],
            point["status"],
            "<- knee" * point["knee"],
        )
        for point in points
    ]
    theirs = [
        (name, b["sram_bytes"], b["cycles"], milliseconds(b["cycles"], target), b["file_bytes"])
        for name, builds in others.items()
        for b in builds
    ]
    blocks = [table(header, rows), "Compile with --arena-cache-size BUDGET to get a point."]
    if theirs:
        blocks.append(table(("Other builds", "SRAM, bytes", "Cycles", "Time", "File, bytes"), theirs))
    return "\n\n".join(blocks)


def comparison_text(comparison: Comparison, target: Target) -> str:
    builds = _records(comparison.builds)
    rows = [(title, *("-" if b[name] is None else b[name] for b in builds)) for name, title in _COMPARED.items()]
    times = ("-" if build["cycles"] is None else milliseconds(build["cycles"], target) for build in builds)
    rows.insert(list(_COMPARED).index("cycles"), ("NPU time", *times))
    blocks = [table(("", *(build["build"] for build in builds)), rows), *_remarks(builds)]
    layers = [layer for layer in _records(comparison.layers[:LISTED_LAYERS]) if layer["saved_cycles"]]
    if layers:
        blocks.append("\n".join(["Where CP-SAT differs most from greedy:", *chain.from_iterable(map(_lines, layers))]))
    return "\n\n".join(blocks)


def _lines(layer: Row) -> Iterator[str]:
    name = short_name(Origin(layer["op_index"], layer["op_kind"], layer["name"]))
    saved = layer["saved_cycles"]
    yield printable(f"{name}: {abs(saved):,} cycles {'saved' if saved > 0 else 'spent'}, by {layer['differs_in']}")
    if layer["decided_cpsat"]:
        yield from (f"   {solver + ':':<7} {layer[f'decided_{solver}']}" for solver in SOLVERS)
    else:
        yield "   Both plans run it alike. It overlaps differently with the commands around it."


def _remarks(builds: Sequence[Row]) -> Iterator[str]:
    for build in builds:
        if build.get("error"):
            yield printable(f"{build['build']} failed: {build['error']}")
    if len({build["cpu_operators"] for build in builds} - {None}) > 1:
        yield "The builds leave different operators to the CPU, whose time is not counted."


def _records(frame: pd.DataFrame) -> list[Row]:
    """Python's own values. Result tables have nullable columns, so a missing one is None."""
    return [{str(name): value for name, value in row.items()} for row in frame.to_dict("records")]
