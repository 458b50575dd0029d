"""Checks that each tensor of a graph is written once, before it is read."""

import networkx as nx

from ethos_cp.errors import InputError
from ethos_cp.ir.graph import Graph, Op, Tensor


def require_wired(graph: Graph) -> None:
    """The runtime runs operators in the file's order, so each must find its inputs already written."""
    written = set(graph.inputs)

    def is_missing(tensor: Tensor) -> bool:
        return tensor not in written and tensor.data is None and not tensor.is_variable

    for op in graph.ops:
        for tensor in filter(is_missing, op.operands):
            if tensor in graph.producer:
                raise _out_of_order(graph, op, tensor)
            if op.kind != "CUSTOM":  # which may take scratch memory as an input
                raise _broken(f"{_named(op)} reads {tensor.name!r}, which has no data and which nothing writes")
        for tensor in op.outputs:
            if tensor in written and not tensor.is_variable:
                cause = "is cyclic" if tensor in op.operands else "writes a tensor twice"
                raise _broken(f"the graph {cause}: {_named(op)} overwrites {tensor.name!r}")
            written.add(tensor)
    for tensor in filter(is_missing, graph.outputs):
        raise _broken(f"nothing writes the output {tensor.name!r}")


def _out_of_order(graph: Graph, op: Op, tensor: Tensor) -> InputError:
    if nx.has_path(graph.digraph, op, graph.producer[tensor]):
        return _broken(f"the graph is cyclic: {_named(op)} reads {tensor.name!r}, which depends on its own output")
    return _broken(f"{_named(op)} reads {tensor.name!r} before {_named(graph.producer[tensor])} writes it")


def _named(op: Op) -> str:
    return f"operator {op.index} ({op.kind})"


def _broken(cause: str) -> InputError:
    return InputError(f"{cause}; export the model again")
