"""Converts frozen values to JSON and back. What comes back is checked against the types' annotations."""

import inspect
import json
from dataclasses import fields, is_dataclass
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


def to_plain(value: Any) -> Any:
    if isinstance(value, tuple | list):
        items = list(map(to_plain, value))
        return dict(zip(value._fields, items, strict=True)) if hasattr(value, "_fields") else items
    if isinstance(value, Enum):
        return value.value
    if type(value) in _SCALARS or not is_dataclass(value):
        return value
    return {field.name: to_plain(getattr(value, field.name)) for field in fields(value)}


def from_plain(kind: Any, value: object, where: str) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return _one_of(arguments, value, where)
    if origin is tuple and isinstance(value, list):
        kinds = [arguments[0]] * len(value) if arguments[-1] is Ellipsis else arguments
        if len(kinds) == len(value):
            return tuple(from_plain(kinds[index], item, f"{where}[{index}]") for index, item in enumerate(value))
    elif origin is Literal:
        if value in arguments:
            return value
    elif kind in _SCALARS:
        if type(value) in _SCALARS[kind]:
            return value
    elif origin is None and issubclass(kind, Enum):
        if value in [member.value for member in kind]:
            return kind(value)
    elif origin is None and isinstance(value, dict) and _required(kind) <= value.keys() <= _hints(kind).keys():
        return kind(**{name: from_plain(_hints(kind)[name], item, f"{where}.{name}") for name, item in value.items()})
    raise Mismatch(where)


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


def _one_of(kinds: tuple[Any, ...], value: object, where: str) -> Any:
    for kind in kinds:
        try:
            return from_plain(kind, value, where)
        except Mismatch:
            continue
    raise Mismatch(where)


@cache
def _hints(kind: type) -> dict[str, Any]:
    return get_type_hints(kind)


@cache
def _required(kind: type) -> set[str]:
    """A field with a default may be absent, as it is in a file that was written before the field existed."""
    parameters = inspect.signature(kind).parameters
    return {name for name, parameter in parameters.items() if parameter.default is parameter.empty}
