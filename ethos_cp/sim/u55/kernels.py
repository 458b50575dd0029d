"""What each NPU operation computes. Feature maps are int64 arrays (y, x, channel)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ethos_cp.ir.graph import Array
from ethos_cp.ir.program import BuiltIn, Operation, Scale, Scaled
from ethos_cp.sim import arithmetic
from ethos_cp.sim.arithmetic import rescale
from ethos_cp.sim.scales import Scales
from ethos_cp.sim.u55.decoded import U55Command
from ethos_cp.sim.windows import BELOW_ALL, convolve, framed_input, pool, real_elements

_BUILT_INS = {BuiltIn.TANH: arithmetic.tanh, BuiltIn.SIGMOID: arithmetic.sigmoid}


class Operands(NamedTuple):
    """What a command has read from memory."""

    ifm: Array
    ifm2: Array | None
    weights: Array | None  # (output, y, x, input)
    scales: Scales | None
    lut: Array | None  # bytes


def compute(command: U55Command, operands: Operands) -> Array:
    ifm = operands.ifm - command.ifm.zero_point
    if operands.weights is not None and operands.scales is not None:
        biases, multipliers, shifts = operands.scales
        sums = _accumulated(command, convolve(command, ifm, operands.weights))
        results = rescale(sums + biases, multipliers, shifts, command.rounding)
    elif command.operation.is_elementwise:
        results = _elementwise(command, ifm, operands.ifm2)
    else:
        results = _POOLS[command.operation](command, ifm)
    return _activate(command, results, operands.lut)


def _accumulated(command: U55Command, sums: Array) -> Array:
    return arithmetic.wrap(sums, 40 if command.wide_accumulators else 32)


def _scaled(command: U55Command, values: Array) -> Array:
    multiplier, shift = command.scale or Scale()
    if command.operation.is_elementwise and 4 in (command.ifm.element_bytes, command.ofm.element_bytes):
        multiplier = 1  # the 32-bit path has only a shifter
    return rescale(values, multiplier, shift, command.rounding)


def _max_pool(command: U55Command, ifm: Array) -> Array:
    return pool(command, framed_input(command, ifm, BELOW_ALL), np.maximum)


def _average_pool(command: U55Command, ifm: Array) -> Array:
    sums = _accumulated(command, pool(command, framed_input(command, ifm), np.add))
    if not command.is_padded:
        return _scaled(command, sums)
    return arithmetic.divide(sums, real_elements(command, ifm))


def _reduce_sum(command: U55Command, ifm: Array) -> Array:
    sums = pool(command, framed_input(command, ifm.sum(axis=2, keepdims=True)), np.add)
    return _scaled(command, _accumulated(command, sums))


_POOLS = {Operation.MAX_POOL: _max_pool, Operation.AVERAGE_POOL: _average_pool, Operation.REDUCE_SUM: _reduce_sum}


def _sum(command: U55Command, a: Array, b: Array) -> Array:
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


def _product(command: U55Command, a: Array, b: Array) -> Array:
    """With 32-bit operands, an overflow may not saturate. Wrapping makes a stream that relies on it fail."""
    products = _scaled(command, a * b)
    return arithmetic.wrap(products, 32) if command.ifm.element_bytes == 4 else products


_ELEMENTWISE: dict[Operation, Callable[[U55Command, Array, Array], Array]] = {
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


def _elementwise(command: U55Command, ifm: Array, ifm2: Array | None) -> Array:
    if ifm2 is not None and command.ifm2 is not None:
        second = ifm2 - command.ifm2.zero_point
    else:
        second = np.full((1, 1, 1), (command.scalar or 0) - command.scalar_zero_point)
    a, b = (second, ifm) if command.swapped else (ifm, second)
    return _ELEMENTWISE[command.operation](command, a, b)


def _activate(command: U55Command, results: Array, lut: Array | None) -> Array:
    limits = np.iinfo(command.clamp_type)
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
