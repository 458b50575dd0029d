"""Compares the cycle model with counts published for Arm's Fixed Virtual Platforms.

Most counts name the hash of the file that was run. Vela 5.0.0 rebuilds those files from the corpus, so the model
times the very streams that were measured. Exits with 1 if the error is above the limits, and 2 if a build differs.
"""

import argparse
import csv
import dataclasses
import hashlib
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple
from unittest import mock

from ethos_cp.errors import InputError
from ethos_cp.formats.tflite import read_image
from ethos_cp.hw.config import load_target
from ethos_cp.hw.target import Target
from ethos_cp.hw.u55 import rates
from ethos_cp.hw.u55.workload import kernel_cost
from ethos_cp.hw.u85 import rates as u85_rates
from ethos_cp.hw.u85 import workload as u85_workload
from ethos_cp.hw.workload import by_port
from ethos_cp.ir.image import Image
from ethos_cp.sim.registry import simulator_for
from ethos_cp.sim.u55.family import U55

RESULTS = Path(__file__).parent.parent / "results"
CALIBRATION, IDEAL_MEMORY = "cycle_calibration.csv", "cycle_ideal_memory.csv"
CALIBRATION_U85, OTHER_SETUPS_U85 = "cycle_calibration_u85.csv", "cycle_other_setups_u85.csv"
STANDARD_SETUP = re.compile("timing adapters on; 384 KiB cache(; dram_read_latency=250 dram_write_latency=125)?")
KIT_CONFIG = "configs/mlek.ini"  # the default of Arm's evaluation kit
MEAN_LIMIT, WORST_LIMIT = 0.05, 0.15
CORPUS_NAMES = {
    "kws_micronet_m": "kws_micronet_m",
    "rnnoise_INT8": "rnnoise",
    "vww4_128_128_INT8": "vww4_micronet",
    "mobilenet_v2_1.0_224_INT8": "mobilenet_v2_int8",
}
BUILD_COLUMNS = ("model", "accelerator", "system_config", "memory_mode", "compiled_sha256")
PUBLISHED_COLUMNS = (*BUILD_COLUMNS, "platform", "memory_setup", "cycles", "axi0_beats", "axi1_read_beats")
FITTED = {
    CALIBRATION: [
        (rates, ("OUTPUT_EXTRA_CYCLES", "WEIGHT_BYTES_IN_FLIGHT", "KERNEL_START_CYCLES")),
        (U55, ("command_window_bytes",)),  # the simulator's own copy of COMMAND_BYTES_IN_FLIGHT
    ],
    CALIBRATION_U85: [
        (
            u85_rates,
            ("KERNEL_START_CYCLES", "START_LATENCIES", "JOB_CYCLES", "WEIGHT_WINDOW_SHARE", "EARLY_SCALE_BYTES"),
        )
    ],
}


class Case(NamedTuple):
    row: dict[str, str]
    image: Image
    target: Target


def has_ideal_memory(row: dict[str, str]) -> bool:
    return "timing adapters off" in row["memory_setup"]


def is_u85(row: dict[str, str]) -> bool:
    return "u85" in row["accelerator"]


def is_rebuildable(row: dict[str, str]) -> bool:
    """A U85 count without a hash names all of Vela's flags."""
    names_flags = row.get("vela_version", "5.0.0") == "5.0.0" and row.get("optimise", "Performance") == "Performance"
    return bool(row["compiled_sha256"] or (is_u85(row) and names_flags and "timing adapters" in row["memory_setup"]))


def table_of(row: dict[str, str]) -> str:
    """Only the first table of each family is fitted."""
    if not is_u85(row):
        return IDEAL_MEMORY if has_ideal_memory(row) else CALIBRATION
    is_standard = "FVP" in row["platform"] and STANDARD_SETUP.fullmatch(row["memory_setup"])
    return CALIBRATION_U85 if is_standard else OTHER_SETUPS_U85


def published_rows(paths: Sequence[Path]) -> list[dict[str, str]]:
    rows = []
    for path in paths:
        reader = csv.DictReader(path.read_text().splitlines())
        if missing := {*PUBLISHED_COLUMNS, "source_url"} - set(reader.fieldnames or ()):
            raise InputError(f"{path} lacks the columns {', '.join(sorted(missing))}; see results/{CALIBRATION}")
        rows += [row for row in reader if row["model"] in CORPUS_NAMES and row["cycles"] and is_rebuildable(row)]
    if all(map(has_ideal_memory, rows)):
        raise InputError(f"no count with timing adapters is of a corpus model; see results/{CALIBRATION}")
    return rows


def vela_flags(row: dict[str, str], corpus: Path, output_dir: Path) -> list[str]:
    return [
        f"--accelerator-config={row['accelerator']}",
        f"--config={corpus.resolve() / KIT_CONFIG}",
        f"--system-config={row['system_config']}",
        f"--memory-mode={row['memory_mode']}",
        "--optimise=Performance",
        f"--output-dir={output_dir}",
        *(f"--arena-cache-size={1024 * int(size)}" for size in re.findall(r"(\d+) KiB cache", row["memory_setup"])),
    ]


def rebuild(row: dict[str, str], corpus: Path, vela: str, folder: Path) -> bytes:
    stem = CORPUS_NAMES[row["model"]]
    flags = hashlib.sha256(str(vela_flags(row, corpus, folder)).encode()).hexdigest()[:8]
    output = folder / (row["compiled_sha256"] or flags) / f"{stem}_vela.tflite"
    if not output.exists():
        command = [vela, str(corpus / "models" / f"{stem}.tflite"), *vela_flags(row, corpus, output.parent)]
        run = subprocess.run(command, capture_output=True, text=True, check=False)
        if run.returncode:
            raise InputError(f"{' '.join(command)} failed:\n{run.stdout}{run.stderr}")
    data = output.read_bytes()
    if not hashlib.sha256(data).hexdigest().startswith(row["compiled_sha256"]):
        raise InputError(f"{stem} for {row['accelerator']} is not the file that was measured; use Vela 5.0.0")
    return data


def target_of(row: dict[str, str], corpus: Path) -> Target:
    """Words such as `dram_read_latency=250` say how the platform's memory differed from the file's."""
    target = load_target(row["accelerator"], row["system_config"], row["memory_mode"], [corpus / KIT_CONFIG])

    def as_run(memory):
        if has_ideal_memory(row):
            return dataclasses.replace(memory, clock_scale=1.0, read_latency=0, write_latency=0)
        words = re.findall(rf"{memory.kind.lower()}_(\w+)=([\d.]+)", row["memory_setup"])
        return dataclasses.replace(memory, **{key: type(getattr(memory, key))(value) for key, value in words})

    constants, arena, cache = map(as_run, target.regions)
    return dataclasses.replace(target, constants=constants, arena=arena, cache=cache)


def compare(case: Case) -> dict[str, str]:
    row, image, target = case
    timing = simulator_for(image).time(image, target)
    # U85's counts of external beats include writes.
    read, written = (by_port(target, part) for part in (timing.traffic.read_bytes, timing.traffic.written_bytes))
    estimates = {
        "cycles": timing.cycles,
        "axi0_beats": round((read[0] + written[0]) / target.npu.bus_bytes),
        "axi1_read_beats": round((read[1] + written[1] * is_u85(row)) / target.npu.bus_bytes),
    }
    result = {column: row[column] for column in PUBLISHED_COLUMNS}
    for name, estimate in estimates.items():
        result[f"estimated_{name}"] = str(estimate)
        result[f"{name}_error"] = f"{estimate / int(row[name]) - 1:.4f}" if int(row[name] or 0) else ""
    return result | {"source_url": row["source_url"]}


def errors(results: Sequence[dict[str, str]], name: str = "cycles") -> list[float]:
    return [abs(float(result[f"{name}_error"])) for result in results if result[f"{name}_error"]]


def summary(values: Sequence[float]) -> str:
    return f"mean error {fmean(values):.1%}, worst {max(values):.1%}, on {len(values)} counts"


def report(cases: Sequence[Case], path: Path) -> list[dict[str, str]]:
    results = list(map(compare, cases))
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(results[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(results)
    for name in ("cycles", "axi0_beats", "axi1_read_beats"):
        if values := errors(results, name):
            print(f"{path.name}: {name}: {summary(values)}")
    return results


def report_sensitivity(cases: Sequence[Case], owner: object, names: Sequence[str]) -> None:
    def forget() -> None:
        kernel_cost.cache_clear()
        u85_workload.kernel_cost.cache_clear()

    for name in names:
        for value in (getattr(owner, name) / 2, getattr(owner, name) * 2):
            with mock.patch.dict(vars(owner), {name: value}):
                forget()
                print(f"{name} = {value:g}: {summary(errors(list(map(compare, cases))))}")
    forget()


def calibrate(arguments: argparse.Namespace, folder: Path) -> bool:
    cases = [
        Case(row, read_image(rebuild(row, arguments.corpus, arguments.vela, folder)), target_of(row, arguments.corpus))
        for row in published_rows(arguments.published)
    ]
    is_within = True
    for table in dict.fromkeys(table_of(case.row) for case in cases):
        own = [case for case in cases if table_of(case.row) == table]
        cycle_errors = errors(report(own, arguments.output_dir / table))
        if table in FITTED:
            is_within &= fmean(cycle_errors) <= MEAN_LIMIT and max(cycle_errors) <= WORST_LIMIT
        if table in FITTED and arguments.sensitivity:
            for owner, names in FITTED[table]:
                report_sensitivity(own, owner, names)
    return is_within


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="the folder that holds models/ and configs/mlek.ini")
    parser.add_argument("--vela", required=True, help="a Vela 5.0.0 executable")
    parser.add_argument(
        "--published",
        type=Path,
        nargs="+",
        default=[RESULTS / name for name in (CALIBRATION, IDEAL_MEMORY, CALIBRATION_U85, OTHER_SETUPS_U85)],
        help="CSV files of published counts (default: the counts in results/)",
    )
    parser.add_argument("--output-dir", type=Path, default=RESULTS)
    parser.add_argument("--build-dir", type=Path, help="keeps Vela's builds for the next run")
    parser.add_argument("--sensitivity", action="store_true", help="also halve and double each fitted constant")
    arguments = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as temporary:
            if calibrate(arguments, arguments.build_dir or Path(temporary)):
                return 0
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print(f"the error is above the limits: mean {MEAN_LIMIT:.0%}, worst {WORST_LIMIT:.0%}", file=sys.stderr)
    return 1


if __name__ == "__main__":
    sys.exit(main())
