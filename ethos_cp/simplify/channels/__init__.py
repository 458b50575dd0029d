"""Removes channels that are constant or never read, and folds channel shuffles into the weights around them."""

from collections.abc import Callable
from dataclasses import replace

from ethos_cp.ir.graph import Graph, Op
from ethos_cp.simplify.channels.branches import with_narrow_branches_detached
from ethos_cp.simplify.channels.demand import Demand
from ethos_cp.simplify.channels.ranges import Ranges, find_ranges
from ethos_cp.simplify.channels.rebuild import Rebuild
from ethos_cp.simplify.channels.roles import KINDS, Role, role_of


def rearrange_channels(graph: Graph, on_npu: Callable[[Op], bool], drop_dead: bool) -> Graph:
    """One sweep forward for ranges and one back for needs reach the fixed point, as the graph has no cycles."""

    def study(graph: Graph) -> tuple[list[Role], Ranges, Demand]:
        roles = [role for op in graph.ops if op.kind in KINDS and on_npu(op) and (role := role_of(op))]
        ranges = find_ranges(roles) if drop_dead else None
        return roles, ranges or Ranges(), Demand(graph, roles, ranges)

    roles, ranges, demand = study(graph)
    detached = with_narrow_branches_detached(graph, roles, demand)
    if detached is not graph:
        roles, ranges, demand = study(detached)
    if all(needed.all() for needed in demand.needed.values()) and all(role.op.kind != "GATHER" for role in roles):
        return graph
    rebuild, role_by_op = Rebuild(detached, demand, ranges), {role.op: role for role in roles}
    for op in detached.ops:
        rebuild.add(op, role_by_op.get(op))
    bystanders = {op.outputs for op in detached.ops if op not in role_by_op}
    stays_on_npu = all(op.outputs in bystanders or on_npu(op) for op in rebuild.ops)
    return replace(graph, ops=tuple(rebuild.ops)) if stays_on_npu else graph
