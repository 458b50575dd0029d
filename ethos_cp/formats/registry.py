"""The file formats. Given any bytes, each reader returns a result or raises `InputError`."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ethos_cp.errors import InputError
from ethos_cp.formats.format import CompiledFile, Format, Source
from ethos_cp.formats.identify import describe_stranger
from ethos_cp.formats.raw.blocks import executorch_payload as executorch_payload
from ethos_cp.formats.raw.format import RawFormat
from ethos_cp.formats.raw.writer import raw_archive
from ethos_cp.formats.tflite.format import TfliteFormat
from ethos_cp.formats.tflite.writer import write_alone
from ethos_cp.formats.tosa.format import TosaFormat
from ethos_cp.ir.image import Image


class Container(NamedTuple):
    """A kind of file that can hold a compiled model."""

    suffix: str
    write: Callable[[Image, Mapping[str, Any]], bytes]  # with no source to copy from


CONTAINERS = {"tflite": Container(".tflite", write_alone), "raw": Container(".npz", raw_archive)}


def in_tflite(image: Image) -> CompiledFile:
    return read_compiled(write_alone(image, {}))


_FORMATS: tuple[Format, ...] = (TfliteFormat(), TosaFormat(), RawFormat(in_tflite))


def is_model(data: bytes) -> bool:
    return any(each.recognises(data) for each in _FORMATS)


def usual_container(data: bytes) -> str:
    """For what is compiled from this source."""
    return "raw" if TosaFormat().recognises(data) else "tflite"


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
