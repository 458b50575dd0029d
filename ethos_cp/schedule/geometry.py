"""The rows and pixels that all views of a buffer agree on, which decide how it can be stored."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ethos_cp.hw.npu import BRICK_CHANNELS
from ethos_cp.hw.u55.npus import U55Npu
from ethos_cp.integers import round_up
from ethos_cp.ir.program import Buffer, Kernel, Operation, Program, View


class Frame(NamedTuple):
    """A buffer as a stack of lines. A line is a row if the views agree on one, and otherwise a byte."""

    lines: int
    line_bytes: int
    has_rows: bool = False
    pixel_bytes: int = 0  # 0 if the views do not agree on pixels
    element_bytes: int = 1
    may_brick: bool = False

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
    return (view.width - 1) * abs(view.stride_x) + view.depth * view.element_bytes


def first_byte(view: View) -> int:
    """The lowest byte of the view's first row."""
    return view.offset + min(0, (view.width - 1) * view.stride_x)


def frames_of(program: Program, npu: U55Npu) -> dict[Buffer, Frame]:
    views: dict[Buffer, list[View]] = defaultdict(list)
    plain = set(program.ports.values())
    outputs: dict[Buffer, list[View]] = defaultdict(list)
    for kernel in program.kernels:
        for view in kernel.views:
            views[view.buffer].append(view)
        outputs[kernel.ofm.buffer].append(kernel.ofm)
        if _reads_only_nhwc(kernel, npu):
            plain.add(kernel.ifm.buffer)
    frames = {buffer: Frame(buffer.size_bytes, 1) for buffer in program.ports.values()}
    for buffer, group in views.items():
        frame = _frame(buffer, group)
        bricks = buffer.data is None and buffer not in plain and _fits_bricks(frame, group, outputs[buffer])
        frames[buffer] = frame._replace(may_brick=bricks)
    return frames


def _reads_only_nhwc(kernel: Kernel, npu: U55Npu) -> bool:
    return kernel.operation is Operation.REDUCE_SUM and (kernel.ifm.element_bytes == 4 or npu.cores > 1)


def _frame(buffer: Buffer, views: list[View]) -> Frame:
    steps_y = {view.stride_y for view in views if view.height > 1}
    pitch = min(steps_y, default=buffer.size_bytes)
    if (
        pitch <= 0
        or any(step % pitch for step in (*steps_y, buffer.size_bytes))
        or any(first_byte(view) % pitch + row_bytes(view) > pitch for view in views)
    ):
        return Frame(buffer.size_bytes, 1)
    frame = Frame(buffer.size_bytes // pitch, pitch, has_rows=True)
    steps_x = {view.stride_x for view in views if view.width > 1}
    pixel, sizes = min(steps_x, default=pitch), {view.element_bytes for view in views}
    if (
        pixel <= 0
        or len(steps_x) > 1
        or len(sizes) > 1
        or pitch % pixel
        or any(view.offset % pixel + view.depth * view.element_bytes > pixel for view in views)
    ):
        return frame
    return frame._replace(pixel_bytes=pixel, element_bytes=sizes.pop())


def _fits_bricks(frame: Frame, views: Iterable[View], outputs: Iterable[View]) -> bool:
    """Every view starts a brick, and no output ends inside one that another fills: the write may clobber the rest."""
    if not frame.pixel_bytes:
        return False

    def channel(view: View) -> int:
        return view.offset % frame.pixel_bytes // frame.element_bytes

    ends = (channel(view) + view.depth for view in outputs)
    return not any(channel(view) % BRICK_CHANNELS for view in views) and all(
        end % BRICK_CHANNELS == 0 or end == frame.depth for end in ends
    )
