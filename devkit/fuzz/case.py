"""One model, one target and one set of options."""

import json
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path

import ethos_cp
from devkit.subgraphs import joined, with_trailing_weights
from devkit.tosa.writer import write
from ethos_cp.formats.registry import read_source
from ethos_cp.formats.tflite import read
from ethos_cp.ir.graph import Graph
from ethos_cp.options import Options

SIGNATURES = ("first", "second")


@dataclass(frozen=True, eq=False)
class Case:
    subgraphs: tuple[Graph, ...]
    system: tuple[str, str, str]  # the arguments of `load_target`
    options: Options
    is_tosa: bool = False
    has_trailing_weights: bool = False  # they lie after the flatbuffer

    @property
    def graph(self):
        return self.subgraphs[0]

    @cached_property
    def model(self):
        if self.is_tosa:
            return write(self.graph)
        model = joined(*self.subgraphs, signatures=SIGNATURES if self.options.signature else ())
        return with_trailing_weights(model) if self.has_trailing_weights else model

    @cached_property
    def target(self):
        return ethos_cp.load_target(*self.system)

    @property
    def request(self):
        defaults = asdict(Options())
        request = {"system": self.system} | {k: v for k, v in asdict(self.options).items() if v != defaults[k]}
        return request | ({"has_trailing_weights": True} if self.has_trailing_weights else {})

    def turn(self, count: int) -> int:
        """One of so many. It is taken from the model, so that a saved case makes the same choices."""
        return len(self.model) // 16 % count

    def changed(self, **options):
        return replace(self, options=replace(self.options, **options))

    def compile(self, **changes):
        return ethos_cp.compile(self.model, self.target, replace(self.options, **changes))

    def attempt(self, **changes):
        """None if the request is refused."""
        try:
            return self.compile(**changes)
        except ethos_cp.UnmetRequestError:
            return None

    def save(self, path: Path):
        """As a .tflite or .tosa file, and a .json file beside it."""
        path.with_suffix(".tosa" if self.is_tosa else ".tflite").write_bytes(self.model)
        path.with_suffix(".json").write_text(json.dumps(self.request) + "\n")

    @staticmethod
    def load(path: Path):
        stored = json.loads(path.with_suffix(".json").read_text())
        request = {name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()}
        system, trails = request.pop("system"), request.pop("has_trailing_weights", False)
        if (tosa := path.with_suffix(".tosa")).exists():
            return Case((read_source(tosa.read_bytes()).graph,), system, Options(**request), is_tosa=True)
        subgraphs = tuple(read(path.with_suffix(".tflite").read_bytes()).subgraphs)
        return Case(subgraphs, system, Options(**request), has_trailing_weights=trails)
