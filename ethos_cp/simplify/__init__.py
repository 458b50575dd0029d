"""Exact rewrites of the graph, which leave less to lower."""

from collections.abc import Callable

from ethos_cp.ir.graph import Graph, Op
from ethos_cp.options import Options


def simplify(graph: Graph, options: Options, on_npu: Callable[[Op], bool]) -> Graph:
    """A graph with the same inputs, outputs and results. `on_npu` says whether an operator would be lowered."""
    needed, kept = set(graph.outputs), []
    for op in reversed(graph.ops):
        if op.touches_state or needed.intersection(op.outputs):
            needed.update(op.operands)
            kept.append(op)
    return Graph(tuple(reversed(kept)), graph.inputs, graph.outputs)
