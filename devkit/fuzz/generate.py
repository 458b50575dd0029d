"""One seed gives one model, one target and one set of options."""

import contextlib
import json
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

import ethos_cp
from devkit.cases import TYPES, number, pick
from devkit.fuzz import control_flow, layers, motifs, oddities, wider
from devkit.subgraphs import joined
from devkit.targets import NPUS, U55_NPUS, U85_NPUS
from devkit.tosa import blocks
from devkit.tosa.builder import TosaBuilder
from devkit.tosa.models import chain
from devkit.tosa.writer import write
from ethos_cp.formats.registry import read_source
from ethos_cp.formats.tflite import read
from ethos_cp.ir.graph import Graph, Op
from ethos_cp.options import LEVERS, Options
from ethos_cp.simplify.driver import without_dead_ops

# How often each block is drawn: in a tall model, which tries the planner, and in a small one, which tries the rest.
BLOCKS = {
    layers.convolution: (8, 4),
    layers.depthwise: (4, 2),
    layers.pool: (3, 2),
    layers.move: (6, 16),
    layers.functions: (4, 12),
    layers.with_operand: (3, 3),
    layers.in_float: (2, 2),
    layers.other_type: (2, 2),
    layers.resize: (4, 2),
    layers.reduction: (3, 5),
    layers.transpose_conv: (3, 2),
    layers.space_and_depth: (1, 4),
    motifs.residual: (5, 1),
    motifs.bottleneck: (4, 0),
    motifs.inverted: (9, 0),
    motifs.stem: (4, 0),
    motifs.heavy: (6, 1),
    motifs.branches: (4, 1),
    motifs.rejoin: (4, 3),
    motifs.activations: (6, 3),
    motifs.dead_channels: (3, 3),
    motifs.padded: (4, 4),
    motifs.channels_first: (3, 5),
    motifs.known_values: (2, 5),
    motifs.streaming: (2, 2),
    motifs.feedback: (1, 1),
    **dict.fromkeys((motifs.attention_block, motifs.unrolled_cell, motifs.cropped), (3, 2)),
    **dict.fromkeys((motifs.flattened, motifs.sloped, motifs.packed_weights), (3, 1)),
    **dict.fromkeys((layers.grouped, layers.dense, layers.prelu, layers.softmax, layers.unstacked), (1, 1)),
    **dict.fromkeys((layers.space_and_batch, layers.attention, layers.inverse_root, layers.lstm), (1, 2)),
    **dict.fromkeys((motifs.excite, motifs.shuffle, motifs.best_channel, motifs.widened), (1, 1)),
}
TOSA_ONE_IN = 5  # seeds
CONTROL_SHARE = 0.04  # of blocks
SYSTEMS = {
    "u55": ("Ethos_U55_High_End_Embedded", "Ethos_U55_Deep_Embedded"),
    "u65": ("Ethos_U65_High_End", "Ethos_U65_Client_Server", "Ethos_U65_Mid_End"),
    "u85": tuple(f"Ethos_U85_SYS_{name}" for name in ("DRAM_Low", "DRAM_Mid", "DRAM_High", "Flash_Low", "Flash_High")),
}
MODES = {"u55": ("Shared_Sram",) * 4 + ("Sram_Only",), "u65": ("Dedicated_Sram",) * 4 + ("Shared_Sram", "Sram_Only")}
MODES["u85"] = ("Dedicated_Sram",) * 3 + MODES["u55"]
U85_SHARE = 0.45  # of seeds


@dataclass(frozen=True, eq=False)
class Case:
    subgraphs: tuple[Graph, ...]
    system: tuple[str, str, str]  # the arguments of `load_target`
    options: Options
    is_tosa: bool = False

    @property
    def graph(self):
        return self.subgraphs[0]

    @cached_property
    def model(self):
        return write(self.graph) if self.is_tosa else joined(*self.subgraphs)

    @cached_property
    def target(self):
        return ethos_cp.load_target(*self.system)

    @property
    def request(self):
        defaults = asdict(Options())
        return {"system": self.system} | {k: v for k, v in asdict(self.options).items() if v != defaults[k]}

    def compile(self, **changes):
        return ethos_cp.compile(self.model, self.target, replace(self.options, **changes))

    def save(self, path: Path):
        """As a .tflite or .tosa file, and a .json file beside it."""
        path.with_suffix(".tosa" if self.is_tosa else ".tflite").write_bytes(self.model)
        path.with_suffix(".json").write_text(json.dumps(self.request) + "\n")

    @staticmethod
    def load(path: Path):
        stored = json.loads(path.with_suffix(".json").read_text())
        request = {name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()}
        system, tosa = request.pop("system"), path.with_suffix(".tosa")
        if tosa.exists():
            return Case((read_source(tosa.read_bytes()).graph,), system, Options(**request), is_tosa=True)
        return Case(tuple(read(path.with_suffix(".tflite").read_bytes()).subgraphs), system, Options(**request))


def generate(seed: int, attempt: int = 0) -> Case:
    if seed % TOSA_ONE_IN == TOSA_ONE_IN - 1:
        return _from_tosa(TosaBuilder("int16" if seed // TOSA_ONE_IN % 3 == 2 else "int8", (seed, attempt)))
    rng = np.random.default_rng((seed, attempt))
    b = layers.Grower(rng.choice(("int8", *TYPES, "int8")).item(), rng.integers(1 << 62), rng.choice((0, 0.15, 0.5)))
    if b.dtype != "int16" and b.chance(0.1):
        return pick(b, _repeated_table, _one_way_overlaps)(b)
    if is_u85 := b.chance(U85_SHARE):
        b.more_blocks = dict.fromkeys(wider.BLOCKS, (2, 4))
    subgraphs = _subgraphs(b)
    repeats_table = sum(op.kind == "TANH" for op in subgraphs[0].ops) > 1
    # Only the two smallest lose their tables.
    system = _system(b, U85_NPUS if is_u85 else U55_NPUS[: 2 if repeats_table and b.chance(0.7) else None])
    return _with_limit(b, Case(subgraphs, system, _options(b, subgraphs[0], system[2] == "Dedicated_Sram")))


def _system(b, npus):
    npu = pick(b, *npus)
    family = npu.split("-")[1]
    mode = pick(b, *MODES[family])
    return npu, pick(b, *(name for name in SYSTEMS[family] if "Flash" not in name or "Dedicated" not in mode)), mode


def _from_tosa(b):
    is_u85 = b.chance(U85_SHARE)
    graph = chain(b, blocks.BLOCKS | blocks.U85_BLOCKS if is_u85 else blocks.BLOCKS)
    system = _system(b, U85_NPUS if is_u85 else U55_NPUS)
    options = replace(_options(b, graph, system[2] == "Dedicated_Sram"), ignore_ops=())
    if b.chance(0.3):
        options = replace(options, cop_format="COP2", separate_io_regions=b.chance(0.7))
    return _with_limit(b, Case((graph,), system, options, is_tosa=True))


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
    if b.chance(0.05):  # nothing reads it
        b.input((1, pick(b, 3, 100, 5000)))
    graph = Graph(tuple(b.ops), tuple(b.inputs), tuple(outputs))
    graph = graph if b.chance(0.2) else without_dead_ops(graph)
    for oddity in (oddities.with_weight_zero_point, oddities.with_extreme_scale):
        graph = oddity(b, graph) if b.chance(0.1) else graph
    return graph


def _first_map(b, is_small):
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


def _options(b, graph, has_cache):
    """Most budgets are near what the largest operator needs, where plans are hardest."""
    largest_bytes = max(
        sum(t.size_bytes or 0 for t in (*op.operands, *op.outputs) if t.data is None) for op in graph.ops
    )
    choices = {  # each is taken with this chance
        "optimise": (0.15 if has_cache else 0.4, "Size"),
        "solver": (0.5, "greedy"),
        "arena_cache_size": (
            0.85 if has_cache else 0.5,
            int(largest_bytes * 2 ** b.rng.uniform(-4 if has_cache else -0.9, 1.8)),
        ),
        "time_limit": (1, pick(b, 1.0, 1.0, 1.0, 0.2, 0.001)),
        "preserve_inputs": (0.2, True),
        "conservative": (0.2, True),
        "runtime_state": (0.2, True),
        "integer_io": (0.3, True),
        "disable": (0.25, tuple(lever for lever in LEVERS if b.chance(0.25))),
        "ignore_ops": (0.2, (pick(b, *graph.ops, *graph.ops[-1:] * 4).kind,)),
        "force_block_config": (0.1, (pick(b, 1, 2, 4, 8, 32), pick(b, 2, 4, 8, 64), pick(b, 8, 16, 32, 128))),
        "block_config_limit": (0.1, number(b, 0, 4)),
        "max_block_dependency": (0.1, number(b, 0, 4)),
        "allocation_alignment": (0.1, pick(b, 32, 128, 1024)),
        "cpu_tensor_alignment": (0.1, pick(b, 32, 256)),
        "tensor_allocator": (0.15, pick(b, "Greedy", "LinearAlloc")),
    }
    return Options(**{name: value for name, (share, value) in choices.items() if b.chance(share)})


def _with_limit(b, case):
    """A limit on cycles or flash is drawn near what a compile without it gives."""
    if b.chance(0.12):
        with contextlib.suppress(Exception):  # the case then meets the same error when it is checked
            free = case.compile(solver="greedy")
            cycles = {"max_cycles": int(free.cycles * b.rng.uniform(0.7, 1.15))}
            flash = {"max_flash": int(free.file_bytes * b.rng.uniform(0.9, 1.03))}
            return replace(case, options=replace(case.options, **pick(b, cycles, cycles, flash, flash, cycles | flash)))
    return case
