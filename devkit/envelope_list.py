"""The traits outside Vela's envelope that docs/internals/hardware.md lists, with their evidence."""

import re
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from ethos_cp.ir.image import Image
from ethos_cp.sim.registry import simulator_for

PAGE = Path(__file__).parent.parent / "docs/internals/hardware.md"
HEADINGS = {
    "ethos_cp.sim.u55": "| Trait | Outside evidence |",
    "ethos_cp.sim.u85": "| Trait on U85 | Outside evidence |",
}


@cache
def listed_patterns(package: str) -> tuple[str, ...]:
    """Those in the first column of a row that has evidence in its second."""
    table = PAGE.read_text(encoding="utf-8").partition(HEADINGS[package])[2].partition("\n\n")[0]
    rows = re.findall(r"^\| (`.*`) \| \S.* \|$", table, re.MULTILINE)
    return tuple(pattern for row in rows for pattern in re.findall("`(.*?)`", row))


def unlisted_traits(image: Image, conservative: bool = False) -> set[str]:
    simulator = simulator_for(image)
    patterns = () if conservative else listed_patterns(simulator.family.package)
    outside = set().union(*simulator.outside_envelope(image))
    return {trait for trait in outside if not any(fnmatchcase(trait, pattern) for pattern in patterns)}
