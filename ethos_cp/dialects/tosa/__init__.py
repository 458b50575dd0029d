"""TOSA's conventions: plain integers, with zero points and scales in operators of their own.

Each operator first becomes one of ours, as wide as it is in the file. Rewrites then fuse the wide results away.
"""

from dataclasses import replace

from ethos_cp.dialects.tosa import fusion, motion
from ethos_cp.dialects.tosa.functions import FUNCTIONS, fold, with_tables
from ethos_cp.dialects.tosa.operators import translated
from ethos_cp.dialects.tosa.repeats import with_written_outputs, without_repeats
from ethos_cp.ir.graph import Graph
from ethos_cp.simplify import constants
from ethos_cp.simplify.driver import Rewrite, rewrite


def resolve(graph: Graph) -> Graph:
    graph = with_written_outputs(graph)
    graph = replace(graph, ops=tuple(new for op in graph.ops for new in translated(op)))
    graph = with_tables(without_repeats(_rewritten(graph, *constants.RULES, *motion.RULES)))
    # Constants stay narrow until now, so that they can be operands of a narrow kernel.
    graph = _rewritten(_rewritten(graph, *fusion.RULES), *constants.RULES, Rewrite(FUNCTIONS, fold))
    return replace(graph, ops=tuple(map(fusion.refused_if_unfused, graph.ops)))


def _rewritten(graph: Graph, *rules: Rewrite) -> Graph:
    return rewrite(graph, rules, on_npu=lambda _: True, ignored=())
