"""A small model, and a way to change a file's records without the code under test."""

from functools import cache

import flatbuffers
from ai_edge_litert import schema_py_generated as schema

from devkit.builder import Builder


@cache
def small_model():
    builder = Builder()
    return builder.build(builder.conv(builder.max_pool(builder.conv(builder.input((1, 8, 8, 3)), 8)), 4))


def edited(data, edit):
    model = schema.ModelT.InitFromPackedBuf(bytearray(data))
    edit(model)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
