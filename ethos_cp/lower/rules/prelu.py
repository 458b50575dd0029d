"""PRELU and LEAKY_RELU: one scale for positive inputs, and a slope and another scale for negative ones."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ethos_cp.ir.graph import Array, Op, Tensor
from ethos_cp.ir.program import Operation, Rounding, Scale, View, Window
from ethos_cp.ir.semantics import type_range, zero_point_of
from ethos_cp.lower.machinery.broadcast import BROADCASTS, aligned
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.filters import Filters
from ethos_cp.lower.machinery.functions import rescaling
from ethos_cp.lower.machinery.kernels import Operand, combine, like, place, with_zero_point
from ethos_cp.lower.machinery.luts import centred_values, clamp, stored_as, stored_values, tabulate
from ethos_cp.lower.machinery.rule import SAME_TYPE, Rule, one_of, same, values_of
from ethos_cp.lower.machinery.scaling import apply_scale, scale_of
from ethos_cp.lower.machinery.two_slopes import two_slope_weights
from ethos_cp.lower.machinery.unsupported import UnsupportedError
from ethos_cp.lower.machinery.views import crop, natural_shape, raw
from ethos_cp.lower.rules.binary import sole_value
from ethos_cp.lower.rules.unary import rescale

_LEAST_PIXELS = 64  # for which a depthwise layer's weights are worth fetching


@dataclass(frozen=True)
class _Branches:
    """Both branches at every input value, so that a short cut can be tried against the reference."""

    source: Tensor
    target: Tensor
    scale: Scale
    slope_scale: Scale
    slopes: Array  # less their zero point

    @cached_property
    def plain(self) -> Array:
        return stored_as(self.target, apply_scale(centred_values(self.source), self.scale))

    @cached_property
    def sloped(self) -> Array:
        """A row for each slope."""
        products = self.slopes[:, None] * centred_values(self.source)
        return stored_as(self.target, apply_scale(products, self.slope_scale))

    @cached_property
    def wanted(self) -> Array:
        return np.where(centred_values(self.source) >= 0, self.plain, self.sloped)

    @property
    def keeps_positives(self) -> bool:
        return np.array_equal(self.plain, stored_values(self.source.dtype))

    @property
    def selector(self) -> Operation | None:
        """The operation that always picks the right branch: MAX if no slope is over 1, MIN if none is under."""
        picks = {Operation.MAX: np.maximum(self.plain, self.sloped), Operation.MIN: np.minimum(self.plain, self.sloped)}
        return next((operation for operation, picked in picks.items() if np.array_equal(picked, self.wanted)), None)


def _write(build: Builder, branches: _Branches, ifm: View, slope: Operand, ofm: View) -> None:
    """Takes the first of these that is exact: they need one to four passes over the data."""
    low, high = type_range(ofm.dtype)

    def sloped(values: View, bounds: tuple[int, int] | None = None) -> View:
        return combine(build, Operation.MUL, values, slope, like(build, ofm), scale=branches.slope_scale, clamp=bounds)

    if isinstance(slope, int) and ifm.element_bytes == 1:
        tabulate(build, ifm, ofm, branches.wanted[0])
    elif slope == 1 and branches.keeps_positives:
        build.add(Operation.LEAKY_RELU, ifm, ofm, scale=branches.slope_scale)
    elif selector := branches.selector:
        products = sloped(ifm)
        plain = ifm if branches.keeps_positives else rescale(build, ifm, like(build, ofm), branches.scale)
        combine(build, selector, raw(plain), raw(products), raw(ofm))
    else:
        if branches.slopes.min() >= 0:
            negatives = sloped(ifm, (low, ofm.zero_point))
        else:
            negatives = sloped(clamp(build, ifm, like(build, ifm), low, ifm.zero_point))
        positives = rescale(build, ifm, like(build, ofm), branches.scale, (ofm.zero_point, high))
        combine(build, Operation.ADD, positives, negatives, ofm)


def _write_uniform(op: Op, build: Builder, scale: Scale, slope: int, slope_scale: Scale) -> None:
    branches = _Branches(op.operands[0], op.outputs[0], scale, slope_scale, np.array([slope]))
    for ifm, ofm in aligned(build, branches.source, branches.target):
        _write(build, branches, ifm, slope, ofm)


def _lower_leaky_relu(op: Op, build: Builder) -> None:
    alpha = op.options.get("alpha", 0.0)
    if alpha < 0:
        _write_uniform(op, build, rescaling(op), -1, _negating_first(op, rescaling(op, -alpha)))
    else:
        _write_uniform(op, build, rescaling(op), 1, rescaling(op, alpha))


def _negating_first(op: Op, scale: Scale) -> Scale:
    """The reference scales and then negates, which sends halves the other way. A multiplier one less does so too."""
    negatives = np.minimum(centred_values(op.operands[0]), 0)
    wanted = stored_as(op.outputs[0], -apply_scale(negatives, scale))
    for candidate in (scale, Scale(scale.multiplier - 1, scale.shift)):
        if np.array_equal(stored_as(op.outputs[0], apply_scale(-negatives, candidate)), wanted):
            return candidate
    raise UnsupportedError("a multiplier must round as the negative alpha does, found none: use a PRELU")


def _lower_prelu(op: Op, build: Builder) -> None:
    (source, alpha), target = op.operands, op.outputs[0]
    scale, slope_scale = rescaling(op), rescaling(op, scale_of(alpha))
    if (value := sole_value(alpha)) is not None:
        _write_uniform(op, build, scale, value - zero_point_of(alpha), slope_scale)
        return
    # Both branches are monotonic in the slope, so what is exact at its extremes is exact between them.
    extremes = type_range(alpha.dtype) if alpha.data is None else (alpha.data.min(), alpha.data.max())
    branches = _Branches(source, target, scale, slope_scale, np.array(extremes, np.int64) - zero_point_of(alpha))
    is_slow = not (branches.selector and branches.keeps_positives)
    if is_slow and _suits_depthwise(op, build) and build.takes("two-pass") and _write_two_pass(op, build, branches):
        return
    for ifm, slopes, ofm in aligned(build, source, alpha, target):
        if slopes.element_bytes < ifm.element_bytes:
            slopes = build.map_values(slopes, place(build, ifm.dtype, slopes.shape))
        _write(build, branches, ifm, slopes, ofm)


def _suits_depthwise(op: Op, build: Builder) -> bool:
    source, alpha = op.operands
    height, width, depth = natural_shape(source.shape)
    is_per_channel = alpha.data is not None and alpha.shape[-1:] == (depth,) and alpha.size == depth
    fills_lanes = depth >= build.limits.channel_lanes and height * width >= _LEAST_PIXELS
    return is_per_channel and fills_lanes and source.dtype != "int16" and not build.conservative


def _write_two_pass(op: Op, build: Builder, branches: _Branches) -> bool:
    """Pools, the NPU's fastest kernels, put the two signs in alternate rows. A depthwise layer weighs them."""
    source, target, alpha = branches.source, branches.target, op.operands[1]
    slopes, channels = np.unique(values_of(alpha).reshape(-1).astype(np.int64), return_inverse=True)
    slopes -= zero_point_of(alpha)
    ifm, ofm, (low, high) = build.view(source), build.view(target), type_range(source.dtype)
    inputs, wanted = centred_values(source), replace(branches, slopes=slopes).wanted - ofm.zero_point
    bounds, ratios = (low - ofm.zero_point, high - ofm.zero_point), slopes * scale_of(alpha)
    found = two_slope_weights(inputs, wanted, bounds, ratios)
    if rescales := not found:
        # That pool is slower, but positives that are finished already leave far more room in the weights.
        finished = np.where(inputs >= 0, wanted[0], inputs)
        found = two_slope_weights(finished, wanted, bounds, ratios * scale_of(source) / scale_of(target))
    if not found:
        return False
    signs = build.scratch("signs", ifm.dtype, (2 * ifm.height, ifm.width, ifm.depth))
    positives, negatives = (crop(signs, y=slice(row, None, 2)) for row in (0, 1))
    if rescales:
        build.map_values(ifm, with_zero_point(positives, ofm.zero_point), branches.scale, (ofm.zero_point, high))
    else:
        build.add(Operation.MAX_POOL, raw(ifm), positives, clamp=(ifm.zero_point, high))
    build.add(Operation.MAX_POOL, raw(ifm), negatives, clamp=(low, ifm.zero_point))
    zero_points = np.array([(ofm if rescales else ifm).zero_point, ifm.zero_point])
    centred = replace(found, biases=found.biases - found.values[:, :, 0, 0] @ zero_points)
    filters = Filters(centred, Rounding.NATURAL).with_values(found.values[channels], channels)
    filters.apply(build, signs, ofm, Window(height=2, stride_y=2), Operation.DEPTHWISE)
    return True


_SAME_SIZE = same("input and output sizes", lambda op: (op.operands[0].size, op.outputs[0].size), "tile the input")
_BYTE_SLOPES = one_of(
    "the slopes' type",
    lambda op: op.operands[1].dtype,
    ("int8", "uint8"),
    "quantise them to int8, as the reference kernels read no wider ones",
)

RULES = (
    Rule(("LEAKY_RELU",), _lower_leaky_relu, (SAME_TYPE,)),
    Rule(("PRELU",), _lower_prelu, (SAME_TYPE, _BYTE_SLOPES, BROADCASTS, _SAME_SIZE), (0, 1)),
)
