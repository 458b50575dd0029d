"""Quantisation that converters seldom write, but that the reference kernels run."""

from dataclasses import replace

from devkit.cases import number, pick
from ethos_cp.ir.graph import Graph, Tensor

_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")


def with_weight_zero_point(b, graph: Graph) -> Graph:
    """It is a value that some weights have, since those then look like zeros."""
    weights = [op.operands[1] for op in graph.ops if op.kind in _WEIGHTED and op.operands[1].data is not None]
    weights = [tensor for tensor in weights if tensor.dtype != "int4"]
    if not weights:
        return graph
    tensor = pick(b, *weights)
    zero_point = int(tensor.data.flat[number(b, 0, tensor.size - 1)])
    return _requantised(graph, tensor, zero_points=(zero_point,) * len(tensor.quantisation.scales))


def with_extreme_scale(b, graph: Graph) -> Graph:
    """As calibrating on constant data gives."""
    tensors = [t for op in graph.ops for t in (*op.operands, *op.outputs) if t.quantisation and t.data is None]
    scale = 2.0 ** pick(b, -100, -40, -30, -28, -24, 8, 14, 24, 40)
    return _requantised(graph, pick(b, *tensors), scales=(scale,)) if tensors else graph


def _requantised(graph: Graph, old: Tensor, **changes) -> Graph:
    new = replace(old, quantisation=replace(old.quantisation, **changes))

    def swapped(tensors):
        return tuple(new if tensor is old else tensor for tensor in tensors)

    ops = tuple(replace(op, inputs=swapped(op.inputs), outputs=swapped(op.outputs)) for op in graph.ops)
    return Graph(ops, swapped(graph.inputs), swapped(graph.outputs))
