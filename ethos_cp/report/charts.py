"""The charts of a build, drawn from its tables, and the curve of `explore`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, cycle, pairwise

from ethos_cp.analysis.explore import Front
from ethos_cp.analysis.figures import Row
from ethos_cp.analysis.tables import Tables
from ethos_cp.hw.npu import LUT_SLOT_BYTES, LUT_SLOTS
from ethos_cp.report.facts import KIB
from ethos_cp.report.footprint import MEMORY_LABELS
from ethos_cp.report.svg import ALERT, BLUE, GREEN, GREY, INK, ORANGE, PINK, SKY, WIDTH, Chart, ChartAxis, lanes

_BUFFER_KEYS = {"tensor": ("whole tensor", BLUE), "ring": ("a few rows", GREEN), "weights": ("weights", ORANGE)}
_BOUND_COLOURS = {"MAC": BLUE, "output": SKY, "AXI0": GREEN, "AXI1": ORANGE, "weights": PINK, "latency": GREY}
_BANK_COLOURS = {"output": GREY, "input": SKY, "accumulator": BLUE}
_HEADROOM = 1.12
_MOST_TURN_MARKS = 20
_LOG_SPAN = 8  # a range of more than this ratio gets a logarithmic axis


def memory_map(tables: Tables, region: str) -> str:
    buffers = [buffer for buffer in tables.rows("buffers") if buffer["region"] == region]
    top_bytes = max((buffer["address"] + buffer["size_bytes"] for buffer in buffers), default=0)
    memory = "".join(f" in {MEMORY_LABELS[buffer['memory']]}" for buffer in buffers[:1])
    (x, edges), top = _turn_axis(tables), top_bytes / KIB
    chart = Chart(f"The {region}{memory}", x, ChartAxis("Address, KiB", top * _HEADROOM or 1), 420)
    for buffer in sorted(buffers, key=lambda buffer: -buffer["size_bytes"]):
        start, size = buffer["address"], buffer["size_bytes"]
        corners = (edges[buffer["first_turn"]], start / KIB), (edges[buffer["last_turn"] + 1], (start + size) / KIB)
        colour = chart.key(*_BUFFER_KEYS.get(buffer["kind"], (buffer["kind"], PINK)))
        chart.box(*corners, colour, f"{buffer['name']}: {size:,} bytes at {start:,}", outlined=True)
    turns = range(len(edges) - 1)
    live = [_covered_bytes(b for b in buffers if b["first_turn"] <= turn <= b["last_turn"]) for turn in turns]
    peak = live.index(max(live))
    left, right = edges[peak : peak + 2]
    chart.line([(x.low, top), (x.high, top)], ALERT, dashed=True)
    chart.line([(left, 0), (left, top), (right, top), (right, 0)], chart.key("peak", ALERT))
    chart.label(((left + right) / 2, top), f"{live[peak]:,} of {top_bytes:,} bytes are live in turn {peak}", ALERT)
    return chart.svg()


def timeline(tables: Tables) -> str:
    x, unit = _time_axis(tables)
    chart = Chart("Compute, coloured by what bounds it, and DMA", x, lanes("", ("DMA", "Compute")), 220)
    names = [layer["name"] for layer in tables.rows("layers")]
    for kernel in _merged(tables, "kernels", ("layer", "bound")):
        colour = chart.key(kernel["bound"], _BOUND_COLOURS.get(kernel["bound"], GREY))
        tip = "" if kernel["layer"] is None else f"layer {kernel['layer']}: {names[kernel['layer']]}"
        chart.box((kernel["start_cycle"] / unit, 1.1), (kernel["end_cycle"] / unit, 1.9), colour, tip)
    for dma in _merged(tables, "dmas", ("layer", "destination")):
        colour = chart.key("table load", ALERT) if dma["destination"] == "shram" else chart.key("transfer", INK)
        tip = f"to {dma['destination']}, for layer {dma['layer']}"
        chart.box((dma["start_cycle"] / unit, 0.1), (dma["end_cycle"] / unit, 0.9), colour, tip)
    return chart.svg()


def shram_banks(tables: Tables) -> str:
    (x, unit), columns = _time_axis(tables), [f"{part}_banks" for part in (*_BANK_COLOURS, "free", "table")]
    kernels = _merged(tables, "shram", columns)
    banks = max((sum(kernel[column] for column in columns) for kernel in kernels), default=1)
    has_banks = "u85" not in tables.rows("summary")[0]["accelerator"]
    title, unit_name = ("SHRAM in use", "Banks of 1 KiB") if has_banks else ("The NPU's buffers in use", "KiB")
    chart = Chart(title, x, ChartAxis(unit_name, banks, whole=True), 280)
    for kernel in kernels:
        start, end, used = kernel["start_cycle"] / unit, kernel["end_cycle"] / unit, 0
        for part, colour in _BANK_COLOURS.items():
            if count := kernel[f"{part}_banks"]:
                chart.box((start, used), (end, used + count), chart.key(part, colour))
                used += count
        if kernel["table_banks"]:
            chart.box((start, banks - kernel["table_banks"]), (end, banks), chart.key("kept for tables", PINK))
    return chart.svg()


def lut_slots(tables: Tables) -> str:
    x, unit = _time_axis(tables)
    chart = Chart("Lookup tables", x, lanes("Slot of 256 bytes", list(map(str, range(LUT_SLOTS)))), 260)
    loads = tables.rows("luts")
    lost = [kernel["start_cycle"] for kernel in tables.rows("shram") if not kernel["table_banks"]]
    for slot in range(LUT_SLOTS):
        starts = [
            each["start_cycle"] for each in loads if 0 <= slot - each["slot"] < each["size_bytes"] / LUT_SLOT_BYTES
        ]
        for start in starts:
            end = min((time for time in (*starts, *lost) if time > start), default=x.high * unit)
            chart.box((start / unit, slot + 0.1), (end / unit, slot + 0.9), chart.key("loaded", GREY), outlined=True)
    for kernel in _merged(tables, "shram", ("lut_slot",)):
        if (slot := kernel["lut_slot"]) is not None:
            span = (kernel["start_cycle"] / unit, slot + 0.1), (kernel["end_cycle"] / unit, slot + 0.9)
            chart.box(*span, chart.key("in use, by its first slot", PINK))
    return chart.svg()


def convergence(tables: Tables) -> str:
    steps = tables.rows("solve")
    values = [step[name] for step in steps for name in ("best_cycles", "bound_cycles") if step[name] is not None]
    y, unit = _cycle_axis(values or [0])
    x = ChartAxis("Deterministic seconds of search", max((step["seconds"] for step in steps), default=0) * 1.1 or 1)
    chart = Chart("The search", x, y, 300)
    for name, label, colour in (("bound_cycles", "proved bound", ORANGE), ("best_cycles", "best plan", BLUE)):
        known = [step for step in steps if step[name] is not None]
        if known:
            chart.stairs([(step["seconds"], step[name] / unit) for step in known], chart.key(label, colour))
        for step in known:
            chart.dot((step["seconds"], step[name] / unit), colour, f"{step['stage']}: {step[name]:,} cycles")
    return chart.svg()


def front_chart(title: str, front: Front, others: Mapping[str, Sequence[Row]]) -> str:
    """`others` holds the figures of other compilers' builds, by the name to show."""
    ours = [{"sram_bytes": each.sram_bytes, "cycles": each.cycles} for each in front.compilations]
    everything = [*ours, *(build for builds in others.values() for build in builds)]
    sizes = [build["sram_bytes"] / KIB for build in everything]
    y, unit = _cycle_axis([build["cycles"] for build in everything])
    x = ChartAxis("SRAM, KiB", max(*sizes, 1 / KIB) * 1.05)
    if 0 < min(sizes) * _LOG_SPAN < max(sizes):
        x = ChartAxis("SRAM, KiB (logarithmic)", max(sizes) * 1.15, min(sizes) / 1.15, log=True)
    chart = Chart(title, x, y, 440)

    def place(build: Row) -> tuple[float, float]:
        return build["sram_bytes"] / KIB, build["cycles"] / unit

    chart.stairs(list(map(place, ours)), BLUE)
    for (name, builds), colour in zip([("ethos-cp", ours), *others.items()], cycle((BLUE, ORANGE, GREEN, PINK))):
        for build in builds:
            chart.dot(
                place(build), chart.key(name, colour), f"{build['sram_bytes']:,} bytes, {build['cycles']:,} cycles"
            )
    chart.dot(place(ours[front.compilations.index(front.knee)]), chart.key("knee", ALERT), ring=True)
    return chart.svg()


def _covered_bytes(buffers: Iterable[Row]) -> int:
    """Bytes that two overlapping buffers share count once."""
    total = reached = 0
    for start, size_bytes in sorted((buffer["address"], buffer["size_bytes"]) for buffer in buffers):
        total += max(0, start + size_bytes - max(reached, start))
        reached = max(reached, start + size_bytes)
    return total


def _cycle_unit(cycles: int) -> tuple[int, str]:
    if cycles >= 10**6:
        return 10**6, "Millions of cycles"
    return (10**3, "Thousands of cycles") if cycles >= 10**4 else (1, "Cycles")


def _cycle_axis(cycles: Sequence[int]) -> tuple[ChartAxis, int]:
    """Spans just these values, with a margin."""
    low, high = min(cycles), max(cycles)
    margin, (unit, title) = max((high - low) * 0.12, high * 0.001, 1), _cycle_unit(high)
    return ChartAxis(title, (high + margin) / unit, max(0, low - margin) / unit), unit


def _turn_axis(tables: Tables) -> tuple[ChartAxis, list[float]]:
    """And where each turn starts. Even a CPU operator, which is not timed, gets some width."""
    turns = [*(row["last_turn"] for row in tables.rows("buffers")), *(row["turn"] for row in tables.rows("layers"))]
    cycles = [0] * (1 + max(turns, default=0))
    for layer in tables.rows("layers"):
        cycles[layer["turn"]] += layer["cycles"]
    mean = sum(cycles) / len(cycles) or 1
    edges = list(accumulate((count + mean / 6 if count else mean for count in cycles), initial=0.0))
    marks: list[tuple[float, str]] = []
    for turn, (start, end) in enumerate(pairwise(edges)):
        if not marks or (start + end) / 2 - marks[-1][0] > edges[-1] / _MOST_TURN_MARKS:
            marks.append(((start + end) / 2, str(turn)))
    title = "Turn: a layer, a cascade of layers or a CPU operator. A longer turn is wider"
    return ChartAxis(title, edges[-1], marks=marks), edges


def _time_axis(tables: Tables) -> tuple[ChartAxis, int]:
    cycles = tables.rows("summary")[0]["cycles"]
    unit, title = _cycle_unit(cycles)
    return ChartAxis(title, max(cycles, 1) / unit), unit


def _merged(tables: Tables, name: str, columns: Sequence[str]) -> list[Row]:
    """Joins commands that look alike and are under half a pixel apart, which keeps the drawing small."""
    gap_cycles = tables.rows("summary")[0]["cycles"] / WIDTH / 2
    spans: list[Row] = []
    for row in tables.rows(name):
        is_alike = spans and all(row[column] == spans[-1][column] for column in columns)
        if is_alike and row["start_cycle"] - spans[-1]["end_cycle"] < gap_cycles:
            spans[-1]["end_cycle"] = row["end_cycle"]
        else:
            spans.append(row)
    return spans
