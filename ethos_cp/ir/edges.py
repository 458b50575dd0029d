"""The conversions between a model's float inputs and outputs and the integers that it computes with."""

from collections.abc import Mapping
from typing import NamedTuple

from ethos_cp.ir.control import unreferenced
from ethos_cp.ir.graph import Graph, Op, Tensor


class Conversion(NamedTuple):
    op: Op
    integer: Tensor


def edge_conversions(graph: Graph) -> dict[Tensor, Conversion]:
    """By the float input or output, where the conversion is all that the model does with that."""
    found = {}
    for op in graph.ops:
        if len(op.operands) != 1 or len(op.outputs) != 1:
            continue
        (source,), (result,) = op.operands, op.outputs
        if op.kind == "QUANTIZE" and source in graph.inputs and source not in graph.outputs:
            edge, integer, users = source, result, 1
        elif op.kind == "DEQUANTIZE" and result in graph.outputs and source.data is None:
            edge, integer, users = result, source, 0
        else:
            continue
        is_integer = integer.quantisation and "int" in integer.dtype and not integer.is_variable
        if edge.dtype == "float32" and is_integer and len(graph.consumers(edge)) == users:
            found[edge] = Conversion(op, integer)
    return found


def converts_an_edge(op: Op, subgraphs: Mapping[int, Graph]) -> bool:
    """`op` may come from a rewrite of one of these subgraphs, which keeps their inputs and outputs."""
    entries = unreferenced(subgraphs, (each for graph in subgraphs.values() for each in graph.ops))
    edges = {edge for number in entries for edge in edge_conversions(subgraphs[number])}
    return op.kind in ("QUANTIZE", "DEQUANTIZE") and not edges.isdisjoint((*op.operands, *op.outputs))
