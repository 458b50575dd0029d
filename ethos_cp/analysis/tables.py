"""A build as tidy tables. They are kept as plain rows, so that writing a plan file need not wait for pandas."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from ethos_cp.analysis import file_rows, plan_rows
from ethos_cp.analysis.figures import Row, compile_figures, file_figures, target_figures, target_of_file
from ethos_cp.analysis.results import frame_of
from ethos_cp.formats.files import File, contents
from ethos_cp.formats.registry import is_model, read_compiled
from ethos_cp.hw.target import Target
from ethos_cp.pipeline.build import BufferRow, Build
from ethos_cp.pipeline.plan_file import Sheet, StoredPlan
from ethos_cp.plan.solution import Proof
from ethos_cp.sim.registry import simulator_for

if TYPE_CHECKING:
    import pandas as pd


ROW_TYPES: dict[str, type[NamedTuple]] = {
    "layers": plan_rows.LayerRow,
    "kernels": file_rows.KernelRow,
    "buffers": BufferRow,
    "shram": file_rows.ShramRow,
    "luts": file_rows.LutRow,
    "dmas": file_rows.DmaRow,
    "cpu_ops": file_rows.CpuOpRow,
    "solve": plan_rows.SolveRow,
}


class _Table:
    """An attribute that gives a new DataFrame of the sheet of its name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, tables: Tables | None, owner: type) -> pd.DataFrame:
        if tables is None:
            raise AttributeError(self._name)
        return frame_of(*tables.sheets[self._name])


@dataclass(frozen=True)
class Tables:
    """docs/analysis.md gives each table's columns and units."""

    sheets: Mapping[str, Sheet] = field(repr=False)

    summary = _Table()
    layers = _Table()
    kernels = _Table()
    buffers = _Table()
    shram = _Table()
    luts = _Table()
    dmas = _Table()
    cpu_ops = _Table()
    solve = _Table()

    def rows(self, name: str) -> list[Row]:
        """A table as dictionaries, with None where a value is missing."""
        return self.sheets[name].records()


def tables_of_build(build: Build) -> Tables:
    target = build.target
    commands = file_rows.Commands(build.image, build.timing, plan_rows.layer_numbers(build))
    summary = target_figures(target) | compile_figures(build) | {"floor_bytes": build.floor_bytes}
    return _tables(
        summary | _search_figures(build.proof),
        commands,
        layers=plan_rows.layers(build, commands.kernels()),
        buffers=build.buffers,
        cpu_ops=plan_rows.cpu_ops(build),
        solve=plan_rows.solve(build),
    )


def _search_figures(proof: Proof) -> Row:
    return {
        "options": proof.modes,  # the column is public, so it keeps its name
        "variables": proof.variables,
        "constraints": proof.constraints,
        "cuts": proof.cuts,
        "stopped_by": proof.stopped_by,
    }


def tables_of_file(compiled: bytes, target: Target) -> Tables:
    """A file has no record of source operators or of the search, so `layers` and `solve` are empty."""
    file = read_compiled(compiled)
    file.require_compiled()
    image = file.image
    timing = simulator_for(image).time(image, target)
    return _tables(
        target_figures(target) | file_figures(compiled, target, timing),
        file_rows.Commands(image, timing),
        buffers=file_rows.visible_buffers(image, target),
        cpu_ops=file_rows.visible_cpu_ops(image),
    )


def _tables(summary: Row, commands: file_rows.Commands, **rows: Iterable[Sequence[Any]]) -> Tables:
    rows |= {"kernels": commands.kernels(), "shram": commands.shram(), "luts": commands.luts(), "dmas": commands.dmas()}
    sheets = {name: Sheet(kind._fields, tuple(map(tuple, rows.get(name, ())))) for name, kind in ROW_TYPES.items()}
    return Tables({"summary": Sheet(tuple(summary), (tuple(summary.values()),)), **sheets})


def read_tables(file: File, target: Target | None = None) -> Tables:
    """The tables of a plan file, or of any compiler's output file, given as a path or as bytes.

    `target` is the system to time a compiled file on. It defaults to the one that the file records, or the likeliest.
    """
    data = contents(file)
    if not is_model(data) and data.lstrip().startswith(b"{"):
        return Tables(StoredPlan.read(data).sheets())
    return tables_of_file(data, target or target_of_file(read_compiled(data)))
