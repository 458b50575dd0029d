"""The ways in which the NPU can run a kernel: traversal, micro-block and block."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np

from ethos_cp.hw.npu import BRICK_CHANNELS, Hwc
from ethos_cp.hw.u85 import buffers, rates
from ethos_cp.hw.u85.npus import MAX_BLOCK, U85Npu
from ethos_cp.hw.u85.workload import Computation
from ethos_cp.hw.workload import Traversal, WindowAxis
from ethos_cp.integers import ceil_div, round_up
from ethos_cp.ir.graph import Array
from ethos_cp.ir.program import Kernel, Operation, Window
from ethos_cp.npu.u85.accumulators import is_preloaded, is_wide
from ethos_cp.npu.u85.orientation import Orientation, orientation_of
from ethos_cp.schedule.costs import KernelConfig

WeightFormat = Literal["standard", "fast", "sparse", "fast sparse"]

_CUTS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 32, 48, 64)  # into how many pieces a side may be cut
_SMALLEST_SHARE = 1 / 12  # of the largest block: smaller ones only add overhead


class U85Config(NamedTuple):
    block: Hwc  # before any transposition
    traversal: Traversal
    micro_block: Hwc
    weight_format: WeightFormat = "standard"

    @property
    def traversal_name(self) -> str:
        return self.traversal.value

    @property
    def is_fast(self) -> bool:
        return self.weight_format.startswith("fast")

    @property
    def is_sparse(self) -> bool:
        return self.weight_format.endswith("sparse")


def as_u85_config(config: KernelConfig) -> U85Config:
    """Scheduling hands back only the configs that this back end made."""
    assert isinstance(config, U85Config)
    return config


class KernelShape(NamedTuple):
    """All of a kernel that decides what it computes, and which blocks are legal."""

    operation: Operation
    ofm: Hwc
    ifm: Hwc
    element_bytes: int
    window: Window
    orientation: Orientation
    output_rates: tuple[float, ...]
    wide: bool
    preloaded: bool

    @property
    def axes(self) -> tuple[WindowAxis, WindowAxis]:
        window = self.window
        return (
            WindowAxis(window.height, window.stride_y, window.dilation_y, zoom=window.zoom),
            WindowAxis(window.width, window.stride_x, window.dilation_x, zoom=window.zoom_x),
        )


def shape_of(kernel: Kernel, npu: U85Npu) -> KernelShape:
    orientation = orientation_of(kernel)

    def output_rate(member: Kernel) -> float:
        is_binary = member.operation.is_elementwise and (member.ifm2 is not None or member.scalar is not None)
        rate = rates.outputs_per_cycle(
            npu, member.operation.name, member.ifm.element_bytes, member.ofm.element_bytes, is_binary
        )
        return rates.rearranged(rate, orientation.axes, orientation.reversed_axis)

    shapes = Hwc(*kernel.ofm.shape), Hwc(*kernel.ifm.shape)
    output_rates = tuple(map(output_rate, kernel.members))
    preloaded = is_preloaded(kernel)
    size = 1 if preloaded else kernel.ifm.element_bytes  # of the first input, which is then not read
    return KernelShape(
        kernel.operation, *shapes, size, kernel.window, orientation, output_rates, is_wide(kernel), preloaded
    )


def computations(npu: U85Npu, shape: KernelShape, rows: int, depth: int, sparse: bool = False) -> Iterator[Computation]:
    """For so many rows and channels of the output: one for each traversal and micro-block."""
    operation, window, (down, across) = shape.operation, shape.window, shape.axes
    computed = shape.orientation.computed(Hwc(rows, shape.ofm.width, depth))
    ifm = computed
    if not (operation is Operation.TRANSPOSE or shape.orientation.turns_input):
        read = min(ceil_div((rows - 1) * down.stride + down.span, down.zoom), shape.ifm.height)
        ifm = Hwc(read, shape.ifm.width, shape.ifm.depth if operation.mixes_channels else depth)
    use = {Operation.MATMUL: "matmul", Operation.REDUCE_SUM: "reduce-sum"}.get(
        operation, "resize" * operation.is_resize
    )
    for traversal in _traversals(operation):
        for micro in buffers.micro_blocks_for(
            npu, traversal, shape.element_bytes, use or "1x1" * (window.height == window.width == 1)
        ):
            yield Computation(
                Traversal.ELEMENTWISE if shape.preloaded else traversal,
                computed,
                ifm,
                shape.element_bytes,
                shape.output_rates,
                micro,
                down,
                across,
                shape.wide,
                sparse,
            )


def legal_blocks(npu: U85Npu, shape: KernelShape, work: Computation) -> tuple[Array, ...]:
    """The heights, widths and depths of those that cut the output into pieces of nearly equal size."""
    limits = zip(work.shape, _units(shape, work), _largest(npu, shape), strict=True)
    grid = [axis.ravel() for axis in np.meshgrid(*(_even_cuts(*each) for each in limits), indexing="ij", copy=False)]
    volumes = np.where(_fits(npu, shape, work, *grid), grid[0] * grid[1] * grid[2], 0)
    useful = volumes >= max(_SMALLEST_SHARE * volumes.max(), 1) if work.traversal.mixes_channels else volumes > 0
    return tuple(axis[useful] for axis in grid)


def is_legal(npu: U85Npu, shape: KernelShape, work: Computation, block: Hwc) -> bool:
    limits = zip(block, _units(shape, work), _largest(npu, shape), strict=True)
    return all(0 < side <= most and side % unit == 0 for side, unit, most in limits) and bool(
        _fits(npu, shape, work, *block)
    )


def has_block(npu: U85Npu, shape: KernelShape) -> bool:
    """A planar output needs 16 rows or columns in a block, and under a large window their input may not fit."""
    works = computations(npu, shape, shape.ofm.height, shape.ofm.depth)
    return any(_fits(npu, shape, work, *_units(shape, work)) for work in works)


def _traversals(operation: Operation) -> tuple[Traversal, ...]:
    if operation is Operation.CONV:
        return Traversal.DEPTH_FIRST, Traversal.PART_KERNEL_FIRST
    if operation.is_elementwise or operation.is_resize or operation is Operation.GATHER:
        return (Traversal.ELEMENTWISE,)
    if operation.mixes_channels:
        return (Traversal.DEPTH_FIRST,)
    return (Traversal.DEPTHWISE if operation is Operation.DEPTHWISE else Traversal.POOL,)


def _units(shape: KernelShape, work: Computation) -> list[int]:
    """Of which each side is a multiple. The one that is stored as channels fills bricks."""
    height, width, depth = work.micro_block
    units = [height, width, BRICK_CHANNELS if shape.operation.is_elementwise else max(depth, BRICK_CHANNELS)]
    if shape.operation.is_resize:
        units[:2] = 1, 1
    stored_depth = shape.orientation.axes[2]
    units[stored_depth] = max(units[stored_depth], BRICK_CHANNELS)
    return units


def _largest(npu: U85Npu, shape: KernelShape) -> Hwc:
    if shape.operation.is_resize:
        widest = buffers.widest_resize_block(npu, shape.element_bytes, shape.window.zoom_x, shape.window.stride_x)
        return Hwc(1, widest, BRICK_CHANNELS)
    if shape.operation is Operation.REVERSE:
        return MAX_BLOCK._replace(depth=BRICK_CHANNELS)
    return MAX_BLOCK if shape.orientation.axes[2] == 2 else MAX_BLOCK._replace(depth=MAX_BLOCK.height)


@lru_cache(maxsize=4096)
def _even_cuts(extent: int, unit: int, most: int) -> list[int]:
    fewest = ceil_div(extent, most // unit * unit)
    sides = {round_up(ceil_div(extent, count), unit) for count in (fewest, *_CUTS) if count >= fewest}
    return sorted(sides | {side for side in (unit, 2 * unit, 4 * unit) if side <= min(extent, most)})


def _fits(npu: U85Npu, shape: KernelShape, work: Computation, height: Any, width: Any, depth: Any) -> Any:
    """The sides are numbers or arrays."""
    size = work.element_bytes
    has_sums = buffers.accumulator_bytes(height, width, depth, shape.wide) <= npu.accumulator_bytes
    if shape.preloaded:
        return has_sums
    if work.traversal is Traversal.ELEMENTWISE:
        # No buffer holds such a block, but a row of each of Vela's fits this one.
        return width * depth * size <= npu.output_bytes
    job_depth = used = depth
    if work.traversal.mixes_channels:
        job_depth = buffers.slice_depth(npu, work.traversal, size, work.micro_block.depth, work.sparse)
        used = min(job_depth, work.ifm.depth)
    rows, columns = buffers.input_side(height, work.rows), buffers.input_side(width, work.columns)
    has_input = (
        buffers.input_bytes(npu, work.micro_block, rows, columns, job_depth * size, used * size) <= npu.input_bytes
    )
    return has_input & has_sums
