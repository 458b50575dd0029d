"""Short ways to write the kernels that arithmetic is made of."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from ethos_cp.hw.npu import MAX_EXTENT
from ethos_cp.ir.graph import Array
from ethos_cp.ir.program import Operation, Rounding, Scale, View, Weights, Window
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.regions import Region
from ethos_cp.lower.machinery.views import Shape, raw

Operand = View | int  # a number has the type of the other operand, and no zero point
Destination = View | str  # where a result goes, or the type of a new buffer for it

UNSCALED = Scale()


def place(build: Builder, result: Destination, shape: Shape, zero_point: int = 0) -> View:
    return result if isinstance(result, View) else build.scratch(str(len(build.items)), result, shape, zero_point)


def like(build: Builder, view: View) -> View:
    """A new buffer with the same type, shape and zero point."""
    return place(build, view.dtype, view.shape, view.zero_point)


def combine(
    build: Builder, operation: Operation, a: Operand, b: Operand, result: Destination = "int32", **fields: Any
) -> View:
    """`a operation b`. Either may be the one that is broadcast."""
    swapped = isinstance(a, int) or (isinstance(b, View) and b.shape > a.shape)
    ifm, other = (b, a) if swapped else (a, b)
    assert isinstance(ifm, View)
    if isinstance(other, View):
        fields["ifm2"] = other
    elif ifm.dtype == "int32":
        fields["ifm2"] = build.constant(other, "int32")
    else:
        fields["scalar"] = other
    return build.add(operation, ifm, place(build, result, ifm.shape), swapped=swapped, **{"scale": UNSCALED} | fields)


def multiply_32(build: Builder, a: View, b: Operand, shift: int = 31, result: Destination = "int32") -> View:
    """`a * b / 2**shift`, rounded as TFLite does. With 32 bits the NPU can shift a result, but not multiply it."""
    return combine(build, Operation.MUL, a, b, result, scale=Scale(1, shift))


def multiply_by_whole(build: Builder, values: View, factor: int) -> View:
    """With a shift, as in Vela's streams for TFLite."""
    return multiply_32(build, values, 2 * factor, 1)


def scale_channels(build: Builder, values: View, multipliers: Array, shifts: Array, rounding: Rounding) -> View:
    """Of 32-bit values."""
    if build.limits.preloads_sums:
        weights = channel_scales(multipliers, shifts)
        return build.add(Operation.NO_POOL, values, like(build, values), weights=weights, rounding=rounding)
    # A product has one shift, so each pass takes the channels with that shift and leaves zeros in the others.
    total = None
    for shift in np.unique(shifts).tolist():
        factors = build.constant(multipliers * (shifts == shift), "int32")
        part = combine(build, Operation.MUL, values, factors, scale=Scale(1, shift), rounding=rounding)
        total = combine(build, Operation.ADD, total, part) if total else part
    assert total
    return total


def shift_right(build: Builder, values: View, bits: Operand, result: Destination = "int32") -> View:
    return combine(build, Operation.SHR, values, bits, result, rounding=Rounding.NATURAL)


def leading_zeros(build: Builder, values: View) -> View:
    return build.add(Operation.CLZ, values, like(build, values), scale=UNSCALED)


def widen(build: Builder, values: View, result: Destination = "int32") -> View:
    """To 32 bits, less the zero point."""
    return combine(build, Operation.SUB, values, 0, result)


def as_32(build: Builder, values: View) -> View:
    return values if values.dtype == "int32" else widen(build, values)


def keep_low_bits(build: Builder, values: View, ofm: View) -> None:
    if build.limits.wraps:
        combine(build, Operation.ADD, raw(values), 0, raw(ofm), clip_type="int32")
    else:  # the low bytes come first
        build.move(replace(Region.of(values), dtype=ofm.dtype), ofm)


@contextmanager
def low_bits_in(build: Builder, ofm: View) -> Iterator[View]:
    """A place for 32-bit results, of which `ofm` then gets as many bits as it holds."""
    wide = ofm if ofm.dtype == "int32" else place(build, "int32", ofm.shape)
    yield wide
    if wide is not ofm:
        keep_low_bits(build, wide, ofm)


def convolve(
    build: Builder,
    operation: Operation,
    ifm: View,
    ofm: View,
    weights: Weights,
    window: Window | None = None,
    **fields: Any,
) -> View:
    """A convolution or depthwise kernel without padding."""
    _, height, width, _ = weights.values.shape
    window, wide = window or Window(height, width), ifm.dtype == "int16"
    return build.add(operation, ifm, ofm, weights=weights, window=window, wide_accumulators=wide, **fields)


def uniform_weights(values: Array, scale: Scale = UNSCALED, biases: Array | int = 0) -> Weights:
    """Values as (output, y, x, input), with one scale for every output."""
    columns = (np.full(len(values), column, np.int64) for column in (biases, *scale))
    return Weights(values.astype(np.int16), *columns)


def channel_scales(multipliers: Array, shifts: Array) -> Weights:
    """Of a depthwise kernel that only scales."""
    return Weights(np.ones((len(shifts), 1, 1, 1), np.int16), np.zeros_like(shifts), multipliers, shifts)


def with_zero_point(view: View, zero_point: int) -> View:
    return replace(view, zero_point=zero_point)


def spans(count: int, longest: int = MAX_EXTENT) -> Iterator[slice]:
    """Cuts an axis that is too long for one kernel."""
    return (slice(start, min(start + longest, count)) for start in range(0, count, longest))


def largest_divisor(count: int, limit: int) -> int:
    return next(divisor for divisor in range(min(count, limit), 0, -1) if count % divisor == 0)
