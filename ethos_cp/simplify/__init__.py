"""Exact rewrites of the graph, which leave less to lower. docs/internals/rewrites.md lists them."""

from collections.abc import Callable
from functools import cache

from ethos_cp.ir.graph import Graph, Op
from ethos_cp.options import Options
from ethos_cp.simplify import constants, padding, shuffles, transposes
from ethos_cp.simplify.channels import rearrange_channels
from ethos_cp.simplify.driver import rewrite

_RULES = (*constants.RULES, *shuffles.RULES, *transposes.RULES, *padding.RULES)


def simplify(graph: Graph, options: Options, on_npu: Callable[[Op], bool]) -> Graph:
    """A graph with the same inputs, outputs and results. `on_npu` says whether an operator would be lowered."""
    on_npu = cache(on_npu)
    graph = rewrite(graph, _RULES, on_npu, options.ignore_ops)
    rearranged = rearrange_channels(graph, on_npu, options.allows("dead-channels"))
    return graph if rearranged is graph else rewrite(rearranged, _RULES, on_npu, options.ignore_ops)
