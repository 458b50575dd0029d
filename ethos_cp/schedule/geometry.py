"""The rows and pixels that all views of a buffer agree on, which decide how it can be stored."""

from collections import defaultdict
from typing import NamedTuple

from ethos_cp.hw.npu import BRICK_CHANNELS
from ethos_cp.integers import round_up
from ethos_cp.ir.program import Buffer, Program, View


class RowGeometry(NamedTuple):
    """A buffer as a stack of lines. A line is a row if the views agree on one, and otherwise a byte."""

    lines: int
    line_bytes: int
    has_rows: bool = False
    pixel_bytes: int = 0  # 0 if the views do not agree on pixels
    element_bytes: int = 1

    @property
    def depth(self) -> int:
        return self.pixel_bytes // self.element_bytes

    @property
    def width(self) -> int:
        return self.line_bytes // self.pixel_bytes

    def stored_line_bytes(self, bricked: bool) -> int:
        return self.width * round_up(self.depth, BRICK_CHANNELS) * self.element_bytes if bricked else self.line_bytes


def row_bytes(view: View) -> int:
    """From the first byte of one of the view's rows to its last."""
    return (view.width - 1) * abs(view.stride_x) + (view.depth - 1) * view.stride_c + view.element_bytes


def first_byte(view: View) -> int:
    """The lowest byte of the view's first row."""
    return view.offset + min(0, (view.width - 1) * view.stride_x)


def views_by_buffer(program: Program) -> dict[Buffer, list[View]]:
    views: dict[Buffer, list[View]] = defaultdict(list)
    for kernel in program.kernels:
        for view in kernel.views:
            views[view.buffer].append(view)
    return views


def geometries_of(program: Program) -> dict[Buffer, RowGeometry]:
    ports = {buffer: RowGeometry(buffer.size_bytes, 1) for buffer in program.ports.values()}
    return ports | {buffer: geometry_of(buffer, views) for buffer, views in views_by_buffer(program).items()}


def geometry_of(buffer: Buffer, views: list[View]) -> RowGeometry:
    steps_y = {view.stride_y for view in views if view.height > 1}
    pitch = min(steps_y, default=buffer.size_bytes)
    if (
        pitch <= 0
        or any(view.plane_bytes for view in views)
        or any(step % pitch for step in (*steps_y, buffer.size_bytes))
        or any(first_byte(view) % pitch + row_bytes(view) > pitch for view in views)
    ):
        return RowGeometry(buffer.size_bytes, 1)
    geometry = RowGeometry(buffer.size_bytes // pitch, pitch, has_rows=True)
    steps_x = {view.stride_x for view in views if view.width > 1}
    pixel, sizes = min(steps_x, default=pitch), {view.element_bytes for view in views}
    if (
        pixel <= 0
        or len(steps_x) > 1
        or len(sizes) > 1
        or pitch % pixel
        or any(view.offset % pixel + view.depth * view.element_bytes > pixel for view in views)
    ):
        return geometry
    return geometry._replace(pixel_bytes=pixel, element_bytes=sizes.pop())
