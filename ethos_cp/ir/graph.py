"""The model as its file describes it: tensors and operators, in a networkx graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

import networkx as nx
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Quantisation:
    scales: tuple[float, ...]  # the file's float32 values, widened
    zero_points: tuple[int, ...]
    axis: int = 0

    @property
    def scale(self) -> float:
        return self.scales[0]

    @property
    def zero_point(self) -> int:
        return self.zero_points[0]


@dataclass(frozen=True, eq=False)
class Tensor:
    """Compared by identity: names need not be unique."""

    name: str
    shape: tuple[int, ...]
    dtype: str  # the schema's name in lower case: int8, float32, resource...
    quantisation: Quantisation | None = None
    data: Array | None = field(default=None, repr=False)  # constants only; read-only, in `shape`
    is_variable: bool = False  # keeps its value from one inference to the next
    index: int | None = None  # in its subgraph of the file; None if a rewrite made or changed it

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def size_bytes(self) -> int | None:
        """None for a type with no fixed width, such as a string or a resource handle."""
        try:
            return self.size * np.dtype(self.dtype).itemsize
        except TypeError:
            return None


class Typed:
    """An operator's meaning, free of its file format's conventions. The kinds are in `operators.py`."""


@dataclass(frozen=True, eq=False)
class Op:
    kind: str  # the builtin operator's name, such as CONV_2D, or CUSTOM
    inputs: tuple[Tensor | None, ...]  # None is an optional input left out
    outputs: tuple[Tensor, ...]
    options: Mapping[str, Any] = field(default_factory=dict)  # the options table: snake_case keys, enums by name
    intermediates: tuple[Tensor, ...] = ()
    custom_code: str | None = None
    index: int | None = None  # of the file's operator that this is, or that a rewrite derived it from
    typed: Typed | None = None  # set by its dialect

    @property
    def name(self) -> str:
        return self.outputs[0].name if self.outputs else self.kind

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return tuple(tensor for tensor in self.inputs if tensor is not None)

    @property
    def touches_state(self) -> bool:
        """Whether the operator's place among others like it matters in a way that no tensor expresses."""
        return (
            not self.outputs
            or self.kind in ("CUSTOM", "IF", "WHILE")
            or any(tensor.is_variable or tensor.dtype == "resource" for tensor in (*self.operands, *self.outputs))
        )


@dataclass(frozen=True, eq=False)
class Graph:
    """One subgraph."""

    ops: tuple[Op, ...]  # in an order that can run
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]

    @cached_property
    def producer(self) -> Mapping[Tensor, Op]:
        """A variable has none: it may be read before it is written, and written again."""
        return {tensor: op for op in self.ops for tensor in op.outputs if not tensor.is_variable}

    @cached_property
    def _consumers(self) -> Mapping[Tensor, tuple[Op, ...]]:
        found: dict[Tensor, list[Op]] = {}
        for op in self.ops:
            for tensor in dict.fromkeys(op.operands):
                found.setdefault(tensor, []).append(op)
        return {tensor: tuple(ops) for tensor, ops in found.items()}

    def consumers(self, tensor: Tensor) -> tuple[Op, ...]:
        return self._consumers.get(tensor, ())

    @cached_property
    def digraph(self) -> nx.DiGraph[Op]:
        """An edge runs from each operator to each one that must come after it."""
        digraph: nx.DiGraph[Op] = nx.DiGraph()
        digraph.add_nodes_from(self.ops)
        for op in self.ops:
            digraph.add_edges_from((self.producer[tensor], op) for tensor in op.operands if tensor in self.producer)
        nx.add_path(digraph, [op for op in self.ops if op.touches_state])
        nx.freeze(digraph)
        return digraph

    def needed(self, must_run: Callable[[Op], bool]) -> Graph:
        """Without the operators that neither an output nor one that must run depends on."""
        ends = [*filter(must_run, self.ops), *(self.producer[t] for t in self.outputs if t in self.producer)]
        kept = set(chain.from_iterable(nx.bfs_layers(self.digraph.reverse(copy=False), ends)))
        return self if len(kept) == len(self.ops) else replace(self, ops=tuple(op for op in self.ops if op in kept))

    def __str__(self) -> str:
        def listed(tensors: tuple[Tensor, ...]) -> str:
            return ", ".join(f"{t.name}: {t.dtype}[{'x'.join(map(str, t.shape))}]" for t in tensors)

        lines = [f"  {listed(op.outputs)} = {op.custom_code or op.kind}({listed(op.operands)})" for op in self.ops]
        return "\n".join([f"inputs {listed(self.inputs)}", *lines, f"outputs {listed(self.outputs)}"])


def unpack_int4(stored: Array) -> Array:
    """Two values lie in each byte, the low half first."""
    return np.asarray(np.stack([stored << 4, stored], axis=-1).view(np.int8).reshape(-1) >> 4)
