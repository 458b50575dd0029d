"""TensorFlow Lite Micro's arithmetic for the integer operators where LiteRT's differs or is missing.

It is used only where tflite-micro is not installed. Whether a scale is formed in float32 or float64 matters.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ethos_cp.ir.graph import Array, Op, Quantisation, Tensor
from ethos_cp.ir.program import Rounding
from ethos_cp.sim import arithmetic

# From an operator and its inputs' values to its outputs, then its variables. All values are int64.
Imitation = Callable[[Op, Mapping[Tensor, Array]], list[Array]]

_ACTIVATIONS = {"RELU": (0, math.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}
_GATE_SCALE, _UNIT_SCALE = 2.0**-12, 2.0**-15  # of the input and the output of an LSTM's sigmoid and tanh
_PLAIN_LSTM_INPUTS = [*range(9), *range(12, 16), 18, 19]
_f32 = np.float32


def imitation_of(op: Op) -> Imitation | None:
    """None where LiteRT's kernel is the one to use."""
    if op.kind not in _IMITATIONS or not op.operands or not op.outputs:
        return None
    imitation, types = _IMITATIONS[op.kind]
    signature = op.operands[0].dtype, op.outputs[0].dtype
    is_integer = all(tensor.dtype in ("int8", "int16", "int32", "int64") for tensor in op.operands)
    is_plain = imitation is not _lstm or [number for number, t in enumerate(op.inputs) if t] == _PLAIN_LSTM_INPUTS
    return imitation if signature in types and is_integer and is_plain else None


def _quantisation(tensor: Tensor) -> Quantisation:
    return tensor.quantisation or Quantisation((0.0,), (0,))


def _scale(tensor: Tensor) -> float:
    return _quantisation(tensor).scale


def _zero(tensor: Tensor) -> int:
    return _quantisation(tensor).zero_point


def _round(values: Array) -> Array:
    """Halves go away from zero. The type is kept."""
    return np.asarray(np.trunc(values.astype(float) + np.copysign(0.5, values)), values.dtype)


def _multiply(values: Array, real: Array | float, wide: bool = False) -> Array:
    """By a real number held in 31 bits, or in 15 for `wide` (64-bit) values."""
    fraction, exponent = np.frexp(np.asarray(real, float))
    multiplier = _round(np.asarray(fraction * (1 << 31))).astype(np.int64)
    carry = multiplier >> 31
    multiplier, exponent = (multiplier >> carry) * (exponent + carry >= -31), np.maximum(exponent + carry, -31)
    if wide:
        return arithmetic.rescale(values, np.minimum(multiplier + 32768 >> 16, 32767), 15 - exponent, Rounding.NATURAL)
    return arithmetic.rescale(values, multiplier, 31 - exponent, Rounding.DOUBLE)


def _saturate(values: Array, dtype: str = "int16") -> Array:
    return np.asarray(values.clip(np.iinfo(dtype).min, np.iinfo(dtype).max))


def _finish(values: Array, output: Tensor, activation: str = "NONE") -> Array:
    """Clamps to the activation's range and the output's type, around its zero point."""
    if activation in _ACTIVATIONS:
        low, high = _round(np.array(_ACTIVATIONS[activation], _f32) / _f32(_scale(output))).astype(float)
        values = values.clip(low, high).astype(np.int64)
    return _saturate(values + _zero(output), output.dtype)


def _dense(
    rows: Array, source: Tensor, weights: Tensor, matrix: Array, bias: Array | int, scale: float, wide: bool
) -> Array:
    sums = ((rows - _zero(source)).astype(float) @ (matrix - _zero(weights)).astype(float).T).astype(np.int64) + bias
    return _multiply(sums, _scale(source) * np.array(_quantisation(weights).scales) / scale, wide)


def _fully_connected(op: Op, values: Mapping[Tensor, Array]) -> list[Array]:
    (source, weights, *bias), output = op.operands, op.outputs[0]
    rows = values[source].reshape(-1, weights.shape[-1])
    wide = source.dtype == "int16" and (not bias or bias[0].dtype == "int64")
    offsets = values[bias[0]].ravel() if bias else 0
    results = _dense(rows, source, weights, values[weights], offsets, _scale(output), wide)
    return [_finish(results, output, op.options.get("fused_activation_function", "NONE"))]


def _lstm(op: Op, values: Mapping[Tensor, Array]) -> list[Array]:
    """The plain kind, which is all that Micro runs: four gates, and no peepholes, projection or normalisation."""
    source, weights, biases, (hidden, cell) = op.operands[0], op.operands[1:9], op.operands[9:13], op.operands[13:]
    cell_scale, wide, time_major = _scale(cell), source.dtype == "int16", op.options.get("time_major")
    cell_shift = round(math.log2(cell_scale / _GATE_SCALE))
    limit = int(min(op.options.get("cell_clip", 0) / cell_scale, 32767))
    steps = values[source] if time_major else values[source].swapaxes(0, 1)
    h, c = (values[state].reshape(steps.shape[1], -1) for state in (hidden, cell))
    history = []
    for x in steps:
        gates = []
        for ahead, back, bias in zip(weights[:4], weights[4:], biases, strict=True):
            new = _dense(x, source, ahead, values[ahead], values[bias], _GATE_SCALE, wide)
            old = _dense(h, hidden, back, values[back], 0, _GATE_SCALE, wide)
            gates.append(3 * _saturate(_saturate(new) + _saturate(old)))
        admit, keep, emit = (arithmetic.sigmoid(gates[number]) for number in (0, 1, 3))
        kept = _saturate(_multiply(keep * c, _UNIT_SCALE))
        c = _saturate(kept + _saturate(_multiply(admit * arithmetic.tanh(gates[2]), _UNIT_SCALE**2 / cell_scale)))
        if op.options.get("cell_clip", 0) > 0:
            c = c.clip(-limit, limit)
        stretched = arithmetic.rescale(c, 3 << max(cell_shift, 0), max(-cell_shift, 0), Rounding.NATURAL)
        h = _finish(_multiply(arithmetic.tanh(stretched) * emit, _UNIT_SCALE**2 / _scale(hidden)), hidden)
        history.append(h)
    return [np.stack(history, axis=0 if time_major else 1), h, c]


def _svdf(op: Op, values: Mapping[Tensor, Array]) -> list[Array]:
    (source, features, times, *bias, state), output = op.operands, op.outputs[0]

    def ratio(a: Tensor, b: Tensor, result: Tensor) -> float:
        return float(_f32(_scale(a)) * _f32(_scale(b)) / _f32(_scale(result)))

    newest = _multiply((values[source] - _zero(source)) @ values[features].T, ratio(source, features, state))
    memory = np.roll(values[state].reshape(*newest.shape, -1), -1, axis=2)
    memory[:, :, -1] = arithmetic.wrap(_saturate(newest, state.dtype) + _zero(state), np.iinfo(state.dtype).bits)
    sums = ((memory - _zero(state)) * values[times]).reshape(*output.shape, -1).sum(axis=-1)
    sums = arithmetic.wrap(sums + (values[bias[0]] if bias else 0), 32)
    return [_finish(_multiply(sums, ratio(state, times, output)), output), memory]


def _table(function: Callable[[Array], Array], zero_point: int, extent: float) -> tuple[Array, Array]:
    """512 pieces over `extent`, as float32 gives them."""
    low, high = (_f32(extent) / _f32(65535) * _f32(end - zero_point) for end in (-32768, 32767))
    step, unit = (high - low) / _f32(512), _f32(2) / _f32(65535)
    gain = _f32(65536) / (unit * _f32(32767) - unit * _f32(-32768))
    starts = low + np.arange(513, dtype=_f32) * step
    ends, middles = function(starts) * gain, _round(function(starts[:-1] + step / 2) * gain)
    errors = _round((ends[1:] + _round(ends[:-1])) / 2) - middles
    entries = np.append(_round(ends[:-1]) - _round(errors / 2), _round(function(np.array([high])) * gain))
    entries = _saturate(entries).astype(np.int64)
    return entries[:-1], np.diff(entries)


def _softmax(op: Op, values: Mapping[Tensor, Array]) -> list[Array]:
    source = op.operands[0]
    below = values[source] - values[source].max(axis=-1, keepdims=True)
    scaled = _multiply(below, _scale(source) * op.options.get("beta", 0) / (10 / 65535))
    exponentials = _table(lambda x: np.exp(x.astype(float)).astype(_f32), 32767, 10)
    powers = arithmetic.interpolate(_saturate(scaled + 32767), *exponentials)
    total = powers.sum(axis=-1, keepdims=True)
    bits = np.frexp(total)[1].astype(np.int64)
    fraction = _saturate(((total << 31 - bits) + 8192 >> 14) - 98304)
    inverse = arithmetic.interpolate(fraction, *_table(lambda x: 1 / (1 + x), -32768, 1))
    return [arithmetic.rescale(powers * inverse, 1, bits - 1, Rounding.NATURAL).clip(0, 32767)]


def _relu6(op: Op, values: Mapping[Tensor, Array]) -> list[Array]:
    """Micro takes no notice of the output's quantisation."""
    source = op.operands[0]
    return [_finish(values[source] - _zero(source), source, "RELU6")]


def _squared_difference(op: Op, values: Mapping[Tensor, Array]) -> list[Array]:
    common, output = 2 * max(map(_scale, op.operands)), op.outputs[0]
    a, b = (_multiply(values[tensor] - _zero(tensor), _scale(tensor) / common) for tensor in op.operands)
    return [_finish(_multiply((a - b) ** 2, common * common / _scale(output)), output)]


def _requantise(op: Op, values: Mapping[Tensor, Array]) -> list[Array]:
    source, output = op.operands[0], op.outputs[0]
    return [_finish(_multiply(values[source] - _zero(source), _scale(source) / _scale(output)), output)]


_INT8, _INT16 = ("int8", "int8"), ("int16", "int16")
_IMITATIONS: dict[str, tuple[Imitation, Sequence[tuple[str, str]]]] = {  # with the types of input and output
    "FULLY_CONNECTED": (_fully_connected, [_INT8, _INT16]),
    "QUANTIZE": (_requantise, [("int8", "int32")]),
    "RELU6": (_relu6, [_INT8, _INT16]),
    "SOFTMAX": (_softmax, [_INT16]),
    "SQUARED_DIFFERENCE": (_squared_difference, [_INT16]),
    "SVDF": (_svdf, [_INT8]),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (_lstm, [_INT8, _INT16]),
}
