"""Which bytes a command touches."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ethos_cp.hw.npu import BRICK_CHANNELS
from ethos_cp.ir.graph import Array
from ethos_cp.sim.boxes import ByteBox
from ethos_cp.sim.commands import Area, FeatureMap, Interval

ByteBoxes = list[ByteBox]


class Tile(NamedTuple):
    """The part of an area that lies in one tile."""

    top: int
    left: int
    height: int
    width: int
    address: int  # of channel 0 of its first pixel


def whole(feature_map: FeatureMap) -> Area:
    height, width, depth = feature_map.shape
    return (0, height), (0, width), (0, depth)


def all_tiles(feature_map: FeatureMap) -> Iterator[Tile]:
    return tiles(feature_map, (0, feature_map.shape.height), (0, feature_map.shape.width))


def tiles(feature_map: FeatureMap, rows: Interval, columns: Interval) -> Iterator[Tile]:
    (top, bottom), (left, right), width0 = rows, columns, feature_map.width0
    for side, x_origin, x0, x1, fold in (
        (0, 0, left, min(right, width0), feature_map.height0),
        (1, width0, max(left, width0), right, feature_map.height1),
    ):
        if x0 >= x1:
            continue
        for tile, y_origin, y0, y1 in ((side, 0, top, min(bottom, fold)), (side + 2, fold, max(top, fold), bottom)):
            if y0 < y1:
                offset = (y0 - y_origin) * feature_map.stride_y + (x0 - x_origin) * feature_map.stride_x
                yield Tile(y0, x0, y1 - y0, x1 - x0, feature_map.bases[tile] + offset)


def map_bytes(feature_map: FeatureMap, base: int, area: Area | None = None, whole_bricks: bool = False) -> ByteBoxes:
    """The bytes of a feature map in a region that starts at `base`. In bricks, an area starts at a whole brick."""
    rows, columns, (first, last) = area or whole(feature_map)
    size, boxes = feature_map.element_bytes, []
    for _, _, height, width, address in tiles(feature_map, rows, columns):
        across, down = (width, feature_map.stride_x), (height, feature_map.stride_y)
        if not feature_map.bricked:
            boxes.append(_box(base + address + first * size, (last - first) * size, across, down))
            continue
        address += base + first // BRICK_CHANNELS * feature_map.stride_c
        bricks, rest = divmod(last - first, BRICK_CHANNELS)
        if rest and whole_bricks:
            bricks, rest = bricks + 1, 0
        if bricks:
            boxes.append(_box(address, BRICK_CHANNELS * size, across, (bricks, feature_map.stride_c), down))
        if rest:
            boxes.append(_box(address + bricks * feature_map.stride_c, rest * size, across, down))
    return boxes


def element_addresses(feature_map: FeatureMap, base: int) -> Array:
    rows, columns, (_, depth) = whole(feature_map)
    brick, lane = np.divmod(np.arange(depth), BRICK_CHANNELS if feature_map.bricked else depth)
    in_pixel = base + brick * feature_map.stride_c + lane * feature_map.element_bytes
    addresses = np.empty(feature_map.shape, np.int64)
    for top, left, height, width, address in tiles(feature_map, rows, columns):
        y, x, _ = np.ogrid[:height, :width, :1]
        pixels = address + y * feature_map.stride_y + x * feature_map.stride_x
        addresses[top : top + height, left : left + width] = pixels + in_pixel
    return addresses


def dma_view(memory: Array, end: FeatureMap, base: int) -> Array:
    """One of a transfer's `maps`, in the order of the transfer."""
    return np.ndarray(end.shape, memory.dtype, memory, base + end.bases[0], (end.stride_y, end.stride_x, 1))


def _box(start: int, run_bytes: int, *axes: tuple[int, int]) -> ByteBox:
    """Repeats a run along each (count, stride), innermost first, and joins runs that touch."""
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    reach = 0
    for count, stride in axes:
        if count <= 1 or not stride:
            continue
        if stride < 0:
            start, stride = start + (count - 1) * stride, -stride
        if stride <= run_bytes:
            run_bytes += (count - 1) * stride
        else:
            shape, strides, reach = (count, *shape), (stride, *strides), reach + (count - 1) * stride
    end = start + reach + run_bytes
    return ByteBox(start, end, (*shape, run_bytes), (*strides, 1)) if shape else ByteBox(start, end)


class Canvas:
    """Answers exact questions about footprints by painting them. It is blank between questions."""

    def __init__(self, size_bytes: int) -> None:
        self._paint = np.zeros(size_bytes, bool)

    def meet(self, some: ByteBoxes, others: ByteBoxes) -> bool:
        for one in some:
            for other in others:
                if one.start < other.end and other.start < one.end and self._boxes_meet(one, other):
                    return True
        return False

    def count(self, footprint: ByteBoxes) -> int:
        """How many different bytes there are."""
        if len(footprint) == 1 and not footprint[0].shape:
            return footprint[0].end - footprint[0].start
        found = 0
        for box in footprint:
            box.of(self._paint)[...] = True
        for box in footprint:
            hull = self._paint[box.start : box.end]
            found += int(np.count_nonzero(hull))
            hull[:] = False
        return found

    def _boxes_meet(self, one: ByteBox, other: ByteBox) -> bool:
        if not one.shape and not other.shape:
            return True
        painted = one.of(self._paint)
        painted[...] = True
        met = bool(other.of(self._paint).any())
        painted[...] = False
        return met
