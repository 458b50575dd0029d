"""A build as tidy tables. They are kept as plain rows, so that writing a plan file need not wait for pandas."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from ethos_cp.analysis import file_rows, plan_rows
from ethos_cp.analysis.figures import Row, compile_figures, file_figures, target_figures
from ethos_cp.analysis.results import frame_of
from ethos_cp.formats import tflite
from ethos_cp.hw.target import Target
from ethos_cp.pipeline.build import Compilation
from ethos_cp.sim.u55.timing import time_image

if TYPE_CHECKING:
    import pandas as pd


class Sheet(NamedTuple):
    columns: tuple[str, ...]
    rows: tuple[tuple[str | int | float | None, ...], ...]


ROW_TYPES: dict[str, type[NamedTuple]] = {
    "layers": plan_rows.LayerRow,
    "kernels": file_rows.KernelRow,
    "buffers": file_rows.BufferRow,
    "shram": file_rows.ShramRow,
    "luts": file_rows.LutRow,
    "dmas": file_rows.DmaRow,
    "cpu_ops": file_rows.CpuOpRow,
    "solve": plan_rows.SolveRow,
}
_SEARCH_FIGURES = ("options", "variables", "constraints", "cuts", "stopped_by")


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
        columns, rows = self.sheets[name]
        return [dict(zip(columns, row, strict=True)) for row in rows]


def tables_of_compile(compilation: Compilation) -> Tables:
    target = compilation.target
    commands = file_rows.Commands(compilation.image, target, compilation.timing, plan_rows.layer_numbers(compilation))
    summary = target_figures(target) | compile_figures(compilation) | {"floor_bytes": compilation.floor_bytes}
    return _tables(
        summary | {name: getattr(compilation.proof, name) for name in _SEARCH_FIGURES},
        commands,
        layers=plan_rows.layers(compilation, commands.kernels()),
        buffers=plan_rows.buffers(compilation),
        cpu_ops=plan_rows.cpu_ops(compilation),
        solve=plan_rows.solve(compilation),
    )


def tables_of_file(compiled: bytes, target: Target) -> Tables:
    """A file has no record of source operators or of the search, so `layers` and `solve` are empty."""
    tflite.require_compiled(tflite.read(compiled))
    image = tflite.read_image(compiled)
    timing = time_image(image, target)
    return _tables(
        target_figures(target) | file_figures(compiled, target, timing),
        file_rows.Commands(image, target, timing),
        buffers=file_rows.visible_buffers(image, target),
        cpu_ops=file_rows.visible_cpu_ops(image),
    )


def _tables(summary: Row, commands: file_rows.Commands, **rows: Iterable[Sequence[Any]]) -> Tables:
    rows |= {"kernels": commands.kernels(), "shram": commands.shram(), "luts": commands.luts(), "dmas": commands.dmas()}
    sheets = {name: Sheet(kind._fields, tuple(map(tuple, rows.get(name, ())))) for name, kind in ROW_TYPES.items()}
    return Tables({"summary": Sheet(tuple(summary), (tuple(summary.values()),)), **sheets})
