"""How a kernel's strides become the NPU's own transpositions and reversals.

Every map that a U85 is given has positive strides, and its rows further apart than its columns.
"""

from typing import NamedTuple

from ethos_cp.hw.npu import Hwc
from ethos_cp.ir.program import Kernel, Operation
from ethos_cp.lower.machinery.views import is_transposed, reversed_axes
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
    backwards = reversed_axes(kernel.ofm)
    return Orientation(
        turns_input, turns_output, tuple(map(computed.index, stored)), backwards[0] if backwards else None
    )


def oriented(launch: KernelLaunch, orientation: Orientation) -> KernelLaunch:
    """With its maps as the registers give them."""
    ofm = launch.ofm
    if min(ofm.stride_y, ofm.stride_x) < 0:
        lowest = min(0, (ofm.height - 1) * ofm.stride_y) + min(0, (ofm.width - 1) * ofm.stride_x)
        ofm = ofm._replace(top_base=ofm.top_base + lowest, stride_y=abs(ofm.stride_y), stride_x=abs(ofm.stride_x))
    inputs = (_turned(launch.inputs[0]), *launch.inputs[1:]) if orientation.turns_input else launch.inputs
    return launch._replace(inputs=inputs, ofm=_turned(ofm) if orientation.turns_output else ofm)


def _turned(part: PlacedView) -> PlacedView:
    """Such a map is never in a ring."""
    return part._replace(
        stride_y=part.stride_x, stride_x=part.stride_y, height=part.width, width=part.height, top_rows=part.width
    )
