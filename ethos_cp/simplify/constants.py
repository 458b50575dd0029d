"""Operators whose results are known at compile time, or are their inputs; and weights that are packed."""

from dataclasses import replace

import numpy as np

from ethos_cp.ir.graph import Op, unpack_int4
from ethos_cp.ir.operators import changes_values
from ethos_cp.ir.semantics import fused_activation, zero_point_of
from ethos_cp.simplify.driver import Replacement, Rewrite, Rewriter
from ethos_cp.simplify.evaluate import EVALUATORS, evaluate
from ethos_cp.simplify.parts import POOLS, RESHAPES, RESIZES, has_values, holding, integers, kinds, same_meaning, values

_FREE_GROWTH = 1 << 14  # elements by which a folded result may outgrow its operands, since it goes to flash
_FREE_WIDENING_BYTES = 1024


def outgrows_operands(op: Op) -> bool:
    return sum(tensor.size for tensor in op.outputs) > sum(tensor.size for tensor in op.operands) + _FREE_GROWTH


def _is_better_widened_late(op: Op, rewriter: Rewriter) -> bool:
    """Flash is slow, so a large constant stays narrow there, unless a reader gains by knowing it."""
    result = op.outputs[0]
    if op.kind != "CAST" or (result.size_bytes or 0) <= (op.operands[0].size_bytes or 0) + _FREE_WIDENING_BYTES:
        return False
    return rewriter.on_npu(op) and all(
        rewriter.on_npu(reader) and any(tensor.data is None for tensor in reader.operands if tensor is not result)
        for reader in rewriter.graph.consumers(result)
    )


def _fold(op: Op, rewriter: Rewriter) -> Replacement | None:
    if op.typed or not all(map(has_values, op.operands)) or any(tensor.size_bytes is None for tensor in op.outputs):
        return None
    if outgrows_operands(op) or _is_better_widened_late(op, rewriter):
        return None
    results = evaluate(op, [values(tensor) for tensor in op.operands])
    return list(map(holding, op.outputs, results)) if results else None


def _fold_shape(op: Op, _: Rewriter) -> Replacement | None:
    source, output = op.operands[0], op.outputs[0]
    fact = np.array(source.shape if op.kind == "SHAPE" else len(source.shape))
    return [holding(output, fact)] if output.dtype in ("int32", "int64") and fact.shape == output.shape else None


def _fold_zeros(op: Op, _: Rewriter) -> Replacement | None:
    output = op.outputs[0]
    if output.size_bytes is None or zero_point_of(output):
        return None
    if output.size <= _FREE_GROWTH:
        return [holding(output, np.zeros(output.shape))]
    zero = holding(output, np.zeros((1,) * len(output.shape)))
    return [Op("BROADCAST_TO", (zero, integers("shape", output.shape)), (output,), index=op.index)]


def _drop_identity(op: Op, _: Rewriter) -> Replacement | None:
    """These kinds change nothing unless they change the shape, the type or the quantisation."""
    source, output = op.operands[0], op.outputs[0]
    if source.shape != output.shape or not same_meaning(source, output) or fused_activation(op) != "NONE":
        return None
    if changes_values(op) or (op.kind in POOLS and not op.typed and _filter(op) != (1, 1)):
        return None
    is_settled = op.kind == "CONCATENATION" or all(map(has_values, op.operands[1:]))
    return [source] if is_settled else None


def _filter(op: Op) -> tuple[object, object]:
    return op.options.get("filter_height"), op.options.get("filter_width")


def _unpack_weights(op: Op, _: Rewriter) -> Replacement | None:
    """The weight encoder makes 4-bit weights as small again."""
    weights = op.inputs[1] if len(op.inputs) > 1 else None
    if not weights or weights.dtype != "int4" or weights.data is None or op.operands[0].dtype != "int8":
        return None
    halves = unpack_int4(weights.data)
    if len(halves) < weights.size:
        return None
    unpacked = holding(replace(weights, dtype="int8"), halves[: weights.size].reshape(weights.shape))
    return [replace(op, inputs=(op.inputs[0], unpacked, *op.inputs[2:]))]


_IDENTITIES = RESHAPES | POOLS | RESIZES | kinds("BROADCAST_TO CAST CONCATENATION PAD PADV2 QUANTIZE SLICE TILE")

RULES = (
    Rewrite(("SHAPE", "RANK"), _fold_shape, npu_only=False),
    Rewrite(("ZEROS_LIKE",), _fold_zeros, npu_only=False),
    Rewrite(EVALUATORS, _fold, npu_only=False),
    Rewrite(("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"), _unpack_weights, npu_only=False, trusts_shapes=False),
    Rewrite(_IDENTITIES, _drop_identity, npu_only=False),
)
