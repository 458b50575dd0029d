"""Refuses a graph that TOSA's specification calls an error, or that is not in its integer profile."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ethos_cp.errors import InputError
from ethos_cp.formats.limits import MAX_TENSOR_BYTES
from ethos_cp.formats.wiring import require_wired
from ethos_cp.ir.graph import Graph, Op, Tensor

Shape = tuple[int, ...]

_NARROW = ("int8", "int16")
_SUM_TYPES = {"int8": "int32", "int16": "int48"}


class _Fault(Exception):
    pass


def require_valid(graph: Graph) -> None:
    if not graph.outputs:
        raise InputError("the model has no outputs: export it again")
    for tensor in (*graph.inputs, *(t for op in graph.ops for t in (*op.operands, *op.outputs)), *graph.outputs):
        if "float" in tensor.dtype:
            raise InputError(
                f"this is a float model, and the NPU runs only integers: {tensor.name!r} is {tensor.dtype}. Quantise "
                "it, as with ExecuTorch's EthosUQuantizer, and export it for TOSA-1.0+INT"
            )
        if tensor.is_variable or (tensor.size_bytes or 0) > MAX_TENSOR_BYTES:
            what = (
                "is a variable: pass state as an input and an output"
                if tensor.is_variable
                else "is too large: shrink it"
            )
            raise InputError(f"tensor {tensor.name!r} {what}")
    if len(set(graph.inputs)) < len(graph.inputs) or any(tensor.data is not None for tensor in graph.inputs):
        raise InputError("an input is listed twice, or is also a constant: export the model again")
    require_wired(graph)
    for op in graph.ops:
        if op.kind in RESULTS:
            _require_result(op)


def _require_result(op: Op) -> None:
    """Other operators are refused later, by name."""
    try:
        dtype, shape = RESULTS[op.kind](op, *op.operands)
        (result,) = op.outputs
        _need(result.data is None, "its output is also a constant")
        found, wanted = f"{result.dtype}{list(result.shape)}", f"{dtype}{list(map(int, shape))}"
        _need(found == wanted, f"its output must be {wanted}, found {found}")
    except (_Fault, ArithmeticError, LookupError, TypeError, ValueError) as error:
        cause = error if isinstance(error, _Fault) else "its operands or attributes do not fit it"
        raise InputError(
            f"{op.kind} {op.index} {op.name!r} is not valid TOSA: {cause}. Export the model again"
        ) from None


def _need(holds: object, cause: str) -> None:
    if not holds:
        raise _Fault(cause)


def _numbers(tensor: Tensor, count: int | None = None) -> list[int]:
    _need(tensor.data is not None, f"{tensor.name!r} must be a constant")
    _need(len(tensor.shape) == 1, f"{tensor.name!r} must have one dimension")
    _need(count in (None, tensor.size), f"{tensor.name!r} must hold {count} values, found {tensor.size}")
    return [int(value) for value in np.ravel(tensor.data if tensor.data is not None else ())]


def _zero_points(*pairs: tuple[Tensor, Tensor]) -> None:
    for tensor, zero_point in pairs:
        (value,) = _numbers(zero_point, 1)
        _need(zero_point.dtype == tensor.dtype, f"the zero point of {tensor.name!r} must have its type")
        _need(tensor.dtype == "int8" or not value, f"only int8 has a zero point, but {tensor.name!r} has {value}")


def _slid(sizes: Shape, taps: Sequence[int], op: Op) -> Iterator[int]:
    pad, strides = op.options["pad"], op.options["stride"]
    dilations = op.options.get("dilation", (1,) * len(sizes))
    _need(min(pad) >= 0 and min(*taps, *strides, *dilations) >= 1, "its padding, strides or kernel are out of range")
    for size, count, before, after, stride, gap in zip(
        sizes, taps, pad[::2], pad[1::2], strides, dilations, strict=True
    ):
        steps, rest = divmod(before + size + after - (count - 1) * gap - 1, stride)
        _need(not rest, "its stride must divide its padded input evenly")
        yield steps + 1


def _convolution(op: Op, x: Tensor, weights: Tensor, bias: Tensor, *zero_points: Tensor) -> tuple[str, Shape]:
    _zero_points(*zip((x, weights), zero_points, strict=True))
    _need(len(x.shape) == len(weights.shape) == (5 if op.kind == "CONV3D" else 4), "its tensors have the wrong rank")
    if op.kind == "DEPTHWISE_CONV2D":
        *taps, inputs, copies = weights.shape
        depth = inputs * copies
    else:
        depth, *taps, inputs = weights.shape
    _need(x.shape[-1] == inputs and bias.shape in ((1,), (depth,)), "its channels do not match its weights or bias")
    _need(
        weights.dtype == "int8" and bias.dtype in ("int32", "int48", "int64"), "its weights or bias have another type"
    )
    if op.kind != "TRANSPOSE_CONV2D":
        return _SUM_TYPES[x.dtype], (x.shape[0], *_slid(x.shape[1:-1], taps, op), depth)
    pad, strides = op.options["out_pad"], op.options["stride"]
    axes = list(zip(x.shape[1:3], taps, pad[::2], pad[1::2], strides, strict=True))
    _need(
        all(min(before, after) > -count and stride >= 1 for _, count, before, after, stride in axes),
        "it crops too much",
    )
    sides = ((size - 1) * stride + before + after + count for size, count, before, after, stride in axes)
    return _SUM_TYPES[x.dtype], (x.shape[0], *sides, depth)


def _pool(op: Op, x: Tensor, *zero_points: Tensor) -> tuple[str, Shape]:
    if op.kind == "AVG_POOL2D":
        _zero_points(*zip((x, op.outputs[0]), zero_points, strict=True))
    batch, height, width, depth = x.shape
    taps, pad = op.options["kernel"], op.options["pad"]
    _need(max(pad[:2]) < taps[0] and max(pad[2:]) < taps[1], "its padding must be less than its kernel")
    return x.dtype, (batch, *_slid((height, width), taps, op), depth)


def _matmul(_: Op, a: Tensor, b: Tensor, *zero_points: Tensor) -> tuple[str, Shape]:
    _zero_points(*zip((a, b), zero_points, strict=True))
    (batch, rows, depth), columns = a.shape, b.shape[2]
    _need((a.dtype, b.shape) == (b.dtype, (batch, depth, columns)), "its matrices do not fit")
    return _SUM_TYPES[a.dtype], (batch, rows, columns)


def _broadcast(*tensors: Tensor) -> Shape:
    _need(len({len(tensor.shape) for tensor in tensors}) == 1, "its inputs must have one rank")
    return np.broadcast_shapes(*(tensor.shape for tensor in tensors))


def _binary(op: Op, a: Tensor, b: Tensor) -> tuple[str, Shape]:
    _need(a.dtype == b.dtype, "its inputs must have one type")
    return "bool" if op.kind in ("EQUAL", "GREATER", "GREATER_EQUAL") else a.dtype, _broadcast(a, b)


def _product(op: Op, a: Tensor, b: Tensor, shift: Tensor) -> tuple[str, Shape]:
    (bits,) = _numbers(shift, 1)
    _need(0 <= bits <= (63 if a.dtype == "int32" else 0), f"it cannot shift {a.dtype} by {bits}")
    return "int32", _binary(op, a, b)[1]


def _select(op: Op, flags: Tensor, a: Tensor, b: Tensor) -> tuple[str, Shape]:
    _need(flags.dtype == "bool", "its condition must be bool")
    return _binary(op, a, b)[0], _broadcast(flags, a, b)


def _clamp(op: Op, x: Tensor) -> tuple[str, Shape]:
    _need(x.dtype in _NARROW, "it takes int8 or int16")
    low, high = (np.frombuffer(op.options[name], x.dtype, 1)[0] for name in ("min_val", "max_val"))
    _need(low <= high, "its bounds are the wrong way round")
    return x.dtype, x.shape


def _negate(op: Op, x: Tensor, *zero_points: Tensor) -> tuple[str, Shape]:
    _zero_points(*zip((x, op.outputs[0]), zero_points, strict=True))
    return x.dtype, x.shape


def _table(_: Op, x: Tensor, table: Tensor) -> tuple[str, Shape]:
    _numbers(table, {"int8": 256, "int16": 513}[x.dtype])
    _need(table.dtype == x.dtype, "its table must have its input's type")
    return "int8" if x.dtype == "int8" else "int32", x.shape


def _rescale(op: Op, x: Tensor, multipliers: Tensor, shifts: Tensor, *zero_points: Tensor) -> tuple[str, Shape]:
    result, count = op.outputs[0], x.shape[-1] if op.options["per_channel"] else 1
    _need(x.dtype in (*_NARROW, "int32", "int48", "int64") and result.dtype in (*_NARROW, "int32"), "it takes integers")
    _need(multipliers.dtype == ("int32" if op.options["scale32"] else "int16"), "its multipliers have another type")
    _need(min(_numbers(multipliers, count)) >= 0, "a multiplier is negative")
    _need(all(2 <= shift <= 62 for shift in _numbers(shifts, count)), "a shift is not 2 to 62")
    allowed = ("SINGLE_ROUND", "INEXACT_ROUND", *["DOUBLE_ROUND"] * op.options["scale32"])
    _need(op.options["rounding_mode"] in allowed, "its rounding mode does not suit it")
    flags = op.options["input_unsigned"], op.options["output_unsigned"]
    _need(not any(flags) or {x.dtype, result.dtype} <= set(_NARROW), "only 8 and 16 bits can be unsigned")
    for tensor, zero_point, is_unsigned in zip((x, result), zero_points, flags, strict=True):
        (value,) = _numbers(zero_point, 1)
        is_centred = is_unsigned and (tensor.dtype, value) == ("int16", -32768)
        _need(
            not value or is_centred or tensor.dtype == zero_point.dtype == "int8", f"{tensor.name!r} has a zero point"
        )
    return result.dtype, x.shape


def _reduced(op: Op, x: Tensor) -> tuple[str, Shape]:
    axis = op.options["axis"]
    _need(0 <= axis < len(x.shape), f"it has no axis {axis}")
    if op.kind == "REVERSE":
        return x.dtype, x.shape
    kept = () if op.kind == "ARGMAX" else (1,)
    return "int32" if op.kind == "ARGMAX" else x.dtype, (*x.shape[:axis], *kept, *x.shape[axis + 1 :])


def _concat(op: Op, first: Tensor, *others: Tensor) -> tuple[str, Shape]:
    parts, axis = (first, *others), op.options["axis"]
    _need(len({(len(part.shape), _reduced(op, part)) for part in parts}) == 1, "its inputs do not match")
    return first.dtype, (*first.shape[:axis], sum(part.shape[axis] for part in parts), *first.shape[axis + 1 :])


def _pad(_: Op, x: Tensor, amounts: Tensor, value: Tensor) -> tuple[str, Shape]:
    margins = _numbers(amounts, 2 * len(x.shape))
    _need(min(margins) >= 0 and _numbers(value, 1) and value.dtype == x.dtype, "its margins or its value do not fit")
    return x.dtype, tuple(map(sum, zip(x.shape, margins[::2], margins[1::2], strict=True)))


def _reshape(op: Op, x: Tensor, shape: Tensor) -> tuple[str, Shape]:
    _need(math.prod(op.outputs[0].shape) == x.size, "it changes the number of values")
    return x.dtype, op.outputs[0].shape


def _slice(_: Op, x: Tensor, starts: Tensor, sizes: Tensor) -> tuple[str, Shape]:
    spans = list(zip(_numbers(starts), _numbers(sizes), x.shape, strict=True))
    _need(all(0 <= start < start + size <= whole for start, size, whole in spans), "it reaches outside its input")
    return x.dtype, tuple(size for _, size, _ in spans)


def _transpose(op: Op, x: Tensor) -> tuple[str, Shape]:
    _need(sorted(op.options["perms"]) == list(range(len(x.shape))), "its order must name each axis once")
    return x.dtype, tuple(x.shape[axis] for axis in op.options["perms"])


def _resize(op: Op, x: Tensor, scale: Tensor, offset: Tensor, border: Tensor) -> tuple[str, Shape]:
    (batch, height, width, depth), factors = x.shape, _numbers(scale, 4)
    sides = []
    for size, up, down, first, last in zip(
        (height, width), factors[::2], factors[1::2], _numbers(offset, 2), _numbers(border, 2), strict=True
    ):
        is_legal = 0 < up <= 2048 and 0 < down < 16 * up and -up <= first < 16 * up and -16 * up <= last < up
        steps, rest = divmod((size - 1) * up - first + last, down)
        _need(is_legal and not rest, "its scale, offset and border do not agree")
        sides.append(steps + 1)
    return {"NEAREST": x.dtype, "BILINEAR": _SUM_TYPES[x.dtype]}[op.options["mode"]], (batch, *sides, depth)


def _gather(_: Op, x: Tensor, indices: Tensor) -> tuple[str, Shape]:
    (batch, _size, depth), (lists, count) = x.shape, indices.shape
    _need(batch == lists, "its batches differ")
    return x.dtype, (batch, count, depth)


def _scatter(op: Op, old: Tensor, indices: Tensor, new: Tensor) -> tuple[str, Shape]:
    _need(_gather(op, old, indices) == (new.dtype, new.shape), "its updates do not match its indices")
    return old.dtype, old.shape


_BINARY = """ADD ARITHMETIC_RIGHT_SHIFT BITWISE_AND BITWISE_OR BITWISE_XOR EQUAL GREATER GREATER_EQUAL INTDIV
    LOGICAL_AND LOGICAL_LEFT_SHIFT LOGICAL_OR LOGICAL_RIGHT_SHIFT LOGICAL_XOR MAXIMUM MINIMUM SUB"""
# From an operator and its operands to the type and the shape of its result.
RESULTS: dict[str, Callable[..., tuple[str, Shape]]] = {
    **dict.fromkeys(("CONV2D", "CONV3D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D"), _convolution),
    **dict.fromkeys(("AVG_POOL2D", "MAX_POOL2D"), _pool),
    **dict.fromkeys(_BINARY.split(), _binary),
    **dict.fromkeys(("ABS", "BITWISE_NOT", "CLZ", "IDENTITY", "LOGICAL_NOT"), lambda _, x: (x.dtype, x.shape)),
    **dict.fromkeys(("ARGMAX", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_SUM", "REVERSE"), _reduced),
    **dict.fromkeys(("REDUCE_ALL", "REDUCE_ANY"), _reduced),
    "CAST": lambda op, x: (op.outputs[0].dtype, x.shape),
    "CLAMP": _clamp,
    "CONCAT": _concat,
    "GATHER": _gather,
    "MATMUL": _matmul,
    "MUL": _product,
    "NEGATE": _negate,
    "PAD": _pad,
    "RESCALE": _rescale,
    "RESHAPE": _reshape,
    "RESIZE": _resize,
    "SCATTER": _scatter,
    "SELECT": _select,
    "SLICE": _slice,
    "TABLE": _table,
    "TILE": lambda _, x, counts: (x.dtype, tuple(map(math.prod, zip(x.shape, _numbers(counts), strict=True)))),
    "TRANSPOSE": _transpose,
}
