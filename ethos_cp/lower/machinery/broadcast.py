"""Fits elementwise operands of any rank to the NPU's three axes, along which only one operand can repeat."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ethos_cp.hw.npu import BRICK_CHANNELS, MAX_EXTENT
from ethos_cp.integers import ceil_div, round_up
from ethos_cp.ir.graph import Op, Tensor
from ethos_cp.ir.program import View
from ethos_cp.ir.semantics import zero_point_of
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.kernels import spans
from ethos_cp.lower.machinery.regions import Region
from ethos_cp.lower.machinery.rule import Limit
from ethos_cp.lower.machinery.views import natural_shape

Shapes = list[tuple[int, ...]]


def _mismatch(op: Op) -> str | None:
    shapes = [tensor.shape for tensor in op.operands]
    try:
        if math.prod(np.broadcast_shapes(*shapes)) == op.outputs[0].size:
            return None
    except ValueError:
        pass
    return f"{' and '.join(map(str, shapes))} for {op.outputs[0].shape}"


BROADCASTS = Limit("the inputs must broadcast to the output's shape", _mismatch, "convert the model again")


def aligned(build: Builder, *tensors: Tensor) -> Iterator[tuple[View, ...]]:
    """Views of the inputs and then the output, once for each kernel needed. One input has the output's shape."""
    whole = np.broadcast_shapes((1, 1, 1), *(tensor.shape for tensor in tensors[:-1]))
    shapes = [(1,) * (len(whole) - len(tensor.shape)) + tensor.shape for tensor in tensors[:-1]] + [whole]
    regions = [build.region(tensor, shape) for tensor, shape in zip(tensors, shapes, strict=True)]
    if whole not in shapes[:-1]:
        regions[0], shapes[0] = _repeat(build, regions[0], whole), whole
    natural = _merge(shapes, kept_axes=2)
    shapes = natural if len(natural[0]) == 3 else _merge(shapes, kept_axes=0)
    if max(shapes[-1]) > MAX_EXTENT:
        shapes = _folded(_merge(shapes, kept_axes=0)) or shapes
    regions = [Region.dense(r.buffer, r.dtype, shape) for r, shape in zip(regions, shapes, strict=True)]
    # Any axes beyond three take a kernel for each index, so the shortest go first.
    *outer, depth_axis = range(len(shapes[-1]))
    looped = sorted(outer, key=lambda axis: shapes[-1][axis])[:-2]
    order = [*looped, *(axis for axis in outer if axis not in looped), depth_axis]
    cuts = [spans(shapes[-1][axis], 1) if axis in looped else spans(shapes[-1][axis]) for axis in order]
    for cut in itertools.product(*cuts):
        yield tuple(_view(r.permuted(order), cut, zero_point_of(t)) for r, t in zip(regions, tensors, strict=True))


def _repeat(build: Builder, source: Region, shape: tuple[int, ...]) -> Region:
    target = Region.dense(build.scratch("repeated", source.dtype, natural_shape(shape)).buffer, source.dtype, shape)
    build.move(source.broadcast(shape), target)
    return target


def _merge(shapes: Shapes, kept_axes: int) -> Shapes:
    """Joins neighbouring axes along which the same operands repeat, but for the last few. The rank stays 3 or more."""
    axes = list(zip(*shapes, strict=True))
    split = len(axes) - kept_axes
    groups = itertools.groupby((a for a in axes[:split] if max(a) > 1), key=lambda a: [extent > 1 for extent in a])
    merged = [tuple(map(math.prod, zip(*group, strict=True))) for _, group in groups] + axes[split:]
    return _shapes_of(merged, len(shapes))


def _folded(shapes: Shapes) -> Shapes | None:
    """Makes two axes of each that is too long, if one kernel can then do it all: only such a kernel works in place."""
    axes = []
    for axis in (axis for axis in zip(*shapes, strict=True) if max(axis) > 1):
        if max(axis) > MAX_EXTENT:
            inner = _inner_extent(max(axis))
            axes += [tuple(max(1, extent // inner) for extent in axis), tuple(min(extent, inner) for extent in axis)]
        else:
            axes.append(axis)
    if len(axes) > 3 or max(map(max, axes)) > MAX_EXTENT:
        return None
    return _shapes_of(axes, len(shapes))


def _shapes_of(axes: Sequence[Sequence[int]], tensors: int) -> Shapes:
    """Each axis gives every tensor's extent. Leading ones make up three axes."""
    return list(zip(*[(1,) * tensors] * (3 - len(axes)), *axes, strict=True))


def _inner_extent(count: int) -> int:
    """A divisor that leaves few enough runs, and fills the NPU's lanes if one does; 1 if there is none."""
    divisors = [n for n in range(ceil_div(count, MAX_EXTENT), MAX_EXTENT + 1) if count % n == 0]
    return min(divisors, key=lambda n: round_up(n, BRICK_CHANNELS) / n, default=1)


def _view(region: Region, cut: Sequence[slice], zero_point: int) -> View:
    part = region[[span if extent > 1 else slice(None) for span, extent in zip(cut, region.shape, strict=True)]]
    (height, width, depth), (stride_y, stride_x, _) = part.shape[-3:], part.strides[-3:]
    return View(part.buffer, part.dtype, height, width, depth, stride_y, stride_x, part.offset, zero_point)
