"""Weights and scales as the NPU reads them: one stream for each core. Channel c goes to core c % cores."""

import numpy as np

from ethos_cp.errors import InternalError
from ethos_cp.hw.npu import ALIGNMENT_BYTES
from ethos_cp.hw.u55.npus import U55Npu
from ethos_cp.ir.graph import Array
from ethos_cp.npu.u55.weights.bitstream import write_stream
from ethos_cp.npu.u55.weights.codings import codes_of
from ethos_cp.npu.u55.weights.ordering import Ordering, reorder
from ethos_cp.npu.u55.weights.search import choose_slices


def encode_weights(values: Array, ordering: Ordering, npu: U55Npu, conservative: bool = False) -> tuple[bytes, ...]:
    """`values` are (output, y, x, input) for one depth slice. An idle core's stream is empty."""
    _require_range("weight", values, -255, 255)
    shares = (values[core :: npu.cores].astype(np.int16, copy=False) for core in range(npu.cores))
    return tuple(compress(reorder(share, ordering, npu), conservative) if len(share) else b"" for share in shares)


def compress(weights: Array, conservative: bool = False) -> bytes:
    """The MLW stream of int16 weights that are already in order."""
    codes = codes_of(weights)
    return write_stream(codes, choose_slices(codes, conservative))


def encode_scales(biases: Array, multipliers: Array, shifts: Array, npu: U55Npu) -> tuple[bytes, ...]:
    """Ten bytes for each channel: a 40-bit bias, a 32-bit multiplier and a shift."""
    _require_range("bias", biases, -(1 << 39), (1 << 39) - 1)
    _require_range("multiplier", multipliers, 0, (1 << 32) - 1)
    _require_range("shift", shifts, 0, 63)
    fields = ((biases, 5), (multipliers, 4), (shifts, 1))
    records = np.hstack([values.astype("<i8")[:, None].view(np.uint8)[:, :size] for values, size in fields])
    shares = (records[core :: npu.cores].tobytes() for core in range(npu.cores))
    return tuple(share + bytes(-len(share) % ALIGNMENT_BYTES) for share in shares)


def _require_range(what: str, values: Array, low: int, high: int) -> None:
    if values.min() < low or values.max() > high:
        raise InternalError(f"a {what} outside {low}..{high} reached the weight encoder: please report this model")
