"""`ethos-cp compare`."""

import argparse
from pathlib import Path

from ethos_cp.cli import flags
from ethos_cp.cli.files import require_writable, write_files
from ethos_cp.cli.rivals import add_rival_flags, read_rivals
from ethos_cp.cli.terminal import say, status_line
from ethos_cp.errors import about


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a quantised .tflite or .tosa file")
    flags.add_output_dir_flag(parser.add_argument)
    flags.add_target_flags(parser)
    flags.add_goal_flags(parser)
    add_rival_flags(parser, "also build with Vela, for the same target, goal and budget")
    flags.add_search_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    from ethos_cp.analysis.compare import compare
    from ethos_cp.analysis.vela import build_with_vela
    from ethos_cp.formats.files import read_file
    from ethos_cp.formats.registry import read_source
    from ethos_cp.pipeline.compiler import prepared
    from ethos_cp.report.tradeoffs import comparison_text, results_csv

    target, options = flags.target_from(arguments), flags.options_from(arguments)
    name = f"{arguments.model.stem}_compare.csv"
    require_writable(arguments.output_dir, [name])
    source, rivals = read_file(arguments.model), read_rivals(arguments)
    with about(arguments.model):
        prepared(read_source(source), options)
    with status_line() as show:
        if arguments.vela:
            show("Running Vela")
            rivals["vela"] = build_with_vela(source, target, options, arguments.config)
        comparison = compare(source, target, options, rivals, lambda now: show(now.stage))
    write_files(arguments.output_dir, {name: results_csv(comparison.builds)})
    say(f"{comparison_text(comparison, target)}\n\nWrote {arguments.output_dir / name}")
    return 0
