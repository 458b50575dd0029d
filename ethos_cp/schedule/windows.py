"""Lets CP-SAT reorder a program, a window of neighbouring kernels at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from itertools import pairwise
from typing import NamedTuple

from ethos_cp.ir.program import Kernel
from ethos_cp.options import Options
from ethos_cp.plan import cost, greedy
from ethos_cp.plan.ordering import Load, Neighbourhood, Prefetching, Task
from ethos_cp.plan.problem import Limits, Problem
from ethos_cp.schedule.liveness import Liveness
from ethos_cp.schedule.orders import Order, dependences
from ethos_cp.schedule.storage import in_place_inputs

WINDOW_STEPS = 16
MOST_WINDOWS = 64  # for the peak; like windows are solved once
CYCLE_WINDOWS = 3
WINDOW_SECONDS = 0.03  # deterministic
TIME_SHARE = 0.05  # of the time limit, on top of it
NOTABLE_SHARE = 0.002  # of all cycles, lost in one window


Solved = dict[Neighbourhood, tuple[list[int] | None, float]]  # each one's better order, and the time that it took


class Losses(NamedTuple):
    """How the greedy plan of unstriped modes fares, by step."""

    total_cycles: int
    cycles: list[int]  # over those that the step would take with all its weights prefetched
    tasks: list[Task]  # without their dependences
    prefetched_cycles: list[int]  # before it
    transfer_rate: tuple[int, int]


def losses_of(problem: Problem, cap_bytes: int) -> Losses:
    found = Losses(0, [], [], [], problem.transfer_rate)
    selection = greedy.select(problem, Limits(cap_bytes))
    if selection is None:
        return found
    state = cost.PrefetchState()
    for index, used in zip(selection.modes, cost.memory_bytes(problem, selection), strict=True):
        mode = problem.modes[index]
        rivals = [problem.modes[other] for other in problem.starting_at[mode.first]]
        fastest = min(rivals, key=lambda each: each.cycles)
        unaided_cycles = min(each.cycles + each.preload_cycles for each in rivals)
        found.prefetched_cycles.append(state.prefetched_cycles)
        wait, state = cost.advance(problem, state, mode, cap_bytes - used)
        found.cycles.append(mode.cycles + wait - fastest.cycles)
        found.tasks.append(Task((), idle_cycles=mode.idle_cycles, wanted_cycles=unaided_cycles - fastest.cycles))
    return found._replace(total_cycles=cost.total_cycles(problem, selection, cap_bytes))


def has_freedom(liveness: Liveness) -> bool:
    """Whether any two neighbouring kernels could change places."""
    return any(_neighbourhood(liveness, range(step, step + 2)).has_freedom() for step in _kernel_pairs(liveness))


def for_least_peak(liveness: Liveness, step_bytes: Sequence[int], options: Options, known: Solved) -> Order:
    """Reorders around the highest steps, until one of them will not come down."""
    solver = _Solver(liveness, options, known)
    taken: set[int] = set()
    floor_bytes = 0
    for step in sorted(range(len(step_bytes)), key=lambda step: -step_bytes[step]):
        if step_bytes[step] <= floor_bytes or len(taken) >= MOST_WINDOWS * WINDOW_STEPS:
            break
        if step not in taken:
            window = _around(liveness, step, taken)
            taken.update(window)
            near = _neighbourhood(liveness, window, options.allows("in-place"))
            if not (window and solver.improves(window, near, None)):
                floor_bytes = step_bytes[step]
    return solver.order


def for_fewest_cycles(liveness: Liveness, losses: Losses, cap_bytes: int, options: Options) -> Order:
    """Reorders before the steps that lose most for want of prefetch."""
    solver = _Solver(liveness, options, {})
    taken: set[int] = set()
    tries = 0
    for step in sorted(range(len(losses.cycles)), key=lambda step: -losses.cycles[step]):
        if tries == CYCLE_WINDOWS or not losses.cycles[step]:
            break
        window = _around(liveness, step, taken)
        taken.update(window)
        if sum(losses.cycles[each] for each in window) < NOTABLE_SHARE * losses.total_cycles:
            continue
        near = _neighbourhood(liveness, window, options.allows("in-place"))
        tasks = (
            losses.tasks[step]._replace(after=task.after, overwritable=task.overwritable)
            for step, task in zip(window, near.tasks, strict=True)
        )
        later_cycles = sum(task.wanted_cycles for task in losses.tasks[window.stop :])
        prefetching = Prefetching(cap_bytes, losses.transfer_rate, losses.prefetched_cycles[window.start], later_cycles)
        tries += near.has_freedom()
        solver.improves(window, near._replace(tasks=tuple(tasks)), prefetching)
    return solver.order


class _Solver:
    """Windows do not overlap, so each can be read from the first order."""

    def __init__(self, liveness: Liveness, options: Options, known: Solved) -> None:
        self._steps, self._known = list(liveness.steps), known
        self._seconds_left = TIME_SHARE * options.time_limit
        self._paid: set[Neighbourhood] = set()

    @property
    def order(self) -> Order:
        return tuple(self._steps)

    def improves(self, window: range, near: Neighbourhood, prefetching: Prefetching | None) -> bool:
        if not prefetching:
            near = near._replace(other_bytes=0)  # so that like windows are equal
        if not near.has_freedom() or (self._seconds_left <= 0 and near not in self._paid):
            return False
        if prefetching or near not in self._known:
            self._known[near] = _solved(near, prefetching)
        order, seconds = self._known[near]
        # Time counts even if another variant spent it, so that no answer depends on what was asked before.
        self._seconds_left -= seconds * (near not in self._paid)
        self._paid.add(near)
        if order:
            self._steps[window.start : window.stop] = [self._steps[window[task]] for task in order]
        return bool(order)


def _solved(near: Neighbourhood, prefetching: Prefetching | None) -> tuple[list[int] | None, float]:
    # Importing OR-Tools takes longer than a greedy compile.
    from ethos_cp.plan.cpsat.engine import Engine
    from ethos_cp.plan.cpsat.order import solve_order

    engine = Engine(WINDOW_SECONDS)
    order = solve_order(engine, near, prefetching)
    if engine.stopped_by == "interrupt":
        raise KeyboardInterrupt
    return order, WINDOW_SECONDS - engine.seconds_left


def _kernel_pairs(liveness: Liveness) -> Iterator[int]:
    for step, pair in enumerate(pairwise(liveness.steps)):
        if all(isinstance(each, Kernel) for each in pair):
            yield step


def _around(liveness: Liveness, step: int, taken: Set[int]) -> range:
    """The kernels on both sides of a step, as far as a CPU operator or another window."""

    def is_open(other: int) -> bool:
        return 0 <= other < len(liveness.steps) and other not in taken and isinstance(liveness.steps[other], Kernel)

    if not is_open(step):
        return range(0)
    start, stop = step, step + 1
    while stop - start < WINDOW_STEPS and (is_open(start - 1) or is_open(stop)):
        if is_open(start - 1) and (step - start < stop - step or not is_open(stop)):
            start -= 1
        else:
            stop += 1
    return range(start, stop)


def _neighbourhood(liveness: Liveness, window: range, may_overwrite: bool = False) -> Neighbourhood:
    kernels = [liveness.kernel(step) for step in window]
    graph = dependences(kernels)
    users: dict[int, list[int]] = defaultdict(list)
    for task, step in enumerate(window):
        for index in dict.fromkeys(liveness.touches[step]):
            users[index].append(task)
    loads = {}
    for index, tasks in users.items():
        value = liveness.values[index]
        before, after = value.first < window.start or index in liveness.given, value.last >= window.stop
        loads[index] = Load(liveness.unspilled_bytes[index], tuple(tasks), before, after or index in liveness.kept)
    numbers = {index: number for number, index in enumerate(loads)}

    def overwritable(kernel: Kernel) -> tuple[int, ...]:
        target = liveness.index[kernel.ofm.buffer]
        sources = (liveness.index[view.buffer] for view in in_place_inputs(kernel) if may_overwrite)
        return tuple(numbers[i] for i in sources if not (loads[i].is_live_after or loads[target].is_live_before))

    tasks_found = tuple(Task(tuple(sorted(graph.predecessors(i))), overwritable(k)) for i, k in enumerate(kernels))
    handed_in = sum(load.size_bytes for load in loads.values() if load.is_live_before)
    other_bytes = liveness.cut_bytes(window.start - 1) - handed_in if window else 0
    return Neighbourhood(tasks_found, tuple(loads.values()), other_bytes)
