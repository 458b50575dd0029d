"""`ethos-cp compile`, the default command."""

from __future__ import annotations

import argparse
import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ethos_cp.cli import flags, startup, vela_flags
from ethos_cp.cli.files import require_writable, write_files
from ethos_cp.cli.outputs import container_for, planned_outputs
from ethos_cp.cli.terminal import say, status_line, tell
from ethos_cp.errors import BudgetError, InputError, about
from ethos_cp.hw.config import Catalogue, load_target
from ethos_cp.hw.config_arm import ARM_FILE
from ethos_cp.hw.target import Target
from ethos_cp.options import Options
from ethos_cp.version import VERSION

if TYPE_CHECKING:
    from ethos_cp.analysis.compilation import Compilation
    from ethos_cp.plan.solution import Progress

_SUPPORTED_OPERATORS_FILE = "SUPPORTED_OPS.md"
_OVER_BUDGET = "Warning: SRAM target for arena memory area exceeded."  # Vela's words, which other tools look for

# Each key of report.dumps.DUMPS, its help, and its flags.
_DUMP_FLAGS = {
    "config": ("the memories and every option", "--verbose-config"),
    "graph": ("the source graph and the lowered kernels", "--verbose-graph", "--verbose-operators"),
    "quantisation": ("scales and zero points", "--verbose-quantization"),
    "schedule": ("how each layer runs", "--verbose-schedule", "--verbose-packing"),
    "allocation": (
        "where each buffer is",
        "--verbose-allocation",
        "--verbose-tensor-format",
        "--verbose-tensor-purpose",
    ),
    "weights": ("the weights' size before and after encoding", "--verbose-weights"),
    "commands": ("a line for each command", "--verbose-high-level-command-stream"),
    "registers": ("each command with its registers", "--verbose-register-command-stream"),
    "performance": ("cycles and memory for each layer, also as a CSV file", "--verbose-performance"),
    "traffic": ("cycles and traffic for each memory", "--verbose-cycle-estimate"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL [--accelerator-config NPU] [--optimise Size] [--arena-cache-size SIZE] [flags]"
    parser.epilog = "Vela's other flags are accepted with a note, or refused by name if they would change the output."
    parser.add_argument("model", type=Path, nargs="?", metavar="MODEL", help="a quantised .tflite or .tosa file")
    flags.add_target_flags(parser)
    flags.add_goal_flags(parser)
    _add_output_flags(parser)
    flags.add_search_flags(parser)
    _add_detail_flags(parser)
    _add_listing_flags(parser)
    vela_flags.add_vela_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    if _list_something(arguments):
        return 0
    if arguments.model is None:
        raise InputError("give a model to compile, as in `ethos-cp model.tflite` (see ethos-cp --help)")
    if arguments.verbose_all:
        arguments.dumps, arguments.verbose_progress = [*arguments.dumps, *_DUMP_FLAGS], True
    target, options = flags.target_from(arguments), flags.options_from(arguments)
    data = _read_model(arguments)
    container = container_for(arguments, data)
    outputs = planned_outputs(arguments, target, container)
    require_writable(arguments.output_dir, outputs)
    if arguments.owns_process and options.solver == "cpsat" and not arguments.plan:
        startup.load_solver_without_pandas()

    from ethos_cp.report.dumps import DUMPS
    from ethos_cp.report.outcome import Outcome
    from ethos_cp.report.self_test import SelfTest
    from ethos_cp.report.summary import summary

    build = _rebuild if arguments.plan else _compile
    outcome = Outcome.of(arguments.model.stem, build(arguments, data, target, options), container)
    if arguments.self_test:
        from ethos_cp.verify.verdict import as_compiled

        with about(arguments.model):
            outcome = replace(
                outcome, self_test=SelfTest.of(as_compiled(data, outcome.compilation.model), outcome.compilation.graph)
            )
    extras = [dump(outcome) for name, dump in DUMPS.items() if name in arguments.dumps]
    if arguments.show_minimum_possible_allocation:
        extras.append(_least_allocation(arguments, data, outcome.compilation))
    write_files(arguments.output_dir, {name: make(outcome) for name, make in outputs.items()})
    written = "\n".join(f"Wrote {arguments.output_dir / name}" for name in outputs)
    say("\n\n".join([*extras, summary(outcome, every_cpu_operator=arguments.show_cpu_operations), written]))
    return 0


def _add_output_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("output").add_argument
    flags.add_output_dir_flag(add)
    add("--output-format", **flags.one_of(("tflite", "raw")), help="raw is a NumPy archive, the default for TOSA")
    add("--emit-c", action="store_true", help="also write a C header and source with the model and its sizes")
    add("--c-name", type=flags.checked(_c_name), metavar="NAME", help="--emit-c, with this prefix on C names")
    add(
        "--c-section",
        type=flags.checked(_c_section),
        metavar="NAME",
        help="--emit-c, with the array in this linker section",
    )
    add("--self-test", action="store_true", help="--emit-c, with a test that says pass or fail on the board")
    add("--report", action="store_true", help="also write an HTML page that shows memory, time and the search")
    add("--memory-map", action="store_true", help="also write the report's map of SRAM as an SVG file")
    add("--plan", type=Path, metavar="FILE", help="build the same model again from its _plan.json, without solving")


def _add_detail_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("details to print").add_argument

    def dump(name: str, purpose: str, *spellings: str) -> None:
        add(*spellings, dest="dumps", action="append_const", const=name, default=[], help=purpose)

    add("--show-cpu-operations", action="store_true", help="every CPU operator and its reason, not only the first ten")
    dump("edges", "the inputs and outputs of the model and of each NPU segment", "--show-subgraph-io-summary")
    add("--show-minimum-possible-allocation", action="store_true", help="the SRAM that --optimise Size needs")
    dump("timing", "the time that each stage took", "--timing")
    for name, row in _DUMP_FLAGS.items():
        dump(name, *row)
    add("--verbose-progress", action="store_true", help="a line for each step of the search")
    add("--verbose-all", action="store_true", help="all that the --verbose flags print")


def _add_listing_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("instead of compiling").add_argument
    add("--list-config-files", action="store_true", help="list the built-in configuration files")
    add("--list-configs", metavar="FILE", help="list the sections of a configuration file")
    add("--supported-ops-report", action="store_true", help=f"write {_SUPPORTED_OPERATORS_FILE} here")
    add("--api-version", action="version", version=VERSION, help=argparse.SUPPRESS)


def _c_name(text: str) -> str:
    if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", text):
        raise InputError(f"{text!r} is not a C identifier: use letters, digits and underscores")
    return text


def _c_section(text: str) -> str:
    """The C compiler hands it to the assembler as it is."""
    if not re.fullmatch(r"[\w.$,]+", text, re.ASCII):
        raise InputError(f"{text!r} is not a section name: use letters, digits, dots and underscores")
    return text


def _list_something(arguments: argparse.Namespace) -> bool:
    if arguments.list_config_files:
        say(f"Available config files:\n{ARM_FILE}")
    elif arguments.list_configs is not None:
        listed = Catalogue([arguments.list_configs]).listed
        titles = [f"   {part}.{name}" for part, names in listed.items() for name in names]
        say("\n".join([f"Configurations defined in {arguments.list_configs}:", *titles]))
    elif arguments.supported_ops_report:
        from ethos_cp.lower import supported_operators_page
        from ethos_cp.npu.registry import backend_for

        backends = (backend_for(load_target(npu), Options()) for npu in ("ethos-u55-256", "ethos-u85-256"))
        page = supported_operators_page(*(backend.capabilities for backend in backends))
        write_files(Path(), {_SUPPORTED_OPERATORS_FILE: page.encode()})
        say(f"Wrote {_SUPPORTED_OPERATORS_FILE}")
    else:
        return False
    return True


def _read_model(arguments: argparse.Namespace) -> bytes:
    from ethos_cp.formats.files import read_file
    from ethos_cp.formats.registry import read_source

    data = read_file(arguments.model)
    if vela_flags.idle_flags_in(arguments):
        with about(arguments.model):
            notes = vela_flags.notes_on_idle_flags(arguments, read_source(data).graph)
        for note in notes:
            tell(f"note: {note}")
    return data


def _compile(arguments: argparse.Namespace, data: bytes, target: Target, options: Options) -> Compilation:
    from ethos_cp.api import compile

    with status_line() as show, about(arguments.model):
        report = tell if arguments.verbose_progress else show
        try:
            return compile(data, target, options, lambda progress: report(_described(progress)))
        except BudgetError:
            say(_OVER_BUDGET)
            raise


def _rebuild(arguments: argparse.Namespace, data: bytes, target: Target, options: Options) -> Compilation:
    from ethos_cp.api import rebuild
    from ethos_cp.formats.files import contents
    from ethos_cp.pipeline.rebuild import CHANGED

    plan = contents(arguments.plan)
    with about(arguments.plan):
        rebuilt = rebuild(data, plan, target, options)
    for note in rebuilt.notes:
        if note.startswith(CHANGED):
            tell(f"warning: {note}")
    return rebuilt


def _least_allocation(arguments: argparse.Namespace, data: bytes, built: Compilation) -> str:
    from ethos_cp.report.facts import row

    options = replace(built.options, optimise="Size", max_cycles=None, max_flash=None)
    least = built if options == built.options else _compile(arguments, data, built.target, options)
    return row("Minimum possible allocation", f"{least.image.arena_bytes:,}", "bytes of arena")


def _described(progress: Progress) -> str:
    figures = (("best plan", progress.best_cycles), ("bound", progress.bound_cycles))
    return ", ".join([progress.stage, *(f"{name} {cycles:,} cycles" for name, cycles in figures if cycles is not None)])
