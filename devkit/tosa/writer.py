"""Writes a graph of TOSA's own operators, as the reader gives it, to a file."""

import flatbuffers
import numpy as np

from ethos_cp.formats.tosa.schema import ATTRIBUTES, DTYPES, ENUMS, IDENTIFIER, OPERATORS, TABLES

PACKED = "4 bits"  # in the name of weights that are stored so


def write(graph, version=(1, 0)):
    tensors = dict.fromkeys([*graph.inputs, *(t for op in graph.ops for t in (*op.operands, *op.outputs))])
    tensors |= dict.fromkeys(graph.outputs)
    names = {tensor: f"{tensor.name.partition('#')[0]}#{number}" for number, tensor in enumerate(tensors)}
    wide = {tensor for op in graph.ops if "CONV" in op.kind or op.kind == "RESCALE" for tensor in op.operands}
    shapes = [tensor for tensor in tensors if tensor.dtype == "int64" and tensor not in wide]

    def operator(kind, inputs, outputs, attribute):
        number = OPERATORS.index(kind)
        ends = {"inputs": [names[t] for t in inputs], "outputs": [names[t] for t in outputs]}
        return {"op": number, "attribute_type": number, "attribute": attribute, **ends}

    constants = [tensor for tensor in tensors if tensor.data is not None]
    block = {
        "name": "main",
        "operators": [
            *(operator("CONST_SHAPE" if tensor in shapes else "CONST", (), (tensor,), {}) for tensor in constants),
            *(operator(op.kind, op.operands, op.outputs, op.options) for op in graph.ops),
        ],
        "tensors": [_tensor(tensor, names[tensor]) for tensor in tensors if tensor not in shapes],
        "inputs": [names[tensor] for tensor in graph.inputs],
        "outputs": [names[tensor] for tensor in graph.outputs],
        "shapes": [{"name": names[t], "rank": t.size, "data": t.data.tobytes()} for t in shapes],
    }
    major, minor = version
    root = {"version": {"major": major, "minor": minor}, "regions": [{"name": "main", "blocks": [block]}]}
    builder = flatbuffers.Builder(1024)
    builder.ForceDefaults(True)
    builder.Finish(_table(builder, root, TABLES["graph"]), IDENTIFIER)
    return bytes(builder.Output())


def _tensor(tensor, name):
    dtype, data = tensor.dtype, b"" if tensor.data is None else tensor.data.tobytes()
    if dtype == "int64":
        dtype, data = "int48", np.frombuffer(data, np.uint8).reshape(-1, 8)[:, :6].tobytes()
    elif PACKED in name:
        halves = np.frombuffer(data + bytes(len(data) % 2), np.uint8) & 15
        dtype, data = "int4", (halves[::2] | halves[1::2] << 4).tobytes()
    return {"name": name, "shape": tensor.shape, "type": DTYPES.index(dtype), "data": data}


def _table(builder, record, fields):
    def referred(kind, value):
        if kind == "attribute":
            return _table(builder, value, ATTRIBUTES.get(OPERATORS[record["op"]], {}))
        if kind in TABLES:
            return _table(builder, value, TABLES[kind])
        if kind in ("string", "bytes"):
            return builder.CreateString(value) if kind == "string" else builder.CreateByteVector(value)
        if kind == "[int]":
            return builder.CreateNumpyVector(np.array(value, "<i4"))
        items = [referred(kind[1:-1], item) for item in value]
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()

    scalars = {"int": builder.PrependInt32Slot, "byte": builder.PrependUint8Slot, "bool": builder.PrependBoolSlot}
    offsets = {n: referred(kind, record[n]) for n, kind in fields.items() if kind not in (*scalars, *ENUMS)}
    builder.StartObject(len(fields))
    for slot, (name, kind) in enumerate(fields.items()):
        if kind in ENUMS:
            builder.PrependInt32Slot(slot, ENUMS[kind].index(record.get(name, ENUMS[kind][1])), 0)
        elif kind in scalars:
            scalars[kind](slot, record.get(name, 0), 0)
        else:
            builder.PrependUOffsetTRelativeSlot(slot, offsets[name], 0)
    return builder.EndObject()
