"""Reductions over any axes: MEAN, SUM, REDUCE_MAX, REDUCE_MIN and ARG_MAX."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from ethos_cp.hw.npu import MAX_EXTENT
from ethos_cp.ir.graph import Op
from ethos_cp.ir.operators import Reduction, Rescale
from ethos_cp.ir.program import Operation, Rounding, Scale, View, Window
from ethos_cp.ir.semantics import type_range
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.channels import greatest_channel, in_rows
from ethos_cp.lower.machinery.kernels import (
    UNSCALED,
    combine,
    convolve,
    largest_divisor,
    like,
    place,
    spans,
    uniform_weights,
    with_zero_point,
)
from ethos_cp.lower.machinery.luts import SEGMENT_LENGTH, SEGMENTS, segment_lut
from ethos_cp.lower.machinery.regions import Region
from ethos_cp.lower.machinery.rescaling import output_view, rescale_32
from ethos_cp.lower.machinery.rule import SAME_TYPE, Limit, Rule, between, constant, meaning, operand, same, values_of
from ethos_cp.lower.machinery.views import crop, natural_shape, raw, reshape

_SEARCHES_PER_ROW = 128
_LEAST_SEARCHES = 4
_MOST_POOLED_CHANNELS = 32  # of more, the greatest is found sooner by halves


def _axes(op: Op) -> set[int]:
    return {int(axis) % max(len(op.operands[0].shape), 1) for axis in values_of(operand(op, 1)).flat}


def _count(op: Op) -> int:
    return math.prod(extent for axis, extent in enumerate(op.operands[0].shape) if axis in _axes(op))


def _gathered(op: Op, build: Builder) -> View:
    """The input, with the reduced axes as its width. If they are not neighbours, it is first transposed."""
    source, axes = op.operands[0], _axes(op)
    long_axes = [axis for axis, extent in enumerate(source.shape) if extent > 1]
    inner = list(itertools.takewhile(lambda axis: axis not in axes, reversed(long_axes)))
    depth, count = math.prod(source.shape[axis] for axis in inner), _count(op)
    view = build.view(source, (source.size // (count * depth), count, depth))
    order = sorted(range(len(source.shape)), key=lambda axis: (axis in inner, axis in axes))
    if [axis for axis in order if axis in long_axes] == long_axes:
        return view
    moved, region = like(build, view), build.region(source).permuted(order)
    build.move(region, Region.dense(moved.buffer, moved.dtype, region.shape))
    return moved


def _windows(op: Op, build: Builder) -> Iterator[tuple[View, View]]:
    """Inputs and outputs, such that an output has one row or column wherever its input's are reduced."""
    source, target, axes = op.operands[0], op.outputs[0], _axes(op)
    whole = natural_shape(source.shape)
    height, width, depth = natural_shape(tuple(1 if a in axes else extent for a, extent in enumerate(source.shape)))
    rows_fit = height == whole[0] or (height == 1 and whole[0] <= build.limits.pool_rows)
    if rows_fit and depth == whole[2] > 1 and max(*whole, _count(op)) <= MAX_EXTENT:
        yield build.view(source), build.view(target, (height, width, depth))
        return
    ifm = _gathered(op, build)
    ofm = build.view(target, (ifm.height, 1, ifm.depth))
    for rows, channels in itertools.product(spans(ifm.height), spans(ifm.depth)):
        yield crop(ifm, y=rows, c=channels), crop(ofm, y=rows, c=channels)


def _window(ifm: View, ofm: View) -> Window:
    return Window(ifm.height // ofm.height, ifm.width // ofm.width)


def _lower_sum(op: Op, build: Builder) -> None:
    typed = meaning(op, Reduction)
    rescale, (zero_point,) = typed.rescale, typed.zero_points
    if op.operands[0].dtype == "int32":
        _sum_32(op, build, rescale)
        return
    for stored, results in _windows(op, build):
        ifm, ofm = with_zero_point(stored, zero_point), with_zero_point(results, rescale.zero_point)
        window, keeps_channels = _window(ifm, ofm), ifm.stride_x > ifm.element_bytes
        if ifm.width > build.limits.pool_area:
            rescale_32(build, _long_sum(build, ifm), rescale, ofm)
        elif not keeps_channels:
            _sum_channels(build, *_along_depth(op, ifm, ofm), rescale)
        elif not (build.conservative and (ifm.zero_point or ofm.zero_point)):
            build.add(Operation.AVERAGE_POOL, ifm, ofm, window=window, scale=rescale.scale, rounding=rescale.rounding)
        elif window.height <= build.limits.kernel_rows and window.height * window.width <= build.limits.kernel_area:
            ones = uniform_weights(np.ones((ifm.depth, window.height, window.width, 1)), rescale.scale)
            convolve(build, Operation.DEPTHWISE, ifm, ofm, ones, rounding=rescale.rounding)
        else:
            whole = with_zero_point(_gathered(op, build), zero_point)
            rescale_32(build, _long_sum(build, whole), rescale, output_view(op, build, (whole.height, 1, whole.depth)))
            return


def _sum_32(op: Op, build: Builder, rescale: Rescale) -> None:
    """Only reduce-sum reads 32 bits, and only along the channels."""
    source, axes = op.operands[0], _axes(op)
    region = build.region(source).permuted(sorted(range(len(source.shape)), key=lambda axis: axis in axes))
    moved = build.scratch("channels", source.dtype, (1, op.outputs[0].size, _count(op)))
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


def _along_depth(op: Op, ifm: View, ofm: View) -> tuple[View, View]:
    """For a reduction of the last axes: those become the depth, and the input keeps its own rows if it can."""
    height, width, depth = natural_shape(op.operands[0].shape)
    if (height * width, depth) != (ifm.height, ifm.width):
        height, width = ifm.height, 1
    return reshape(ifm, (height, width, ifm.width)), reshape(ofm, (height, width, ofm.depth))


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


def _greatest(build: Builder, ifm: View, ofm: View) -> View:
    return build.add(Operation.MAX_POOL, raw(ifm), raw(ofm), window=_window(ifm, ofm))


def _lower_extreme(op: Op, build: Builder) -> None:
    pivot = sum(type_range(op.outputs[0].dtype))  # taking values from it reverses their order
    for ifm, ofm in _windows(op, build):
        if op.kind == "REDUCE_MAX":
            _greatest(build, ifm, ofm)
        else:
            reversed_values = combine(build, Operation.SUB, pivot, raw(ifm), ifm.dtype)
            combine(build, Operation.SUB, pivot, _greatest(build, reversed_values, like(build, ofm)), raw(ofm))


def lower_by_pool(op: Op, build: Builder) -> None:
    """On an NPU whose pools also find the least value, and read 32 bits. A bool is 0 or 1."""
    operation = Operation.MAX_POOL if op.kind in ("REDUCE_MAX", "REDUCE_ANY") else Operation.MIN_POOL
    for ifm, ofm in _windows(op, build):
        if ifm.shape == ofm.shape:
            build.move(ifm, ofm)
        else:
            build.add(operation, raw(ifm), raw(ofm), window=_window(ifm, ofm))


def lower_arg_max_by_pool(op: Op, build: Builder) -> None:
    """The NPU searches along columns, so a search of the last axis is first transposed if that fills its lanes."""
    source = raw(_gathered(op, build))
    depth = largest_divisor(source.height, _SEARCHES_PER_ROW)
    if source.depth == 1 and depth >= _LEAST_SEARCHES and not build.takes("apart"):
        turned = place(build, source.dtype, (source.height // depth, source.width, depth))
        build.move(Region.of(reshape(source, (turned.height, depth, source.width))).permuted((0, 2, 1)), turned)
        source = turned
    target = build.view(op.outputs[0], (source.height, 1, source.depth))
    for rows, channels in itertools.product(spans(source.height), spans(source.depth)):
        ifm, ofm = crop(source, y=rows, c=channels), raw(crop(target, y=rows, c=channels))
        build.add(Operation.ARG_MAX, ifm, ofm, window=Window(1, ifm.width), scale=Scale(1, 16), rounding=Rounding.FLOOR)


def _lower_arg_max(op: Op, build: Builder) -> None:
    source, target = raw(_gathered(op, build)), op.outputs[0]
    words = 2 if target.dtype == "int64" else 1  # the second of which is zero
    indices = View.dense(build.buffers.of(target), "int32", (source.height, source.depth, words))
    if source.depth == 1 and source.width <= SEGMENT_LENGTH and source.element_bytes == 1:
        search, pieces = _first_greatest_by_key, in_rows(build, *_along_depth(op, source, indices))
    else:
        search, pieces = _first_greatest, ((crop(source, y), crop(indices, y)) for y in spans(source.height))
    for ifm, ofm in pieces:
        negated = reshape(search(build, ifm), (ofm.height, ofm.width, 1))
        for word, factor in enumerate((-1, 0)[:words]):
            combine(build, Operation.MUL, negated, factor, crop(ofm, c=slice(word, word + 1)))


def _first_greatest_by_key(build: Builder, ifm: View) -> View:
    """Minus the channel. It is packed below each value in a 16-bit key, and a table takes it out of the greatest."""
    last = SEGMENT_LENGTH - 1
    weights = uniform_weights(np.full((ifm.depth, 1, 1, 1), SEGMENT_LENGTH), UNSCALED, last - np.arange(ifm.depth))
    keys = convolve(build, Operation.DEPTHWISE, ifm, place(build, "int16", ifm.shape), weights)
    table = segment_lut(np.full(SEGMENTS, -last), np.full(SEGMENTS, SEGMENT_LENGTH))
    positions = ifm.height * ifm.width
    by_pool = 1 < ifm.depth <= _MOST_POOLED_CHANNELS and positions <= MAX_EXTENT and not build.takes("apart")
    flat = reshape(keys, (1, positions, ifm.depth)) if by_pool else keys
    greatest = reshape(greatest_channel(build, flat), (ifm.height, ifm.width, 1))
    return build.look_up(greatest, like(build, greatest), table)


def _first_greatest(build: Builder, ifm: View) -> View:
    """Minus the column. Any shortfall from the greatest value saturates, and so loses to every column."""
    shape = (ifm.height, 1, ifm.depth)
    greatest = _greatest(build, ifm, place(build, ifm.dtype, shape))
    penalties = combine(build, Operation.SUB, ifm, greatest, "int16", scale=Scale(1 << 15, 0))
    keys = combine(build, Operation.SUB, penalties, build.constant(np.arange(ifm.width)[:, None], "int16"), "int16")
    return _greatest(build, keys, place(build, "int16", shape))


def _excess_terms(op: Op) -> int | None:
    return _count(op) if _count(op) << 8 * np.dtype(op.operands[0].dtype).itemsize > 1 << 32 else None


def _at_most(count: int) -> Limit:
    return between("the number of values reduced to one", _count, 1, count, "reduce one axis at a time")


_MOST_COMPARED = 65536  # the largest pool window of any Ethos-U
_AXES = constant("the axes", 1)
_ONE_INDEX_EACH = same(
    "the numbers of searches and outputs",
    lambda op: (op.operands[0].size // _count(op), op.outputs[0].size),
    "convert the model again",
)

RULES = (
    Rule(
        ("MEAN", "SUM"),
        _lower_sum,
        (
            SAME_TYPE,
            _AXES,
            Limit(
                "a sum must have at most 16777216 terms, or 65536 in int16", _excess_terms, "reduce one axis at a time"
            ),
        ),
    ),
    Rule(("REDUCE_MAX", "REDUCE_MIN"), _lower_extreme, (SAME_TYPE, _AXES, _at_most(_MOST_COMPARED)), quantised=False),
    Rule(
        ("ARG_MAX",),
        _lower_arg_max,
        (_AXES, _at_most(1 << 15), _ONE_INDEX_EACH),
        output_types=("int32", "int64"),
        quantised=False,
    ),
)
