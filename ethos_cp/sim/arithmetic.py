"""Fixed-point rounding, tables and built-in functions, on int64 arrays."""

import numpy as np

from ethos_cp.hw.sigmoid import SIGMOID_TABLE
from ethos_cp.ir.graph import Array
from ethos_cp.ir.program import Rounding

_INT64_ROOM = 1 << 62


def rescale(values: Array, multiplier: Array | int, shift: Array | int, rounding: Rounding, headroom: int = 0) -> Array:
    """`values * multiplier / 2**shift`, rounded. It is exact even where the product needs more than 64 bits.

    Double rounding acts as if the values had first been shifted left by `headroom` bits.
    """
    multipliers, shifts = np.asarray(multiplier, np.int64), np.asarray(shift, np.int64)
    largest = max(int(values.max(initial=0)), -int(values.min(initial=0))) * int(multipliers.max())
    if largest + (1 << int(shifts.max()) >> 1) + (1 << 30) < 2 * _INT64_ROOM:
        return _shift_right(values * multipliers, shifts, rounding, headroom)
    products = values.astype(object) * multipliers.astype(object)
    unbounded = _shift_right(products, shifts.astype(object), rounding, headroom)
    return np.asarray(np.clip(unbounded, -_INT64_ROOM, _INT64_ROOM), np.int64)


def _shift_right(products: Array, shifts: Array, rounding: Rounding, headroom: int) -> Array:
    if rounding is Rounding.TRUNCATE:
        return np.asarray(np.sign(products) * (np.abs(products) >> shifts))
    if rounding is Rounding.FLOOR:
        return np.asarray(products >> shifts)
    half = np.where(shifts > 0, np.left_shift(1, np.maximum(shifts, 1) - 1), 0)
    if rounding is Rounding.SYMMETRIC:
        return np.asarray(np.sign(products) * ((np.abs(products) + half) >> shifts))
    if rounding is not Rounding.NATURAL:
        nudge = np.where(shifts > 31 - headroom, 1 << 30 >> headroom, 0)
        half = np.where((products < 0) & (rounding is Rounding.DOUBLE), half - nudge, half + nudge)
    return np.asarray((products + half) >> shifts)


def divide(sums: Array, counts: Array) -> Array:
    """Rounds halves away from zero."""
    return np.asarray(np.sign(sums) * ((np.abs(sums) + counts // 2) // counts))


def wrap(values: Array, bits: int) -> Array:
    """What is left of signed values in a register this wide."""
    return (values << 64 - bits) >> 64 - bits


def interpolate(values: Array, bases: Array, slopes: Array) -> Array:
    """Looks int16 values up in a table of 512 straight pieces."""
    piece = (values >> 7) + 256
    return np.asarray(bases[piece] + ((slopes[piece] * (values & 127) + 64) >> 7))


def _half_sigmoid(values: Array, step_bits: int, beyond: int) -> Array:
    piece, within = np.divmod(np.abs(values), 1 << step_bits)
    start = np.minimum(piece, 254)
    line = (SIGMOID_TABLE[start] << step_bits) + within * (SIGMOID_TABLE[start + 1] - SIGMOID_TABLE[start])
    return np.where(piece > 254, beyond << step_bits, line)


def sigmoid(values: Array) -> Array:
    """From x * 12288 to 15 fraction bits, like `tanh`."""
    upper = _half_sigmoid(values, 9, 65534)
    return np.asarray(np.where(values >= 0, upper + 512, (1 << 25) - upper + 511) >> 10)


def tanh(values: Array) -> Array:
    upper = _half_sigmoid(values, 8, 65535) - (1 << 23)
    return np.asarray(np.where(values >= 0, upper + 128, 127 - upper) >> 8)
