"""Weights and scale records as bytes."""

import numpy as np

from ethos_cp.errors import InternalError
from ethos_cp.hw.npu import MAX_SHIFT, SCALE_RECORD_BYTES
from ethos_cp.integers import ceil_div
from ethos_cp.ir.graph import Array
from ethos_cp.npu.mlw.bitstream import write_stream
from ethos_cp.npu.mlw.codings import codes_of
from ethos_cp.npu.mlw.search import choose_slices


def compress(weights: Array, conservative: bool = False) -> bytes:
    """The MLW stream of int16 weights that are already in order."""
    codes = codes_of(weights)
    return write_stream(codes, choose_slices(codes, conservative))


def scale_records(biases: Array, multipliers: Array, shifts: Array, bias_bytes: int, multiplier_bits: int) -> Array:
    """A row of ten bytes for each channel."""
    require_range("bias", biases, -(1 << 8 * bias_bytes - 1), (1 << 8 * bias_bytes - 1) - 1)
    require_range("multiplier", multipliers, 0, (1 << multiplier_bits) - 1)
    require_range("shift", shifts, 0, MAX_SHIFT)
    multiplier_bytes = ceil_div(multiplier_bits, 8)
    fields = (
        (biases, bias_bytes),
        (multipliers, multiplier_bytes),
        (shifts, SCALE_RECORD_BYTES - bias_bytes - multiplier_bytes),
    )
    return np.hstack([values.astype("<i8")[:, None].view(np.uint8)[:, :size] for values, size in fields])


def require_range(what: str, values: Array, low: int, high: int) -> None:
    if values.min() < low or values.max() > high:
        raise InternalError(f"a {what} outside {low}..{high} reached the weight encoder: please report this model")
