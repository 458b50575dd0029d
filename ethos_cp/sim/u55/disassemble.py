"""A command stream as text."""

from collections.abc import Iterator

from ethos_cp.hw.npu import Hwc
from ethos_cp.hw.u55.registers import SCALED_OPERANDS, SHRAM_REGION
from ethos_cp.ir.program import Operation, Scale, Upscale
from ethos_cp.sim.u55 import decoded
from ethos_cp.sim.u55.decode import decode
from ethos_cp.sim.u55.decoded import Command, DmaCommand, FeatureMap, KernelCommand

_INDENT = " " * 10


def disassemble(payload: bytes) -> list[str]:
    """A line for each command, led by its word position. Indented lines give the registers that a kernel uses."""
    lines = []
    for command in decode(payload).commands:
        lines.append(f"{command.position:6}  {headline(command)}")
        if isinstance(command, KernelCommand):
            lines += [_INDENT + line for line in _details(command)]
        if isinstance(command, KernelCommand | DmaCommand) and command.unset:
            lines.append(f"{_INDENT}unset    {', '.join(code.name for code in command.unset)}")
    return lines


def headline(command: Command) -> str:
    match command:
        case KernelCommand():
            inputs = ", ".join(_shape(operand.shape) for operand in command.inputs)
            return (
                f"{command.operation.name} {inputs} -> {_shape(command.ofm.shape)}, "
                f"block {_shape(command.block)}, blockdep {command.blockdep}"
            )
        case DmaCommand():
            source, destination = (_dma_end(command, end) for end in (command.source, command.destination))
            repeats = f"{command.planes}x{command.rows}x" if command.planes * command.rows != 1 else ""
            return f"DMA {repeats}{command.row_bytes} bytes, {source} -> {destination}"
        case decoded.KernelWait():
            return f"KERNEL_WAIT {command.outstanding}"
        case decoded.DmaWait():
            return f"DMA_WAIT {command.outstanding}"
        case decoded.Stop():
            return "STOP"


def _details(command: KernelCommand) -> Iterator[str]:
    yield f"ifm      {_feature_map(command.ifm)}"
    if command.ifm2 is not None:
        yield f"ifm2     {_feature_map(command.ifm2)}"
    if command.scalar is not None:
        yield f"scalar   {command.scalar}, zero point {command.scalar_zero_point}"
    yield f"ofm      {_feature_map(command.ofm)}"
    if not command.operation.is_elementwise:
        yield f"window   {', '.join(_window(command))}"
    if command.weights:
        yield f"weights  {_ranges(command.weights)}; scales {_ranges(command.scales)}"
    yield f"result   {', '.join(_arithmetic(command))}"
    second = "" if command.ifm2_ib_start is None else f", ifm2 from {command.ifm2_ib_start}"
    bits = 40 if command.wide_accumulators else 32
    accumulators = "" if command.operation.is_elementwise else f", {bits}-bit accumulators from {command.ab_start}"
    yield f"banks    inputs up to {command.ib_end}{second}{accumulators}"


def _shape(shape: Hwc) -> str:
    return "x".join(map(str, shape))


def _place(region: int, address: int) -> str:
    return f"{'shram' if region == SHRAM_REGION else f'r{region}'}+{address:#x}"


def _ranges(ranges: tuple[decoded.Range, ...]) -> str:
    return " and ".join(f"{_place(part.region, part.address)} ({part.size_bytes} bytes)" for part in ranges)


def _scale(scale: Scale) -> str:
    return f"{scale.multiplier}>>{scale.shift}"


def _dma_end(command: DmaCommand, end: decoded.DmaEnd) -> str:
    strides = f" (strides {end.plane_stride}/{end.row_stride})" if command.planes * command.rows != 1 else ""
    return _place(end.region, end.address) + strides


def _feature_map(fm: FeatureMap) -> str:
    strides = f"NHCWB16 y {fm.stride_y} c {fm.stride_c}" if fm.bricked else f"NHWC y {fm.stride_y} x {fm.stride_x}"
    text = f"{_place(fm.region, fm.bases[0])} {fm.dtype} {strides}, zero point {fm.zero_point}"
    if fm.shape.height > fm.height0 or fm.shape.width > fm.width0:
        others = " ".join(f"{base:#x}" for base in fm.bases[1:])
        text += f", tiles 1-3 at {others} (width0 {fm.width0}, height0 {fm.height0}, height1 {fm.height1})"
    return text


def _window(command: KernelCommand) -> Iterator[str]:
    window = command.window
    yield f"{window.height}x{window.width}"
    yield f"stride {window.stride_y}x{window.stride_x}"
    if (window.dilation_y, window.dilation_x) != (1, 1):
        yield f"dilation {window.dilation_y}x{window.dilation_x}"
    if window.pad_top or window.pad_left or command.pad_bottom or command.pad_right:
        yield f"pad top {window.pad_top} left {window.pad_left} bottom {command.pad_bottom} right {command.pad_right}"
    if window.upscale is not Upscale.NONE:
        yield f"upscale {window.upscale.name.lower()}"
    if command.operation is Operation.CONV:
        yield "part-kernel-first" if command.part_kernel_first else "depth-first"


def _arithmetic(command: KernelCommand) -> Iterator[str]:
    if command.swapped:
        yield "operands swapped"
    if command.operation in (Operation.ADD, Operation.SUB):
        scaling = command.operand_scaling
        mode = SCALED_OPERANDS.index(scaling.scaled.name)
        yield f"operand mode {mode} (opa {_scale(scaling.opa)}, opb {scaling.opb})"
    if command.scale is not None:
        yield f"scale {_scale(command.scale)}"
    yield f"{command.rounding.name.lower()} rounding"
    yield f"clamp {command.clamp[0]}..{command.clamp[1]}"
    if command.clip_type is not None:
        yield f"clip to {command.clip_type}"
    if command.lut_slot is not None:
        yield f"table in slot {command.lut_slot}"
    if command.built_in is not None:
        yield command.built_in.name.lower()
