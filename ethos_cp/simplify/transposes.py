"""Transposes merge, and move down the graph towards whatever can absorb them."""

from dataclasses import replace

import numpy as np

from ethos_cp.ir.graph import Op, Tensor
from ethos_cp.simplify.driver import ORDER_BLIND, Replacement, Rewrite, Rewriter
from ethos_cp.simplify.parts import (
    ELEMENTWISE,
    PADS,
    REDUCTIONS,
    broadcasts_to_output,
    has_values,
    holding,
    integers,
    reduced_axes,
    rewired,
    same_meaning,
    shaped,
    transpose,
    values,
)

Permutation = tuple[int, ...]


def _order(op: Op) -> Permutation | None:
    """Of a well-formed transpose that changes nothing else."""
    if len(op.operands) != 2 or not has_values(op.operands[1]) or not same_meaning(op.operands[0], *op.outputs):
        return None
    shape = op.operands[0].shape
    order = tuple(axis + len(shape) * (axis < 0) for axis in values(op.operands[1]).astype(int).ravel().tolist())
    is_sound = sorted(order) == list(range(len(shape))) and op.outputs[0].shape == tuple(shape[a] for a in order)
    return order if is_sound else None


def _transposed(tensor: Tensor, rewriter: Rewriter) -> tuple[Tensor, Permutation] | None:
    op = rewriter.producer(tensor, ("TRANSPOSE",))
    return (op.operands[0], order) if op and (order := _order(op)) else None


def _before(tensor: Tensor, order: Permutation) -> Tensor:
    """A new tensor that becomes this one when transposed."""
    return shaped(tensor, [tensor.shape[axis] for axis in np.argsort(order)])


def _merge(op: Op, rewriter: Rewriter) -> Replacement | None:
    second, found = _order(op), _transposed(op.operands[0], rewriter)
    if not second or not found:
        return None
    source, first = found
    return [transpose(op, source, [first[axis] for axis in second], op.outputs[0])]


def _sink(op: Op, rewriter: Rewriter) -> Replacement | None:
    """An operator whose computed inputs are all transposed alike can run before the transpose."""
    output = op.outputs[0]
    maps = op.operands[:1] if op.kind in PADS else op.operands
    found = {tensor: _transposed(tensor, rewriter) for tensor in maps if tensor.data is None}
    sources = {tensor: pair[0] for tensor, pair in found.items() if pair}
    orders = {pair[1] for pair in found.values() if pair}
    if len(orders) != 1 or len(sources) < len(found) or output not in rewriter.before_transposes:
        return None
    (order,) = orders
    if len(order) != len(output.shape) or (op.kind in ELEMENTWISE and not broadcasts_to_output(op)):
        return None
    undo = np.argsort(order)
    for tensor in maps:
        if tensor.data is not None:
            data = tensor.data.reshape((1,) * (len(order) - tensor.data.ndim) + tensor.data.shape)
            sources[tensor] = holding(tensor, data.transpose(undo))
    early = rewired(op, dict(enumerate(sources[tensor] for tensor in maps)), _before(output, order))
    if op.kind in PADS:
        early = rewired(early, {1: holding(op.operands[1], values(op.operands[1]).reshape(-1, 2)[undo])})
    if op.kind == "CONCATENATION":
        early = replace(early, options={**op.options, "axis": order[op.options.get("axis", 0)]})
    return [early, transpose(op, early.outputs[0], order, output)]


def _reduce_first(op: Op, rewriter: Rewriter) -> Replacement | None:
    """Reducing before a transpose leaves less to transpose, and often nothing."""
    found, output = _transposed(op.operands[0], rewriter), op.outputs[0]
    if not found or output.dtype == "uint8":  # whose reference rounds a mean differently for some axes
        return None
    source, order = found
    axes = [order[axis] for axis in sorted(reduced_axes(op))]
    left = [axis for axis in order if op.options.get("keep_dims") or axis not in axes]
    if len(left) != len(output.shape):
        return None
    reduced = rewired(op, {0: source, 1: integers("axes", sorted(axes))})
    if left == sorted(left):
        return [reduced]
    order = tuple(sorted(left).index(axis) for axis in left)
    early = _before(output, order)
    return [rewired(reduced, {}, early), transpose(op, early, order, output)]


RULES = (
    Rewrite(("TRANSPOSE",), _merge, npu_only=False),
    Rewrite(ORDER_BLIND, _sink),
    Rewrite(REDUCTIONS, _reduce_first),
)
