"""The reference kernels' fixed-point arithmetic, on int64 arrays. `Qm` has m integer bits and 31 - m fraction bits."""

import math

import numpy as np

from ethos_cp.ir.graph import Array

INT32_MAX = (1 << 31) - 1

# Newton's method for 1 / d, in Q2, starts from the line 48/17 - 32/17 d.
NEWTON_ONE = 1 << 29
NEWTON_INTERCEPT = 48 * NEWTON_ONE // 17
NEWTON_SLOPE = -(32 * NEWTON_ONE // 17)
NEWTON_STEPS = 3

# The same for 1 / sqrt(v), in Q3, starting from 1.
RSQRT_ONE = 1 << 28
RSQRT_STEPS = 5
RSQRT_FRACTION_BITS = 20
HALF_ROOT_TWO = round(math.sqrt(0.5) * 2**31)


def multiply(a: Array, b: Array | int, fraction_bits: int = 31) -> Array:
    """The high half of a product. Halves round up."""
    return np.asarray(np.right_shift(a * b + (1 << (fraction_bits - 1)), fraction_bits))


def shift_right(values: Array, bits: Array | int) -> Array:
    """Halves round away from zero."""
    return np.asarray(np.sign(values) * np.right_shift(np.abs(values) + (1 << bits) // 2, bits))


def shift_left(values: Array, bits: int, width_bits: int = 32) -> Array:
    """Saturates."""
    limit = 1 << (width_bits - 1)
    return np.asarray(np.clip(values << min(bits, 31), -limit, limit - 1))


def bit_length(values: Array) -> Array:
    return np.asarray(np.frexp(values)[1], np.int64)


def exp_of_negative(values: Array, integer_bits: int) -> Array:
    """To Q0: a Taylor series about -1/8 for the last quarter, times a constant for each higher bit."""
    quarter = 1 << (29 - integer_bits)
    tail = values % quarter - quarter
    x = (tail << integer_bits) + (1 << 28)
    square = multiply(x, x)
    higher = multiply(shift_right(multiply(square, square), 2) + multiply(square, x), _q0(1 / 3))
    centre = _q0(math.exp(-1 / 8))
    result = centre + multiply(x + shift_right(higher + square, 1), centre)
    for bit in range(integer_bits + 2):
        result = np.where((tail - values) & (quarter << bit), multiply(result, _q0(math.exp(-(2**bit) / 4))), result)
    return np.where(values == 0, INT32_MAX, result)


def reciprocal(values: Array) -> Array:
    """From Q0, between 1/2 and 1, to Q2."""
    estimate = NEWTON_INTERCEPT + multiply(values, NEWTON_SLOPE)
    for _ in range(NEWTON_STEPS):
        estimate = estimate + 4 * multiply(estimate, NEWTON_ONE - multiply(values, estimate))
    return estimate


def logistic(values: Array) -> Array:
    """From Q4 to Q0."""
    upper = shift_left(_two_over_one_plus_exp(values, 4), 1)
    return np.select([values > 0, values < 0], [upper, INT32_MAX - upper], 1 << 30)


def tanh(values: Array) -> Array:
    """From Q4 to Q0. Reading the same bits as Q5 doubles them."""
    return np.asarray(np.sign(values) * shift_left(_two_over_one_plus_exp(values, 5) - NEWTON_ONE, 2))


def inverse_square_root(values: Array) -> Array:
    """Of positive 16-bit integers, with RSQRT_FRACTION_BITS."""
    pairs = (29 - bit_length(values)) // 2
    half_input = (values << 2 * pairs) >> 2
    x = np.full_like(values, RSQRT_ONE)
    for _ in range(RSQRT_STEPS):
        cube = shift_left(multiply(multiply(x, x), x), 6)
        x = shift_left(multiply(x, RSQRT_ONE * 3 // 2) - multiply(half_input, cube), 3)
    result = shift_right(multiply(x, HALF_ROOT_TWO), 42 - RSQRT_FRACTION_BITS - pairs)
    return np.where(values == 1, 1 << RSQRT_FRACTION_BITS, result)


def round_half_away(values: Array) -> Array:
    """C's `round`, in the array's own precision."""
    return np.asarray(np.trunc(values + np.copysign(np.float64(0.5), values)), values.dtype)


def _two_over_one_plus_exp(values: Array, integer_bits: int) -> Array:
    return reciprocal((exp_of_negative(-np.abs(values), integer_bits) + (1 << 31)) >> 1)


def _q0(real: float) -> int:
    return round(real * 2**31)
