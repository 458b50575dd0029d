"""Lookup tables: how they are laid out, and how the reference samples a float function for one."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ethos_cp.ir.graph import Array, Tensor
from ethos_cp.ir.program import Lut, Scale, View
from ethos_cp.ir.semantics import type_range, zero_point_of
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.fixed_point import round_half_away
from ethos_cp.lower.machinery.kernels import with_zero_point
from ethos_cp.lower.machinery.scaling import apply_scale, scale_of
from ethos_cp.lower.machinery.unsupported import UnsupportedError
from ethos_cp.lower.machinery.views import raw

Function = Callable[[Array], Array]
Grid = tuple[float, int]  # a scale and a zero point

SEGMENTS = 512  # of a 16-bit table
SEGMENT_LENGTH = 128
_SLOPE_BITS = 22  # under 32, so that a line is rounded only once


class Line(NamedTuple):
    input_zero_point: int
    output_zero_point: int
    scale: Scale
    clamp: tuple[int, int]


def stored_values(dtype: str) -> Array:
    low, high = type_range(dtype)
    return np.arange(low, high + 1)


def centred_values(tensor: Tensor) -> Array:
    """Every value that a tensor can hold, less its zero point."""
    return stored_values(tensor.dtype) - zero_point_of(tensor)


def stored_as(tensor: Tensor, centred: Array) -> Array:
    return np.asarray(np.clip(centred + zero_point_of(tensor), *type_range(tensor.dtype)))


def grid_of(tensor: Tensor) -> Grid:
    return scale_of(tensor), zero_point_of(tensor)


def byte_lut(entries: Array) -> Lut:
    return Lut(entries.astype(np.uint8).tobytes())


def segment_lut(bases: Array, slopes: Array) -> Lut:
    """A 16-bit table. A slope is the rise over one segment."""
    low, high = type_range("int16")
    if slopes.min() < low or slopes.max() > high:
        raise UnsupportedError("a table must not jump by half its range, found that it does: use a finer input scale")
    return Lut(np.stack([bases, slopes], axis=1).astype("<i2").tobytes())


def tabulate(build: Builder, ifm: View, ofm: View, entries: Array) -> View:
    """Maps each stored 8-bit value to its entry. A straight line needs no table, and is at least twice as fast."""
    inputs, bounds = stored_values(ifm.dtype), (int(entries.min()), int(entries.max()))
    if np.array_equal(entries, np.clip(inputs, *bounds)):
        return clamp(build, ifm, ofm, *bounds)
    if not (line := fitted_line(inputs, entries)):
        return build.look_up(ifm, ofm, byte_lut(entries))
    ifm, ofm = with_zero_point(ifm, line.input_zero_point), with_zero_point(ofm, line.output_zero_point)
    return build.map_values(ifm, ofm, line.scale, line.clamp)


def fitted_line(inputs: Array, entries: Array) -> Line | None:
    """A rising line that takes each of these ascending inputs to its entry exactly, if one is found."""
    bounds = int(entries.min()), int(entries.max())
    rising = np.diff(entries[(entries > bounds[0]) & (entries < bounds[1])])
    if rising.size and np.ptp(rising) > 1:  # a rounded line rises evenly
        return None
    # Each row takes another point of the table as the line's origin.
    runs, rises = inputs - inputs[:, None], entries - entries[:, None]
    least, most = slope_range(runs, rises, bounds[0] - entries[:, None], bounds[1] - entries[:, None])
    origin = np.argmax(most - least)
    scale = Scale(max(round((least[origin] + most[origin]) / 2 * 2**_SLOPE_BITS), 0), _SLOPE_BITS)
    is_exact = np.array_equal(np.clip(apply_scale(runs[origin], scale) + entries[origin], *bounds), entries)
    return Line(int(inputs[origin]), int(entries[origin]), scale, bounds) if is_exact else None


def slope_range(runs: Array, rises: Array, low: Array | int, high: Array | int) -> tuple[Array, Array]:
    """For each row, the least and greatest slopes that take runs to rises, by rounding and then clamping."""
    size, height = np.abs(runs), np.sign(runs) * rises
    # Each point bounds the slope on both sides, except on a side where the clamp hides the result.
    inner, outer = np.where(runs > 0, low, high), np.where(runs > 0, high, low)
    with np.errstate(all="ignore"):
        least = ((height - 0.5) / size).max(-1, where=(size > 0) & (rises != inner), initial=0)
        most = ((height + 0.5) / size).min(-1, where=(size > 0) & (rises != outer), initial=256)
    return least, most


def clamp(build: Builder, ifm: View, ofm: View, low: int, high: int) -> View:
    """Of stored values."""
    if ifm.dtype == ofm.dtype and (low, high) == type_range(ofm.dtype):
        build.move(ifm, ofm)
    else:
        build.map_values(raw(ifm), raw(ofm), clamp=(low, high))
    return ofm


def sample_bytes(function: Function, source: Tensor, target: Tensor) -> Array:
    """The entries of an 8-bit table."""
    with np.errstate(all="ignore"):
        reals = function(np.float32(scale_of(source)) * centred_values(source).astype(np.float32))
        steps = round_half_away(reals * (np.float32(1) / np.float32(scale_of(target))))
    return stored_as(target, steps).astype(np.int64)


def sample_segments(function: Function, source: Grid, target: Grid) -> Lut:
    """A 16-bit table. Each knot is moved to share the error with the middle of its segment."""
    (first, last), (low, high) = _real_range(source), _real_range(target)
    with np.errstate(all="ignore"):
        step, gain = (last - first) / SEGMENTS, np.float32(1 << 16) / (high - low)
        positions = first + np.arange(SEGMENTS + 1, dtype=np.float32) * step
        knots, middles = function(positions) * gain, function(positions[:-1] + step / 2) * gain
        starts = round_half_away(knots[:-1])
        errors = round_half_away((knots[1:] + starts) / 2) - round_half_away(middles)
        moved = starts - round_half_away(errors / 2)
        end = round_half_away(function(np.array([last])) * gain)
    if np.isnan(moved).any():
        raise UnsupportedError("results must fit float32, found an overflow: narrow the input's range")
    entries = np.clip(np.append(moved, end), *type_range("int16")).astype(np.int64)
    return segment_lut(entries[:-1], np.diff(entries))


def _real_range(grid: Grid) -> Array:
    scale, zero_point = grid
    return np.asarray(np.float32(scale) * (np.array(type_range("int16")) - zero_point).astype(np.float32))
