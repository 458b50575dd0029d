"""Turns the moves that could not be removed into kernels."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from ethos_cp.hw.npu import BRICK_CHANNELS, MAX_EXTENT
from ethos_cp.ir.program import ELEMENT_BYTES, Choice, Kernel, Operation, Scale, View, Window
from ethos_cp.lower.capabilities import Capabilities
from ethos_cp.lower.machinery.builder import Buffers, Builder
from ethos_cp.lower.machinery.choices import Choices
from ethos_cp.lower.machinery.copy_shapes import CopyCycles, CopyShape, cheapest_shape
from ethos_cp.lower.machinery.filters import Filters, picking_filters, unscaled_filters
from ethos_cp.lower.machinery.kernels import largest_divisor, spans
from ethos_cp.lower.machinery.regions import Item, Move, Region, axes_of_move, forwards
from ethos_cp.lower.machinery.views import natural_shape

_MOST_REPEATS = 8  # commands for one repeated axis; beyond this, repeats are themselves repeated
_MOST_COMMANDS_APART = 256  # that are worth the memory of a stage
_LARGE_BYTES = 1024  # worth a second kernel or a set of weights
_FILL_CHANNELS = range(4, 129)
_FILL_COMMAND_BYTES = 1024  # of constant that one more command is worth, its cycles included

_Cheapest = Callable[..., CopyShape]  # `cheapest_shape`, for this NPU


def make_copies(
    items: Iterable[Item], buffers: Buffers, capabilities: Capabilities, choices: Choices | None
) -> Iterator[Kernel]:
    """Without `choices`, none is offered."""
    cheapest = partial(cheapest_shape, limits=capabilities.limits, copy_cycles=capabilities.copy_cycles)
    for item in items:
        if isinstance(item, Kernel):
            yield item
            continue
        build, move = Builder(item.origin, buffers, capabilities.limits), forwards(item)
        is_done = (
            _in_parts(build, move)
            or _fill(build, move, cheapest)
            or _in_narrower_parts(build, move, cheapest, capabilities.copy_cycles)
            or _in_stages(build, move, cheapest, choices)
            or _row_by_row(build, move)
        )
        if not is_done:
            _copy(build, move, cheapest)
        yield from make_copies(build.items, buffers, capabilities, choices)


def _in_narrower_parts(build: Builder, move: Move, cheapest: _Cheapest, copy_cycles: CopyCycles) -> bool:
    """Pools read at most 16 bits. A wider element is copied in parts, unless the accumulators pass it on faster."""
    size = move.source.element_bytes
    if size < 4:
        return False

    def cycles(each: Move) -> float:
        return copy_cycles(cheapest(axes_of_move(each), each.source.element_bytes), each.source.element_bytes)

    parts = _retyped(move, "int32" if size > 4 and build.limits.preloads_sums else "int16")
    if size == 4 and build.limits.preloads_sums and cycles(move) <= cycles(parts):
        return False
    build.move(parts.source, parts.target)
    return True


def _retyped(move: Move, dtype: str) -> Move:
    """The same bytes, as smaller elements."""
    size, part_bytes = move.source.element_bytes, ELEMENT_BYTES[dtype]

    def parts(region: Region) -> Region:
        if move.source.strides[-1:] == move.target.strides[-1:] == (size,):
            shape, strides = (*region.shape[:-1], size // part_bytes * region.shape[-1]), region.strides[:-1]
        else:
            shape, strides = (*region.shape, size // part_bytes), region.strides
        return replace(region, dtype=dtype, shape=shape, strides=(*strides, part_bytes))

    return Move(parts(move.source), parts(move.target), move.origin)


def _in_parts(build: Builder, move: Move) -> bool:
    index = next((index for index, extent in enumerate(move.source.shape) if extent > MAX_EXTENT), None)
    if index is None:
        return False
    for start in range(0, move.source.shape[index], MAX_EXTENT):
        part = slice(start, start + MAX_EXTENT)
        build.move(move.source.along(index, part), move.target.along(index, part))
    return True


def _fill(build: Builder, move: Move, cheapest: _Cheapest) -> bool:
    """Covers the area piece by piece from one short constant, since an input's elements may not overlap."""
    source, size = move.source, move.source.element_bytes
    if source.buffer.data is None or any(axis.source_stride and axis.extent > 1 for axis in axes_of_move(move)):
        return False
    if size > 2 and move.target.size_bytes == size:  # its one piece would be this same move
        return False
    value = int(np.frombuffer(source.buffer.data, source.dtype, 1, source.offset)[0])
    target = forwards(Move(move.target, move.target, move.origin))
    shape = cheapest(axes_of_move(target), size, may_convolve=False)
    # Flash is slow, and a convolution can make every channel from one that it reads.
    convolves = size < 4 and move.target.size_bytes >= _LARGE_BYTES and shape.depth_out in _FILL_CHANNELS
    filters = unscaled_filters(np.zeros((shape.depth_out, 1, 1, 1)), value) if convolves else None
    depth = 1 if convolves else shape.depth_out
    # This many pixels balance the flash that the constant takes with the flash that the commands take.
    pixels = max(1, math.isqrt(shape.y.extent * shape.x.extent * _FILL_COMMAND_BYTES // (depth * size)))
    width = min(pixels, shape.x.extent)
    height = min(pixels // width, shape.y.extent)
    values = build.constant(np.full(1 << (height * width * depth - 1).bit_length(), value), source.dtype)
    for _, area in _views(target, shape):
        for top, left in product(range(0, area.height, height), range(0, area.width, width)):
            ofm = replace(
                area,
                height=min(height, area.height - top),
                width=min(width, area.width - left),
                offset=area.offset + top * area.stride_y + left * area.stride_x,
            )
            _add(build, View.dense(values.buffer, source.dtype, (ofm.height, ofm.width, depth)), ofm, filters, Window())
    return True


def _in_stages(build: Builder, move: Move, cheapest: _Cheapest, choices: Choices | None) -> bool:
    """Many repeats of one source are a few repeats of a scratch buffer that holds a few."""
    axes = axes_of_move(move)
    repeated = [index for index, axis in enumerate(axes) if axis.source_stride == 0 and axis.extent > 1]
    loops = cheapest(axes, move.source.element_bytes).loops if repeated else ()
    if math.prod(axis.extent for axis in loops if axis.source_stride == 0) <= _MOST_REPEATS:
        return False
    if choices and math.prod(axis.extent for axis in loops) <= _MOST_COMMANDS_APART:
        choices.offer(choice := Choice("apart", move.origin.op_index), [move.target.buffer])
        if choices.is_taken(choice):
            return False
    index = repeated[-1]
    count = axes[index].extent
    few = count if len(repeated) > 1 else min(math.isqrt(count), _MOST_REPEATS)
    once = [slice(few if i == index else None if axis.source_stride else 1) for i, axis in enumerate(axes)]
    scratch = _scratch(build, move.source[once])
    build.move(move.source[once], scratch)
    bulk = move.target.along(index, slice(count - count % few)).split(index, few)
    rest = move.target.along(index, slice(count - count % few, None))
    build.move(scratch.split(index, few).broadcast(bulk.shape), bulk)
    if rest.size_bytes:
        build.move(scratch.along(index, slice(count % few)).broadcast(rest.shape), rest)
    return True


def _row_by_row(build: Builder, move: Move) -> bool:
    """Colour planes are first laid row beside row. Both steps can then be cut into stripes, as one could not be."""
    axes, size = [axis for axis in axes_of_move(move) if axis.extent > 1], move.source.element_bytes
    if len(axes) != 3 or move.target.size_bytes < _LARGE_BYTES or min(axis.target_stride for axis in axes) < 0:
        return False
    y, x, planes = axes
    is_planar = planes.source_stride > y.source_stride > x.source_stride == size and planes.target_stride == size
    if not is_planar or planes.extent > build.limits.stride or build.limits.transposes:
        return False
    shape = y.extent, planes.extent, x.extent
    source = replace(move.source, shape=shape, strides=(y.source_stride, planes.source_stride, size))
    target = replace(
        move.target, shape=(y.extent, x.extent, planes.extent), strides=tuple(axis.target_stride for axis in axes)
    )
    rows = _scratch(build, source)
    depth = largest_divisor(x.extent, BRICK_CHANNELS)
    for plane in spans(planes.extent, 1):  # each on its own, since a ring needs one length of row
        ifm, ofm = (_rows_of(region.along(1, plane), depth) for region in (source, rows))
        build.add(Operation.MAX_POOL, ifm, ofm)
    build.move(rows.permuted((0, 2, 1)), target)
    return True


def _rows_of(plane: Region, depth: int) -> View:
    """In pixels of this depth."""
    height, _, count = plane.shape
    strides = plane.strides[0], depth * plane.element_bytes
    return View(plane.buffer, plane.dtype, height, count // depth, depth, *strides, plane.offset)


def _scratch(build: Builder, like: Region) -> Region:
    return Region.dense(build.scratch("staged", like.dtype, natural_shape(like.shape)).buffer, like.dtype, like.shape)


def _copy(build: Builder, move: Move, cheapest: _Cheapest) -> None:
    shape = cheapest(axes_of_move(move), move.source.element_bytes)
    filters = None if shape.picks is None else picking_filters(shape.picks, shape.depth_in, shape.taps)
    window = Window(height=shape.taps, stride_y=shape.taps if shape.y.extent > 1 else 1)
    for ifm, ofm in _views(move, shape):
        if shape.transposes:
            build.add(Operation.TRANSPOSE, ifm, replace(ofm, width=shape.depth_in))
        elif shape.reverses:
            build.add(Operation.REVERSE, ifm, ofm)
        else:
            _add(build, ifm, ofm, filters, window)


def _add(build: Builder, ifm: View, ofm: View, filters: Filters | None, window: Window) -> None:
    if ifm.element_bytes == 4 and build.limits.preloads_sums:
        build.add(Operation.NO_POOL, ifm, ofm, scale=Scale())
    elif ifm.element_bytes > 2:  # of a fill
        build.move(ifm, ofm)
    elif filters is None:
        build.add(Operation.MAX_POOL, ifm, ofm)  # of one element: the fastest operation that there is
    else:
        filters.apply(build, ifm, ofm, window)


def _views(move: Move, shape: CopyShape) -> Iterator[tuple[View, View]]:
    source, target, y, x = move.source, move.target, shape.y, shape.x
    ifm = View(
        source.buffer, source.dtype, y.extent * shape.taps, x.extent, shape.depth_in, y.source_stride, x.source_stride
    )
    ofm = View(target.buffer, source.dtype, y.extent, x.extent, shape.depth_out, y.target_stride, x.target_stride)
    start = target.offset - shape.backwards * target.element_bytes
    for indices in product(*(range(axis.extent) for axis in shape.loops)):
        steps = list(zip(indices, shape.loops, strict=True))
        yield (
            replace(ifm, offset=source.offset + sum(index * axis.source_stride for index, axis in steps)),
            replace(ofm, offset=start + sum(index * axis.target_stride for index, axis in steps)),
        )
