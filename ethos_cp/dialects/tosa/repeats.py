"""Results that a graph has twice."""

from dataclasses import replace

from ethos_cp.ir.graph import Graph, Op, Tensor
from ethos_cp.simplify.parts import shaped


def with_written_outputs(graph: Graph) -> Graph:
    """An output that is an input or a constant becomes a copy, since the NPU must write each."""
    copies = {tensor: shaped(tensor, tensor.shape) for tensor in graph.outputs if tensor not in graph.producer}
    ops = (Op("IDENTITY", (tensor,), (copy,)) for tensor, copy in copies.items())
    outputs = tuple(copies.get(tensor, tensor) for tensor in graph.outputs)
    return replace(graph, ops=(*graph.ops, *ops), outputs=outputs)


def without_repeats(graph: Graph) -> Graph:
    """ExecuTorch computes a layer norm's mean twice, and rescales a tensor once for each reader."""
    firsts: dict[object, Op] = {}
    substitutes: dict[Tensor, Tensor] = {}
    ops = []
    for original in graph.ops:
        op = replace(original, inputs=tuple(substitutes.get(tensor, tensor) for tensor in original.operands))
        results = tuple((tensor.dtype, tensor.shape) for tensor in op.outputs)
        key = op.kind, tuple(map(_identity, op.operands)), repr(op.options), op.typed, results
        first = firsts.setdefault(key, op)
        if first is op or op.touches_state or any(tensor in graph.outputs for tensor in op.outputs):
            ops.append(op)
        else:
            substitutes |= dict(zip(op.outputs, first.outputs, strict=True))
    return replace(graph, ops=tuple(ops))


def _identity(tensor: Tensor) -> object:
    return tensor if tensor.data is None else (tensor.dtype, tensor.shape, tensor.data.tobytes())
