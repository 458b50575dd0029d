"""Bytes to the schema's records and back."""

import struct
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ethos_cp.errors import InputError
from ethos_cp.formats.tflite.vocabulary import Record
from ethos_cp.hw.npus import ALIGNMENT_BYTES
from ethos_cp.ir.graph import Array

IDENTIFIER = b"TFL3"


def unpack(data: bytes) -> Record:
    try:
        return schema.ModelT.InitFromPackedBuf(data)
    except (struct.error, TypeError, ValueError, IndexError) as error:
        raise InputError("the file is truncated or damaged: copy or export it again") from error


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
