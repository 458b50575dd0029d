"""Facts about operators, and the small tensors and operators that rewrites are made of."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np
from numpy.typing import ArrayLike

from ethos_cp.ir.graph import Array, Op, Quantisation, Tensor


def kinds(names: str) -> frozenset[str]:
    return frozenset(names.split())


RELUS = kinds("RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1")
UNARY = RELUS | kinds("ABS ELU EXP GELU HARD_SWISH LEAKY_RELU LOG LOGISTIC NEG QUANTIZE RSQRT SQRT TABLE TANH")
ELEMENTWISE = UNARY | kinds("ADD MAXIMUM MINIMUM MUL PRELU SQUARED_DIFFERENCE SUB")
REDUCTIONS = kinds("MEAN REDUCE_MAX REDUCE_MIN SUM")
POOLS = kinds("AVERAGE_POOL_2D MAX_POOL_2D")
RESIZES = kinds("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR")
PADS = kinds("PAD PADV2")
RESHAPES = kinds("EXPAND_DIMS RESHAPE SQUEEZE")


def same_meaning(first: Tensor, *others: Tensor) -> bool:
    """Whether a stored value stands for the same number in all of them."""
    return all((other.dtype, other.quantisation) == (first.dtype, first.quantisation) for other in others)


def has_values(tensor: Tensor | None) -> bool:
    """A constant that NumPy can read: packed and sparse ones hold only their bytes."""
    return tensor is not None and tensor.data is not None and tensor.data.dtype.name == tensor.dtype


def values(tensor: Tensor) -> Array:
    assert tensor.data is not None
    return tensor.data


def broadcasts_to_output(op: Op) -> bool:
    """Whether an elementwise operator's shapes agree, which a file need not ensure."""
    extents = zip_longest(*(tensor.shape[::-1] for tensor in op.operands), fillvalue=1)
    has_arity = len(op.operands) == (1 if op.kind in UNARY else 2)
    return has_arity and tuple(map(max, extents)) == op.outputs[0].shape[::-1]


def reduced_axes(op: Op) -> set[int]:
    return {axis % len(op.operands[0].shape) for axis in values(op.operands[1]).astype(int).ravel().tolist()}


def shaped(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """A new computed tensor that is otherwise like this one."""
    return replace(tensor, shape=tuple(shape), data=None, index=None)


def with_depth(tensor: Tensor, depth: int) -> Tensor:
    return shaped(tensor, (*tensor.shape[:-1], depth))


def holding(tensor: Tensor, data: ArrayLike) -> Tensor:
    """A new constant that is otherwise like this tensor."""
    array = np.array(data, tensor.dtype, order="C")
    array.flags.writeable = False
    return replace(tensor, shape=array.shape, data=array, index=None)


def integers(name: str, data: ArrayLike) -> Tensor:
    return holding(Tensor(name, (), "int32"), data)


def taken(constant: Tensor, indices: Array, axis: int) -> Tensor:
    """Some entries of a constant along `axis`, with their scales if each has its own."""
    quantisation, axis = constant.quantisation, axis % len(constant.shape)
    # Old files name axis 3 on a bias.
    is_along = quantisation and (quantisation.axis == axis or len(constant.shape) == 1)
    if quantisation and is_along and len(quantisation.scales) == constant.shape[axis] > 1:
        scales, zero_points = np.take(quantisation.scales, indices), np.take(quantisation.zero_points, indices)
        quantisation = Quantisation(tuple(scales.tolist()), tuple(zero_points.tolist()), axis)
    return replace(holding(constant, values(constant).take(indices, axis)), quantisation=quantisation)


def rewired(op: Op, changes: dict[int, Tensor], output: Tensor | None = None) -> Op:
    """The operator with other inputs at these positions, and perhaps another output."""
    inputs = tuple(changes.get(position, tensor) for position, tensor in enumerate(op.inputs))
    return replace(op, inputs=inputs, outputs=op.outputs if output is None else (output,))


def reshape(origin: Op, source: Tensor, output: Tensor) -> Op:
    return Op("RESHAPE", (source, integers("shape", output.shape)), (output,), index=origin.index)


def transpose(origin: Op, source: Tensor, order: Sequence[int], output: Tensor) -> Op:
    return Op("TRANSPOSE", (source, integers("order", order)), (output,), index=origin.index)


def gather_channels(origin: Op, source: Tensor, channels: Array, output: Tensor) -> Op:
    options = {"axis": len(source.shape) - 1, "batch_dims": 0}
    return Op("GATHER", (source, integers("channels", channels)), (output,), options, index=origin.index)


def slice_channels(origin: Op, source: Tensor, first: int, output: Tensor) -> Op:
    begin = integers("begin", [0] * (len(source.shape) - 1) + [first])
    return Op("SLICE", (source, begin, integers("size", output.shape)), (output,), index=origin.index)


def join_channels(origin: Op, parts: Sequence[Tensor], output: Tensor) -> Op:
    options = {"axis": len(output.shape) - 1, "fused_activation_function": "NONE"}
    return Op("CONCATENATION", tuple(parts), (output,), options, index=origin.index)
