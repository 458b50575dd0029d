"""Sorts operators into levels: the CPU has the even ones and the NPU the odd ones, as few as the graph allows.

An operator that could run in several levels is placed so that the fewest bytes are handed from one level to the next.
"""

from collections.abc import Container, Hashable

import networkx as nx

from ethos_cp.ir.graph import Graph, Op, Tensor

_BEFORE, _AFTER = "before", "after"


def partition(graph: Graph, on_npu: Container[Op]) -> list[list[Op]]:
    """Within a level, operators keep the graph's order. A level may be empty."""
    earliest = dict.fromkeys(graph.ops, 0)
    _settle(graph, on_npu, earliest, forwards=True)
    end = max((level + level % 2 for level in earliest.values()), default=0)
    latest = dict.fromkeys(graph.ops, end)
    _settle(graph, on_npu, latest, forwards=False)
    for boundary in _hungriest_first(graph, earliest, end):
        if free := [op for op in graph.ops if earliest[op] <= boundary < latest[op]]:
            postponed = _cheapest_cut(graph, free, {op for op in graph.ops if latest[op] <= boundary})
            earliest.update(dict.fromkeys(postponed, boundary + 1))
            latest.update(dict.fromkeys(set(free) - postponed, boundary))
            _settle(graph, on_npu, earliest, forwards=True)
            _settle(graph, on_npu, latest, forwards=False)
    return [[op for op in graph.ops if earliest[op] == level] for level in range(end + 1)]


def _settle(graph: Graph, on_npu: Container[Op], levels: dict[Op, int], forwards: bool) -> None:
    """Moves each level on, or back, to the nearest one of its processor that its neighbours allow."""
    for op in graph.ops if forwards else reversed(graph.ops):
        neighbours = graph.digraph.predecessors(op) if forwards else graph.digraph.successors(op)
        bound = (max if forwards else min)(levels[other] for other in (op, *neighbours))
        levels[op] = bound + (bound + (op in on_npu)) % 2 * (1 if forwards else -1)


def _hungriest_first(graph: Graph, levels: dict[Op, int], end: int) -> list[int]:
    """Boundary `n` follows level `n`. A CPU operator cannot be striped, so the largest is likeliest to set the peak."""
    needs = [0] * (end + 1)
    for op in graph.ops:
        needs[levels[op]] = max(needs[levels[op]], sum(map(_arena_bytes, (*op.operands, *op.outputs))))
    return sorted(range(end), key=lambda boundary: -needs[boundary + boundary % 2])


def _cheapest_cut(graph: Graph, free: list[Op], done: set[Op]) -> set[Op]:
    """Those of the free operators to run after a boundary: the fewest that leave the least bytes crossing it."""
    movable = set(free)

    def node(op: Op | None) -> Hashable:
        return op if op in movable else _BEFORE if op is None or op in done else _AFTER

    network: nx.DiGraph[Hashable] = nx.DiGraph()  # an edge with no capacity cannot be cut
    network.add_nodes_from((_BEFORE, _AFTER, *free))
    network.add_edges_from((op, node(before)) for op in free for before in graph.digraph.predecessors(op))
    for tensor in dict.fromkeys(tensor for op in free for tensor in (*op.operands, *op.outputs)):
        network.add_edge(node(graph.producer.get(tensor)), tensor, capacity=_arena_bytes(tensor))
        network.add_edges_from((tensor, node(reader)) for reader in graph.consumers(tensor))
        if tensor in graph.outputs:
            network.add_edge(tensor, _AFTER)
    _, (_, after) = nx.minimum_cut(network, _BEFORE, _AFTER)
    return movable.intersection(after)


def _arena_bytes(tensor: Tensor) -> int:
    """A variable is live throughout, wherever its readers run."""
    return 0 if tensor.data is not None or tensor.is_variable else max(tensor.size_bytes or 0, 0)
