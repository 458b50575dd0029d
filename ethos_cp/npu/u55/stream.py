"""The registers of an Ethos-U55 or U65's kernels."""

from ethos_cp.hw.registers import UPSCALES, Code
from ethos_cp.hw.u55.npus import MAX_BLOCKDEP, U55Npu, as_u55
from ethos_cp.hw.u55.rates import input_slice_depth
from ethos_cp.hw.u55.registers import BUILT_INS, ELEMENTWISE_MODES, POOL_MODES, ROUNDINGS, SCALED_OPERANDS, U55Code
from ethos_cp.hw.workload import Traversal
from ethos_cp.ir.program import BuiltIn, Kernel, Operation, Scale, Upscale
from ethos_cp.npu.blockdep import Jobs, safe_blockdep
from ethos_cp.npu.stream import BLOCK_SIDES, OFM_SIDES, StreamWriter, clamp_of, precision
from ethos_cp.npu.u55.blocks import as_u55_config
from ethos_cp.options import Options
from ethos_cp.schedule.launches import KernelLaunch

FIRST_LUT_ACTIVATION = 16
_CLIP_TYPES = {None: 0, "uint8": 2, "int8": 3, "int16": 5}
_UNSCALED = (Operation.MIN, Operation.MAX, Operation.CLZ, Operation.SHR, Operation.SHL)
_CORE_BASES = (Code.WEIGHT_BASE, Code.SCALE_BASE), (Code.WEIGHT1_BASE, U55Code.SCALE1_BASE)


def blockdep(npu: U55Npu, options: Options, previous: KernelLaunch | None, launch: KernelLaunch) -> int:
    if previous is None or (npu.shares_lut_memory and previous.kernel.lut and not launch.kernel.lut):
        return 0
    depth = input_slice_depth(as_u55_config(launch.plan.config).traversal, launch.kernel.ifm.element_bytes)
    jobs = Jobs(launch, depth, npu.micro_block[:2], min(MAX_BLOCKDEP, options.max_block_dependency))
    return safe_blockdep(previous, jobs, options.conservative)


class U55Writer(StreamWriter):
    def __init__(self, npu: U55Npu, options: Options) -> None:
        super().__init__(npu, options)
        if npu.product:
            self._set(U55Code.PARALLEL_MODE, npu.cores - 1)

    def add_kernel(self, launch: KernelLaunch) -> None:
        kernel, operation = launch.kernel, launch.kernel.operation
        self._set_inputs(launch)
        self._set_output(launch)
        self._set_block(launch)
        if not operation.is_elementwise:
            self._set_window(launch, as_u55_config(launch.plan.config).traversal is Traversal.PART_KERNEL_FIRST)
        self._set_weights(launch)
        self._set_scaling(launch)
        self._set_activation(kernel, launch.lut_slot)
        self._set(Code.BLOCKDEP, blockdep(as_u55(self.npu), self.options, self._previous, launch))
        self._await_transfers(launch)
        if operation.is_elementwise:
            self.words.append(ELEMENTWISE_MODES.index(operation.name) << 16 | Code.ELEMENTWISE)
        elif operation.name in POOL_MODES:
            self.words.append(POOL_MODES.index(operation.name) << 16 | Code.POOL)
        else:
            self.words.append(Code[operation.name])

    def _set_inputs(self, launch: KernelLaunch) -> None:
        kernel, ifm, scaling = launch.kernel, launch.inputs[0], launch.kernel.operand_scaling
        self._set_map("IFM", ifm)
        self._set(Code.IFM_DEPTH_M1, ifm.depth - 1)
        self._set(Code.IFM_ZERO_POINT, kernel.ifm.zero_point)
        scaled, rounding = SCALED_OPERANDS.index(scaling.scaled.name), ROUNDINGS.index(scaling.rounding.name)
        self._set(Code.IFM_PRECISION, precision(ifm.view, ifm.bricked, 2) | scaled << 8 | rounding << 14)
        upscale = Upscale.NONE if kernel.operation.is_elementwise else kernel.window.upscale
        self._set(Code.IFM_UPSCALE, UPSCALES.index(upscale.name))
        if kernel.ifm2:
            second, ofm = launch.inputs[1], launch.ofm
            self._set_map("IFM2", second)
            self._set(Code.IFM2_ZERO_POINT, kernel.ifm2.zero_point)
            self._set(Code.IFM2_PRECISION, precision(second.view, second.bricked, 2))
            repeats = (second.height < ofm.height) | (second.width < ofm.width) << 1 | (second.depth < ofm.depth) << 2
            self._set(Code.IFM2_BROADCAST, repeats | kernel.swapped << 6)
        elif kernel.scalar is not None:
            self._set(U55Code.IFM2_SCALAR, kernel.scalar)
            self._set(Code.IFM2_ZERO_POINT, kernel.scalar_zero_point)
            self._set(Code.IFM2_PRECISION, precision(ifm.view, False, 2))
            self._set(Code.IFM2_BROADCAST, 1 << 7 | kernel.swapped << 6)

    def _set_output(self, launch: KernelLaunch) -> None:
        kernel, ofm = launch.kernel, launch.ofm
        self._set_map("OFM", ofm)
        self._set_sides(OFM_SIDES, (ofm.height, ofm.width, ofm.depth))
        self._set(Code.OFM_ZERO_POINT, kernel.ofm.zero_point)
        global_scale = not kernel.weights and kernel.operation not in _UNSCALED
        rounding = ROUNDINGS.index(kernel.rounding.name)
        self._set(Code.OFM_PRECISION, precision(ofm.view, ofm.bricked, 1) | global_scale << 8 | rounding << 14)

    def _set_block(self, launch: KernelLaunch) -> None:
        block, shram = launch.plan.config.block, as_u55_config(launch.plan.config).shram
        self._set_sides(BLOCK_SIDES, block)
        self._set(U55Code.IFM_IB_END, shram.input_end)
        self._set(U55Code.AB_START, shram.accumulator_start)
        if launch.kernel.ifm2 or launch.kernel.scalar is not None:
            self._set(U55Code.IFM2_IB_START, shram.second_input_start)
        self._set(Code.ACC_FORMAT, int(shram.accumulator_bits == 40))

    def _set_weights(self, launch: KernelLaunch) -> None:
        if not launch.weights:
            return
        self._set(Code.WEIGHT_REGION, launch.weights[0].region)
        self._set(Code.SCALE_REGION, launch.scales[0].region)
        for bases, ranges in zip(_CORE_BASES, zip(launch.weights, launch.scales, strict=True), strict=False):
            for base, each in zip(bases, ranges, strict=True):
                self._set_range(base, each)

    def _set_scaling(self, launch: KernelLaunch) -> None:
        kernel, scale = launch.kernel, launch.kernel.scale
        if kernel.weights:
            return
        if kernel.operation is Operation.AVERAGE_POOL and any(launch.padding):
            scale = None  # in a command with padding the hardware divides by itself
        self._set_scale(Code.OFM_SCALE, scale or Scale())
        if kernel.operation in (Operation.ADD, Operation.SUB):
            self._set_scale(U55Code.OPA_SCALE, kernel.operand_scaling.opa)
            self._set(U55Code.OPB_SCALE, kernel.operand_scaling.opb)

    def _set_scale(self, code: int, scale: Scale) -> None:
        self._set(code, int(scale.shift) << 32 | int(scale.multiplier))

    def _set_activation(self, kernel: Kernel, lut_slot: int | None) -> None:
        function = BUILT_INS[kernel.activation.name] if isinstance(kernel.activation, BuiltIn) else 0
        if lut_slot is not None:
            function = FIRST_LUT_ACTIVATION + lut_slot
        low, high = clamp_of(kernel)
        self._set(Code.ACTIVATION, function | _CLIP_TYPES[kernel.clip_type] << 12)
        self._set(Code.ACTIVATION_MIN, low)
        self._set(Code.ACTIVATION_MAX, high)
