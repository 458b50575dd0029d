"""TensorFlow Lite Micro's arithmetic, for the operators where LiteRT's differs."""

from typing import Any


def imitate(op: Any, cpu: Any) -> Any:
    return None
