"""Bounds that need no solver: modes are the edges of a path from before the first step to after the last."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from operator import attrgetter

import networkx as nx

from ethos_cp.plan.problem import Mode, Problem

UNREACHED = 1 << 62

STALL_SHARE = 0.001

_CYCLES = attrgetter("cycles")


def is_near(cycles: int, bound_cycles: int) -> bool:
    """Whether all that a search could still gain is far less than the cost model's error."""
    return cycles - bound_cycles <= STALL_SHARE * cycles


def bottleneck(step_count: int, arcs: Iterable[tuple[int, int, int]]) -> int:
    """The least, over all paths of (first, last, bytes) arcs, of the path's largest bytes."""
    # networkx has no such search for a directed graph.
    peak = [0] + [UNREACHED] * step_count
    for first, last, size_bytes in sorted(arcs):
        peak[last + 1] = min(peak[last + 1], max(peak[first], size_bytes))
    return peak[-1]


def least_bytes(problem: Problem) -> int:
    return bottleneck(len(problem.steps), ((mode.first, mode.last, mode.memory_bytes) for mode in problem.modes))


def fits_under(problem: Problem, step_caps: list[int]) -> bool:
    """Whether some path keeps each step within a cap of its own."""
    graph = problem.least_bytes_graph

    def fits(start: int, end: int) -> bool:
        return bool(graph[start][end]["weight"] <= min(step_caps[start:end]))

    return nx.has_path(nx.subgraph_view(graph, filter_edge=fits), 0, len(problem.steps))


def least_cycles(problem: Problem, cap_bytes: int) -> int:
    """The fastest path if every transfer were hidden."""
    return _shortest(problem, cap_bytes, _CYCLES)


def least_flash_bytes(problem: Problem, cap_bytes: int) -> int:
    return _shortest(problem, cap_bytes, attrgetter("flash_bytes"))


def promising(problem: Problem, cap_bytes: int, most_cycles: int | None) -> list[int]:
    """The modes that fit, and lie on a path that would take at most `most_cycles` if every transfer were hidden."""
    graph = problem.graph(_CYCLES, cap_bytes)
    before = nx.single_source_dijkstra_path_length(graph, 0)
    after = nx.single_source_dijkstra_path_length(graph.reverse(copy=False), len(problem.steps))
    limit = UNREACHED - 1 if most_cycles is None else most_cycles

    def is_promising(mode: Mode) -> bool:
        cycles = before.get(mode.first, UNREACHED) + mode.cycles + after.get(mode.last + 1, UNREACHED)
        return mode.memory_bytes <= cap_bytes and cycles <= limit

    return [index for indices in problem.starting_at for index in indices if is_promising(problem.modes[index])]


def blocking_steps(problem: Problem, cap_bytes: int) -> list[int]:
    """The steps that no mode within `cap_bytes` covers, or else the first that no path gets past."""
    graph, steps = problem.graph(_CYCLES, cap_bytes), range(len(problem.steps))
    covered = {step for start, end in graph.edges for step in range(start, end)}
    if uncovered := [step for step in steps if step not in covered]:
        return uncovered
    farthest = max(nx.descendants(graph, 0), default=0)
    return [farthest] if farthest in steps else []


def _shortest(problem: Problem, cap_bytes: int, measure: Callable[[Mode], int]) -> int:
    lengths = nx.single_source_dijkstra_path_length(problem.graph(measure, cap_bytes), 0)
    return int(lengths.get(len(problem.steps), UNREACHED))
