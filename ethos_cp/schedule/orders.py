"""Orders in which a program's kernels can run. Kernels never leave their segment."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import networkx as nx

from ethos_cp.ir.graph import Op
from ethos_cp.ir.program import Buffer, CpuOp, Kernel, Program, Segment

Order = tuple[Kernel | CpuOp, ...]

_MOST_READY = 24  # the latest to become so are weighed, or time would grow with the square of the kernels
_ARRIVAL = CpuOp(Op("the model's inputs", (), ()), "")


def has_arrival(program: Program) -> bool:
    """Whether orders start with a step that does nothing. An input that nothing reads is live in that step alone."""
    read = {t for step in program.steps for t in (step.inputs if isinstance(step, Segment) else step.op.operands)}
    return any(tensor in program.ports and tensor not in read for tensor in program.inputs)


def file_order(program: Program) -> Order:
    return _applied(program, lambda kernels: range(len(kernels)))


def candidate_orders(program: Program) -> list[Order]:
    """The file's order first, then any others that differ from it."""
    methods: tuple[Callable[[Sequence[Kernel]], Sequence[int]], ...] = (
        _least_live,
        _depth_first,
        partial(_depth_first, deepest_first=True),
    )
    return list(dict.fromkeys([file_order(program), *(_applied(program, method) for method in methods)]))


def with_swap(program: Program, order: Order, step: int) -> Order | None:
    """With this step after the next. None unless both are kernels of one segment, and neither needs the other."""
    pair = [each for each in order[step : step + 2] if isinstance(each, Kernel)]
    segments = (each for each in program.steps if isinstance(each, Segment))
    if len(pair) < 2 or not any(set(pair) <= set(segment.kernels) for segment in segments):
        return None
    if any(dependences(kernels).number_of_edges() for kernels in (pair, pair[::-1])):
        return None
    return (*order[:step], *pair[::-1], *order[step + 2 :])


def dependences(kernels: Sequence[Kernel]) -> nx.DiGraph[int]:
    """By the kernels' indices. An edge runs from each to those that must come after it."""
    graph: nx.DiGraph[int] = nx.DiGraph()
    graph.add_nodes_from(range(len(kernels)))
    writers: dict[Buffer, list[int]] = defaultdict(list)
    state_users: dict[Buffer, list[int]] = defaultdict(list)
    for index, kernel in enumerate(kernels):
        graph.add_edges_from((writer, index) for view in kernel.inputs for writer in writers[view.buffer])
        for buffer in {view.buffer for view in kernel.views if view.buffer.is_state}:
            state_users[buffer].append(index)
        if not kernel.ofm.buffer.is_state:
            writers[kernel.ofm.buffer].append(index)
    for users in state_users.values():
        nx.add_path(graph, users)
    return graph


def _applied(program: Program, method: Callable[[Sequence[Kernel]], Sequence[int]]) -> Order:
    order: list[Kernel | CpuOp] = [_ARRIVAL] if has_arrival(program) else []
    for step in program.steps:
        if isinstance(step, Segment):
            order += [step.kernels[index] for index in method(step.kernels)]
        else:
            order.append(step)
    return tuple(order)


def _depth_first(kernels: Sequence[Kernel], deepest_first: bool = False) -> list[int]:
    """Finishes one result before the next. Starting with the deepest puts the others off until they are due."""
    graph, end = dependences(kernels), len(kernels)
    graph.add_edges_from([(index, end) for index in graph if not graph.out_degree(index)])
    depth = {index: level for level, indices in enumerate(nx.topological_generations(graph)) for index in indices}

    def ranked(indices: Iterable[int]) -> list[int]:
        return sorted(indices, key=lambda index: (-depth[index] if deepest_first else depth[index], index))

    found = nx.dfs_postorder_nodes(graph.reverse(copy=False), end, sort_neighbors=ranked) if kernels else ()
    return [index for index in found if index != end]


def _least_live(kernels: Sequence[Kernel]) -> list[int]:
    """Always takes the kernel that adds least to the live bytes. The sorts of networkx cannot rerank as they go."""
    graph = dependences(kernels)
    reads = [{view.buffer for view in kernel.inputs if view.buffer.data is None} for kernel in kernels]
    readers_left = Counter(buffer for buffers in reads for buffer in buffers)
    born: set[Buffer] = set()

    def growth(index: int) -> tuple[int, int]:
        output = kernels[index].ofm.buffer
        freed = sum(buffer.size_bytes for buffer in reads[index] if readers_left[buffer] == 1)
        return output.size_bytes * (output not in born) - freed, index

    ready, order = [index for index in graph if not graph.in_degree(index)], []
    while ready:
        index = min(ready[:_MOST_READY], key=growth)
        order.append(index)
        born.add(kernels[index].ofm.buffer)
        readers_left.subtract(reads[index])
        ready.remove(index)
        for later in graph.successors(index):
            if graph.in_degree(later) == 1:
                ready.insert(0, later)
        graph.remove_node(index)
    return order
