"""Everything that ethos-cp raises on purpose. Each message names the cause and the remedy."""

from collections.abc import Iterator
from contextlib import contextmanager


class EthosCpError(Exception):
    """The base of all our errors."""


class InputError(EthosCpError):
    """A file or an option is wrong. The command line exits with 2."""


class UnmetRequestError(EthosCpError):
    """The input is sound, but no plan gives what was asked. The command line exits with 1."""


class BudgetError(UnmetRequestError):
    """No plan fits the SRAM budget; `least_bytes` is the smallest budget that one does fit."""

    def __init__(self, message: str, least_bytes: int) -> None:
        super().__init__(message, least_bytes)  # both in args, so that the error survives pickling
        self.least_bytes = least_bytes

    def __str__(self) -> str:
        return str(self.args[0])


class InternalError(EthosCpError):
    """One of our own checks rejected our own result, so nothing was produced. The command line exits with 1."""


@contextmanager
def about(where: object) -> Iterator[None]:
    """Names the file or the line in any complaint about its contents."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
