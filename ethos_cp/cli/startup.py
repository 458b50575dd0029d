"""Saves time in ways that only the owner of a process may: a program that calls `main` itself gets none of them."""

import gc
import sys
from importlib import import_module
from types import ModuleType

_OBJECTS_BETWEEN_COLLECTIONS = 500_000  # a compile makes millions, and few are garbage in a cycle


def collect_rarely() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)


def skip_last_collection() -> None:
    gc.freeze()


def load_solver_without_pandas() -> None:
    """OR-Tools imports pandas for methods that we never call, and that takes as long as a small compile."""
    if "pandas" in sys.modules:
        return
    stand_in = sys.modules["pandas"] = ModuleType("pandas")
    vars(stand_in).update({name: type(name, (), {}) for name in ("Index", "Series")})
    try:
        import_module("ethos_cp.plan.cpsat.engine")
    finally:
        del sys.modules["pandas"]
