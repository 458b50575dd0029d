"""Models with several subgraphs, and other things that `write_graph` cannot write."""

from ai_edge_litert import schema_py_generated as schema

from devkit.builder import Builder
from ethos_cp.formats.tflite import read, write_graph
from ethos_cp.formats.tflite.container import pack, unpack
from ethos_cp.integers import round_up
from ethos_cp.ir.control import unreferenced
from ethos_cp.ir.graph import Graph, Op, Tensor


def joined(*graphs, signatures=()):
    """`signatures` name the first few of those that no operator runs."""
    model, *others = (unpack(write_graph(graph)) for graph in graphs)
    for other in others:
        (subgraph,) = other.subgraphs
        for tensor in subgraph.tensors:
            tensor.buffer += len(model.buffers)
        for operator in subgraph.operators:
            operator.opcodeIndex += len(model.operatorCodes)
        model.buffers += other.buffers
        model.operatorCodes += other.operatorCodes
        model.subgraphs.append(subgraph)
    entries = unreferenced(dict(enumerate(graphs)), [op for graph in graphs for op in graph.ops])
    for key, number in zip(signatures, entries, strict=False):
        subgraph = model.subgraphs[number]
        inputs, outputs = (
            [schema.TensorMapT(name=f"{role}{position}", tensorIndex=int(i)) for position, i in enumerate(side)]
            for role, side in (("x", subgraph.inputs), ("y", subgraph.outputs))
        )
        model.signatureDefs = [*(model.signatureDefs or ()), schema.SignatureDefT(inputs, outputs, key, number)]
    assert len(read(pack(model)).subgraphs) == len(graphs)
    return pack(model)


def with_trailing_weights(data):
    """With its constants after the flatbuffer, where converters put those of a large model."""
    model, tail = unpack(data), bytearray()
    start = round_up(len(data) + 32 * len(model.buffers), 16)
    for buffer in model.buffers:
        if buffer.data is not None and len(buffer.data):
            buffer.offset, buffer.size = start + len(tail), len(buffer.data)
            tail += bytes(buffer.data) + bytes(-buffer.size % 16)
            buffer.data = None
    return pack(model).ljust(start, b"\0") + tail


def accumulator(initialise_at=0):
    """Adds each input to a variable that starts at 10."""
    x, old, new = (Tensor(name, (4,), "float32") for name in ("x", "old", "new"))
    handle = Tensor("handle", (), "resource")
    find = Op("VAR_HANDLE", (), (handle,), {"container": "", "shared_name": "sum"})
    ops = [find, Op("READ_VARIABLE", (handle,), (old,)), Op("ADD", (x, old), (new,))]
    ops.append(Op("ASSIGN_VARIABLE", (handle, new), ()))
    ops.insert(initialise_at, Op("CALL_ONCE", (), (), {"init_subgraph_index": 1}))
    start = Op("ASSIGN_VARIABLE", (handle, Builder().constant([10] * 4, "float32")), ())
    return joined(Graph(tuple(ops), (x,), (new,)), Graph((find, start), (), ()))


def function(kind, constant, dtype=None):
    b = Builder("float32")
    b.op(kind, [b.input((1,)), b.constant([constant], "float32")], dtype=dtype)
    return b


def branch():
    """Doubles a positive number, and negates any other."""
    b = function("GREATER", 0, "bool")
    b.op("IF", [*b.ops[0].outputs, *b.inputs], dtype="float32", then_subgraph_index=1, else_subgraph_index=2)
    return joined(b.graph(), function("MUL", 2).graph(), function("MUL", -1).graph())


def loop():
    """Doubles a number until it reaches 100."""
    b = Builder("float32")
    b.op("WHILE", [b.input((1,))], cond_subgraph_index=1, body_subgraph_index=2)
    return joined(b.graph(), function("LESS", 100, "bool").graph(), function("MUL", 2).graph())
