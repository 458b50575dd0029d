"""The work that one kernel command gives each unit, in closed form.

The sides of a block may be arrays, so the compiler ranks all blocks at once by the sums that time one.
"""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from ethos_cp.hw.npu import BRICK_CHANNELS, SUB_KERNEL_SIDE, Hwc
from ethos_cp.hw.target import Target
from ethos_cp.hw.u85 import rates
from ethos_cp.hw.u85.buffers import Sides, accumulator_bytes, input_bytes, input_side, slice_depth
from ethos_cp.hw.u85.npus import U85Npu, as_u85
from ethos_cp.hw.workload import (
    BusTransfer,
    ConstantStream,
    KernelCost,
    MapLayout,
    MapOperand,
    Stage,
    Traversal,
    WindowAxis,
    by_port,
)
from ethos_cp.integers import ceil_div, round_up


class Computation(NamedTuple):
    """What a command computes, wherever its operands lie."""

    traversal: Traversal
    shape: Hwc  # of its results, before any transposition
    ifm: Hwc
    element_bytes: int  # of the IFM
    output_rates: tuple[float, ...]  # results per cycle, of each member of its chain
    micro_block: Hwc
    rows: WindowAxis = WindowAxis()
    columns: WindowAxis = WindowAxis()
    wide: bool = False  # 48-bit accumulators
    sparse: bool = False


class Placement(NamedTuple):
    """Where its operands lie."""

    ifm: MapLayout | None
    others: tuple[MapOperand, ...]  # read as the results are made
    ofm: MapLayout | None
    axes: tuple[int, ...] = (0, 1, 2)  # as the OFM is stored
    matrix: MapLayout | None = None  # the second input of a matmul
    weights: ConstantStream = ConstantStream()
    scales: ConstantStream = ConstantStream()
    fast: bool = False  # the weights' format


@lru_cache(maxsize=8192)
def mac_cycles(npu: U85Npu, work: Computation) -> float:
    depth = slice_depth(npu, work.traversal, work.element_bytes, work.micro_block.depth, work.sparse)
    taps = rates.sub_kernel_taps(work.rows, work.columns)
    each = rates.micro_block_cycles(work.traversal, taps, work.ifm.depth, depth, work.element_bytes, work.sparse)
    return each * prod(map(ceil_div, work.shape, work.micro_block))


def output_cycles(work: Computation) -> float:
    """The unit takes up to 16 channels of one pixel at a time, and with more to spare a second pixel."""
    height, width, depth = work.shape
    cycles = 0.0
    for rate in work.output_rates:
        channels, pixels = min(max(int(rate), 1), BRICK_CHANNELS), max(int(rate) // BRICK_CHANNELS, 1)
        cycles += height * round_up(width, pixels) * round_up(depth, channels) / rate
    return cycles or 1.0  # a command without output still ends


class Tiling:
    """A computation that is cut into blocks."""

    def __init__(self, target: Target, work: Computation, height: Sides, width: Sides, depth: Sides) -> None:
        self.target, self.work, self.npu = target, work, as_u85(target.npu)
        self.block = height, width, depth
        self.counts = down, across, deep = [ceil_div(*pair) for pair in zip(work.shape, self.block, strict=True)]
        self.sides = [np.minimum(*pair) for pair in zip(work.shape, self.block, strict=True)]
        self.spatial_blocks = down * across
        self.blocks = self.spatial_blocks * deep
        mixes, size, micro = work.traversal.mixes_channels, work.element_bytes, work.micro_block
        self.slice_depth = slice_depth(self.npu, work.traversal, size, micro.depth, work.sparse)
        self.slices = ceil_div(work.ifm.depth, self.slice_depth) if mixes else 1
        self.taps = rates.sub_kernel_taps(work.rows, work.columns)
        self.sub_kernels = sum(count for _, count in self.taps)
        self.jobs = self.blocks * self.slices * self.sub_kernels

        # The share of all the work that the first block has, and the last.
        ends = (
            extent - (count - 1) * side for extent, count, side in zip(work.shape, self.counts, self.block, strict=True)
        )
        self._shares = prod(self.sides) / prod(work.shape), prod(ends) / prod(work.shape)
        mac = mac_cycles(self.npu, work)
        self.mac = self._stage(mac + self.jobs * (rates.JOB_CYCLES if mac else 0))
        self.output = self._stage(output_cycles(work))
        self._windows = rates.WINDOWS[self.npu.macs]
        self._transfers: dict[object, BusTransfer] = {}

    def cost(self, place: Placement) -> KernelCost:
        target, regions = self.target, self.target.regions
        read_bytes: list[Sides] = [0.0] * 3
        written_bytes, busy_cycles = read_bytes[:], read_bytes[:]

        def tally(moved: list[Sides], region: int, transfer: BusTransfer) -> None:
            moved[region], busy_cycles[region] = (
                moved[region] + transfer.size_bytes,
                busy_cycles[region] + transfer.cycles,
            )

        reads = [(each.layout.region, self._read(each)) for each in place.others]
        reads += [(place.ifm.region, self._read_ifm(place.ifm))] if place.ifm else []
        fetch_cycles: Sides = 0.0
        for region, read in reads:
            tally(read_bytes, region, read)
            rate = min(
                rates.channel_rate(target, regions[region], self._windows.inputs), rates.fill_bytes_per_cycle(self.npu)
            )
            fetch_cycles = np.maximum(fetch_cycles, np.maximum(read.cycles, read.size_bytes / rate))
        weight_cycles: Sides = 0.0
        constants = list(self._constants(place))
        for (region, size_bytes), cycles in constants:
            moved = self.spatial_blocks * size_bytes
            tally(read_bytes, region, BusTransfer(moved, moved / target.bytes_per_cycle(regions[region])))
            weight_cycles = np.maximum(weight_cycles, cycles)
        written = self._write(place.ofm, place.axes) if place.ofm else BusTransfer(0.0, 0.0)
        tally(written_bytes, place.ofm.region if place.ofm else 0, written)
        read_latency = max((regions[region].read_latency for region, _ in reads), default=0)
        return KernelCost(
            blocks=self.blocks,
            jobs=self.jobs,
            fetch=self._stage(fetch_cycles, self.slices * self.sub_kernels),
            mac=self.mac,
            output=self.output,
            write=self._stage(written.cycles),
            weight_cycles=weight_cycles,
            turnaround_cycles=self._turnaround(fetch_cycles, read_latency),
            start_cycles=rates.KERNEL_START_CYCLES + rates.START_LATENCIES * read_latency,
            read_latency=read_latency,
            weight_latency=max((regions[stream.region].read_latency for stream, _ in constants), default=0),
            write_latency=regions[place.ofm.region].write_latency if place.ofm else 0,
            read_bytes=tuple(read_bytes),
            written_bytes=tuple(written_bytes),
            busy_cycles=tuple(busy_cycles),
            port_cycles=by_port(target, busy_cycles),
        )

    @cached_property
    def job_bytes(self) -> Sides:
        """Of the input buffer."""
        work, (height, width, depth), size = self.work, self.sides, self.work.element_bytes
        job_depth, used = depth, depth
        if work.traversal.mixes_channels:
            job_depth, used = self.slice_depth, min(self.slice_depth, work.ifm.depth)
        rows = np.minimum(input_side(height, work.rows), work.ifm.height)  # padding takes no room
        columns = np.minimum(input_side(width, work.columns), work.ifm.width)
        needed = input_bytes(self.npu, work.micro_block, rows, columns, job_depth * size, used * size)
        return np.maximum(needed, 1)  # another compiler's command may read nothing but padding

    def _stage(self, total: Sides, parts: int = 1) -> Stage:
        return Stage(total, total * self._shares[0] / parts, total * self._shares[1] / parts)

    def _turnaround(self, fetch_cycles: Sides, latency: int) -> Sides:
        """A buffer without room for a second block makes the units on its two sides take turns."""
        if not self.work.traversal.mixes_channels:  # the others free the buffers as they go
            return fetch_cycles
        jobs_held = np.maximum(self.npu.input_bytes / self.job_bytes, 1)
        blocks_held = self.npu.accumulator_bytes / accumulator_bytes(
            self.sides[0], self.sides[1], self.sides[2], self.work.wide
        )
        inputs = ((self.jobs - 1) * latency + fetch_cycles + self.mac.total) / jobs_held
        outputs = (self.mac.total + self.output.total) / np.clip(blocks_held, 1, 2)
        return np.maximum(np.maximum(inputs, outputs), fetch_cycles)

    def _constants(self, place: Placement) -> Iterator[tuple[ConstantStream, Sides]]:
        """What each block of pixels reads again, and how long they all take over it."""
        target, work, windows, reads = self.target, self.work, self._windows, self.spatial_blocks

        def rate(stream: ConstantStream, window_bytes: float) -> float:
            return rates.channel_rate(target, target.regions[stream.region], window_bytes)

        if place.matrix:
            stream = ConstantStream(
                place.matrix.region, work.shape.depth * round_up(work.ifm.depth * work.element_bytes, 16)
            )
            yield (
                stream,
                reads * stream.size_bytes / min(rate(stream, windows.inputs), rates.fill_bytes_per_cycle(self.npu)),
            )
        if size_bytes := place.weights.size_bytes:
            inputs = work.ifm.depth if work.traversal.mixes_channels else 1
            each = rates.stream_values(
                self.npu, work.traversal, self.taps, inputs, self.slice_depth, work.element_bytes, work.sparse
            )
            values = each * round_up(work.shape.depth, work.micro_block.depth)
            real_values = work.shape.depth * work.rows.taps * work.columns.taps * inputs
            decoding = rates.decoding_cycles(self.npu, values, real_values, size_bytes, place.fast)
            window_bytes = rates.WEIGHT_WINDOW_SHARE * (windows.fast_weights if place.fast else windows.weights)
            yield place.weights, reads * max(decoding, size_bytes / rate(place.weights, window_bytes))
        if size_bytes := place.scales.size_bytes:
            yield (
                place.scales,
                (reads * size_bytes - rates.EARLY_SCALE_BYTES) / rate(place.scales, rates.SCALE_BYTES_IN_FLIGHT),
            )

    def _read_ifm(self, layout: MapLayout) -> BusTransfer:
        """Alternate blocks of channels take the slices backwards, and find the last of them still in the buffer."""
        if ("ifm", layout) not in self._transfers:
            work, (down, across, deep) = self.work, self.counts
            rows = _reach(work.shape.height, down, work.ifm.height, work.rows)
            columns = _reach(work.shape.width, across, work.ifm.width, work.columns)
            piece, passes = self.sides[2], 1
            if work.traversal.mixes_channels:
                kept = np.minimum(self.npu.input_bytes // self.job_bytes, self.slices) * (self.sub_kernels == 1)
                piece, passes = min(self.slice_depth, work.ifm.depth), deep - (deep - 1) * kept / self.slices
            # Another compiler's command may read nothing but padding.
            width = np.minimum(input_side(self.sides[1], work.columns), max(work.ifm.width, 1))
            moved = self._move(layout, rows * columns * passes, width, work.ifm.depth, piece, write=False)
            self._transfers["ifm", layout] = moved
        return self._transfers["ifm", layout]

    def _read(self, operand: MapOperand) -> BusTransfer:
        """Each block reads a broadcast operand again."""
        if operand not in self._transfers:
            extents = [own if own > 1 else count for own, count in zip(operand.shape, self.counts, strict=True)]
            pixels = extents[0] * extents[1] * (extents[2] if operand.shape.depth == 1 else 1)
            width, depth = np.minimum(self.sides[1], operand.shape.width), operand.shape.depth
            self._transfers[operand] = self._move(
                operand.layout, pixels, width, depth, min(depth, BRICK_CHANNELS), False
            )
        return self._transfers[operand]

    def _write(self, layout: MapLayout, axes: tuple[int, ...]) -> BusTransfer:
        if (layout, axes) not in self._transfers:
            (height, width, depth), sides = ([each[axis] for axis in axes] for each in (self.work.shape, self.sides))
            piece = np.minimum(sides[2], BRICK_CHANNELS)  # results leave a brick at a time
            self._transfers[layout, axes] = self._move(layout, height * width, sides[1], depth, piece, write=True)
        return self._transfers[layout, axes]

    def _move(
        self, layout: MapLayout, pixels: Sides, width: Sides, depth: int, piece: Sides, write: bool
    ) -> BusTransfer:
        """Of so many pixels of `depth` channels, in rows of `width` and in pieces of some channels."""
        size, memory = layout.element_bytes, self.target.regions[layout.region]
        if layout.bricked:
            run_bytes = alignment = width * BRICK_CHANNELS * size
            runs = pixels / width * ceil_div(depth, BRICK_CHANNELS)
        else:
            is_dense = piece * size == layout.stride_x
            run_bytes = np.where(is_dense, width * layout.stride_x, piece * size)
            alignment = np.where(is_dense, run_bytes, layout.stride_x)
            runs = np.where(
                is_dense, pixels / width, pixels * np.maximum(ceil_div(depth, piece) - 0.5, depth / piece).clip(1)
            )
        run = rates.burst_transfer(self.target, memory, run_bytes, alignment, write)
        return BusTransfer(runs * run.size_bytes, np.maximum(runs * run.cycles, 0 if write else pixels))


def _reach(outputs: int, blocks: Sides, inputs: int, axis: WindowAxis) -> Sides:
    """How many inputs along an axis all blocks read for all sub-kernels: with halo, without padding."""
    sub_kernels = ceil_div(axis.span, SUB_KERNEL_SIDE * axis.zoom)
    padding = max((outputs - 1) * axis.stride + axis.span - inputs * axis.zoom, 0)
    reached = sub_kernels * (outputs - blocks) * axis.stride + blocks * axis.span - padding
    return np.maximum(reached / axis.zoom, blocks)


@lru_cache(maxsize=8192)
def kernel_cost(target: Target, work: Computation, block: Hwc, place: Placement) -> KernelCost:
    return Tiling(target, work, *block).cost(place)
