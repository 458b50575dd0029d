"""Finds the two weights, the bias and the scale with which one depthwise channel equals a PReLU at every input."""

import numpy as np

from ethos_cp.ir.graph import Array
from ethos_cp.ir.program import Weights
from ethos_cp.lower.machinery.scaling import quantise_multipliers

_LARGEST_WEIGHT = 255
# How many pairs of weights are tried with how large a bias. Most slopes need only the first.
_ROUNDS = ((2, 0), (8, 3), (24, 12))


def two_slope_weights(inputs: Array, wanted: Array, bounds: tuple[int, int], ratios: Array) -> Weights | None:
    """A channel for each row of `wanted`, which holds its results for `inputs`, clamped to `bounds`.

    The first tap takes the positive inputs and the second the negative ones, whose slope is `ratios` times as steep.
    It is for natural rounding. None if any channel has no exact form.
    """
    found = []
    for results, ratio in zip(wanted, ratios, strict=True):
        tries = (_search(inputs, results, bounds, ratio, *limits) for limits in _ROUNDS)
        if not (channel := next(filter(None, tries), None)):
            return None
        found.append(channel)
    table = np.array(found, np.int64)
    return Weights(table[:, :2].reshape(-1, 2, 1, 1).astype(np.int16), *table[:, 2:].T)


def _search(
    inputs: Array, results: Array, bounds: tuple[int, int], ratio: float, pairs: int, largest_bias: int
) -> tuple[int, ...] | None:
    above = np.arange(1, int(_LARGEST_WEIGHT / max(abs(ratio), 1)) + 1)
    if not above.size:
        return None
    below = np.rint(above * ratio).astype(np.int64)
    closest = np.argsort(np.abs(below / above - ratio).round(12), kind="stable")[:pairs]
    above, below, biases = above[closest], below[closest], np.arange(-largest_bias, largest_bias + 1)
    sums = np.where(inputs >= 0, above[:, None], below[:, None])[:, None] * inputs + biases[:, None]
    # Each input bounds the scale on both sides, except where the clamp hides the result.
    floors = np.where(results > bounds[0], results - 0.5, -np.inf) / sums
    ceilings = np.where(results < bounds[1], results + 0.5, np.inf) / sums
    least = np.where(sums > 0, floors, ceilings).max(-1, where=sums != 0, initial=0)
    most = np.where(sums > 0, ceilings, floors).min(-1, where=sums != 0, initial=256)
    if not (least < most).any():
        return None
    pair, bias = np.unravel_index(np.argmax(most - least), least.shape)
    multiplier, shift = map(int, quantise_multipliers((least[pair, bias] + most[pair, bias]) / 2))
    reached = np.clip((sums[pair, bias] * multiplier + (1 << shift - 1)) >> shift, *bounds)
    return (above[pair], below[pair], biases[bias], multiplier, shift) if np.array_equal(reached, results) else None
