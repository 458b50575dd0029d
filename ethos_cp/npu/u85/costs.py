"""Finds a kernel's best configs for a given stripe height and storage, and predicts their cycles."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, cached_property

import numpy as np

from ethos_cp.hw.npu import ALIGNMENT_BYTES, Hwc
from ethos_cp.hw.target import Target
from ethos_cp.hw.u85 import rates
from ethos_cp.hw.u85.npus import U85Npu, as_u85
from ethos_cp.hw.u85.workload import Computation, Placement, Tiling, kernel_cost, mac_cycles, output_cycles
from ethos_cp.hw.workload import ConstantStream, KernelCost, MapLayout, MapOperand, Traversal
from ethos_cp.integers import round_up
from ethos_cp.ir.graph import Array
from ethos_cp.ir.program import Kernel, Operation
from ethos_cp.npu.charges import charges, pace_cycles, shortlist_length
from ethos_cp.npu.mlw.estimate import SizeEstimator, StreamShape
from ethos_cp.npu.u85 import blocks, weights
from ethos_cp.npu.u85.accumulators import scale_bytes
from ethos_cp.npu.u85.blocks import KernelShape, U85Config, WeightFormat, as_u85_config
from ethos_cp.options import Options
from ethos_cp.schedule.costs import BlockCost, CommandSetting, KernelConfig

MOST_COMPUTATIONS = 3  # pairs of traversal and micro-block whose blocks are ranked
SLOWEST_COMPUTATION = 1.3  # of the quickest
FLASH_CYCLES_PER_BYTE = 0.25  # among near-equal configs, this prefers the smaller weight stream
NOTABLY_PADDED = 1.2  # values in the stream for each weight
MOST_ENCODED_VALUES = 1 << 15


class Layer:
    """What is known of one array of weights."""

    def __init__(self, values: Array, encode: Callable[..., tuple[bytes, ...]] = weights.encode_weights) -> None:
        self.values, self._encode = values, encode
        self.exact_bytes = cache(self._exact_bytes)

    @cached_property
    def alphabet(self) -> weights.Alphabet:
        return weights.alphabet_of(self.values)

    @cached_property
    def estimator(self) -> SizeEstimator:
        return SizeEstimator(self.values, conservative=True)

    def bound_bytes(self, shape: StreamShape, first: int, end: int) -> int:
        """U85 pads with many short runs of zeros, whose cost is hard to foresee. Each zero gets 1/4 bit more.

        Those of spare outputs come in longer runs, and get half of that.
        """
        zeros = shape.values * (end - first) - self.values[first:end].size
        spare_zeros = shape.values * ((first - end) % shape.output_multiple)
        margin_bytes = round_up(zeros // 32 + spare_zeros // 64, ALIGNMENT_BYTES) + shape.streams * ALIGNMENT_BYTES
        return self.estimator.bound_bytes(shape, first, end) + margin_bytes

    def _exact_bytes(self, ordering: weights.Ordering, npu: U85Npu) -> int | None:
        """Of the whole layer, if padding makes an estimate unsure and it is small enough to encode for the purpose."""
        count = ordering.values_per_output(npu, self.values.shape[3]) * round_up(len(self.values), ordering.group)
        if not NOTABLY_PADDED * self.values.size <= count <= MOST_ENCODED_VALUES:
            return None
        return sum(map(len, self._encode(self.values, ordering, npu, False)))


def ordering_of(shape: KernelShape, config: U85Config) -> weights.Ordering:
    depths = config.block.depth, config.micro_block.depth
    return weights.Ordering(config.traversal, *depths, shape.element_bytes, *shape.axes, config.is_sparse)


def least_cycles(npu: U85Npu, work: Computation) -> float:
    """Of the MAC array or the output unit, whichever is busier, whatever the block."""
    return max(mac_cycles(npu, work), output_cycles(work))


class Tilings:
    """The blocks of one shape of kernel. Networks repeat layers, so kernels share these."""

    def __init__(self, shape: KernelShape, target: Target, options: Options) -> None:
        self.shape, self._target, self._npu = shape, target, as_u85(target.npu)
        forced = options.force_block_config and Hwc(*options.force_block_config)
        works = blocks.computations(self._npu, shape, shape.ofm.height, shape.ofm.depth)
        self.forced_block = (
            forced if forced and any(blocks.is_legal(self._npu, shape, each, forced) for each in works) else None
        )
        self.promising = cache(self._promising)
        self.of = cache(self._of)

    def _promising(self, rows: int, depth: int, sparse: bool) -> list[Tiling]:
        npu, forced = self._npu, self.forced_block
        works = blocks.computations(npu, self.shape, rows, depth, sparse)
        legal = (work for work in works if not forced or blocks.is_legal(npu, self.shape, work, forced))
        ranked = sorted(
            legal, key=lambda work: (least_cycles(npu, work), mac_cycles(npu, work), work.micro_block.depth)
        )
        found: dict[tuple[Traversal, int], Tiling] = {}  # a micro-block's area changes nothing but those cycles
        for work in ranked:
            if (
                found
                and least_cycles(npu, work)
                > SLOWEST_COMPUTATION * least_cycles(npu, ranked[0]) + rates.KERNEL_START_CYCLES
            ):
                break
            key = work.traversal, work.micro_block.depth * work.traversal.mixes_channels
            if key not in found and len(found) < MOST_COMPUTATIONS and len(self.of(work).block[0]):
                found[key] = self.of(work)
        return list(found.values())

    def _of(self, work: Computation) -> Tiling:
        forced = self.forced_block
        return Tiling(
            self._target,
            work,
            *(np.array(forced)[:, None] if forced else blocks.legal_blocks(self._npu, self.shape, work)),
        )


class U85KernelCosts:
    def __init__(self, kernel: Kernel, target: Target, options: Options, tilings: Tilings, layer: Layer | None) -> None:
        self.kernel, self.target, self.npu, self.options = kernel, target, as_u85(target.npu), options
        self.shape, self._tilings, self._layer = tilings.shape, tilings, layer
        self.forced_block = tilings.forced_block
        self._best: dict[CommandSetting, tuple[BlockCost, ...]] = {}
        self._sizes: dict[tuple[object, ...], int] = {}

    def best(self, setting: CommandSetting) -> tuple[BlockCost, ...]:
        """The best block of each traversal, micro-block and weight format that could be the best of all."""
        if setting not in self._best:
            found = self._alike(setting, 1) if setting.like else []
            for weight_format in () if found else self._formats:
                for tiling in self._tilings.promising(
                    setting.rows, self._depth(setting), weight_format.endswith("sparse")
                ):
                    # No stream of Vela's has that pair.
                    if (weight_format, tiling.work.traversal) != ("fast sparse", Traversal.PART_KERNEL_FIRST):
                        found += self._ranked(setting, tiling, weight_format, 1)
            found.sort(key=lambda cost: cost.cycles + self._tie_cycles(cost, setting))
            self._best[setting] = tuple(found[: shortlist_length(self.options, setting, self.shape.ofm.height)])
        return self._best[setting]

    def rivals(self, setting: CommandSetting, config: KernelConfig, count: int) -> list[KernelConfig]:
        return [cost.config for cost in self._alike(setting._replace(like=config), count + 1) if cost.config != config]

    def cost(self, setting: CommandSetting, config: KernelConfig) -> KernelCost:
        own = as_u85_config(config)
        (work,) = self._works_like(setting, own)
        return kernel_cost(self.target, work, own.block, self._placement(setting, own))

    def constant_bytes(self, config: KernelConfig, first: int, end: int, bound: bool = False) -> int:
        own = as_u85_config(config)
        scales = scale_bytes(end - first, own.micro_block.depth) if self.kernel.weights else 0
        return scales + (self._weight_bytes(own, first, end, bound) if self._layer else 0)

    @cached_property
    def _formats(self) -> tuple[WeightFormat, ...]:
        if not self._layer or self.kernel.operation is not Operation.CONV or self.options.conservative:
            return ("standard",)
        alphabet, options = self._layer.alphabet, self.options
        found: list[WeightFormat] = ["standard"]
        if options.allows("fast-weights") and alphabet.fast_bits(sparse=False):
            found.append("fast")
        if options.allows("sparsity") and alphabet.is_sparse:
            found += ["sparse", "fast sparse"] if options.allows("fast-weights") else ["sparse"]
        return tuple(found)

    def _depth(self, setting: CommandSetting) -> int:
        return setting.depth or self.shape.ofm.depth

    def _works_like(self, setting: CommandSetting, config: U85Config) -> list[Computation]:
        works = blocks.computations(self.npu, self.shape, setting.rows, self._depth(setting), config.is_sparse)
        return [work for work in works if (work.traversal, work.micro_block) == (config.traversal, config.micro_block)]

    def _alike(self, setting: CommandSetting, count: int) -> list[BlockCost]:
        """Blocks that read the same weight stream as the setting's `like`."""
        assert setting.like
        like = as_u85_config(setting.like)
        forced, works = self.forced_block, self._works_like(setting, like)
        if like.weight_format not in self._formats or (
            forced and not all(blocks.is_legal(self.npu, self.shape, w, forced) for w in works)
        ):
            return []
        depth = like.block.depth if self._layer else None
        return [
            cost
            for work in works
            for cost in self._ranked(setting, self._tilings.of(work), like.weight_format, count, depth)
        ]

    def _ranked(
        self,
        setting: CommandSetting,
        tiling: Tiling,
        weight_format: WeightFormat,
        count: int,
        only_depth: int | None = None,
    ) -> list[BlockCost]:
        work, depths = tiling.work, tiling.block[2]
        outline = U85Config(work.micro_block, work.traversal, work.micro_block, weight_format)
        cost = tiling.cost(self._placement(setting, outline))
        steady, bubble = charges(cost, tiling.spatial_blocks, setting)
        if self.kernel.operation is Operation.GATHER:  # a DMA, which both its neighbours wait for
            bubble = np.full_like(steady, 2 * (cost.read_latency + cost.write_latency + cost.start_cycles))
        best = (steady + bubble).argsort(kind="stable")
        bus_cycles = np.broadcast_to(cost.port_cycles[self.target.constants.port], steady.shape)
        paces = np.broadcast_to(pace_cycles(cost), steady.shape)
        return [
            BlockCost(
                outline._replace(block=Hwc(*(int(side[at]) for side in tiling.block))),
                float(steady[at]),
                float(bubble[at]),
                float(bus_cycles[at]),
                float(paces[at]),
            )
            for at in (best[depths[best] == only_depth] if only_depth else best)[:count]
        ]

    def _tie_cycles(self, cost: BlockCost, setting: CommandSetting) -> float:
        """Of its share of one transfer of the weights."""
        size_bytes = self.constant_bytes(cost.config, 0, self._depth(setting))
        per_byte = max(FLASH_CYCLES_PER_BYTE, 0.5 / rates.dma_bytes_per_cycle(self.target, self.target.constants))
        return size_bytes * per_byte * setting.rows / self.shape.ofm.height

    def _weight_bytes(self, config: U85Config, first: int, end: int, bound: bool = False) -> int:
        assert self._layer
        is_whole_buffer = bound and end - first == len(self._layer.values) and not config.is_fast
        if is_whole_buffer and (exact := self._layer.exact_bytes(ordering_of(self.shape, config), self.npu)):
            return exact
        key = config[1:], first, end, bound
        if key not in self._sizes:
            ordering, inputs = ordering_of(self.shape, config)._replace(block_depth=0), self._layer.values.shape[3]
            if config.is_fast:
                count = ordering.values_per_output(self.npu, inputs) * round_up(end - first, ordering.group)
                self._sizes[key] = weights.fast_bytes(count, self._layer.alphabet.fast_bits(config.is_sparse) or 8)
            else:
                measure = self._layer.bound_bytes if bound else self._layer.estimator.size_bytes
                self._sizes[key] = measure(weights.stream_shape(ordering, self.npu, inputs), first, end)
        return self._sizes[key]

    def _placement(self, setting: CommandSetting, config: U85Config) -> Placement:
        kernel, depth, orientation = self.kernel, self._depth(setting), self.shape.orientation

        def layout(position: int, columns: int = 1) -> MapLayout:
            """`columns` is the axis of the view that the NPU takes for them."""
            view, storage = kernel.views[position], setting.storages[position]
            stride = (view.stride_y, view.stride_x, view.stride_c)[columns]
            return MapLayout(storage.region, storage.bricked, view.element_bytes, abs(stride))

        first = layout(0, 0 if orientation.turns_input else 1)
        is_matmul, is_windowed = kernel.operation is Operation.MATMUL, not kernel.operation.is_elementwise
        others = tuple(
            MapOperand(layout(position), Hwc(min(setting.rows, view.height), view.width, min(depth, view.depth)))
            for position, view in enumerate(kernel.inputs)
            if position >= is_windowed + (is_windowed and kernel.ifm2 is not None)
        )
        place = Placement(
            first if is_windowed else None,
            others,
            layout(-1, orientation.stored[1]),
            orientation.axes,
            layout(1) if is_matmul else None,
        )
        if self.shape.preloaded:
            sums = orientation.computed(Hwc(setting.rows, kernel.ofm.width, depth))
            place = place._replace(ifm=None, others=(MapOperand(first, sums),))
        if kernel.weights:
            place = place._replace(
                scales=ConstantStream(setting.weight_region, scale_bytes(depth, config.micro_block.depth))
            )
        if not self._layer:
            return place
        return place._replace(
            weights=ConstantStream(setting.weight_region, self._weight_bytes(config, 0, depth)),
            fast=config.is_fast,
        )
