"""Elementwise functions of two tensors."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from ethos_cp.ir.graph import Array, Op, Tensor
from ethos_cp.ir.operators import Product, Sum, Term
from ethos_cp.ir.program import Operation, Scale, View
from ethos_cp.ir.semantics import fused_activation, type_range, zero_point_of
from ethos_cp.lower.machinery.broadcast import BROADCASTS, aligned
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.kernels import combine, multiply_32
from ethos_cp.lower.machinery.luts import clamp, stored_as, stored_values, tabulate
from ethos_cp.lower.machinery.rescaling import clamp_of, operand_views, rescale_32, term_32
from ethos_cp.lower.machinery.rule import FUSED_ACTIVATION, QUANTISED_TYPES, Limit, Rule, meaning, same
from ethos_cp.lower.machinery.scaling import apply_scale, quantise_multiplier, scale_of
from ethos_cp.lower.machinery.sums import sum_scaling, weighted
from ethos_cp.lower.machinery.views import raw

RuleBody = Callable[[Op, Builder], None]
_Results = Callable[[Op, Array, Array], Array]  # from stored operands to stored results


def sole_value(tensor: Tensor) -> int | None:
    """The stored value of a constant whose elements are all alike."""
    if tensor.data is None or tensor.data.min() != tensor.data.max():
        return None
    return int(tensor.data.flat[0])


def _against_a_number(op: Op) -> tuple[Tensor, Tensor, int] | None:
    """If the operator is a function of one tensor: that tensor, the constant, and its value."""
    for tensor, other in (op.operands, op.operands[::-1]):
        if tensor.size == op.outputs[0].size and (value := sole_value(other)) is not None:
            return tensor, other, value
    return None


def _views(op: Op, build: Builder) -> Iterator[tuple[View, ...]]:
    return aligned(build, *op.operands, op.outputs[0])


def _or_lut(results_of: _Results, lower: RuleBody) -> RuleBody:
    """An 8-bit function of one tensor becomes a table, which the kernel before it can apply for nothing."""

    def lower_or_tabulate(op: Op, build: Builder) -> None:
        output, found = op.outputs[0], _against_a_number(op)
        if not found or output.dtype not in ("int8", "uint8") or found[0].dtype != output.dtype:
            lower(op, build)
            return
        tensor, _, value = found
        operands = stored_values(tensor.dtype), np.array(value)
        results = results_of(op, *(operands if tensor is op.operands[0] else operands[::-1]))
        for ifm, ofm in aligned(build, tensor, output):
            tabulate(build, ifm, ofm, results)

    return lower_or_tabulate


def or_plain(lower: RuleBody) -> RuleBody:
    """The reference does not scale int32 values. Their overflow is undefined there, and saturates here."""

    def lower_or_combine(op: Op, build: Builder) -> None:
        if op.typed or op.outputs[0].dtype != "int32":
            lower(op, build)
            return
        for views in _views(op, build):
            combine(build, Operation[op.kind], *map(raw, views))

    return lower_or_combine


def _lower_sum(op: Op, build: Builder) -> None:
    typed, scaling = meaning(op, Sum), sum_scaling(op, build.conservative, build.limits.scales_each_operand)
    if not scaling:
        _sum_in_32_bits(_with_constant_terms_scaled(op), build)
        return
    for a, b, ofm in operand_views(op, build):
        combine(build, Operation[op.kind], a, b, ofm, clamp=clamp_of(typed.rescale, ofm.dtype), **scaling._asdict())


def _with_constant_terms_scaled(op: Op) -> Op:
    typed, operands = meaning(op, Sum), list(op.operands)
    zero_points, terms = list(typed.zero_points), list(typed.terms)
    for side, tensor in enumerate(op.operands):
        if tensor.data is not None:
            values = terms[side](tensor.data.astype(np.int64) - zero_points[side]).astype(np.int32)
            operands[side], zero_points[side], terms[side] = replace(tensor, dtype="int32", data=values), 0, Term()
    typed = replace(typed, zero_points=tuple(zero_points), terms=(terms[0], terms[1]))
    return replace(op, inputs=tuple(operands), typed=typed)


def _sum_in_32_bits(op: Op, build: Builder) -> None:
    typed, operation = meaning(op, Sum), Operation[op.kind]
    rescale = typed.rescale
    for a, b, ofm in operand_views(op, build):
        terms = term_32(build, a, typed.terms[0]), term_32(build, b, typed.terms[1])
        if ofm.dtype == "int32" and rescale.scales_nothing:
            combine(build, operation, *terms, ofm)
        elif ofm.dtype == "int8" and build.limits.scales_wide_sums:
            combine(build, operation, *terms, ofm, scale=rescale.scale, rounding=rescale.rounding, clamp=rescale.clamp)
        else:
            rescale_32(build, combine(build, operation, *terms), rescale, ofm)


def _lower_product(op: Op, build: Builder) -> None:
    rescale = meaning(op, Product).rescale
    for a, b, ofm in operand_views(op, build):
        clamp = clamp_of(rescale, ofm.dtype)
        combine(build, Operation.MUL, a, b, ofm, scale=rescale.scale, rounding=rescale.rounding, clamp=clamp)


def _lower_extreme(op: Op, build: Builder) -> None:
    if op.outputs[0].dtype != "int32" and (found := _against_a_number(op)):
        tensor, _, value = found
        low, high = type_range(tensor.dtype)
        for ifm, ofm in aligned(build, tensor, op.outputs[0]):
            clamp(build, ifm, ofm, *((value, high) if op.kind == "MAXIMUM" else (low, value)))
    else:
        for views in _views(op, build):
            combine(build, Operation.MAX if op.kind == "MAXIMUM" else Operation.MIN, *map(raw, views))


def _square_scales(op: Op) -> tuple[int, Scale, Scale, Scale]:
    """A factor for both operands, the scales that then bring them to a common one, and that of the square."""
    a, b, output = map(scale_of, (*op.operands, *op.outputs))
    factor, common = 1 if op.outputs[0].dtype == "int16" else 128, 2 * max(a, b)
    a_scale, b_scale, scale = map(quantise_multiplier, (a / common, b / common, common**2 / (factor**2 * output)))
    return factor, a_scale, b_scale, scale


def _reference_square(op: Op, a: Array, b: Array) -> Array:
    factor, a_scale, b_scale, scale = _square_scales(op)
    a, b = a - zero_point_of(op.operands[0]), b - zero_point_of(op.operands[1])
    gaps = apply_scale(a * factor, a_scale) - apply_scale(b * factor, b_scale)
    return stored_as(op.outputs[0], apply_scale(gaps**2, scale))


def _lower_squared_difference(op: Op, build: Builder) -> None:
    factor, a_scale, b_scale, scale = _square_scales(op)

    def on_common_scale(view: View, own: Scale) -> View:
        zero_point = -1 if view.dtype == "int8" else 0  # as int8 cannot hold 128
        return combine(
            build, Operation.MUL, view, factor + zero_point, "int16", scalar_zero_point=zero_point, scale=own
        )

    def difference(a: View, b: View, dtype: str) -> View:
        if a_scale == b_scale and factor > 1:
            return combine(build, Operation.SUB, a, b, dtype, operand_scaling=weighted(factor // 2, factor // 2))
        return combine(build, Operation.SUB, on_common_scale(a, a_scale), on_common_scale(b, b_scale), dtype)

    for a, b, ofm in _views(op, build):
        if ofm.dtype == "int16":
            gaps = difference(a, b, "int32")
            squares = multiply_32(build, combine(build, Operation.ADD, gaps, gaps), gaps, 1)
            multiply_32(build, squares, *scale, ofm)
        else:
            gaps = difference(a, b, "int16")
            combine(build, Operation.MUL, gaps, gaps, ofm, scale=scale)


_ONE_TYPE = same(
    "input and output types",
    lambda op: [tensor.dtype for tensor in (*op.operands, *op.outputs)],
    "convert between types with a QUANTIZE",
)
_LIMITS = (_ONE_TYPE, BROADCASTS)
_NO_INT32_CLAMP = Limit(
    "an int32 result must have no fused activation",
    lambda op: fused_activation(op) if op.outputs[0].dtype == "int32" and fused_activation(op) != "NONE" else None,
    "quantise it to 8 or 16 bits",
)

NO_INT32_PRODUCT = Limit(
    "the type must not be int32, as the NPU's overflow is unknown",
    lambda op: "int32" if op.outputs[0].dtype == "int32" else None,
    "quantise it to 8 or 16 bits",
)

RULES = (
    Rule(
        ("ADD", "SUB"),
        or_plain(_or_lut(lambda op, a, b: meaning(op, Sum)(a, b), _lower_sum)),
        (*_LIMITS, FUSED_ACTIVATION, _NO_INT32_CLAMP),
        (0, 1),
        types=(*QUANTISED_TYPES, "int32"),
    ),
    Rule(
        ("MUL",),
        _or_lut(lambda op, a, b: meaning(op, Product)(a, b), _lower_product),
        (NO_INT32_PRODUCT, *_LIMITS, FUSED_ACTIVATION),
        (0, 1),
        types=(*QUANTISED_TYPES, "int32"),
    ),
    Rule(
        ("MAXIMUM", "MINIMUM"),
        _lower_extreme,
        _LIMITS,
        (0, 1),
        quantised=False,
        note="As in the reference, stored values are compared whatever their scales.",
    ),
    Rule(
        ("SQUARED_DIFFERENCE",),
        _or_lut(_reference_square, _lower_squared_difference),
        _LIMITS,
        (0, 1),
    ),
)
