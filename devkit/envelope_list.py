"""The traits outside Vela's envelope that docs/hardware.md lists, with their evidence."""

import re
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from ethos_cp.ir.image import Image
from ethos_cp.sim.u55.envelope import traits_of, vela_envelope

PAGE = Path(__file__).parent.parent / "docs/hardware.md"


@cache
def listed_patterns() -> tuple[str, ...]:
    """Those in the first column of a row that has evidence in its second."""
    table = PAGE.read_text(encoding="utf-8").partition("| Trait | Outside evidence |")[2].partition("\n\n")[0]
    rows = re.findall(r"^\| (`.*`) \| \S.* \|$", table, re.MULTILINE)
    return tuple(pattern for row in rows for pattern in re.findall("`(.*?)`", row))


def unlisted_traits(image: Image, conservative: bool = False) -> set[str]:
    patterns = () if conservative else listed_patterns()
    return {t for t in traits_of(image) - vela_envelope() if not any(fnmatchcase(t, pattern) for pattern in patterns)}
