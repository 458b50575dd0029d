"""A PAD that adds channels costs a copy and a fill. Its consumer can often do without it."""

import numpy as np

from ethos_cp.ir.graph import Array, Op, Tensor
from ethos_cp.ir.operators import input_zero_point
from ethos_cp.ir.semantics import zero_point_of
from ethos_cp.simplify.driver import Replacement, Rewrite, Rewriter
from ethos_cp.simplify.parts import (
    PADS,
    POOLS,
    RESHAPES,
    holding,
    join_channels,
    reshape,
    rewired,
    same_meaning,
    shaped,
    slice_channels,
    taken,
    values,
    with_depth,
)


def _channel_pad(tensor: Tensor, rewriter: Rewriter) -> tuple[Op, Array] | None:
    """The PAD that makes this tensor, and its amounts, if it adds channels."""
    pad = rewriter.producer(tensor, ("PAD",))
    if not pad or not rewriter.on_npu(pad) or not same_meaning(tensor, pad.operands[0]):
        return None
    amounts = values(pad.operands[1]).reshape(-1, 2)
    return (pad, amounts) if amounts[-1:].any() else None


def _drop_weights(op: Op, rewriter: Rewriter) -> Replacement | None:
    """Padding is a real zero, so the weights that read it add nothing."""
    padded, weights = op.operands[:2]
    found = _channel_pad(padded, rewriter)
    if not found or weights.shape[-1] != padded.shape[-1] or weights.data is None:
        return None
    if input_zero_point(op, 0) != zero_point_of(padded):  # a layer that picks channels reads the stored values
        return None
    pad, amounts = found
    source = pad.operands[0]
    depth = source.shape[-1]
    weights = taken(weights, amounts[-1, 0] + np.arange(depth), -1)
    if not amounts[:-1].any():
        return [rewired(op, {0: source, 1: weights})]
    border = rewired(pad, {1: holding(pad.operands[1], [*amounts[:-1], (0, 0)])}, with_depth(padded, depth))
    return [border, rewired(op, {0: border.outputs[0], 1: weights})]


def _add_in_parts(op: Op, rewriter: Rewriter) -> Replacement | None:
    """The channels that meet padding meet a scalar instead, and the parts join again as views."""
    output = op.outputs[0]
    for side, padded in enumerate(op.operands):
        found, other = _channel_pad(padded, rewriter), op.operands[1 - side]
        if not found or found[1][:-1].any() or not padded.shape == other.shape == output.shape:
            continue
        if other is padded or len(rewriter.graph.consumers(padded)) != 1 or padded in rewriter.graph.outputs:
            continue
        source, (before, after) = found[0].operands[0], found[1][-1].tolist()
        zero = holding(padded, np.full((1,) * len(padded.shape), zero_point_of(padded)))
        ops, parts, first = [], [], 0
        for operand, depth in ((zero, before), (source, source.shape[-1]), (zero, after)):
            if depth:
                ops.append(slice_channels(op, other, first, with_depth(other, depth)))
                parts.append(with_depth(output, depth))
                ops.append(rewired(op, {side: operand, 1 - side: ops[-1].outputs[0]}, parts[-1]))
                first += depth
        return [*ops, join_channels(op, parts, output)]
    return None


def _pad_last(op: Op, rewriter: Rewriter) -> Replacement | None:
    """A window can pad for itself only if no reshape stands between, as one does before a 1-D convolution."""
    reshaping = rewriter.producer(op.operands[0], RESHAPES)
    pad = reshaping and rewriter.producer(reshaping.operands[0], PADS)
    if not pad or not rewriter.on_npu(pad) or not same_meaning(pad.operands[0], pad.outputs[0], op.operands[0]):
        return None
    image, padded = op.operands[0], pad.outputs[0]
    long_axes = [[axis for axis, extent in enumerate(each.shape) if extent > 1] for each in (image, padded)]
    if [image.shape[axis] for axis in long_axes[0]] != [padded.shape[axis] for axis in long_axes[1]]:
        return None
    amounts = np.zeros((len(image.shape), 2), int)
    amounts[long_axes[0]] = values(pad.operands[1]).reshape(-1, 2)[long_axes[1]]
    if amounts[0].any() or amounts[-1].any() or len(rewriter.graph.consumers(padded)) > 1:
        return None
    early = reshape(pad, pad.operands[0], shaped(image, (image.shape - amounts.sum(axis=1)).tolist()))
    late = rewired(pad, {0: early.outputs[0], 1: holding(pad.operands[1], amounts)}, shaped(image, image.shape))
    return [early, late, rewired(op, {0: late.outputs[0]})]


RULES = (
    Rewrite(("CONV_2D", "FULLY_CONNECTED"), _drop_weights),
    Rewrite(("ADD", "SUB"), _add_in_parts),
    Rewrite(("CONV_2D", "DEPTHWISE_CONV_2D", *POOLS), _pad_last),
)
