"""Removes channels that are constant or never read, and folds channel shuffles into the weights around them."""

from collections.abc import Callable
from dataclasses import replace

from ethos_cp.ir.graph import Graph, Op
from ethos_cp.simplify.channels.demand import Demand
from ethos_cp.simplify.channels.ranges import Ranges, find_ranges
from ethos_cp.simplify.channels.rebuild import Rebuild
from ethos_cp.simplify.channels.roles import role_of


def rearrange_channels(graph: Graph, on_npu: Callable[[Op], bool], drop_dead: bool) -> Graph:
    """One sweep forward for ranges and one back for needs reach the fixed point, as the graph has no cycles."""
    roles = {op: role for op in graph.ops if on_npu(op) and (role := role_of(op))}
    ordered = list(roles.values())
    ranges = find_ranges(ordered) if drop_dead else None
    demand = Demand(graph, ordered, ranges)
    if all(needed.all() for needed in demand.needed.values()) and not any(op.kind == "GATHER" for op in roles):
        return graph
    rebuild = Rebuild(graph, demand, ranges or Ranges())
    for op in graph.ops:
        rebuild.add(op, roles.get(op))
    on_cpu = {op.outputs for op in graph.ops if not on_npu(op)}
    stays_on_npu = all(op.outputs in on_cpu or on_npu(op) for op in rebuild.ops)
    return replace(graph, ops=tuple(rebuild.ops)) if stays_on_npu else graph
