"""Shortens a model, so that verifying it shows values that its last operators would hide."""

import copy

import networkx as nx
import numpy as np

from ethos_cp.errors import InputError
from ethos_cp.formats.tflite import Source, read
from ethos_cp.formats.tflite.container import AlignedBuffer, pack
from ethos_cp.formats.tflite.reader import buffer_bytes
from ethos_cp.formats.tflite.vocabulary import Record
from ethos_cp.ir.graph import Graph, Tensor

_AFTER_SOFTMAX = ("RESHAPE", "SQUEEZE", "QUANTIZE", "DEQUANTIZE")


def cut_at(model: bytes, *tensors: str | int) -> bytes:
    """The part of a model that computes these tensors, given by name or index. They become its outputs."""
    source = read(model)
    known = {key: tensor for tensor in source.tensors for key in (tensor.name, tensor.index)}
    if unknown := [key for key in tensors if key not in known]:
        raise InputError(f"the model has no tensor {unknown[0]!r}: give the name or index of one")
    return _ending_with(source, [known[key] for key in tensors])


def without_softmax(model: bytes) -> bytes:
    """Each output that comes from a softmax is replaced by that softmax's input. With none, the model is unchanged."""
    source = read(model)
    outputs = [_logits(source.graph, tensor) or tensor for tensor in source.graph.outputs]
    return model if tuple(outputs) == source.graph.outputs else _ending_with(source, outputs)


def _logits(graph: Graph, tensor: Tensor) -> Tensor | None:
    op = graph.producer.get(tensor)
    while op and op.kind in _AFTER_SOFTMAX:
        op = graph.producer.get(op.operands[0])
    return op.operands[0] if op and op.kind == "SOFTMAX" else None


def _ending_with(source: Source, outputs: list[Tensor]) -> bytes:
    graph, model = source.graph, copy.copy(source.model)
    ends = {graph.producer[tensor] for tensor in outputs if tensor in graph.producer}
    ends |= {op for op in graph.ops if not op.outputs}  # they keep state
    needed = ends.union(*(nx.ancestors(graph.digraph, op) for op in ends))
    first = copy.copy(model.subgraphs[0])
    first.operators = [record for record, op in zip(first.operators, graph.ops, strict=True) if op in needed]
    first.outputs = np.array([tensor.index for tensor in dict.fromkeys(outputs)], np.int32)
    model.subgraphs = [first, *model.subgraphs[1:]]
    model.signatureDefs = None
    return self_contained(model)


def self_contained(model: Record) -> bytes:
    """With all its data inside the flatbuffer, the only place where TensorFlow Lite Micro looks for any."""
    packed = copy.copy(model)
    packed.buffers = [AlignedBuffer(buffer_bytes(model, index)) for index in range(len(model.buffers))]
    return pack(packed)
