"""Writes a model again, whole or in part."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ethos_cp.formats.tflite.container import AlignedBuffer, pack
from ethos_cp.formats.tflite.reader import TfliteFile, buffer_bytes
from ethos_cp.formats.tflite.vocabulary import Record
from ethos_cp.ir.graph import Tensor


def ending_with(source: TfliteFile, outputs: Sequence[Tensor]) -> bytes:
    graph, model = source.graph, copy.copy(source.model)
    # An operator with no outputs keeps state.
    needed = set(replace(graph, outputs=tuple(outputs)).needed(lambda op: not op.outputs).ops)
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
