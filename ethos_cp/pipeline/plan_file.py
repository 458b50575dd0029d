"""The plan file: every decision of a compile, and its tables. docs/analysis.md describes the format."""

from __future__ import annotations

import hashlib
import json
import os
from dataclasses import dataclass, field
from typing import Any

from ethos_cp.analysis.figures import target_of_file
from ethos_cp.analysis.tables import ROW_TYPES, Sheet, Tables, tables_of_file
from ethos_cp.errors import InputError
from ethos_cp.formats import tflite
from ethos_cp.formats.provenance import provenance_of
from ethos_cp.hw.target import Target
from ethos_cp.ir.image import Image
from ethos_cp.options import Options
from ethos_cp.pipeline.build import Compilation
from ethos_cp.pipeline.json_codec import Mismatch, from_plain, readable, to_plain

FORMAT_VERSION = 1

File = bytes | str | os.PathLike[str]

_REMEDY = "compile again without it to get a new one"


def plan_json(compilation: Compilation) -> str:
    options = compilation.options
    record = {
        "format_version": FORMAT_VERSION,
        **provenance_of(compilation.target, Options()),
        "source_sha256": compilation.source_sha256,
        "streams_sha256": streams_sha256(compilation.image),
        "solver": {
            "status": compilation.status,
            "objective": compilation.objective,
            "bound": compilation.bound,
            "unit": "bytes" if options.optimise == "Size" else "cycles",
        },
        "options": to_plain(options),
        "predicted_cycles": compilation.predicted_cycles,
        "budget": to_plain(compilation.budget),
        "notes": to_plain(compilation.notes),
        "proof": to_plain(compilation.proof),
        "schedule": to_plain(compilation.schedule),
        "tables": {
            name: {"columns": list(columns), "rows": list(map(list, rows))}
            for name, (columns, rows) in compilation.tables.sheets.items()
        },
    }
    return readable(sealed(record)) + "\n"


def sealed(record: dict[str, Any]) -> dict[str, Any]:
    """With a checksum of its content, which spacing and the order of keys do not change."""
    content = {key: value for key, value in record.items() if key != "sha256"}
    return content | {"sha256": hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()}


def streams_sha256(image: Image) -> str:
    """Of all that a plan decides in a file. The rest holds our version, which may differ between equal builds."""
    parts = [part for call in image.calls for part in (call.payload, call.constants)]
    layout = image.arena_bytes, image.cache_bytes, list(map(int, image.offsets.values()))
    return hashlib.sha256(b"".join([*(hashlib.sha256(p).digest() for p in parts), repr(layout).encode()])).hexdigest()


@dataclass(frozen=True)
class StoredPlan:
    """A plan file that is whole. Each part is checked when it is asked for, so its tables outlive its schedule."""

    record: dict[str, Any] = field(repr=False)

    @staticmethod
    def read(plan: File) -> StoredPlan:
        try:
            record = json.loads(contents(plan))
            is_whole = isinstance(record, dict) and sealed(record)["sha256"] == record.get("sha256")
        except (ValueError, RecursionError):
            raise InputError("the plan is not JSON: give the _plan.json file that a compile wrote") from None
        if not isinstance(record, dict) or "format_version" not in record:
            raise InputError("the plan has no format_version: give the _plan.json file that a compile wrote")
        if record["format_version"] != FORMAT_VERSION:
            found = ascii(record["format_version"])[:20]
            raise InputError(f"the plan has format {found}, and this release reads {FORMAT_VERSION}: upgrade ethos-cp")
        if not is_whole:
            raise InputError(f"the plan does not match its checksum, so it was edited or damaged: {_REMEDY}")
        return StoredPlan(record)

    def part(self, kind: Any, *path: str) -> Any:
        value: Any = self.record
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        try:
            return from_plain(kind, value, ".".join(path))
        except Mismatch as where:
            raise InputError(f"the plan's {where} is not what this release expects: {_REMEDY}") from None

    def tables(self) -> Tables:
        sheets = {name: self.part(Sheet, "tables", name) for name in ("summary", *ROW_TYPES)}
        for name, (columns, rows) in sheets.items():
            if len(set(columns)) < len(columns) or any(len(row) != len(columns) for row in rows):
                raise InputError(f"the rows of the plan's {name} table do not match its columns: {_REMEDY}")
        return Tables(sheets)


def contents(file: File) -> bytes:
    return file if isinstance(file, bytes) else tflite.read_file(file)


def read_tables(file: File, target: Target | None = None) -> Tables:
    """The tables of a plan file, or of any compiler's .tflite file, given as a path or as bytes.

    `target` is the system to time a .tflite file on. It defaults to the one that the file records, or the likeliest.
    """
    data = contents(file)
    if data[4:8] != b"TFL3" and data.lstrip().startswith(b"{"):
        return StoredPlan.read(data).tables()
    return tables_of_file(data, target or target_of_file(tflite.read_image(data), tflite.read_provenance(data)))
