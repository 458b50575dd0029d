"""Builds and measures one model. Each result is kept in the work folder, so that nothing is done twice."""

import hashlib
import json
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import ethos_cp
from devkit.envelope_list import unlisted_traits
from ethos_cp import Options
from ethos_cp.analysis.compilation import Compilation
from ethos_cp.analysis.figures import Row, file_figures, gap_of, target_figures
from ethos_cp.analysis.vela import build_with_vela, shared_flags, spread_of_builds, vela_command
from ethos_cp.formats.registry import CONTAINERS, read_compiled, read_source, usual_container
from ethos_cp.hw.target import Target
from ethos_cp.ir.control import unreferenced
from ethos_cp.verify import Reference, judge, run_reference
from ethos_cp.verify.verdict import as_compiled
from tools.benchmark.processes import run_timed

STATEFUL_RUNS = 5
_PACKAGE = Path(ethos_cp.__file__).parent


@cache
def code_digest(*packages: str) -> str:
    """Of the whole package, if no part is named. A result is reused only while the code that gave it is unchanged."""
    files = sorted(path for package in packages or ["."] for path in (_PACKAGE / package).rglob("*.py"))
    return _digest(b"".join(path.read_bytes() for path in files))


def vela_version() -> str:
    return metadata.version("ethos-u-vela")


class Bench:
    def __init__(self, path: Path, work: Path, runs: int, code: str) -> None:
        self.path, self.name, self.source, self.code = path.absolute(), path.stem, path.read_bytes(), code
        self.runs, self._container = runs, usual_container(self.source)
        self._output = f"{self.name}_vela{CONTAINERS[self._container].suffix}"
        self._folder = work.absolute() / f"{self.name}-{_digest(self.source)}"
        self._folder.mkdir(parents=True, exist_ok=True)

    def ours(self, target: Target, requests: Sequence[Options]) -> list[Row]:
        paths = {request: self._result_path("ours", target, request) for request in requests}
        if missing := [request for request, path in paths.items() if not path.exists()]:
            table = ethos_cp.sweep(
                {self.name: self.source}, [target], missing, executor=_Inline(), measure=self._measure, progress=False
            )
            for request, row in zip(missing, table.to_dict("records"), strict=True):
                _store(paths[request], json.dumps(row).encode())
        return [json.loads(paths[request].read_bytes()) for request in requests]

    def ours_as_process(self, target: Target, request: Options) -> Row:
        """A build with no budget, made by the command line."""

        def build() -> Row:
            row = {"model": self.name, **target_figures(target), "optimise": request.optimise, "solver": request.solver}
            with tempfile.TemporaryDirectory() as folder:
                row |= self._run(
                    [sys.executable, "-m", "ethos_cp", f"--solver={request.solver}"], target, request, folder
                )
                if "error" in row:
                    return row
                compiled = Path(folder, self._output).read_bytes()
                plan = json.loads(Path(folder, f"{self.name}_plan.json").read_bytes())
            proof = plan["solver"]
            row |= file_figures(compiled, target) | {"predicted_cycles": plan["predicted_cycles"]}
            row |= {key: proof[key] for key in ("status", "objective", "bound")}
            row["stopped_by"] = plan["proof"]["stopped_by"]
            return row | {"gap": gap_of(proof["objective"], proof["bound"])} | self._checked(compiled)

        return self._remembered(build, "process", target, request)

    def explore_as_process(self, target: Target) -> Row:
        def build() -> Row:
            row = {"model": self.name, **target_figures(target)}
            with tempfile.TemporaryDirectory() as folder:
                row |= self._run([sys.executable, "-m", "ethos_cp", "explore"], target, Options(), folder)
                front = Path(folder, f"{self.name}_front.csv")
                return row | {"points": len(ethos_cp.read_results(front)) if front.exists() else None}

        return self._remembered(build, "explore", target)

    def vela_as_process(self, target: Target, request: Options) -> Row:
        """Timed again whenever we are, so that both see the same machine."""

        def build() -> Row:
            with tempfile.TemporaryDirectory() as folder:
                row = self._run(vela_command(), target, request, folder)
                if "error" not in row:
                    _store(self._vela_path(target, request), Path(folder, self._output).read_bytes())
                return row

        return self._remembered(build, "vela process", target, request, vela_version())

    def vela(self, target: Target, request: Options) -> Row:
        def build() -> Row:
            path = self._vela_path(target, request)
            if not path.exists():
                _store(path, build_with_vela(self.source, target, request))
            compiled = path.read_bytes()
            row = {"model": self.name, **target_figures(target), "optimise": request.optimise}
            row |= {"budget_bytes": request.arena_cache_size, **file_figures(compiled, target)}
            return row | {"cpu_kinds": _cpu_kinds(compiled)}

        return self._remembered(build, "vela", target, request, vela_version())

    def vela_builds(self, target: Target) -> list[Row]:
        return spread_of_builds(target, lambda request: self.vela(target, request))

    def _run(self, command: Sequence[str], target: Target, request: Options, folder: str) -> Row:
        command = [*command, *["--output-format=raw"] * (self._container == "raw" and "explore" not in command)]
        row = run_timed([*command, str(self.path), f"--output-dir={folder}", *shared_flags(target, request)])
        if "error" in row:
            row["error"] = str(row["error"]).replace(str(self.path), self.path.name).replace(folder, "output")
        return row

    def _measure(self, compilation: Compilation) -> Row:
        return self._checked(compilation.model, compilation.options.conservative)

    def _checked(self, compiled: bytes, conservative: bool = False) -> Row:
        verdict = judge(self._reference(as_compiled(self.source, compiled)), compiled)
        faults = [] if verdict.ok else [str(verdict).replace("\n", " ")]
        if verdict.ok and (traits := unlisted_traits(read_compiled(compiled).image, conservative)):
            faults.append(f"outside the envelope: {'; '.join(sorted(traits))}")
        row = {"cpu_kinds": _cpu_kinds(compiled), "verified": not faults, "verified_runs": verdict.runs}
        return row | {"error": ". ".join(faults)} if faults else row

    def _reference(self, source: bytes) -> Reference:
        model = read_source(source)
        has_state = any(t.is_variable for t in model.tensors) or any(op.kind == "VAR_HANDLE" for op in model.all_ops)
        runs = max(self.runs, STATEFUL_RUNS * has_state)
        path = self._folder / f"reference-{_digest(source)}-{runs}-{code_digest('verify', 'formats')}.pickle"
        if not path.exists():
            _store(path, pickle.dumps(vars(run_reference(source, runs=runs)) | {"entries": None}))
        entries = {number: model.subgraphs[number] for number in unreferenced(model.subgraphs, model.all_ops)}
        return Reference(**pickle.loads(path.read_bytes()) | {"entries": entries})

    def _remembered(self, build: Callable[[], Row], *key: object) -> Row:
        path = self._result_path(*key)
        row: Row = json.loads(path.read_bytes()) if path.exists() else build()
        if "error" not in row:  # a process may have failed for a reason that has passed
            _store(path, json.dumps(row).encode())
        return row

    def _result_path(self, *key: object) -> Path:
        return self._folder / f"{self.code}-{_digest(repr((self.runs, key)).encode())}.json"

    def _vela_path(self, target: Target, request: Options) -> Path:
        key = vela_version(), shared_flags(target, request)
        return self._folder / f"vela-{_digest(repr(key).encode())}.tflite"


class _Inline(Executor):
    """Models run in parallel already, and each keeps its reference outputs in its own process."""

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(function(*arguments, **keywords))
        return future


def _cpu_kinds(compiled: bytes) -> str:
    return " ".join(sorted(op.custom_code or op.kind for op in read_compiled(compiled).image.cpu_ops))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


def _store(path: Path, data: bytes) -> None:
    """Whole or not at all, so that an interrupted run can resume."""
    draft = path.with_suffix(f".{os.getpid()}.tmp")
    draft.write_bytes(data)
    draft.replace(path)
