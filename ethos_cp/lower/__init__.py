"""Lowering: from the operators of a graph to the kernels of a program."""

from ethos_cp.lower.assembly import lower
from ethos_cp.lower.catalogue import objection

__all__ = ["lower", "objection"]
