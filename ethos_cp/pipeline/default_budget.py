"""The SRAM that a compile takes when no budget is given.

It is what the source model needs in any order of operators when each runs in one piece and nothing is padded. Vela's
default build runs operators in one piece too, so firmware that was sized for that build has at least this much.
"""

import math
from collections.abc import Iterable, Mapping

from ethos_cp.hw.limits import KernelLimits
from ethos_cp.ir.control import callees
from ethos_cp.ir.graph import Graph, Op, Tensor

_NEVER_IN_PLACE = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")
_MAX_SOFTMAX_ROWS = 65536
_JOINS = ("CONCATENATION", "PACK")
_COMPUTES = (*_NEVER_IN_PLACE, "AVERAGE_POOL_2D", "MAX_POOL_2D", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "MEAN")


def default_budget_bytes(graph: Graph, count_edges: bool, subgraphs: Mapping[int, Graph], limits: KernelLimits) -> int:
    """`count_edges` says whether the model's inputs and outputs are in the memory that the budget counts."""
    bits = {op: 1 << position for position, op in enumerate(graph.ops)}
    before: dict[Op, int] = {}
    for op in graph.ops:
        before[op] = _union(before[other] | bits[other] for other in graph.digraph.predecessors(op))
    needs = _Needs(graph, set() if count_edges else {*graph.inputs, *graph.outputs})

    peak_bytes, live = needs.total(graph.inputs), set(graph.inputs)
    for op in graph.ops:
        live = {t for t in live if t in graph.outputs or any(bits[user] >= bits[op] for user in graph.consumers(t))}
        held = [
            tensor
            for tensor in live
            if (tensor not in graph.producer or before[op] & bits[graph.producer[tensor]])
            and (tensor in graph.outputs or any(before[user] & bits[op] for user in graph.consumers(tensor)))
            and not any(user.kind in _JOINS for user in graph.consumers(tensor))  # it may be part of the result
        ]
        inputs = [tensor for tensor in op.operands if tensor.data is None]
        if op.kind in ("FULLY_CONNECTED", "BATCH_MATMUL") and len(inputs) > 1 and op.operands[1].data is None:
            product_bytes = 0 if limits.multiplies_matrices else _product_bytes(op)
            peak_bytes = max(peak_bytes, needs.total([*held, *inputs, *op.outputs]) + product_bytes)
        elif called := [subgraphs[number] for number in callees(op) if number in subgraphs]:
            inner_bytes = max(default_budget_bytes(each, count_edges, subgraphs, limits) for each in called)
            peak_bytes = max(peak_bytes, needs.total(held) * count_edges + inner_bytes)
        elif _is_separate(op):
            peak_bytes = max(peak_bytes, needs.total([*held, *inputs, *op.outputs]))
        elif op.kind in ("ADD", "SUB", "MUL"):
            peak_bytes = max(peak_bytes, needs.total([*held, *inputs]))
        elif op.kind == "SOFTMAX":
            peak_bytes = max(peak_bytes, needs.total(held) + _softmax_bytes(op.outputs[0]))
        elif op.kind == "ARG_MAX" and limits.finds_arg_max:
            peak_bytes = max(peak_bytes, needs.total([*held, *inputs]) + (op.outputs[0].size_bytes or 0))
        elif op.kind == "ARG_MAX" and inputs and inputs[0].dtype in ("int8", "uint8"):  # widened to 16 bits
            peak_bytes = max(peak_bytes, needs.total([*held, *inputs]) + 2 * inputs[0].size)
        live.update(op.outputs)
    return max(peak_bytes, needs.total(graph.outputs))


def _is_separate(op: Op) -> bool:
    """Whether its output surely has bytes of its own."""
    if op.kind in ("QUANTIZE", "DEQUANTIZE"):
        return any(tensor.dtype == "float32" for tensor in (*op.operands, *op.outputs))
    if op.kind == "GATHER":
        return op.operands[1].data is None
    return op.kind in (*_NEVER_IN_PLACE, "WHILE", "IF") or (
        op.kind in _COMPUTES and op.operands[0].size != op.outputs[0].size
    )


def _softmax_bytes(result: Tensor) -> int:
    """Its 32-bit intermediates: two at once for 8 bits, and one for 16."""
    fits_npu = result.size <= _MAX_SOFTMAX_ROWS * math.prod(result.shape[-1:])
    return result.size * {"int8": 8, "uint8": 8, "int16": 4}.get(result.dtype, 0) * fits_npu


def _product_bytes(op: Op) -> int:
    """The 32-bit products of one line of a computed matrix with all of the other."""
    left, right, *_ = op.operands
    if left.dtype != "int8" or any(tensor.data is not None for tensor in op.operands):
        return 0
    return 4 * min(math.prod(left.shape[-2:]), math.prod(right.shape[-2:]))


def _union(masks: Iterable[int]) -> int:
    total = 0
    for mask in masks:
        total |= mask
    return total


class _Needs:
    """Any other operator may be a view, or fused, or in place: its result then counts as its source, or as less."""

    def __init__(self, graph: Graph, ignored: set[Tensor]) -> None:
        self._sources = {tensor: (tensor, tensor.size_bytes or 0) for tensor in graph.inputs}
        for op in graph.ops:
            known = [self._sources[tensor] for tensor in op.operands if tensor in self._sources]
            for tensor in op.outputs if known else ():
                root, size_bytes = max(known, key=lambda source: source[1])
                if _is_separate(op) or len(known) > 1:
                    root, size_bytes = tensor, tensor.size_bytes or 0
                narrowed = [
                    t.size_bytes or 0
                    for user in graph.consumers(tensor)
                    for t in user.outputs
                    if user.kind == "QUANTIZE"
                ]
                if tensor.dtype == "float32":
                    narrowed = []
                self._sources[tensor] = root, min(size_bytes, tensor.size_bytes or 0, *narrowed)
        self._ignored = {self._sources[tensor][0] for tensor in ignored if tensor in self._sources}

    def total(self, tensors: Iterable[Tensor]) -> int:
        sizes: dict[Tensor, int] = {}
        for root, size_bytes in (self._sources[tensor] for tensor in tensors if tensor in self._sources):
            sizes[root] = max(sizes.get(root, 0), size_bytes)
        return sum(size_bytes for root, size_bytes in sizes.items() if root not in self._ignored)
