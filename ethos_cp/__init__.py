"""Compile quantised TFLite models for Arm Ethos-U NPUs. docs/python.md describes the names here, which are the API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ethos_cp.errors import BudgetError, EthosCpError, InputError, InternalError, UnmetRequestError
from ethos_cp.options import Options
from ethos_cp.version import VERSION as __version__

if TYPE_CHECKING:
    from ethos_cp.hw.config import load_target
    from ethos_cp.hw.target import Target
    from ethos_cp.pipeline import Compilation, compile

# Imported on first use, so that `ethos-cp --help` need not wait for NumPy.
_MODULES = {
    "Compilation": "pipeline",
    "Target": "hw.target",
    "compile": "pipeline",
    "load_target": "hw.config",
}

__all__ = [
    "BudgetError",
    "Compilation",
    "EthosCpError",
    "InputError",
    "InternalError",
    "Options",
    "Target",
    "UnmetRequestError",
    "__version__",
    "compile",
    "load_target",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
