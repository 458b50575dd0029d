"""A branch may need few channels of a tensor that others need whole.

A gather of every channel, put before the branch, lets it choose its own. Their maker then writes those first, and
the gather ends as a slice.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ethos_cp.hw.npu import BRICK_CHANNELS
from ethos_cp.ir.graph import Graph, Op, Tensor
from ethos_cp.simplify.channels.demand import Demand
from ethos_cp.simplify.channels.roles import Mixer, Role, Router
from ethos_cp.simplify.driver import without_dead_ops
from ethos_cp.simplify.parts import gather_channels, rewired, shaped

_LEAST_SAVING = 0.25  # of the channels


def with_narrow_branches_detached(graph: Graph, roles: Sequence[Role], demand: Demand) -> Graph:
    # A family has one order, so it can suit one branch, and only if no router has a say in it.
    ordered = {demand.family(t) for role in roles if isinstance(role, Router) for t in (*role.maps, role.output)}
    detached: dict[Op, list[Op]] = {}
    for role in roles:
        source = role.op.operands[0]
        if role.maps != (source,) or demand.family(source) in ordered or demand.is_pinned(source):
            continue
        if _is_narrow(role, source, demand):
            ordered.add(demand.family(source))
            detached[role.op] = _after_gather(graph, role.op, role.output)
    if not detached:
        return graph
    return without_dead_ops(replace(graph, ops=tuple(new for op in graph.ops for new in detached.get(op, [op]))))


def _after_gather(graph: Graph, op: Op, output: Tensor) -> list[Op]:
    source = op.operands[0]
    maker, copy = graph.producer[source], shaped(source, source.shape)
    if maker.kind == "PAD":  # it folds into a window only if nothing stands between
        return [*_after_gather(graph, maker, copy), rewired(op, {0: copy}, output)]
    return [gather_channels(op, source, np.arange(source.shape[-1]), copy), rewired(op, {0: copy}, output)]


def _is_narrow(role: Role, source: Tensor, demand: Demand) -> bool:
    read, kept = demand.read[role].sum(), demand.kept(source).sum()
    starts_branch = isinstance(role, Mixer) or read < demand.needed[source].sum()
    return bool(starts_branch and kept - read >= max(BRICK_CHANNELS, _LEAST_SAVING * kept))
