"""`ethos-cp explore`."""

from __future__ import annotations

import argparse
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ethos_cp.cli import flags
from ethos_cp.cli.files import require_writable, write_files
from ethos_cp.cli.rivals import add_rival_flags, read_rivals
from ethos_cp.cli.terminal import say, status_line
from ethos_cp.errors import about
from ethos_cp.hw.config_values import parse_count
from ethos_cp.hw.target import Target

if TYPE_CHECKING:
    from ethos_cp.analysis.figures import Row

_TITLE_CHARACTERS = 48


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a quantised .tflite or .tosa file")
    add("--points", type=flags.checked(partial(parse_count, least=2)), metavar="N", help="most to find (default: 8)")
    flags.add_output_dir_flag(add)
    flags.add_target_flags(parser)
    flags.add_goal_flags(parser, one_goal=False)
    add_rival_flags(parser, "also plot Vela's default build, its Size build and four budgets between")
    flags.add_search_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    from ethos_cp.analysis.compare import rival_tables
    from ethos_cp.analysis.explore import explore
    from ethos_cp.formats.files import read_file
    from ethos_cp.formats.registry import read_source
    from ethos_cp.pipeline.curve import DEFAULT_POINTS
    from ethos_cp.report.charts import front_chart
    from ethos_cp.report.tradeoffs import front_text, results_csv

    target, options, stem = flags.target_from(arguments), flags.options_from(arguments), arguments.model.stem
    names = f"{stem}_front.csv", f"{stem}_front.svg"
    require_writable(arguments.output_dir, names)
    source, rivals = read_file(arguments.model), read_rivals(arguments)
    with status_line() as show:
        with about(arguments.model):
            graph = read_source(source).graph
        others = {name: rival_tables(name, file, graph, target).rows("summary") for name, file in rivals.items()}
        with about(arguments.model):
            front = explore(source, target, options, arguments.points or DEFAULT_POINTS, lambda now: show(now.stage))
        if arguments.vela:
            show("Running Vela")
            others["Vela"] = _vela_points(source, target, arguments.config)
    chart = front_chart(f"{stem[:_TITLE_CHARACTERS]} on {target.npu.name}", front, others)
    write_files(arguments.output_dir, dict(zip(names, (results_csv(front.points), chart.encode()), strict=True)))
    say("\n".join([front_text(front, others), "", *(f"Wrote {arguments.output_dir / name}" for name in names)]))
    return 0


def _vela_points(source: bytes, target: Target, config_files: list[str]) -> list[Row]:
    from ethos_cp.analysis.figures import file_figures
    from ethos_cp.analysis.vela import build_with_vela, spread_of_builds

    builds = spread_of_builds(
        target, lambda asked: file_figures(build_with_vela(source, target, asked, config_files), target)
    )
    distinct = {(build["sram_bytes"], build["cycles"]): build for build in builds}
    return [distinct[key] for key in sorted(distinct)]
