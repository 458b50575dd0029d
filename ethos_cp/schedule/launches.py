"""The commands of a stream, before they are synchronised and encoded."""

from collections.abc import Callable
from typing import NamedTuple

from ethos_cp.integers import ceil_div
from ethos_cp.ir.program import Kernel, View
from ethos_cp.schedule.decisions import KernelPlan
from ethos_cp.schedule.placed_views import ByteRange, PlacedView
from ethos_cp.schedule.stripes import Stripe


class Padding(NamedTuple):
    top: int = 0
    left: int = 0
    right: int = 0
    bottom: int = 0


class KernelLaunch(NamedTuple):
    """One kernel command: a stripe or a depth slice of a kernel."""

    kernel: Kernel
    plan: KernelPlan
    inputs: tuple[PlacedView, ...]
    ofm: PlacedView
    padding: Padding
    lut_slot: int | None
    weights: tuple[ByteRange, ...] = ()  # one for each core
    scales: tuple[ByteRange, ...] = ()
    sources: tuple[int, ...] = ()  # where each of those is among the constants


class DmaLaunch(NamedTuple):
    """One DMA command."""

    source: ByteRange
    destination: ByteRange
    is_held: bool = False  # until the latest kernel is the only one running


Locate = Callable[[View, range, int, range], PlacedView]


def kernel_launch(kernel: Kernel, plan: KernelPlan, stripe: Stripe, channels: range, locate: Locate) -> KernelLaunch:
    window, width = kernel.window, kernel.ofm.width
    rows = range(stripe.first_row, stripe.end_row)
    ofm = locate(kernel.ofm, rows, width, channels)
    if kernel.operation.is_elementwise:
        inputs = [locate(v, rows if v.height > 1 else range(1), v.width, range(v.depth)) for v in kernel.inputs]
        return KernelLaunch(kernel, plan, tuple(inputs), ofm, Padding(), stripe.lut_slot)
    ifm, zoom = kernel.ifm, window.zoom
    top, read, bottom = _reach(rows, window.stride_y, window.span_y, window.pad_top, ifm.height, zoom)
    left, columns, right = _reach(range(width), window.stride_x, window.span_x, window.pad_left, ifm.width, zoom)
    located = locate(ifm, read, len(columns), range(ifm.depth) if kernel.operation.mixes_channels else channels)
    return KernelLaunch(kernel, plan, (located,), ofm, Padding(top, left, right, bottom), stripe.lut_slot)


def rows_read(kernel: Kernel, rows: range) -> range:
    window = kernel.window
    return _reach(rows, window.stride_y, window.span_y, window.pad_top, kernel.ifm.height, window.zoom)[1]


def _reach(outputs: range, stride: int, span: int, padding: int, inputs: int, zoom: int) -> tuple[int, range, int]:
    """The padding before, the inputs and the padding after. No register holds the input's size: these imply it."""
    start, end = outputs[0] * stride - padding, outputs[-1] * stride - padding + span
    real_end = min(end, inputs * zoom)
    return max(0, -start), range(max(0, start) // zoom, ceil_div(real_end, zoom)), end - real_end
