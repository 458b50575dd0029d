"""Bytes to the schema's records and back."""

import struct
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ethos_cp.errors import InputError
from ethos_cp.formats.files import damaged, require_small
from ethos_cp.formats.identify import describe_stranger
from ethos_cp.formats.tflite.structure import check_structure
from ethos_cp.formats.tflite.vocabulary import Record, listed
from ethos_cp.hw.npu import ALIGNMENT_BYTES
from ethos_cp.ir.graph import Array

IDENTIFIER = b"TFL3"


def unpack(data: bytes) -> Record:
    require_small(len(data))
    if data[4:8] != IDENTIFIER:
        raise InputError(describe_stranger(data))
    check_structure(data)
    try:
        model = schema.ModelT.InitFromPackedBuf(data)
    except (struct.error, TypeError, ValueError, IndexError):
        raise damaged() from None
    _adopt_trailing_data(model, data)
    return model


def _adopt_trailing_data(model: Record, data: bytes) -> None:
    """Converters can put data after the flatbuffer, and give its place in the file. Offsets 0 and 1 mean none."""

    def part(offset: int, size_bytes: int) -> Array:
        if offset + size_bytes > len(data):
            raise damaged()
        return np.frombuffer(data, np.uint8, size_bytes, offset)

    for buffer in listed(model.buffers):
        if buffer.offset > 1:
            buffer.data = part(buffer.offset, buffer.size)
    for operator in (operator for subgraph in listed(model.subgraphs) for operator in listed(subgraph.operators)):
        if operator.largeCustomOptionsOffset > 1:
            operator.customOptions = part(operator.largeCustomOptionsOffset, operator.largeCustomOptionsSize)
            operator.largeCustomOptionsOffset = operator.largeCustomOptionsSize = 0


def pack(model: Record) -> bytes:
    builder = _SharingBuilder()
    builder.Finish(model.Pack(builder), file_identifier=IDENTIFIER)
    return bytes(builder.Output())


class AlignedBuffer:
    """Stands in for the schema's buffer record, whose `Pack` ignores the alignment that the NPU's driver checks."""

    def __init__(self, data: bytes) -> None:
        self.data = data

    def Pack(self, builder: Any) -> int:
        if self.data:
            builder.Prep(ALIGNMENT_BYTES, len(self.data))
            vector = builder.CreateByteVector(self.data)
        schema.BufferStart(builder)
        if self.data:
            schema.BufferAddData(builder, vector)
        return int(schema.BufferEnd(builder))


class _SharingBuilder(flatbuffers.Builder):  # type: ignore[misc]
    """Stores equal shapes, scales and zero points once."""

    def __init__(self) -> None:
        super().__init__()
        self._vectors: dict[tuple[str, bytes], int] = {}

    def CreateNumpyVector(self, values: Array) -> int:
        key = values.dtype.str, values.tobytes()
        if key not in self._vectors:
            self._vectors[key] = super().CreateNumpyVector(np.ascontiguousarray(values))
        return self._vectors[key]
