"""The traits of one kernel command that its own registers show."""

from collections.abc import Iterator, Mapping

import numpy as np

from ethos_cp.hw.npu import BRICK_CHANNELS
from ethos_cp.hw.u55.registers import Code
from ethos_cp.ir.program import Operation, Scale, Scaled, Upscale
from ethos_cp.sim.u55.decoded import FeatureMap, KernelCommand
from ethos_cp.sim.u55.kernels import clamp_type, is_padded

_POOLS = (Operation.MAX_POOL, Operation.AVERAGE_POOL)
_UNROUNDED = (Operation.MAX_POOL, Operation.MIN, Operation.MAX, Operation.CLZ, Operation.SHL)


def kernel_traits(command: KernelCommand, registers: Mapping[int, int]) -> Iterator[str]:
    """`registers` holds the raw values, since some traits lie in those that the command ought to ignore."""
    yield from (f"operation: {trait}" for trait in _operation(command))
    yield from (f"types: {trait}" for trait in _types(command))
    yield from (f"scaling: {trait}" for trait in _scaling(command))
    yield from (f"activation: {trait}" for trait in _activation(command))
    for role, feature_map in (("IFM", command.ifm), ("IFM2", command.ifm2), ("OFM", command.ofm)):
        if feature_map:
            layout = "NHCWB16" if feature_map.bricked else "NHWC"
            yield f"layouts: {_family(command)} with an {role} in {layout}"
            yield f"layouts: an {role} of {8 * feature_map.element_bytes} bits in {layout}"
            yield from (f"tiles: {trait}" for trait in _tiles(role, feature_map, registers))
            yield from (f"strides: {trait}" for trait in _strides(command, role, feature_map, registers))


def _is_pointwise(command: KernelCommand) -> bool:
    return command.window.height == command.window.width == 1


def _name(command: KernelCommand) -> str:
    """A pool of one element copies or converts, which is another use of it."""
    return "1x1 " * (command.operation in _POOLS and _is_pointwise(command)) + command.operation.value


def _family(command: KernelCommand) -> str:
    return "elementwise" if command.operation.is_elementwise else _name(command)


def _operation(command: KernelCommand) -> Iterator[str]:
    name, window, second = command.operation.value, command.window, command.ifm2
    yield _name(command)
    if is_padded(command):
        yield f"{name} with padding"
    if max(window.stride_y, window.stride_x) > 1:
        yield f"{name} with a stride"
    if max(window.dilation_y, window.dilation_x) > 1:
        yield f"{name} with dilation"
    if window.upscale is not Upscale.NONE:
        yield f"{name} with upscaling by {window.upscale.name.lower()}"
    if command.scalar is not None:
        yield f"{name} with a scalar"
    if second and second.shape != command.ofm.shape:
        yield f"{name} with a broadcast"
    if command.swapped and command.operation in (Operation.SUB, Operation.SHL, Operation.SHR):
        yield f"{name} with swapped operands"


def _types(command: KernelCommand) -> Iterator[str]:
    second = f" and {command.ifm2.dtype}" if command.ifm2 and command.ifm2.dtype != command.ifm.dtype else ""
    yield f"{_name(command)} from {command.ifm.dtype}{second} to {command.ofm.dtype}"


def _scaling(command: KernelCommand) -> Iterator[str]:
    operation, operands, name = command.operation, command.operand_scaling, _name(command)
    if operation not in _UNROUNDED and (command.weights or (command.scale or Scale()).shift):
        yield f"{name} with {command.rounding.name.lower()} rounding"
    if operation is Operation.SHR:
        yield f"{name} with {command.rounding.name.lower()} rounding"
    if command.wide_accumulators:
        yield f"{name} with 40-bit accumulators"
    if operation in (Operation.ADD, Operation.SUB):
        if operands.scaled is not Scaled.BOTH:
            yield f"one operand scaled by 32 bits, with {operands.rounding.name.lower()} rounding"
        else:
            yield f"{'equal' if operands.opa.multiplier == operands.opb else 'unequal'} 16-bit operand factors"
    has_zero_points = command.ifm.zero_point or command.ofm.zero_point
    if operation is Operation.AVERAGE_POOL and not _is_pointwise(command) and has_zero_points:
        yield "an average window with zero points"
    if operation is Operation.MUL and command.ofm.element_bytes == 2 and command.ofm.zero_point:
        yield "a 16-bit product with a zero point"


def _activation(command: KernelCommand) -> Iterator[str]:
    if command.built_in:
        yield f"{_family(command)} with the built-in {command.built_in.name.lower()}"
    if command.lut_slot is None:
        return
    limits = np.iinfo(clamp_type(command))
    yield f"{_family(command)} with a table"
    yield f"a table from {clamp_type(command)} to {command.ofm.dtype}"
    if command.clamp[0] > limits.min or command.clamp[1] < limits.max:
        yield "a narrowed clamp before a table"


def _tiles(role: str, feature_map: FeatureMap, registers: Mapping[int, int]) -> Iterator[str]:
    splits, wraps = feature_map.shape.width > feature_map.width0, feature_map.shape.height > feature_map.height0
    side = "output" if role == "OFM" else "input"
    if splits:
        yield f"an {side} that splits columns"
    if wraps:
        yield f"an {side} that wraps rows"
    if not wraps and registers.get(Code[f"{role}_BASE2"]):
        yield "an unused tile with a stale base"
    if not splits and feature_map.height1 != feature_map.height0:
        yield "an unused tile with another height"


def _strides(command: KernelCommand, role: str, feature_map: FeatureMap, registers: Mapping[int, int]) -> Iterator[str]:
    (height, width, depth), size = feature_map.shape, feature_map.element_bytes
    stride_y, stride_x, side = feature_map.stride_y, feature_map.stride_x, "output" if role == "OFM" else "input"
    if feature_map.bricked:
        if registers[Code[f"{role}_STRIDE_X"]] != BRICK_CHANNELS * size:
            yield "a stale column stride in NHCWB16"
        return
    if registers.get(Code[f"{role}_STRIDE_C"]) != size:
        yield "a stale channel stride in NHWC"
    if (height > 1 and stride_y < 0) or (width > 1 and stride_x < 0):
        yield f"{_family(command)} with a reversed {side}"
    elif height > 1 and width > 1 and stride_y < stride_x:
        yield f"{_family(command)} with a transposed {side}"
    elif width > 1 and stride_x > depth * size:
        yield f"an {side} with gaps between pixels"
    elif height > 1 and stride_y > width * depth * size:
        yield f"an {side} with gaps between rows"
