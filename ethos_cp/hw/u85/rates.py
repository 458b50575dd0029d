"""How fast each unit of the NPU works. docs/internals/cycle-model.md gives the evidence.

Sides and counts may be arrays.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ethos_cp.hw.npu import SUB_KERNEL_SIDE
from ethos_cp.hw.target import Memory, Target
from ethos_cp.hw.u85.buffers import Sides
from ethos_cp.hw.u85.npus import U85Npu
from ethos_cp.hw.workload import BusTransfer, Pieces, Traversal, WindowAxis, pieces, streaming_rate
from ethos_cp.integers import ceil_div, round_up

# Fitted to published cycle counts.
KERNEL_START_CYCLES = 60  # filling the units' own pipelines
START_LATENCIES = 1  # of its inputs' memory that a kernel waits, beyond that of its first read
JOB_CYCLES = 4  # that the MAC array loses between jobs
WEIGHT_WINDOW_SHARE = 0.75  # that is really in flight
EARLY_SCALE_BYTES = 128  # that arrive while the kernel before still runs

# From Arm's figures.
COMMAND_BYTES_IN_FLIGHT = 512
LONGEST_BURST_BYTES = 256
LEAST_STEP_CYCLES = 4  # on one micro-block
CHANNELS_PER_CYCLE = 8  # of the input, for each output of a micro-block
DIVISION_CYCLES = 33
DRAM_PAUSE_SHARE = 0.2  # of the time, in the reference system
FAST_VALUES_PER_CYCLE = 32  # twice as many from a palette
SCALE_BYTES_IN_FLIGHT = 256


class Windows(NamedTuple):
    """The bytes that each read channel may have in flight."""

    inputs: int
    weights: int
    fast_weights: int
    dma: int


WINDOWS = {
    128: Windows(1024, 2048, 2048, 1664),
    256: Windows(1664, 2048, 2048, 2048),
    512: Windows(2048, 4096, 4096, 2048),
    1024: Windows(4096, 6656, 3328, 4096),
    2048: Windows(4096, 8192, 4096, 4096),
}

# Results in a cycle, by MACs: of 8, 16, 32 and 64 bits, and from two 32-bit inputs.
_OUTPUTS = {
    128: (2, 2, 2, 1, 1),
    256: (4, 4, 4, 2, 2),
    512: (8, 8, 4, 2, 4),
    1024: (16, 8, 4, 2, 4),
    2048: (32, 16, 8, 4, 8),
}


def fill_bytes_per_cycle(npu: U85Npu) -> int:
    """Into the input buffer."""
    return 32 if npu.macs == 2048 else 16


def outputs_per_cycle(npu: U85Npu, operation: str, ifm_bytes: int, ofm_bytes: int, is_binary: bool) -> float:
    """`operation` is a name such as ADD."""
    if operation == "DIV":
        return 1 / DIVISION_CYCLES
    return _OUTPUTS[npu.macs][4 if is_binary and ifm_bytes == 4 else ofm_bytes.bit_length() - 1]


@lru_cache(maxsize=4096)
def sub_kernel_taps(rows: WindowAxis, columns: WindowAxis) -> Pieces:
    if rows.zoom * columns.zoom > 1:  # a resize
        return ((1, 1),)
    down, across = (pieces(axis.taps, SUB_KERNEL_SIDE // axis.dilation) for axis in (rows, columns))
    return tuple((height * width, many * more) for height, many in down for width, more in across)


@lru_cache(maxsize=4096)
def micro_block_cycles(
    traversal: Traversal, taps: Pieces, depth: int, slice_depth: int, size: int, sparse: bool
) -> float:
    """For one micro-block of output, from `depth` input channels of `size` bytes."""
    if traversal is Traversal.ELEMENTWISE:
        return 0
    if not traversal.mixes_channels:
        return sum(count * max(area * size, LEAST_STEP_CYCLES) for area, count in taps)
    rate = CHANNELS_PER_CYCLE * (1 + sparse) / size
    unit, group = (16, 1) if traversal is Traversal.DEPTH_FIRST else (8 * (1 + sparse), 5 * (1 + sparse))
    return sum(
        slices * count * groups * max(round_up(channels, unit) * length / rate, LEAST_STEP_CYCLES)
        for channels, slices in pieces(depth, slice_depth)
        for area, count in taps
        for length, groups in pieces(area, group)
    )


def stream_values(
    npu: U85Npu, traversal: Traversal, taps: Pieces, depth: int, slice_depth: int, size: int, sparse: bool
) -> int:
    """How many values the weight stream holds for each output channel, padding included."""
    if traversal is Traversal.DEPTHWISE:
        return sum(count * ceil_div(area, 10) * (10 + depthwise_gap(npu, size)) for area, count in taps)
    if traversal is Traversal.DEPTH_FIRST:
        return sum(count * area for area, count in taps) * round_up(depth, slice_depth)
    multiple, channels = (10 if size == 2 or sparse else 5), (8 if size == 2 and not sparse else 16)
    return sum(count * round_up(area, multiple) for area, count in taps) * round_up(depth, channels)


def depthwise_gap(npu: U85Npu, size: int) -> int:
    """The zero taps that follow each ten."""
    return 6 if npu.macs > 512 else 2 if npu.macs == 512 or size == 2 else 0


def decoding_cycles(npu: U85Npu, values: int, real_values: int, size_bytes: int, fast: bool) -> float:
    """A standard decoder speeds up with zeros. Any other value takes about a byte, which bounds their number."""
    if fast:
        return values / FAST_VALUES_PER_CYCLE / (2 if size_bytes < values else 1)
    zero_share = 1 - min(real_values, size_bytes) / values
    ease = min(max((zero_share - 0.5) / 0.4, 0), 1)
    return values / npu.decoders * ((1 - ease) / 8 + ease / 32)


def burst_bytes(memory: Memory) -> int:
    """A file that leaves the key out has a length of 1."""
    return min(memory.burst_bytes, LONGEST_BURST_BYTES) if memory.burst_bytes >= 16 else LONGEST_BURST_BYTES


def request_cycles(target: Target, memory: Memory, write: bool) -> float:
    """For how long one request holds its share of the slots."""
    latency, slots = (memory.write_latency, memory.max_writes) if write else (memory.read_latency, memory.max_reads)
    return latency / (slots * target.npu.ports_to(memory.port, memory.ports_used)) if slots else 0.0


def burst_transfer(target: Target, memory: Memory, run_bytes: Sides, alignment: Sides, write: bool) -> BusTransfer:
    """Moving one run of adjacent bytes whose address is some multiple of `alignment`."""
    beat_bytes = target.npu.bus_bytes
    granule = np.gcd(alignment, beat_bytes)
    size_bytes = round_up(run_bytes, granule) + beat_bytes - granule
    waiting = ceil_div(run_bytes, burst_bytes(memory)) * request_cycles(target, memory, write)
    return BusTransfer(size_bytes, np.maximum(size_bytes / target.bytes_per_cycle(memory), waiting))


def channel_rate(target: Target, memory: Memory, window_bytes: float) -> float:
    """Bytes per cycle of one long read."""
    rate = streaming_rate(target, memory, round(window_bytes * (1 - DRAM_PAUSE_SHARE * (memory.kind == "Dram"))))
    return min(rate, burst_bytes(memory) / (request_cycles(target, memory, write=False) or 1e-9))


def dma_bytes_per_cycle(target: Target, memory: Memory) -> float:
    return channel_rate(target, memory, WINDOWS[target.npu.macs].dma)


def rearranged(rate: float, axes: tuple[int, ...], reversed_axis: int | None) -> float:
    """Results leave at half the rate if columns come before rows, or run backwards."""
    return rate / 2 if axes.index(1) < axes.index(0) or reversed_axis == 1 else rate
