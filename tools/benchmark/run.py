"""Compiles a folder of models with ethos-cp and with Vela, verifies our files, and writes one CSV file a suite."""

import argparse
import compileall
import multiprocessing
import os
import platform
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from tqdm import tqdm

import ethos_cp
from ethos_cp import EthosCpError, __version__
from ethos_cp.analysis.figures import Row
from ethos_cp.analysis.results import result_table
from tools.benchmark.bench import Bench, code_digest, vela_version
from tools.benchmark.suites import SUITES

RESULTS = Path("results/benchmark")
BUDGET_MODELS = ("kws_micronet_m", "mcunet_vww", "resnet8", "vww_96", "yolo_fastest_face_320")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    files = [*arguments.folder.glob("*.tflite"), *arguments.folder.glob("*.tosa")]
    paths = sorted(files, key=lambda path: (-path.stat().st_size, path.name))
    paths = [path for path in paths if not arguments.models or path.stem in arguments.models]
    if not paths:
        sys.exit(f"no .tflite or .tosa model to measure in {arguments.folder}")
    only = {"explore": paths[:1], "budgets": [p for p in paths if p.stem in BUDGET_MODELS] or paths[:5]}
    code = arguments.resume or code_digest()
    print(f"Code {code}. Results are kept in {arguments.work}: run the same command again to resume.")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # each worker has one core
    compileall.compile_dir(Path(ethos_cp.__file__).parent, quiet=1)  # as pip does on install, and has done for Vela
    failures = 0
    for suite in arguments.suites:
        benches = [Bench(path, arguments.work, arguments.runs, code) for path in only.get(suite, paths)]
        rows = _run(suite, benches, arguments.jobs)
        arguments.results.mkdir(parents=True, exist_ok=True)
        run = {"code": code, "version": __version__, "vela_version": vela_version()}
        run |= {"machine": _machine(arguments.jobs)} if suite in ("default", "size", "explore", "u85") else {}
        table = result_table(row | run for row in sorted(rows, key=lambda row: row["model"]))
        table.drop(columns="cpu_kinds", errors="ignore").to_csv(arguments.results / f"{suite}.csv", index=False)
        for row in filter(_is_failure, rows):
            print(f"{suite}: {row['model']} {row.get('accelerator', '')} {row.get('disable') or ''}: {row['error']}")
            failures += 1
    return int(failures > 0)


def _parser() -> argparse.ArgumentParser:
    suites = "\n".join(f"  {name:<14}{suite.__doc__}" for name, suite in SUITES.items())
    parser = argparse.ArgumentParser(
        "python -m tools.benchmark",
        description=__doc__,
        epilog=f"suites:\n{suites}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("folder", type=Path, help="of .tflite or .tosa models")
    add("--suites", nargs="+", choices=SUITES, default=list(SUITES), metavar="SUITE", help="default: all")
    add("--models", nargs="+", metavar="STEM", help="default: all")
    add("--work", type=Path, default=Path("build/benchmark"), help="keeps what is done (default: %(default)s)")
    add("--results", type=Path, default=RESULTS, help="for the CSV files (default: %(default)s)")
    add("--jobs", type=int, default=os.cpu_count(), help="models at a time (default: %(default)s)")
    add("--runs", type=int, default=3, help="inputs to verify with; a model with state gets at least 5 (default: 3)")
    add("--resume", metavar="CODE", help="go on with the run that printed this code, though the package has changed")
    return parser


def _run(suite: str, benches: Sequence[Bench], jobs: int) -> list[Row]:
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"))
    try:
        futures = [pool.submit(_rows, suite, bench) for bench in benches]
        done = tqdm(as_completed(futures), f"{suite:<12}", len(futures), unit="model", mininterval=2)
        return [row for future in done for row in future.result()]
    finally:
        pool.shutdown(cancel_futures=True)


def _rows(suite: str, bench: Bench) -> list[Row]:
    try:
        return list(SUITES[suite](bench))
    except Exception as error:
        cause = str(error) if isinstance(error, EthosCpError) else repr(error)
        return [{"model": bench.name, "status": "failed", "error": cause}]


def _is_failure(row: Row) -> bool:
    """A budget under the least must be refused."""
    return bool(row.get("error")) and not (row.get("budget_bytes") or 0) < row.get("size_build_bytes", 0)


def _machine(jobs: int) -> str:
    system = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    return f"{system}, Python {platform.python_version()}, {jobs} model{'s' * (jobs > 1)} at a time"
