"""What each NPU operation computes. Feature maps are int64 arrays (y, x, channel)."""

from collections.abc import Callable, Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from ethos_cp.ir.graph import Array
from ethos_cp.ir.program import BuiltIn, Operation, Scale, Scaled, Upscale
from ethos_cp.sim import arithmetic
from ethos_cp.sim.arithmetic import rescale
from ethos_cp.sim.u55.decoded import KernelCommand
from ethos_cp.sim.u55.weights import Scales

_BELOW_ALL = -(1 << 40)
_BUILT_INS = {BuiltIn.TANH: arithmetic.tanh, BuiltIn.SIGMOID: arithmetic.sigmoid}


class Operands(NamedTuple):
    """What a command has read from memory."""

    ifm: Array
    ifm2: Array | None
    weights: Array | None  # (output, y, x, input)
    scales: Scales | None
    lut: Array | None  # bytes


def compute(command: KernelCommand, operands: Operands) -> Array:
    ifm = operands.ifm - command.ifm.zero_point
    if operands.weights is not None and operands.scales is not None:
        biases, multipliers, shifts = operands.scales
        sums = _accumulated(command, _convolve(command, ifm, operands.weights))
        results = rescale(sums + biases, multipliers, shifts, command.rounding)
    elif command.operation.is_elementwise:
        results = _elementwise(command, ifm, operands.ifm2)
    else:
        results = _POOLS[command.operation](command, ifm)
    return _activate(command, results, operands.lut)


def clamp_type(command: KernelCommand) -> str:
    """The type that results are clamped to, and so the type of a table's index."""
    return command.clip_type or command.ofm.dtype


def lut_bytes(command: KernelCommand) -> int:
    return 256 * command.ofm.element_bytes if clamp_type(command).endswith("int8") else 2048


def is_padded(command: KernelCommand) -> bool:
    return bool(command.window.pad_top or command.window.pad_left or command.pad_bottom or command.pad_right)


def _accumulated(command: KernelCommand, sums: Array) -> Array:
    return arithmetic.wrap(sums, 40 if command.wide_accumulators else 32)


def _scaled(command: KernelCommand, values: Array) -> Array:
    multiplier, shift = command.scale or Scale()
    if command.operation.is_elementwise and 4 in (command.ifm.element_bytes, command.ofm.element_bytes):
        multiplier = 1  # the 32-bit path has only a shifter
    return rescale(values, multiplier, shift, command.rounding)


def _framed(command: KernelCommand, ifm: Array, padding: float = 0) -> Array:
    """The input as the window sees it: upscaled, then padded."""
    window, (height, width, _) = command.window, command.ofm.shape
    rows, columns = (height - 1) * window.stride_y + window.span_y, (width - 1) * window.stride_x + window.span_x
    if window.upscale is not Upscale.NONE:
        ifm = ifm.repeat(2, axis=0).repeat(2, axis=1)
        if window.upscale is Upscale.ZEROS:
            ifm[1::2] = ifm[:, 1::2] = 0
    if not is_padded(command):
        return ifm[:rows, :columns]
    framed = np.full((rows, columns, ifm.shape[2]), padding, ifm.dtype)
    inside = framed[window.pad_top : rows - command.pad_bottom, window.pad_left : columns - command.pad_right]
    inside[:] = ifm[: inside.shape[0], : inside.shape[1]]
    return framed


def _taps(taps: int, dilation: int, outputs: int, stride: int) -> Iterator[slice]:
    """For each tap along one axis, the inputs that it meets."""
    return (slice(tap * dilation, tap * dilation + (outputs - 1) * stride + 1, stride) for tap in range(taps))


def _rows(command: KernelCommand) -> Iterator[slice]:
    return _taps(command.window.height, command.window.dilation_y, command.ofm.shape.height, command.window.stride_y)


def _columns(command: KernelCommand) -> Iterator[slice]:
    return _taps(command.window.width, command.window.dilation_x, command.ofm.shape.width, command.window.stride_x)


def _convolve(command: KernelCommand, ifm: Array, weights: Array) -> Array:
    """In float64, which is fast and holds any 40-bit sum exactly."""
    framed, factors = _framed(command, ifm.astype(np.float64)), weights.astype(np.float64)
    sums = np.zeros(command.ofm.shape)
    for y, rows in enumerate(_rows(command)):
        for x, columns in enumerate(_columns(command)):
            met = framed[rows, columns]
            if command.operation is Operation.DEPTHWISE:
                sums += met * factors[:, y, x, 0]
            else:
                sums += (met.reshape(-1, met.shape[2]) @ factors[:, y, x].T).reshape(sums.shape)
    return sums.astype(np.int64)


def _pool(command: KernelCommand, framed: Array, combine: Callable[[Array, Array], Array]) -> Array:
    down = reduce(combine, (framed[rows] for rows in _rows(command)))
    return reduce(combine, (down[:, columns] for columns in _columns(command)))


def _max_pool(command: KernelCommand, ifm: Array) -> Array:
    return _pool(command, _framed(command, ifm, _BELOW_ALL), np.maximum)


def _average_pool(command: KernelCommand, ifm: Array) -> Array:
    sums = _accumulated(command, _pool(command, _framed(command, ifm), np.add))
    if not is_padded(command):
        return _scaled(command, sums)
    counts = _pool(command, _framed(command, np.ones_like(ifm[:, :, :1])), np.add)
    return arithmetic.divide(sums, np.maximum(counts, 1))


def _reduce_sum(command: KernelCommand, ifm: Array) -> Array:
    sums = _pool(command, _framed(command, ifm.sum(axis=2, keepdims=True)), np.add)
    return _scaled(command, _accumulated(command, sums))


_POOLS = {Operation.MAX_POOL: _max_pool, Operation.AVERAGE_POOL: _average_pool, Operation.REDUCE_SUM: _reduce_sum}


def _sum(command: KernelCommand, a: Array, b: Array) -> Array:
    scaling = command.operand_scaling
    multiplier, shift = scaling.opa
    if scaling.scaled is Scaled.BOTH:
        a, b = a * (multiplier & 0xFFFF), b * scaling.opb
    else:
        left = 20 if command.ifm.element_bytes == 1 else 15
        fine, coarse = (a, b) if scaling.scaled is Scaled.A else (b, a)
        fine, coarse = rescale(fine << left, multiplier, shift + left, scaling.rounding), coarse << left - 1
        a, b = (fine, coarse) if scaling.scaled is Scaled.A else (coarse, fine)
    return _scaled(command, a + b if command.operation is Operation.ADD else a - b)


def _product(command: KernelCommand, a: Array, b: Array) -> Array:
    """With 32-bit operands, an overflow may not saturate. Wrapping makes a stream that relies on it fail."""
    products = _scaled(command, a * b)
    return arithmetic.wrap(products, 32) if command.ifm.element_bytes == 4 else products


_ELEMENTWISE: dict[Operation, Callable[[KernelCommand, Array, Array], Array]] = {
    Operation.ADD: _sum,
    Operation.SUB: _sum,
    Operation.MUL: _product,
    Operation.MIN: lambda _, a, b: np.minimum(a, b),
    Operation.MAX: lambda _, a, b: np.maximum(a, b),
    Operation.LEAKY_RELU: lambda command, a, _: np.where(a < 0, _scaled(command, a), a),
    Operation.ABS: lambda command, a, _: _scaled(command, np.abs(a)),
    Operation.CLZ: lambda _, a, __: 32 - np.frexp(a & 0xFFFFFFFF)[1].astype(np.int64),
    Operation.SHR: lambda command, a, b: rescale(a, 1, b & 63, command.rounding),
    # Whether an overflow saturates is unknown. Wrapping makes a stream that relies on it fail.
    Operation.SHL: lambda _, a, b: arithmetic.wrap(a << (b & 31), 32),
}


def _elementwise(command: KernelCommand, ifm: Array, ifm2: Array | None) -> Array:
    if ifm2 is not None and command.ifm2 is not None:
        second = ifm2 - command.ifm2.zero_point
    else:
        second = np.full((1, 1, 1), (command.scalar or 0) - command.scalar_zero_point)
    a, b = (second, ifm) if command.swapped else (ifm, second)
    return _ELEMENTWISE[command.operation](command, a, b)


def _activate(command: KernelCommand, results: Array, lut: Array | None) -> Array:
    limits = np.iinfo(clamp_type(command))
    if limits.bits == 32:
        return np.asarray(results.clip(limits.min, limits.max))
    if command.built_in:
        results = _BUILT_INS[command.built_in](results)
    low, high = (min(max(end, limits.min), limits.max) for end in command.clamp)
    results = (results + command.ofm.zero_point).clip(low, high)
    if lut is None:
        return results
    if limits.bits == 8:
        return np.asarray(lut.view(command.ofm.dtype)[results - limits.min], np.int64)
    bases, slopes = lut.view(np.int16).astype(np.int64).reshape(-1, 2).T
    return arithmetic.interpolate(results - limits.min - 32768, bases, slopes)
