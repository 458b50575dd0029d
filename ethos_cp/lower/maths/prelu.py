"""PRELU and LEAKY_RELU: one scale for positive inputs, and a slope and another scale for negative ones."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ethos_cp.ir.graph import Array, Op, Tensor
from ethos_cp.ir.program import Operation, Scale, View
from ethos_cp.lower.builder import Builder
from ethos_cp.lower.maths.binary import sole_value
from ethos_cp.lower.maths.broadcast import BROADCASTS, aligned
from ethos_cp.lower.maths.functions import float32_ratio
from ethos_cp.lower.maths.kernels import Operand, combine, like, place, with_zero_point
from ethos_cp.lower.maths.tables import byte_table, centred_values, clamp, stored_as, stored_values, tabulate
from ethos_cp.lower.maths.unary import rescale
from ethos_cp.lower.rules import SAME_TYPE, Rule, same
from ethos_cp.lower.scaling import apply_scale, quantise_multiplier, scale_of, type_range, zero_point_of
from ethos_cp.lower.views import raw


@dataclass(frozen=True)
class _Branches:
    """Both branches at every input value, so that a short cut can be tried against the reference."""

    source: Tensor
    target: Tensor
    scale: Scale
    slope_scale: Scale
    slopes: Array  # those that can occur, less their zero point

    @cached_property
    def inputs(self) -> Array:
        return centred_values(self.source)

    @cached_property
    def plain(self) -> Array:
        return stored_as(self.target, apply_scale(self.inputs, self.scale))

    @cached_property
    def products(self) -> Array:
        """A row for each slope, with no zero point or clamp."""
        return apply_scale(self.slopes[:, None] * self.inputs, self.slope_scale)

    @cached_property
    def wanted(self) -> Array:
        return np.where(self.inputs >= 0, self.plain, stored_as(self.target, self.products))

    @property
    def keeps_positives(self) -> bool:
        return np.array_equal(self.plain, stored_values(self.source.dtype))

    @property
    def selector(self) -> Operation | None:
        """The operation that always picks the right branch: MAX if no slope is over 1, MIN if none is under."""
        sloped = stored_as(self.target, self.products)
        choices = {Operation.MAX: np.maximum, Operation.MIN: np.minimum}
        return next((key for key, pick in choices.items() if (pick(self.plain, sloped) == self.wanted).all()), None)

    @property
    def decoder(self) -> Array | None:
        """For gentle slopes, the greater of input and product tells which is meant, so one table can finish both."""
        entries = np.where(self.inputs >= 0, self.plain, stored_as(self.target, self.inputs))
        codes = np.maximum(self.inputs, np.minimum(self.products, 0))
        return entries if np.array_equal(entries[codes - self.inputs[0]], self.wanted) else None


def _write(build: Builder, branches: _Branches, ifm: View, slope: Operand, ofm: View) -> None:
    """Takes the first of these that is exact: they need one to four passes over the data."""
    low, high = type_range(ofm.dtype)
    is_byte = ifm.element_bytes == 1

    def sloped(values: View, result: View, bounds: tuple[int, int] | None = None) -> View:
        return raw(combine(build, Operation.MUL, values, slope, result, scale=branches.slope_scale, clamp=bounds))

    if isinstance(slope, int) and is_byte:
        tabulate(build, ifm, ofm, branches.wanted[0])
    elif slope == 1 and branches.keeps_positives:
        build.add(Operation.LEAKY_RELU, ifm, ofm, scale=branches.slope_scale)
    elif is_byte and not branches.keeps_positives and (decoder := branches.decoder) is not None:
        products = sloped(ifm, like(build, ifm), (low, ifm.zero_point))
        combine(build, Operation.MAX, raw(ifm), products, raw(ofm), activation=byte_table(decoder))
    elif selector := branches.selector:
        products = sloped(ifm, like(build, ofm))
        plain = ifm if branches.keeps_positives else rescale(build, ifm, like(build, ofm), branches.scale)
        combine(build, selector, raw(plain), products, raw(ofm))
    else:
        products = sloped(clamp(build, ifm, like(build, ifm), low, ifm.zero_point), like(build, ofm))
        if is_byte:  # MAX is twice as fast as ADD
            positives = tabulate(build, ifm, like(build, ofm), np.where(branches.inputs >= 0, branches.plain, low))
            combine(build, Operation.MAX, raw(positives), products, raw(ofm))
        else:
            positives = rescale(build, ifm, like(build, ofm), branches.scale, (ofm.zero_point, high))
            combine(build, Operation.ADD, positives, with_zero_point(products, ofm.zero_point), ofm)


def _write_uniform(op: Op, build: Builder, scale: Scale, slope: int, slope_scale: Scale) -> None:
    branches = _Branches(op.operands[0], op.outputs[0], scale, slope_scale, np.array([slope]))
    for ifm, ofm in aligned(build, branches.source, branches.target):
        _write(build, branches, ifm, slope, ofm)


def _lower_leaky_relu(op: Op, build: Builder) -> None:
    alpha = op.options.get("alpha", 0.0)
    scale, slope_scale = (quantise_multiplier(float32_ratio(op, factor)) for factor in (1, abs(alpha)))
    _write_uniform(op, build, scale, -1 if alpha < 0 else 1, slope_scale)


def _lower_prelu(op: Op, build: Builder) -> None:
    (source, alpha), target = op.operands, op.outputs[0]
    scale, slope_scale = (quantise_multiplier(scale_of(source) * f / scale_of(target)) for f in (1, scale_of(alpha)))
    if (value := sole_value(alpha)) is not None:
        _write_uniform(op, build, scale, value - zero_point_of(alpha), slope_scale)
        return
    # Both branches are monotonic in the slope, so what is exact at its extremes is exact between them.
    extremes = type_range(alpha.dtype) if alpha.data is None else (alpha.data.min(), alpha.data.max())
    branches = _Branches(source, target, scale, slope_scale, np.array(extremes, np.int64) - zero_point_of(alpha))
    for ifm, slopes, ofm in aligned(build, source, alpha, target):
        if slopes.element_bytes < ifm.element_bytes:
            slopes = build.map_values(slopes, place(build, ifm.dtype, slopes.shape))
        _write(build, branches, ifm, slopes, ofm)


_SAME_SIZE = same("input and output sizes", lambda op: (op.operands[0].size, op.outputs[0].size), "tile the input")

RULES = (
    Rule(("LEAKY_RELU",), _lower_leaky_relu, (SAME_TYPE,)),
    Rule(("PRELU",), _lower_prelu, (SAME_TYPE, BROADCASTS, _SAME_SIZE), (0, 1)),
)
