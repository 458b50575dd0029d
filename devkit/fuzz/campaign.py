"""Runs one seed."""

from itertools import count
from pathlib import Path
from typing import NamedTuple

from devkit.fuzz import features, rival
from devkit.fuzz.case import Case
from devkit.fuzz.generate import generate
from devkit.fuzz.promises import MISPREDICTED, Fault, check, has_reference
from devkit.fuzz.shrink import shrink

COMPARED_ONE_IN = 19  # seeds; a prime, so that the sample has each format and type in its share


class Trial(NamedTuple):
    seed: int
    fault: Fault | None
    loss: Fault | None  # to Vela
    features: frozenset[str]
    scopes: frozenset[str]  # empty if nothing was compiled


def case_of(seed: int) -> tuple[Case, int]:
    """The seed's first model that the reference kernels can run, and how many came before it."""
    return next((case, attempt) for attempt in count() if has_reference(case := generate(seed, attempt)))


def run_seed(seed: int) -> Trial:
    case, redrawn = case_of(seed)
    seen = {"generator: redrawn, as no reference could run it"} if redrawn else set()
    seen |= {"generator: weights after the flatbuffer"} if case.has_trailing_weights else set()
    with features.watching_rewrites(seen):
        fault, compilation, refusal = check(case)
    if fault and fault.kind == MISPREDICTED:
        seen.add(f"prediction: {MISPREDICTED}")
        fault = None
    seen.add(f"outcome: {'fault' if fault else f'{refusal} refused' if refusal else 'compiled'}")
    loss = None
    if seed % COMPARED_ONE_IN == 0:
        loss, _, excuse = rival.compare(case)
        seen.add(f"against Vela: {'loss' if loss else excuse or 'no loss'}")
    seen |= features.features_of(compilation, case.is_tosa) if compilation else set()
    scopes = features.scopes_of(compilation, case.is_tosa) if compilation else ()
    return Trial(seed, fault, loss, frozenset(seen), frozenset(scopes))


def save_shrunk(trial: Trial, path: Path) -> None:
    checks, kind = (check, trial.fault.kind) if trial.fault else (rival.compare, trial.loss.kind)

    def still_fails(case: Case) -> bool:
        fault = has_reference(case) and checks(case).fault
        return bool(fault) and fault.kind == kind

    shrink(case_of(trial.seed)[0], still_fails).save(path)
