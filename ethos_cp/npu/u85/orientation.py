"""How a kernel's strides become the NPU's own transpositions and reversals.

Every map that a U85 is given has positive strides, and its rows further apart than its columns.
"""

from dataclasses import replace
from typing import NamedTuple

from ethos_cp.hw.npu import Hwc
from ethos_cp.ir.program import Kernel, Operation
from ethos_cp.lower.machinery.views import is_transposed, reversed_axes, swap_rows_and_columns
from ethos_cp.schedule.launches import KernelLaunch
from ethos_cp.schedule.placed_views import PlacedView

UNCHANGED = (0, 1, 2)


class Orientation(NamedTuple):
    turns_input: bool = False  # the NPU takes the kernel's rows as columns
    turns_output: bool = False
    axes: tuple[int, ...] = UNCHANGED  # for the stored rows, columns and channels: the axis that each is computed as
    reversed_axis: int | None = None

    @property
    def is_plain(self) -> bool:
        return self == Orientation()

    def computed(self, ofm: Hwc) -> Hwc:
        """The shape that the NPU works through, for some rows of the kernel's output."""
        stored = Hwc(ofm.width, ofm.height, ofm.depth) if self.turns_output else ofm
        return Hwc(*(stored[self.axes.index(axis)] for axis in range(3)))


def orientation_of(kernel: Kernel) -> Orientation:
    """Only a copy may have a transposed input."""
    turns_input, turns_output = is_transposed(kernel.ifm), is_transposed(kernel.ofm)
    computed = "xyc" if turns_input else "yxc"
    first, second, third = "ycx" if kernel.operation is Operation.TRANSPOSE else "yxc"
    stored = (second, first, third) if turns_output else (first, second, third)
    backwards = [2] if kernel.operation is Operation.REVERSE else reversed_axes(kernel.ofm)
    return Orientation(
        turns_input, turns_output, tuple(map(computed.index, stored)), backwards[0] if backwards else None
    )


def oriented(launch: KernelLaunch) -> KernelLaunch:
    """With its maps as the registers give them."""
    if launch.kernel.operation is Operation.GATHER:  # each index stands for a column
        source, indices = launch.inputs
        columns = replace(indices.view, width=indices.depth, depth=1, stride_x=indices.view.element_bytes)
        return launch._replace(inputs=(source, indices._replace(view=columns)))
    orientation, ofm = orientation_of(launch.kernel), _forwards(launch.ofm)
    inputs = (_turned(launch.inputs[0]), *launch.inputs[1:]) if orientation.turns_input else launch.inputs
    return launch._replace(inputs=inputs, ofm=_turned(ofm) if orientation.turns_output else ofm)


def _forwards(part: PlacedView) -> PlacedView:
    """A map with a negative stride is never in a ring or in bricks, so it has the strides of its view."""
    if min(part.stride_y, part.stride_x) >= 0:
        return part
    lowest = min(0, (part.height - 1) * part.stride_y) + min(0, (part.width - 1) * part.stride_x)
    view = replace(part.view, stride_y=abs(part.stride_y), stride_x=abs(part.stride_x))
    return part._replace(
        view=view,
        top_base=part.top_base + lowest,
        offset=part.offset + lowest,
        stride_y=view.stride_y,
        stride_x=view.stride_x,
    )


def _turned(part: PlacedView) -> PlacedView:
    """Such a map is never in a ring."""
    return part._replace(
        view=swap_rows_and_columns(part.view),
        stride_y=part.stride_x,
        stride_x=part.stride_y,
        height=part.width,
        width=part.height,
        top_rows=part.width,
    )
