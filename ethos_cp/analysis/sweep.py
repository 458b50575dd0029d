"""Compiles models x targets x budgets into one table."""

from __future__ import annotations

import multiprocessing
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, as_completed
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple

from ethos_cp.analysis.compilation import Compilation
from ethos_cp.analysis.figures import Row, compile_figures, target_figures
from ethos_cp.analysis.results import result_table
from ethos_cp.errors import BudgetError, EthosCpError, InputError
from ethos_cp.formats.files import File, contents
from ethos_cp.hw.config import load_target
from ethos_cp.hw.target import Target
from ethos_cp.options import Options
from ethos_cp.pipeline.compiler import Compiler
from ethos_cp.pipeline.goals import meet_goal

if TYPE_CHECKING:
    import pandas as pd

BudgetRequest = int | Options | None
Measure = Callable[[Compilation], Mapping[str, object]]

COLUMNS = (
    *("model", "accelerator", "system_config", "memory_mode", "optimise", "solver", "disable", "budget_bytes"),
    *("sram_bytes", "arena_bytes", "cache_bytes", "file_bytes", "cycles", "macs", "npu_segments", "cpu_operators"),
    *("predicted_cycles", "status", "objective", "bound", "gap", "seconds", "error", "least_bytes"),
)


class _Job(NamedTuple):
    """The points of one model and target, which share work. It holds the bytes, since a worker may be remote."""

    name: str
    source: bytes | InputError
    target: Target
    requests: Sequence[Options]
    measure: Measure | None


def sweep(
    models: Iterable[str | os.PathLike[str]] | Mapping[str, File],
    targets: Iterable[Target | str],
    budgets: Iterable[BudgetRequest] = (None,),
    options: Options | None = None,
    *,
    executor: Executor | None = None,
    measure: Measure | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """One row for each model, target and budget, in that order. A point that fails is a row with an `error`.

    A budget is bytes of SRAM, None for `options` as they are, or `Options` of its own. `measure` runs in the worker
    and adds columns. The default executor is one new process for each core; one that is passed in is left running.
    """
    from tqdm import tqdm

    if any(isinstance(given, str | bytes | os.PathLike | Target | int) for given in (models, targets, budgets)):
        raise InputError("sweep takes a list of models, a list of targets and a list of budgets")
    named = models.items() if isinstance(models, Mapping) else [(Path(path).stem, path) for path in models]
    systems = [load_target(target) if isinstance(target, str) else target for target in targets]
    requests = [_request(options or Options(), budget) for budget in budgets]
    sources = [(name, _read(model)) for name, model in named]
    jobs = [_Job(name, source, target, requests, measure) for name, source in sources for target in systems]
    with ExitStack() as stack:
        if executor is None:
            executor = ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn"))  # a fork can deadlock
            stack.callback(executor.shutdown, cancel_futures=True)
        futures = [executor.submit(_run, job) for job in jobs]
        with tqdm(total=len(jobs) * len(requests), unit="point", disable=not progress) as bar:
            for _ in as_completed(futures):
                bar.update(len(requests))
    rows: list[Row] = []
    for job, future in zip(jobs, futures, strict=True):
        error = future.exception()
        rows += _lost(job, error) if error else future.result()
    return result_table(rows, COLUMNS)


def _request(options: Options, budget: BudgetRequest) -> Options:
    if isinstance(budget, Options):
        return budget
    return options if budget is None else replace(options, arena_cache_size=int(budget))


def _read(model: File) -> bytes | InputError:
    try:
        return contents(model)
    except InputError as error:
        return error


def _run(job: _Job) -> list[Row]:
    if isinstance(job.source, InputError):
        return _lost(job, job.source)
    compilers: dict[Options, Compiler] = {}
    rows = []
    for request in job.requests:
        row, began, shared = _setting(job, request), perf_counter(), replace(request, arena_cache_size=None)
        try:
            if shared not in compilers:
                compilers[shared] = Compiler(job.source, job.target, shared)
            compilation = Compilation.of(meet_goal(compilers[shared], request))
            row |= {"seconds": round(perf_counter() - began, 3), **compile_figures(compilation)}
            row |= job.measure(compilation) if job.measure else {}
        except Exception as error:
            row |= _failure(error)
        rows.append(row)
    return rows


def _lost(job: _Job, error: BaseException) -> list[Row]:
    return [_setting(job, request) | _failure(error) for request in job.requests]


def _setting(job: _Job, request: Options) -> Row:
    return {
        "model": job.name,
        **target_figures(job.target),
        "optimise": request.optimise,
        "solver": request.solver,
        "disable": " ".join(request.disable) or None,
        "budget_bytes": request.arena_cache_size,
    }


def _failure(error: BaseException) -> Row:
    return {
        "status": "failed",
        "error": str(error) if isinstance(error, EthosCpError) else f"{type(error).__name__}: {error}",
        "least_bytes": error.least_bytes if isinstance(error, BudgetError) else None,
    }
