"""The traits of one kernel command of an Ethos-U55 or U65."""

from collections.abc import Iterator, Mapping

import numpy as np

from ethos_cp.hw.u55.npus import U55Npu
from ethos_cp.ir.program import Operation, Scale, Scaled
from ethos_cp.sim.device import Device
from ethos_cp.sim.traits import map_traits, weight_traits, window_traits
from ethos_cp.sim.u55.decoded import U55Command

_POOLS = (Operation.MAX_POOL, Operation.AVERAGE_POOL)
_UNROUNDED = (Operation.MAX_POOL, Operation.MIN, Operation.MAX, Operation.CLZ, Operation.SHL)


def kernel_traits(command: U55Command, npu: U55Npu, registers: Mapping[int, int], device: Device) -> Iterator[str]:
    yield from (f"operation: {trait}" for trait in _operation(command))
    yield from (f"types: {trait}" for trait in _types(command))
    yield from (f"scaling: {trait}" for trait in _scaling(command))
    yield from (f"activation: {trait}" for trait in _activation(command))
    yield from window_traits(command, command.operation.value)
    yield from map_traits(command, _family(command), registers)
    yield from weight_traits(command, device.streams(command.weights))
    lut, identity = device.lut(command), np.arange(256) ^ 128 * command.ofm.signed
    if lut is not None and npu.shares_lut_memory and np.array_equal(lut, identity):
        yield "activation: the identity table on 16 banks"


def _is_pointwise(command: U55Command) -> bool:
    return command.window.height == command.window.width == 1


def _name(command: U55Command) -> str:
    """A pool of one element copies or converts, which is another use of it."""
    return "1x1 " * (command.operation in _POOLS and _is_pointwise(command)) + command.operation.value


def _family(command: U55Command) -> str:
    return "elementwise" if command.operation.is_elementwise else _name(command)


def _operation(command: U55Command) -> Iterator[str]:
    name, second = command.operation.value, command.ifm2
    yield _name(command)
    if command.scalar is not None:
        yield f"{name} with a scalar"
    if second and second.shape != command.ofm.shape:
        yield f"{name} with a broadcast"
    if command.swapped and command.operation in (Operation.SUB, Operation.SHL, Operation.SHR):
        yield f"{name} with swapped operands"


def _types(command: U55Command) -> Iterator[str]:
    second = f" and {command.ifm2.dtype}" if command.ifm2 and command.ifm2.dtype != command.ifm.dtype else ""
    yield f"{_name(command)} from {command.ifm.dtype}{second} to {command.ofm.dtype}"


def _scaling(command: U55Command) -> Iterator[str]:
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


def _activation(command: U55Command) -> Iterator[str]:
    if command.built_in:
        yield f"{_family(command)} with the built-in {command.built_in.name.lower()}"
    if command.lut_slot is None:
        return
    limits = np.iinfo(command.clamp_type)
    yield f"{_family(command)} with a table"
    yield f"a table from {command.clamp_type} to {command.ofm.dtype}"
    if command.ifm.element_bytes > command.ofm.element_bytes:
        yield f"{_family(command)} that narrows its input, with a table"
    if command.clamp[0] > limits.min or command.clamp[1] < limits.max:
        yield "a narrowed clamp before a table"
