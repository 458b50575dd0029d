"""Reads the sections of a Vela `.ini` file, however an editor saved it. Every entry remembers its line."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path

from ethos_cp.errors import InputError

MAX_FILE_BYTES = 1 << 20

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
    entries: list[Entry] = field(default_factory=list)


def read_sections(path: Path) -> list[Section]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the configuration file {path}: {error.strerror}") from error
    if len(data) > MAX_FILE_BYTES or "\0" in (text := _decoded(data)):
        raise InputError(f"{path} is not a configuration file: give --config a text file in Vela's .ini format")
    return parse_sections(text, str(path))


def parse_sections(text: str, origin: str) -> list[Section]:
    """configparser would do, but it forgets line numbers, and takes an indented key for part of the value above."""
    sections: list[Section] = []
    for number, raw in enumerate(re.split(r"\r\n?|\n", text), 1):
        where = f"{origin}, line {number}"
        line = re.split("[;#]", raw, maxsplit=1)[0].translate(dict.fromkeys(map(ord, _PADDING))).strip()
        if not line:
            continue
        key, *value = re.split("[=:]", line, maxsplit=1)
        if line[0] == "[" and line[-1] == "]":
            sections.append(Section(line[1:-1].strip(), where))
        elif value and sections:
            sections[-1].entries.append(Entry(key.strip(), value[0].strip().strip("\"'"), where))
        else:
            expected = "key=value or a [section]" if sections else "[System_Config.NAME] or [Memory_Mode.NAME]"
            raise InputError(f"{where}: expected {expected}, but found {line[:60]!r}")
    return sections


def _decoded(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))  # tells UTF-8, 16 and 32 apart, with or without a mark
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")
