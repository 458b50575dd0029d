"""Reductions over any axes: MEAN, SUM, REDUCE_MAX and REDUCE_MIN."""

import itertools
from collections.abc import Iterator

import numpy as np

from ethos_cp.hw.npu import MAX_EXTENT
from ethos_cp.ir.graph import Op
from ethos_cp.ir.operators import Reduction, Rescale
from ethos_cp.ir.program import Operation, View
from ethos_cp.ir.semantics import type_range
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.channels import in_rows
from ethos_cp.lower.machinery.kernels import (
    combine,
    convolve,
    largest_divisor,
    like,
    place,
    spans,
    uniform_weights,
    with_zero_point,
)
from ethos_cp.lower.machinery.reductions import (
    CONSTANT_AXES,
    along_depth,
    at_most,
    gathered,
    greatest_of,
    reduced_axes,
    reduced_count,
    reducing_window,
)
from ethos_cp.lower.machinery.regions import Region
from ethos_cp.lower.machinery.rescaling import output_view, rescale_32
from ethos_cp.lower.machinery.rule import SAME_TYPE, Limit, Rule, meaning
from ethos_cp.lower.machinery.views import crop, natural_shape, raw, reshape


def _windows(op: Op, build: Builder) -> Iterator[tuple[View, View]]:
    """Inputs and outputs, such that an output has one row or column wherever its input's are reduced."""
    source, target, axes = op.operands[0], op.outputs[0], reduced_axes(op)
    whole = natural_shape(source.shape)
    height, width, depth = natural_shape(tuple(1 if a in axes else extent for a, extent in enumerate(source.shape)))
    rows_fit = height == whole[0] or (height == 1 and whole[0] <= build.limits.pool_rows)
    if rows_fit and depth == whole[2] > 1 and max(*whole, reduced_count(op)) <= MAX_EXTENT:
        yield build.view(source), build.view(target, (height, width, depth))
        return
    ifm = gathered(op, build)
    ofm = build.view(target, (ifm.height, 1, ifm.depth))
    for rows, channels in itertools.product(spans(ifm.height), spans(ifm.depth)):
        yield crop(ifm, y=rows, c=channels), crop(ofm, y=rows, c=channels)


def _lower_sum(op: Op, build: Builder) -> None:
    typed = meaning(op, Reduction)
    rescale, (zero_point,) = typed.rescale, typed.zero_points
    if op.operands[0].dtype == "int32":
        _sum_32(op, build, rescale)
        return
    for stored, results in _windows(op, build):
        ifm, ofm = with_zero_point(stored, zero_point), with_zero_point(results, rescale.zero_point)
        window, keeps_channels = reducing_window(ifm, ofm), ifm.stride_x > ifm.element_bytes
        if ifm.width > build.limits.pool_area:
            rescale_32(build, _long_sum(build, ifm), rescale, ofm)
        elif not keeps_channels:
            _sum_channels(build, *along_depth(op, ifm, ofm), rescale)
        elif not (build.conservative and (ifm.zero_point or ofm.zero_point)):
            build.add(Operation.AVERAGE_POOL, ifm, ofm, window=window, scale=rescale.scale, rounding=rescale.rounding)
        elif window.height <= build.limits.kernel_rows and window.height * window.width <= build.limits.kernel_area:
            ones = uniform_weights(np.ones((ifm.depth, window.height, window.width, 1)), rescale.scale)
            convolve(build, Operation.DEPTHWISE, ifm, ofm, ones, rounding=rescale.rounding)
        else:
            whole = with_zero_point(gathered(op, build), zero_point)
            rescale_32(build, _long_sum(build, whole), rescale, output_view(op, build, (whole.height, 1, whole.depth)))
            return


def _sum_32(op: Op, build: Builder, rescale: Rescale) -> None:
    """Only reduce-sum reads 32 bits, and only along the channels."""
    source, axes = op.operands[0], reduced_axes(op)
    region = build.region(source).permuted(sorted(range(len(source.shape)), key=lambda axis: axis in axes))
    moved = build.scratch("channels", source.dtype, (1, op.outputs[0].size, reduced_count(op)))
    build.move(region, Region.dense(moved.buffer, moved.dtype, region.shape))
    for rows, sums in in_rows(build, moved, output_view(op, build, (1, moved.width, 1))):
        build.add(Operation.REDUCE_SUM, rows, sums, scale=rescale.scale, rounding=rescale.rounding)


def _sum_channels(build: Builder, ifm: View, ofm: View, rescale: Rescale) -> None:
    weights = uniform_weights(np.ones((1, 1, 1, ifm.depth)), rescale.scale)
    arithmetic = {"scale": rescale.scale, "rounding": rescale.rounding, "wide_accumulators": ifm.dtype == "int16"}
    for rows, sums in in_rows(build, ifm, ofm):
        if ifm.zero_point or build.conservative:  # reduce-sum is not known to take a zero point off
            convolve(build, Operation.CONV, rows, sums, weights, rounding=rescale.rounding)
        else:
            build.add(Operation.REDUCE_SUM, rows, sums, **arithmetic)


def _long_sum(build: Builder, ifm: View) -> View:
    """Sums runs of columns to 32 bits, and then adds those by halves, as only elementwise kernels can read them."""
    run = largest_divisor(ifm.width, build.limits.kernel_area)
    count = ifm.width // run
    sums = place(build, "int32", (ifm.height * count, 1, ifm.depth))
    weights = uniform_weights(np.ones((ifm.depth, 1, run, 1)))
    convolve(build, Operation.DEPTHWISE, reshape(ifm, (sums.height, run, ifm.depth)), sums, weights)
    sums, odd_ones = reshape(sums, (ifm.height, count, ifm.depth)), []
    while half := sums.width // 2:
        odd_ones += [crop(sums, x=slice(-1, None))] * (sums.width % 2)
        sums = combine(build, Operation.ADD, crop(sums, x=slice(half)), crop(sums, x=slice(half, 2 * half)))
    for odd_one in odd_ones:
        sums = combine(build, Operation.ADD, sums, odd_one)
    return sums


def _lower_extreme(op: Op, build: Builder) -> None:
    pivot = sum(type_range(op.outputs[0].dtype))  # taking values from it reverses their order
    for ifm, ofm in _windows(op, build):
        if op.kind == "REDUCE_MAX":
            greatest_of(build, ifm, ofm)
        else:
            reversed_values = combine(build, Operation.SUB, pivot, raw(ifm), ifm.dtype)
            combine(build, Operation.SUB, pivot, greatest_of(build, reversed_values, like(build, ofm)), raw(ofm))


def lower_by_pool(op: Op, build: Builder) -> None:
    """On an NPU whose pools also find the least value, and read 32 bits. A bool is 0 or 1."""
    operation = Operation.MAX_POOL if op.kind in ("REDUCE_MAX", "REDUCE_ANY") else Operation.MIN_POOL
    for ifm, ofm in _windows(op, build):
        if ifm.shape == ofm.shape:
            build.move(ifm, ofm)
        else:
            build.add(operation, raw(ifm), raw(ofm), window=reducing_window(ifm, ofm))


def _excess_terms(op: Op) -> int | None:
    count = reduced_count(op)
    return count if count << 8 * np.dtype(op.operands[0].dtype).itemsize > 1 << 32 else None


_MOST_COMPARED = 65536  # the largest pool window of any Ethos-U

RULES = (
    Rule(
        ("MEAN", "SUM"),
        _lower_sum,
        (
            SAME_TYPE,
            CONSTANT_AXES,
            Limit(
                "a sum must have at most 16777216 terms, or 65536 in int16", _excess_terms, "reduce one axis at a time"
            ),
        ),
    ),
    Rule(
        ("REDUCE_MAX", "REDUCE_MIN"),
        _lower_extreme,
        (SAME_TYPE, CONSTANT_AXES, at_most(_MOST_COMPARED)),
        quantised=False,
    ),
)
