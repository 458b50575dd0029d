"""The meaning of the structural operators, with explicit padding, zero points, rescaling and rounding.

A dialect works these out from its format's conventions. Rewrites and rules read them, and so serve every format.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from ethos_cp.ir.graph import Array, Op, Typed
from ethos_cp.ir.program import Rounding, Scale
from ethos_cp.ir.semantics import type_range, zero_point_of

Pair = tuple[int, int]


def scaled(values: Array, multiplier: Array | int, shift: Array | int, rounding: Rounding) -> Array:
    """`values * multiplier / 2**shift`, for values that fit 32 bits. Halves round up, once or twice."""
    values, shifts = np.asarray(values, np.int64), np.asarray(shift, np.int64)
    second = np.where(values >= 0, 1 << 30, -(1 << 30)) * (shifts > 31) if rounding is Rounding.DOUBLE else 0
    return np.asarray((values * multiplier + (1 << shifts >> 1) + second) >> shifts)


@dataclass(frozen=True)
class Rescale:
    """The last steps of an operator: scale, add a zero point, clamp."""

    multipliers: tuple[int, ...]  # one, or one for each channel; so are the shifts
    shifts: tuple[int, ...]
    rounding: Rounding
    zero_point: int
    clamp: Pair

    @staticmethod
    def none(dtype: str, zero_point: int = 0) -> Rescale:
        return Rescale((1,), (0,), Rounding.DOUBLE, zero_point, type_range(dtype))

    @property
    def is_per_channel(self) -> bool:
        return len(self.multipliers) > 1

    @property
    def scale(self) -> Scale:
        assert not self.is_per_channel
        return Scale(self.multipliers[0], self.shifts[0])

    @property
    def factors(self) -> Array:
        return np.asarray(np.ldexp(np.array(self.multipliers, float), -np.array(self.shifts)))

    @property
    def scales_nothing(self) -> bool:
        return not self.is_per_channel and Term(scale=self.scale, rounding=self.rounding).whole_factor == 1

    def of_channels(self, channels: Array) -> Rescale:
        if not self.is_per_channel:
            return self
        multipliers, shifts = (tuple(np.take(each, channels).tolist()) for each in (self.multipliers, self.shifts))
        return replace(self, multipliers=multipliers, shifts=shifts)

    def __call__(self, values: Array) -> Array:
        multipliers, shifts = np.squeeze(self.multipliers), np.squeeze(self.shifts)
        return np.asarray(np.clip(scaled(values, multipliers, shifts, self.rounding) + self.zero_point, *self.clamp))


class Term(NamedTuple):
    """How one operand of a sum is scaled, once its zero point is off."""

    left_shift: int = 0
    scale: Scale = Scale()
    rounding: Rounding = Rounding.DOUBLE

    @property
    def factor(self) -> float:
        return float(self.scale.multiplier * 2.0 ** (self.left_shift - self.scale.shift))

    @property
    def rounds_twice(self) -> bool:
        return self.rounding is Rounding.DOUBLE and self.scale.shift > 31

    @property
    def whole_factor(self) -> int | None:
        """What it multiplies by, if that needs no rounding."""
        is_nudged = self.rounds_twice and self.scale.multiplier
        return int(self.factor) if self.factor.is_integer() and not is_nudged else None

    def __call__(self, centred: Array) -> Array:
        return scaled(np.asarray(centred, np.int64) << self.left_shift, *self.scale, self.rounding)


class Sliding(NamedTuple):
    """Each field is for the rows and then the columns."""

    strides: Pair = (1, 1)
    dilations: Pair = (1, 1)
    padding: tuple[Pair, Pair] = ((0, 0), (0, 0))  # before and after; a negative one crops

    def output_count(self, axis: int, size: int, taps: int) -> int:
        return (size + sum(self.padding[axis]) - (taps - 1) * self.dilations[axis] - 1) // self.strides[axis] + 1


POINTWISE = Sliding()


@dataclass(frozen=True)
class Arithmetic(Typed):
    """Takes a zero point off each of its inputs, computes exactly, and rescales."""

    KINDS: ClassVar[tuple[str, ...]] = ()

    zero_points: tuple[int, ...]
    rescale: Rescale


@dataclass(frozen=True)
class Weighted(Arithmetic):
    """Sums of products, and a bias. The zero points are those of the input and of the weights."""

    KINDS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL")

    sliding: Sliding = POINTWISE  # for TRANSPOSE_CONV, that of the convolution which it is the transpose of
    reference_wraps: bool = False  # so scales that could overflow 32 bits must be refused

    def centred(self, weights: Array) -> Array:
        offset = self.zero_points[1]
        return np.asarray(weights.astype(np.int16) - np.int16(offset)) if offset else weights


@dataclass(frozen=True)
class Pool(Arithmetic):
    """Its rescale does not scale. An average multiplies by a reciprocal that is rounded up, and rounds naturally."""

    KINDS = ("MAX_POOL_2D", "AVERAGE_POOL_2D")

    taps: Pair
    sliding: Sliding
    reciprocal_bits: int = 31
    padding_value: int | None = None  # that an average counts its padding as; with None it leaves the padding out


@dataclass(frozen=True)
class Sum(Arithmetic):
    KINDS = ("ADD", "SUB")

    terms: tuple[Term, Term] = (Term(), Term())
    subtracts: bool = False

    def __call__(self, a: Array, b: Array) -> Array:
        first, second = self.terms[0](a - self.zero_points[0]), self.terms[1](b - self.zero_points[1])
        return self.rescale(first - second if self.subtracts else first + second)


@dataclass(frozen=True)
class Product(Arithmetic):
    """A 32-bit result wraps."""

    KINDS = ("MUL",)

    def __call__(self, a: Array, b: Array) -> Array:
        products = (a - self.zero_points[0]) * (b - self.zero_points[1])
        if self.rescale.clamp == type_range("int32"):
            return scaled(products, *self.rescale.scale, self.rescale.rounding).astype(np.int32).astype(np.int64)
        return self.rescale(products)


@dataclass(frozen=True)
class Reduction(Arithmetic):
    """A sum over the axes that its second input lists."""

    KINDS = ("MEAN", "SUM")


@dataclass(frozen=True)
class Requantisation(Arithmetic):
    KINDS = ("QUANTIZE", "QUANTIZE_CHANNELS")

    unsigned: tuple[bool, bool] = (False, False)  # whether a signed input, or output, holds the bits of unsigned values

    def dtypes(self, op: Op) -> tuple[str, str]:
        return "u" * self.unsigned[0] + op.operands[0].dtype, "u" * self.unsigned[1] + op.outputs[0].dtype


@dataclass(frozen=True)
class Table(Typed):
    """256 entries for 8 bits. For 16 bits there are 513 to interpolate, and a 32-bit result keeps 7 fraction bits."""

    KINDS = ("TABLE",)

    entries: tuple[int, ...]


@dataclass(frozen=True)
class Resampling(Typed):
    KINDS = ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
    ONE = 1024
    MOST_POSITIONS = 1 << 24  # along one side

    rows: tuple[int, ...]  # where each output lies among the inputs, in steps of 1 / ONE
    columns: tuple[int, ...]
    halves_up: bool = False  # otherwise they round away from zero
    gain: int = 1  # by which its results are larger than its inputs


@dataclass(frozen=True)
class Unsupported(Typed):
    """For an operator whose meaning the NPU cannot have."""

    reason: str  # the limit, what was found, and the remedy
    needs_only_logic: bool = False  # so an NPU that has logic can run it after all


def input_zero_point(op: Op, position: int = 0) -> int:
    return op.typed.zero_points[position] if isinstance(op.typed, Arithmetic) else zero_point_of(op.operands[position])


def for_channels(op: Op, channels: Array) -> Op:
    """With the scales of these output channels."""
    if not isinstance(op.typed, Arithmetic):
        return op
    return replace(op, typed=replace(op.typed, rescale=op.typed.rescale.of_channels(channels)))


def changes_values(op: Op) -> bool:
    """Whether its typed meaning could make an output differ from an input of the same shape and type."""
    typed = op.typed
    if isinstance(typed, Resampling):
        in_place = all(
            each == tuple(range(0, len(each) * typed.ONE, typed.ONE)) for each in (typed.rows, typed.columns)
        )
        return not in_place or typed.gain != 1
    if isinstance(typed, Pool) and (typed.taps != (1, 1) or any(map(any, typed.sliding.padding))):
        return True
    if isinstance(typed, Pool | Requantisation):
        rescale = typed.rescale
        is_unclamped = rescale.clamp == type_range(op.outputs[0].dtype)
        is_signed = not (isinstance(typed, Requantisation) and any(typed.unsigned))
        return not (
            rescale.scales_nothing and typed.zero_points == (rescale.zero_point,) and is_unclamped and is_signed
        )
    return typed is not None
