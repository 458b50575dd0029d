"""A raw archive in the form that ExecuTorch's Ethos-U runtime reads: a series of named blocks."""

import hashlib
import io
import struct
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ethos_cp.hw.npu import ALIGNMENT_BYTES
from ethos_cp.integers import round_up
from ethos_cp.ir.graph import Array

_HEADER = "<16sI?11x"  # a name, the length, and whether the block holds only the key of its data


class ExternalBlock(NamedTuple):
    """Data that lies in a file beside the program."""

    key: str
    data: bytes
    placement: str  # names that file
    alignment: int = ALIGNMENT_BYTES


def executorch_payload(archive: bytes, placements: Mapping[str, str]) -> tuple[bytes, list[ExternalBlock]]:
    """`placements` says, by name, which blocks go to which files."""
    with np.load(io.BytesIO(archive)) as arrays:
        blocks = {
            "vela_bin_stream": b"",
            "cmd_data": arrays["cmd_data"].tobytes(),
            "weight_data": arrays["weight_data"].tobytes(),
            "scratch_size": struct.pack("<I", arrays["scratch_shape"][0]),
            "inputs": _tensors(arrays, "input"),
            "outputs": _tensors(arrays, "output"),
            "vela_end_stream": b"",
        }
    external = {
        name: ExternalBlock(hashlib.sha256(f"{place}\0".encode() + blocks[name]).hexdigest(), blocks[name], place)
        for name, place in placements.items()
    }
    blocks |= {name: block.key.encode() for name, block in external.items()}
    packed = (
        struct.pack(_HEADER, name.encode(), len(data), name in external)
        + data.ljust(round_up(len(data), ALIGNMENT_BYTES), b"\0")
        for name, data in blocks.items()
    )
    return b"".join(packed), list(external.values())


def _tensors(arrays: Mapping[str, Array], role: str) -> bytes:
    rows = np.column_stack([arrays[f"{role}_{field}"] for field in ("shape", "elem_size", "offset", "region")])
    return struct.pack("<i", len(rows)) + rows.astype("<i4").tobytes()
