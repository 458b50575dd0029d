"""What sets a plan's peak and takes its time, and which change to the model would help."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ethos_cp.analysis.compilation import Compilation
from ethos_cp.analysis.plan_rows import LayerRow
from ethos_cp.hw.npu import BRICK_CHANNELS
from ethos_cp.hw.target import milliseconds
from ethos_cp.integers import round_up
from ethos_cp.ir.edges import converts_an_edge
from ethos_cp.ir.program import CpuOp, Kernel, Origin, Segment, origin_of, short_name
from ethos_cp.pipeline.build import live_bytes
from ethos_cp.report.layers import planned_layers
from ethos_cp.report.text import dimensions, printable
from ethos_cp.schedule.liveness import buffers_of

SLOWEST_SHOWN = 3
NOTABLE_WASTE = 0.1
FEW_EXTRA_CHANNELS = 4


def explanation(build: Compilation) -> Iterator[str]:
    yield from _peak(build)
    by_operator: dict[tuple[int, Origin], list[LayerRow]] = defaultdict(list)
    for layer in planned_layers(build):
        by_operator[layer.subgraph, Origin(layer.op_index, layer.op_kind, layer.name)].append(layer)
    ranked = sorted(by_operator.items(), key=lambda item: -sum(layer.cycles for layer in item[1]))
    for (subgraph, origin), layers in ranked[:SLOWEST_SHOWN]:
        cycles, name = sum(layer.cycles for layer in layers), _named(origin, subgraph)
        time, share = milliseconds(cycles, build.target), cycles / build.cycles
        yield f"Slow layer: {name}, {cycles:,} cycles ({time}, {share:.0%})"
        yield from (f"   {hint}" for hint in _on_time(build, max(layers, key=lambda layer: layer.cycles)))


def _named(origin: Origin, subgraph: int) -> str:
    return printable(short_name(origin) + f" of subgraph {subgraph}" * bool(subgraph))


def _peak(build: Compilation) -> Iterator[str]:
    """Of feature maps in the arena. Weight buffers only take the room that those leave."""
    program, turns = build.program, build.schedule.turns
    maps = [buffer for buffer in build.buffers if buffer.kind != "weights" and buffer.region == "arena"]
    totals = live_bytes(maps, len(turns))
    peak = totals.index(max(totals))
    owners = [(kernel, step) for step in program.steps if isinstance(step, Segment) for kernel in step.kernels]
    on_cpu = program.cpu_ops[sum(not turn.kernels for turn in turns[:peak]) :][:1]
    running: Sequence[tuple[Kernel | CpuOp, Segment | CpuOp]] = [owners[plan.kernel] for plan in turns[peak].kernels]
    (first, owner), *others = running or [(step, step) for step in on_cpu]
    count = len({origin_of(step) for step, _ in others} - {origin_of(first)})
    name = _named(origin_of(first), program.subgraph_of[owner]) + f" and {count} more in its cascade" * bool(count)
    yield f"Arena peak: {name}, {totals[peak]:,} bytes of feature maps"
    if isinstance(first, CpuOp) and converts_an_edge(first.op, build.graphs):
        yield "   It converts a float input or output: --integer-io drops that, and leaves it to the application."
    elif isinstance(first, CpuOp):
        yield "   A CPU operator holds its inputs and outputs whole: see above for why the NPU does not run it."
    elif totals[peak] <= build.floor_bytes * (1 + NOTABLE_WASTE):
        yield "   The model's own inputs or outputs take nearly all of that: only smaller ones would help."
    else:
        yield f"   {_on_largest_map(build, [step for step, _ in running if isinstance(step, Kernel)])}"


def _on_largest_map(build: Compilation, kernels: Sequence[Kernel]) -> str:
    places = dict(zip(buffers_of(build.program), build.schedule.places, strict=True))
    views = [view for kernel in kernels for view in kernel.views if view.buffer in places]
    largest = max(views, key=lambda view: places[view.buffer].size_bytes)
    place, name = places[largest.buffer], largest.buffer.name
    # A kernel may see a tensor in another shape than the model's.
    ops = (op for graph in build.graphs.values() for op in graph.ops)
    shape = next((t.shape for op in ops for t in (*op.operands, *op.outputs) if t.name == name), largest.shape)
    described = f"Its largest map, {dimensions(shape)}, takes {place.size_bytes:,} bytes"
    if place.bricked and shape[-1:] == (largest.depth,) and largest.depth % BRICK_CHANNELS:
        stored = round_up(largest.depth, BRICK_CHANNELS)
        return f"{described}, as if it had {stored} channels: a multiple of {BRICK_CHANNELS} would waste none."
    return f"{described}: a lower resolution or fewer channels there would help."


def _on_time(build: Compilation, layer: LayerRow) -> Iterator[str]:
    block = build.target.npu.micro_block
    if layer.bound in ("weights", "waiting") and layer.weight_bytes:
        yield f"It waits for {layer.weight_bytes:,} bytes of weights: more SRAM to prefetch them, or fewer, would help."
    elif layer.bound.startswith("AXI"):
        yield f"It is bound by {layer.bound}: a faster memory there, or smaller maps and weights, would help."
    source = layer.op_index is not None and build.graphs[layer.subgraph].ops[layer.op_index]
    if not source or source.outputs[0].shape[-2:] != (layer.width, layer.depth):
        return  # the compiler has reshaped it, to avoid just such waste
    spare, computed = layer.depth % block.depth, round_up(layer.depth, block.depth)
    if layer.depth > block.depth and 0 < spare <= FEW_EXTRA_CHANNELS and _wastes(layer.depth, computed):
        yield f"Its {layer.depth} channels take as long as {computed}: {layer.depth - spare} would be faster."
    for name, size, unit in (("width", layer.width, block.width), ("height", layer.height, block.height)):
        if size > 1 and _wastes(size, round_up(size, unit)):
            yield f"Its odd {name}, {size}, takes as long as {round_up(size, unit)}: an even one would waste nothing."


def _wastes(used: int, paid: int) -> bool:
    return 1 - used / paid >= NOTABLE_WASTE
