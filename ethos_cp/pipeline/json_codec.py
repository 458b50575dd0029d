"""Converts frozen values to JSON and back. What comes back is checked against the types' annotations."""

import inspect
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, is_dataclass
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

_LINE_WIDTH = 160
_SCALARS: dict[object, tuple[type, ...]] = {
    bool: (bool,),
    int: (int,),
    float: (float, int),
    str: (str,),
    NoneType: (NoneType,),
}


class Mismatch(ValueError):
    """JSON that is not of the wanted type. The message says where."""


@dataclass(frozen=True)
class Codec:
    """A stored format outlives the names in the code, so it may spell fields in its own way."""

    keys: Mapping[str, str] = field(default_factory=dict)  # by field name, where the two differ
    inlined: Mapping[str, type] = field(default_factory=dict)  # fields whose own fields stand in their place

    def to_plain(self, value: Any) -> Any:
        if isinstance(value, Enum):
            return value.value
        if type(value) in _SCALARS:
            return value
        if not (hasattr(value, "_fields") or is_dataclass(value)):
            return list(map(self.to_plain, value)) if isinstance(value, tuple | list) else value
        kind: type = type(value)
        record: dict[str, Any] = {}
        for name in _hints(kind):
            item = self.to_plain(getattr(value, name))
            record |= item if name in self.inlined else {self.keys.get(name, name): item}
        return record

    def from_plain(self, kind: Any, value: object, where: str) -> Any:
        origin, arguments = get_origin(kind), get_args(kind)
        if origin in (Union, UnionType):
            for choice in arguments:
                with suppress(Mismatch):
                    return self.from_plain(choice, value, where)
        elif origin is tuple and isinstance(value, list):
            kinds = [arguments[0]] * len(value) if arguments[-1] is Ellipsis else arguments
            if len(kinds) == len(value):
                return tuple(self.from_plain(kinds[at], item, f"{where}[{at}]") for at, item in enumerate(value))
        elif origin is Literal:
            if value in arguments:
                return value
        elif kind in _SCALARS:
            if type(value) in _SCALARS[kind]:
                return value
        elif origin is None and issubclass(kind, Enum):
            if value in [member.value for member in kind]:
                return kind(value)
        elif origin is None and isinstance(value, dict):
            unread = dict(value)
            record = self._record(kind, unread, where)
            if not unread:
                return record
        raise Mismatch(where)

    def _record(self, kind: type, unread: dict[str, Any], where: str) -> Any:
        """Takes the keys that it reads out of `unread`."""
        found = {}
        for name, hint in _hints(kind).items():
            key = self.keys.get(name, name)
            if name in self.inlined:
                found[name] = self._record(self.inlined[name], unread, where)
            elif key in unread:
                found[name] = self.from_plain(hint, unread.pop(key), f"{where}.{key}")
        if not _required(kind) <= found.keys():
            raise Mismatch(where)
        return kind(**found)


def readable(value: Any, indent: str = "") -> str:
    """JSON with each row, or other small value, on a line of its own."""
    items = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []
    is_flat = isinstance(value, list) and not any(isinstance(item, dict | list) for item in items)
    if not items or is_flat or (len(items) <= _LINE_WIDTH // 4 and len(json.dumps(value)) <= _LINE_WIDTH):
        return json.dumps(value)
    inner = indent + " "
    labels = [f"{json.dumps(key)}: " for key in value] if isinstance(value, dict) else [""] * len(items)
    body = ",\n".join(f"{inner}{label}{readable(item, inner)}" for label, item in zip(labels, items, strict=True))
    return f"{{\n{body}\n{indent}}}" if isinstance(value, dict) else f"[\n{body}\n{indent}]"


@cache
def _hints(kind: type) -> dict[str, Any]:
    return get_type_hints(kind)


@cache
def _required(kind: type) -> set[str]:
    """A field with a default may be absent, as it is in a file that was written before the field existed."""
    parameters = inspect.signature(kind).parameters
    return {name for name, parameter in parameters.items() if parameter.default is parameter.empty}
