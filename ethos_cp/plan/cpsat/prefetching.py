"""The prefetch model: for some turns of a selection, when each whole weight buffer is claimed, and all addresses."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise

from ortools.sat.python.cp_model import CpModel, IntVar, LinearExpr

from ethos_cp.plan.cpsat.engine import Engine
from ethos_cp.plan.cpsat.placement import MAX_PAIRS, TIME_WEIGHT, keep_apart
from ethos_cp.plan.packing import Addresses, Packing
from ethos_cp.plan.prefetch import Prefetched, placed_waits
from ethos_cp.plan.problem import Mode, Problem
from ethos_cp.plan.solution import Box, BoxId

WINDOW_SECONDS = 0.03  # deterministic


def improve_window(
    engine: Engine,
    problem: Problem,
    modes: Sequence[Mode],
    packing: Packing,
    given: Addresses,
    turns: range,
    cap_bytes: int,
) -> Prefetched | None:
    """A box that lives within `turns` may move, and such a preload may start at any of them. None is a barrier."""
    model, unit, boxes = CpModel(), problem.alignment_bytes, packing.within(turns[0], turns[-1]).boxes
    movable = {key for key, box in boxes.items() if box.first in turns and box.last in turns}
    loose = {
        key: box._replace(first=turns[0]) for key, box in boxes.items() if key in movable and key.kind == "preload"
    }
    widest = Packing({**boxes, **loose}, packing.overlaps)
    if widest.pairs > MAX_PAIRS:
        return None
    at = {key: model.new_constant(given[key] // unit) for key in boxes if key not in movable}
    for key in sorted(movable):
        at[key] = model.new_int_var(0, (cap_bytes - boxes[key].size_bytes) // unit, "")
        model.add_hint(at[key], given[key] // unit)
    held = {key: _holding(model, box, boxes[key].first) for key, box in loose.items()}

    for key, rivals in widest.rivals.items():
        for other, distance in rivals.items():
            if key < other and not movable.isdisjoint((key, other)):
                # They meet if each is held by the other's last turn.
                sides = (held.get(one, {}).get(boxes[rival].last) for one, rival in ((key, other), (other, key)))
                meet = [side for side in sides if side is not None]
                keep_apart(model, at[key], at[other], distance, unit, meet, given[key] - given[other])
    _live_bytes_fit(model, boxes, held, [turn for turn in turns if not modes[turn].overlap], cap_bytes)
    model.maximize(_hidden_cycles(model, modes, packing, held, turns))

    outcome, solver = engine.solve(model, max_deterministic_time=WINDOW_SECONDS, linearization_level=1)
    engine.seconds_left -= (TIME_WEIGHT - 1) * solver.deterministic_time
    if outcome not in ("optimal", "feasible"):
        return None
    found = dict(packing.boxes)
    for key, flags in held.items():
        found[key] = found[key]._replace(first=key.owner - sum(map(solver.value, flags.values())))
    addresses = given | {key: solver.value(at[key]) * unit for key in movable}
    return Prefetched(sum(placed_waits(modes, found)), found, addresses)


def _holding(model: CpModel, box: Box, hinted_first: int) -> dict[int, IntVar]:
    """For each turn before its own, whether the preload has its place by then."""
    flags = {turn: model.new_bool_var("") for turn in range(box.first, box.last)}
    for earlier, later in pairwise(flags.values()):
        model.add_implication(earlier, later)
    for turn, flag in flags.items():
        model.add_hint(flag, turn >= hinted_first)
    return flags


def _live_bytes_fit(
    model: CpModel, boxes: Mapping[BoxId, Box], held: dict[BoxId, dict[int, IntVar]], turns: list[int], cap_bytes: int
) -> None:
    """This follows from their being apart, but the linear relaxation cannot see it there."""
    for turn in turns:
        early = {key: flags[turn] for key, flags in held.items() if turn in flags}
        live = (box for key, box in boxes.items() if box.first <= turn <= box.last and key not in early)
        sure_bytes = sum(box.size_bytes for box in live)
        model.add(
            LinearExpr.sum([boxes[key].size_bytes * flag for key, flag in early.items()]) <= cap_bytes - sure_bytes
        )


def _hidden_cycles(
    model: CpModel, modes: Sequence[Mode], packing: Packing, held: dict[BoxId, dict[int, IntVar]], turns: range
) -> LinearExpr:
    """Of every preload that is held in these turns. It takes idle time from any turn in which it is."""
    by_turn: dict[int, list[IntVar]] = defaultdict(list)
    for key, box in packing.boxes.items():
        if key.kind != "preload" or box.first > turns[-1] or box.last < turns[0]:
            continue
        cycles, shares = modes[key.owner].preload_shares[key.part], []
        for turn in held.get(key, range(box.first, box.last)):
            most = min(cycles, modes[turn].idle_cycles)
            shares.append(model.new_int_var(0, most, ""))
            by_turn[turn].append(shares[-1])
            if key in held:
                model.add(shares[-1] <= most * held[key][turn])
        model.add(LinearExpr.sum(shares) <= cycles)
    for turn, shares in by_turn.items():
        model.add(LinearExpr.sum(shares) <= modes[turn].idle_cycles)
    return LinearExpr.sum([share for shares in by_turn.values() for share in shares])
