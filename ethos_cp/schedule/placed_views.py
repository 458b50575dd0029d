"""Where the parts of feature maps are in memory."""

from __future__ import annotations

from typing import NamedTuple

from ethos_cp.hw.npu import BRICK_CHANNELS
from ethos_cp.integers import ceil_div
from ethos_cp.ir.program import View
from ethos_cp.schedule.decisions import Place
from ethos_cp.schedule.geometry import RowGeometry


class ByteRange(NamedTuple):
    """Bytes `start` to `end - 1` of a region."""

    region: int
    start: int
    end: int

    def meets(self, other: ByteRange) -> bool:
        return self.region == other.region and self.start < other.end and other.start < self.end


class PlacedView(NamedTuple):
    """Part of a view, as the registers describe it. Rows from `top_rows` on have wrapped round a ring."""

    view: View
    region: int
    bricked: bool
    height: int
    width: int
    depth: int
    top_base: int
    top_rows: int
    wrapped_base: int
    stride_y: int
    stride_x: int
    stride_c: int
    offset: int  # of its first element, were the view's buffer stored whole and dense

    def ranges(self) -> list[ByteRange]:
        return self.ranges_of(range(self.height), range(self.width), range(self.depth))

    def ranges_of(self, rows: range, columns: range, channels: range) -> list[ByteRange]:
        """One range for each tile that a box of it touches, from the box's lowest byte there to its highest."""
        low, high = self.row_extent(columns, channels)
        found = []
        for base, first, last in self._tiles(rows):
            ends = base + first * self.stride_y, base + last * self.stride_y
            found.append(ByteRange(self.region, min(ends) + low, max(ends) + high))
        return found

    def row_starts(self, rows: range) -> list[int]:
        return [base + row * self.stride_y for base, first, last in self._tiles(rows) for row in range(first, last + 1)]

    def row_extent(self, columns: range, channels: range) -> tuple[int, int]:
        """The bytes of one row that hold these columns and channels, counted from the row's start."""
        size = self.view.element_bytes
        ends = columns[0] * self.stride_x, columns[-1] * self.stride_x
        if self.bricked:
            first, last = channels[0] // BRICK_CHANNELS, channels[-1] // BRICK_CHANNELS
            return ends[0] + first * self.stride_c, ends[1] + last * self.stride_c + BRICK_CHANNELS * size
        return min(ends) + channels[0] * self.view.stride_c, max(ends) + channels[-1] * self.view.stride_c + size

    def _tiles(self, rows: range) -> list[tuple[int, int, int]]:
        found = []
        if rows[0] < self.top_rows:
            found.append((self.top_base, rows[0], min(rows.stop, self.top_rows) - 1))
        if rows.stop > self.top_rows:
            found.append((self.wrapped_base, max(rows[0] - self.top_rows, 0), rows[-1] - self.top_rows))
        return found


def placed_view(
    view: View, geometry: RowGeometry, place: Place, rows: range, width: int, channels: range
) -> PlacedView:
    size = view.element_bytes
    start = offset = view.offset + rows[0] * view.stride_y + channels[0] * view.stride_c
    height, stride_y, stride_x, stride_c = len(rows), view.stride_y, view.stride_x, 0
    top_rows, wrapped = height, 0
    if place.is_slice:
        stride_x = BRICK_CHANNELS * size
        start, stride_y = 0, view.width * stride_x
    elif place.bricked or place.ring_rows:
        pitch = geometry.stored_line_bytes(place.bricked)
        line, inside = divmod(start, geometry.line_bytes)
        step = max(1, view.stride_y // geometry.line_bytes) if view.height > 1 else 1
        if place.bricked:
            column, channel_bytes = divmod(inside, geometry.pixel_bytes)
            stride_x = BRICK_CHANNELS * size
            stride_c = geometry.width * stride_x
            inside = channel_bytes // stride_x * stride_c + column * stride_x
        if place.ring_rows:
            line = (line + place.ring_phase) % place.ring_rows
            top_rows = min(height, ceil_div(place.ring_rows - line, step))
            wrapped = (line + top_rows * step) % place.ring_rows * pitch + inside
        start, stride_y = line * pitch + inside, step * pitch
    return PlacedView(
        view,
        place.region,
        place.bricked,
        height,
        width,
        len(channels),
        place.address + start,
        top_rows,
        place.address + wrapped,
        stride_y,
        stride_x,
        stride_c,
        offset,
    )
