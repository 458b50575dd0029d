"""Reads the header that Arm's driver finds before any family's command stream."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from ethos_cp.errors import InputError
from ethos_cp.hw.driver import (
    ACTION_CONFIG,
    ACTION_NOP,
    ACTION_STREAM,
    ENTRY_STREAM,
    METADATA_TAG,
    PAYLOAD_2_HEADER,
    PAYLOAD_2_TAG,
    PAYLOAD_TAG,
)
from ethos_cp.hw.npu import Npu
from ethos_cp.hw.registry import NPUS


class Unwrapped(NamedTuple):
    npu: Npu  # that the header names
    architecture: int
    offset_bytes: int  # of the stream
    words: Sequence[int]


def malformed(cause: str) -> InputError:
    return InputError(f"the NPU payload is malformed: {cause}. Compile the model again.")


def unwrap(payload: bytes) -> Unwrapped:
    if payload.startswith(PAYLOAD_2_TAG):
        return _unwrap_second_form(payload)
    if not payload.startswith(PAYLOAD_TAG):
        raise malformed(f"it does not start with {PAYLOAD_TAG.decode()} or {PAYLOAD_2_TAG.decode()}")
    words = struct.unpack_from(f"<{len(payload) // 4}I", payload)
    npu, architecture, index = None, 0, 1
    while index < len(words):
        word, index = words[index], index + 1
        if word & 0xFF == ACTION_CONFIG & 0xFF and index + 1 < len(words):
            npu, architecture, index = _npu_of(words[index]), words[index + 1], index + 2
        elif word & 0xFF == ACTION_STREAM:
            count = word >> 16 | (word & 0xFF00) << 8
            if npu is None:
                raise malformed("it names no NPU before its command stream")
            if index + count > len(words):
                raise malformed(f"it holds {len(words) - index} of the command stream's {count} words")
            return Unwrapped(npu, architecture, 4 * index, words[index : index + count])
        elif word & 0xFF != ACTION_NOP:
            raise malformed(f"its header has the unknown or incomplete action {word:#010x}")
    raise malformed("it has no command stream")


def _unwrap_second_form(payload: bytes) -> Unwrapped:
    if len(payload) < struct.calcsize(PAYLOAD_2_HEADER):
        raise malformed("its header is cut short")
    fields = struct.unpack_from(PAYLOAD_2_HEADER, payload)
    _, major, _, total_bytes, entry, entry_bytes, metadata_bytes, tag, _, _, _, config_word, architecture, *_ = fields
    start, end = 28 + metadata_bytes, 24 + entry_bytes
    if (major, entry, tag) != (1, ENTRY_STREAM, METADATA_TAG) or not start <= end <= 16 + total_bytes <= len(payload):
        raise malformed("its header has an unknown version, or lengths that do not agree")
    words = struct.unpack_from(f"<{(end - start) // 4}I", payload, start)
    return Unwrapped(_npu_of(config_word), architecture, start, words)


def _npu_of(config_word: int) -> Npu:
    for npu in NPUS.values():
        if npu.config_word == config_word:
            return npu
    raise malformed(f"its configuration word {config_word:#010x} matches no supported NPU")
