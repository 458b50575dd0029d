"""Padding that a window can do for itself. The operators that it bypasses cost nothing once nothing reads them."""

from collections.abc import Callable
from dataclasses import replace

from ethos_cp.ir.graph import Graph, Op, Tensor
from ethos_cp.ir.operators import Pool, Sliding, Weighted
from ethos_cp.ir.semantics import type_range
from ethos_cp.lower.machinery.rule import meaning, operand
from ethos_cp.lower.rules.movement import integers
from ethos_cp.lower.rules.padding import fill_value, margins_of

_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")

_Before = Callable[[Op, tuple[str, ...]], Op | None]  # the producer of the first input, if the NPU runs it as such


def fold_padding(graph: Graph, on_npu: Callable[[Op], bool]) -> Graph:
    def before(op: Op, kinds: tuple[str, ...]) -> Op | None:
        producer = graph.producer.get(op.operands[0])
        return producer if producer is not None and producer.kind in kinds and on_npu(producer) else None

    def folded(op: Op) -> Op:
        merged = _FOLDS[op.kind](op, before) if op.kind in _FOLDS and on_npu(op) else None
        return merged if merged is not None and on_npu(merged) else op

    return replace(graph, ops=tuple(map(folded, graph.ops)))


def _fold_pad(op: Op, before: _Before) -> Op | None:
    pad, typed = before(op, ("PAD", "PADV2")), op.typed
    if pad is None or not _can_bypass(pad) or not isinstance(typed, Weighted | Pool):
        return None
    batch, rows, columns, channels = margins_of(pad)
    if any(batch + channels):
        return None
    if isinstance(typed, Pool) and op.kind == "AVERAGE_POOL_2D":
        # An average counts the elements of a PAD, but not its own padding.
        is_neutral, typed = not any(map(any, typed.sliding.padding)), replace(typed, padding_value=fill_value(pad))
    else:
        least = type_range(op.operands[0].dtype)[0]
        is_neutral = fill_value(pad) == (least if isinstance(typed, Pool) else typed.zero_points[0])
    own = typed.sliding.padding
    padding = (rows[0] + own[0][0], rows[1] + own[0][1]), (columns[0] + own[1][0], columns[1] + own[1][1])
    return _reading(op, operand(pad, 0), typed, typed.sliding._replace(padding=padding)) if is_neutral else None


def _fold_batches(op: Op, before: _Before) -> Op | None:
    """TensorFlow writes a dilated convolution as a plain one between SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND."""
    layer = before(op, _CONVOLUTIONS)
    first = layer and before(layer, ("SPACE_TO_BATCH_ND",))
    if layer is None or first is None or not (_can_bypass(first) and _can_bypass(op)):
        return None
    block, typed = integers(op, 1), meaning(layer, Weighted)
    if typed.sliding != Sliding() or len(block) != 2 or integers(first, 1) != block:
        return None
    pairs = zip(margins_of(first, 2), margins_of(op, 2), strict=True)
    rows, columns = ((padded[0] - cropped[0], padded[1] - cropped[1]) for padded, cropped in pairs)
    sliding = Sliding(dilations=(block[0], block[1]), padding=(rows, columns))
    return _reading(replace(layer, outputs=op.outputs), operand(first, 0), typed, sliding)


def _can_bypass(op: Op) -> bool:
    source = operand(op, 0)
    return source.quantisation == op.outputs[0].quantisation and not source.is_variable


def _reading(op: Op, source: Tensor, typed: Weighted | Pool, sliding: Sliding) -> Op:
    return replace(op, inputs=(source, *op.inputs[1:]), typed=replace(typed, sliding=sliding))


_FOLDS = {
    **dict.fromkeys((*_CONVOLUTIONS, "MAX_POOL_2D", "AVERAGE_POOL_2D"), _fold_pad),
    "BATCH_TO_SPACE_ND": _fold_batches,
}
