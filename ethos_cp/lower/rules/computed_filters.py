"""Convolutions whose weights or bias are computed, on an NPU that multiplies matrices."""

from functools import reduce
from itertools import product

from ethos_cp.ir.graph import Op
from ethos_cp.ir.operators import Weighted
from ethos_cp.ir.program import Operation, Scale, View
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.kernels import combine
from ethos_cp.lower.machinery.products import sum_products
from ethos_cp.lower.machinery.rescaling import input_view, output_view, rescale_32
from ethos_cp.lower.machinery.rule import Limit, meaning, operand, optional_operand
from ethos_cp.lower.machinery.sliding import Axis, axes_of, images, with_margins
from ethos_cp.lower.machinery.views import crop, reshape
from ethos_cp.lower.rules.binary import RuleBody
from ethos_cp.lower.rules.matmul import bias_view, has_computed_weights, require_headroom_for_terms, weights_view


def or_computed(by_constants: RuleBody) -> RuleBody:
    def lower(op: Op, build: Builder) -> None:
        (_lower if has_computed_weights(op) else by_constants)(op, build)

    return lower


def _lower(op: Op, build: Builder) -> None:
    layer, weights, bias = meaning(op, Weighted), operand(op, 1), optional_operand(op, 2)
    count, *taps, _ = weights.shape
    is_depthwise, (y, x) = op.kind == "DEPTHWISE_CONV_2D", axes_of(op, layer.sliding, tuple(taps))
    require_headroom_for_terms(op, y.taps * x.taps if is_depthwise else weights.size // count)
    shape = (y.taps, x.taps, weights.shape[3]) if is_depthwise else (1, count, weights.size // count)
    filters = weights_view(op, build, shape)
    for ifm, ofm, image_y in images(input_view(op, build, operand(op, 0)), output_view(op, build), y):
        seen = _seen_by_taps(build, ifm, image_y, x)
        sums = _by_channel(build, seen, filters) if is_depthwise else _by_patch(build, seen, filters)
        if bias:
            sums = combine(build, Operation.ADD, sums, bias_view(build, bias))
        rescale_32(build, sums, layer.rescale, ofm)


def _seen_by_taps(build: Builder, ifm: View, y: Axis, x: Axis) -> list[View]:
    """For each tap, row by row, the input that it sees at each output."""
    if y.is_padded or x.is_padded:
        ifm, y, x = with_margins(build, ifm, y, x, ifm.zero_point)

    def seen(axis: Axis) -> list[slice]:
        starts = (tap * axis.dilation - axis.pad for tap in range(axis.taps))
        return [slice(start, start + (axis.count - 1) * axis.stride + 1, axis.stride) for start in starts]

    return [crop(ifm, rows, columns) for rows, columns in product(seen(y), seen(x))]


def _by_channel(build: Builder, seen: list[View], filters: View) -> View:
    taps = product(range(filters.height), range(filters.width))
    products = (
        combine(build, Operation.MUL, view, crop(filters, slice(row, row + 1), slice(column, column + 1)))
        for view, (row, column) in zip(seen, taps, strict=True)
    )
    return reduce(lambda total, term: combine(build, Operation.ADD, total, term), products)


def _by_patch(build: Builder, seen: list[View], filters: View) -> View:
    """Each window's values are laid side by side, as one row of a matrix."""
    height, width, depth = seen[0].shape
    patches = build.scratch("patches", seen[0].dtype, (height, width, filters.depth), seen[0].zero_point)
    for tap, view in enumerate(seen):
        build.move(view, crop(patches, c=slice(tap * depth, (tap + 1) * depth)))
    sums = build.scratch("sums", "int32", (1, height * width, filters.width))
    sum_products(build, reshape(patches, (1, sums.width, patches.depth)), filters, sums, Scale())
    return reshape(sums, (height, width, filters.width))


def _unfit(op: Op) -> str | None:
    source, weights = operand(op, 0), operand(op, 1)
    return "groups" if has_computed_weights(op) and weights.shape[-1] != source.shape[-1] else None


PLAIN_CHANNELS = Limit(
    "with computed weights, the channels must have neither groups nor a multiplier",
    _unfit,
    "export the model with frozen weights",
)
