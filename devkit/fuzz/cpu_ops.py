"""Which operators of a generated model have a right to stay on the CPU. It asks nothing of the compiler's rules."""

from collections.abc import Sequence

import numpy as np

from ethos_cp.ir.control import callees
from ethos_cp.ir.graph import Graph, Op, Tensor
from ethos_cp.ir.program import CpuOp
from ethos_cp.options import Options

_VARIABLES = ("ASSIGN_VARIABLE", "CALL_ONCE", "READ_VARIABLE", "VAR_HANDLE")
_CONTROL_FLOW = ("IF", "LESS", "WHILE")
_COMPARISONS = ("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL")
_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
_MOST_STEPS = 1 << 30
_USUAL_SCALES = 1e-7, 1e2
_LARGEST_EXPONENT = 80  # whose power, in output steps, a float32 may still hold
_USUAL_RATIO = 1e3  # of an input's range to the output's


def may_stay(step: CpuOp, options: Options) -> bool:
    op = step.op
    return (
        op.kind in (*options.ignore_ops, *_VARIABLES, *_CONTROL_FLOW)
        or op.index is None  # the compiler added it
        or any(tensor.dtype == "float32" for tensor in (*op.operands, *op.outputs))
        or any(tensor.is_variable for tensor in op.outputs)
        or (op.kind == "RESIZE_BILINEAR" and not _doubles(op))
        or has_odd_scales(op)
        or _has_computed_constants(op)
        or _has_vast_sums(op)
        or (op.kind == "SQUARED_DIFFERENCE" and _has_vast_squares(op))
        or (op.kind == "EXP" and _reach(op.operands[0]) > _LARGEST_EXPONENT)
        or (options.conservative and "--conservative" in step.reason)
    )


def may_share_state(subgraphs: Sequence[Graph]) -> bool:
    """Whether a subgraph has several callers, and one that is called has a variable tensor."""
    called = [number for graph in subgraphs for op in graph.ops for number in callees(op)]
    tensors = (tensor for number in called for op in subgraphs[number].ops for tensor in op.operands)
    return len(set(called)) < len(called) and any(tensor.is_variable for tensor in tensors)


def follows_shapes(step: CpuOp) -> bool:
    """A WHILE or an IF may change shapes at run time, so what is computed from those is not folded."""
    return step.op.kind == "SHAPE" or any(t.dtype == "int32" and t.data is None for t in step.op.operands)


def _has_computed_constants(op: Op) -> bool:
    """The NPU reads weights and biases only as the compiler has encoded them. The comparison with Vela has the rest."""
    return op.kind in _WEIGHTED and any(tensor.data is None for tensor in op.operands[1:])


def _has_vast_sums(op: Op) -> bool:
    """With usual scales too, many 16-bit products can add up to more output steps than the reference can hold."""
    if op.kind not in _WEIGHTED:
        return False
    source, weights, result = *op.operands[:2], op.outputs[0]
    products = np.prod(weights.shape) // result.shape[-1]
    largest = _reach(source) * _reach_of_weights(weights)
    return products * largest / result.quantisation.scale >= _MOST_STEPS


def _has_vast_squares(op: Op) -> bool:
    return sum(map(_reach, op.operands)) ** 2 / op.outputs[0].quantisation.scale >= _MOST_STEPS


def _reach_of_weights(weights: Tensor) -> float:
    steps = np.abs(weights.data.astype(int) - weights.quantisation.zero_points[0]).max()
    return steps * max(weights.quantisation.scales)


def _reach(tensor: Tensor) -> float:
    return (np.iinfo(tensor.dtype).max - tensor.quantisation.zero_point) * tensor.quantisation.scale


def _doubles(op: Op) -> bool:
    sides = zip(op.operands[0].shape[1:3], op.outputs[0].shape[1:3], strict=True)
    return all(after in (before, 2 * before) for before, after in sides) and not op.options.get("align_corners")


def has_odd_scales(op: Op) -> bool:
    inputs, outputs = (
        [t.quantisation.scale for t in side if t.quantisation and t.data is None] for side in (op.operands, op.outputs)
    )
    constants = [t.quantisation for t in op.operands if t.quantisation and t.data is not None]
    if any(max(quantisation.scales) > _USUAL_SCALES[1] for quantisation in constants):
        return True
    if op.kind in _COMPARISONS and any(t.quantisation and t.quantisation.scale >= 1 for t in op.operands):
        return True  # the reference then shifts by a negative count
    if not all(_USUAL_SCALES[0] < scale < _USUAL_SCALES[1] for scale in (*inputs, *outputs)):
        return True
    return bool(inputs and outputs) and max(inputs) > _USUAL_RATIO * min(outputs)
