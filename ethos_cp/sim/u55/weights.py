"""Reads weight and scale streams as the NPU does. It shares no code with the encoder, which it is there to check."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ethos_cp.errors import InputError
from ethos_cp.hw.npu import SCALE_RECORD_BYTES, SUB_KERNEL_SIDE
from ethos_cp.hw.u55.npus import U55Npu
from ethos_cp.ir.graph import Array
from ethos_cp.sim.mlw import decode_mlw
from ethos_cp.sim.scales import Scales, records_of, scales_in

_INPUT_GROUP = 8


@dataclass(frozen=True, kw_only=True)
class WeightLayout:
    """What an operation's registers say about its weights."""

    outputs: int
    height: int  # in taps, so before dilation
    width: int
    inputs: int  # 1 for depthwise
    block_depth: int  # of all cores together
    ifm_bits: int = 8
    depthwise: bool = False
    part_kernel_first: bool = False
    dilation_y: int = 1
    dilation_x: int = 1


def read_weights(streams: Sequence[bytes], layout: WeightLayout, npu: U55Npu) -> Array:
    """Int16 weights (output, y, x, input), from one stream for each core in use. An idle core's may be empty."""
    cores = len(streams)
    weights = np.zeros((layout.outputs, layout.height, layout.width, layout.inputs), np.int16)
    for core, stream in enumerate(streams[: layout.outputs]):
        block_depth = max(1, len(range(core, layout.block_depth, cores)))
        share = weights[core::cores]
        share[:] = _read_share(stream, layout, len(share), block_depth, npu.micro_block.depth).reshape(share.shape)
    return weights


def read_scales(streams: Sequence[bytes], channels: int) -> Scales:
    """The scale records of `channels` outputs, from one stream for each core in use."""
    records = np.zeros((channels, SCALE_RECORD_BYTES), np.uint8)
    for core, stream in enumerate(streams):
        share = records[core :: len(streams)]
        share[:] = records_of(stream, len(share))
    return scales_in(records, 5, 4)


def _read_share(stream: bytes, layout: WeightLayout, outputs: int, block_depth: int, group: int) -> Array:
    whole_blocks, rest = divmod(outputs, block_depth)
    parts = [(blocks, depth) for blocks, depth in ((whole_blocks, block_depth), (1, rest)) if blocks * depth]
    places = [_block_places(layout, depth, group) for _, depth in parts]
    sizes = [blocks * length for (blocks, _), (_, length) in zip(parts, places, strict=True)]
    values = decode_mlw(stream, sum(sizes))
    if len(values) != sum(sizes):
        raise InputError(
            f"a weight stream holds {len(values)} weights, but its operation takes {sum(sizes)}. "
            "Compile the model again"
        )
    pieces = np.split(values, sizes[:-1])
    weights = np.concatenate(
        [piece.reshape(-1, length).take(at, axis=1).ravel() for piece, (at, length) in zip(pieces, places, strict=True)]
    )
    if np.count_nonzero(weights) != np.count_nonzero(values):
        raise InputError("a weight stream has padding that is not zero. Compile the model again")
    return weights


@lru_cache(maxsize=64)
def _block_places(layout: WeightLayout, depth: int, group: int) -> tuple[Array, int]:
    """Where each weight (output, y, x, input) of a block `depth` deep lies in its stream, and that stream's length."""
    output, _, _, channel = np.ogrid[:depth, :1, :1, : layout.inputs]
    tap, taps, taps_before, all_taps = _taps(layout)
    groups = -(-depth // group)
    output_group, lane = np.divmod(output, group)
    if layout.depthwise:
        return ((taps_before * groups + output_group * taps + tap) * group + lane).ravel(), all_taps * groups * group

    slice_depth = 16 if layout.part_kernel_first or layout.ifm_bits == 16 else 32
    slice_start = channel - channel % slice_depth
    input_group = channel % slice_depth // _INPUT_GROUP
    if layout.part_kernel_first:
        inputs = layout.inputs + -layout.inputs % _INPUT_GROUP
        input_groups = np.minimum(slice_depth, inputs - slice_start) // _INPUT_GROUP
        cell = taps_before * groups * input_groups + (input_group * groups + output_group) * taps + tap
    else:
        inputs = layout.inputs + -layout.inputs % slice_depth
        cell = (taps_before * groups + output_group * taps + tap) * (slice_depth // _INPUT_GROUP) + input_group
    per_input = all_taps * groups * group
    places = slice_start * per_input + (cell * group + lane) * _INPUT_GROUP + channel % _INPUT_GROUP
    return places.ravel(), inputs * per_input


def _taps(layout: WeightLayout) -> tuple[Array, Array, Array, int]:
    """For each tap: its number in its sub-kernel, that one's padded size, and the sizes before. Then their total."""
    multiple = 4 if layout.depthwise else 1
    if layout.part_kernel_first and not layout.depthwise:
        multiple = 2 if layout.ifm_bits == 16 else 4
    rows, columns = SUB_KERNEL_SIDE // layout.dilation_y, SUB_KERNEL_SIDE // layout.dilation_x
    tap, taps, before = np.zeros((3, layout.height, layout.width, 1), np.int64)
    total = 0
    for y in range(0, layout.height, rows):
        for x in range(0, layout.width, columns):
            area = np.s_[y : y + rows, x : x + columns]
            size = tap[area].size
            tap[area] = np.arange(size).reshape(tap[area].shape)
            taps[area], before[area] = size + -size % multiple, total
            total += size + -size % multiple
    return tap, taps, before, total
