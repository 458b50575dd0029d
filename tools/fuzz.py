"""Compiles and verifies generated models. It exits with 1 if any has a fault."""

import argparse
import csv
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from tqdm import tqdm

from devkit.fuzz.campaign import Trial, run_seed, save_shrunk, summary
from devkit.fuzz.generate import Case
from devkit.fuzz.promises import check

RARE_SHARE = 0.01


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.fuzz", description=__doc__)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=2000, help="of seeds")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--max-faults", type=int, default=3, help="stop after so many")
    parser.add_argument("--faults", type=Path, default=Path("out/faults"), help="the folder for shrunk cases")
    parser.add_argument("--summary", type=Path, default=Path("results/generated.csv"))
    parser.add_argument("--replay", type=Path, metavar="CASE.json", help="check one saved case instead")
    arguments = parser.parse_args()
    if arguments.replay:
        return _replay(arguments.replay)

    seeds = range(arguments.first_seed, arguments.first_seed + arguments.count)
    trials, faults = [], 0
    for trial in tqdm(_trials(seeds, arguments.processes), total=len(seeds), disable=None):
        trials.append(trial)
        if trial.fault:
            path = arguments.faults / f"seed_{trial.seed}.json"
            print(f"seed {trial.seed}: {trial.fault.kind}: {trial.fault.detail}\nshrinking it to {path}", flush=True)
            path.parent.mkdir(parents=True, exist_ok=True)
            save_shrunk(trial, path)
            if (faults := faults + 1) == arguments.max_faults:
                break
    _report(trials, arguments.summary)
    return int(faults > 0)


def _trials(seeds: range, processes: int) -> Iterator[Trial]:
    if processes == 1:
        yield from map(run_seed, seeds)
        return
    with ProcessPoolExecutor(processes, get_context("spawn")) as pool:
        yield from pool.map(run_seed, seeds)


def _replay(path: Path) -> int:
    case = Case.load(path)
    fault = check(case).fault
    print(case.graph, case.request, f"{fault.kind}: {fault.detail}" if fault else "No fault.", sep="\n")
    return int(fault is not None)


def _report(trials: list[Trial], path: Path) -> None:
    counts, seeds = summary(trials), f"seeds {trials[0].seed} to {trials[-1].seed}"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        rows = [("group", "feature", "models"), ("campaign", seeds, len(trials))]
        rows += [(*name.split(": ", 1), models) for name, models in counts.items()]
        csv.writer(file, lineterminator="\n").writerows(rows)
    faults = counts.pop("outcome: fault")
    rare = [f"\n  {name} ({models})" for name, models in counts.items() if models < RARE_SHARE * len(trials)]
    print(f"{len(trials)} models, {seeds}: {faults} with a fault. The counts are in {path}.")
    print(f"Exercised by under {RARE_SHARE:.0%} of them:{''.join(rare) or ' nothing'}")


if __name__ == "__main__":
    sys.exit(main())
