"""The least and greatest stored value of each channel, whatever the model's input. Equal bounds mean a constant.

Bounds come from real arithmetic, widened by as much as any reference kernel's fixed-point rounding can differ from
it. So they hold for every runtime, and a value that is too near a rounding boundary is just not known to be constant.
"""

from collections.abc import Sequence

import numpy as np

from ethos_cp.ir.graph import Array, Op, Tensor
from ethos_cp.ir.operators import Arithmetic, Pool, Product, Requantisation, Sum, Table, Weighted, input_zero_point
from ethos_cp.ir.semantics import activation_clamp, fused_activation, zero_point_of
from ethos_cp.simplify.channels.roles import Mixer, Role, Router, bias_of, centred_weights, layer_of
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

    def centred(self, op: Op, position: int = 0) -> Array:
        """Those of one input, less the zero point that the operator takes off it."""
        return self[op.operands[position]] - input_zero_point(op, position)


def find_ranges(roles: Sequence[Role]) -> Ranges:
    ranges = Ranges()
    for role in roles:
        op, output = role.op, role.output
        found = role.routed(ranges) if isinstance(role, Router) else _unclamped(role, ranges)
        if found is not None:
            ranges[output] = np.broadcast_to(found.clip(*_own_clamp(op)), (2, output.shape[-1]))
    return ranges


def windows(op: Op) -> Array:
    """One row for each pattern of taps that some output pixel finds inside the input. A fully connected layer has 1."""
    if op.kind == "FULLY_CONNECTED":
        return np.ones((1, op.operands[1].shape[-1] // op.operands[0].shape[-1]))
    patterns = []
    for axis, (stride, dilation, (padding, _)) in enumerate(zip(*layer_of(op).sliding, strict=True), 1):
        size, taps, count = (tensor.shape[axis] for tensor in (*op.operands[:2], op.outputs[0]))
        places = np.arange(count)[:, None] * stride + np.arange(taps) * dilation - padding
        inside = (places >= 0) & (places < size)
        patterns.append(inside[np.append(True, (inside[1:] != inside[:-1]).any(axis=1))])
    rows, columns = patterns
    return np.asarray(rows[:, None, :, None] & columns[:, None], float).reshape(len(rows) * len(columns), -1)


def _own_clamp(op: Op) -> Array:
    if isinstance(op.typed, Arithmetic) and not _is_unsigned(op):
        return np.array(op.typed.rescale.clamp, float)[:, None]
    return _clamp(op.outputs[0], op.kind if op.kind in RELUS else fused_activation(op))


def _is_unsigned(op: Op) -> bool:
    return isinstance(op.typed, Requantisation) and any(op.typed.unsigned)


def _clamp(output: Tensor, activation: str) -> Array:
    return np.array(activation_clamp(activation, output), float)[:, None]


def _unclamped(role: Role, ranges: Ranges) -> Array | None:
    op, output, typed = role.op, role.output, role.op.typed
    source = op.operands[0]
    if isinstance(typed, Arithmetic) and (sums := _before_rescale(role, ranges)) is not None:
        return _rescaled(sums, typed.rescale.factors, typed.rescale.zero_point, output)
    if isinstance(typed, Table) and source.dtype == "int8":
        low, high = ranges[source].astype(int) + 128
        return np.where(low == high, np.take(typed.entries, low), [[min(typed.entries)], [max(typed.entries)]]) * 1.0
    if op.kind in _STAY_IN_RANGE and same_meaning(source, output):
        parts = [ranges[tensor] for tensor in (op.operands if op.kind == "CONCATENATION" else [source])]
        shift = typed.rescale.zero_point - typed.zero_points[0] if isinstance(typed, Pool) else 0
        return _hull([*parts, np.full_like(parts[0], zero_point_of(output))] if op.kind == "PAD" else parts) + shift
    if op.kind == "RELU" and source.quantisation and output.quantisation:
        factor = np.array(source.quantisation.scale / output.quantisation.scale)
        return _rescaled(ranges.centred(op), factor, zero_point_of(output), output)
    if op.kind in _KEEP_ZERO:
        return np.where(ranges.centred(op).any(axis=0), _OUTWARDS * np.inf, zero_point_of(output))
    return None


def _before_rescale(role: Role, ranges: Ranges) -> Array | None:
    op, typed = role.op, role.op.typed
    if isinstance(typed, Weighted):
        return _sums(role, ranges)
    if isinstance(typed, Requantisation) and not _is_unsigned(op):
        return ranges.centred(op)
    if isinstance(typed, Product):
        a, b = ranges.centred(op, 0), ranges.centred(op, 1)
        return _hull([a * b, a * b[::-1]])
    if isinstance(typed, Sum) and all(tensor.dtype in ("int8", "uint8") for tensor in op.operands):
        a, b = (ranges.centred(op, side) * term.factor for side, term in enumerate(typed.terms))
        return np.asarray(a + (-b[::-1] if typed.subtracts else b) + 2 * _OUTWARDS)
    return None


def _hull(parts: list[Array]) -> Array:
    every = np.concatenate(parts)
    return np.array([every.min(axis=0), every.max(axis=0)])


def _sums(role: Role, ranges: Ranges) -> Array:
    """Bounds on the accumulators. Padding is zero, so each pattern of taps has its own."""
    op = role.op
    low, high = ranges.centred(op)
    if isinstance(role, Mixer):
        middle = np.einsum("oti,i->to", role.weights, (high + low) / 2)
        spread = np.einsum("oti,i->to", np.abs(role.weights, dtype=np.int16), (high - low) / 2)
    else:
        weights = centred_weights(op).reshape(-1, len(low)).astype(float)
        middle, spread = weights * (high + low) / 2, np.abs(weights) * (high - low) / 2
    patterns, bias = windows(op), bias_of(op)
    sums = _hull([patterns @ (middle - spread), patterns @ (middle + spread)])
    return np.asarray(sums + (values(bias).ravel() if bias else 0))


def _rescaled(sums: Array, factor: Array, zero_point: int, output: Tensor) -> Array:
    """Bounds on what becomes of integers that are multiplied by `factor`."""
    steps = sums * factor
    # The first of two roundings errs by at most one count. 16-bit kernels may keep only 15 bits of the multiplier.
    slack = factor * (sums != 0) + np.abs(steps) * 2.0 ** (-13 if output.dtype == "int16" else -20)
    bounds = np.floor(steps + 0.5 + _OUTWARDS * slack) + zero_point
    is_safe = (np.abs(sums) * np.maximum(1, 2 * factor) < 2**31).all(axis=0)  # from overflow
    return np.asarray(np.where(is_safe, bounds, _OUTWARDS * np.inf))
