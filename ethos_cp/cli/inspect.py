"""`ethos-cp inspect`."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from ethos_cp.cli.flags import add_target_flags
from ethos_cp.cli.terminal import say
from ethos_cp.errors import about
from ethos_cp.hw.config import load_target
from ethos_cp.hw.target import Target

if TYPE_CHECKING:
    from ethos_cp.formats.format import CompiledFile


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("compiled", type=Path, metavar="COMPILED", help="a file made by ethos-cp or by Vela")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_target_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    from ethos_cp.formats.files import read_file
    from ethos_cp.formats.registry import read_compiled
    from ethos_cp.report.facts import Facts
    from ethos_cp.report.footprint import Footprint
    from ethos_cp.sim.registry import simulator_for

    data = read_file(arguments.compiled)
    with about(arguments.compiled):
        compiled = read_compiled(data)
        compiled.require_compiled()
        target, origin = _target(arguments, compiled)
        timing = simulator_for(compiled.image).time(compiled.image, target)
        facts = Facts(compiled.image, Footprint.of(compiled, target), timing, compiled.provenance, origin)
    say(json.dumps(facts.as_json(), indent=2) if arguments.json else str(facts))
    return 0


def _target(arguments: argparse.Namespace, compiled: CompiledFile) -> tuple[Target, str]:
    from ethos_cp.analysis.figures import target_of_file

    known, origin = target_of_file(compiled), "recorded" if compiled.is_ours else "assumed"
    if not (arguments.accelerator_config or arguments.system_config or arguments.memory_mode or arguments.config):
        return known, origin
    names = arguments.system_config or known.system_config, arguments.memory_mode or known.memory_mode
    return load_target(arguments.accelerator_config or known.npu.name, *names, arguments.config), "given"
