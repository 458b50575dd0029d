"""Dialects give the operators of a file format their typed meaning. They are the first stage of a compile."""

from collections.abc import Callable
from typing import NamedTuple

from ethos_cp.dialects import tflite, tosa
from ethos_cp.ir.graph import Graph


class Dialect(NamedTuple):
    resolve: Callable[[Graph], Graph]
    has_cpu: bool  # whose kernels run what the NPU cannot


DIALECTS = {"tflite": Dialect(tflite.resolve, has_cpu=True), "tosa": Dialect(tosa.resolve, has_cpu=False)}
