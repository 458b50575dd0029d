"""FULLY_CONNECTED and BATCH_MATMUL: 1x1 convolutions if the weights are constant, else products and sums."""

import math
from dataclasses import replace

import numpy as np

from ethos_cp.ir.graph import Array, Op, Tensor
from ethos_cp.ir.program import Operation, Scale, View
from ethos_cp.lower.builder import Builder
from ethos_cp.lower.filters import centred, has_wide_bias, layer_filters, layer_limits, output_scales
from ethos_cp.lower.regions import Region
from ethos_cp.lower.rules import (
    FUSED_ACTIVATION,
    Limit,
    Rule,
    UnsupportedError,
    fused_activation,
    one_of,
    operand,
    optional_operand,
)
from ethos_cp.lower.scaling import activation_range, quantise_multiplier, zero_point_of
from ethos_cp.lower.views import crop, natural_shape, reshape

_MAX_LINES = 4096  # each row or column of a product of two computed matrices takes two commands


def _lower_fully_connected(op: Op, build: Builder) -> None:
    source, weights, bias, result = operand(op, 0), operand(op, 1), optional_operand(op, 2), op.outputs[0]
    units, depth = weights.shape[0], weights.size // weights.shape[0]
    rows = source.size // depth
    scales = output_scales(source, weights, result, "float64" if _is_per_channel(weights) else "float32")
    if _is_computed(weights) or _is_computed(bias):
        ifm, ofm = build.view(source, (1, rows, depth)), build.view(result, (1, rows, units))
        _multiply(op, build, ifm, build.view(weights, (1, units, depth)), ofm, float(scales[0]), bias)
        return
    height, width = _pixels(source, rows, depth)
    filters = layer_filters(op, centred(weights).reshape(units, 1, 1, depth), scales, bias, has_wide_bias(bias))
    filters.apply(build, build.view(source, (height, width, depth)), build.view(result, (height, width, units)))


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
    scales = output_scales(left, right, result, "float32")
    ifm, ofm = _matrices(build, left, batch, adjoint_left), build.view(result)
    found = ifm.width, *(right.shape[-2:] if adjoint_right else right.shape[:-3:-1])
    if found != (rows, units, ifm.depth):
        raise UnsupportedError(f"the matrices must fit, found {left.shape} and {right.shape}: convert the model again")
    if _is_computed(right):
        _multiply(op, build, ifm, _matrices(build, right, batch, not adjoint_right), ofm, float(scales[0]), None)
        return
    values: Array = centred(right) if adjoint_right else centred(right).swapaxes(-1, -2)
    if values.size == units * ifm.depth:
        height, width = _pixels(result, ofm.height * rows, units)
        ifm, ofm = reshape(ifm, (height, width, ifm.depth)), reshape(ofm, (height, width, units))
        parts = [(slice(None), values)]
    else:
        matrices = np.broadcast_to(values, (*batch, units, ifm.depth)).reshape(-1, units, ifm.depth)
        parts = [(slice(index, index + 1), matrix) for index, matrix in enumerate(matrices)]
    for part, matrix in parts:
        filters = layer_filters(op, matrix.reshape(units, 1, 1, -1), scales, None, sums_in_64_bits=False)
        filters.apply(build, crop(ifm, part), crop(ofm, part))


def _matrices(build: Builder, tensor: Tensor, batch: list[int], transposed: bool) -> View:
    """One matrix in each row of the view, repeated to fill the batch."""
    whole = build.region(tensor, (1,) * (len(batch) + 2 - len(tensor.shape)) + tensor.shape)
    if transposed:
        whole = whole.permuted((*range(len(batch)), -1, -2))
    whole = whole.broadcast((*batch, *whole.shape[-2:]))
    view = build.scratch("matrices", tensor.dtype, natural_shape(whole.shape), zero_point_of(tensor))
    build.move(whole, Region.dense(view.buffer, view.dtype, whole.shape))
    return view


def _multiply(op: Op, build: Builder, left: View, right: View, ofm: View, real: float, bias: Tensor | None) -> None:
    """`ofm[b, m, n]` is the scaled sum over `k` of `left[b, m, k] * right[b, n, k]`."""
    if left.dtype == "int16":
        raise UnsupportedError("with computed weights the input must have 8 bits, found int16: quantise it to int8")
    scale, clamp = quantise_multiplier(real), activation_range(fused_activation(op), op.outputs[0])
    if bias is None:
        _sum_products(build, left, right, ofm, scale, clamp)
        return
    sums = build.scratch("sums", "int32", ofm.shape)
    _sum_products(build, left, right, sums, Scale(), None)
    offsets = replace(build.view(bias, (1, 1, ofm.depth)), zero_point=0)
    biased = build.add(Operation.ADD, sums, build.scratch("biased", "int32", ofm.shape), ifm2=offsets, scale=Scale())
    multiplier = build.constant(scale.multiplier, "int32")
    build.add(Operation.MUL, biased, ofm, ifm2=multiplier, scale=Scale(1, scale.shift), clamp=clamp)


def _sum_products(
    build: Builder, left: View, right: View, ofm: View, scale: Scale, clamp: tuple[int, int] | None
) -> None:
    """Only one operand of a product can be broadcast, so this goes line by line along the shorter side."""
    by_rows = left.width <= right.width
    lines, whole = (left, right) if by_rows else (right, left)
    if lines.width > _MAX_LINES:
        raise UnsupportedError(f"one side must be at most {_MAX_LINES}, found {lines.width}: split the product")
    for index in range(lines.width):
        line = slice(index, index + 1)
        products = build.scratch(f"products{index}", "int32", whole.shape)
        build.add(Operation.MUL, whole, products, ifm2=crop(lines, x=line), scale=Scale())
        target = crop(ofm, c=line)
        if by_rows:
            target = replace(crop(ofm, x=line), width=ofm.depth, depth=1, stride_x=ofm.element_bytes)
        build.add(Operation.REDUCE_SUM, products, target, scale=scale, clamp=clamp)


def _is_computed(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.data is None


def _is_per_channel(weights: Tensor) -> bool:
    return weights.quantisation is not None and len(weights.quantisation.scales) > 1


def _computed_per_channel(op: Op) -> str | None:
    is_computed = _is_computed(operand(op, 1)) or _is_computed(optional_operand(op, 2))
    return "one for each channel" if is_computed and _is_per_channel(operand(op, 1)) else None


def _unfit_weights(op: Op) -> tuple[int, ...] | None:
    shape = operand(op, 1).shape
    return None if len(shape) >= 2 and math.prod(shape[1:-1]) == 1 else shape


_PER_TENSOR = "quantise the weights per tensor"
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
            Limit("computed weights must have one scale", _computed_per_channel, _PER_TENSOR),
            FUSED_ACTIVATION,
        ),
        note="With an 8-bit input, the weights and bias may be computed.",
    ),
    Rule(
        ("BATCH_MATMUL",),
        _lower_batch_matmul,
        feature_maps=None,
        types=("int8",),
        note="Either side may be computed, transposed or broadcast.",
    ),
)
