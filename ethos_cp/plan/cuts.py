"""CP-SAT's loop: select, place, and feed what does not fit back as a cut."""

from dataclasses import replace

from ethos_cp.plan import cost
from ethos_cp.plan.bounds import is_near
from ethos_cp.plan.cpsat.engine import Engine
from ethos_cp.plan.cpsat.placement import MAX_PAIRS, crowded_turns
from ethos_cp.plan.cpsat.selection import Selector
from ethos_cp.plan.history import History
from ethos_cp.plan.packing import packing_of
from ethos_cp.plan.placer import Placed, Placer
from ethos_cp.plan.problem import Limits
from ethos_cp.plan.solution import Proof

MAX_CUTS = 12


def solve(
    engine: Engine, placer: Placer, limits: Limits, start: Placed | None, proof: Proof, history: History, prove: bool
) -> tuple[Placed | None, Proof]:
    """A selection that is no slower than `start`, and `proof` with all that the solver adds to it."""
    problem, cap_bytes = placer.problem, limits.memory_bytes
    selector = Selector(problem, limits, start.cycles if start else None)
    chosen: Placed | None = None
    bound_cycles, cuts, are_cuts_proved = proof.bound_cycles, 0, True
    while not engine.is_spent and cuts <= problem.tries(MAX_CUTS):
        answer = selector.solve(engine, start.selection if start else None, history.note_selection, prove)
        if are_cuts_proved and answer.outcome != "infeasible":
            bound_cycles = max(bound_cycles, answer.bound_cycles)
        selection = answer.selection
        if selection is None or (start and start.cycles < cost.total_cycles(problem, selection, cap_bytes)):
            break
        found = placer.place(selection, cap_bytes)
        if isinstance(found, Placed):
            chosen = found
            break
        if start and (start.cycles <= bound_cycles or (is_near(start.cycles, bound_cycles) and not prove)):
            break
        turn_count, boxes = len(selection.modes), packing_of(problem, selection)
        if boxes.pairs > MAX_PAIRS:  # too many for CP-SAT to place, whatever is cut
            break
        turns = crowded_turns(engine, boxes, cap_bytes, problem.alignment_bytes, found.turn, turn_count)
        if turns is None:
            # Without a proof the cut may remove valid plans, so later bounds no longer hold for all of them.
            are_cuts_proved = False
            turns = range(max(0, found.turn - 1), min(turn_count, found.turn + 2))
        selector.forbid(selection, turns)
        cuts += 1
    model = selector.model.proto
    return chosen or start, replace(
        proof,
        is_solved=chosen is not None or (start is not None and is_near(start.cycles, bound_cycles)),
        bound_cycles=bound_cycles,
        variables=len(model.variables),
        constraints=len(model.constraints),
        cuts=cuts,
    )
