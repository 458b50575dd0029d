"""`ethos-cp verify`."""

from __future__ import annotations

import argparse
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import TYPE_CHECKING

from ethos_cp.cli.flags import checked
from ethos_cp.cli.terminal import say, status_line, tell
from ethos_cp.errors import InputError, about
from ethos_cp.hw.config_values import parse_count

if TYPE_CHECKING:
    from ethos_cp.ir.graph import Array


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=Path, metavar="SOURCE", help="the model that was compiled")
    add("compiled", type=Path, metavar="COMPILED", help="a file made from it, by ethos-cp or by Vela")
    add(
        "--inputs",
        "--input",
        type=Path,
        nargs="+",
        action="extend",
        metavar="FILE.npy",
        help="one array for each model input, in place of seeded ones; an extra first axis gives several runs",
    )
    add("--runs", type=checked(partial(parse_count, least=1)), metavar="N", help="seeded inputs to run (default: 5)")
    add("--seed", type=checked(parse_count), default=0, metavar="N", help="of those inputs (default: 0)")


def run(arguments: argparse.Namespace) -> int:
    from ethos_cp.formats.files import read_file
    from ethos_cp.formats.registry import read_compiled, read_source
    from ethos_cp.verify import verify
    from ethos_cp.verify.reference import DEFAULT_RUNS

    source, compiled = read_file(arguments.source), read_file(arguments.compiled)
    with about(arguments.source):
        read_source(source).require_compilable()
    with about(arguments.compiled):
        read_compiled(compiled).require_compiled()
    inputs = arguments.inputs and [_load_array(path) for path in arguments.inputs]
    with status_line() as show:
        show("Running the reference and the simulator")
        verdict = verify(source, compiled, inputs, arguments.runs or DEFAULT_RUNS, arguments.seed)
    for warning in verdict.warnings:
        tell(f"warning: {warning}")
    say(str(verdict))
    return 0 if verdict.ok else 1


def _load_array(path: Path) -> Array:
    import numpy as np

    try:
        return np.array(np.lib.format.open_memmap(path, mode="r"))  # a map cannot claim more than the file holds
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, EOFError, OverflowError, SyntaxError, TokenError):
        raise InputError(f"{path} is not a whole .npy file of numbers: save each input with numpy.save") from None
