"""What the operators that only move values, or count with plain integers, make of NumPy arrays."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ethos_cp.ir.graph import Array, Op
from ethos_cp.ir.semantics import fused_activation, zero_point_of
from ethos_cp.simplify.parts import RESHAPES, same_meaning

Evaluator = Callable[..., Any]  # takes the operator and its operands' values; gives an array, or a list of them


def _strided_slice(op: Op, source: Array, begin: Array, end: Array, strides: Array) -> Array:
    def marked(mask: str, axis: int) -> bool:
        return bool(op.options.get(f"{mask}_mask", 0) >> axis & 1)

    index: list[Any] = []
    for axis, (start, stop, step) in enumerate(zip(begin.tolist(), end.tolist(), strides.tolist(), strict=True)):
        if marked("ellipsis", axis) or marked("new_axis", axis) or op.options.get("offset"):
            raise ValueError("the runtimes disagree on these")
        if marked("shrink_axis", axis):
            index.append(0 if marked("begin", axis) and step > 0 else start)
        else:
            index.append(slice(None if marked("begin", axis) else start, None if marked("end", axis) else stop, step))
    return np.asarray(source[tuple(index)])


def _slice(_: Op, source: Array, begin: Array, size: Array) -> Array:
    spans = zip(begin.tolist(), size.tolist(), strict=True)
    return source[tuple(slice(start, None if count < 0 else start + count) for start, count in spans)]


def _gather(op: Op, source: Array, indices: Array) -> Array:
    if op.options.get("batch_dims") or indices.min() < 0:
        raise ValueError("not a plain gather")
    return np.asarray(source.take(indices, op.options.get("axis", 0)))


def _split(op: Op, source: Array, axis: Array) -> list[Array]:
    return np.split(source, np.cumsum([part.shape[axis.item()] for part in op.outputs[:-1]], dtype=int), axis.item())


def _quantise(op: Op, real: Array) -> Array:
    (output,) = op.outputs
    if real.dtype != np.float32 or not output.quantisation or len(output.quantisation.scales) > 1:
        raise ValueError("not a conversion from float")
    steps = (real / np.float32(output.quantisation.scale)).astype(float)
    if not np.all(np.abs(steps) < 2**30):
        raise ValueError("the runtime's conversion overflows")
    limits = np.iinfo(output.dtype)
    return np.asarray(
        np.clip(np.trunc(steps + np.copysign(0.5, steps)) + zero_point_of(output), limits.min, limits.max)
    )


def _cast(op: Op, source: Array) -> Array:
    result = source.astype(op.outputs[0].dtype)
    if not np.array_equal(result.astype(source.dtype), source) or not np.array_equal(result, source):
        raise ValueError("the cast loses something")
    return result


def _counted(function: Evaluator, op: Op, *operands: Array) -> Array:
    plain = all(t.dtype in ("int32", "int64") and not t.quantisation for t in op.operands)
    if not plain or fused_activation(op) != "NONE":
        raise ValueError("not plain integers")
    return np.asarray(function(*operands))


def _reduction(function: Evaluator) -> Evaluator:
    return lambda source, axes: function(source, tuple(set((axes.ravel() % source.ndim).tolist())))


# Every output value is a value of one operand: the first, but for SPLIT's.
SELECTIONS: dict[str, Evaluator] = {
    **dict.fromkeys(RESHAPES, lambda _, source, *shape: source),
    "GATHER": _gather,
    "REVERSE_V2": lambda _, source, axes: np.flip(source, axes.ravel().tolist()),
    "SLICE": _slice,
    "SPLIT": lambda op, axis, source: _split(op, source, axis),
    "SPLIT_V": lambda op, source, _, axis: _split(op, source, axis),
    "STRIDED_SLICE": _strided_slice,
    "TRANSPOSE": lambda _, source, order: source.transpose(order.tolist()),
    "UNPACK": lambda op, source: list(np.moveaxis(source, op.options.get("axis", 0), 0)),
}
_JOINS: dict[str, Evaluator] = {
    "CONCATENATION": lambda op, *parts: np.concatenate(parts, op.options.get("axis", 0)),
    "PACK": lambda op, *parts: np.stack(parts, op.options.get("axis", 0)),
}
_REPEATS: dict[str, Evaluator] = {
    "BROADCAST_TO": lambda op, source, _: np.broadcast_to(source, op.outputs[0].shape),
    "FILL": lambda op, _, value: np.broadcast_to(value, op.outputs[0].shape),
    "PAD": lambda op, source, amounts: np.pad(source, amounts, constant_values=zero_point_of(op.outputs[0])),
    "TILE": lambda _, source, counts: np.tile(source, counts.tolist()),
}
_COUNTING: dict[str, Evaluator] = {
    "ABS": np.abs,
    "ADD": np.add,
    "DIV": lambda a, b: (a - np.fmod(a, b)) // b,
    "EQUAL": np.equal,
    "FLOOR_DIV": np.floor_divide,
    "FLOOR_MOD": np.mod,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
    "LESS": np.less,
    "LESS_EQUAL": np.less_equal,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
    "MUL": np.multiply,
    "NEG": np.negative,
    "NOT_EQUAL": np.not_equal,
    "RANGE": lambda start, stop, step: range(start.item(), stop.item(), step.item())[: 1 << 20],
    "REDUCE_MAX": _reduction(np.max),
    "REDUCE_MIN": _reduction(np.min),
    "REDUCE_PROD": _reduction(np.prod),
    "SUB": np.subtract,
    "SUM": _reduction(np.sum),
}
EVALUATORS: dict[str, Evaluator] = {
    **SELECTIONS,
    **_JOINS,
    **_REPEATS,
    **{kind: partial(_counted, function) for kind, function in _COUNTING.items()},
    **dict.fromkeys(("SELECT", "SELECT_V2"), lambda op, choice, *pair: _select(op, choice, pair)),
    "CAST": _cast,
    "QUANTIZE": _quantise,
}


def _select(op: Op, choice: Array, pair: Sequence[Array]) -> Array:
    if op.kind == "SELECT" and choice.ndim not in (0, pair[0].ndim):
        raise ValueError("SELECT does not broadcast as NumPy does")
    return np.where(choice, *pair)


def source_position(op: Op) -> int:
    """Which operand holds the values that an operator moves."""
    return int(op.kind in ("FILL", "SPLIT"))


def keeps_meaning(op: Op) -> bool:
    """Whether an operator that moves values leaves them as they are stored."""
    sources = op.operands if op.kind in _JOINS else op.operands[source_position(op) :][:1]
    return same_meaning(*op.outputs, *sources) and fused_activation(op) == "NONE"


def evaluate(op: Op, operands: Sequence[Array]) -> list[Array] | None:
    """The outputs in their declared shapes, or None if the operands do not suit the operator."""
    if (op.kind in SELECTIONS or op.kind in _JOINS or op.kind in _REPEATS) and not keeps_meaning(op):
        return None
    try:
        with np.errstate(all="raise", under="ignore"):
            found = EVALUATORS[op.kind](op, *operands)
        results = [np.asarray(result) for result in (found if isinstance(found, list) else [found])]
        pairs = list(zip(results, op.outputs, strict=True))
    except (ArithmeticError, IndexError, TypeError, ValueError):
        return None
    if any(result.size != math.prod(output.shape) for result, output in pairs):
        return None
    return [result.reshape(output.shape) for result, output in pairs]
