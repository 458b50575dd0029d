"""Runs seeds, and sums up what they exercised."""

from collections import Counter
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import NamedTuple

from devkit.fuzz import features
from devkit.fuzz.generate import Case, generate
from devkit.fuzz.promises import MISPREDICTED, Fault, check, has_reference
from devkit.fuzz.shrink import shrink


class Trial(NamedTuple):
    seed: int
    fault: Fault | None
    features: frozenset[str]


def case_of(seed: int) -> tuple[Case, int]:
    """The seed's first model that the reference kernels can run, and how many came before it."""
    return next((case, attempt) for attempt in count() if has_reference(case := generate(seed, attempt)))


def run_seed(seed: int) -> Trial:
    case, redrawn = case_of(seed)
    seen = {"generator: redrawn, as no reference could run it"} if redrawn else set()
    with features.watching_rewrites(seen):
        fault, compilation, refusal = check(case)
    if fault and fault.kind == MISPREDICTED:
        seen.add(f"prediction: {MISPREDICTED}")
        fault = None
    seen |= features.features_of(compilation, case.is_tosa) if compilation else set()
    seen.add(f"outcome: {'fault' if fault else f'{refusal} refused' if refusal else 'compiled'}")
    return Trial(seed, fault, frozenset(seen))


def save_shrunk(trial: Trial, path: Path) -> None:
    def still_fails(case: Case) -> bool:
        fault = has_reference(case) and check(case).fault
        return bool(fault) and fault.kind == trial.fault.kind

    shrink(case_of(trial.seed)[0], still_fails).save(path)


def summary(trials: Iterable[Trial]) -> dict[str, int]:
    """For each feature, the models that exercised it."""
    counts = Counter(feature for trial in trials for feature in trial.features)
    return {name: counts[name] for name in sorted({*counts, *features.expected(), "outcome: fault"})}
