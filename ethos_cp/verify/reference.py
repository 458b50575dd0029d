"""What the source model computes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from ethos_cp.formats.format import Arrays, Source
from ethos_cp.formats.registry import read_source
from ethos_cp.ir.control import unreferenced
from ethos_cp.ir.graph import Array, Graph
from ethos_cp.verify import stimuli

DEFAULT_RUNS = 5


class Inference(NamedTuple):
    entry: int  # the subgraph's number
    inputs: Arrays
    outputs: Arrays
    kind: str  # of its inputs


@dataclass(frozen=True, eq=False)
class Reference:
    """Successive runs of a source model. One of these can judge any number of compiled files."""

    entries: Mapping[int, Graph] = field(repr=False)  # the subgraphs that the application can run
    runs: tuple[tuple[Inference, ...], ...] = field(repr=False)  # each takes those in turn
    method: str
    uses_micro: bool
    stand_ins: tuple[str, ...]  # custom operators that no runtime knows

    @property
    def graph(self) -> Graph:
        return self.entries[0]

    @property
    def kinds(self) -> tuple[str, ...]:
        return tuple(run[0].kind for run in self.runs)

    @property
    def inputs(self) -> tuple[Arrays, ...]:
        """Of the first subgraph, by run. So are `outputs`."""
        return tuple(run[0].inputs for run in self.runs)

    @property
    def outputs(self) -> tuple[Arrays, ...]:
        return tuple(run[0].outputs for run in self.runs)


def run_reference(
    source: bytes,
    inputs: Sequence[Array] | None = None,
    runs: int = DEFAULT_RUNS,
    seed: int = 0,
    use_micro: bool | None = None,
) -> Reference:
    """By default it uses TensorFlow Lite Micro if that is installed. The latest seeded results are cached.

    Given inputs are those of the first subgraph, which is then the only one to be run.
    """
    if inputs is None:
        return _seeded(bytes(source), runs, seed, use_micro)
    model = _runnable(source)
    feeds = stimuli.given(model.graph, inputs)
    return _run(model, {0: feeds}, ("given inputs",) * len(feeds), use_micro)


@lru_cache(maxsize=4)
def _seeded(source: bytes, runs: int, seed: int, use_micro: bool | None) -> Reference:
    model = _runnable(source)
    drawn = {entry: stimuli.seeded(model.subgraphs[entry], runs, seed) for entry in entries_of(model)}
    return _run(model, {entry: feeds for entry, (feeds, _) in drawn.items()}, drawn[0][1], use_micro)


def _runnable(source: bytes) -> Source:
    model = read_source(source)
    model.require_runnable()
    return model


def entries_of(model: Source) -> list[int]:
    return unreferenced(model.subgraphs, model.all_ops)


def _run(
    model: Source, feeds: Mapping[int, Sequence[Arrays]], kinds: Sequence[str], use_micro: bool | None
) -> Reference:
    found = model.run_reference([(entry, feeds[entry][run]) for run in range(len(kinds)) for entry in feeds], use_micro)
    outputs = iter(found.outputs)
    runs = tuple(
        tuple(Inference(entry, feeds[entry][run], next(outputs), kind) for entry in feeds)
        for run, kind in enumerate(kinds)
    )
    entries = {entry: model.subgraphs[entry] for entry in feeds}
    return Reference(entries, runs, found.method, found.uses_micro, found.stand_ins)
