"""Views that put the axes of a reduction where a pool or a sum can reach them."""

import itertools
import math

from ethos_cp.ir.graph import Op
from ethos_cp.ir.program import Operation, View, Window
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.kernels import (
    like,
)
from ethos_cp.lower.machinery.regions import Region
from ethos_cp.lower.machinery.rule import Limit, between, constant, operand, values_of
from ethos_cp.lower.machinery.views import natural_shape, raw, reshape

CONSTANT_AXES = constant("the axes", 1)


def reduced_axes(op: Op) -> set[int]:
    return {int(axis) % max(len(op.operands[0].shape), 1) for axis in values_of(operand(op, 1)).flat}


def reduced_count(op: Op) -> int:
    return math.prod(extent for axis, extent in enumerate(op.operands[0].shape) if axis in reduced_axes(op))


def gathered(op: Op, build: Builder) -> View:
    """The input, with the reduced axes as its width. If they are not neighbours, it is first transposed."""
    source, axes = op.operands[0], reduced_axes(op)
    long_axes = [axis for axis, extent in enumerate(source.shape) if extent > 1]
    inner = list(itertools.takewhile(lambda axis: axis not in axes, reversed(long_axes)))
    depth, count = math.prod(source.shape[axis] for axis in inner), reduced_count(op)
    view = build.view(source, (source.size // (count * depth), count, depth))
    order = sorted(range(len(source.shape)), key=lambda axis: (axis in inner, axis in axes))
    if [axis for axis in order if axis in long_axes] == long_axes:
        return view
    moved, region = like(build, view), build.region(source).permuted(order)
    build.move(region, Region.dense(moved.buffer, moved.dtype, region.shape))
    return moved


def reducing_window(ifm: View, ofm: View) -> Window:
    return Window(ifm.height // ofm.height, ifm.width // ofm.width)


def along_depth(op: Op, ifm: View, ofm: View) -> tuple[View, View]:
    """For a reduction of the last axes: those become the depth, and the input keeps its own rows if it can."""
    height, width, depth = natural_shape(op.operands[0].shape)
    if (height * width, depth) != (ifm.height, ifm.width):
        height, width = ifm.height, 1
    return reshape(ifm, (height, width, ifm.width)), reshape(ofm, (height, width, ofm.depth))


def greatest_of(build: Builder, ifm: View, ofm: View) -> View:
    return build.add(Operation.MAX_POOL, raw(ifm), raw(ofm), window=reducing_window(ifm, ofm))


def at_most(count: int) -> Limit:
    return between("the number of values reduced to one", reduced_count, 1, count, "reduce one axis at a time")
