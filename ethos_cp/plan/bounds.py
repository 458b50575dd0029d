"""Bounds that need no solver: options are arcs of a path from the first step to the last."""

from collections.abc import Iterable

from ethos_cp.plan.problem import Problem

UNREACHED = 1 << 62


def bottleneck(step_count: int, arcs: Iterable[tuple[int, int, int]]) -> int:
    """The least, over all paths of (first, last, bytes) arcs, of the path's largest bytes."""
    peak = [0] + [UNREACHED] * step_count
    for first, last, size_bytes in sorted(arcs):
        peak[last + 1] = min(peak[last + 1], max(peak[first], size_bytes))
    return peak[-1]


def least_bytes(problem: Problem) -> int:
    return bottleneck(len(problem.steps), ((o.first, o.last, o.memory_bytes) for o in problem.options))


def fits_under(problem: Problem, step_caps: list[int]) -> bool:
    """Whether some path keeps each step within a cap of its own."""
    reached = [True] + [False] * len(problem.steps)
    for step, indices in enumerate(problem.starting_at):
        for option in (problem.options[index] for index in indices) if reached[step] else ():
            if not reached[option.last + 1]:
                reached[option.last + 1] = option.memory_bytes <= min(step_caps[step : option.last + 1])
    return reached[-1]


def least_cycles(problem: Problem, cap_bytes: int) -> int:
    """The fastest path if every transfer were hidden."""
    return _path_cycles(problem, _fitting(problem, cap_bytes))[0][-1]


def least_flash_bytes(problem: Problem, cap_bytes: int) -> int:
    best = [0] + [UNREACHED] * len(problem.steps)
    for option in (problem.options[index] for index in _fitting(problem, cap_bytes)):
        best[option.last + 1] = min(best[option.last + 1], best[option.first] + option.flash_bytes)
    return best[-1]


def promising(problem: Problem, cap_bytes: int, most_cycles: int | None) -> list[int]:
    """The options that fit, and lie on a path that would take at most `most_cycles` if every transfer were hidden."""
    fitting = _fitting(problem, cap_bytes)
    before, after = _path_cycles(problem, fitting)
    limit = UNREACHED - 1 if most_cycles is None else most_cycles
    options = problem.options
    return [i for i in fitting if before[options[i].first] + options[i].cycles + after[options[i].last + 1] <= limit]


def _fitting(problem: Problem, cap_bytes: int) -> list[int]:
    return [i for indices in problem.starting_at for i in indices if problem.options[i].memory_bytes <= cap_bytes]


def _path_cycles(problem: Problem, indices: list[int]) -> tuple[list[int], list[int]]:
    """The least cycles before each step, and from it on. `indices` are in the order of their first steps."""
    options = [problem.options[index] for index in indices]
    before, after = [0] + [UNREACHED] * len(problem.steps), [UNREACHED] * len(problem.steps) + [0]
    for option in options:
        before[option.last + 1] = min(before[option.last + 1], before[option.first] + option.cycles)
    for option in reversed(options):
        after[option.first] = min(after[option.first], after[option.last + 1] + option.cycles)
    return before, after


def blocking_steps(problem: Problem, cap_bytes: int) -> list[int]:
    """The steps that no option within `cap_bytes` covers, or else the first that no path gets past."""
    fitting = sorted((o.first, o.last) for o in problem.options if o.memory_bytes <= cap_bytes)
    covered = {step for first, last in set(fitting) for step in range(first, last + 1)}
    reached = {0}
    for first, last in fitting:
        if first in reached:
            reached.add(last + 1)
    steps = range(len(problem.steps))
    return [step for step in steps if step not in covered] or [step for step in [max(reached)] if step in steps]
