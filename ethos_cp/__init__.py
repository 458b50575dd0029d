"""Compiles quantised TFLite and TOSA models for Arm Ethos-U NPUs. The names here are the API: see docs/python.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ethos_cp.errors import BudgetError, EthosCpError, InputError, InternalError, UnmetRequestError
from ethos_cp.options import Options
from ethos_cp.version import VERSION as __version__

if TYPE_CHECKING:
    from ethos_cp.analysis.compare import Comparison, compare
    from ethos_cp.analysis.compilation import Compilation
    from ethos_cp.analysis.explore import Front, explore
    from ethos_cp.analysis.results import read_results
    from ethos_cp.analysis.sweep import sweep
    from ethos_cp.analysis.tables import Tables, read_tables
    from ethos_cp.api import compile, rebuild
    from ethos_cp.hw.config import load_target
    from ethos_cp.hw.target import Target

# Imported on first use, so that `ethos-cp --help` need not wait for NumPy.
_MODULES = {
    "Comparison": "analysis.compare",
    "Compilation": "analysis.compilation",
    "Front": "analysis.explore",
    "Tables": "analysis.tables",
    "Target": "hw.target",
    "compare": "analysis.compare",
    "compile": "api",
    "explore": "analysis.explore",
    "load_target": "hw.config",
    "read_results": "analysis.results",
    "read_tables": "analysis.tables",
    "rebuild": "api",
    "sweep": "analysis.sweep",
}

__all__ = [
    "BudgetError",
    "Comparison",
    "Compilation",
    "EthosCpError",
    "Front",
    "InputError",
    "InternalError",
    "Options",
    "Tables",
    "Target",
    "UnmetRequestError",
    "__version__",
    "compare",
    "compile",
    "explore",
    "load_target",
    "read_results",
    "read_tables",
    "rebuild",
    "sweep",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
