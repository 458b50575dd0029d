"""Lowering: from the operators of a graph to the kernels of a program."""

from ethos_cp.lower.assembly import lower
from ethos_cp.lower.catalogue import Translator
from ethos_cp.lower.page import supported_operators_page

__all__ = ["Translator", "lower", "supported_operators_page"]
