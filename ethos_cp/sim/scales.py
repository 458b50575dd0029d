"""The bias, multiplier and shift of each output channel."""

from typing import NamedTuple

import numpy as np

from ethos_cp.errors import InputError
from ethos_cp.hw.npu import SCALE_RECORD_BYTES
from ethos_cp.ir.graph import Array
from ethos_cp.sim.arithmetic import wrap


class Scales(NamedTuple):
    """One int64 for each output channel."""

    biases: Array
    multipliers: Array
    shifts: Array


def records_of(stream: bytes, channels: int) -> Array:
    """A row of bytes for each channel."""
    if len(stream) < channels * SCALE_RECORD_BYTES:
        raise InputError(
            f"a scale stream has {len(stream)} bytes, but its {channels} channels need "
            f"{channels * SCALE_RECORD_BYTES}. Compile the model again"
        )
    return np.frombuffer(stream, np.uint8, channels * SCALE_RECORD_BYTES).reshape(channels, SCALE_RECORD_BYTES)


def scales_in(records: Array, bias_bytes: int, multiplier_bytes: int) -> Scales:
    """The shift follows the other two."""
    byte_values, end = 1 << 8 * np.arange(bias_bytes), bias_bytes + multiplier_bytes
    biases = wrap(records[:, :bias_bytes] @ byte_values, 8 * bias_bytes)
    multipliers = records[:, bias_bytes:end] @ byte_values[:multiplier_bytes]
    return Scales(biases, multipliers, records[:, end].astype(np.int64) & 63)
