"""Comparisons, selections, and logical and bitwise operators.

In memory a bool is 0 or 1. The NPU's comparisons give a mask, which is 0 or -1.
"""

from collections.abc import Iterator
from dataclasses import replace

from ethos_cp.ir.graph import Op
from ethos_cp.ir.operators import Term
from ethos_cp.ir.program import OperandScaling, Operation, Rounding, Scaled, View
from ethos_cp.ir.semantics import fused_activation
from ethos_cp.lower.machinery.broadcast import BROADCASTS, aligned
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.kernels import UNSCALED, as_32, combine, like, low_bits_in, place, widen
from ethos_cp.lower.machinery.regions import Region
from ethos_cp.lower.machinery.rule import QUANTISED_TYPES, Limit, Rule, one_of, same
from ethos_cp.lower.machinery.scaling import quantise_multiplier, scale_of
from ethos_cp.lower.machinery.sums import input_scale
from ethos_cp.lower.machinery.views import natural_shape, raw
from ethos_cp.lower.rules.binary import RuleBody

_COMPARISONS = {
    "EQUAL": Operation.EQUAL,
    "NOT_EQUAL": Operation.NOT_EQUAL,
    "GREATER": Operation.GREATER,
    "GREATER_EQUAL": Operation.GREATER_EQUAL,
    "LESS": Operation.GREATER,
    "LESS_EQUAL": Operation.GREATER_EQUAL,
}
_BITWISE = {"AND": Operation.AND, "OR": Operation.OR, "XOR": Operation.XOR}
_COMPARED_BITS = 8  # by which the reference shifts quantised values left before it scales them


def _raw_views(op: Op, build: Builder) -> Iterator[tuple[View, ...]]:
    return (tuple(map(raw, views)) for views in aligned(build, *op.operands, op.outputs[0]))


def _is_scaled(op: Op) -> bool:
    """The reference compares other types as they are stored."""
    return op.operands[0].dtype in ("int8", "uint8") and all(tensor.quantisation for tensor in op.operands)


def lower_comparison(op: Op, build: Builder) -> None:
    order = slice(None, None, -1 if op.kind.startswith("LESS") else 1)
    scaling = OperandScaling()
    if _is_scaled(op):
        terms = (Term(_COMPARED_BITS, quantise_multiplier(scale_of(tensor))) for tensor in op.operands[order])
        scaling = OperandScaling(Scaled.EACH, each=tuple(filter(None, map(input_scale, terms))))
    for *inputs, ofm in aligned(build, *op.operands, op.outputs[0]) if _is_scaled(op) else _raw_views(op, build):
        a, b = inputs[order]
        mask = combine(build, _COMPARISONS[op.kind], a, b, place(build, "int8", ofm.shape), operand_scaling=scaling)
        combine(build, Operation.AND, mask, 1, raw(ofm))


def lower_select(op: Op, build: Builder) -> None:
    for flags, *values, ofm in _raw_views(op, build):
        chosen, other, ofm = (replace(view, dtype=view.dtype.removeprefix("u")) for view in (*values, ofm))
        mask = combine(build, Operation.SUB, 0, flags, ofm.dtype)
        kept = combine(build, Operation.AND, chosen, mask, like(build, ofm))
        combine(build, Operation.OR, kept, combine(build, Operation.AND_NOT, other, mask, like(build, ofm)), ofm)


def lower_bitwise(op: Op, build: Builder) -> None:
    for *inputs, ofm in _raw_views(op, build):
        if op.kind == "LOGICAL_NOT":
            combine(build, Operation.SUB, 1, inputs[0], ofm)
        elif op.kind == "BITWISE_NOT":
            build.add(Operation.NOT, inputs[0], ofm, scale=UNSCALED)
        else:
            combine(build, _BITWISE[op.kind.rpartition("_")[2]], inputs[0], inputs[1], ofm)


def lower_division(op: Op, build: Builder) -> None:
    for a, b, ofm in _raw_views(op, build):
        combine(build, Operation.DIV, a, b, ofm)


def lower_arithmetic_shift(op: Op, build: Builder) -> None:
    rounding = Rounding.NATURAL if op.options["round"] else Rounding.FLOOR
    for values, bits, ofm in _raw_views(op, build):
        combine(build, Operation.SHR, values, bits, ofm, rounding=rounding)


def lower_left_shift(op: Op, build: Builder) -> None:
    for values, bits, ofm in _raw_views(op, build):
        combine(build, Operation.SHL, values, bits, ofm, clip_type=None if ofm.dtype == "int32" else "int32")


def lower_logical_shift(op: Op, build: Builder) -> None:
    """The NPU works in 32 bits, so a narrow value first loses the copies of its sign."""
    for values, bits, ofm in _raw_views(op, build):
        mask = (1 << 8 * values.element_bytes) - 1
        wide = values if values.dtype == "int32" else combine(build, Operation.AND, widen(build, values), mask)
        with low_bits_in(build, ofm) as result:
            combine(build, Operation.LOGICAL_SHR, wide, as_32(build, bits), result, rounding=Rounding.FLOOR)


def lower_cast(narrower: RuleBody) -> RuleBody:
    """Adds bool and int64 to a rule for the other integers."""

    def lower(op: Op, build: Builder) -> None:
        source, target = op.operands[0], op.outputs[0]
        if target.dtype == "bool":
            for ifm, ofm in _raw_views(op, build):
                combine(build, Operation.AND, combine(build, Operation.NOT_EQUAL, ifm, 0, "int8"), 1, ofm)
        elif target.dtype == "int64":
            _sign_extend(build, raw(build.view(source)), build.region(target, natural_shape(source.shape)))
        else:
            narrower(op, build)

    return lower


def _sign_extend(build: Builder, ifm: View, target: Region) -> None:
    low = as_32(build, ifm)
    high = combine(build, Operation.SHR, low, 31, rounding=Rounding.FLOOR)
    for offset, word in ((0, low), (4, high)):
        build.move(word, replace(target, dtype="int32", offset=offset))


def _large_scale(op: Op) -> float | None:
    return next((scale_of(tensor) for tensor in op.operands if _is_scaled(op) and not 0 < scale_of(tensor) < 1), None)


def _one_type(*positions: int) -> Limit:
    return same(
        "the types of the values",
        lambda op: [(*op.operands, *op.outputs)[at].dtype for at in positions],
        "convert between types with a CAST",
    )


def _unequal_ranks(op: Op) -> str | None:
    flags, values = op.operands[:2]
    return (
        f"{flags.shape} for {values.shape}"
        if op.kind == "SELECT" and flags.size > 1 and flags.shape != values.shape
        else None
    )


RULES = (
    Rule(
        tuple(_COMPARISONS),
        lower_comparison,
        (
            _one_type(0, 1),
            BROADCASTS,
            Limit("an 8-bit input's scale must be under 1, as the reference needs", _large_scale, "calibrate it again"),
        ),
        None,
        types=(*QUANTISED_TYPES, "int32", "bool"),
        output_types=("bool",),
        quantised=False,
    ),
    Rule(("LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT"), lower_bitwise, (BROADCASTS,), None, ("bool",), quantised=False),
    Rule(("BITWISE_XOR",), lower_bitwise, (BROADCASTS,), None, (*QUANTISED_TYPES, "int32"), quantised=False),
    Rule(
        ("SELECT", "SELECT_V2"),
        lower_select,
        (
            one_of("the condition's type", lambda op: op.operands[0].dtype, ("bool",), "convert the model again"),
            _one_type(1, 2, 3),
            BROADCASTS,
            Limit(
                "SELECT's condition must be one value, or have the shape of the values", _unequal_ranks, "use SELECT_V2"
            ),
        ),
        (1, 2),
        types=(*QUANTISED_TYPES, "int32", "bool"),
        quantised=False,
    ),
    Rule(
        ("DIV",),
        lower_division,
        (BROADCASTS, one_of("the fused activation", fused_activation, ("NONE",), "make it an operator of its own")),
        None,
        ("int32",),
        quantised=False,
    ),
)
