"""What `explore` and `compare` print and write."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from ethos_cp.analysis.compare import Comparison
from ethos_cp.analysis.explore import Front
from ethos_cp.analysis.figures import Row
from ethos_cp.report.text import csv_bytes, dimensions, printable, table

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
    points = _records(front.points)
    header = "Budget", "SRAM, bytes", "Cycles", "Over the fastest", "File, bytes", "Plan", ""
    rows = [
        (
            *(point[name] for name in ("budget_bytes", "sram_bytes", "cycles")),
            f"{point['cycles'] / (points[-1]['cycles'] or 1) - 1:+16.1%}" if point is not points[-1] else "",
            point["file_bytes"],
            point["status"],
            "<- knee" * point["knee"],
        )
        for point in points
    ]
    theirs = [(name, b["sram_bytes"], b["cycles"], b["file_bytes"]) for name, builds in others.items() for b in builds]
    blocks = [table(header, rows), "Compile with --arena-cache-size BUDGET to get a point."]
    if theirs:
        blocks.append(table(("Other builds", "SRAM, bytes", "Cycles", "File, bytes"), theirs))
    return "\n\n".join(blocks)


def comparison_text(comparison: Comparison) -> str:
    builds = _records(comparison.builds)
    rows = [(title, *("-" if b[name] is None else b[name] for b in builds)) for name, title in _COMPARED.items()]
    blocks = [table(("", *(build["build"] for build in builds)), rows), *_remarks(builds)]
    layers = [layer for layer in _records(comparison.layers[:LISTED_LAYERS]) if layer["saved_cycles"]]
    if layers:
        rows = [(each["saved_cycles"], _way(each, "cpsat"), _way(each, "greedy"), each["name"]) for each in layers]
        blocks.append(
            "Where CP-SAT differs most from greedy:\n" + table(("Cycles saved", "cpsat", "greedy", "Layer"), rows)
        )
    return "\n\n".join(blocks)


def _remarks(builds: Sequence[Row]) -> Iterator[str]:
    for build in builds:
        if build.get("error"):
            yield printable(f"{build['build']} failed: {build['error']}")
    if len({build["cpu_operators"] for build in builds} - {None}) > 1:
        yield "The builds leave different operators to the CPU, whose time is not counted."


def _way(layer: Row, solver: str) -> str:
    block = dimensions(layer[f"block_{side}_{solver}"] for side in ("height", "width", "depth"))
    stripes, weights = layer[f"stripes_{solver}"], layer[f"weight_mode_{solver}"]
    return ", ".join([f"block {block}", *[f"{stripes} stripes"] * (stripes > 1), *[weights] * bool(weights)])


def _records(frame: pd.DataFrame) -> list[Row]:
    """Python's own values. Result tables have nullable columns, so a missing one is None."""
    return [{str(name): value for name, value in row.items()} for row in frame.to_dict("records")]
