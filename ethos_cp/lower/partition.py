"""Sorts operators into turns: the CPU has the even ones and the NPU the odd ones, as few as the graph allows."""

from collections.abc import Container

from ethos_cp.ir.graph import Graph, Op, Tensor


def partition(graph: Graph, on_npu: Container[Op]) -> list[list[Op]]:
    """Within a turn, operators keep the graph's order. A turn may be empty."""
    turn: dict[Op, int] = {}
    for op in graph.ops:
        earliest = max((turn[before] for before in graph.digraph.predecessors(op)), default=0)
        turn[op] = earliest + (earliest + (op in on_npu)) % 2
    used = {number for number in turn.values() if number % 2}
    end = max(used, default=-1) + 1
    for op in reversed(graph.ops):
        if _adds_live_bytes(op):
            latest = min((turn[after] for after in graph.digraph.successors(op)), default=end)
            turn[op] = latest - (latest + (op in on_npu)) % 2
    return [[op for op in graph.ops if turn[op] == number] for number in range(end + 1)]


def _adds_live_bytes(op: Op) -> bool:
    """Such an operator is best put off until its result is needed."""

    def total(tensors: tuple[Tensor, ...]) -> int:
        return sum(tensor.size_bytes or 0 for tensor in set(tensors) if tensor.data is None)

    return total(op.outputs) > total(op.operands)
