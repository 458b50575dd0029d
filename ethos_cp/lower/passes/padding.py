"""Padding that a window can do for itself. The operators that it bypasses cost nothing once nothing reads them."""

from collections.abc import Callable
from dataclasses import replace

from ethos_cp.ir.graph import Graph, Op, Tensor
from ethos_cp.ir.semantics import type_range, zero_point_of
from ethos_cp.lower.machinery.rule import operand
from ethos_cp.lower.machinery.sliding import FOLDED_PADDING
from ethos_cp.lower.rules.movement import integers
from ethos_cp.lower.rules.padding import Margins, fill_value, margins_of

_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
_STEPS = ("stride_h", "stride_w", "dilation_h_factor", "dilation_w_factor")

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
    pad = before(op, ("PAD", "PADV2"))
    if pad is None or not _can_bypass(pad) or fill_value(pad) != _neutral_value(op):
        return None
    batch, rows, columns, channels = margins_of(pad)
    # An average counts the elements of a PAD, but not its own padding.
    if any(batch + channels) or (op.kind == "AVERAGE_POOL_2D" and op.options.get("padding") != "VALID"):
        return None
    return _reading(op, operand(pad, 0), [rows, columns])


def _fold_batches(op: Op, before: _Before) -> Op | None:
    """TensorFlow writes a dilated convolution as a plain one between SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND."""
    layer = before(op, _CONVOLUTIONS)
    first = layer and before(layer, ("SPACE_TO_BATCH_ND",))
    if layer is None or first is None or not (_can_bypass(first) and _can_bypass(op)):
        return None
    block = integers(op, 1)
    is_plain = layer.options.get("padding") == "VALID" and all(layer.options.get(name, 1) == 1 for name in _STEPS)
    if not is_plain or len(block) != 2 or integers(first, 1) != block:
        return None
    pairs = zip(margins_of(first, 2), margins_of(op, 2), strict=True)
    margins = [(padded[0] - cropped[0], padded[1] - cropped[1]) for padded, cropped in pairs]
    options = {**layer.options, "dilation_h_factor": block[0], "dilation_w_factor": block[1]}
    return _reading(replace(layer, outputs=op.outputs, options=options), operand(first, 0), margins)


def _can_bypass(op: Op) -> bool:
    source = operand(op, 0)
    return source.quantisation == op.outputs[0].quantisation and not source.is_variable


def _neutral_value(op: Op) -> int:
    """What the hardware's own padding amounts to."""
    source = op.operands[0]
    return type_range(source.dtype)[0] if op.kind == "MAX_POOL_2D" else zero_point_of(source)


def _reading(op: Op, source: Tensor, margins: Margins) -> Op:
    return replace(op, inputs=(source, *op.inputs[1:]), options={**op.options, FOLDED_PADDING: margins})


_FOLDS = {
    **dict.fromkeys((*_CONVOLUTIONS, "MAX_POOL_2D", "AVERAGE_POOL_2D"), _fold_pad),
    "BATCH_TO_SPACE_ND": _fold_batches,
}
