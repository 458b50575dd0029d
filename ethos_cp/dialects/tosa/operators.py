"""Each TOSA operator as one of ours, or a few. The graph has passed TOSA's checks."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ethos_cp.dialects.tosa.layers import convolution, convolution_3d, matmul, transposed_convolution
from ethos_cp.dialects.tosa.parts import instead, number, sliding_of
from ethos_cp.ir.graph import Op, Tensor
from ethos_cp.ir.operators import Pool, Product, Reduction, Requantisation, Resampling, Rescale, Sum, Table, Unsupported
from ethos_cp.ir.program import Rounding
from ethos_cp.ir.semantics import type_range
from ethos_cp.simplify.parts import holding, integers, kinds, reshape, values

_UNCHANGED = kinds("ABS ARITHMETIC_RIGHT_SHIFT CAST CLZ LOGICAL_LEFT_SHIFT MAXIMUM MINIMUM SLICE TILE")


def translated(op: Op) -> Sequence[Op]:
    """One that we have no kernel for keeps its name. It may still become part of a table, or of a constant."""
    if op.kind in _TRANSLATIONS:
        return list(_TRANSLATIONS[op.kind](op, *op.operands))
    return [op if op.kind in _UNCHANGED else _lacking(op)]


def _lacking(op: Op) -> Op:
    reason = f"the NPU cannot run {op.kind}: keep it out of the partition, so that ExecuTorch runs it on the CPU"
    return replace(op, typed=Unsupported(reason, needs_only_logic=True))


def _rescale(op: Op, x: Tensor, multipliers: Tensor, shifts: Tensor, *zero_points: Tensor) -> Iterator[Op]:
    result, unsigned = op.outputs[0], (op.options["input_unsigned"], op.options["output_unsigned"])
    before, after = (
        int(values(tensor).astype("u" * flag + tensor.dtype).item())
        for tensor, flag in zip(zero_points, unsigned, strict=True)
    )
    columns = tuple(values(multipliers).tolist()), tuple(values(shifts).tolist())
    if len(set(zip(*columns, strict=True))) == 1:
        columns = columns[0][:1], columns[1][:1]
    rounding = Rounding.DOUBLE if op.options["rounding_mode"] == "DOUBLE_ROUND" else Rounding.NATURAL
    rescale = Rescale(*columns, rounding, after, type_range("u" * unsigned[1] + result.dtype))
    kind = "QUANTIZE_CHANNELS" if rescale.is_per_channel else "QUANTIZE"
    yield instead(op, kind, x, typed=Requantisation((before,), rescale, unsigned))


def _clamp(op: Op, x: Tensor) -> Iterator[Op]:
    low, high = (int(np.frombuffer(op.options[name], x.dtype, 1)[0]) for name in ("min_val", "max_val"))
    yield instead(op, "QUANTIZE", x, typed=Requantisation((0,), replace(Rescale.none(x.dtype), clamp=(low, high))))


def _sum(op: Op, a: Tensor, b: Tensor) -> Iterator[Op]:
    yield instead(op, op.kind, a, b, typed=Sum((0, 0), Rescale.none(a.dtype), subtracts=op.kind == "SUB"))


def _negate(op: Op, x: Tensor, before: Tensor, after: Tensor) -> Iterator[Op]:
    typed = Sum((0, number(before)), Rescale.none(x.dtype, number(after)), subtracts=True)
    yield instead(op, "SUB", _scalar(x, 0), x, typed=typed)


def _product(op: Op, a: Tensor, b: Tensor, shift: Tensor) -> Iterator[Op]:
    rescale = Rescale((1,), (number(shift),), Rounding.NATURAL, 0, type_range("int32"))
    yield instead(op, "MUL", a, b, typed=Product((0, 0), rescale))


def _scalar(tensor: Tensor, value: int) -> Tensor:
    return holding(tensor, np.full((1,) * len(tensor.shape), value))


def _pool(op: Op, x: Tensor, *zero_points: Tensor) -> Iterator[Op]:
    before, after = map(number, zero_points) if zero_points else (0, 0)
    typed = Pool((before,), Rescale.none(x.dtype, after), op.options["kernel"], sliding_of(op), reciprocal_bits=30)
    yield instead(op, "AVERAGE_POOL_2D" if zero_points else "MAX_POOL_2D", x, typed=typed)


def _reduction(op: Op, x: Tensor) -> Iterator[Op]:
    kind = {"ARGMAX": "ARG_MAX", "REDUCE_SUM": "SUM"}.get(op.kind, op.kind)
    typed = Reduction((0,), Rescale.none(x.dtype)) if kind == "SUM" else None
    yield instead(op, kind, x, integers("axes", [op.options["axis"]]), typed=typed, keep_dims=kind != "ARG_MAX")


def _resize(op: Op, x: Tensor, scale: Tensor, offset: Tensor, _: Tensor) -> Iterator[Op]:
    factors, one, is_nearest = values(scale).tolist(), Resampling.ONE, op.options["mode"] == "NEAREST"
    axes = []
    for axis, (up, down) in enumerate(zip(factors[::2], factors[1::2], strict=True)):
        size, count = x.shape[axis + 1], op.outputs[0].shape[axis + 1]
        places = np.arange(min(count, Resampling.MOST_POSITIONS)) * down + values(offset)[axis]
        places = ((2 * places + up) // (2 * up) * up if is_nearest else places).clip(0, (size - 1) * up)
        if (places * one % up).any():
            reason = f"outputs must lie on sixteenths of an input, found steps of {down}/{up}: resize by 2, 4 or 8"
            yield replace(op, typed=Unsupported(reason))
            return
        axes.append(tuple((places * one // up).tolist()))
    typed = Resampling(axes[0], axes[1], halves_up=True, gain=1 if is_nearest else math.prod(factors[::2]))
    yield instead(op, "RESIZE_NEAREST_NEIGHBOR" if is_nearest else "RESIZE_BILINEAR", x, typed=typed)


def _gather(op: Op, x: Tensor, indices: Tensor) -> Iterator[Op]:
    if indices.data is None or x.shape[0] > 1:
        yield _lacking(replace(op, options={"axis": 1, "batch_dims": 1}))
    else:
        yield instead(op, "GATHER", x, holding(indices, indices.data[0]), axis=1)


def _pad(op: Op, x: Tensor, amounts: Tensor, value: Tensor) -> Iterator[Op]:
    yield instead(op, "PADV2", x, integers("amounts", values(amounts).reshape(-1, 2)), value)


_TRANSLATIONS: dict[str, Callable[..., Iterable[Op]]] = {
    **dict.fromkeys(("ADD", "SUB"), _sum),
    **dict.fromkeys(("ARGMAX", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_SUM"), _reduction),
    **dict.fromkeys(("AVG_POOL2D", "MAX_POOL2D"), _pool),
    **dict.fromkeys(("CONV2D", "DEPTHWISE_CONV2D"), convolution),
    **dict.fromkeys(("IDENTITY", "RESHAPE"), lambda op, x, *_: [reshape(op, x, op.outputs[0])]),
    **dict.fromkeys(("REDUCE_ALL", "REDUCE_ANY"), lambda op, x: map(_lacking, _reduction(op, x))),
    "CLAMP": _clamp,
    "CONCAT": lambda op, *parts: [instead(op, "CONCATENATION", *parts, axis=op.options["axis"])],
    "CONV3D": convolution_3d,
    "GATHER": _gather,
    "MATMUL": matmul,
    "MUL": _product,
    "NEGATE": _negate,
    "PAD": _pad,
    "RESCALE": _rescale,
    "RESIZE": _resize,
    "REVERSE": lambda op, x: [instead(op, "REVERSE_V2", x, integers("axes", [op.options["axis"]]))],
    "TABLE": lambda op, x, table: [instead(op, "TABLE", x, typed=Table(tuple(values(table).tolist())))],
    "TRANSPOSE": lambda op, x: [instead(op, "TRANSPOSE", x, integers("order", op.options["perms"]))],
    "TRANSPOSE_CONV2D": transposed_convolution,
}
