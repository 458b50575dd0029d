"""The order in which the NPU takes weights, with the zeros that fill its micro-blocks."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from ethos_cp.hw.npu import SUB_KERNEL_SIDE
from ethos_cp.hw.u55.npus import U55Npu
from ethos_cp.hw.workload import Traversal
from ethos_cp.integers import round_up
from ethos_cp.ir.graph import Array
from ethos_cp.npu.arrays import in_pieces, zero_padded
from ethos_cp.npu.mlw.estimate import StreamShape

INPUT_GROUP = 8


@dataclass(frozen=True)
class Ordering:
    traversal: Traversal
    block_depth: int  # of all cores together
    ifm_bits: int = 8
    dilation_y: int = 1
    dilation_x: int = 1

    @property
    def slice_depth(self) -> int:
        """How many input channels the NPU works on at a time."""
        if self.traversal is Traversal.DEPTHWISE:
            return 1
        return 32 if self.traversal is Traversal.DEPTH_FIRST and self.ifm_bits == 8 else 16

    def padded_inputs(self, inputs: int) -> int:
        return round_up(inputs, INPUT_GROUP if self.traversal is Traversal.PART_KERNEL_FIRST else self.slice_depth)

    def padded_taps(self, taps: int) -> int:
        if self.traversal is Traversal.DEPTH_FIRST:
            return taps
        return round_up(taps, 2 if self.traversal is Traversal.PART_KERNEL_FIRST and self.ifm_bits == 16 else 4)

    def sub_kernels(self, height: int, width: int) -> list[tuple[slice, slice]]:
        rows, columns = SUB_KERNEL_SIDE // self.dilation_y, SUB_KERNEL_SIDE // self.dilation_x
        return [
            (slice(y, min(y + rows, height)), slice(x, min(x + columns, width)))
            for y in range(0, height, rows)
            for x in range(0, width, columns)
        ]

    def sub_kernel_taps(self, height: int, width: int) -> list[int]:
        return [(y.stop - y.start) * (x.stop - x.start) for y, x in self.sub_kernels(height, width)]

    def passes(self, height: int, width: int, inputs: int) -> int:
        """How often the stream runs through the outputs of one block."""
        step = INPUT_GROUP if self.traversal is Traversal.PART_KERNEL_FIRST else self.slice_depth
        return -(-inputs // step) * len(self.sub_kernels(height, width))


def canonical(ordering: Ordering, npu: U55Npu, shape: tuple[int, ...]) -> Ordering:
    """One value for the orderings that give weights of `shape` (output, y, x, input) the same stream."""
    outputs, height, width, inputs = shape
    group = npu.micro_block.depth
    blocks_are_unseen = ordering.passes(height, width, inputs) == 1 and ordering.block_depth % (group * npu.cores) == 0
    if blocks_are_unseen or ordering.block_depth >= outputs:
        ordering = replace(ordering, block_depth=round_up(outputs, group))
    return replace(
        ordering,
        ifm_bits=8 if ordering.traversal is Traversal.DEPTHWISE else ordering.ifm_bits,
        dilation_y=ordering.dilation_y if height * ordering.dilation_y > SUB_KERNEL_SIDE else 1,
        dilation_x=ordering.dilation_x if width * ordering.dilation_x > SUB_KERNEL_SIDE else 1,
    )


def reorder(values: Array, ordering: Ordering, npu: U55Npu) -> Array:
    """One core's share of the weights, in the order of its stream."""
    depth = ordering.block_depth // npu.cores
    parts = [_in_order(blocks, ordering, npu.micro_block.depth) for blocks in in_pieces(values, 0, depth)]
    return np.concatenate(parts, axis=None)


def _in_order(blocks: Array, ordering: Ordering, group: int) -> Array:
    """From (block, output, y, x, input) to one row for each block."""
    count, _, height, width, inputs = blocks.shape
    blocks = zero_padded(zero_padded(blocks, 1, round_up(blocks.shape[1], group)), 4, ordering.padded_inputs(inputs))
    input_group = min(INPUT_GROUP, ordering.slice_depth)
    # The axes to permute are: block, output group, output, tap, input slice, input group, input.
    axes = (0, 4, 5, 1, 3, 2, 6) if ordering.traversal is Traversal.PART_KERNEL_FIRST else (0, 4, 1, 3, 5, 2, 6)
    rows = []
    for slices in in_pieces(blocks, 4, ordering.slice_depth):
        slice_count, depth = slices.shape[4:]
        pieces = []
        for y, x in ordering.sub_kernels(height, width):
            taps = slices[:, :, y, x].reshape(
                count, blocks.shape[1] // group, group, -1, slice_count, depth // input_group, input_group
            )
            taps = zero_padded(taps, 3, ordering.padded_taps(taps.shape[3]))
            pieces.append(taps.transpose(axes).reshape(count, slice_count, -1))
        rows.append(np.concatenate(pieces, axis=2).reshape(count, -1))
    return np.concatenate(rows, axis=1)


@lru_cache(maxsize=1024)
def stream_shape(ordering: Ordering, npu: U55Npu, shape: tuple[int, ...]) -> StreamShape:
    _, height, width, inputs = shape
    group, taps = npu.micro_block.depth, ordering.sub_kernel_taps(height, width)
    values = ordering.padded_inputs(inputs) * sum(map(ordering.padded_taps, taps))
    stretches = tuple(_empty_stretches(ordering, taps, inputs, group))
    return StreamShape(
        npu.cores, group, values, stretches, ordering.passes(height, width, inputs), ordering.block_depth
    )


def _empty_stretches(ordering: Ordering, taps: list[int], inputs: int, group: int) -> list[tuple[int, int]]:
    """The unbroken stretches of padding in one group of outputs: how many there are, and how long each is."""
    cell = group * INPUT_GROUP
    input_groups = -(-inputs // INPUT_GROUP)
    if ordering.traversal is Traversal.DEPTH_FIRST:
        return [(sum(taps), (ordering.padded_inputs(inputs) // INPUT_GROUP - input_groups) * cell)]
    if ordering.traversal is Traversal.PART_KERNEL_FIRST:
        return [(input_groups, (ordering.padded_taps(count) - count) * cell) for count in taps]
    return []
