"""The width of a kernel's accumulators, which also decides the form of its scale records."""

import numpy as np

from ethos_cp.hw.npu import BRICK_CHANNELS, SCALE_RECORD_BYTES
from ethos_cp.integers import round_up
from ethos_cp.ir.graph import Array
from ethos_cp.ir.program import Kernel, Operation, Rounding, Weights
from ethos_cp.npu.mlw.compress import scale_records

WIDE_MULTIPLIER_BITS = 15


def is_wide(kernel: Kernel) -> bool:
    """48 bits leave a record room for only a short multiplier. A kernel with a longer one must be rewritten."""
    if kernel.weights and kernel.wide_accumulators:
        return _shortened(kernel.weights, kernel.rounding) is not None
    return kernel.ofm.dtype == "int64" or (kernel.wide_accumulators and kernel.operation is Operation.MATMUL)


def is_preloaded(kernel: Kernel) -> bool:
    """Whether its input goes straight into them, as the command's second input. Pools read at most 16 bits."""
    return (kernel.operation is Operation.NO_POOL or kernel.operation.moves_channels) and kernel.ifm.element_bytes == 4


def encode_scales(kernel: Kernel, channels: slice, group: int) -> bytes:
    weights = kernel.weights
    assert weights
    if kernel.wide_accumulators and (short := _shortened(weights, kernel.rounding)):
        records = scale_records(
            weights.biases[channels], short[0][channels], short[1][channels], 6, WIDE_MULTIPLIER_BITS
        )
    else:
        records = scale_records(
            weights.biases[channels], weights.multipliers[channels], weights.shifts[channels], 4, 31
        )
    return records.tobytes().ljust(scale_bytes(len(records), group), b"\0")


def scale_bytes(channels: int, group: int) -> int:
    """`group` is the depth of the micro-block."""
    return round_up(channels, max(BRICK_CHANNELS, group)) * SCALE_RECORD_BYTES


def _shortened(weights: Weights, rounding: Rounding) -> tuple[Array, Array] | None:
    """Multipliers of 15 bits and their shifts, if only zeros are dropped and no rounding moves."""
    excess = np.maximum(np.frexp(weights.multipliers)[1] - WIDE_MULTIPLIER_BITS, 0)
    rounds_once = (weights.shifts <= 31) | (rounding is Rounding.NATURAL) | (excess == 0)
    is_exact = rounds_once & (weights.multipliers % (1 << excess) == 0) & (excess <= weights.shifts)
    return (weights.multipliers >> excess, weights.shifts - excess) if is_exact.all() else None
