"""Finds a kernel's best blocks for a given stripe height and storage, and predicts their cycles."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ethos_cp.hw.npu import ALIGNMENT_BYTES, BRICK_CHANNELS, SCALE_RECORD_BYTES, Hwc
from ethos_cp.hw.target import CONSTANTS, Target
from ethos_cp.hw.u55 import rates
from ethos_cp.hw.u55.npus import as_u55
from ethos_cp.hw.u55.workload import Workload, kernel_cost
from ethos_cp.hw.workload import ConstantStream, KernelCost, MapLayout, MapOperand, Traversal, WindowAxis
from ethos_cp.integers import ceil_div, round_up
from ethos_cp.ir.graph import Array
from ethos_cp.ir.program import Kernel, Scaled, View
from ethos_cp.npu.charges import caution, charges, exposure, pace_cycles, shortlist_length
from ethos_cp.npu.mlw.estimate import SizeEstimator
from ethos_cp.npu.u55 import blocks, weights
from ethos_cp.npu.u55.blocks import U55Config, as_u55_config
from ethos_cp.options import Options
from ethos_cp.schedule.costs import BlockCost, CommandSetting, KernelConfig, Storage

_Estimate = tuple[float, str, tuple[int, int, int]]  # cycles, traversal and block


class _BlockWork(NamedTuple):
    """Arrays with one entry for each block."""

    blocks: blocks.Blocks
    mac_cycles: Array
    output_cycles: float
    spatial_blocks: Array
    depth_blocks: Array
    jobs: Array
    pixels_read: Array


def ordering_of(kernel: Kernel, traversal: Traversal, block_depth: int) -> weights.Ordering:
    window = kernel.window
    bits = 8 * kernel.ifm.element_bytes
    return weights.Ordering(traversal, block_depth, bits, window.dilation_y, window.dilation_x)


def output_class_of(kernel: Kernel) -> rates.OutputClass:
    sizes = kernel.ifm.element_bytes, kernel.ofm.element_bytes
    rescales = kernel.operand_scaling.scaled is not Scaled.BOTH
    return rates.output_class(kernel.operation.name, *sizes, kernel.wide_accumulators, rescales)


def likeness(kernel: Kernel) -> tuple[object, ...]:
    """All of a kernel but its weights that its costs depend on."""
    layouts = tuple((view.shape, view.stride_x, view.element_bytes) for view in kernel.views)
    return blocks.shape_of(kernel), output_class_of(kernel), layouts, kernel.activation is None


class U55KernelCosts:
    def __init__(
        self,
        kernel: Kernel,
        target: Target,
        options: Options,
        twin: U55KernelCosts | None,
        estimator_of: Callable[[Array], SizeEstimator],
    ) -> None:
        """Networks repeat layers, so a kernel takes its shortlists from a `twin` that differs in its values alone."""
        self.kernel, self.target, self.npu, self.options = kernel, target, as_u55(target.npu), options
        self.shape = blocks.shape_of(kernel)
        self._estimator_of = estimator_of
        self._class, self._twin = output_class_of(kernel), twin or self
        self._best: dict[CommandSetting, tuple[BlockCost, ...]] = {}
        self._costs: dict[tuple[CommandSetting, Hwc, Traversal], KernelCost] = {}
        self._works: dict[tuple[Traversal, int, int], _BlockWork] = {}
        self._sizes: dict[tuple[Traversal, int, int, int, bool], int] = {}

    def best(self, setting: CommandSetting) -> tuple[BlockCost, ...]:
        if setting not in self._best:
            if self._twin is self:
                count = shortlist_length(self.options, setting, self.shape.ofm.height)
                ranked = self._alike(setting, count) or sorted(
                    each for traversal in self._traversals for each in self._estimates(setting, traversal, count)
                )
                found = [self._exact(setting, Hwc(*block), Traversal(name)) for _, name, block in ranked[:count]]
            else:
                found = list(self._twin.best(setting))
                if self.kernel.weights and setting.weight_region == CONSTANTS:  # here the stream's size matters
                    configs = [as_u55_config(cost.config) for cost in found]
                    found = [self._exact(setting, each.block, each.traversal) for each in configs]
            self._best[setting] = tuple(sorted(found, key=lambda cost: cost.cycles + self._tie_cycles(cost)))
        return self._best[setting]

    def rivals(self, setting: CommandSetting, config: KernelConfig, count: int) -> list[U55Config]:
        traversal, block = as_u55_config(config).traversal, config.block
        ranked = self._estimates(setting, traversal, count + 1, block.depth if self.kernel.weights else None)
        others = (Hwc(*sides) for _, _, sides in ranked if sides != block)
        return [
            U55Config(each, traversal, blocks.shram_layout(self.npu, self.shape, traversal, each)) for each in others
        ]

    def cost(self, setting: CommandSetting, config: KernelConfig) -> KernelCost:
        return self._cost(setting, config.block, as_u55_config(config).traversal)

    def _alike(self, setting: CommandSetting, count: int | None) -> list[_Estimate]:
        if not setting.like or (traversal := as_u55_config(setting.like).traversal) not in self._traversals:
            return []
        return self._estimates(setting, traversal, count, setting.like.block.depth)

    def _cost(self, setting: CommandSetting, block: Hwc, traversal: Traversal) -> KernelCost:
        if (key := (setting, block, traversal)) not in self._costs:
            self._costs[key] = kernel_cost(self.target, self._workload(*key))
        return self._costs[key]

    def constant_bytes(self, config: KernelConfig, first: int, end: int, bound: bool = False) -> int:
        return self._constant_bytes(as_u55_config(config).traversal, config.block.depth, first, end, bound)

    def _constant_bytes(self, traversal: Traversal, block_depth: int, first: int, end: int, bound: bool = False) -> int:
        if not self.kernel.weights:
            return 0
        key = traversal, block_depth, first, end, bound
        if key not in self._sizes:
            npu, ordering = self.npu, ordering_of(self.kernel, traversal, block_depth)
            ordering = weights.canonical(ordering, npu, self.kernel.weights.values.shape)
            estimator = self._estimator_of(self.kernel.weights.values)
            measure = estimator.bound_bytes if bound else estimator.size_bytes
            self._sizes[key] = measure(
                weights.stream_shape(ordering, npu, self.kernel.weights.values.shape), first, end
            ) + self._scale_bytes(end - first)
        return self._sizes[key]

    @cached_property
    def forced_block(self) -> Hwc | None:
        forced = self.options.force_block_config and Hwc(*self.options.force_block_config)
        ways = blocks.traversals(self.shape)
        return forced if forced and any(blocks.is_legal(self.npu, self.shape, t, forced) for t in ways) else None

    @cached_property
    def _traversals(self) -> tuple[Traversal, ...]:
        npu, forced = self.npu, self.forced_block
        return tuple(
            t for t in blocks.traversals(self.shape) if not forced or blocks.is_legal(npu, self.shape, t, forced)
        )

    def _scale_bytes(self, channels: int) -> int:
        cores = self.npu.cores
        return cores * round_up(ceil_div(channels, cores) * SCALE_RECORD_BYTES, ALIGNMENT_BYTES)

    def _tie_cycles(self, cost: BlockCost) -> float:
        """Among near-equal blocks, prefers the smaller weight stream."""
        return self.constant_bytes(cost.config, 0, self.shape.ofm.depth) / 4

    def _estimates(
        self, setting: CommandSetting, traversal: Traversal, count: int | None, only_depth: int | None = None
    ) -> list[_Estimate]:
        """The best `count` blocks, all ranked at once by a coarse form of `kernel_cost`."""
        target, kernel, depth = self.target, self.kernel, setting.depth or self.shape.ofm.depth
        work = self._work(traversal, setting.rows, depth)
        regions = target.regions
        ports: list[Array | float] = [0.0, 0.0]
        latency = 0
        for view, storage in zip(kernel.inputs, setting.storages, strict=False):
            per_pixel = self._pixel_cycles(work.blocks, view, storage, depth, traversal, write=False)
            ports[regions[storage.region].port] += work.pixels_read * per_pixel * (view.width > 1 or view is kernel.ifm)
            latency = max(latency, regions[storage.region].read_latency)
        busy = np.maximum(work.mac_cycles, work.output_cycles)
        consume = work.output_cycles if traversal is Traversal.ELEMENTWISE else work.mac_cycles
        turnaround = (work.jobs * latency + np.maximum(ports[0], ports[1]) + consume) / rates.INPUT_BUFFERS
        steady = np.maximum(busy, turnaround * (work.jobs > rates.INPUT_BUFFERS))
        per_pixel = self._pixel_cycles(work.blocks, kernel.ofm, setting.storages[-1], depth, traversal, write=True)
        ports[regions[setting.storages[-1].region].port] += setting.rows * kernel.ofm.width * per_pixel
        if kernel.weights:
            memory = regions[setting.weight_region]
            moved = work.spatial_blocks * self._constant_bytes(traversal, BRICK_CHANNELS, 0, depth)
            ports[memory.port] += moved / target.bytes_per_cycle(memory)
            steady = np.maximum(steady, moved / rates.weight_bytes_per_cycle(target, memory))
        steady = np.maximum(steady, np.maximum(ports[0], ports[1]))
        total = work.spatial_blocks * work.depth_blocks
        overlapped = (
            np.minimum(work.mac_cycles, work.output_cycles) + np.maximum(ports[0], ports[1]) * total / work.jobs
        )
        cycles = steady + exposure(work.spatial_blocks) * overlapped / total + caution(ports[0] + ports[1], total)
        best = cycles.argsort(kind="stable")
        best = (best[work.blocks.depth[best] == only_depth] if only_depth else best)[:count]
        sides = zip(*(axis[best].tolist() for axis in work.blocks), strict=True)
        return [(estimate, traversal.value, block) for estimate, block in zip(cycles[best], sides, strict=True)]

    def _pixel_cycles(
        self, sides: blocks.Blocks, view: View, storage: Storage, depth: int, traversal: Traversal, write: bool
    ) -> Array:
        """Bus cycles for all the channels of one pixel, by block."""
        target, size = self.target, view.element_bytes
        memory = target.regions[storage.region]
        rate, total = target.bytes_per_cycle(memory), min(depth, view.depth)
        slot_cycles = rates.burst_transfer(target, memory, 1, self.npu.bus_bytes, write).cycles
        repeats: Array | int = 1
        piece: Array | int = np.minimum(sides.depth, total)
        if traversal.mixes_channels and not write:
            total, repeats = view.depth, -(-depth // sides.depth)
            piece = min(total, rates.input_slice_depth(traversal, size))
        if storage.bricked:
            brick = np.maximum(BRICK_CHANNELS * size / rate, slot_cycles / sides.width)
            return np.asarray(repeats * ceil_div(total, BRICK_CHANNELS) * brick)
        piece = np.minimum(piece, BRICK_CHANNELS * self.npu.cores) if write else piece
        dense = np.maximum(total * size / rate, slot_cycles / sides.width)
        apart = -(-total // piece) * np.maximum(piece * size / rate, slot_cycles)
        return np.asarray(repeats * np.where(piece * size == view.stride_x, dense, apart))

    def _work(self, traversal: Traversal, rows: int, depth: int) -> _BlockWork:
        if (traversal, rows, depth) in self._works:
            return self._works[traversal, rows, depth]
        npu, kernel, window, width = self.npu, self.kernel, self.kernel.window, self.shape.ofm.width
        micro, size = npu.micro_block, kernel.ifm.element_bytes
        if self.forced_block:
            sides = blocks.Blocks(*(np.array([side]) for side in self.forced_block))
        else:
            sides = blocks.legal_blocks(npu, self.shape, traversal)
            useful = sides.height <= round_up(rows, micro.height)
            if depth < self.shape.ofm.depth:
                useful &= depth % sides.depth == 0
            sides = blocks.Blocks(*(axis[useful] for axis in sides))
        down, across, deep = -(-rows // sides.height), -(-width // sides.width), -(-depth // sides.depth)
        micro_rows, micro_columns = ceil_div(rows, micro.height), ceil_div(width, micro.width)
        tall, wide = sides.height // micro.height, sides.width // micro.width
        last_tall, last_wide = micro_rows - (down - 1) * tall, micro_columns - (across - 1) * wide
        least = rates.step_cycles(npu, traversal, 0, size)
        each = rates.step_cycles(npu, traversal, 1024, size) // 1024
        step_cycles = sum(
            count * np.maximum(each * area, least)
            for count, area in (
                ((down - 1) * (across - 1), tall * wide),
                (down - 1, tall * last_wide),
                (across - 1, last_tall * wide),
                (1, last_tall * last_wide),
            )
        )
        taps, dilation = (window.height, window.width), (window.dilation_y, window.dilation_x)
        channels = rates.padded_depth(npu, depth)
        steps = (
            rates.mac_steps(traversal, taps, dilation, kernel.ifm.depth, size) * channels / (micro.depth * npu.cores)
        )
        output_rate = rates.output_cycles_per_element(npu, self._class, kernel.activation is not None)
        slices = ceil_div(kernel.ifm.depth, rates.input_slice_depth(traversal, size)) if traversal.mixes_channels else 1
        rows_read = (rows - down) * window.stride_y + down * window.span_y
        columns_read = (width - across) * window.stride_x + across * window.span_x
        work = self._works[traversal, rows, depth] = _BlockWork(
            sides,
            np.asarray(step_cycles * steps),
            output_rate * micro_rows * micro.height * micro_columns * micro.width * channels,
            down * across,
            deep,
            down * across * deep * slices,
            rows_read * columns_read / window.zoom**2,
        )
        return work

    def _exact(self, setting: CommandSetting, block: Hwc, traversal: Traversal) -> BlockCost:
        cost = self._cost(setting, block, traversal)
        spatial_blocks = ceil_div(setting.rows, block.height) * ceil_div(self.shape.ofm.width, block.width)
        steady, bubble = map(float, charges(cost, spatial_blocks, setting))
        config = U55Config(block, traversal, blocks.shram_layout(self.npu, self.shape, traversal, block))
        return BlockCost(config, steady, bubble, cost.port_cycles[self.target.constants.port], pace_cycles(cost))

    def _workload(self, setting: CommandSetting, block: Hwc, traversal: Traversal) -> Workload:
        kernel, window, depth = self.kernel, self.kernel.window, setting.depth or self.shape.ofm.depth
        rows_read = ceil_div((setting.rows - 1) * window.stride_y + window.span_y, window.zoom)

        def operand(view: View, storage: Storage, rows: int, channels: int) -> MapOperand:
            layout = MapLayout(storage.region, storage.bricked, view.element_bytes, abs(view.stride_x))
            return MapOperand(layout, Hwc(min(rows, view.height), view.width, min(channels, view.depth)))

        depth_read = kernel.ifm.depth if traversal.mixes_channels else depth
        scale_bytes = self._scale_bytes(depth) if kernel.weights else 0
        weight_bytes = self._constant_bytes(traversal, block.depth, 0, depth) - scale_bytes
        pad_top = window.pad_top if setting.rows == kernel.ofm.height else 0
        return Workload(
            traversal,
            self._class,
            tuple(operand(v, s, rows_read, depth_read) for v, s in zip(kernel.inputs, setting.storages, strict=False)),
            operand(kernel.ofm, setting.storages[-1], setting.rows, depth),
            block,
            WindowAxis(window.height, window.stride_y, window.dilation_y, pad_top, window.zoom),
            WindowAxis(window.width, window.stride_x, window.dilation_x, window.pad_left, window.zoom),
            ConstantStream(setting.weight_region, weight_bytes),
            ConstantStream(setting.weight_region, scale_bytes),
            kernel.activation is not None,
        )
