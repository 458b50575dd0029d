"""What the source model computes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from ethos_cp.formats.format import Arrays, Source
from ethos_cp.formats.registry import read_source
from ethos_cp.ir.graph import Array, Graph
from ethos_cp.verify import stimuli

DEFAULT_RUNS = 5


@dataclass(frozen=True, eq=False)
class Reference:
    """Successive runs of a source model. One of these can judge any number of compiled files."""

    graph: Graph = field(repr=False)
    inputs: tuple[Arrays, ...] = field(repr=False)
    outputs: tuple[Arrays, ...] = field(repr=False)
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
    if inputs is None:
        return _seeded(bytes(source), runs, seed, use_micro)
    model = _runnable(source)
    feeds = stimuli.given(model.graph, inputs)
    return _run(model, feeds, ("given inputs",) * len(feeds), use_micro)


@lru_cache(maxsize=4)
def _seeded(source: bytes, runs: int, seed: int, use_micro: bool | None) -> Reference:
    model = _runnable(source)
    return _run(model, *stimuli.seeded(model.graph, runs, seed), use_micro)


def _runnable(source: bytes) -> Source:
    model = read_source(source)
    model.require_runnable()
    return model


def _run(model: Source, feeds: tuple[Arrays, ...], kinds: tuple[str, ...], use_micro: bool | None) -> Reference:
    runs = model.run_reference(feeds, use_micro)
    return Reference(model.graph, feeds, runs.outputs, kinds, runs.method, runs.uses_micro, runs.stand_ins)
