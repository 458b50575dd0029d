"""The least and greatest stored value of each channel, whatever the model's input. Equal bounds mean a constant.

Bounds come from real arithmetic, widened by as much as any reference kernel's fixed-point rounding can differ from
it. So they hold for every runtime, and a value that is too near a rounding boundary is just not known to be constant.
"""

from collections.abc import Sequence

import numpy as np

from ethos_cp.ir.graph import Array, Op, Tensor
from ethos_cp.ir.semantics import activation_clamp, centred_weights, fused_activation, output_and_padding, zero_point_of
from ethos_cp.simplify.channels.roles import Mixer, Role, Router, bias_of
from ethos_cp.simplify.parts import POOLS, RELUS, RESHAPES, kinds, same_meaning, values

# These count only with one quantisation on both sides: otherwise the runtimes disagree even on RELU6.
_STAY_IN_RANGE = POOLS | RELUS | RESHAPES | kinds("CONCATENATION PAD REDUCE_MAX REDUCE_MIN RESIZE_NEAREST_NEIGHBOR")
_KEEP_ZERO = kinds("ABS HARD_SWISH LEAKY_RELU MEAN PRELU")
_OUTWARDS = np.array([[-1], [1]])


class Ranges(dict[Tensor, Array]):
    """Each entry is (least or greatest, channel), in floats that hold integers."""

    def __missing__(self, tensor: Tensor) -> Array:
        depth = tensor.shape[-1] if tensor.shape else 1
        if tensor.data is not None:
            rows = tensor.data.reshape(-1, depth)
            return np.array([rows.min(axis=0), rows.max(axis=0)], float)
        return _clamp(tensor, "NONE").repeat(depth, axis=1)

    def centred(self, tensor: Tensor) -> Array:
        return self[tensor] - zero_point_of(tensor)


def find_ranges(roles: Sequence[Role]) -> Ranges:
    ranges = Ranges()
    for role in roles:
        op, output = role.op, role.output
        found = role.routed(ranges) if isinstance(role, Router) else _unclamped(role, ranges)
        if found is not None:
            clamped = found.clip(*_clamp(output, op.kind if op.kind in RELUS else fused_activation(op)))
            ranges[output] = np.broadcast_to(clamped, (2, output.shape[-1]))
    return ranges


def windows(op: Op) -> Array:
    """One row for each pattern of taps that some output pixel finds inside the input. A fully connected layer has 1."""
    if op.kind == "FULLY_CONNECTED":
        return np.ones((1, op.operands[1].shape[-1] // op.operands[0].shape[-1]))
    patterns = []
    for axis, letter in ((1, "h"), (2, "w")):
        size, taps, count = (tensor.shape[axis] for tensor in (*op.operands[:2], op.outputs[0]))
        reach = np.arange(taps) * op.options.get(f"dilation_{letter}_factor", 1)
        stride = op.options.get(f"stride_{letter}", 1)
        _, padding = output_and_padding(op, size, int(reach[-1]) + 1, stride)
        places = np.arange(count)[:, None] * stride + reach - padding
        inside = (places >= 0) & (places < size)
        patterns.append(inside[np.append(True, (inside[1:] != inside[:-1]).any(axis=1))])
    rows, columns = patterns
    return np.asarray(rows[:, None, :, None] & columns[:, None], float).reshape(len(rows) * len(columns), -1)


def _scales(tensor: Tensor) -> Array:
    return np.array(tensor.quantisation.scales if tensor.quantisation else np.nan)


def _clamp(output: Tensor, activation: str) -> Array:
    return np.array(activation_clamp(activation, output), float)[:, None]


def _unclamped(role: Role, ranges: Ranges) -> Array | None:
    op, output = role.op, role.output
    source = op.operands[0]
    if isinstance(role, Mixer) or op.kind == "DEPTHWISE_CONV_2D":
        return _requantised(_sums(role, ranges), _scales(source) * _scales(op.operands[1]), output)
    if op.kind in _STAY_IN_RANGE and same_meaning(source, output):
        parts = [ranges[tensor] for tensor in (op.operands if op.kind == "CONCATENATION" else [source])]
        return _hull([*parts, np.full_like(parts[0], zero_point_of(output))] if op.kind == "PAD" else parts)
    if op.kind in ("QUANTIZE", "RELU"):
        return _requantised(ranges.centred(source), _scales(source), output)
    if op.kind in _KEEP_ZERO:
        return np.where(ranges.centred(source).any(axis=0), _OUTWARDS * np.inf, zero_point_of(output))
    if op.kind == "MUL":
        a, b = (ranges.centred(tensor) for tensor in op.operands)
        return _requantised(_hull([a * b, a * b[::-1]]), _scales(source) * _scales(op.operands[1]), output)
    if op.kind in ("ADD", "SUB") and output.dtype != "int16":
        a, b = (ranges.centred(tensor) * _scales(tensor) for tensor in op.operands)
        unit = max(_scales(tensor) for tensor in op.operands) / 2**19  # of the sum, in the reference
        return _requantised((a + (b if op.kind == "ADD" else -b[::-1])) / unit + 2 * _OUTWARDS, unit, output)
    return None


def _hull(parts: list[Array]) -> Array:
    every = np.concatenate(parts)
    return np.array([every.min(axis=0), every.max(axis=0)])


def _sums(role: Role, ranges: Ranges) -> Array:
    """Bounds on the accumulators. Padding is zero, so each pattern of taps has its own."""
    op = role.op
    low, high = ranges.centred(op.operands[0])
    if isinstance(role, Mixer):
        middle = np.einsum("oti,i->to", role.weights, (high + low) / 2)
        spread = np.einsum("oti,i->to", np.abs(role.weights, dtype=np.int16), (high - low) / 2)
    else:
        weights = centred_weights(op, values(op.operands[1])).reshape(-1, len(low)).astype(float)
        middle, spread = weights * (high + low) / 2, np.abs(weights) * (high - low) / 2
    patterns, bias = windows(op), bias_of(op)
    sums = _hull([patterns @ (middle - spread), patterns @ (middle + spread)])
    return np.asarray(sums + (values(bias).ravel() if bias else 0))


def _requantised(sums: Array, unit: Array, output: Tensor) -> Array:
    """Bounds on what becomes of integers that count in `unit`."""
    factor = unit / _scales(output)
    steps = sums * factor
    # The first of two roundings errs by at most one count. 16-bit kernels may keep only 15 bits of the multiplier.
    slack = factor * (sums != 0) + np.abs(steps) * 2.0 ** (-13 if output.dtype == "int16" else -20)
    bounds = np.floor(steps + 0.5 + _OUTWARDS * slack) + zero_point_of(output)
    is_safe = (np.abs(sums) * np.maximum(1, 2 * factor) < 2**31).all(axis=0)  # from overflow
    return np.asarray(np.where(is_safe, bounds, _OUTWARDS * np.inf))
