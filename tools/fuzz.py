"""Compiles and verifies generated models. It exits with 1 if any has a fault, or loses to Vela."""

import argparse
import hashlib
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from tqdm import tqdm

from devkit.fuzz import rival
from devkit.fuzz.campaign import Trial, run_seed, save_shrunk
from devkit.fuzz.case import Case
from devkit.fuzz.promises import check
from devkit.fuzz.tally import RARE_SHARE, Tally
from ethos_cp.cli.startup import collect_rarely

ROOT = Path(__file__).parents[1]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.fuzz", description=__doc__)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=2000, help="of seeds, in all")
    parser.add_argument("--resume", action="store_true", help="go on from the last seed in the summary")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--max-faults", type=int, default=3, help="stop after so many")
    parser.add_argument("--no-shrink", action="store_true", help="only name the seeds that fail")
    parser.add_argument("--faults", type=Path, default=Path("out/faults"), help="the folder for shrunk cases")
    parser.add_argument("--summary", type=Path, default=Path("results/generated.csv"))
    parser.add_argument("--replay", type=Path, metavar="CASE.json", help="check one saved case instead")
    arguments = parser.parse_args()
    if arguments.replay:
        return _replay(arguments.replay)

    tally = Tally.load(arguments.summary) if arguments.resume else Tally(_digest(), arguments.first_seed)
    if tally.code != _digest():
        parser.error(f"the code has changed since {arguments.summary} was begun: leave --resume out")
    seeds = range(tally.first_seed + tally.seeds, tally.first_seed + arguments.count)
    for trial in tqdm(_trials(seeds, arguments.processes), total=len(seeds), disable=None):
        tally.add(trial)
        tally.save(arguments.summary)
        if fault := trial.fault or trial.loss:
            print(f"seed {trial.seed}: {fault.kind}: {fault.detail}", flush=True)
            if not arguments.no_shrink:
                _shrink(trial, arguments.faults / f"seed_{trial.seed}.json")
            if tally.faults >= arguments.max_faults:
                break
    print(f"{tally.seeds} models from seed {tally.first_seed}: {tally.faults} faults. See {arguments.summary}.")
    print(f"Exercised by under {RARE_SHARE:.0%} of those to which it applies:", *tally.rare or ["nothing"], sep="\n  ")
    return int(tally.faults > 0)


def _digest() -> str:
    paths = sorted(path for folder in ("ethos_cp", "devkit") for path in (ROOT / folder).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]


def _trials(seeds: range, processes: int) -> Iterator[Trial]:
    if processes == 1:
        yield from map(run_seed, seeds)
        return
    with ProcessPoolExecutor(processes, get_context("spawn"), collect_rarely) as pool:
        yield from pool.map(run_seed, seeds)


def _shrink(trial: Trial, path: Path) -> None:
    print(f"shrinking it to {path}", flush=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    save_shrunk(trial, path)


def _replay(path: Path) -> int:
    case = Case.load(path)
    fault = check(case).fault or rival.compare(case).fault
    print(case.graph, case.request, f"{fault.kind}: {fault.detail}" if fault else "No fault.", sep="\n")
    return int(fault is not None)


if __name__ == "__main__":
    sys.exit(main())
