"""The file formats. Given any bytes, each reader returns a result or raises `InputError`."""

from collections.abc import Callable
from typing import NamedTuple

from ethos_cp.errors import InputError
from ethos_cp.formats.format import CompiledFile, Format, Source
from ethos_cp.formats.identify import describe_stranger
from ethos_cp.formats.raw import raw_archive
from ethos_cp.formats.tflite.format import TfliteFormat
from ethos_cp.ir.image import Image


class Export(NamedTuple):
    """A form of a compiled model that can be written, but not read."""

    suffix: str
    write: Callable[[Image], bytes]


_FORMATS: tuple[Format, ...] = (TfliteFormat(),)
EXPORTS = {"raw": Export(".npz", raw_archive)}


def is_model(data: bytes) -> bool:
    return any(each.recognises(data) for each in _FORMATS)


def read_source(data: bytes) -> Source:
    return _format_of(data).read_source(data)


def read_compiled(data: bytes) -> CompiledFile:
    return _format_of(data).read_compiled(data)


def operator_names() -> list[str]:
    return list(dict.fromkeys(name for each in _FORMATS for name in each.operator_names))


def _format_of(data: bytes) -> Format:
    for each in _FORMATS:
        if each.recognises(data):
            return each
    raise InputError(describe_stranger(data))
