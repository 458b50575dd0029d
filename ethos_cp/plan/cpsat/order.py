"""The order model: which task of a neighbourhood runs at each position."""

from collections.abc import Mapping, Sequence

import networkx as nx
from ortools.sat.python.cp_model import CpModel, IntVar, LinearExpr

from ethos_cp.plan.cpsat.engine import Engine
from ethos_cp.plan.ordering import Neighbourhood, Prefetching

Expr = LinearExpr | int


def solve_order(engine: Engine, near: Neighbourhood, prefetching: Prefetching | None) -> list[int] | None:
    """The tasks in an order that is better than the given one: by its peak, or with `prefetching` by its cycles."""
    count, model = len(near.tasks), CpModel()
    at = _positions(model, near)
    used = _live_bytes(model, near, at)
    if prefetching:
        cost = _lost_cycles(model, near, at, used, prefetching)
    else:
        cost = model.new_int_var(0, near.other_bytes + sum(load.size_bytes for load in near.loads), "")
        for size in used:
            model.add(cost >= size)
    # Among equals, tasks stay where they are.
    model.minimize((count + 1) * cost + LinearExpr.sum([1 - at[task][task] for task in range(count)]))
    for task, places in enumerate(at):
        for position, variable in places.items():
            model.add_hint(variable, position == task)
    outcome, solver = engine.solve(
        model, max_deterministic_time=engine.seconds_left, linearization_level=int(bool(prefetching))
    )
    if outcome not in ("optimal", "feasible"):
        return None
    positions = [next(place for place, variable in places.items() if solver.value(variable)) for places in at]
    order = sorted(range(count), key=positions.__getitem__)
    return None if order == list(range(count)) else order


def _positions(model: CpModel, near: Neighbourhood) -> list[dict[int, IntVar]]:
    """For each task, a variable for each position that its dependences leave open."""
    count = len(near.tasks)
    graph: nx.DiGraph[int] = nx.DiGraph()
    graph.add_nodes_from(range(count))
    graph.add_edges_from((before, number) for number, task in enumerate(near.tasks) for before in task.after)
    open_to = [range(len(nx.ancestors(graph, task)), count - len(nx.descendants(graph, task))) for task in graph]
    at = [{position: model.new_bool_var("") for position in positions} for positions in open_to]
    for number in range(count):
        model.add_exactly_one(at[number].values())
        model.add_exactly_one(places[number] for places in at if number in places)
    for before, later in nx.transitive_reduction(graph).edges:
        for position in at[later]:
            model.add(_done(at[later], position) <= _done(at[before], position - 1))
    return at


def _done(places: Mapping[int, IntVar], position: int) -> Expr:
    """Whether a task has run by the end of a position."""
    if position < min(places) or position >= max(places):
        return int(position >= max(places))
    return LinearExpr.sum([variable for place, variable in places.items() if place <= position])


def _live_bytes(model: CpModel, near: Neighbourhood, at: Sequence[Mapping[int, IntVar]]) -> list[Expr]:
    found: list[Expr] = []
    for position in range(len(at)):
        terms: list[Expr] = [near.other_bytes]
        for load in near.loads:
            born = [1] if load.is_live_before else [_done(at[user], position) for user in load.users]
            ended = [0] if load.is_live_after else [_done(at[user], position - 1) for user in load.users]
            born = [each for each in born if not (isinstance(each, int) and each == 0)]
            ended = [each for each in ended if not (isinstance(each, int) and each == 1)]
            if born and ended:
                is_born, is_needed, is_live = (model.new_bool_var("") for _ in range(3))
                for each in born:
                    model.add(is_born >= each)
                for each in ended:
                    model.add(is_needed + each >= 1)
                model.add(is_live >= is_born + is_needed - 1)
                terms.append(load.size_bytes * is_live)
        for task, places in zip(near.tasks, at, strict=True):
            if position not in places:
                continue
            replaced = [(near.loads[index], model.new_bool_var("")) for index in task.overwritable]
            model.add(LinearExpr.sum([variable for _, variable in replaced]) <= places[position])
            for load, variable in replaced:
                for user in load.users:
                    model.add(variable <= _done(at[user], position))
                terms.append(-load.size_bytes * variable)
        found.append(LinearExpr.sum(terms))
    return found


def _lost_cycles(
    model: CpModel,
    near: Neighbourhood,
    at: Sequence[Mapping[int, IntVar]],
    used: Sequence[Expr],
    prefetching: Prefetching,
) -> Expr:
    """Less what prefetch saves the tasks and the steps after them. As in selection, it is a fluid."""
    rate_bytes, rate_cycles = prefetching.transfer_rate
    most_cycles = prefetching.cap_bytes * rate_cycles // rate_bytes
    prefetched: Expr = prefetching.prefetched_cycles
    gains = []
    for position, size in enumerate(used):
        here = [(task, places[position]) for task, places in zip(near.tasks, at, strict=True) if position in places]
        hidden, left = model.new_int_var(0, most_cycles, ""), model.new_int_var(0, most_cycles, "")
        model.add(hidden <= prefetched)
        model.add(hidden <= LinearExpr.sum([task.wanted_cycles * variable for task, variable in here]))
        model.add(
            left <= prefetched - hidden + LinearExpr.sum([task.idle_cycles * variable for task, variable in here])
        )
        model.add(rate_bytes * left <= rate_cycles * (prefetching.cap_bytes - size))
        gains.append(hidden)
        prefetched = left
    handed_on = model.new_int_var(0, prefetching.later_cycles, "")
    model.add(handed_on <= prefetched)
    return -LinearExpr.sum([*gains, handed_on])
