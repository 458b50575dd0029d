"""Results go to standard output. Notes, errors and progress go to standard error."""

import errno
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from ethos_cp.errors import InputError
from ethos_cp.report.text import printable


def say(text: str) -> None:
    _say(f"{text}\n")


def flush() -> None:
    """For what argparse has printed."""
    _say("")


def tell(text: str) -> None:
    with suppress(OSError):  # there is nowhere left to complain
        _write(sys.stderr, f"ethos-cp: {text}\n")


@contextmanager
def status_line() -> Iterator[Callable[[str], None]]:
    """A line that each call rewrites, and that is gone afterwards. It shows only on a terminal."""
    width = shutil.get_terminal_size().columns - 1

    def show(text: str) -> None:
        if sys.stderr and sys.stderr.isatty():
            with suppress(OSError):
                print(f"\r{printable(text)[:width]:<{width}}\r", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        show("")


def _say(text: str) -> None:
    try:
        _write(sys.stdout, text)
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EBADF):  # nobody is reading, as once `| head` has seen enough
            raise InputError(f"cannot write to standard output: {error.strerror}; send it somewhere else") from None


def _write(stream: TextIO | None, text: str) -> None:
    if stream is None:  # it was closed before Python started
        return
    encoding = stream.encoding or "utf-8"
    safe = "\n".join(map(printable, text.split("\n"))).encode(encoding, "backslashreplace").decode(encoding)
    try:
        print(safe, end="", file=stream, flush=True)
    except OSError:
        with open(os.devnull, "w") as nowhere:  # or Python would try the buffered text again as it exits
            os.dup2(nowhere.fileno(), stream.fileno())
        raise
