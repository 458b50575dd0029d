"""RESIZE_NEAREST_NEIGHBOR and RESIZE_BILINEAR.

Powers of two use the NPU's upscaling where they can. Otherwise each axis is cut into runs of outputs that blend their
inputs alike, and each pair of a row run and a column run is one kernel with a strided output.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ethos_cp.ir.graph import Array, Op
from ethos_cp.ir.operators import Resampling
from ethos_cp.ir.program import Operation, Rounding, Scale, Upscale, View, Window
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.kernels import UNSCALED, combine, convolve, place, uniform_weights
from ethos_cp.lower.machinery.regions import Region
from ethos_cp.lower.machinery.rule import SAME_TYPE, Limit, Rule, between, constant, meaning
from ethos_cp.lower.machinery.scaling import average_scale
from ethos_cp.lower.machinery.sums import weighted
from ethos_cp.lower.machinery.unsupported import UnsupportedError
from ethos_cp.lower.machinery.views import crop, raw

_ONE = Resampling.ONE
_MAX_KERNELS = 400
_MAX_PERIOD = 32
_MAX_WEIGHT = 255


class _Progression(NamedTuple):
    """Evenly spaced outputs along one axis, each the same fraction of the way from an input to the next."""

    outputs: range
    first_input: int
    input_step: int
    fraction: int

    @property
    def weights(self) -> Array:
        """Of the one or two inputs, in lowest terms."""
        weights = (_ONE - self.fraction, self.fraction)
        return np.array([weight // math.gcd(*weights) for weight in weights if weight])

    @property
    def targets(self) -> slice:
        return slice(self.outputs.start, self.outputs.stop, self.outputs.step)

    def sources(self, tap: int) -> slice:
        first = self.first_input + tap
        return slice(first, first + (len(self.outputs) - 1) * self.input_step + 1, self.input_step)


def _lower_resize(op: Op, build: Builder) -> None:
    typed = meaning(op, Resampling)
    rows, columns = np.array(typed.rows), np.array(typed.columns)
    may_average = not (typed.halves_up and _blends(typed))  # a padded average rounds halves away from zero
    for ifm, ofm in resized_images(op, build):
        if not (may_average and _resize_by_upscaling(build, ifm, ofm, rows, columns)):
            _resize_by_runs(build, ifm, ofm, typed, _remedy(op))


def resize_by_runs(op: Op, build: Builder) -> None:
    for ifm, ofm in resized_images(op, build):
        _resize_by_runs(build, ifm, ofm, meaning(op, Resampling), _remedy(op))


def _blends(typed: Resampling) -> bool:
    return any(position % _ONE for position in (*typed.rows, *typed.columns))


def _remedy(op: Op) -> str:
    """For positions that repeat too seldom."""
    sizes = op.operands[0].shape[1:3]
    # The reference rounds a bilinear step to ten bits, so only these factors give a pattern that repeats.
    factor = "2, 4 or 8" if op.kind == "RESIZE_BILINEAR" else "a whole number up to 20"
    if not op.options.get("align_corners"):
        return f"scale by {factor}"
    doubled = "x".join(str(2 * size - 1) for size in sizes)
    return (
        f"aligned corners scale the gaps between the inputs, so resize to {doubled}, or turn align_corners off and "
        f"scale by {factor}"
    )


def resized_images(op: Op, build: Builder) -> Iterator[tuple[View, View]]:
    for index in range(op.outputs[0].shape[0]):
        ifm, ofm = (
            raw(crop(build.view(tensor), y=slice(index * tensor.shape[1], (index + 1) * tensor.shape[1])))
            for tensor in (op.operands[0], op.outputs[0])
        )
        yield ifm, ofm


def _resize_by_upscaling(build: Builder, ifm: View, ofm: View, rows: Array, columns: Array) -> bool:
    """Repeats each input by a power of two. A box average of that size then interpolates between them."""
    for doublings in range(1, max(ofm.height, ofm.width).bit_length() + 1):
        height, width = _box(rows, ifm.height, 1 << doublings), _box(columns, ifm.width, 1 << doublings)
        if height and width:
            break
    else:
        return False
    needed_rows, needed_columns = ofm.height + height - 1, ofm.width + width - 1
    padded = needed_rows > ifm.height << doublings or needed_columns > ifm.width << doublings
    if ifm.height == ifm.width == 1 or (padded and max(height, width) > build.limits.padded_average_side):
        return False
    for remaining in range(doublings - 1, 0, -1):
        shape = (
            min(2 * ifm.height, math.ceil(needed_rows / 2**remaining)),
            min(2 * ifm.width, math.ceil(needed_columns / 2**remaining)),
            ifm.depth,
        )
        doubled = place(build, ifm.dtype, shape)
        ifm = build.add(Operation.AVERAGE_POOL, ifm, doubled, window=Window(upscale=Upscale.NEAREST), scale=UNSCALED)
    window, scale = Window(height, width, upscale=Upscale.NEAREST), average_scale(height * width)
    build.add(Operation.AVERAGE_POOL, ifm, ofm, window=window, scale=scale, rounding=Rounding.NATURAL)
    return True


def _box(positions: Array, size: int, factor: int) -> int:
    """The size of average that yields these positions from inputs repeated `factor` times; 0 if none does."""
    outputs = np.arange(len(positions))
    if len(positions) > size * factor:
        return 0
    if np.array_equal(positions, outputs // factor * _ONE):
        return 1
    return factor * np.array_equal(positions, np.minimum(outputs * _ONE / factor, (size - 1) * _ONE))


def _resize_by_runs(build: Builder, ifm: View, ofm: View, typed: Resampling, remedy: str) -> None:
    only_copies, axes = not _blends(typed), (typed.rows, typed.columns)
    down, across = (_progressions(np.array(positions), only_copies, build.limits.stride) for positions in axes)
    if (count := len(down) * len(across)) > _MAX_KERNELS:
        raise UnsupportedError(f"a resize must take at most {_MAX_KERNELS} kernels, found {count}: {remedy}")
    for y, x in itertools.product(down, across):
        if y.fraction or x.fraction:
            _blend(build, ifm, crop(ofm, y.targets, x.targets), y, x, typed.halves_up)
        else:
            _copy(build, ifm, crop(ofm, y.targets, x.targets), y, x)


def _copy(build: Builder, ifm: View, target: View, y: _Progression, x: _Progression) -> None:
    source = Region.of(crop(ifm, slice(y.first_input, None), slice(x.first_input, None)))
    strides = (ifm.stride_y * y.input_step, ifm.stride_x * x.input_step, ifm.element_bytes)
    build.move(replace(source, shape=target.shape, strides=strides), target)


def _blend(build: Builder, ifm: View, target: View, y: _Progression, x: _Progression, halves_up: bool) -> None:
    """Two inputs take a weighted ADD, which needs nothing in flash. Four take a depthwise kernel."""
    weights = np.outer(y.weights, x.weights)
    # A slight excess makes halves round away from zero.
    scale = Scale((1 << 30) + (not halves_up), 29 + int(weights.sum()).bit_length())
    if weights.size == 2 and not build.conservative:
        a, b = (crop(ifm, y.sources(i), x.sources(j)) for i, j in np.ndindex(weights.shape))
        factors = weighted(*weights.ravel().tolist())
        combine(build, Operation.ADD, a, b, target, operand_scaling=factors, scale=scale, rounding=Rounding.NATURAL)
    elif weights.max() <= _MAX_WEIGHT:
        filters = uniform_weights(np.tile(weights[..., None], (ifm.depth, 1, 1, 1)), scale)
        source = crop(ifm, *(slice(r.first_input, r.sources(1).stop) if r.fraction else r.sources(0) for r in (y, x)))
        stride_y, stride_x = (progression.input_step if progression.fraction else 1 for progression in (y, x))
        window = Window(len(y.weights), len(x.weights), stride_y, stride_x)
        convolve(build, Operation.DEPTHWISE, source, target, filters, window, rounding=Rounding.NATURAL)
    else:
        found = f"{y.fraction}/{_ONE} and {x.fraction}/{_ONE}"
        raise UnsupportedError(f"outputs must lie on sixteenths of an input, found {found}: resize by a power of two")


def _progressions(positions: Array, may_repeat: bool, most_stride: int) -> list[_Progression]:
    """The fewest progressions that any one spacing of outputs gives. Only a copy can repeat an input."""
    periods = range(1, min(_MAX_PERIOD, len(positions)) + 1)
    choices = (list(_with_period(positions.tolist(), period, may_repeat, most_stride)) for period in periods)
    fewest = min(choices, key=len)
    return sorted(fewest, key=lambda progression: progression.outputs.start)


def _with_period(positions: list[int], period: int, may_repeat: bool, most_stride: int) -> Iterator[_Progression]:
    for phase in range(period):
        outputs = range(phase, len(positions), period)
        while outputs:
            first, fraction = divmod(positions[outputs[0]], _ONE)
            step, drift = divmod(positions[outputs[:2][-1]] - positions[outputs[0]], _ONE)
            if drift or not (step or may_repeat) or (fraction and step > most_stride):
                count = 1
            else:
                on_line = (
                    positions[output] == positions[outputs[0]] + i * step * _ONE for i, output in enumerate(outputs)
                )
                count = sum(itertools.takewhile(bool, on_line))
            yield _Progression(outputs[:count], first, step if count > 1 else 1, fraction)
            outputs = outputs[count:]


def _inexact_in_float(op: Op) -> str | None:
    """The uint8 kernel interpolates in float32, which agrees with integers only where both are exact."""
    source, target, corners = op.operands[0], op.outputs[0], bool(op.options.get("align_corners"))
    if source.dtype != "uint8":
        return None
    # An axis of one input is blended with itself, and that rounding error tips the other axis's halves.
    blends = _blends(meaning(op, Resampling))
    for size, count in zip(source.shape[1:3], target.shape[1:3], strict=True):
        if (size > 1 or blends) and count > 1 and (size - corners) * 64 % (count - corners):
            return f"{size} to {count}"
    return None


_LIMITS = (
    SAME_TYPE,
    constant("the size", 1),
    between("the rank", lambda op: len(op.operands[0].shape), 4, 4, "reshape it to NHWC"),
)

RULES = (
    Rule(
        ("RESIZE_NEAREST_NEIGHBOR",),
        _lower_resize,
        _LIMITS,
        quantised=False,
        note=f"Any sizes whose pattern of repeats takes at most {_MAX_KERNELS} kernels, such as whole factors to 20.",
    ),
    Rule(
        ("RESIZE_BILINEAR",),
        _lower_resize,
        (*_LIMITS, Limit("uint8 outputs must be a multiple of 1/64 input apart", _inexact_in_float, "use int8")),
        quantised=False,
        note="Outputs that blend four inputs must lie on sixteenths of an input, as they do for factors 2, 4 and 8.",
    ),
)
