"""The files that one compile writes. Their names are known before it starts."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from ethos_cp.errors import InputError
from ethos_cp.hw.target import Target

if TYPE_CHECKING:
    from ethos_cp.report.outcome import Outcome

Outputs = dict[str, Callable[["Outcome"], bytes]]


def container_for(arguments: argparse.Namespace, data: bytes) -> str:
    from ethos_cp.formats.registry import usual_container

    if arguments.separate_io_regions and (arguments.output_format == "tflite" or _wants_c(arguments)):
        raise InputError(
            "--separate-io-regions is for raw output, since TensorFlow Lite Micro keeps tensors in its arena: "
            "leave it out, or ask for no .tflite file and no C"
        )
    return arguments.output_format or ("raw" if arguments.separate_io_regions else usual_container(data))


def _wants_c(arguments: argparse.Namespace) -> bool:
    return bool(arguments.emit_c or arguments.c_name or arguments.c_section or arguments.self_test)


def planned_outputs(arguments: argparse.Namespace, target: Target, container: str) -> Outputs:
    from ethos_cp.formats.registry import CONTAINERS
    from ethos_cp.report.sheets import layers_csv, summary_csv

    stem = arguments.model.stem
    outputs: Outputs = {f"{stem}_vela{CONTAINERS[container].suffix}": lambda outcome: outcome.model}
    if _wants_c(arguments):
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
        for_micro = outcome.in_container("tflite")
        return c_header(name, for_micro.footprint, for_micro.compiled, alignment, outcome.self_test).encode()

    def source(outcome: Outcome) -> bytes:
        return c_source(name, f"{base}.h", outcome.in_container("tflite").model, section, outcome.self_test).encode()

    return {f"{base}.h": header, f"{base}.c": source}


def _tamed(name: str) -> str:
    """Safe inside a file name, and inside an #include."""
    return re.sub(r"[^\w .,+()-]", "_", name)
