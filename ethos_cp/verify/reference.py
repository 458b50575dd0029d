"""What the source model computes."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from ethos_cp.errors import InputError
from ethos_cp.formats.tflite import Source, read
from ethos_cp.formats.tflite.reference import sandbox
from ethos_cp.formats.tflite.reference.cpu import Cpu, micro_misruns, require_runnable
from ethos_cp.formats.tflite.reference.sandbox import Refusal, Runtime
from ethos_cp.formats.tflite.vocabulary import NPU_CUSTOM_CODE, listed
from ethos_cp.ir.graph import Array, Graph
from ethos_cp.verify import stimuli
from ethos_cp.verify.cut import self_contained
from ethos_cp.verify.stimuli import Run

DEFAULT_RUNS = 5


@dataclass(frozen=True, eq=False)
class Reference:
    """Successive runs of a source model. One of these can judge any number of compiled files."""

    graph: Graph = field(repr=False)
    inputs: tuple[Run, ...] = field(repr=False)
    outputs: tuple[Run, ...] = field(repr=False)
    kinds: tuple[str, ...]  # of each run's inputs
    method: str
    uses_micro: bool
    stand_ins: tuple[str, ...]  # custom operators that no runtime knows


def run_reference(
    source: bytes,
    inputs: Sequence[Array] | None = None,
    runs: int = DEFAULT_RUNS,
    seed: int = 0,
    use_micro: bool | None = None,
) -> Reference:
    """By default it uses TensorFlow Lite Micro if that is installed. The latest seeded results are cached."""
    use_micro = sandbox.has_micro() if use_micro is None else use_micro
    if inputs is None:
        return _seeded(bytes(source), runs, seed, use_micro)
    model = _read_source(source)
    feeds = stimuli.given(model.graph, inputs)
    return _run(source, model, feeds, ("given inputs",) * len(feeds), use_micro)


@lru_cache(maxsize=4)
def _seeded(source: bytes, runs: int, seed: int, use_micro: bool) -> Reference:
    model = _read_source(source)
    return _run(source, model, *stimuli.seeded(model.graph, runs, seed), use_micro)


def _read_source(source: bytes) -> Source:
    model = read(source)
    if any(op.custom_code == NPU_CUSTOM_CODE for graph in model.subgraphs for op in graph.ops):
        raise InputError("the source model is already compiled: give the original first, then the compiled file")
    require_runnable(model)
    return model


def _run(source: bytes, model: Source, feeds: tuple[Run, ...], kinds: tuple[str, ...], use_micro: bool) -> Reference:
    graph = model.graph
    ops = [op for subgraph in model.subgraphs for op in subgraph.ops]
    if use_micro and not any(op.kind == "WHILE" or micro_misruns(op) for op in ops):  # a loop might never end
        if any(buffer.offset > 1 for buffer in listed(model.model.buffers)):
            source = self_contained(model.model)
        with contextlib.suppress(Refusal):
            outputs = sandbox.infer(Runtime.MICRO, source, model.tensors, len(graph.outputs), feeds)
            return Reference(graph, feeds, tuple(map(tuple, outputs)), kinds, Runtime.MICRO.value, use_micro, ())
    cpu = Cpu(model, use_micro)
    results = tuple(tuple(cpu.run_subgraph(0, feed)) for feed in feeds)
    method = f"{Runtime.LITERT.value} with TensorFlow Lite Micro's arithmetic"
    if use_micro:
        method = f"{Runtime.MICRO.value}, with {Runtime.LITERT.value} for any operator it cannot run"
    return Reference(graph, feeds, results, kinds, method, use_micro, tuple(sorted(cpu.stand_ins)))
