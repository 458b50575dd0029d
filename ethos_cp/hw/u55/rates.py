"""How fast each unit of the NPU works. docs/internals/cycle-model.md gives the evidence."""

from enum import IntEnum
from functools import lru_cache
from math import gcd

from ethos_cp.hw.npu import BRICK_CHANNELS, SUB_KERNEL_SIDE, Hwc
from ethos_cp.hw.target import Memory, Target
from ethos_cp.hw.u55.npus import U55Npu, as_u55
from ethos_cp.hw.workload import BusTransfer, MapLayout, Traversal, pieces, streaming_rate
from ethos_cp.integers import ceil_div, round_up

# Fitted to published cycle counts.
OUTPUT_EXTRA_CYCLES = 1 / 16  # per element and core, on top of Arm's table
WEIGHT_BYTES_IN_FLIGHT = 1024  # per core
COMMAND_BYTES_IN_FLIGHT = 256
KERNEL_START_CYCLES = 20  # filling the units' own pipelines

# From Arm's figures.
STEP_CYCLES = 4  # one MAC step on one micro-block
STEP_WEIGHTS = 32  # per output channel
DECODED_WEIGHTS_PER_CYCLE = 8
CHANNEL_GROUP = 8
INPUT_BUFFERS = 2
REQUEST_SLOTS = (8, 16)  # bursts that may be outstanding on a port, by product


class OutputClass(IntEnum):
    UNARY_32 = 0  # elementwise, with 32-bit inputs
    BINARY_32 = 1
    WIDENING_MUL = 2  # to 32 bits
    MUL = 3  # and anything with 40-bit accumulators
    PLAIN_ADD = 4  # or subtract, in operand scaling mode 0
    RESCALING_ADD = 5
    MAX_POOL = 6
    OTHER = 7


# Cycles per element on one core, by that core's MAC count and then by class.
OUTPUT_CYCLES = {
    32: (2.0, 3.0, 3.0, 3.0, 4.0, 6.0, 1.0, 2.0),
    64: (1.0, 1.5, 1.5, 1.5, 2.0, 3.0, 0.5, 1.0),
    128: (0.75, 1.25, 0.75, 0.75, 1.0, 1.5, 0.25, 0.5),
    256: (0.625, 1.125, 0.5, 0.375, 0.5, 0.75, 0.125, 0.25),
}
LUT_CYCLES = 1.0  # per element on one core, for a lookup table, tanh or sigmoid


def output_class(operation: str, ifm_bytes: int, ofm_bytes: int, wide: bool, rescales: bool) -> OutputClass:
    """`operation` is a name such as ADD, `wide` means 40-bit accumulators, `rescales` an operand scaling mode not 0."""
    if wide:
        return OutputClass.MUL
    if ifm_bytes == 4 and operation != "REDUCE_SUM":
        return OutputClass.UNARY_32 if operation in ("LEAKY_RELU", "ABS", "CLZ") else OutputClass.BINARY_32
    if operation == "MUL":
        return OutputClass.WIDENING_MUL if ofm_bytes == 4 else OutputClass.MUL
    if operation in ("ADD", "SUB"):
        return OutputClass.RESCALING_ADD if rescales else OutputClass.PLAIN_ADD
    return OutputClass.MAX_POOL if operation == "MAX_POOL" else OutputClass.OTHER


def output_cycles_per_element(npu: U55Npu, kind: OutputClass, lut: bool) -> float:
    """With all cores at work."""
    cycles = max(OUTPUT_CYCLES[npu.macs // npu.cores][kind], LUT_CYCLES if lut else 0.0)
    return (cycles + OUTPUT_EXTRA_CYCLES) / npu.cores


def padded_depth(npu: U55Npu, depth: int) -> int:
    """The channels that are worked on to give `depth` of them."""
    return round_up(depth, CHANNEL_GROUP * npu.cores)


def input_slice_depth(traversal: Traversal, element_bytes: int) -> int:
    """How many input channels one job of a convolution takes."""
    return 16 if element_bytes == 2 or traversal is Traversal.PART_KERNEL_FIRST else 32


@lru_cache(maxsize=4096)
def mac_steps(traversal: Traversal, taps: tuple[int, int], dilation: tuple[int, int], depth: int, size: int) -> float:
    """The steps that one micro-block of output takes, from `depth` input channels of `size` bytes."""
    if traversal is Traversal.ELEMENTWISE:
        return 0
    rows, columns = (pieces(count, SUB_KERNEL_SIDE // gap) for count, gap in zip(taps, dilation, strict=True))
    sub_kernels = [(height * width, down * across) for height, down in rows for width, across in columns]
    if traversal is Traversal.POOL:
        return size * sum(count * max(area / STEP_CYCLES, 1) for area, count in sub_kernels)
    if traversal is Traversal.DEPTHWISE:
        return sum(count * ceil_div(area, 4) for area, count in sub_kernels)
    if traversal is Traversal.PART_KERNEL_FIRST:
        groups = ceil_div(depth, CHANNEL_GROUP)
        return groups * sum(count * ceil_div(area, 2 if size == 2 else 4) for area, count in sub_kernels)
    return taps[0] * taps[1] * ceil_div(depth, input_slice_depth(traversal, size))


def step_cycles(npu: U55Npu, traversal: Traversal, micro_blocks: int, element_bytes: int) -> int:
    """One step over a block's `micro_blocks` spatial micro-blocks, for one micro-block of channels."""
    cycles = STEP_CYCLES * micro_blocks
    if traversal is Traversal.POOL:
        return cycles
    if traversal is Traversal.DEPTHWISE:
        cycles *= element_bytes
    return max(cycles, STEP_WEIGHTS * npu.micro_block.depth // DECODED_WEIGHTS_PER_CYCLE)


def burst_transfer(target: Target, memory: Memory, run_bytes: int, alignment: int, write: bool) -> BusTransfer:
    """Moving one run of adjacent bytes whose address is some multiple of `alignment`."""
    beat_bytes, rate = target.npu.bus_bytes, target.bytes_per_cycle(memory)
    granule = gcd(alignment, beat_bytes)
    size_bytes = round_up(run_bytes, granule) + beat_bytes - granule
    latency = memory.write_latency if write else memory.read_latency
    slot_cycles = min(latency / REQUEST_SLOTS[as_u55(target.npu).product], memory.burst_bytes / rate)
    bursts = max(1, run_bytes / memory.burst_bytes)
    return BusTransfer(size_bytes, max(size_bytes / rate, bursts * slot_cycles))


def box_transfer(target: Target, layout: MapLayout, box: Hwc, write: bool = False) -> BusTransfer:
    """Moving a box of a feature map."""
    height, width, depth = box
    size = layout.element_bytes
    if layout.bricked:
        alignment = BRICK_CHANNELS * size
        runs = [(width * alignment, ceil_div(depth, BRICK_CHANNELS))]
    elif depth * size == layout.stride_x and not (write and depth > BRICK_CHANNELS):
        alignment = width * layout.stride_x
        runs = [(alignment, 1)]
    else:
        alignment = layout.stride_x
        burst_depth = BRICK_CHANNELS * target.npu.cores if write else depth  # results leave a brick at a time
        runs = [(channels * size, count * width) for channels, count in pieces(depth, burst_depth)]
    memory = target.regions[layout.region]
    size_bytes = cycles = 0.0
    for run_bytes, count in runs:
        run = burst_transfer(target, memory, run_bytes, alignment, write)
        size_bytes += height * count * run.size_bytes
        cycles += height * count * run.cycles
    return BusTransfer(size_bytes, cycles)


def weight_bytes_per_cycle(target: Target, memory: Memory) -> float:
    """How fast a kernel can stream encoded weights from a memory. Only a DMA is sure of the full bandwidth."""
    return streaming_rate(target, memory, WEIGHT_BYTES_IN_FLIGHT * target.npu.cores)
