"""A TOSA file's tables as dictionaries. Tables may share their children, so the work of reading is bounded."""

import struct
from typing import Any

from flatbuffers import number_types
from flatbuffers.table import Table

from ethos_cp.errors import InputError
from ethos_cp.formats.files import damaged, require_small
from ethos_cp.formats.limits import MAX_RECORDS
from ethos_cp.formats.tosa.schema import ATTRIBUTES, ENUMS, OPERATORS, TABLES, Fields

Record = dict[str, Any]

_WORD_BYTES = 4
_SHARING_ALLOWANCE = 4  # times that the file's own size may be read
_SCALARS = {"int": number_types.Int32Flags, "byte": number_types.Uint8Flags, "bool": number_types.BoolFlags}


def unpack(data: bytes) -> Record:
    require_small(len(data))
    try:
        return _Reader(data).table(Table(data, 0).Indirect(0), TABLES["graph"])
    except (struct.error, TypeError, ValueError):  # the library's range checks raise TypeError
        raise damaged() from None


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data, self._bytes_left, self._tables_left = data, _SHARING_ALLOWANCE * len(data), MAX_RECORDS

    def table(self, position: int, fields: Fields) -> Record:
        self._tables_left -= 1
        self._spend(_WORD_BYTES)
        table, record = Table(self._data, position), dict[str, Any]()
        for slot, (name, kind) in enumerate(fields.items()):
            offset = table.Offset(_WORD_BYTES + 2 * slot)
            if kind in _SCALARS or kind in ENUMS:
                value = table.Get(_SCALARS.get(kind, _SCALARS["int"]), position + offset) if offset else 0
                record[name] = _named(kind, value) if kind in ENUMS else value
            elif not offset:
                record[name] = {"string": "", "bytes": b""}.get(kind, () if kind.startswith("[") else {})
            elif kind == "attribute":
                operator = OPERATORS[record["op"]] if 0 <= record["op"] < len(OPERATORS) else ""
                record[name] = self.table(table.Indirect(position + offset), ATTRIBUTES.get(operator, {}))
            else:
                record[name] = self._referred(table, position + offset, kind)
        return record

    def _referred(self, table: Table, place: int, kind: str) -> Any:
        start = table.Indirect(place)
        if kind in TABLES:
            return self.table(start, TABLES[kind])
        count, item_bytes = table.Get(number_types.Uint32Flags, start), _WORD_BYTES if kind.startswith("[") else 1
        first, end = start + _WORD_BYTES, start + _WORD_BYTES + count * item_bytes
        if end > len(self._data):
            raise damaged()
        self._spend(end - start)
        if kind == "[int]":
            return struct.unpack_from(f"<{count}i", self._data, first)
        if kind.startswith("["):
            return tuple(self._referred(table, item, kind[1:-1]) for item in range(first, end, _WORD_BYTES))
        return self._data[first:end].decode(errors="replace") if kind == "string" else self._data[first:end]

    def _spend(self, size_bytes: int) -> None:
        self._bytes_left -= size_bytes
        if self._bytes_left < 0 or self._tables_left < 0:
            raise InputError("the file describes far more than a model of its size can hold: export it again")


def _named(enum: str, number: int) -> str:
    return ENUMS[enum][number if 0 <= number < len(ENUMS[enum]) else 0]
