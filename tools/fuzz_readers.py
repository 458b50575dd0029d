"""Reads damaged files under caps on time and memory. It exits with 1 if any gives neither a result nor a message."""

import argparse
import csv
import resource
import signal
import sys
import traceback
from collections import Counter
from pathlib import Path

from tqdm import tqdm

from devkit.fuzz.damage import reading_of
from ethos_cp import InputError, UnmetRequestError
from ethos_cp.cli.startup import collect_rarely

MOST_SECONDS = 60  # of processor time, for one file
MOST_BYTES = 4 << 30  # of address space


class OvertimeError(BaseException):
    """Not an `Exception`, so that no reader can take it for damage."""


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.fuzz_readers", description=__doc__)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=12_000, help="of seeds")
    parser.add_argument("--summary", type=Path, default=Path("results/damaged.csv"))
    arguments = parser.parse_args()
    collect_rarely()
    resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
    signal.signal(signal.SIGPROF, _interrupt)
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.count)
    counts = Counter(map(outcome_of, tqdm(seeds, disable=None)))
    with arguments.summary.open("w", newline="", encoding="utf-8") as file:
        rows = [(*key, count) for key, count in sorted(counts.items())]
        csv.writer(file, lineterminator="\n").writerows([("kind", "outcome", "files"), *rows])
    faults = sum(count for (_, outcome), count in counts.items() if outcome == "fault")
    print(f"{len(seeds)} files from seed {seeds.start}: {faults} faults. See {arguments.summary}.")
    return int(faults > 0)


def _interrupt(*_: object) -> None:
    raise OvertimeError


def outcome_of(seed: int) -> tuple[str, str]:
    kind, read = reading_of(seed)
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    try:
        read()
    except (InputError, UnmetRequestError):
        return kind, "refused"
    except (Exception, OvertimeError):
        print(f"seed {seed}, {kind}:", traceback.format_exc(limit=-3), sep="\n", flush=True)
        return kind, "fault"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return kind, "read"


if __name__ == "__main__":
    sys.exit(main())
