"""Runs Vela's builds of a corpus in the simulator, and writes what it finds to a CSV file.

Each model is built for size and for speed, on U55 and U65 parts and memory modes in rotation; so is each model without
its final softmax. Each model and TOSA file is also built for every U85 part.

Rows already in the file are kept, so a stopped campaign resumes. Exits with 1 if a failure is unexplained.
"""

import argparse
import csv
import itertools
import sys
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from devkit.simulation import decode, find_hazards
from devkit.targets import U55_NPUS, U85_NPUS
from devkit.vela_builds import VelaRequest, compile_with_vela
from ethos_cp.formats.registry import read_compiled
from ethos_cp.formats.tflite import read_image
from ethos_cp.verify import judge, run_reference, without_softmax
from tools.vela_faults import explain, initialises_on_npu, is_other_quantisation

MODES = ("Shared_Sram", "Sram_Only", "Dedicated_Sram")
GOALS = ("Size", "Performance")
KEY_COLUMNS = ("model", "npu", "memory_mode", "optimise")
COLUMNS = (*KEY_COLUMNS, "commands", "equal_runs", "hazards", "saturated", "result", "cause")
UNEXPLAINED, NO_SOURCE = "unexplained", "no hazards but no source"


_reference = lru_cache(maxsize=1)(run_reference)


class Case(NamedTuple):
    name: str
    source: bytes | None
    made: VelaRequest | bytes  # how to compile it, or somebody else's compiled file

    @property
    def key(self) -> tuple[str, ...]:
        if isinstance(self.made, VelaRequest):
            return self.name, self.made.npu, self.made.memory_mode, self.made.optimise
        return self.name, decode(read_image(self.made).calls[0].payload).npu.name, "", ""


def cases(corpus: Path, start: int = 0, legacy_core: bool = False) -> Iterator[Case]:
    # Seven steps at a time visit all 18 targets, and change both the NPU and the mode each time.
    targets = list(itertools.product(U55_NPUS, MODES))
    rotation = (targets[turn * 7 % len(targets)] for turn in itertools.count(start))
    for path in sorted((corpus / "models").glob("*.tflite")):
        whole = path.read_bytes()
        sources = {without_softmax(whole): f"{path.stem} without softmax", whole: path.stem}
        for (source, name), goal in itertools.product(reversed(sources.items()), GOALS):
            yield Case(name, source, VelaRequest(*next(rotation), goal, legacy_core))
        if len(sources) > 1:
            next(rotation)  # or each target would always get the same goal
    yield from _cases_on_u85(corpus, start)
    for path in sorted((corpus / "compiled").glob("*.tflite")):
        origin = corpus / "models" / f"{path.stem.partition('_vela')[0]}.tflite"
        yield Case(f"compiled/{path.stem}", origin.read_bytes() if origin.exists() else None, path.read_bytes())


def _cases_on_u85(corpus: Path, start: int) -> Iterator[Case]:
    """Each file on every part."""
    paths = [*sorted((corpus / "models").glob("*.tflite")), *sorted((corpus / "tosa").glob("*.tosa"))]
    for turn, (path, npu) in enumerate(itertools.product(paths, U85_NPUS), start):
        yield Case(path.name, path.read_bytes(), VelaRequest(npu, MODES[turn % 3], GOALS[turn % 2]))


def examine(case: Case) -> dict[str, object]:
    compiled = case.made if isinstance(case.made, bytes) else compile_with_vela(case.source or b"", case.made)
    image = read_compiled(compiled).image
    row: dict[str, object] = dict(zip(KEY_COLUMNS, case.key, strict=True))
    row["commands"] = sum(len(decode(call.payload).commands) for call in image.calls)
    if case.source is None or (isinstance(case.made, bytes) and is_other_quantisation(case.source, compiled)):
        hazards = find_hazards(image)
        cause = "its output scales occur nowhere in the model of that name" if case.source else "no model of that name"
        return row | {"hazards": len(hazards), "result": UNEXPLAINED if hazards else NO_SOURCE, "cause": cause}
    if initialises_on_npu(compiled):
        return row | {"result": "not simulated", "cause": "the NPU initialises its variables, under CALL_ONCE"}
    verdict = judge(_reference(case.source), compiled)
    saturated = any("saturated" in warning for warning in verdict.warnings)
    row |= {"equal_runs": verdict.runs, "hazards": len(verdict.hazards), "saturated": int(saturated)}
    if verdict.ok:
        return row | {"result": "bit-exact"}
    cause = explain(compiled, verdict)
    return row | {"result": "Vela's fault" if cause else UNEXPLAINED, "cause": cause or " ".join(str(verdict).split())}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="the folder that holds models/ and compiled/")
    parser.add_argument("--output", type=Path, default=Path(__file__).parent.parent / "results/simulator_on_vela.csv")
    parser.add_argument("--start", type=int, default=0, help="where the rotation of targets starts")
    parser.add_argument("--legacy-core", action="store_true", help="build with Vela's older, Python core")
    arguments = parser.parse_args()
    with arguments.output.open("a+", newline="") as file:
        file.seek(0)
        rows: list[dict[str, object]] = list(map(dict, csv.DictReader(file)))
        done = {tuple(row[column] for column in KEY_COLUMNS) for row in rows}
        writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        if not file.tell():
            writer.writeheader()
        for case in cases(arguments.corpus, arguments.start, arguments.legacy_core):
            if case.key not in done:
                rows.append(examine(case))
                writer.writerow(rows[-1])
                file.flush()
                print(*rows[-1].values(), flush=True)
    results = Counter(row["result"] for row in rows)
    print(", ".join(f"{count} {result}" for result, count in results.most_common()))
    return int(UNEXPLAINED in results)


if __name__ == "__main__":
    sys.exit(main())
