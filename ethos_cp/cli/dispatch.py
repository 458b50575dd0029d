"""Picks the command, runs it, and turns what it raises into a message and an exit status."""

import argparse
import difflib
import errno
import importlib
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from ethos_cp.cli import startup
from ethos_cp.cli.terminal import flush, tell
from ethos_cp.errors import EthosCpError, InputError
from ethos_cp.hw.target import Target
from ethos_cp.options import Options
from ethos_cp.version import VERSION

PROGRAM = "ethos-cp"

# Each has a module of its name here, with `add_arguments(parser)` and `run(arguments) -> int`. To keep `--help` quick,
# those modules import the compiler only inside functions.
COMMANDS = {
    "compile": "compile a quantised TFLite or TOSA model for an Ethos-U55, U65 or U85",
    "verify": "check on a simulator that a compiled file computes the same bits as its source",
    "inspect": "show the target, memory, cycles and commands of any compiled file",
    "explore": "find the curve of SRAM against cycles, from the smallest build to the fastest",
    "compare": "set CP-SAT, the greedy solver and other compilers' files side by side",
}
_DEFAULT_COMMAND = "compile"
_DEBUG_VARIABLE = "ETHOS_CP_DEBUG"

_FAILED = 1
_BAD_INPUT = 2
_INTERRUPTED = 130


def main(argv: Sequence[str | os.PathLike[str]] | None = None) -> int:
    """Runs one command line, given without the program's name, and returns its exit status."""
    words = [os.fspath(word) for word in (sys.argv[1:] if argv is None else argv)]
    if owns_process := argv is None:
        startup.collect_rarely()
    try:
        return _run(words, owns_process)
    except EthosCpError as error:
        tell(f"error: {error}")
        return _BAD_INPUT if isinstance(error, InputError) else _FAILED
    except KeyboardInterrupt:
        tell("interrupted")
        return _INTERRUPTED
    except Exception as error:
        if os.environ.get(_DEBUG_VARIABLE):
            raise
        tell(_explained(error))
        return _FAILED
    finally:
        if owns_process:
            startup.skip_last_collection()


def _explained(error: Exception) -> str:
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        return "error: this computer ran out of memory: free some or raise its limit, or try --solver greedy"
    if isinstance(error, ImportError):  # which is also how a library fails that finds no memory to load into
        return f"error: a library did not load ({error}): free some memory, or install ethos-cp again"
    return f"internal error: {error!r}. Please report this; {_DEBUG_VARIABLE}=1 shows where it happened"


def _run(words: list[str], owns_process: bool) -> int:
    is_named = bool(words) and words[0] in COMMANDS
    name = words[0] if is_named else _DEFAULT_COMMAND
    command = importlib.import_module(f"ethos_cp.cli.{name}")
    parser = _Parser(
        prog=f"{PROGRAM} {name}" if is_named else PROGRAM,
        description=f"{COMMANDS[name][0].upper()}{COMMANDS[name][1:]}." + ("" if is_named else _overview()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=VERSION)
    parser.set_defaults(owns_process=owns_process)
    command.add_arguments(parser)
    try:
        arguments, unknown = parser.parse_known_args(words[is_named:])
    except SystemExit as stop:  # argparse has printed the help or the version
        flush()
        return int(stop.code or 0)
    if unknown:
        parser.error(f"unrecognised argument {unknown[0]!r}{_suggestion(parser, unknown[0], words[0])}")
    return int(command.run(arguments))


def request_from(words: Sequence[str]) -> tuple[Target, Options]:
    """What these flags of `compile` ask for. Those that print or write something are accepted, and do nothing."""
    from ethos_cp.cli import compile, flags

    parser = _Parser(prog=PROGRAM, add_help=False)
    compile.add_arguments(parser)
    arguments = parser.parse_args(words)
    return flags.target_from(arguments), flags.options_from(arguments)


def _overview() -> str:
    rows = "".join(f"\n  {name:<10}{purpose}" for name, purpose in COMMANDS.items())
    return f"\n\ncommands, each with its own --help ({_DEFAULT_COMMAND} may be left out):{rows}"


def _suggestion(parser: argparse.ArgumentParser, unknown: str, first_word: str) -> str:
    if unknown.startswith("-"):
        nearest = difflib.get_close_matches(unknown.partition("=")[0], parser._option_string_actions, n=1)
    else:
        nearest = difflib.get_close_matches(first_word, COMMANDS.keys() - {first_word}, n=1, cutoff=0.7)
    return f"; the nearest is {nearest[0]}" if nearest else ""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")
