"""FULLY_CONNECTED and BATCH_MATMUL: 1x1 convolutions if the weights are constant, else products and sums."""

import math
from collections.abc import Callable

import numpy as np

from ethos_cp.hw.npu import MAX_EXTENT
from ethos_cp.ir.graph import Array, Op, Tensor
from ethos_cp.ir.operators import Weighted, input_zero_point
from ethos_cp.ir.program import OperandScaling, Operation, Scale, View
from ethos_cp.ir.semantics import type_range, zero_point_of
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.filters import (
    Filters,
    centred,
    layer_filters,
    layer_limits,
    unscaled_filters,
)
from ethos_cp.lower.machinery.headroom import reach, require_headroom
from ethos_cp.lower.machinery.kernels import combine, like, widen, with_zero_point
from ethos_cp.lower.machinery.products import sum_products
from ethos_cp.lower.machinery.regions import Region
from ethos_cp.lower.machinery.rescaling import clamp_of, input_view, output_view, rescale_32
from ethos_cp.lower.machinery.rule import (
    FUSED_ACTIVATION,
    Limit,
    Rule,
    meaning,
    one_of,
    operand,
    optional_operand,
    same,
    values_of,
)
from ethos_cp.lower.machinery.sliding import Axis
from ethos_cp.lower.machinery.unsupported import UnsupportedError
from ethos_cp.lower.machinery.views import Shape, crop, natural_shape, raw, reshape
from ethos_cp.lower.machinery.wide_sums import LARGEST_PART, LOW_BITS, scale_wide
from ethos_cp.lower.rules.convolution import convolve

_MAX_WIDE_TERMS = LARGEST_PART // (32768 * 128)


def _lower_fully_connected(op: Op, build: Builder) -> None:
    source, weights, bias = operand(op, 0), operand(op, 1), optional_operand(op, 2)
    units, depth = weights.shape[0], weights.size // weights.shape[0]
    rows = source.size // depth
    if _is_computed(weights):
        ifm, ofm = input_view(op, build, source, (1, rows, depth)), output_view(op, build, (1, rows, units))
        _multiply(op, build, ifm, weights_view(op, build, (1, units, depth)), ofm, bias)
        return
    height, width = _pixels(source, rows, depth)
    if _is_computed(bias) and height == 1:  # the 32-bit sums can only be a ring of rows
        height, width = rows, 1
    ifm, ofm = input_view(op, build, source, (height, width, depth)), output_view(op, build, (height, width, units))
    values = centred(op).reshape(units, 1, 1, depth)
    if bias and _is_computed(bias):
        require_headroom_for_terms(op, depth)
        sums = build.scratch("sums", "int32", ofm.shape)
        _apply(build, ifm, sums, unscaled_filters(values))
        _finish(op, build, sums, bias, ofm)
    else:
        _apply(build, ifm, ofm, layer_filters(op, source, values, bias))


def _apply(build: Builder, ifm: View, ofm: View, filters: Filters) -> None:
    for start in range(0, ofm.depth, MAX_EXTENT):
        units = slice(start, start + MAX_EXTENT)
        y, x = (Axis(extent, extent, 1) for extent in ifm.shape[:2])
        convolve(build, ifm, crop(ofm, c=units), y, x, filters.with_values(filters.values[units], units))


def _pixels(source: Tensor, rows: int, depth: int) -> tuple[int, int]:
    """Rows of the matrix are pixels. The MAC array is fullest when they form a block, not a line."""
    height, width, natural_depth = natural_shape(source.shape)
    if natural_depth == depth and min(height, width) > 1:
        return height, width
    width = next((width for width in (8, 4, 2) if rows % (2 * width) == 0), rows)
    return rows // width, width


def _lower_batch_matmul(op: Op, build: Builder) -> None:
    left, right, result = operand(op, 0), operand(op, 1), op.outputs[0]
    *batch, rows, units = result.shape
    adjoint_left, adjoint_right = op.options.get("adj_x", False), op.options.get("adj_y", False)
    ifm = with_zero_point(_matrices(build, left, batch, adjoint_left), input_zero_point(op))
    ofm = output_view(op, build)
    found = ifm.width, *(right.shape[-2:] if adjoint_right else right.shape[:-3:-1])
    if found != (rows, units, ifm.depth):
        raise UnsupportedError(f"the matrices must fit, found {left.shape} and {right.shape}: convert the model again")
    if left.dtype == "int16" and not build.limits.multiplies_matrices:
        _multiply_wide(op, build, ifm, ofm)
    elif _is_computed(right) or left.dtype == "int16":
        matrices = with_zero_point(_matrices(build, right, batch, not adjoint_right), input_zero_point(op, 1))
        _multiply(op, build, ifm, matrices, ofm, None)
    else:
        _weigh(op, build, ifm, ofm, centred(op), lambda values: layer_filters(op, left, values, None))


def _weigh(op: Op, build: Builder, ifm: View, ofm: View, right: Array, filters_of: Callable[[Array], Filters]) -> None:
    """By a constant right side, as the operator stores it."""
    result = op.outputs[0]
    *batch, rows, units = result.shape
    values = right if op.options.get("adj_y") else right.swapaxes(-1, -2)
    if values.size == units * ifm.depth:
        height, width = _pixels(result, ofm.height * rows, units)
        ifm, ofm = reshape(ifm, (height, width, ifm.depth)), reshape(ofm, (height, width, units))
        parts = [(slice(None), values)]
    else:
        matrices = np.broadcast_to(values, (*batch, units, ifm.depth)).reshape(-1, units, ifm.depth)
        parts = [(slice(index, index + 1), matrix) for index, matrix in enumerate(matrices)]
    for part, matrix in parts:
        _apply(build, crop(ifm, part), crop(ofm, part), filters_of(matrix.reshape(units, 1, 1, -1)))


def _multiply_wide(op: Op, build: Builder, ifm: View, ofm: View) -> None:
    """Sums of 16-bit products outgrow 32 bits, so the right side's high and low bytes are summed apart."""
    right = operand(op, 1)
    require_headroom_for_terms(op, ifm.depth)
    sums = [build.scratch(name, "int32", ofm.shape) for name in ("high", "low")]
    if right.data is None:
        whole = _matrices(build, right, list(op.outputs[0].shape[:-2]), not op.options.get("adj_y"))
        high = build.map_values(whole, like(build, whole), Scale(1, LOW_BITS))
        factors = OperandScaling(opb=1 << LOW_BITS)
        low = combine(build, Operation.SUB, whole, high, "int16", operand_scaling=factors)
        for part, total in zip((high, low), sums, strict=True):
            sum_products(build, ifm, part, total, Scale())
    else:
        high_bytes, raised = np.divmod(right.data.astype(np.int32) + 128, 1 << LOW_BITS)
        for values, total in zip((high_bytes, raised - 128), sums, strict=True):
            _weigh(op, build, ifm, total, values, unscaled_filters)
    scale_wide(build, sums[0], sums[1], meaning(op, Weighted).rescale.scale, ofm)


def _matrices(build: Builder, tensor: Tensor, batch: list[int], transposed: bool) -> View:
    """One matrix in each row of the view, repeated to fill the batch."""
    whole = build.region(tensor, (1,) * (len(batch) + 2 - len(tensor.shape)) + tensor.shape)
    if transposed:
        whole = whole.permuted((*range(len(batch)), -1, -2))
    whole = whole.broadcast((*batch, *whole.shape[-2:]))
    view = build.scratch("matrices", tensor.dtype, natural_shape(whole.shape), zero_point_of(tensor))
    build.move(whole, Region.dense(view.buffer, view.dtype, whole.shape))
    return view


def _multiply(op: Op, build: Builder, left: View, right: View, ofm: View, bias: Tensor | None) -> None:
    """`ofm[b, m, n]` is the scaled sum over `k` of `left[b, m, k] * right[b, n, k]`."""
    require_headroom_for_terms(op, left.depth)
    rescale = meaning(op, Weighted).rescale
    if bias is None:
        sum_products(
            build, left, right, ofm, rescale.scale, clamp=clamp_of(rescale, ofm.dtype), rounding=rescale.rounding
        )
        return
    sums = build.scratch("sums", "int32", ofm.shape)
    sum_products(build, left, right, sums, scale=Scale())
    _finish(op, build, sums, bias, ofm)


def _finish(op: Op, build: Builder, sums: View, bias: Tensor, ofm: View) -> None:
    offsets = bias_view(build, bias)
    biased = build.add(Operation.ADD, sums, build.scratch("biased", "int32", ofm.shape), ifm2=offsets, scale=Scale())
    rescale_32(build, biased, meaning(op, Weighted).rescale, ofm)


def weights_view(op: Op, build: Builder, shape: Shape) -> View:
    """A layer's weights as a feature map. Both sides of a product must have one type."""
    weights = with_zero_point(build.view(operand(op, 1), shape), input_zero_point(op, 1))
    return widen(build, weights, "int16") if operand(op, 0).dtype == "int16" else weights


def bias_view(build: Builder, bias: Tensor) -> View:
    if bias.data is not None and bias.dtype != "int32":
        return build.constant(bias.data.reshape(-1), "int32")
    return raw(build.view(bias, (1, 1, bias.size)))


def require_headroom_for_terms(op: Op, terms: int) -> None:
    layer = meaning(op, Weighted)
    if layer.reference_wraps:
        require_headroom(terms * reach(operand(op, 0)) * reach(operand(op, 1)) * float(layer.rescale.factors.max()))


def _is_computed(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.data is None


def has_computed_weights(op: Op) -> bool:
    return _is_computed(operand(op, 1)) or _is_computed(optional_operand(op, 2))


def _wide_computed_sums(op: Op) -> str | None:
    source, weights, bias = operand(op, 0), operand(op, 1), optional_operand(op, 2)
    if not has_computed_weights(op) or source.dtype != "int16":
        return None
    if bias and bias.data is None:
        return "a computed bias"
    terms = weights.size // op.outputs[0].shape[-1]
    largest = terms * reach(source) * (128 + abs(input_zero_point(op, 1)))
    largest += int(np.abs(values_of(bias).astype(np.float64)).max()) if bias else 0
    return None if largest <= type_range("int32")[1] else f"up to {largest:.3g}"


def _extra_scales(op: Op) -> int | None:
    count = len(meaning(op, Weighted).rescale.multipliers)
    return count if count > 1 and (has_computed_weights(op) or op.outputs[0].dtype == "uint8") else None


def _wide_zero_point(op: Op) -> int | None:
    wide = (tensor for tensor in (*op.operands, *op.outputs) if tensor.dtype == "int16")
    return next(filter(None, map(zero_point_of, wide)), None)


def _excess_terms(op: Op) -> int | None:
    left = operand(op, 0)
    terms = left.shape[-2 if op.options.get("adj_x") else -1]
    return terms if left.dtype == "int16" and terms > _MAX_WIDE_TERMS else None


def _unfit_weights(op: Op) -> tuple[int, ...] | None:
    shape = operand(op, 1).shape
    return None if len(shape) >= 2 and math.prod(shape[1:-1]) == 1 else shape


WIDE_TERMS = Limit(f"an int16 sum must have at most {_MAX_WIDE_TERMS} terms", _excess_terms, "quantise it to int8")
COMPUTED_SUMS = Limit("with computed weights, int16 sums must fit 32 bits", _wide_computed_sums, "quantise it to int8")

RULES = (
    Rule(
        ("FULLY_CONNECTED",),
        _lower_fully_connected,
        (
            *layer_limits(),
            Limit("the weights must be a matrix", _unfit_weights, "convert the model again"),
            one_of(
                "the weights' format",
                lambda op: op.options.get("weights_format", "DEFAULT"),
                ("DEFAULT",),
                "convert the model without shuffled weights",
            ),
            COMPUTED_SUMS,
            Limit("computed or uint8 weights must have one scale", _extra_scales, "quantise them per tensor"),
            FUSED_ACTIVATION,
        ),
        note="The weights and bias may be computed.",
    ),
    Rule(
        ("BATCH_MATMUL",),
        _lower_batch_matmul,
        (
            same("the types", lambda op: [each.dtype for each in (*op.operands, *op.outputs)], "quantise them alike"),
            Limit("int16 zero points must be 0", _wide_zero_point, "quantise int16 tensors symmetrically"),
            WIDE_TERMS,
        ),
        feature_maps=None,
        types=("int8", "int16"),
        note="Either side may be computed, transposed or broadcast.",
    ),
)
