"""One seed gives one case."""

from dataclasses import replace

import numpy as np

from devkit.cases import TYPES, number, pick
from devkit.fuzz import control_flow, layers, motifs, oddities, wider
from devkit.fuzz.case import Case
from devkit.fuzz.requests import SYSTEMS, drawn_case
from devkit.targets import NPUS, U55_NPUS, U85_NPUS
from devkit.tosa import blocks
from devkit.tosa.builder import TosaBuilder
from devkit.tosa.models import chain
from ethos_cp.ir.graph import Graph, Op
from ethos_cp.options import Options
from ethos_cp.simplify.driver import without_dead_ops

# How often each block is drawn: in a tall model, which tries the planner, and in a small one, which tries the rest.
BLOCKS = {
    layers.convolution: (8, 4),
    layers.depthwise: (4, 2),
    layers.pool: (3, 2),
    layers.move: (10, 18),
    layers.functions: (4, 10),
    layers.many_functions: (4, 4),
    layers.inverse_root: (2, 2),
    motifs.padded_sequence: (2, 2),
    layers.with_operand: (5, 5),
    layers.in_float: (2, 2),
    layers.other_type: (2, 2),
    layers.resize: (4, 2),
    layers.reduction: (3, 5),
    layers.transpose_conv: (3, 2),
    layers.space_and_depth: (4, 6),
    motifs.residual: (5, 1),
    motifs.bottleneck: (4, 0),
    motifs.inverted: (9, 0),
    motifs.stem: (4, 0),
    motifs.heavy: (9, 1),
    motifs.branches: (4, 1),
    motifs.rejoin: (4, 3),
    motifs.activations: (6, 3),
    motifs.dead_channels: (7, 5),
    motifs.padded: (6, 6),
    motifs.channels_first: (6, 7),
    motifs.known_values: (4, 7),
    motifs.streaming: (2, 2),
    motifs.feedback: (1, 1),
    layers.computed_weights: (2, 2),
    **dict.fromkeys((motifs.attention_block, motifs.unrolled_cell, motifs.cropped), (3, 2)),
    motifs.long_cell: (1, 1),
    **dict.fromkeys((motifs.flattened, motifs.sloped, motifs.packed_weights), (3, 1)),
    **dict.fromkeys((layers.grouped, layers.dense, layers.prelu, layers.softmax, layers.unstacked), (1, 1)),
    **dict.fromkeys((layers.space_and_batch, layers.attention, layers.lstm), (1, 2)),
    **dict.fromkeys((motifs.excite, motifs.shuffle, motifs.best_channel, motifs.widened), (1, 1)),
}
U85_BLOCKS = {
    **dict.fromkeys(wider.BLOCKS, (3, 4)),
    **dict.fromkeys((wider.integers, wider.compare_and_select, wider.sparse), (5, 6)),
}
TOSA_ONE_IN = 5  # seeds
CONTROL_SHARE = 0.04  # of blocks
U85_SHARE = 0.45  # of seeds
FLOAT_SHARE = 0.015


def generate(seed: int, attempt: int = 0) -> Case:
    if seed % TOSA_ONE_IN == TOSA_ONE_IN - 1:
        return _from_tosa(TosaBuilder("int16" if seed // TOSA_ONE_IN % 3 == 2 else "int8", (seed, attempt)))
    rng = np.random.default_rng((seed, attempt))
    b = layers.Grower(rng.choice(("int8", *TYPES, "int8")).item(), rng.integers(1 << 62), rng.choice((0, 0.15, 0.5)))
    if b.dtype != "int16" and b.chance(0.07):
        return pick(b, _repeated_table, _one_way_overlaps)(b)
    if b.chance(FLOAT_SHARE):
        return drawn_case(b, (_float_network(b),), (*U55_NPUS, *U85_NPUS))
    if is_u85 := b.chance(U85_SHARE):
        b.more_blocks = U85_BLOCKS
    subgraphs = _subgraphs(b)
    repeats_table = sum(op.kind == "TANH" for op in subgraphs[0].ops) > 1
    # Only the two smallest lose their tables.
    npus = U85_NPUS if is_u85 else U55_NPUS[: 2 if repeats_table and b.chance(0.7) else None]
    return drawn_case(b, subgraphs, npus)


def _float_network(b):
    b.dtype = "float32"
    x = b.input((1, number(b, 2, 9), number(b, 2, 9), 3))
    return b.graph(b.add(x, b.conv(b.depthwise(x), 3)))


def _from_tosa(b):
    is_u85 = b.chance(U85_SHARE)
    graph = chain(b, blocks.BLOCKS | blocks.U85_BLOCKS if is_u85 else blocks.BLOCKS)
    return drawn_case(b, (graph,), U85_NPUS if is_u85 else U55_NPUS, is_tosa=True)


def _repeated_table(b):
    """Guarded kernels pay only on 16 banks, when one table comes back several times. Chance seldom arranges that."""
    x = b.input((1, number(b, 3, 12), number(b, 3, 12), pick(b, 8, 12, 16, 32)))
    quant = x.quantisation
    for _ in range(number(b, 4, 5)):
        x = b.unary("TANH", layers.pointwise(b, x, x.shape[3], quant=quant))
        x = pick(b, b.depthwise, lambda x: b.conv(x, x.shape[3], 3), lambda x: b.max_pool(x, 2, 1, "SAME"))(x)
    return Case((b.graph(x),), (pick(b, *NPUS[:2]), pick(b, *SYSTEMS["u55"]), "Shared_Sram"), Options())


def _one_way_overlaps(b):
    """Overlaps that can only slide downwards fit in bytes but not in addresses, which calls for cuts."""
    x = b.input((1, number(b, 8, 24), number(b, 3, 12), pick(b, 5, 8, 16)))
    for _ in range(number(b, 2, 4)):
        x = b.conv(x, x.shape[3], pick(b, 1, 3))
    options = Options(optimise="Size", disable=("bottom-up", "cascades"), time_limit=1.0)
    return Case((b.graph(x),), (pick(b, *NPUS[:4]), SYSTEMS["u55"][0], "Shared_Sram"), options)


def _subgraphs(b):
    first = _entry(b)
    if b.chance(0.06):  # another signature, which is kept unless it would share the first one's resource variables
        count, second = len(b.subgraphs), _entry(other := b.child())
        b.subgraphs[count:] = [] if other.initialisers else [*b.subgraphs[count:], second]
    if not b.initialisers:
        return (first, *b.subgraphs)
    start = Op("CALL_ONCE", (), (), {"init_subgraph_index": len(b.subgraphs) + 1})
    return replace(first, ops=(start, *first.ops)), *b.subgraphs, Graph(tuple(b.initialisers), (), ())


def _grown(b, x, is_small):
    """With one more block."""

    def grow(inner, x):
        for _ in range(number(b, 1, 2)):
            inner.maps.append(x)
            x = _grown(inner, x, is_small)
        return x

    if b.chance(CONTROL_SHARE):
        return pick(b, control_flow.loop, control_flow.branch)(b, x, grow)
    weights = BLOCKS | b.more_blocks
    suitable = (block for block in weights if b.dtype in getattr(block, "types", TYPES))
    return _small_enough(b, pick(b, *(block for block in suitable for _ in range(weights[block][is_small])))(b, x))


def _entry(b):
    is_small = b.chance(0.35)
    x = _first_map(b, is_small)
    for _ in range(number(b, 2, 7) if is_small else number(b, 1, 5)):
        b.maps.append(x)
        if b.chance(0.1):  # a branch ends, and another starts
            b.outputs.append(x)
            x = pick(b, *b.maps)
        x = _grown(b, x, is_small)
    x = motifs.classifier(b, x) if b.chance(0.15) else x
    outputs = [tensor for tensor in dict.fromkeys((x, *b.outputs)) if tensor not in b.inputs or b.chance(0.3)]
    if not set(outputs) - set(b.inputs):
        outputs.append(layers.convolution(b, x))
    if b.chance(0.06):  # the same bytes twice
        twice = pick(b, *outputs)
        outputs.append(twice if b.chance(0.6) or twice.dtype != b.dtype else b.reshape(twice, (-1,)))
    if b.chance(0.05):  # nothing reads it
        b.input((1, pick(b, 3, 100, 5000)))
    graph = Graph(tuple(b.ops), tuple(b.inputs), tuple(outputs))
    graph = graph if b.chance(0.2) else without_dead_ops(graph)
    for oddity in (oddities.with_weight_zero_point, oddities.with_extreme_scale):
        graph = oddity(b, graph) if b.chance(0.1) else graph
    return graph


def _first_map(b, is_small):
    if b.chance(0.04):
        return motifs.part_of_large_map(b)
    tall, row, column = (number(b, 9, 48), number(b, 3, 20)), (1, number(b, 20, 160)), (number(b, 20, 90), 1)
    sides = (number(b, 1, 8), number(b, 1, 8)) if is_small else pick(b, *[tall] * 4, (32, 16), row, row, column)
    shape = (2 if b.chance(0.15 if is_small else 0.04) else 1, *sides, pick(b, 1, 3, 3, *layers.DEPTHS[:12]))
    dtype = pick(b, *[b.dtype] * 8, "float32", "int8" if b.dtype == "uint8" else "uint8" if b.dtype == "int8" else None)
    x = b.input(shape, dtype)
    x = x if x.dtype == b.dtype else layers.converted(b, x, b.dtype)
    return pick(b, layers.convolution, layers.convolution, motifs.stem)(b, x) if b.chance(0.5) else x


def _small_enough(b, x):
    while x.size > layers.MOST_ELEMENTS or x.shape[3] > 128:
        if x.shape[3] > 32:
            x = layers.pointwise(b, x, 8)
        else:
            x = b.max_pool(x, (1, 2) if x.shape[2] * 3 > x.shape[1] else (2, 1))
    return x
