"""The placement model: do these boxes fit, and where?"""

from collections.abc import Mapping, Sequence

from ortools.sat.python.cp_model import CpModel, IntVar

from ethos_cp.plan.cpsat.engine import Engine, SolverOutcome
from ethos_cp.plan.packing import Addresses, Distance, Packing
from ethos_cp.plan.solution import BoxId

# Deterministic time undercounts this kind of search.
MAX_CONFLICTS = 5_000
MAX_SECONDS = 0.2
TIME_WEIGHT = 3
SETUP_SECONDS = 0.02
MAX_PAIRS = 5_000  # of boxes that are live together


def place(
    engine: Engine,
    packing: Packing,
    cap_bytes: int,
    unit: int,
    hint: Mapping[BoxId, int] | None = None,
    max_conflicts: int = MAX_CONFLICTS,
) -> tuple[SolverOutcome, Addresses]:
    if any(box.size_bytes > cap_bytes for box in packing.boxes.values()):
        return "infeasible", {}
    if packing.pairs > MAX_PAIRS:
        return "unknown", {}
    model = CpModel()
    at = {key: model.new_int_var(0, (cap_bytes - box.size_bytes) // unit, "") for key, box in packing.boxes.items()}
    for key, rivals in packing.rivals.items():
        for other, distance in rivals.items():
            if key < other:
                keep_apart(model, at[key], at[other], distance, unit)
    for key, address in (hint or {}).items():
        model.add_hint(at[key], address // unit)
    outcome, solver = engine.solve(
        model,
        linearization_level=0,
        cp_model_presolve=hint is not None,  # it takes longer than the search
        max_deterministic_time=MAX_SECONDS,
        max_number_of_conflicts=max_conflicts,
        fix_variables_to_their_hinted_value=hint is not None,
    )
    engine.seconds_left -= (TIME_WEIGHT - 1) * solver.deterministic_time + SETUP_SECONDS
    if outcome in ("optimal", "feasible"):
        return "feasible", {key: solver.value(variable) * unit for key, variable in at.items()}
    return outcome, {}


def keep_apart(
    model: CpModel,
    one: IntVar,
    other: IntVar,
    distance: Distance,
    unit: int,
    only_if: Sequence[IntVar] = (),
    hinted_shift: int | None = None,
) -> None:
    """Two addresses, in units."""
    below = model.new_bool_var("")
    above = model.new_bool_var("") if distance.level else ~below
    model.add(one + distance.below // unit <= other).only_enforce_if([below, *only_if])
    model.add(one >= other + distance.above // unit).only_enforce_if([above, *only_if])
    if distance.level:
        model.add(one == other).only_enforce_if([~below, ~above, *only_if])
    if hinted_shift is not None:
        model.add_hint(below, hinted_shift <= -distance.below)


def crowded_turns(engine: Engine, packing: Packing, cap_bytes: int, unit: int, near: int, count: int) -> range | None:
    """A short range of turns whose boxes cannot fit, looked for around `near`; None if none can be proved."""

    def outcome_of(turns: range) -> SolverOutcome:
        return "unknown" if engine.is_spent else place(engine, packing.within(turns[0], turns[-1]), cap_bytes, unit)[0]

    reach = 1
    while (outcome := outcome_of(turns := range(max(0, near - reach), min(count, near + reach + 1)))) != "infeasible":
        if len(turns) == count or outcome == "unknown":  # more turns would be harder still
            return None
        reach *= 2
    for from_front in (True, False):
        by = len(turns) // 2
        while by:
            shorter = turns[by:] if from_front else turns[:-by]
            turns, by = (shorter, by) if shorter and outcome_of(shorter) == "infeasible" else (turns, by // 2)
    return turns
