"""Weights and scales as the NPU reads them: one stream for each core. Channel c goes to core c % cores."""

import numpy as np

from ethos_cp.hw.npu import ALIGNMENT_BYTES
from ethos_cp.hw.u55.npus import U55Npu
from ethos_cp.ir.graph import Array
from ethos_cp.npu.mlw.compress import compress, require_range, scale_records
from ethos_cp.npu.u55.weights.ordering import Ordering, reorder


def encode_weights(values: Array, ordering: Ordering, npu: U55Npu, conservative: bool = False) -> tuple[bytes, ...]:
    """`values` are (output, y, x, input) for one depth slice. An idle core's stream is empty."""
    require_range("weight", values, -255, 255)
    shares = (values[core :: npu.cores].astype(np.int16, copy=False) for core in range(npu.cores))
    return tuple(compress(reorder(share, ordering, npu), conservative) if len(share) else b"" for share in shares)


def encode_scales(biases: Array, multipliers: Array, shifts: Array, npu: U55Npu) -> tuple[bytes, ...]:
    """Ten bytes for each channel: a 40-bit bias, a 32-bit multiplier and a shift."""
    records = scale_records(biases, multipliers, shifts, 5, 32)
    shares = (records[core :: npu.cores].tobytes() for core in range(npu.cores))
    return tuple(share + bytes(-len(share) % ALIGNMENT_BYTES) for share in shares)
