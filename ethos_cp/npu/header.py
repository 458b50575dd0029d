"""The header that Arm's driver reads before a command stream, in its two formats."""

import struct

from ethos_cp.hw.driver import (
    ACTION_CONFIG,
    ACTION_NOP,
    ACTION_STREAM,
    ENTRY_STREAM,
    LOCAL_ADDRESSES,
    METADATA_TAG,
    PAYLOAD_2_HEADER,
    PAYLOAD_2_TAG,
    PAYLOAD_TAG,
    SHARED_ADDRESSES,
)
from ethos_cp.hw.npu import Npu
from ethos_cp.options import Options


def with_header(words: list[int], npu: Npu, sram_bytes: int, options: Options) -> bytes:
    stream = struct.pack(f"<{len(words)}I", *words)
    if options.cop_format == "COP2":
        return _second_header(npu, len(stream), sram_bytes, options) + stream
    start = (len(words) & 0xFFFF) << 16 | len(words) >> 16 << 8 | ACTION_STREAM
    actions = [ACTION_CONFIG, npu.config_word, npu.architecture, *[ACTION_NOP] * 3, start]
    return PAYLOAD_TAG + struct.pack(f"<{len(actions)}I", *actions) + stream


def _second_header(npu: Npu, stream_bytes: int, sram_bytes: int, options: Options) -> bytes:
    """It has one entry, whose metadata is padded so that the stream starts at byte 64."""
    features = LOCAL_ADDRESSES if options.separate_io_regions else SHARED_ADDRESSES
    file_fields = PAYLOAD_2_TAG, 1, 0, 48 + stream_bytes
    entry_fields = ENTRY_STREAM, 40 + stream_bytes, 36
    metadata = METADATA_TAG, 1, 0, 20, npu.config_word, npu.architecture, features, sram_bytes
    return struct.pack(PAYLOAD_2_HEADER, *file_fields, *entry_fields, *metadata).ljust(64, b"\xff")
