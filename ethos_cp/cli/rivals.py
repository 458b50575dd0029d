"""The other compilers' files that `explore` and `compare` set beside ours."""

import argparse
from pathlib import Path


def add_rival_flags(parser: argparse.ArgumentParser, vela_help: str) -> None:
    add = parser.add_argument_group("other compilers").add_argument
    files = "files compiled from MODEL for the same NPU"
    add("--against", type=Path, nargs="+", action="extend", default=[], metavar="FILE", help=files)
    add("--vela", action="store_true", help=vela_help)


def read_rivals(arguments: argparse.Namespace) -> dict[str, bytes]:
    """Each is named by its file, or by its whole path if the file's name is taken."""
    from ethos_cp.analysis.compare import SOLVERS
    from ethos_cp.analysis.vela import vela_command
    from ethos_cp.formats.files import read_file

    if arguments.vela:
        vela_command()  # says that it is missing before any long work
    paths = list(dict.fromkeys(arguments.against))
    taken = [*SOLVERS, "vela", *(path.name for path in paths)]
    return {path.name if taken.count(path.name) == 1 else str(path.absolute()): read_file(path) for path in paths}
