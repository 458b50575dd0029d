"""A command stream as text."""

from collections.abc import Iterator

from ethos_cp.hw.npu import Hwc
from ethos_cp.hw.registers import LUT_REGION
from ethos_cp.ir.program import Operation, Scale, Upscale
from ethos_cp.sim.commands import (
    IN_CHAIN,
    Command,
    DmaCommand,
    DmaEnd,
    DmaWait,
    FeatureMap,
    KernelCommand,
    KernelWait,
    Range,
    Stop,
)
from ethos_cp.sim.family import AnyFamily

_INDENT = " " * 10


def disassemble(family: AnyFamily, payload: bytes) -> list[str]:
    """A line for each command, led by its word position. Indented lines give the registers that a kernel uses."""
    lines = []
    for command in family.decode(payload).commands:
        lines.append(f"{command.position:6}  {headline(command)}")
        if isinstance(command, KernelCommand):
            for member in command.members:
                lines += [f"{member.position:6}  then {member.operation.name}"] * (member is not command)
                lines += [_INDENT + line for line in (*_details(member), *family.details(member))]
        if isinstance(command, KernelCommand | DmaCommand) and command.unset:
            lines.append(f"{_INDENT}unset    {', '.join(code.name for code in command.unset)}")
    return lines


def headline(command: Command) -> str:
    match command:
        case KernelCommand():
            names = "+".join(member.operation.name for member in command.members)
            inputs = ", ".join(_shape(operand.shape) for member in command.members for operand in member.inputs)
            return (
                f"{names} {inputs} -> {_shape(command.members[-1].ofm.shape)}, "
                f"block {_shape(command.block)}, blockdep {command.blockdep}"
            )
        case DmaCommand():
            source, destination = (_dma_end(command, end) for end in (command.source, command.destination))
            repeats = f"{command.planes}x{command.rows}x" if command.planes * command.rows != 1 else ""
            return f"DMA {repeats}{command.row_bytes} bytes, {source} -> {destination}{_indices(command)}"
        case KernelWait():
            return f"KERNEL_WAIT {command.outstanding}"
        case DmaWait():
            return f"DMA_WAIT {command.outstanding}"
        case Stop():
            return "STOP"


def _details(command: KernelCommand) -> Iterator[str]:
    yield f"ifm      {_feature_map(command.ifm)}"
    if command.ifm2 is not None:
        yield f"ifm2     {_feature_map(command.ifm2)}"
    yield f"ofm      {_feature_map(command.ofm)}"
    if not command.operation.is_elementwise:
        yield f"window   {', '.join(_window(command))}"
    if command.weights:
        yield f"weights  {_ranges(command.weights)}; scales {_ranges(command.scales)}"


def _shape(shape: Hwc) -> str:
    return "x".join(map(str, shape))


def _place(region: int, address: int) -> str:
    return f"{'shram' if region == LUT_REGION else f'r{region}'}+{address:#x}"


def _ranges(ranges: tuple[Range, ...]) -> str:
    return " and ".join(f"{_place(part.region, part.address)} ({part.size_bytes} bytes)" for part in ranges)


def scale_text(scale: Scale) -> str:
    return f"{scale.multiplier}>>{scale.shift}"


def _dma_end(command: DmaCommand, end: DmaEnd) -> str:
    strides = f" (strides {end.plane_stride}/{end.row_stride})" if command.planes * command.rows != 1 else ""
    return _place(end.region, end.address) + strides


def _indices(command: DmaCommand) -> str:
    if not (indices := command.indices):
        return ""
    side = "destination" if indices.scatters else "source"
    return f", {side} rows under {indices.rows} from {_place(indices.place.region, indices.place.address)}"


def _feature_map(fm: FeatureMap) -> str:
    if not fm.in_memory:
        return f"{'chained' if fm.region == IN_CHAIN else 'not in memory,'} {fm.dtype}, zero point {fm.zero_point}"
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


def result_steps(command: KernelCommand) -> Iterator[str]:
    if command.scale is not None:
        yield f"scale {scale_text(command.scale)}"
    yield f"{command.rounding.name.lower()} rounding"
    yield f"clamp {command.clamp[0]}..{command.clamp[1]}"
    if command.lut_slot is not None:
        yield f"table in slot {command.lut_slot}"
    if command.built_in is not None:
        yield command.built_in.name.lower()
