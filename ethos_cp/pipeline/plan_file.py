"""The plan file: every decision of a compile, and its tables. docs/analysis.md describes the format."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ethos_cp.errors import InputError
from ethos_cp.formats.files import File, contents
from ethos_cp.formats.provenance import provenance_of
from ethos_cp.ir.image import Image
from ethos_cp.npu.backend import Backend
from ethos_cp.npu.registry import backend_for
from ethos_cp.options import Options
from ethos_cp.pipeline.build import Build
from ethos_cp.pipeline.json_codec import Codec, Mismatch, readable
from ethos_cp.plan.solution import Proof, Status
from ethos_cp.schedule.decisions import Schedule

FORMAT_VERSION = 1
TABLE_NAMES = ("summary", "layers", "kernels", "buffers", "shram", "luts", "dmas", "cpu_ops", "solve")

# What format 1 calls some fields.
_KEYS = {
    "keeps_luts": "guarded",
    "stripes": "passes",
    "lut_slot": "table_slot",
    "lut_start": "table_start",
    "modes": "options",
}
_CODEC = Codec(_KEYS)


_REMEDY = "compile again without it to get a new one"


class Sheet(NamedTuple):
    columns: tuple[str, ...]
    rows: tuple[tuple[str | int | float | None, ...], ...]

    def records(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]


def plan_json(build: Build, sheets: Mapping[str, Sheet]) -> str:
    options, proof = build.options, _CODEC.to_plain(build.proof)
    del proof["is_solved"]  # the status stands for it
    record = {
        "format_version": FORMAT_VERSION,
        **provenance_of(build.target, Options()),
        "source_sha256": build.source_sha256,
        "streams_sha256": streams_sha256(build.image),
        "solver": {
            "status": build.status,
            "objective": build.objective,
            "bound": build.bound,
            "unit": "bytes" if options.optimise == "Size" else "cycles",
        },
        "options": _CODEC.to_plain(options),
        "predicted_cycles": build.predicted_cycles,
        "budget": _CODEC.to_plain(build.budget),
        "notes": _CODEC.to_plain(build.notes),
        "proof": {"status": build.status, **proof},
        "schedule": _schedule_codec(backend_for(build.target, options)).to_plain(build.schedule),
        "tables": {
            name: {"columns": list(columns), "rows": list(map(list, rows))} for name, (columns, rows) in sheets.items()
        },
    }
    return readable(sealed(record)) + "\n"


def _schedule_codec(backend: Backend) -> Codec:
    return Codec(_KEYS, inlined={"config": backend.config_type})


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
        return _decoded(_CODEC, kind, value, ".".join(path))

    def schedule(self, backend: Backend) -> Schedule:
        schedule: Schedule = _decoded(_schedule_codec(backend), Schedule, self.record.get("schedule"), "schedule")
        return schedule

    def proof(self) -> Proof:
        is_solved = self.part(Status, "proof", "status") != "greedy"
        others = {key: value for key, value in self.record["proof"].items() if key != "status"}
        proof: Proof = _decoded(_CODEC, Proof, others | {"is_solved": is_solved}, "proof")
        return proof

    def sheets(self) -> dict[str, Sheet]:
        sheets = {name: self.part(Sheet, "tables", name) for name in TABLE_NAMES}
        for name, (columns, rows) in sheets.items():
            if len(set(columns)) < len(columns) or any(len(row) != len(columns) for row in rows):
                raise InputError(f"the rows of the plan's {name} table do not match its columns: {_REMEDY}")
        return sheets


def _decoded(codec: Codec, kind: Any, value: object, where: str) -> Any:
    try:
        return codec.from_plain(kind, value, where)
    except Mismatch as part:
        raise InputError(f"the plan's {part} is not what this release expects: {_REMEDY}") from None
