"""Which micro-blocks an operation may use, and what a block takes of the NPU's buffers. Sides may be arrays."""

from typing import Any

import numpy as np

from ethos_cp.hw.npu import BRICK_CHANNELS, SUB_KERNEL_SIDE, Hwc
from ethos_cp.hw.u85.npus import MAX_BLOCK, U85Npu
from ethos_cp.hw.workload import Traversal, WindowAxis
from ethos_cp.integers import round_up

Sides = Any  # an integer, or an array of them


def micro_blocks_for(npu: U85Npu, traversal: Traversal, element_bytes: int, use: str = "") -> tuple[Hwc, ...]:
    """`use` tells a matmul, a reduce-sum, a resize and a 1x1 convolution from others of their traversal."""

    def serves(micro: Hwc) -> bool:
        if npu.macs == 512 or (traversal is Traversal.ELEMENTWISE and use != "resize"):
            return True
        if npu.macs > 512:
            is_convolution = traversal.mixes_channels and use != "reduce-sum"
            return use != "matmul" if micro.depth == 16 else is_convolution
        if use == "resize":
            return True
        if micro.depth == 8:
            return traversal.mixes_channels or element_bytes > 1
        if traversal.mixes_channels:
            return use == "1x1" and traversal is Traversal.DEPTH_FIRST and element_bytes == 2
        return element_bytes == 1

    return tuple(filter(serves, npu.micro_blocks))


def slice_depth(npu: U85Npu, traversal: Traversal, element_bytes: int, micro_depth: int, sparse: bool = False) -> int:
    """How many input channels one job takes, of an operation that mixes them."""
    if traversal is Traversal.PART_KERNEL_FIRST:
        return 16
    if sparse:
        return 128 if element_bytes == 1 else 64
    return 32 if element_bytes == 4 or (npu.macs <= 256 and micro_depth == 16) else 64


def accumulator_bytes(height: Sides, width: Sides, depth: Sides, wide: bool) -> Sides:
    return height * width * round_up(depth, BRICK_CHANNELS) * (8 if wide else 4)


def input_side(outputs: Sides, axis: WindowAxis) -> Sides:
    return (outputs - 1) * axis.stride + min(axis.span, SUB_KERNEL_SIDE)


def input_bytes(npu: U85Npu, micro: Hwc, rows: Sides, columns: Sides, job_bytes: Sides, used_bytes: Sides) -> Sides:
    """A job is `job_bytes` deep, of which an input with few channels fills only `used_bytes`."""
    units = [(1, 4) if unit == (2, 2) and micro[:2] == (1, 4) else unit for unit in npu.input_units]
    kind = np.add(job_bytes > 16, job_bytes > 32, dtype=int)
    unit_rows, unit_columns = np.transpose(units)[:, kind]
    unit_bytes = 32 if npu.macs == 128 else 64
    return (
        round_up(rows, unit_rows)
        * round_up(columns, unit_columns)
        * round_up(used_bytes, np.minimum(16 << kind, unit_bytes))
    )


def widest_resize_block(npu: U85Npu, element_bytes: int, unit: int, step: int) -> int:
    """The inputs of one block must fit a slot of the chain buffer."""
    bricks = npu.chain_slot_bytes // (BRICK_CHANNELS * element_bytes)
    return min((bricks - 2) * unit // max(step, 1) + 1, MAX_BLOCK.width)
