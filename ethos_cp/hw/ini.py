"""Reads the sections of a Vela `.ini` file, however an editor saved it. Every entry remembers its line."""

import re
from dataclasses import dataclass
from pathlib import Path

import chardet

from ethos_cp.errors import InputError

MAX_FILE_BYTES = 1 << 20

# Text in any other code page can stand only in comments, where its meaning does not matter.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be", "cp1252")
_PADDING = "\ufeff\u200b\x1a"  # marks left by joining files, pasting from the web, and DOS editors


@dataclass(frozen=True)
class Entry:
    key: str
    value: str
    where: str  # file and line


@dataclass(frozen=True)
class Section:
    title: str
    where: str
    entries: tuple[Entry, ...]


def read_sections(path: Path) -> list[Section]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the configuration file {path}: {error.strerror}") from error
    sample = data.rstrip(b"\x1a")  # the end mark of DOS would make a short file look binary
    encoding = chardet.detect(sample, max_bytes=MAX_FILE_BYTES, include_encodings=_ENCODINGS)["encoding"]
    if len(data) > MAX_FILE_BYTES or encoding is None or "\0" in (text := data.decode(encoding, errors="replace")):
        raise InputError(f"{path} is not a configuration file: give --config a text file in Vela's .ini format")
    return parse_sections(text, str(path))


def parse_sections(text: str, origin: str) -> list[Section]:
    """configparser would do, but it forgets line numbers, and takes an indented key for part of the value above."""
    headers: list[tuple[str, str]] = []
    bodies: list[list[Entry]] = []
    for number, raw in enumerate(re.split(r"\r\n?|\n", text), 1):
        where = f"{origin}, line {number}"
        line = re.split("[;#]", raw, maxsplit=1)[0].translate(dict.fromkeys(map(ord, _PADDING))).strip()
        if not line:
            continue
        key, *value = re.split("[=:]", line, maxsplit=1)
        if line[0] == "[" and line[-1] == "]":
            headers.append((line[1:-1].strip(), where))
            bodies.append([])
        elif value and bodies:
            bodies[-1].append(Entry(key.strip(), value[0].strip().strip("\"'"), where))
        else:
            expected = "key=value or a [section]" if bodies else "[System_Config.NAME] or [Memory_Mode.NAME]"
            raise InputError(f"{where}: expected {expected}, but found {line[:60]!r}")
    return [Section(title, where, tuple(body)) for (title, where), body in zip(headers, bodies, strict=True)]
