"""Reads the header that Arm's driver finds before any family's command stream."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from ethos_cp.errors import InputError
from ethos_cp.hw.driver import ACTION_CONFIG, ACTION_NOP, ACTION_STREAM, PAYLOAD_TAG
from ethos_cp.hw.npu import Npu
from ethos_cp.hw.registry import NPUS


class Unwrapped(NamedTuple):
    npu: Npu  # that the header names
    offset_bytes: int  # of the stream
    words: Sequence[int]


def malformed(cause: str) -> InputError:
    return InputError(f"the NPU payload is malformed: {cause}. Compile the model again for an Ethos-U55 or U65.")


def unwrap(payload: bytes) -> Unwrapped:
    if not payload.startswith(PAYLOAD_TAG):
        raise malformed(f"it does not start with {PAYLOAD_TAG.decode()}")
    words = struct.unpack_from(f"<{len(payload) // 4}I", payload)
    npu, index = None, 1
    while index < len(words):
        word, index = words[index], index + 1
        if word & 0xFF == ACTION_CONFIG & 0xFF and index < len(words):
            npu, index = _npu_of(words[index]), index + 2
        elif word & 0xFF == ACTION_STREAM:
            count = word >> 16 | (word & 0xFF00) << 8
            if npu is None:
                raise malformed("it names no NPU before its command stream")
            if index + count > len(words):
                raise malformed(f"it holds {len(words) - index} of the command stream's {count} words")
            return Unwrapped(npu, 4 * index, words[index : index + count])
        elif word & 0xFF != ACTION_NOP:
            raise malformed(f"its header has the unknown or incomplete action {word:#010x}")
    raise malformed("it has no command stream")


def _npu_of(config_word: int) -> Npu:
    for npu in NPUS.values():
        if npu.config_word == config_word:
            return npu
    raise malformed(f"its configuration word {config_word:#010x} matches no supported NPU")
