"""RESIZE_NEAREST_NEIGHBOR and RESIZE_BILINEAR on an NPU that resizes by itself."""

from dataclasses import replace
from fractions import Fraction
from math import gcd
from typing import NamedTuple

import numpy as np

from ethos_cp.hw.limits import MAX_RESIZE_STEP, MAX_RESIZE_UNIT
from ethos_cp.ir.graph import Array, Op
from ethos_cp.ir.operators import Resampling
from ethos_cp.ir.program import Operation, Rounding, Scale, Window
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.rule import meaning
from ethos_cp.lower.rules.resize import resize_by_runs, resized_images

_ONE = Resampling.ONE


class _Steps(NamedTuple):
    """Output `i` lies `start + i * step` along an axis, in so many parts of an input as `unit`."""

    unit: int
    step: int
    start: int


def lower_resize(op: Op, build: Builder) -> None:
    typed, sizes = meaning(op, Resampling), op.operands[0].shape[1:3]
    blends = any(position % _ONE for position in (*typed.rows, *typed.columns))
    fit = _linear_steps if blends else _nearest_steps
    y, x = (fit(np.array(positions), size) for positions, size in zip((typed.rows, typed.columns), sizes, strict=True))
    if not (y and x) or max(y.step // y.unit, x.step // x.unit) > MAX_RESIZE_STEP:
        resize_by_runs(op, build)
        return
    window = Window(1, 1, y.step, x.step, pad_top=-y.start, pad_left=-x.start, units=(y.unit, x.unit))
    operation, scale = Operation.RESIZE_NEAREST, Scale()
    if blends:
        operation, scale = Operation.RESIZE_BILINEAR, Scale(1, (y.unit * x.unit).bit_length() - 1)
        window = replace(window, height=y.unit, width=x.unit)
    for ifm, ofm in resized_images(op, build):
        build.add(
            operation,
            ifm,
            ofm,
            window=window,
            scale=scale,
            rounding=Rounding.NATURAL if blends and typed.halves_up else Rounding.SYMMETRIC,
        )


def _linear_steps(positions: Array, size: int) -> _Steps | None:
    """Positions beyond the first and last inputs have been moved onto those."""
    outputs = np.arange(len(positions))
    inner = outputs[(positions > 0) & (positions < (size - 1) * _ONE)]
    first = int(inner[0]) if len(inner) else 0
    neighbours = positions[max(first - 1, 0) : first + 2]
    step = max(int(np.diff(neighbours).max(initial=0)), 1)
    start = int(positions[first]) - first * step
    if (
        start <= -_ONE
        or start >= _ONE
        or not np.array_equal(np.clip(start + outputs * step, 0, (size - 1) * _ONE), positions)
    ):
        return None
    common = gcd(_ONE, step, start)
    return _Steps(_ONE // common, step // common, start // common)


def _nearest_steps(positions: Array, size: int) -> _Steps | None:
    """Output `i` is input `(start + i * step) // unit`. The NPU adds half a unit itself, so that must be whole."""
    inputs, outputs = positions // _ONE, np.arange(len(positions))
    gaps = max(len(positions) - 1, 1)
    for ratio in (
        Fraction(size, len(positions)),
        Fraction(size - 1, gaps),
        Fraction(int(inputs[-1] - inputs[0]), gaps),
    ):
        unit, step = 2 * ratio.denominator, 2 * ratio.numerator
        start = int((inputs * unit - outputs * step).max())
        if (
            step
            and unit <= MAX_RESIZE_UNIT
            and 0 <= start < unit
            and np.array_equal(np.minimum((start + outputs * step) // unit, size - 1), inputs)
        ):
            return _Steps(unit, step, start)
    return None
