"""Moves each RESCALE towards the arithmetic that it belongs to, so that only narrow values are moved or compared."""

from dataclasses import replace

from ethos_cp.ir.graph import Op, Tensor
from ethos_cp.simplify.driver import Replacement, Rewrite, Rewriter
from ethos_cp.simplify.parts import kinds, rewired, shaped, values

_MOVES = kinds("RESHAPE REVERSE_V2 SLICE TILE TRANSPOSE")
_EXTREMES = kinds("MAXIMUM MINIMUM REDUCE_MAX REDUCE_MIN")
NARROW = ("int8", "int16")


def _retyped(tensor: Tensor, like: Tensor) -> Tensor:
    return replace(shaped(tensor, tensor.shape), dtype=like.dtype)


def _widen_last(op: Op, rewriter: Rewriter) -> Replacement | None:
    widening = rewriter.producer(op.operands[0], ("CAST", "QUANTIZE"))
    if not widening or widening.operands[0].dtype not in NARROW or op.outputs[0].dtype != "int32":
        return None
    source = widening.operands[0]
    moved = rewired(op, {0: source}, _retyped(op.outputs[0], source))
    return [moved, rewired(widening, {0: moved.outputs[0]}, op.outputs[0])]


def _narrow_first(op: Op, rewriter: Rewriter) -> Replacement | None:
    """A rescale never reverses the order of two values, so it can also go before a maximum or a minimum."""
    wide, result = op.operands[0], op.outputs[0]
    before = rewriter.producer(wide, _MOVES | _EXTREMES)
    if not before or wide.dtype in NARROW or (result.dtype not in NARROW and wide.dtype != "int48"):
        return None
    if op.kind == "QUANTIZE_CHANNELS" and not _keeps_channels(before):
        return None
    if wide.dtype == "int32" and wide in rewriter.graph.outputs:  # it must be made anyway
        return None
    maps = before.operands if before.kind in ("MAXIMUM", "MINIMUM") else before.operands[:1]
    narrowings = [rewired(op, {0: tensor}, _retyped(tensor, result)) for tensor in maps]
    return [*narrowings, rewired(before, {at: each.outputs[0] for at, each in enumerate(narrowings)}, result)]


def _keeps_channels(op: Op) -> bool:
    shape = op.operands[0].shape
    if op.kind == "TRANSPOSE":
        return bool(values(op.operands[1])[-1] == len(shape) - 1)
    return op.kind in ("RESHAPE", "SLICE") and shape[-1:] == op.outputs[0].shape[-1:]


RULES = (Rewrite(_MOVES, _widen_last), Rewrite(("QUANTIZE", "QUANTIZE_CHANNELS"), _narrow_first))
