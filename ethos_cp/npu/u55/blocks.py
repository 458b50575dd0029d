"""Block configs, and the SHRAM banks that each needs."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ethos_cp.hw.npu import BRICK_CHANNELS, SUB_KERNEL_SIDE, Hwc
from ethos_cp.hw.u55.npus import BANK_BYTES, LUT_BANKS, MAX_BLOCK, OUTPUT_BANKS, U55Npu
from ethos_cp.hw.u55.rates import CHANNEL_GROUP, input_slice_depth
from ethos_cp.hw.workload import Traversal
from ethos_cp.integers import ceil_div, round_up
from ethos_cp.ir.graph import Array
from ethos_cp.ir.program import Kernel, Operation, Upscale, Window
from ethos_cp.schedule.costs import KernelConfig


class Shram(NamedTuple):
    """Bank numbers: inputs lie below `input_end`, accumulators from `accumulator_start`, tables from `lut_start`."""

    input_end: int
    second_input_start: int
    accumulator_start: int
    lut_start: int
    accumulator_bits: int


class U55Config(NamedTuple):
    block: Hwc
    traversal: Traversal
    shram: Shram

    @property
    def traversal_name(self) -> str:
        return self.traversal.value


def as_u55_config(config: KernelConfig) -> U55Config:
    """Scheduling hands back only the configs that this back end made."""
    assert isinstance(config, U55Config)
    return config


class KernelShape(NamedTuple):
    """All of a kernel that decides which blocks are legal."""

    operation: Operation
    ofm: Hwc
    ifm_depth: int
    ifm_element_bytes: int
    window: Window
    has_second_map: bool
    accumulator_bits: int
    has_lut: bool


class Blocks(NamedTuple):
    """Parallel arrays."""

    height: Array
    width: Array
    depth: Array


def shape_of(kernel: Kernel) -> KernelShape:
    return KernelShape(
        kernel.operation,
        Hwc(*kernel.ofm.shape),
        kernel.ifm.depth,
        kernel.ifm.element_bytes,
        kernel.window,
        kernel.ifm2 is not None,
        40 if kernel.wide_accumulators else 32,
        kernel.lut is not None,
    )


def traversals(shape: KernelShape) -> tuple[Traversal, ...]:
    if shape.operation is Operation.CONV:
        if shape.ifm_depth <= CHANNEL_GROUP:
            return (Traversal.PART_KERNEL_FIRST,)
        if shape.window.height * shape.window.width == 1:
            return (Traversal.DEPTH_FIRST,)
        return Traversal.DEPTH_FIRST, Traversal.PART_KERNEL_FIRST
    if shape.operation.is_elementwise:
        return (Traversal.ELEMENTWISE,)
    others = {Operation.REDUCE_SUM: Traversal.DEPTH_FIRST, Operation.DEPTHWISE: Traversal.DEPTHWISE}
    return (others.get(shape.operation, Traversal.POOL),)


def shram_layout(npu: U55Npu, shape: KernelShape, traversal: Traversal, block: Hwc) -> Shram:
    inputs, accumulators = map(int, _banks(npu, shape, traversal, *block))
    top = _top(npu, shape)
    if shape.operation.is_elementwise:
        return Shram(top, OUTPUT_BANKS + inputs, top, top, 32)
    return Shram(OUTPUT_BANKS + inputs, OUTPUT_BANKS + inputs, top - accumulators, top, shape.accumulator_bits)


def is_legal(npu: U55Npu, shape: KernelShape, traversal: Traversal, block: Hwc) -> bool:
    return (
        all(
            0 < side <= most and side % unit == 0
            for side, most, unit in zip(block, MAX_BLOCK, npu.micro_block, strict=True)
        )
        and (block.depth % BRICK_CHANNELS == 0 or (block.depth >= shape.ofm.depth and npu.cores == 1))
        and bool(_fits(npu, shape, traversal, *block))
    )


@lru_cache(maxsize=1024)
def legal_blocks(npu: U55Npu, shape: KernelShape, traversal: Traversal) -> Blocks:
    """The legal blocks that cut the output, or a stripe of it, into pieces of nearly equal size."""
    micro = npu.micro_block
    stripes = {round_up(rows, micro.height) for rows in (1, 2, 3, 4, 6, 8, 16) if rows < shape.ofm.height}
    heights = _even_cuts(shape.ofm.height, micro.height, MAX_BLOCK.height) | stripes
    widths = _even_cuts(shape.ofm.width, micro.width, MAX_BLOCK.width)
    whole_depth = round_up(shape.ofm.depth, micro.depth * npu.cores)
    depths = set(range(BRICK_CHANNELS, min(shape.ofm.depth, MAX_BLOCK.depth + 1), BRICK_CHANNELS))
    depths |= {whole_depth} if whole_depth <= MAX_BLOCK.depth else set()
    grid = [axis.ravel() for axis in np.meshgrid(sorted(heights), sorted(widths), sorted(depths), indexing="ij")]
    fits = _fits(npu, shape, traversal, *grid)
    return Blocks(*(axis[fits] for axis in grid))


def _even_cuts(extent: int, unit: int, most: int) -> set[int]:
    return {
        round_up(ceil_div(extent, ceil_div(extent, side)), unit)
        for side in range(unit, min(most, round_up(extent, unit)) + 1, unit)
    }


def _top(npu: U55Npu, shape: KernelShape) -> int:
    return npu.banks if npu.shares_lut_memory and not shape.has_lut else npu.banks - LUT_BANKS


def _fits(npu: U55Npu, shape: KernelShape, traversal: Traversal, *block: Any) -> Any:
    inputs, accumulators = _banks(npu, shape, traversal, *block)
    return OUTPUT_BANKS + inputs * (1 + shape.has_second_map) + accumulators <= _top(npu, shape)


def _banks(
    npu: U55Npu, shape: KernelShape, traversal: Traversal, height: Any, width: Any, depth: Any
) -> tuple[Any, Any]:
    """The banks for one input and for the accumulators. The sides are numbers or arrays."""
    window, size, micro = shape.window, shape.ifm_element_bytes, npu.micro_block
    area = _input_side(height, window.stride_y, window.span_y, window, micro.height)
    area = area * _input_side(width, window.stride_x, window.span_x, window, micro.width)
    input_depth = depth
    if traversal.mixes_channels:
        input_depth = round_up(min(shape.ifm_depth, input_slice_depth(traversal, size)), 4 if size == 2 else 8)
    granule = npu.ifm32_granule_banks if size == 4 else npu.ifm_granule_banks
    inputs = _double_buffered(area * round_up(input_depth * size, 8), granule)
    if shape.operation.is_elementwise:
        return inputs, 0
    rows = 1 if micro.height == 2 and shape.ofm.height == 1 and window.height == 1 else height
    granule = npu.acc40_granule_banks if shape.accumulator_bits == 40 else npu.acc32_granule_banks
    return inputs, _double_buffered(rows * width * round_up(depth, 8) * shape.accumulator_bits // 8, granule)


def _input_side(outputs: int, stride: int, span: int, window: Window, unit: int) -> int:
    side = (outputs - 1) * stride + min(span, SUB_KERNEL_SIDE) + (window.upscale is Upscale.NEAREST)
    return round_up(ceil_div(side, window.zoom), unit)


def _double_buffered(size_bytes: int, granule_banks: int) -> int:
    return round_up(2 * ceil_div(size_bytes, BANK_BYTES), granule_banks)
