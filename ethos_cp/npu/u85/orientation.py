"""How a kernel's strides become the NPU's own transpositions and reversals.

Every map that a U85 is given has positive strides, and its rows further apart than its columns.
"""

from dataclasses import replace
from typing import NamedTuple

from ethos_cp.hw.npu import Hwc
from ethos_cp.ir.program import Kernel, Operation
from ethos_cp.lower.machinery.views import is_transposed, reversed_axes, stored_axes
from ethos_cp.schedule.launches import KernelLaunch
from ethos_cp.schedule.placed_views import PlacedView

UNCHANGED = (0, 1, 2)
TURNED = (1, 0, 2)


class Orientation(NamedTuple):
    turns_input: bool = False  # the NPU takes the kernel's rows as columns
    stored: tuple[int, ...] = UNCHANGED  # the axes of the output's view, as they lie in memory
    axes: tuple[int, ...] = UNCHANGED  # for the stored rows, columns and channels: the axis that each is computed as
    reversed_axis: int | None = None

    @property
    def is_plain(self) -> bool:
        return self == Orientation()

    def computed(self, ofm: Hwc) -> Hwc:
        """The shape that the NPU works through, for some rows of the kernel's output."""
        return Hwc(*(ofm[self.stored[self.axes.index(axis)]] for axis in range(3)))


def orientation_of(kernel: Kernel) -> Orientation:
    """Only a copy may have a transposed input."""
    turns_input, stored = is_transposed(kernel.ifm), stored_axes(kernel.ofm)
    computed = "xyc" if turns_input else "yxc"
    viewed = "ycx" if kernel.operation is Operation.TRANSPOSE else "yxc"
    axes = tuple(computed.index(viewed[axis]) for axis in stored)
    backwards = [2] if kernel.operation is Operation.REVERSE else reversed_axes(kernel.ofm)
    return Orientation(turns_input, stored, axes, backwards[0] if backwards else None)


def oriented(launch: KernelLaunch) -> KernelLaunch:
    """With its maps as the registers give them."""
    if launch.kernel.operation is Operation.GATHER:  # each index stands for a column
        source, indices = launch.inputs
        columns = replace(indices.view, width=indices.depth, depth=1, stride_x=indices.view.element_bytes)
        return launch._replace(inputs=(source, indices._replace(view=columns)))
    orientation, ofm = orientation_of(launch.kernel), _forwards(launch.ofm)
    first, *others = launch.inputs
    inputs = _permuted(first, TURNED if orientation.turns_input else UNCHANGED), *others
    return launch._replace(inputs=inputs, ofm=_permuted(ofm, orientation.stored))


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


def _permuted(part: PlacedView, axes: tuple[int, ...]) -> PlacedView:
    """A map whose axes change places is never in a ring or in bricks."""
    if axes == UNCHANGED:
        return part
    view = part.view
    height, width, depth = ((part.height, part.width, part.depth)[axis] for axis in axes)
    stride_y, stride_x, _ = ((view.stride_y, view.stride_x, view.stride_c)[axis] for axis in axes)
    stride_x = max(stride_x, depth * view.element_bytes)  # a single column may have come with any stride
    return part._replace(
        view=replace(
            view, height=height, width=width, depth=depth, stride_y=stride_y, stride_x=stride_x, plane_bytes=0
        ),
        height=height,
        width=width,
        depth=depth,
        top_rows=height,
        stride_y=stride_y,
        stride_x=stride_x,
    )
