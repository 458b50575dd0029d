"""Reads weight streams as the NPU does. It shares no code with the encoder, which it is there to check."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, product

import numpy as np

from ethos_cp.errors import InputError
from ethos_cp.hw.npu import SUB_KERNEL_SIDE
from ethos_cp.hw.u85.npus import U85Npu
from ethos_cp.hw.u85.rates import depthwise_gap
from ethos_cp.hw.workload import Traversal
from ethos_cp.integers import ceil_div, round_up
from ethos_cp.ir.graph import Array
from ethos_cp.ir.program import Window
from ethos_cp.sim.decoding import sign_extended
from ethos_cp.sim.mlw import decode_mlw

FAST_HEADER_BYTES = 32
_DEALT = 4  # output channels that go to one decoder in turn


@dataclass(frozen=True, kw_only=True)
class WeightLayout:
    """What an operation's registers say about its weights."""

    outputs: int
    inputs: int  # 1 for depthwise
    window: Window
    traversal: Traversal
    block_depth: int
    group: int  # the depth of the micro-block
    slice_depth: int
    element_bytes: int = 1
    fast: bool = False
    sparse: bool = False

    @property
    def pass_depth(self) -> int:
        """The input channels that go through all the taps together."""
        if self.traversal is Traversal.DEPTHWISE:
            return 1
        is_halved = self.traversal is Traversal.PART_KERNEL_FIRST and self.element_bytes == 2 and not self.sparse
        return 8 if is_halved else self.slice_depth

    @property
    def run(self) -> int:
        """The input channels of one output that lie side by side."""
        return min(16 if self.sparse else 8, self.pass_depth)

    @property
    def tap_multiple(self) -> int:
        if self.traversal is Traversal.DEPTH_FIRST:
            return 1
        return (
            5 if self.traversal is Traversal.PART_KERNEL_FIRST and self.element_bytes == 1 and not self.sparse else 10
        )


def read_weights(streams: Sequence[bytes], layout: WeightLayout, npu: U85Npu) -> Array:
    """Int16 weights (output, y, x, input)."""
    starts = range(0, layout.outputs, layout.block_depth)
    blocks = [
        _block_places(layout, npu, min(layout.block_depth, layout.outputs - at), n % 2 == 1)
        for n, at in enumerate(starts)
    ]
    values = _in_one_stream(streams, layout, npu.decoders, sum(length for _, length in blocks))
    firsts = accumulate((length for _, length in blocks), initial=0)
    weights = np.concatenate([values[first:].take(places) for first, (places, _) in zip(firsts, blocks, strict=False)])
    if np.count_nonzero(weights) != np.count_nonzero(values):
        raise _damaged("has padding that is not zero")
    if layout.sparse:
        fours = np.pad(weights, ((0, 0), (0, 0), (0, 0), (0, -layout.inputs % 4))).reshape(-1, 4)
        if np.count_nonzero(fours, axis=1).max() > 2 or np.abs(fours).max() > 127:
            raise _damaged("is marked as sparse, but is not")
    return weights


def fast_coding(stream: bytes) -> str:
    return "raw" if stream[0] & 1 else "two-bit indices" if stream[0] & 2 else "four-bit indices"


def _damaged(reason: str) -> InputError:
    return InputError(f"a weight stream {reason}. Compile the model again")


def _in_one_stream(streams: Sequence[bytes], layout: WeightLayout, decoders: int, count: int) -> Array:
    """The values in the order that a single decoder would take."""
    if layout.fast:
        if layout.sparse and fast_coding(streams[0]) != "raw":
            raise _damaged("is sparse, but has a palette")
        turn = layout.group * layout.pass_depth * layout.tap_multiple // decoders
        shares = list(_decode_fast(streams[0], count).reshape(-1, decoders, turn).swapaxes(0, 1))
    else:
        shares = [decode_mlw(stream, count // decoders) for stream in streams]
        if wrong := [len(share) for share in shares if len(share) * decoders != count]:
            raise _damaged(f"holds {wrong[0]} weights, but its operation takes {count // decoders}")
    return np.stack([share.reshape(-1, _DEALT * layout.run) for share in shares], axis=1).ravel()


def _decode_fast(stream: bytes, count: int) -> Array:
    header, data = (
        int.from_bytes(stream[:FAST_HEADER_BYTES], "little"),
        np.frombuffer(stream, np.uint8)[FAST_HEADER_BYTES:],
    )
    bits = 8 if header & 1 else 2 if header & 2 else 4
    if len(data) != round_up(ceil_div(count * bits, 8), FAST_HEADER_BYTES):
        raise _damaged(f"has {len(data)} bytes for {count} weights of {bits} bits")
    if bits == 8:
        return np.asarray(data[:count].view(np.int8).astype(np.int16) - sign_extended(header >> 104, 8))
    codes = np.array([header >> 112 + 9 * entry & 511 for entry in range(16)], np.int16)
    indices = data[:, None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    return np.asarray(np.where(codes & 1, -(codes >> 1), codes >> 1)[indices.ravel()[:count]])


@lru_cache(maxsize=64)
def _block_places(layout: WeightLayout, npu: U85Npu, depth: int, backwards: bool) -> tuple[Array, int]:
    """Where each weight (output, y, x, input) of a block `depth` deep lies in the stream, and the block's length."""
    output, _, _, channel = np.ogrid[:depth, :1, :1, : layout.inputs]
    tap, taps, taps_before, all_taps = _taps(layout, npu)
    groups, (output_group, lane) = ceil_div(depth, layout.group), np.divmod(output, layout.group)
    per_slice = 1 if layout.traversal is Traversal.DEPTHWISE else layout.slice_depth // layout.pass_depth
    all_passes, own_pass = ceil_div(layout.inputs, layout.pass_depth), channel // layout.pass_depth
    first_pass = own_pass - own_pass % per_slice
    passes = np.minimum(per_slice, all_passes - first_pass)  # of the weight's slice
    passes_before = all_passes - first_pass - passes if backwards else first_pass

    # A cell is one tap of one pass, for one group of outputs.
    cell = (
        (passes_before * all_taps + taps_before * passes) * groups
        + ((own_pass - first_pass) * groups + output_group) * taps
        + tap
    )
    run_number, in_run = np.divmod(channel % layout.pass_depth, layout.run)
    cell_values = layout.pass_depth * layout.group
    places = cell * cell_values + (run_number * layout.group + lane) * layout.run + in_run
    return places, all_passes * all_taps * groups * cell_values


def _taps(layout: WeightLayout, npu: U85Npu) -> tuple[Array, Array, Array, int]:
    """For each tap: its number in its sub-kernel, that one's padded size, and the sizes before. Then their total."""
    window, multiple = layout.window, layout.tap_multiple
    gap = depthwise_gap(npu, layout.element_bytes) if layout.traversal is Traversal.DEPTHWISE else 0
    step_y, step_x = (1, 1) if layout.traversal is Traversal.DEPTH_FIRST else (window.stride_y, window.stride_x)
    rows, columns = SUB_KERNEL_SIDE // window.dilation_y, SUB_KERNEL_SIDE // window.dilation_x
    tap, taps, before = np.zeros((3, window.height, window.width, 1), np.int64)
    total = 0
    for left, top in product(range(0, window.width, columns), range(0, window.height, rows)):
        area, count = np.s_[top : top + rows, left : left + columns], 0
        for y, x in product(range(step_y), range(step_x)):
            phase = tap[area][y::step_y, x::step_x]
            phase[...] = count + np.arange(phase.size).reshape(phase.shape)
            phase[1::2] = phase[1::2, ::-1].copy()
            count += phase.size
        tap[area] += tap[area] // multiple * gap
        size = ceil_div(count, multiple) * (multiple + gap)
        taps[area], before[area] = size, total
        total += size
    return tap, taps, before, total
