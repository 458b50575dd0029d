"""The back end for Ethos-U85."""

import math
from collections.abc import Iterable
from functools import cache, partial

from ethos_cp.emit.encoder import WeightStreams
from ethos_cp.hw.target import Target
from ethos_cp.hw.u85 import rates
from ethos_cp.hw.u85.npus import U85Npu, as_u85
from ethos_cp.integers import round_up
from ethos_cp.ir.program import Kernel, Operation, View
from ethos_cp.npu.backend import Backend
from ethos_cp.npu.memo import ByContents, ByIdentity
from ethos_cp.npu.pairs import Reblocker
from ethos_cp.npu.u85 import blocks
from ethos_cp.npu.u85.accumulators import encode_scales
from ethos_cp.npu.u85.blocks import U85Config, as_u85_config
from ethos_cp.npu.u85.capabilities import capabilities_of
from ethos_cp.npu.u85.costs import Layer, Tilings, U85KernelCosts, least_cycles, ordering_of
from ethos_cp.npu.u85.orientation import oriented
from ethos_cp.npu.u85.stream import U85Writer, blockdep
from ethos_cp.npu.u85.weights import encode_weights
from ethos_cp.options import Options
from ethos_cp.schedule.costs import CommandBytes, KernelConfig
from ethos_cp.schedule.launches import DmaLaunch, KernelLaunch


def u85_backend(target: Target, options: Options) -> Backend:
    npu = as_u85(target.npu)
    encode = ByContents(encode_weights)
    model = _CostModel(target, options, encode)
    reblock = Reblocker(target, model.costs_of, partial(blockdep, npu, options))
    return Backend(capabilities_of(npu), model, _Encoder(npu, options, encode), U85Config, reblock)


class _CostModel:
    command_bytes = CommandBytes(kernel=140, stripe=48, slice=56, dma=28, first=112)
    shallow_depth = rates.CHANNELS_PER_CYCLE // 2
    lut_clash_cycles = rates.KERNEL_START_CYCLES

    def __init__(self, target: Target, options: Options, encode: ByContents) -> None:
        self.target, self._npu, self._options = target, as_u85(target.npu), options
        self.transfer_rate = rates.dma_bytes_per_cycle(target, target.constants)
        self.row_granule = min(self._npu.micro_block.height, 2)
        self._tilings = cache(partial(Tilings, target=target, options=options))
        self._layer_of = ByIdentity(partial(Layer, encode=encode))
        self._known: dict[object, U85KernelCosts] = {}

    def costs_of(self, kernel: Kernel) -> U85KernelCosts:
        shape, weights = blocks.shape_of(kernel, self._npu), kernel.weights
        layouts = tuple((view.shape, view.stride_x, view.stride_c, view.element_bytes) for view in kernel.views)
        key = shape, layouts, weights, () if shape.orientation.is_plain else (kernel.ifm.stride_y, kernel.ofm.stride_y)
        if key not in self._known:
            layer = self._layer_of(weights.values) if weights and kernel.operation is not Operation.NO_POOL else None
            self._known[key] = U85KernelCosts(kernel, self.target, self._options, self._tilings(shape), layer)
        return self._known[key]

    def busy_cycles(self, kernel: Kernel) -> float:
        """With the filling of the input buffer, which takes a cycle for each pixel."""
        shape, ifm = blocks.shape_of(kernel, self._npu), kernel.ifm
        if kernel.ofm.plane_bytes and not blocks.has_block(self._npu, shape):  # so that no such form is taken
            return math.inf
        works = blocks.computations(self._npu, shape, shape.ofm.height, shape.ofm.depth)
        return max(min(least_cycles(self._npu, work) for work in works), ifm.height * ifm.width)

    def padded_depth(self, depth: int) -> int:
        return round_up(depth, self._npu.micro_block.depth)

    def nhwc_views(self, kernel: Kernel) -> tuple[View, ...]:
        if kernel.operation is Operation.REVERSE:
            return (kernel.ofm,)
        return kernel.views if kernel.operation is Operation.GATHER else ()


class _Encoder:
    def __init__(self, npu: U85Npu, options: Options, encode: ByContents) -> None:
        self._npu, self._options, self._encode = npu, options, encode

    def weight_streams(self, kernel: Kernel, config: KernelConfig, channels: range) -> WeightStreams:
        own, part = as_u85_config(config), slice(channels.start, channels.stop)
        assert kernel.weights
        values, ordering = kernel.weights.values[part], ordering_of(blocks.shape_of(kernel, self._npu), own)
        only_scales = kernel.operation is Operation.NO_POOL
        streams = () if only_scales else self._encode(values, ordering, self._npu, own.is_fast)
        return WeightStreams(streams, (encode_scales(kernel, part, own.micro_block.depth),))

    def as_commanded(self, launch: KernelLaunch) -> KernelLaunch:
        return oriented(launch)

    def payload(self, launches: Iterable[KernelLaunch | DmaLaunch], sram_bytes: int) -> bytes:
        return U85Writer(self._npu, self._options).payload(launches, sram_bytes)
