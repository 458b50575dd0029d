"""The registers of an Ethos-U85's kernels."""

from dataclasses import replace
from typing import NamedTuple

from ethos_cp.hw.npu import LUT_SLOT_BYTES, Hwc
from ethos_cp.hw.registers import Code
from ethos_cp.hw.u85 import registers
from ethos_cp.hw.u85.buffers import slice_depth
from ethos_cp.hw.u85.npus import MAX_AVERAGE_SIDE, MAX_BLOCKDEP, U85Npu, as_u85
from ethos_cp.hw.u85.registers import U85Code
from ethos_cp.hw.workload import Traversal
from ethos_cp.ir.program import BuiltIn, InputScale, Kernel, Operation, Rounding, Scale, Scaled, View, Window
from ethos_cp.lower.machinery.scaling import average_scale
from ethos_cp.npu.blockdep import Jobs, safe_blockdep
from ethos_cp.npu.stream import BLOCK_SIDES, OFM_SIDES, Accesses, StreamWriter, clamp_of, precision
from ethos_cp.npu.u85.accumulators import is_preloaded, is_wide
from ethos_cp.npu.u85.blocks import as_u85_config
from ethos_cp.npu.u85.orientation import Orientation, orientation_of, oriented
from ethos_cp.options import Options
from ethos_cp.schedule.launches import DmaLaunch, KernelLaunch
from ethos_cp.schedule.placed_views import PlacedView

_SINGLY_SCALED = (Operation.ABS, Operation.CLZ, Operation.NOT)


class _Operand(NamedTuple):
    """In memory if it has a place, a scalar if it has a value, and otherwise from a chain buffer."""

    view: View
    place: PlacedView | None = None
    value: int | None = None
    buffer: int = 0


def blockdep(npu: U85Npu, options: Options, previous: KernelLaunch | None, launch: KernelLaunch) -> int:
    if previous is None:
        return 0
    config, size = as_u85_config(launch.plan.config), launch.kernel.ifm.element_bytes
    depth = slice_depth(npu, config.traversal, size, config.micro_block.depth, config.is_sparse)
    jobs = Jobs(launch, depth, (1, 1), min(MAX_BLOCKDEP, options.max_block_dependency))
    is_in_order = all(orientation_of(each.kernel).is_plain for each in (previous, launch))
    is_in_order &= not is_preloaded(launch.kernel)  # nothing says how far ahead its sums are fetched
    return safe_blockdep(previous, jobs, conservative=True, is_in_order=is_in_order)


class U85Writer(StreamWriter):
    keeps_up_unused = True

    def add_dma(self, dma: DmaLaunch) -> None:
        self._set(Code.DMA0_SIZE0, 1)
        super().add_dma(dma)

    def add_kernel(self, launch: KernelLaunch) -> None:
        kernel, orientation = launch.kernel, orientation_of(launch.kernel)
        if kernel.operation is Operation.GATHER:
            self._add_gather(launch)
            return
        self._set(Code.BLOCKDEP, blockdep(as_u85(self.npu), self.options, self._previous, launch))
        self._set_sides(BLOCK_SIDES, launch.plan.config.block)
        shape = orientation.computed(Hwc(launch.ofm.height, launch.ofm.width, launch.ofm.depth))
        self._set_sides(OFM_SIDES, shape)
        placed, members = oriented(launch), kernel.members
        places = iter(placed.inputs)
        for number, member in enumerate(members):
            if kernel.links:
                self._forget_spoilt()
            first = _Operand(member.ifm, buffer=number - 1) if number else _Operand(member.ifm, next(places))
            self._set_inputs(member, first, _Operand(member.ifm2, next(places)) if member.ifm2 else None, shape)
            self._set_output(member, placed.ofm if member is members[-1] else number, orientation)
            start = (
                self._set_elementwise(member) if member.operation.is_elementwise else self._set_windowed(member, launch)
            )
            self._set_activation(member, launch.lut_slot)
            area = registers.MICRO_BLOCK_AREAS.index(as_u85_config(launch.plan.config).micro_block[:2])
            self._set(Code.ACC_FORMAT, is_wide(kernel) | registers.FROM_IFM2 * is_preloaded(kernel) << 4 | area << 8)
            if not number:
                self._await_transfers(launch)
            self.words.append(start)
        if kernel.links:
            self._forget_spoilt()

    def _forget_spoilt(self) -> None:
        for code in registers.SPOILT_BY_CHAINS:
            self._registers.pop(code, None)

    def _add_gather(self, launch: KernelLaunch) -> None:
        (source, indices), ofm = launch.inputs, launch.ofm
        self._set(Code.DMA0_SRC_REGION, source.region | (ofm.width > 1) << 9 | registers.INDEXED)
        self._set(Code.DMA0_SRC, source.top_base)
        self._set(Code.DMA0_DST_REGION, ofm.region)
        self._set(Code.DMA0_DST, ofm.top_base)
        self._set(Code.DMA0_LEN, ofm.depth * ofm.view.element_bytes)
        self._set(Code.DMA0_SIZE0, ofm.width)
        self._set(U85Code.DMA0_SRC_STRIDE0, source.stride_x)
        self._set(U85Code.DMA0_DST_STRIDE0, abs(ofm.stride_x))
        self._set(U85Code.DMA0_IDX_REGION, indices.region)
        self._set(U85Code.DMA0_IDX_MAX, source.width - 1)
        self._set(U85Code.DMA0_IDX, indices.top_base)
        self._start_dma(Accesses(source.ranges() + indices.ranges(), ofm.ranges()))

    def _set_inputs(self, kernel: Kernel, first: _Operand, second: _Operand | None, shape: Hwc) -> None:
        """There is no register to swap them, but either may be broadcast or be the scalar."""
        if kernel.scalar is not None:
            second = _Operand(replace(kernel.ifm, zero_point=kernel.scalar_zero_point), value=kernel.scalar)
        if is_preloaded(kernel):  # Vela gives the unread first input the same place, as bytes
            first, second = first._replace(view=replace(first.view, dtype="int8")), first
            self._set(Code.IFM2_BROADCAST, 0)
        operands = [first] if second is None else [second, first] if kernel.swapped else [first, second]
        for name, operand in zip(("IFM", "IFM2"), operands, strict=False):
            self._set_operand(name, operand)
        if (ifm := operands[0].place) and first.place:
            self._set(Code.IFM_DEPTH_M1, ifm.depth - 1)
        self._set(Code.IFM_UPSCALE, 0)
        if kernel.operation.is_elementwise:
            self._set(U85Code.IFM_BROADCAST, _broadcast(operands[0], shape))
            self._set(Code.IFM2_BROADCAST, _broadcast(operands[1], shape) if second else 0)

    def _set_operand(self, name: str, operand: _Operand) -> None:
        view, place, value, buffer = operand
        storage = registers.IN_MEMORY if place else registers.CHAINED if value is None else registers.UNSTORED
        self._set(Code[f"{name}_PRECISION"], precision(view, bool(place and place.bricked), 2) | storage << 14)
        self._set(Code[f"{name}_ZERO_POINT"], view.zero_point)
        if place:
            self._set_map(name, place)
        elif value is None:
            self._set(Code[f"{name}_REGION"], buffer)
        else:
            self._set(U85Code.OP_SCALAR, int(value) & 0xFFFFFFFF)

    def _set_output(self, kernel: Kernel, target: PlacedView | int, orientation: Orientation) -> None:
        """A number is that of a chain buffer."""
        view, fields = kernel.ofm, (not kernel.weights) << 8
        if isinstance(target, int):
            self._set(Code.OFM_REGION, target)
            fields |= precision(view, False, 1) | registers.CHAINED << 14
        else:
            self._set_map("OFM", target)
            fields |= precision(view, target.bricked, 1) | registers.TRANSPOSITIONS[orientation.axes] << 11
            fields |= registers.REVERSED_AXES.index(orientation.reversed_axis) << 9
        self._set(Code.OFM_PRECISION, fields)
        self._set(Code.OFM_ZERO_POINT, view.zero_point if view.element_bytes < 4 or kernel.lut else 0)

    def _set_elementwise(self, kernel: Kernel) -> int:
        """Gives the word that starts it, like the next."""
        scale = kernel.scale or Scale()
        first, second = _input_scales(kernel)
        if kernel.operation is Operation.LEAKY_RELU:
            second, scale = InputScale(scale, kernel.rounding), Scale()
        self._set_scale(U85Code.IFM_SCALE, *first)
        if kernel.operation not in _SINGLY_SCALED:
            self._set_scale(U85Code.IFM2_SCALE, *second)
        self._set_scale(Code.OFM_SCALE, scale, kernel.rounding)
        return registers.ELEMENTWISE_MODES[kernel.operation.name] << 16 | Code.ELEMENTWISE

    def _set_windowed(self, kernel: Kernel, launch: KernelLaunch) -> int:
        operation, config, scale = kernel.operation, as_u85_config(launch.plan.config), kernel.scale or Scale()
        if operation.is_resize:
            self._set_resize(kernel, launch)
            return registers.RESIZE_MODES[operation.name] << 16 | U85Code.RESIZE
        self._set_window(launch, config.traversal is Traversal.PART_KERNEL_FIRST)
        mode = _pool_mode(kernel)
        self._set_scale(Code.OFM_SCALE, Scale() if mode == "AVERAGE" else scale, kernel.rounding)
        if launch.scales:
            self._set(Code.SCALE_REGION, launch.scales[0].region)
            self._set_range(Code.SCALE_BASE, launch.scales[0])
        if mode:
            return registers.POOL_MODES[mode] << 16 | Code.POOL
        self._set(U85Code.WEIGHT_FORMAT, config.is_fast | config.is_sparse << 4)
        if launch.weights:
            self._set(Code.WEIGHT_REGION, launch.weights[0].region)
        for base, place in zip(registers.WEIGHT_BASES, launch.weights, strict=False):
            self._set_range(base, place)
        return (
            Code.DEPTHWISE
            if operation is Operation.DEPTHWISE
            else registers.CONV_MODES[operation.name] << 16 | Code.CONV
        )

    def _set_resize(self, kernel: Kernel, launch: KernelLaunch) -> None:
        window, ifm, (multiplier, shift) = kernel.window, launch.inputs[0], kernel.scale or Scale()
        for code in range(Code.IFM_PAD_TOP, Code.IFM_PAD_BOTTOM + 1):
            self._set(code, 0)
        self._set_sides((Code.KERNEL_HEIGHT_M1, Code.KERNEL_WIDTH_M1), (ifm.height, ifm.width))
        steps, paddings = (window.stride_y, window.stride_x), (launch.padding.top, launch.padding.left)
        for axis, unit, step, padding, side in zip(
            "YX", window.units, steps, paddings, launch.plan.config.block, strict=False
        ):
            (whole, part), (block_whole, block_part) = divmod(step, unit), divmod((side - 1) * step, unit)
            self._set(U85Code[f"RESIZE_{axis}_UNIT_M1"], unit - 1)
            self._set(U85Code[f"RESIZE_{axis}_STEP"], block_whole << 36 | whole << 32 | block_part << 16 | part)
            self._set(
                U85Code[f"RESIZE_{axis}_OFFSET"],
                -padding - unit // 2 * (kernel.operation is Operation.RESIZE_NEAREST) & 0xFFF,
            )
        self._set(Code.IFM2_ZERO_POINT, 0)
        self._set_scale(Code.OFM_SCALE, Scale(multiplier, shift + 16), kernel.rounding)

    def _set_scale(self, code: int, scale: Scale, rounding: Rounding, headroom: int = 0) -> None:
        param = int(scale.shift) | headroom << 6 | registers.ROUNDINGS.index(rounding.name) << 13
        self._set(code, param << 32 | int(scale.multiplier))

    def _set_activation(self, kernel: Kernel, lut_slot: int | None) -> None:
        fields = registers.UNCLAMPED * (kernel.ofm.element_bytes > 2 or kernel.clip_type == "int32")
        if kernel.lut and lut_slot is not None:
            function, size_bytes = registers.LUT_FUNCTIONS[kernel.clip_type or kernel.ofm.dtype, kernel.ofm.dtype]
            function = (
                registers.BUILT_INS[kernel.activation.name] if isinstance(kernel.activation, BuiltIn) else function
            )
            fields = function | lut_slot * LUT_SLOT_BYTES // size_bytes << 5
        self._set(Code.ACTIVATION, fields)
        for code, bound in zip((Code.ACTIVATION_MIN, Code.ACTIVATION_MAX), clamp_of(kernel), strict=True):
            self._set(code, bound)


def _broadcast(operand: _Operand, shape: Hwc) -> int:
    if not (place := operand.place):
        return 0 if operand.value is None else registers.SCALAR_BROADCAST
    return (place.height < shape.height) | (place.width < shape.width) << 1 | (place.depth < shape.depth) << 2


def _input_scales(kernel: Kernel) -> tuple[InputScale, ...]:
    """Of A and B."""
    scaling = kernel.operand_scaling
    if scaling.scaled is Scaled.EACH:
        return scaling.each
    assert scaling.scaled is Scaled.BOTH
    return InputScale(scaling.opa), InputScale(Scale(scaling.opb))


def _pool_mode(kernel: Kernel) -> str | None:
    """A copy is a sum of one element. An average that the NPU can divide by itself may meet padding."""
    window, operation = kernel.window, kernel.operation
    count = window.height * window.width
    if is_preloaded(kernel):
        return "NO_POOL"
    if operation.moves_channels or kernel.is_scaling_pool or (operation is Operation.MAX_POOL and window == Window()):
        return "SUM"
    if operation is not Operation.AVERAGE_POOL:
        return operation.name if operation.name in registers.POOL_MODES else None
    is_average = (kernel.scale, kernel.rounding) == (average_scale(count, 30), Rounding.NATURAL)
    return "AVERAGE" if is_average and max(window.height, window.width) <= MAX_AVERAGE_SIDE else "SUM"
