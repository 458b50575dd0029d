"""Makes a failing case smaller, for as long as it fails in the same way."""

from collections.abc import Callable, Iterator
from dataclasses import fields, replace

from devkit.fuzz.case import Case
from ethos_cp.ir.graph import Graph, Tensor
from ethos_cp.options import Options
from ethos_cp.simplify.driver import without_dead_ops


def shrink(case: Case, still_fails: Callable[[Case], bool]) -> Case:
    for simpler in (_simpler_options, _smaller_graphs, _simpler_options):
        while found := next(filter(still_fails, simpler(case)), None):
            case = found
    return case


def _simpler_options(case: Case) -> Iterator[Case]:
    options = case.options
    plainest = {field.name: field.default for field in fields(Options)} | {"solver": "greedy"}
    changes = [{name: value} for name, value in plainest.items() if getattr(options, name) != value]
    changes += [{"disable": tuple(kept for kept in options.disable if kept != lever)} for lever in options.disable]
    legal = (change for change in changes if not ("cop_format" in change and options.separate_io_regions))
    yield from (case.changed(**change) for change in legal)
    yield from [replace(case, has_trailing_weights=False)] * case.has_trailing_weights


def _smaller_graphs(case: Case) -> Iterator[Case]:
    """The smallest first."""
    graphs = [graph for graph in map(_tidied, _edits(case.graph)) if (0, 0) < _size(graph) < _size(case.graph)]
    return (replace(case, subgraphs=(graph, *case.subgraphs[1:])) for graph in sorted(graphs, key=_size) if graph.ops)


def _size(graph: Graph) -> tuple[int, int]:
    return len(graph.ops), len(graph.inputs) + len(graph.outputs)


def _edits(graph: Graph) -> Iterator[Graph]:
    yield graph
    for output in graph.outputs if len(graph.outputs) > 1 else ():
        yield replace(graph, outputs=tuple(other for other in graph.outputs if other is not output))
    for op in graph.ops:
        others = tuple(other for other in graph.ops if other is not op)
        if any(tensor.dtype == "resource" for tensor in op.outputs):
            continue
        if op.outputs:
            yield replace(graph, outputs=op.outputs)
        if set(op.outputs).isdisjoint(graph.outputs):
            yield Graph(others, (*graph.inputs, *op.outputs), graph.outputs)
            for source in op.operands if len(op.outputs) == 1 else ():
                if (source.shape, source.dtype) == (op.outputs[0].shape, op.outputs[0].dtype):
                    yield _rewired(replace(graph, ops=others), op.outputs[0], source)


def _rewired(graph: Graph, old: Tensor, new: Tensor) -> Graph:
    ops = (replace(op, inputs=tuple(new if tensor is old else tensor for tensor in op.inputs)) for op in graph.ops)
    return replace(graph, ops=tuple(ops))


def _tidied(graph: Graph) -> Graph:
    graph = without_dead_ops(graph)
    return replace(graph, inputs=tuple(t for t in graph.inputs if graph.consumers(t) or t in graph.outputs))
