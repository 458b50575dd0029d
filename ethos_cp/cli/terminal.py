"""Results go to standard output. Notes, errors and progress go to standard error."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

from ethos_cp.report.text import printable


def say(text: str) -> None:
    _write(sys.stdout, text)


def tell(text: str) -> None:
    _write(sys.stderr, f"ethos-cp: {text}")


@contextmanager
def status_line() -> Iterator[Callable[[str], None]]:
    """A line that each call rewrites, and that is gone afterwards. It shows only on a terminal."""
    width = shutil.get_terminal_size().columns - 1

    def show(text: str) -> None:
        if sys.stderr.isatty():
            print(f"\r{printable(text)[:width]:<{width}}\r", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        show("")


def _write(stream: TextIO, text: str) -> None:
    encoding = stream.encoding or "utf-8"
    safe = "\n".join(map(printable, text.split("\n"))).encode(encoding, "backslashreplace").decode(encoding)
    try:
        print(safe, file=stream, flush=True)
    except BrokenPipeError:  # `| head` has seen enough, which is no reason to fail or to stop
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
