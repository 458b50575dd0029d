"""Lowering: from the operators of a graph to the kernels of a program."""

from ethos_cp.lower.driver import lower
from ethos_cp.lower.page import supported_operators_page
from ethos_cp.lower.translator import Translator

__all__ = ["Translator", "lower", "supported_operators_page"]
