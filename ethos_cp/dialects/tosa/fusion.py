"""Takes the RESCALEs around an operator into it, so that its wide operands and its wide result never exist."""

from dataclasses import replace
from typing import NamedTuple

from ethos_cp.dialects.tosa.motion import NARROW
from ethos_cp.ir.graph import Op, Tensor, Typed
from ethos_cp.ir.operators import (
    Arithmetic,
    Product,
    Reduction,
    Requantisation,
    Resampling,
    Rescale,
    Sum,
    Table,
    Term,
    Unsupported,
    Weighted,
)
from ethos_cp.ir.program import Rounding
from ethos_cp.ir.semantics import type_range
from ethos_cp.simplify.driver import Replacement, Rewrite, Rewriter
from ethos_cp.simplify.parts import holding, rewired

_TABLE_GAIN = 128


class _Widened(NamedTuple):
    source: Tensor
    zero_point: int
    term: Term


def _widened(tensor: Tensor, rewriter: Rewriter) -> _Widened | None:
    """How a 32-bit tensor is made from a narrow one."""
    op = rewriter.producer(tensor, ("CAST", "QUANTIZE"))
    if not op or tensor.dtype != "int32" or op.operands[0].dtype not in NARROW:
        return None
    if not isinstance(op.typed, Requantisation):
        return _Widened(op.operands[0], 0, Term())
    rescale = op.typed.rescale
    return _Widened(op.operands[0], op.typed.zero_points[0], Term(0, rescale.scale, rescale.rounding))


def _take_terms(op: Op, rewriter: Rewriter) -> Replacement | None:
    assert isinstance(op.typed, Sum)
    found = [_widened(tensor, rewriter) for tensor in op.operands]
    if not any(found):
        return None
    # A constant that fits the other operand's type may let one kernel take both.
    dtype = next(each.source.dtype for each in found if each)
    found = [each or _narrowed(tensor, dtype) for each, tensor in zip(found, op.operands, strict=True)]
    own = map(_Widened, op.operands, op.typed.zero_points, op.typed.terms)
    a, b = (new or old for new, old in zip(found, own, strict=True))
    typed = replace(op.typed, zero_points=(a.zero_point, b.zero_point), terms=(a.term, b.term))
    return [replace(op, inputs=(a.source, b.source), typed=typed)]


def _take_factors(op: Op, rewriter: Rewriter) -> Replacement | None:
    """Only those that were widened without scaling, or are constants that fit the other's type."""
    assert isinstance(op.typed, Product)
    found = [each if (each := _widened(t, rewriter)) and each.term.whole_factor == 1 else None for t in op.operands]
    dtypes = {each.source.dtype for each in found if each}
    if len(dtypes) != 1:
        return None
    (dtype,) = dtypes
    a, b = (each or _narrowed(tensor, dtype) for each, tensor in zip(found, op.operands, strict=True))
    if not (a and b):
        return None
    return [replace(op, inputs=(a.source, b.source), typed=replace(op.typed, zero_points=(a.zero_point, b.zero_point)))]


def _narrowed(tensor: Tensor, dtype: str) -> _Widened | None:
    low, high = type_range(dtype)
    if tensor.data is None or tensor.dtype != "int32" or tensor.data.min() < low or tensor.data.max() > high:
        return None
    return _Widened(holding(replace(tensor, dtype=dtype), tensor.data), 0, Term())


def _take_widening(op: Op, rewriter: Rewriter) -> Replacement | None:
    """A narrowing RESCALE, or a sum that has taken one, reads the narrow tensor itself."""
    assert isinstance(op.typed, Requantisation | Reduction)
    found, rescale = _widened(op.operands[0], rewriter), op.typed.rescale
    if not found or op.outputs[0].dtype not in NARROW or not (factor := found.term.whole_factor):
        return None
    # A power of two can move into the shift, unless that would change where it first rounds.
    bits, rounds_once = factor.bit_length() - 1, rescale.rounding is Rounding.NATURAL or max(rescale.shifts) <= 31
    if factor != 1 << bits or (bits and not rounds_once) or min(rescale.shifts) < bits:
        return None
    rescale = replace(rescale, shifts=tuple(shift - bits for shift in rescale.shifts))
    typed = replace(op.typed, zero_points=(found.zero_point,), rescale=rescale)
    return [replace(rewired(op, {0: found.source}), typed=typed)]


def _into_producer(op: Op, rewriter: Rewriter) -> Replacement | None:
    assert isinstance(op.typed, Requantisation)
    wide, result = op.operands[0], op.outputs[0]
    producer = rewriter.producer(wide, (*Weighted.KINDS, *Sum.KINDS, "MUL", "RESIZE_BILINEAR", "SUM", "TABLE"))
    if not producer or wide.dtype in NARROW:
        return None
    # The NPU stores no 48-bit value, so those are computed again for each reader.
    is_shared = len(rewriter.graph.consumers(wide)) > 1 or wide in rewriter.graph.outputs
    if wide.dtype == "int32" and (is_shared or result.dtype not in NARROW):
        return None
    typed = _rescaled(producer, op.typed.rescale, result.dtype)
    return [replace(producer, outputs=op.outputs, typed=typed)] if typed else None


def _rescaled(op: Op, rescale: Rescale, dtype: str) -> Typed | None:
    """The meaning of an operator with this rescale after it, if the NPU has that."""
    typed, source = op.typed, op.operands[0]
    if isinstance(typed, Table | Resampling):
        gain = typed.gain if isinstance(typed, Resampling) else _TABLE_GAIN
        if not (dtype == source.dtype and _only_divides(rescale, gain)):
            return None
        return replace(typed, gain=1) if isinstance(typed, Resampling) else typed
    if not isinstance(typed, Arithmetic) or not typed.rescale.scales_nothing:
        return None
    if rescale.is_per_channel and not (
        isinstance(typed, Weighted) and all(t.data is not None for t in _parameters(op))
    ):
        return None
    if (op.kind, source.dtype) == ("MUL", "int32") or (op.kind, dtype) == ("BATCH_MATMUL", "int32"):
        return None
    return replace(typed, rescale=rescale)


def _parameters(op: Op) -> tuple[Tensor, ...]:
    return op.operands[1::2] if op.kind == "TRANSPOSE_CONV" else op.operands[1:]


def _only_divides(rescale: Rescale, gain: int) -> bool:
    if rescale.is_per_channel or rescale.zero_point or Term(0, rescale.scale, rescale.rounding).rounds_twice:
        return False
    return rescale.scale.multiplier * gain == 1 << rescale.scale.shift


def refused_if_unfused(op: Op) -> Op:
    if isinstance(op.typed, Unsupported):
        return op
    if op.kind == "RESIZE_BILINEAR" and op.outputs[0].dtype not in NARROW:
        reason = "a bilinear resize must be followed by a RESCALE that only divides by its gain, found none: add one"
    elif op.outputs[0].dtype == "int48":
        reason = "a 48-bit result must be followed by a RESCALE that can be fused, found none: rescale it to int16"
    elif any(tensor.dtype == "bool" for tensor in (*op.operands, *op.outputs)):
        reason = "the NPU has no bool, found one here: keep this operator out of the partition"
        return replace(op, typed=Unsupported(reason, needs_only_logic=True))
    else:
        return op
    return replace(op, typed=Unsupported(reason))


RULES = (
    Rewrite(Sum.KINDS, _take_terms),
    Rewrite(("MUL",), _take_factors),
    Rewrite(Requantisation.KINDS, _into_producer),
    Rewrite((*Requantisation.KINDS, "SUM"), _take_widening),
)
