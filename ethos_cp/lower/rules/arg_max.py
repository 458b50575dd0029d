"""ARG_MAX, over any axis."""

import itertools

import numpy as np

from ethos_cp.hw.npu import MAX_EXTENT
from ethos_cp.ir.graph import Op
from ethos_cp.ir.program import Operation, Rounding, Scale, View, Window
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
)
from ethos_cp.lower.machinery.luts import SEGMENT_LENGTH, SEGMENTS, segment_lut
from ethos_cp.lower.machinery.reductions import (
    CONSTANT_AXES,
    along_depth,
    at_most,
    gathered,
    greatest_of,
    reduced_count,
)
from ethos_cp.lower.machinery.regions import Region
from ethos_cp.lower.machinery.rule import Rule, same
from ethos_cp.lower.machinery.views import crop, raw, reshape

_SEARCHES_PER_ROW = 128
_LEAST_SEARCHES = 4
_LEAST_VALUES = 256
_MOST_POOLED_CHANNELS = 32  # of more, the greatest is found sooner by halves


def lower_by_pool(op: Op, build: Builder) -> None:
    """The NPU searches along columns, so a search of the last axis is first transposed if that fills its lanes."""
    source = raw(gathered(op, build))
    depth = largest_divisor(source.height, _SEARCHES_PER_ROW)
    is_worth_a_kernel = depth >= _LEAST_SEARCHES and source.height * source.width >= _LEAST_VALUES
    if source.depth == 1 and is_worth_a_kernel and not build.takes("apart"):
        turned = place(build, source.dtype, (source.height // depth, source.width, depth))
        build.move(Region.of(reshape(source, (turned.height, depth, source.width))).permuted((0, 2, 1)), turned)
        source = turned
    target = build.view(op.outputs[0], (source.height, 1, source.depth))
    for rows, channels in itertools.product(spans(source.height), spans(source.depth)):
        ifm, ofm = crop(source, y=rows, c=channels), raw(crop(target, y=rows, c=channels))
        build.add(Operation.ARG_MAX, ifm, ofm, window=Window(1, ifm.width), scale=Scale(1, 16), rounding=Rounding.FLOOR)


def _lower_arg_max(op: Op, build: Builder) -> None:
    source, target = raw(gathered(op, build)), op.outputs[0]
    words = 2 if target.dtype == "int64" else 1  # the second of which is zero
    indices = View.dense(build.buffers.of(target), "int32", (source.height, source.depth, words))
    if source.depth == 1 and source.width <= SEGMENT_LENGTH and source.element_bytes == 1:
        search, pieces = _first_greatest_by_key, in_rows(build, *along_depth(op, source, indices))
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
    greatest = greatest_of(build, ifm, place(build, ifm.dtype, shape))
    penalties = combine(build, Operation.SUB, ifm, greatest, "int16", scale=Scale(1 << 15, 0))
    keys = combine(build, Operation.SUB, penalties, build.constant(np.arange(ifm.width)[:, None], "int16"), "int16")
    return greatest_of(build, keys, place(build, "int16", shape))


_ONE_INDEX_EACH = same(
    "the numbers of searches and outputs",
    lambda op: (op.operands[0].size // reduced_count(op), op.outputs[0].size),
    "convert the model again",
)

RULES = (
    Rule(
        ("ARG_MAX",),
        _lower_arg_max,
        (CONSTANT_AXES, at_most(1 << 15), _ONE_INDEX_EACH),
        output_types=("int32", "int64"),
        quantised=False,
    ),
)
