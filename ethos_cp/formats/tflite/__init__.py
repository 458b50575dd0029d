"""TensorFlow Lite files. Given any bytes, each reader returns a result or raises `InputError`."""

from ethos_cp.formats.tflite.compilable import require_compilable
from ethos_cp.formats.tflite.compiled import read_image, read_provenance, require_compiled
from ethos_cp.formats.tflite.container import read_file
from ethos_cp.formats.tflite.reader import Source, read
from ethos_cp.formats.tflite.writer import write, write_graph

__all__ = [
    "Source",
    "read",
    "read_file",
    "read_image",
    "read_provenance",
    "require_compilable",
    "require_compiled",
    "write",
    "write_graph",
]
