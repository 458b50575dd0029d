"""What each NPU operation computes. Feature maps are int64 arrays (y, x, channel), less their zero points."""

from collections.abc import Callable

import numpy as np

from ethos_cp.errors import InputError
from ethos_cp.ir.graph import Array
from ethos_cp.ir.program import BuiltIn, Operation, Rounding, Scale
from ethos_cp.sim import arithmetic
from ethos_cp.sim.arithmetic import rescale
from ethos_cp.sim.scales import Scales
from ethos_cp.sim.u85.decoded import U85Command
from ethos_cp.sim.windows import BELOW_ALL, convolve, framed_input, pool, real_elements

_TANH_LIMIT = 0xFFFF
_SIGMOID_LIMIT = 0x1F000


def accumulate_window(command: U85Command, ifm: Array, weights: Array | None) -> Array:
    """What a convolution or a pool adds to its accumulators."""
    operation = command.operation
    if weights is not None:
        return convolve(command, ifm, weights)
    if operation is Operation.MAX_POOL:
        return pool(command, framed_input(command, ifm, BELOW_ALL), np.maximum)
    if operation is Operation.MIN_POOL:
        return pool(command, framed_input(command, ifm, -BELOW_ALL), np.minimum)
    if operation is Operation.ARG_MAX:
        windows = np.lib.stride_tricks.sliding_window_view(ifm, command.window.width, axis=1)
        return np.asarray(windows[:, :: command.window.stride_x].argmax(axis=-1) << 16)
    if operation is Operation.REDUCE_SUM:
        ifm = ifm.sum(axis=2, keepdims=True)
    sums = pool(command, framed_input(command, ifm), np.add)
    if not command.divides:
        return sums
    counts = real_elements(command, ifm)
    bits = np.frexp(counts - 1)[1].astype(np.int64)
    return rescale(sums, ((1 << 30) + 1 << bits) // counts, 30 + bits, Rounding.NATURAL)


def resize(command: U85Command, ifm: Array) -> Array:
    window = command.window
    for axis, step in enumerate((window.stride_y, window.stride_x)):
        unit, last = window.units[axis], ifm.shape[axis] - 1
        lower, fraction = np.divmod(command.offsets[axis] + np.arange(command.shape[axis]) * step, unit)
        below, above = (ifm.take((lower + beyond).clip(0, last), axis) for beyond in (0, 1))
        fraction = fraction.reshape(-1, *[1] * (2 - axis))
        if command.operation is Operation.RESIZE_NEAREST:
            ifm = np.where(2 * fraction >= unit, above, below)
        else:
            ifm = below * (unit - fraction) + above * fraction
    return ifm << 16


def _amounts(values: Array) -> Array:
    if values.min() < 0 or values.max() > 31:
        raise InputError("a shift by more than 0 to 31 bits has no known result. Give inputs that the model allows")
    return values


def _quotient(a: Array, b: Array) -> Array:
    if not b.all():
        raise InputError("a division by zero has no known result. Give inputs that the model allows")
    return np.asarray(np.sign(a) * np.sign(b) * (np.abs(a) // np.abs(b)))


_BINARY: dict[Operation, Callable[[Array, Array], Array]] = {
    Operation.ADD: np.add,
    Operation.SUB: np.subtract,
    Operation.MUL: np.multiply,
    Operation.DIV: _quotient,
    Operation.MIN: np.minimum,
    Operation.MAX: np.maximum,
    Operation.SHL: lambda a, b: a << _amounts(b),
    Operation.LOGICAL_SHR: lambda a, b: (a & 0xFFFFFFFF) >> _amounts(b),
    Operation.EQUAL: lambda a, b: -1 * (a == b),
    Operation.NOT_EQUAL: lambda a, b: -1 * (a != b),
    Operation.GREATER_EQUAL: lambda a, b: -1 * (a >= b),
    Operation.GREATER: lambda a, b: -1 * (a > b),
    Operation.AND: np.bitwise_and,
    Operation.OR: np.bitwise_or,
    Operation.XOR: np.bitwise_xor,
    Operation.AND_NOT: lambda a, b: a & ~b,
}
_UNARY: dict[Operation, Callable[[Array], Array]] = {
    Operation.ABS: np.abs,
    Operation.NOT: np.invert,
    Operation.CLZ: lambda a: 32 - np.frexp(a & 0xFFFFFFFF)[1].astype(np.int64),
}


def elementwise(command: U85Command, a: Array, b: Array | None) -> Array:
    operation = command.operation

    def scaled(values: Array, side: int) -> Array:
        scale, rounding, headroom = command.input_scales[side]
        return rescale(values, *scale, rounding, headroom) if scales_inputs(command) else values

    if operation is Operation.LEAKY_RELU:
        return np.where(a >= 0, scaled(a, 0), scaled(a, 1))
    if b is None:
        return _UNARY[operation](scaled(a, 0))
    if operation is Operation.SHR:
        return rescale(scaled(a, 0), 1, _amounts(b), command.rounding)
    return _BINARY[operation](scaled(a, 0), scaled(b, 1))


def scales_inputs(command: U85Command) -> bool:
    is_narrow = command.ifm.dtype in ("int8", "uint8", "int16")
    return is_narrow and command.operation not in (Operation.MUL, Operation.DIV)


def finish(command: U85Command, values: Array, scales: Scales | None, lut: Array | None) -> Array:
    """The stored values. Nothing saturates by itself, so a stream that relies on that fails."""
    if scales:
        values = rescale(values + scales.biases, scales.multipliers, scales.shifts, command.rounding, command.headroom)
    else:
        multiplier, shift = command.scale or Scale()
        is_unscaled = command.operation is Operation.MUL and command.ifm.element_bytes == 4
        values = rescale(values, 1 if is_unscaled else multiplier, shift, command.rounding, command.headroom)
    values = values + command.ofm.zero_point
    if command.ofm.element_bytes < 8:
        values = arithmetic.wrap(values, 32)
    if lut is not None and command.built_in:
        values = _built_in(command.built_in, values, lut)
    elif command.is_clamped:
        values = values.clip(*command.clamp)
    if lut is not None and command.lut_types and not command.built_in:
        values = _look_up(values, lut, *command.lut_types)
    return np.broadcast_to(values, command.shape).astype(command.ofm.dtype).astype(np.int64)


def _look_up(values: Array, lut: Array, index_type: str, entry_type: str) -> Array:
    values = values.astype(index_type).astype(np.int64)
    if index_type != "int16":
        return np.asarray(lut.view(entry_type)[values - np.iinfo(index_type).min], np.int64)
    if entry_type == "int16":
        return arithmetic.interpolate(values, *_pairs(lut))
    return _interpolate(values, lut, 7)


def _built_in(function: BuiltIn, values: Array, lut: Array) -> Array:
    if function is BuiltIn.TANH:
        return np.asarray(_interpolate(values.clip(~_TANH_LIMIT, _TANH_LIMIT), lut, 8) + 128 - (values < 0) >> 8)
    lines = _interpolate(values.clip(-_SIGMOID_LIMIT, _SIGMOID_LIMIT), lut, 9)
    return np.asarray((lines + 512 - (values < 0) >> 10) + 16384)


def _interpolate(values: Array, lut: Array, bits: int) -> Array:
    """With `bits` of fraction."""
    (bases, slopes), piece = _pairs(lut), (values >> bits) + 256
    return np.asarray((bases[piece] << bits) + slopes[piece] * (values & (1 << bits) - 1))


def _pairs(lut: Array) -> Array:
    return lut.view(np.int16).astype(np.int64).reshape(-1, 2).T
