"""Names, sizes and numbers as people type them, in a file or on the command line."""

import difflib
import math
import re
from collections.abc import Iterable
from fractions import Fraction

from ethos_cp.errors import InputError

_UNIT_BYTES = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}
_SIZE = re.compile(r"(?:(?P<hex>0x[0-9a-f]{1,16})|(?P<number>\d{1,20}(?:\.\d{1,20})?) *(?:(?P<unit>[kmg])i?)?b?)")
_UNITS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "\N{MICRO SIGN}s": 10**6}
_TIME = re.compile(rf"(?P<number>\d{{1,20}}|\d{{0,20}}\.\d{{1,20}}) *(?P<unit>{'|'.join(_UNITS_PER_SECOND)})")
_MAX_NAMES_LISTED = 12


def choose(word: str, names: Iterable[str], what: str) -> str:
    """The name that `word` spells, in any letter case."""
    spellings = {name.casefold(): name for name in names}
    if word.casefold() in spellings:
        return spellings[word.casefold()]
    shown = word[:80]
    nearest = difflib.get_close_matches(shown.casefold(), spellings, n=1, cutoff=0)
    hint = f"; the nearest is {spellings[nearest[0]]}" if nearest else ""
    if 1 < len(spellings) <= _MAX_NAMES_LISTED:
        hint += f" (choose from {', '.join(spellings.values())})"
    raise InputError(f"unknown {what} {shown!r}{hint}")


def parse_size(text: str) -> int:
    """Bytes. K, M and G are powers of 1024, as in a linker script."""
    match = _SIZE.fullmatch(text.strip().lower().replace("_", ""))
    if match and match["hex"]:
        return int(match["hex"], 16)
    if match and (match["unit"] or "." not in match["number"]):
        return int(Fraction(match["number"]) * _UNIT_BYTES[match["unit"] or ""])
    raise InputError(f"{text[:80]!r} is not a size: give bytes as 40000, 0x9c40, 64K or 1.5M")


def parse_number(text: str, least: float, most: float = math.inf) -> float:
    try:
        number = float(int(text, 16) if text.lower().startswith("0x") else text)
    except (ValueError, OverflowError):
        number = math.nan
    if not (least <= number <= most and math.isfinite(number)):
        bounds = f"of {least:g} or more" if most == math.inf else f"from {least:g} to {most:g}"
        raise InputError(f"{text[:80]!r} is not a number {bounds}")
    return number


def parse_count(text: str, least: int = 0, most: float = math.inf) -> int:
    number = parse_number(text, least, most)
    if not number.is_integer():
        raise InputError(f"{text[:80]!r} is not a whole number")
    return int(number)


def parse_seconds(text: str) -> Fraction | None:
    """None if the text has no unit of time."""
    match = _TIME.fullmatch(text.strip().lower())
    return Fraction(match["number"]) / _UNITS_PER_SECOND[match["unit"]] if match else None
