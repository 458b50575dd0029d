"""The plan file."""

import json
from enum import Enum
from typing import Any

from ethos_cp.formats.provenance import provenance_of
from ethos_cp.pipeline.compilation import Compilation

FORMAT_VERSION = 1


def plan_json(compilation: Compilation) -> str:
    record = {
        "format_version": FORMAT_VERSION,
        **provenance_of(compilation.target, compilation.options),
        "source_sha256": compilation.source_sha256,
        "solver": {"status": compilation.status, "objective": compilation.objective, "bound": compilation.bound},
        "schedule": _plain(compilation.schedule),
    }
    return json.dumps(record) + "\n"


def _plain(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        return {name: _plain(item) for name, item in value._asdict().items()}
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return value.value if isinstance(value, Enum) else value
