"""Classifies commands by their traits, and knows which of those Vela's streams have: its envelope.

A trait is a line such as `types: conv from int8 to int8`. `python -m tools.envelope` writes the list of Vela's.
"""

from functools import cache
from importlib.resources import files

from ethos_cp.ir.image import Image
from ethos_cp.sim.u55.envelope.streams import classify

__all__ = ["classify", "traits_of", "vela_envelope"]


def traits_of(image: Image) -> set[str]:
    return {trait for _, traits in classify(image) for trait in traits}


@cache
def vela_envelope() -> frozenset[str]:
    return frozenset(files(__name__).joinpath("vela.txt").read_text(encoding="utf-8").splitlines())
