"""Graphs and compiled images as files. Only what is referred to is stored, and equal things are stored once."""

from __future__ import annotations

import copy
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ethos_cp.errors import InputError
from ethos_cp.formats.tflite import vocabulary
from ethos_cp.formats.tflite.container import AlignedBuffer, pack
from ethos_cp.formats.tflite.reader import TfliteFile, buffer_bytes, kind_of, read
from ethos_cp.formats.tflite.vocabulary import Record, changed, listed, text
from ethos_cp.hw.npu import ALIGNMENT_BYTES
from ethos_cp.ir.graph import Array, Graph, Op, Tensor
from ethos_cp.ir.image import Image, NpuCall

_SCHEMA_VERSION = 3
_NPU_OPTIONS = {vocabulary.CUSTOM_OPTIONS: b"\x01\x04\x01"}  # the integer 1, as a flexbuffer
_OLDEST_VERSIONS = {"BROADCAST_TO": 2}  # LiteRT registers every other operator from version 1
_LAST_SHORT_CODE = 127


def write_graph(graph: Graph) -> bytes:
    """A model of one subgraph, from the IR alone."""
    pools = _Pools()
    subgraph = _SubgraphWriter(pools, None).record(graph)
    return pack(pools.model([subgraph]))


def write(source: TfliteFile, image: Image, provenance: Mapping[str, Any]) -> bytes:
    """The source with the image's subgraphs in place of its own. `provenance` is anything that JSON can hold."""
    pools, regions = _Pools(), _Regions()
    graphs = list(source.subgraphs)
    for number, (steps, inputs, outputs) in image.subgraphs.items():
        ops = tuple(regions.op(step) if isinstance(step, NpuCall) else step for step in steps)
        graphs[number] = Graph(ops, inputs, outputs)
    writers = [_SubgraphWriter(pools, source, number) for number in range(len(graphs))]
    _number_variables_first(writers, graphs)
    subgraphs = [writer.record(graph) for writer, graph in zip(writers, graphs, strict=True)]

    planned = {**image.offsets, **regions.offsets}
    offsets = [planned.get(tensor, -1) for writer in writers for tensor in writer.indices]
    ours = {
        vocabulary.ARENA_PLAN_METADATA: _ints([0, len(subgraphs), len(offsets), *offsets]).tobytes(),
        vocabulary.PROVENANCE_METADATA: json.dumps(provenance, separators=(",", ":")).encode(),
    }
    return _packed(source, pools, subgraphs, graphs, writers, ours)


def with_one_subgraph(source: TfliteFile, graph: Graph) -> bytes:
    """The source with this graph in place of its first subgraph, and with no other."""
    pools = _Pools()
    writer = _SubgraphWriter(pools, source)
    return _packed(source, pools, [writer.record(graph)], [graph], [writer], {})


def _packed(
    source: TfliteFile,
    pools: _Pools,
    subgraphs: list[Record],
    graphs: Sequence[Graph],
    writers: Sequence[_SubgraphWriter],
    ours: Mapping[str, bytes],
) -> bytes:
    theirs = [(text(entry.name), buffer_bytes(source.model, entry.buffer)) for entry in listed(source.model.metadata)]
    entries = [*(entry for entry in theirs if entry[0] not in ours), *ours.items()]
    metadata = [schema.MetadataT(name=name, buffer=pools.buffer(data)) for name, data in entries]

    model = pools.model(subgraphs)
    model.metadata = metadata
    model.description = source.model.description
    model.signatureDefs = [
        _renumbered(each, source.subgraphs[each.subgraphIndex], graphs[each.subgraphIndex], writers[each.subgraphIndex])
        for each in listed(source.model.signatureDefs)
        if each.subgraphIndex < len(graphs)
    ] or None
    return pack(model)


def _number_variables_first(writers: Sequence[_SubgraphWriter], graphs: Sequence[Graph]) -> None:
    """Micro looks up a later subgraph's variable among the first subgraph's offsets, so those must be unplanned."""
    for writer, graph in zip(writers[1:], graphs[1:], strict=True):
        for tensor in (tensor for op in graph.ops for tensor in (*op.operands, *op.outputs) if tensor.is_variable):
            writer.index(tensor)
    for _ in range(max(len(writer.indices) for writer in writers)):
        writers[0].index(Tensor("unused", (0,), "int8"))


def _ints(values: Iterable[int]) -> Array:
    return np.array(list(values), "<i4")


class _Pools:
    """The buffers and operator codes that all subgraphs share."""

    def __init__(self) -> None:
        self._buffers = {b"": 0}
        self._codes: dict[tuple[str, str | None, int], int] = {}

    def buffer(self, data: bytes) -> int:
        return self._buffers.setdefault(data, len(self._buffers))

    def code(self, kind: str, custom_code: str | None, version: int) -> int:
        return self._codes.setdefault((kind, custom_code, version), len(self._codes))

    def code_like(self, model: Record, operator: Record) -> int:
        code = model.operatorCodes[operator.opcodeIndex]
        return self.code(kind_of(code), text(code.customCode) or None, code.version)

    def model(self, subgraphs: list[Record]) -> Record:
        codes = [
            schema.OperatorCodeT(
                builtinCode=vocabulary.KIND_NUMBERS[kind],
                deprecatedBuiltinCode=min(vocabulary.KIND_NUMBERS[kind], _LAST_SHORT_CODE),
                customCode=custom_code,
                version=version,
            )
            for kind, custom_code, version in self._codes
        ]
        buffers = [AlignedBuffer(data) for data in self._buffers]
        return schema.ModelT(version=_SCHEMA_VERSION, operatorCodes=codes, subgraphs=subgraphs, buffers=buffers)


class _SubgraphWriter:
    """Writes a graph, starting from the source's own records wherever they still apply."""

    def __init__(self, pools: _Pools, source: TfliteFile | None, number: int = 0) -> None:
        self._pools = pools
        self._source, self._number = source, number
        self.indices: dict[Tensor, int] = {}

    def index(self, tensor: Tensor | None) -> int:
        return -1 if tensor is None else self.indices.setdefault(tensor, len(self.indices))

    def record(self, graph: Graph) -> Record:
        inputs = _ints(map(self.index, graph.inputs))
        operators = [self._operator(op) for op in graph.ops]
        outputs = _ints(map(self.index, graph.outputs))
        tensors = [self._tensor(tensor) for tensor in self.indices]
        name = self._source and self._source.model.subgraphs[self._number].name
        return schema.SubGraphT(tensors=tensors, inputs=inputs, outputs=outputs, operators=operators, name=name)

    def _operator(self, op: Op) -> Record:
        if op.kind not in vocabulary.KIND_NUMBERS:
            raise InputError(f"{op.kind} is not a TFLite operator")
        source = self._source
        original = source.subgraphs[self._number].ops[op.index] if source and op.index is not None else None
        if source and original and (original.kind, original.custom_code) == (op.kind, op.custom_code):
            record = copy.copy(source.model.subgraphs[self._number].operators[op.index])
            record.opcodeIndex = self._pools.code_like(source.model, record)
            if op.options is not original.options:
                vocabulary.store_options(op.kind, op.options, record)
        else:
            version = _OLDEST_VERSIONS.get(op.kind, 1)
            record = schema.OperatorT(opcodeIndex=self._pools.code(op.kind, op.custom_code, version))
            vocabulary.store_options(op.kind, op.options, record)
        record.inputs = _ints(map(self.index, op.inputs))
        record.outputs = _ints(map(self.index, op.outputs))
        record.intermediates = _ints(map(self.index, op.intermediates)) if op.intermediates else None
        return record

    def _tensor(self, tensor: Tensor) -> Record:
        source = self._source
        originals = source.tensor_lists[self._number] if source else ()
        if source and tensor.index is not None and tensor in originals[tensor.index : tensor.index + 1]:
            record = source.model.subgraphs[self._number].tensors[tensor.index]
        else:
            record = _new_tensor(tensor)
        data = b"" if tensor.data is None else tensor.data.tobytes()
        return changed(record, shape=_ints(tensor.shape), buffer=self._pools.buffer(data))


def _new_tensor(tensor: Tensor) -> Record:
    if tensor.dtype not in vocabulary.DTYPE_NUMBERS:
        raise InputError(f"tensor {tensor.name!r} is {tensor.dtype}, which only its own file can hold")
    record = schema.TensorT(
        name=tensor.name, type=vocabulary.DTYPE_NUMBERS[tensor.dtype], isVariable=tensor.is_variable
    )
    if quantisation := tensor.quantisation:
        record.quantization = schema.QuantizationParametersT(
            scale=np.array(quantisation.scales, "<f4"),
            zeroPoint=np.array(quantisation.zero_points, "<i8"),
            quantizedDimension=quantisation.axis,
        )
    return record


class _Regions:
    """The four tensors that lead an `ethos-u` operator's inputs. Calls share all that they can."""

    def __init__(self) -> None:
        self._tensors: dict[tuple[str, int, bytes | int], Tensor] = {}
        self.offsets: dict[Tensor, int] = {}

    def op(self, call: NpuCall) -> Op:
        payload = self._constant("ethos_u_command_stream", call.payload)
        # The runtime gives an empty constant no address, and the driver checks the alignment of every base.
        constants = self._constant("read_only", call.constants or bytes(ALIGNMENT_BYTES))
        scratch = self._memory("scratch", call.scratch_bytes, call.scratch_offset)
        # The driver replaces the cache's address, so its tensor needs no bytes of its own in the arena.
        cache = scratch if call.cache_bytes is None else self._memory("scratch_fast", call.cache_bytes, 0)
        inputs = (payload, constants, scratch, cache, *call.inputs)
        return Op("CUSTOM", inputs, call.outputs, _NPU_OPTIONS, custom_code=vocabulary.NPU_CUSTOM_CODE)

    def _constant(self, name: str, data: bytes) -> Tensor:
        tensor = Tensor(name, (len(data),), "uint8", data=np.frombuffer(data, np.uint8))
        return self._tensors.setdefault((name, len(data), data), tensor)

    def _memory(self, name: str, size_bytes: int, offset: int) -> Tensor:
        tensor = self._tensors.setdefault((name, size_bytes, offset), Tensor(name, (size_bytes,), "uint8"))
        self.offsets[tensor] = offset
        return tensor


def _renumbered(signature: Record, source: Graph, graph: Graph, writer: _SubgraphWriter) -> Record:
    """Rewrites may replace an input or output tensor, but never move it, so positions give the new indices."""

    def side(entries: list[Record] | None, before: tuple[Tensor, ...], after: tuple[Tensor, ...]) -> list[Record]:
        indices = {old.index: writer.indices[new] for old, new in zip(before, after, strict=True)}
        return [changed(e, tensorIndex=indices[e.tensorIndex]) for e in listed(entries) if e.tensorIndex in indices]

    inputs, outputs = (
        side(signature.inputs, source.inputs, graph.inputs),
        side(signature.outputs, source.outputs, graph.outputs),
    )
    return changed(signature, inputs=inputs, outputs=outputs)


def write_alone(image: Image, provenance: Mapping[str, Any]) -> bytes:
    """An image that has no TFLite source."""
    return write(read(write_graph(Graph((), (), ()))), image, provenance)
