"""Sets CP-SAT, the greedy solver and other compilers' files side by side."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from ethos_cp.analysis.decisions import decisions_of, differences
from ethos_cp.analysis.figures import Row
from ethos_cp.analysis.results import result_table
from ethos_cp.analysis.tables import Tables, tables_of_build, tables_of_file
from ethos_cp.errors import InputError, UnmetRequestError
from ethos_cp.formats.files import File, contents
from ethos_cp.formats.registry import read_compiled, read_source
from ethos_cp.hw.config import load_target
from ethos_cp.hw.target import Target
from ethos_cp.ir.edges import edge_conversions
from ethos_cp.ir.graph import Graph
from ethos_cp.ir.image import Image
from ethos_cp.ir.program import Operation
from ethos_cp.options import Options, Solver
from ethos_cp.pipeline.compiler import Compiler
from ethos_cp.pipeline.goals import meet_goal
from ethos_cp.plan.history import Listener

if TYPE_CHECKING:
    import pandas as pd

SOLVERS: tuple[Solver, ...] = ("cpsat", "greedy")
CYCLE_PARTS = ("conv", "depthwise", "pool", "elementwise", "wait")


@dataclass(frozen=True)
class Comparison:
    builds: pd.DataFrame  # a row for each
    tables: Mapping[str, Tables] = field(repr=False)  # by build
    decisions: Mapping[str, Sequence[Mapping[str, str]]] = field(
        default_factory=dict, repr=False
    )  # by solver and layer

    @property
    def layers(self) -> pd.DataFrame:
        """Each layer under both solvers, with the largest difference in cycles first. Empty if greedy found no plan."""
        both = [self.tables.get(solver, self.tables["cpsat"]).layers for solver in SOLVERS]
        keys = ["op_index", "op_kind", "name", "operation", "part"]
        ours, greedy = (each.assign(part=each.groupby(keys[:-1], dropna=False).cumcount()) for each in both)
        merged = ours.merge(greedy if "greedy" in self.tables else greedy[:0], on=keys, suffixes=("_cpsat", "_greedy"))
        merged["saved_cycles"] = merged.cycles_greedy - merged.cycles_cpsat
        pairs = zip(merged.layer_cpsat, merged.layer_greedy, strict=True) if self.decisions else ()
        found = [differences(self.decisions["cpsat"][a], self.decisions["greedy"][b]) for a, b in pairs]
        for column, name in enumerate(("differs_in", "decided_cpsat", "decided_greedy")):
            merged[name] = [row[column] for row in found] or None
        return merged.sort_values("saved_cycles", key=abs, ascending=False, kind="stable", ignore_index=True)


def compare(
    model: File,
    target: Target | None = None,
    options: Options | None = None,
    against: Mapping[str, File] | None = None,
    progress: Listener | None = None,
) -> Comparison:
    """`against` names files that were compiled from the same model for the same NPU. All are timed on `target`."""
    source, target, options = contents(model), target or load_target(), options or Options()
    graph = read_source(source).graph
    rivals = {name: contents(file) for name, file in (against or {}).items()}
    others = {name: (data, rival_tables(name, data, graph, target)) for name, data in rivals.items()}
    files: dict[str, tuple[bytes, Tables]] = {}
    decisions: dict[str, list[dict[str, str]]] = {}
    failures: dict[str, Row] = {}
    for solver in SOLVERS:
        try:
            built = meet_goal(Compiler(source, target, replace(options, solver=solver), progress))
            files[solver] = built.model, tables_of_build(built)
            decisions[solver] = list(decisions_of(built))
        except UnmetRequestError as error:
            if solver == "cpsat":
                raise
            failures[solver] = {"status": "failed", "error": str(error)}
    files |= others
    rows = {name: _row(*files[name]) if name in files else failures[name] for name in (*SOLVERS, *others)}
    builds = result_table({"build": name, **row} for name, row in rows.items())
    return Comparison(builds, {name: tables for name, (_, tables) in files.items()}, decisions)


def rival_tables(name: str, compiled: bytes, source: Graph, target: Target) -> Tables:
    try:
        if name in SOLVERS:
            raise InputError("that is the name of one of our own builds: give the file another")
        if _interface(read_compiled(compiled).image) not in (_interface(source), _interface(source, as_integers=True)):
            raise InputError("its inputs or outputs differ from the model's: give a file that was compiled from it")
        return tables_of_file(compiled, target)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _interface(model: Graph | Image, as_integers: bool = False) -> list[list[tuple[str, int]]]:
    conversions = edge_conversions(model) if as_integers and isinstance(model, Graph) else {}
    sides = (
        [conversions[t].integer if t in conversions else t for t in side] for side in (model.inputs, model.outputs)
    )
    return [[(tensor.dtype, tensor.size) for tensor in side] for side in sides]


def _row(compiled: bytes, tables: Tables) -> Row:
    """The summary, then the cycles and the file's bytes in parts that add up to the whole."""
    kernels, calls = tables.rows("kernels"), read_compiled(compiled).image.calls
    cycles = dict.fromkeys(CYCLE_PARTS, 0)
    for kernel in kernels:
        operation = kernel["operation"]
        part = operation if operation in cycles else "elementwise" if Operation(operation).is_elementwise else "pool"
        cycles[part] += kernel["cycles"] - kernel["wait_cycles"]
        cycles["wait"] += kernel["wait_cycles"]
    command_bytes = sum(map(len, {call.payload for call in calls}))
    constant_bytes = sum(map(len, {call.constants for call in calls}))
    return {
        **tables.rows("summary")[0],
        **{f"{part}_cycles": count for part, count in cycles.items()},
        "command_bytes": command_bytes,
        "constant_bytes": constant_bytes,
        "other_bytes": read_compiled(compiled).size_bytes - command_bytes - constant_bytes,
        "kernel_commands": len(kernels),
        "dma_bytes": sum(dma["size_bytes"] for dma in tables.rows("dmas")),
    }
