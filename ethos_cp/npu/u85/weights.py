"""The order in which the NPU takes weights, and its fast format. The standard one is `mlw`."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from ethos_cp.hw.npu import BRICK_CHANNELS, SUB_KERNEL_SIDE
from ethos_cp.hw.u85 import rates
from ethos_cp.hw.u85.buffers import slice_depth
from ethos_cp.hw.u85.npus import MAX_BLOCK, U85Npu
from ethos_cp.hw.workload import Traversal, WindowAxis
from ethos_cp.integers import ceil_div, round_up
from ethos_cp.ir.graph import Array
from ethos_cp.npu.arrays import in_pieces, zero_padded
from ethos_cp.npu.mlw.codings import codes_of
from ethos_cp.npu.mlw.compress import compress, require_range
from ethos_cp.npu.mlw.estimate import StreamShape

FAST_ALIGNMENT_BYTES = 32  # its header is as long
_DEALT = 4  # output channels that go to one decoder in turn
_PALETTE_ENTRIES = 16


class Ordering(NamedTuple):
    traversal: Traversal
    block_depth: int
    group: int  # the depth of the micro-block
    element_bytes: int
    rows: WindowAxis
    columns: WindowAxis
    sparse: bool = False

    def slice_depth(self, npu: U85Npu) -> int:
        is_depthwise = self.traversal is Traversal.DEPTHWISE
        return 1 if is_depthwise else slice_depth(npu, self.traversal, self.element_bytes, self.group, self.sparse)

    def pass_depth(self, npu: U85Npu) -> int:
        is_halved = self.traversal is Traversal.PART_KERNEL_FIRST and self.element_bytes == 2 and not self.sparse
        return 8 if is_halved else self.slice_depth(npu)

    @property
    def tap_multiple(self) -> int:
        multiples = {
            Traversal.DEPTH_FIRST: 1,
            Traversal.PART_KERNEL_FIRST: 10 if self.sparse else 5 * self.element_bytes,
        }
        return multiples.get(self.traversal, 10)

    def values_per_output(self, npu: U85Npu, inputs: int) -> int:
        taps = rates.sub_kernel_taps(self.rows, self.columns)
        return rates.stream_values(
            npu, self.traversal, taps, inputs, self.slice_depth(npu), self.element_bytes, self.sparse
        )


class Alphabet(NamedTuple):
    """What a layer's values allow."""

    distinct: int  # with zero, which padding needs
    span: int
    is_sparse: bool

    def fast_bits(self, sparse: bool) -> int | None:
        """For each value, if the fast format can hold them."""
        if self.distinct <= _PALETTE_ENTRIES and not sparse:
            return 2 if self.distinct <= 4 else 4
        return 8 if self.span <= 255 else None


def alphabet_of(values: Array) -> Alphabet:
    present = np.union1d(np.flatnonzero(np.bincount(values.ravel() + 255)) - 255, [0])
    is_sparse = (
        values.shape[3] >= 4
        and np.abs(present).max() <= 127
        and 2 * np.count_nonzero(values) <= values.size + 2 * values[..., 0].size
    )
    if is_sparse:
        fours = zero_padded(values, 3, round_up(values.shape[3], 4)).reshape(-1, 4)
        is_sparse = np.count_nonzero(fours, axis=1).max() <= 2
    return Alphabet(len(present), int(np.ptp(present)), bool(is_sparse))


def fast_bytes(count: int, bits: int) -> int:
    return FAST_ALIGNMENT_BYTES + round_up(ceil_div(count * bits, 8), FAST_ALIGNMENT_BYTES)


@lru_cache(maxsize=1024)
def stream_shape(ordering: Ordering, npu: U85Npu, inputs: int) -> StreamShape:
    """Of the standard format."""
    taps, depth = rates.sub_kernel_taps(ordering.rows, ordering.columns), ordering.pass_depth(npu)
    group, passes = min(ordering.group, BRICK_CHANNELS) // npu.decoders, ceil_div(inputs, depth)
    stretches = []
    if ordering.traversal is Traversal.DEPTH_FIRST:
        stretches.append((sum(area * count for area, count in taps), (passes * depth - round_up(inputs, 8)) * group))
    elif ordering.traversal is Traversal.PART_KERNEL_FIRST:
        stretches += [(passes * count, -area % ordering.tap_multiple * depth * group) for area, count in taps]
    values, turns = ordering.values_per_output(npu, inputs), passes * sum(count for _, count in taps)
    return StreamShape(npu.decoders, group, values, tuple(stretches), turns, MAX_BLOCK.depth, ordering.group)


def encode_weights(values: Array, ordering: Ordering, npu: U85Npu, fast: bool) -> tuple[bytes, ...]:
    """`values` are (output, y, x, input) for one depth slice. There is a stream for each decoder, perhaps empty."""
    require_range("weight", values, -255, 255)
    run = min(16 if ordering.sparse else 8, ordering.pass_depth(npu))
    shares = (
        _in_order(values.astype(np.int16, copy=False), ordering, npu, run)
        .reshape(-1, npu.decoders, _DEALT * run)
        .swapaxes(0, 1)
    )
    if not fast:
        return tuple(compress(share.ravel(), conservative=True) for share in shares)
    turn = ordering.group * ordering.pass_depth(npu) * ordering.tap_multiple // npu.decoders
    merged = shares.reshape(npu.decoders, -1, turn).swapaxes(0, 1).ravel()
    return _fast_stream(merged, ordering.sparse), *[b""] * (npu.decoders - 1)


def _fast_stream(weights: Array, sparse: bool) -> bytes:
    entries = np.flatnonzero(np.bincount(weights + 255)) - 255
    if len(entries) > _PALETTE_ENTRIES or sparse:
        offset = max(-128 - int(entries[0]), 0) + min(127 - int(entries[-1]), 0)
        header, data = 1 | (offset & 0xFF) << 104, (weights + offset).astype(np.int8).tobytes()
    else:
        bits = 2 if len(entries) <= 4 else 4
        header = (bits == 2) << 1 | sum(int(code) << 112 + 9 * number for number, code in enumerate(codes_of(entries)))
        indices = entries.searchsorted(weights).reshape(-1, 8 // bits)
        data = (indices @ (1 << np.arange(0, 8, bits))).astype(np.uint8).tobytes()
    return header.to_bytes(FAST_ALIGNMENT_BYTES, "little") + data + bytes(-len(data) % FAST_ALIGNMENT_BYTES)


def _in_order(values: Array, ordering: Ordering, npu: U85Npu, run: int) -> Array:
    """As a single decoder would take them, with the zeros that fill the micro-blocks."""
    outputs, height, width, inputs = values.shape
    group, pass_depth, slice_depth = ordering.group, ordering.pass_depth(npu), ordering.slice_depth(npu)
    values = zero_padded(zero_padded(values, 0, round_up(outputs, group)), 3, round_up(inputs, pass_depth))
    # One more tap, of zeros, stands for every one that only pads.
    values = zero_padded(values.reshape(len(values), height * width, -1), 1, height * width + 1)
    sub_kernels = [values[:, taps] for taps in _sub_kernels(ordering, npu)]
    parts = []
    for number, first in enumerate(range(0, outputs, ordering.block_depth)):
        rows = []  # for each slice of the input
        for slices in zip(
            *(in_pieces(each[first : first + ordering.block_depth], 2, slice_depth) for each in sub_kernels),
            strict=True,
        ):
            rows += list(np.concatenate([_by_slice(each, group, pass_depth, run) for each in slices], axis=1))
        parts += rows[::-1] if number % 2 else rows
    return np.concatenate(parts)


def _by_slice(values: Array, group: int, pass_depth: int, run: int) -> Array:
    """From (output, tap, slice, input) to a row for each slice."""
    outputs, taps, slices, depth = values.shape
    values = values.reshape(outputs // group, group, taps, slices, depth // pass_depth, pass_depth // run, run)
    return values.transpose(3, 4, 0, 2, 5, 1, 6).reshape(slices, -1)


def _sub_kernels(ordering: Ordering, npu: U85Npu) -> Iterator[list[int]]:
    """The taps of each, by their numbers in the whole kernel. They snake through each phase of the stride."""
    rows, columns, multiple = ordering.rows, ordering.columns, ordering.tap_multiple
    strides = (1, 1) if ordering.traversal is Traversal.DEPTH_FIRST else (rows.stride, columns.stride)
    spare = rows.taps * columns.taps
    gap = [spare] * (
        rates.depthwise_gap(npu, ordering.element_bytes) if ordering.traversal is Traversal.DEPTHWISE else 0
    )
    tall, wide = SUB_KERNEL_SIDE // rows.dilation, SUB_KERNEL_SIDE // columns.dilation
    for left, top in product(range(0, columns.taps, wide), range(0, rows.taps, tall)):
        taps: list[int] = []
        for phase_y, phase_x in product(*map(range, strides)):
            across = range(left + phase_x, min(left + wide, columns.taps), strides[1])
            for number, y in enumerate(range(top + phase_y, min(top + tall, rows.taps), strides[0])):
                taps += [y * columns.taps + x for x in (reversed(across) if number % 2 else across)]
        taps += [spare] * (-len(taps) % multiple)
        yield [tap for start in range(0, len(taps), multiple) for tap in (*taps[start : start + multiple], *gap)]
