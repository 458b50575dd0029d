"""Lowers a graph by itself, as a compile for an Ethos-U55 would."""

from ethos_cp.dialects.tflite import resolve, resolved
from ethos_cp.lower import Translator, lower
from ethos_cp.npu.u55.capabilities import CAPABILITIES
from ethos_cp.options import Options


def lowered(graph, **options):
    return lower(resolve(graph), Translator(CAPABILITIES, Options(**options)))


def objection(op, options):
    """Why this operator must stay on the CPU, or None if the NPU can run it."""
    verdict = Translator(CAPABILITIES, options).verdict(op if op.typed else resolved(op))
    return verdict if isinstance(verdict, str) else None
