"""A file's subgraphs as `Graph`s."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import TypeVar

import networkx as nx
import numpy as np

from ethos_cp.errors import InputError
from ethos_cp.formats.limits import MAX_CONSTANT_BYTES, MAX_RANK
from ethos_cp.formats.tflite.container import unpack
from ethos_cp.formats.tflite.vocabulary import DTYPES, KINDS, NPU_CUSTOM_CODE, Record, listed, read_options, text
from ethos_cp.ir.control import references
from ethos_cp.ir.graph import Array, Graph, Op, Quantisation, Tensor

T = TypeVar("T")

_MAX_ELEMENTS = 1 << 40  # keeps NumPy's own sums from overflowing
_NUMPY_DTYPES = {"bool", "complex64", "complex128", "float16", "float32", "float64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


@dataclass(frozen=True, eq=False)
class TfliteFile:
    """A parsed file. The writer copies from `model` whatever the compiler leaves alone."""

    subgraphs: tuple[Graph, ...]
    tensor_lists: tuple[tuple[Tensor, ...], ...]  # by subgraph and index
    model: Record = field(repr=False)

    @property
    def graph(self) -> Graph:
        return self.subgraphs[0]

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.tensor_lists[0]

    @property
    def all_ops(self) -> list[Op]:
        return [op for graph in self.subgraphs for op in graph.ops]

    @cached_property
    def call_graph(self) -> nx.DiGraph[int]:
        """An edge runs from each subgraph to those that it refers to."""
        graph: nx.DiGraph[int] = nx.DiGraph()
        graph.add_nodes_from(range(len(self.subgraphs)))
        for number, subgraph in enumerate(self.subgraphs):
            graph.add_edges_from((number, callee) for op in subgraph.ops for callee in references(op).values())
        return graph

    @property
    def running_subgraphs(self) -> dict[int, Graph]:
        """All but those that run only once, to initialise."""
        firsts = {number for op in self.all_ops if op.kind == "CALL_ONCE" for number in references(op).values()}
        once = set(chain.from_iterable(nx.bfs_layers(self.call_graph, firsts))) - {0}
        return {number: graph for number, graph in enumerate(self.subgraphs) if number not in once}

    @property
    def calls_npu(self) -> bool:
        return any(op.custom_code == NPU_CUSTOM_CODE for op in self.all_ops)

    def metadata(self, name: str) -> bytes | None:
        entries = (entry for entry in listed(self.model.metadata) if text(entry.name) == name)
        return next((buffer_bytes(self.model, entry.buffer) for entry in entries), None)


def read(data: bytes) -> TfliteFile:
    model = unpack(data)
    subgraphs = listed(model.subgraphs)
    _item(subgraphs, 0, "subgraph")
    _check_references(model)
    graphs, tensors = zip(*(_subgraph(model, subgraph) for subgraph in subgraphs), strict=True)
    return TfliteFile(graphs, tensors, model)


def _check_references(model: Record) -> None:
    for signature in listed(model.signatureDefs):
        subgraph = _item(model.subgraphs, signature.subgraphIndex, "subgraph")
        for entry in (*listed(signature.inputs), *listed(signature.outputs)):
            _item(subgraph.tensors or [], entry.tensorIndex, "tensor")
    users = [*listed(model.metadata), *(tensor for subgraph in model.subgraphs for tensor in listed(subgraph.tensors))]
    blobs = [operator.customOptions for subgraph in model.subgraphs for operator in listed(subgraph.operators)]
    blobs += [_buffer(model, user.buffer) for user in users]
    if sum(len(blob) for blob in blobs if blob is not None) > MAX_CONSTANT_BYTES:
        raise InputError(f"the model's constants are too large: the limit is {MAX_CONSTANT_BYTES >> 20} MiB in all")


def _subgraph(model: Record, subgraph: Record) -> tuple[Graph, tuple[Tensor, ...]]:
    records = listed(subgraph.operators)
    written = {*listed(subgraph.inputs), *(index for record in records for index in listed(record.outputs))}
    tensors = tuple(
        _tensor(model, record, index, index in written) for index, record in enumerate(listed(subgraph.tensors))
    )
    ops = tuple(_op(model, record, index, tensors) for index, record in enumerate(records))
    return Graph(ops, _picked(tensors, subgraph.inputs), _picked(tensors, subgraph.outputs)), tensors


def buffer_bytes(model: Record, index: int) -> bytes:
    return bytes(_buffer(model, index).data)


def kind_of(code: Record) -> str:
    # Older files have only the one-byte field.
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    if number not in KINDS:
        raise InputError(f"operator code {number} is not in the TFLite schema: upgrade ai-edge-litert, or export again")
    return KINDS[number]


def _item(items: Sequence[T], index: int, what: str) -> T:
    if not 0 <= index < len(items):
        raise InputError(f"the file is damaged: it refers to {what} {index}, but has {len(items)}; export it again")
    return items[index]


def _picked(tensors: Sequence[Tensor], indices: Array | None) -> tuple[Tensor, ...]:
    return tuple(_item(tensors, index, "tensor") for index in listed(indices))


def _buffer(model: Record, index: int) -> Array:
    data = _item(model.buffers or [], index, "buffer").data if index or model.buffers else None
    return np.zeros(0, np.uint8) if data is None else np.asarray(data, np.uint8)


def _tensor(model: Record, record: Record, index: int, is_written: bool) -> Tensor:
    name = text(record.name)
    if record.type not in DTYPES:
        raise InputError(f"tensor {name!r} has type {record.type}, which is not in the TFLite schema: export it again")
    if record.externalBuffer:
        raise InputError(f"tensor {name!r} keeps its data in another file: export the model as a single file")
    # A sparse tensor gets a type of its own, so that no stage mistakes its packed values for dense ones.
    dtype = DTYPES[record.type] if record.sparsity is None else f"sparse {DTYPES[record.type]}"
    shape = _shape(name, listed(record.shape))
    stored = _buffer(model, record.buffer)
    is_constant = not is_written and not record.isVariable and (stored.size > 0 or 0 in shape)
    data = _values(name, stored, dtype, shape) if is_constant else None
    return Tensor(name, shape, dtype, _quantisation(name, record.quantization), data, bool(record.isVariable), index)


def _shape(name: str, extents: list[int]) -> tuple[int, ...]:
    if len(extents) > MAX_RANK:
        raise InputError(f"tensor {name!r} has {len(extents)} dimensions, and the limit is {MAX_RANK}: export it again")
    if extents[:1] == [-1]:
        extents[0] = 1
    if min(extents, default=0) < 0:
        raise InputError(f"tensor {name!r} has the dynamic shape {extents}: export the model with fixed dimensions")
    if math.prod(filter(None, extents)) > _MAX_ELEMENTS:
        raise InputError(f"tensor {name!r} has the shape {extents}, too large for any memory: use a smaller input")
    return tuple(extents)


def _values(name: str, stored: Array, dtype: str, shape: tuple[int, ...]) -> Array:
    """Types that NumPy lacks, such as int4 and string, keep their bytes."""
    if dtype in _NUMPY_DTYPES:
        needed = math.prod(shape) * np.dtype(dtype).itemsize
        if stored.size != needed:
            raise InputError(
                f"the file is damaged: tensor {name!r}, {dtype}{list(shape)}, needs {needed:,} bytes, "
                f"but its buffer has {stored.size:,}; export it again"
            )
        stored = stored.view(dtype).reshape(shape)
    stored.flags.writeable = False
    return stored


def _quantisation(name: str, record: Record) -> Quantisation | None:
    scales = [] if record is None else listed(record.scale)
    if not scales:
        return None
    zero_points = listed(record.zeroPoint) or [0]
    if len(zero_points) == 1:
        zero_points *= len(scales)
    if len(zero_points) != len(scales):
        raise InputError(
            f"tensor {name!r} has {len(scales)} scales but {len(zero_points)} zero points: quantise the model again"
        )
    return Quantisation(tuple(scales), tuple(zero_points), record.quantizedDimension)


def _op(model: Record, record: Record, index: int, tensors: Sequence[Tensor]) -> Op:
    code = _item(model.operatorCodes or [], record.opcodeIndex, "operator code")
    kind = kind_of(code)
    return Op(
        kind,
        inputs=tuple(None if i == -1 else _item(tensors, i, "tensor") for i in listed(record.inputs)),
        outputs=_picked(tensors, record.outputs),
        options=read_options(kind, record),
        intermediates=_picked(tensors, record.intermediates),
        custom_code=text(code.customCode) if kind == "CUSTOM" else None,
        index=index,
    )
