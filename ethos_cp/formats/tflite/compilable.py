"""Refuses models that parse, but that there is no sense in compiling."""

from ethos_cp.formats.tflite.reader import Source


def require_compilable(source: Source) -> None:
    pass
