"""The files that one compile writes. Their names are known before it starts."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from ethos_cp.hw.target import Target

if TYPE_CHECKING:
    from ethos_cp.report.outcome import Outcome

Outputs = dict[str, Callable[["Outcome"], bytes]]


def planned_outputs(arguments: argparse.Namespace, target: Target) -> Outputs:
    from ethos_cp.formats.registry import EXPORTS
    from ethos_cp.report.sheets import layers_csv, summary_csv

    stem = arguments.model.stem
    outputs: Outputs = {}
    if export := EXPORTS.get(arguments.output_format):
        outputs[f"{stem}_vela{export.suffix}"] = lambda outcome: export.write(outcome.compilation.image)
    else:
        outputs[f"{stem}_vela.tflite"] = lambda outcome: outcome.compilation.model
    if arguments.emit_c or arguments.c_name or arguments.c_section or arguments.self_test:
        outputs |= _c_outputs(stem, arguments.c_name, arguments.c_section)
    outputs[f"{stem}_plan.json"] = lambda outcome: outcome.compilation.plan_json.encode()
    outputs[f"{stem}_summary_{_tamed(target.system_config)}.csv"] = summary_csv
    if "performance" in arguments.dumps:
        outputs[f"{stem}_per-layer.csv"] = layers_csv
    if arguments.report:
        outputs[f"{stem}_report.html"] = _report
    if arguments.memory_map:
        outputs[f"{stem}_memory.svg"] = _memory_map
    return outputs


def _report(outcome: Outcome) -> bytes:
    from ethos_cp.report.page import report_page

    return report_page(outcome.network, outcome.compilation.tables, outcome.compilation.notes).encode()


def _memory_map(outcome: Outcome) -> bytes:
    from ethos_cp.report.charts import memory_map

    return memory_map(outcome.compilation.tables, "cache" if outcome.footprint.cache_bytes else "arena").encode()


def _c_outputs(stem: str, given_name: str | None, section: str | None) -> Outputs:
    from ethos_cp.report.c_source import c_header, c_identifier, c_source

    name, base = given_name or c_identifier(stem), f"{_tamed(stem)}_vela"

    def header(outcome: Outcome) -> bytes:
        options = outcome.compilation.options
        alignment = max(options.allocation_alignment, options.cpu_tensor_alignment)
        return c_header(name, outcome.footprint, outcome.compiled, alignment, outcome.self_test).encode()

    def source(outcome: Outcome) -> bytes:
        return c_source(name, f"{base}.h", outcome.compilation.model, section, outcome.self_test).encode()

    return {f"{base}.h": header, f"{base}.c": source}


def _tamed(name: str) -> str:
    """Safe inside a file name, and inside an #include."""
    return re.sub(r"[^\w .,+()-]", "_", name)
