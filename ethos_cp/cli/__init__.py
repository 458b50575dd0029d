"""The command line: the only code that prints, or chooses an exit status."""

from ethos_cp.cli.dispatch import main

__all__ = ["main"]
