"""TensorFlow Lite files. Given any bytes, each reader returns a result or raises `InputError`."""

from ethos_cp.formats.tflite.compilable import require_compilable
from ethos_cp.formats.tflite.compiled import read_image, require_compiled
from ethos_cp.formats.tflite.reader import TfliteFile, read
from ethos_cp.formats.tflite.writer import write, write_graph

__all__ = [
    "TfliteFile",
    "read",
    "read_image",
    "require_compilable",
    "require_compiled",
    "write",
    "write_graph",
]
