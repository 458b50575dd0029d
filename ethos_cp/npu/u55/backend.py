"""The back end for Ethos-U55 and U65."""

from collections.abc import Iterable
from functools import partial

from ethos_cp.emit.encoder import WeightStreams
from ethos_cp.hw.target import Target
from ethos_cp.hw.u55 import rates
from ethos_cp.hw.u55.npus import U55Npu, as_u55
from ethos_cp.hw.u55.rates import CHANNEL_GROUP
from ethos_cp.integers import round_up
from ethos_cp.ir.program import Kernel, Operation, View
from ethos_cp.npu.backend import Backend
from ethos_cp.npu.memo import ByContents, ByIdentity
from ethos_cp.npu.mlw.estimate import SizeEstimator
from ethos_cp.npu.pairs import Reblocker
from ethos_cp.npu.u55 import weights
from ethos_cp.npu.u55.blocks import U55Config, as_u55_config, shape_of, traversals
from ethos_cp.npu.u55.capabilities import CAPABILITIES
from ethos_cp.npu.u55.costs import U55KernelCosts, likeness, ordering_of, output_class_of
from ethos_cp.npu.u55.stream import U55Writer, blockdep
from ethos_cp.options import Options
from ethos_cp.schedule.costs import CommandBytes, KernelConfig
from ethos_cp.schedule.launches import DmaLaunch, KernelLaunch


def u55_backend(target: Target, options: Options) -> Backend:
    model, encoder = _CostModel(target, options), _Encoder(as_u55(target.npu), options)
    blockdep_of = partial(blockdep, as_u55(target.npu), options)
    return Backend(CAPABILITIES, model, encoder, U55Config, Reblocker(target, model.costs_of, blockdep_of))


class _CostModel:
    command_bytes = CommandBytes(kernel=120, stripe=40, slice=48, dma=32, first=96)
    shallow_depth = CHANNEL_GROUP // 2

    def __init__(self, target: Target, options: Options) -> None:
        self.target, self._npu, self._options = target, as_u55(target.npu), options
        self.transfer_rate = target.bytes_per_cycle(target.constants)
        self.row_granule = self._npu.micro_block.height
        # On 16 banks every load waits, so a clash adds nothing.
        self.lut_clash_cycles = 0 if self._npu.shares_lut_memory else rates.KERNEL_START_CYCLES
        self._twins: dict[object, U55KernelCosts] = {}
        self._estimator_of = ByIdentity(partial(SizeEstimator, conservative=options.conservative))
        self._known: dict[object, U55KernelCosts] = {}

    def costs_of(self, kernel: Kernel) -> U55KernelCosts:
        alike = likeness(kernel)
        key = alike, kernel.weights
        if key not in self._known:
            twin = self._twins.get(alike)
            self._known[key] = U55KernelCosts(kernel, self.target, self._options, twin, self._estimator_of)
            self._twins.setdefault(alike, self._known[key])
        return self._known[key]

    def busy_cycles(self, kernel: Kernel) -> float:
        """Of the MAC array or the output unit, whichever is busier."""
        npu = self._npu
        window, micro, size = kernel.window, npu.micro_block, kernel.ifm.element_bytes
        taps, dilation = (window.height, window.width), (window.dilation_y, window.dilation_x)
        steps = min(
            rates.mac_steps(each, taps, dilation, kernel.ifm.depth, size) for each in traversals(shape_of(kernel))
        )
        mac = steps * rates.STEP_CYCLES / (micro.height * micro.width * micro.depth * npu.cores)
        output = rates.output_cycles_per_element(npu, output_class_of(kernel), kernel.activation is not None)
        pixels = round_up(kernel.ofm.height, micro.height) * round_up(kernel.ofm.width, micro.width)
        return max(mac, output) * pixels * rates.padded_depth(npu, kernel.ofm.depth)

    def padded_depth(self, depth: int) -> int:
        return rates.padded_depth(self._npu, depth)

    def nhwc_views(self, kernel: Kernel) -> tuple[View, ...]:
        is_fussy = kernel.operation is Operation.REDUCE_SUM and (kernel.ifm.element_bytes == 4 or self._npu.cores > 1)
        return kernel.inputs if is_fussy else ()


class _Encoder:
    def __init__(self, npu: U55Npu, options: Options) -> None:
        self._npu, self._options = npu, options
        self._encode = ByContents(weights.encode_weights)

    def weight_streams(self, kernel: Kernel, config: KernelConfig, channels: range) -> WeightStreams:
        source, part, npu = kernel.weights, slice(channels.start, channels.stop), self._npu
        assert source
        values = source.values[part]
        ordering = ordering_of(kernel, as_u55_config(config).traversal, config.block.depth)
        ordering = weights.canonical(ordering, npu, values.shape)
        scales = weights.encode_scales(source.biases[part], source.multipliers[part], source.shifts[part], npu)
        return WeightStreams(self._encode(values, ordering, npu, self._options.conservative), scales)

    def as_commanded(self, launch: KernelLaunch) -> KernelLaunch:
        return launch

    def payload(self, launches: Iterable[KernelLaunch | DmaLaunch], sram_bytes: int) -> bytes:
        return U55Writer(self._npu, self._options).payload(launches, sram_bytes)
