"""What the reference kernels compute for each function of one value."""

import ctypes
import math
from collections.abc import Callable

import numpy as np

from ethos_cp.ir.graph import Array, Op
from ethos_cp.ir.program import Scale
from ethos_cp.ir.semantics import type_range, zero_point_of
from ethos_cp.lower.machinery import fixed_point
from ethos_cp.lower.machinery.fixed_point import multiply, shift_left, shift_right
from ethos_cp.lower.machinery.luts import Function, centred_values, sample_bytes, stored_as
from ethos_cp.lower.machinery.scaling import apply_scale, quantise_multiplier, reduce_multipliers, scale_of
from ethos_cp.lower.machinery.unsupported import UnsupportedError


def _c_function(name: str, in_float64: Function) -> Function:
    """The C library's float function, which the reference calls. Its last bit can move an entry of a 16-bit table."""
    try:
        function = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)((f"{name}f", ctypes.CDLL(None)))
    except (AttributeError, OSError, TypeError):  # Python's process does not expose one on every system
        return lambda x: in_float64(x.astype(np.float64)).astype(np.float32)
    return np.vectorize(function, [np.float32])


exp, _log, _tanh = _c_function("exp", np.exp), _c_function("log", np.log), _c_function("tanh", np.tanh)
_erfc = _c_function("erfc", np.vectorize(math.erfc))


def rescaling(op: Op, factor: float = 1.0) -> Scale:
    """Input scale times `factor` over output scale."""
    return quantise_multiplier(scale_of(op.operands[0]) * factor / scale_of(op.outputs[0]))


def real_function(op: Op) -> Function:
    """In float32, one rounding for each that the reference makes."""
    output = op.outputs[0]
    least = np.float32(scale_of(output)) * np.float32(type_range(output.dtype)[0] - zero_point_of(output))
    functions: dict[str, Function] = {
        "ELU": lambda x: np.where(x < 0, exp(x) - 1, x),
        "EXP": exp,
        "GELU": _approximate_gelu if op.options.get("approximate") else _gelu,
        "HARD_SWISH": lambda x: x * np.clip(x + 3, 0, 6) / 6,
        "LOG": lambda x: np.where(x > 0, _log(x), least),
        "LOGISTIC": lambda x: 1 / (1 + exp(-x)),
        "TANH": _tanh,
    }
    return functions[op.kind]


def byte_entries(op: Op) -> Array:
    """The stored output for each stored 8-bit input."""
    source = op.operands[0]
    is_refused = op.kind == "LOGISTIC" and zero_point_of(op.outputs[0]) != -128  # by Micro, so LiteRT's table applies
    if op.kind in _OWN_ARITHMETIC and not is_refused and (source.dtype == "int8" or op.kind == "HARD_SWISH"):
        return _OWN_ARITHMETIC[op.kind](op, centred_values(source))
    return sample_bytes(real_function(op), source, op.outputs[0])


def _gelu(x: Array) -> Array:
    return np.asarray(0.5 * x * _erfc(x * -math.sqrt(0.5)))


def _approximate_gelu(x: Array) -> Array:
    return np.asarray(0.5 * x * (1 + _tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))))


def _squash(op: Op, centred: Array, function: Function, shift: int, zero_point: int) -> Array:
    """The int8 logistic and tanh kernels work in Q4, and assume their output's quantisation."""
    scale = quantise_multiplier(scale_of(op.operands[0]) * 2**27)
    if scale.shift > 31 or not scale.multiplier:  # the reference then shifts by a negative count
        raise UnsupportedError(
            f"the input's scale must be at least 2**-28, found {scale_of(op.operands[0]):.3g}: calibrate it again"
        )
    radius = math.floor(15 * 2.0 ** (scale.shift - 4))
    results = shift_right(function(apply_scale(np.clip(centred, -radius, radius), scale)), shift) + zero_point
    return np.select([centred <= -radius, centred >= radius], [-128, 127], np.clip(results, -128, 127))


def _hard_swish(op: Op, centred: Array) -> Array:
    """In 16 bits: x on the output's scale, times a gate that rises from 0 to 1 as x goes from -3 to 3."""
    fine_scale = np.float32(scale_of(op.operands[0])) / 128
    multiplier, exponent = _short_multiplier(fine_scale / np.float32(scale_of(op.outputs[0])))
    if exponent > 0:
        raise UnsupportedError("the input scale must be under 128 output scales, found more: calibrate it again")
    gate_multiplier, gate_exponent = _short_multiplier(fine_scale / np.float32(3 / 32768))
    if not (min(exponent, gate_exponent) >= -15 and gate_exponent <= 15 and multiplier and gate_multiplier):
        raise UnsupportedError("the scales must need shifts of under 16 bits, found more: calibrate it again")
    fine = centred << 7
    gate = multiply(shift_left(fine, max(gate_exponent - 1, 0), 16), gate_multiplier, 15)
    gate = shift_left(gate, 1, 16) if gate_exponent > 0 else shift_right(gate, -gate_exponent)
    product = ((gate + (1 << 15)) >> 1) * multiply(fine, multiplier, 15)
    return stored_as(op.outputs[0], shift_right(np.sign(product) * (np.abs(product) >> 15), -exponent))


def _short_multiplier(real: np.floating) -> tuple[int, int]:
    """15 bits, and the power of two that goes with them."""
    multiplier, shift = reduce_multipliers(*map(np.array, quantise_multiplier(float(real))))
    return int(multiplier), 15 - int(shift)


_OWN_ARITHMETIC: dict[str, Callable[[Op, Array], Array]] = {
    "HARD_SWISH": _hard_swish,
    "LOGISTIC": lambda op, centred: _squash(op, centred, fixed_point.logistic, 23, -128),
    "TANH": lambda op, centred: _squash(op, centred, fixed_point.tanh, 24, 0),
}
