"""The commands of a stream, before they are synchronised and encoded."""

from collections.abc import Callable
from typing import NamedTuple

from ethos_cp.hw.npu import LUT_SLOT_BYTES, Npu
from ethos_cp.hw.registers import LUT_REGION
from ethos_cp.integers import ceil_div
from ethos_cp.ir.program import Kernel, Operation, View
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
    window, width, operation = kernel.window, kernel.ofm.width, kernel.operation
    rows = range(stripe.first_row, stripe.end_row)

    def alongside(view: View) -> PlacedView:
        return locate(view, rows if view.height > 1 else range(1), view.width, channels if view.depth > 1 else range(1))

    def whole_rows(view: View) -> PlacedView:
        return locate(view, rows, view.width, range(view.depth))

    ofm, padding = locate(kernel.ofm, rows, width, channels), Padding()
    own = kernel.inputs[: 1 + bool(kernel.ifm2)]
    if operation.is_elementwise:
        inputs = tuple(map(alongside, own))
    elif operation in (Operation.MATMUL, Operation.GATHER) or operation.moves_channels:
        inputs = tuple(map(whole_rows, own))
    else:
        ifm = kernel.ifm
        top, read, bottom = _reach(rows, window.stride_y, window.span_y, window.pad_top, ifm.height, window.zoom)
        left, columns, right = _reach(
            range(width), window.stride_x, window.span_x, window.pad_left, ifm.width, window.zoom_x
        )
        inputs = (locate(ifm, read, len(columns), range(ifm.depth) if operation.mixes_channels else channels),)
        padding = Padding(top, left, right, bottom)
    return KernelLaunch(kernel, plan, (*inputs, *map(alongside, kernel.link_inputs)), ofm, padding, stripe.lut_slot)


def rows_read(kernel: Kernel, rows: range) -> range:
    window = kernel.window
    return _reach(rows, window.stride_y, window.span_y, window.pad_top, kernel.ifm.height, window.zoom)[1]


def _reach(outputs: range, stride: int, span: int, padding: int, inputs: int, zoom: int) -> tuple[int, range, int]:
    """The padding before, the inputs and the padding after. No register holds the input's size: these imply it.

    A resize may start within an input, and its padding is then negative.
    """
    start, end = outputs[0] * stride - padding, outputs[-1] * stride - padding + span
    real_end = min(end, inputs * zoom)
    first = max(0, start) // zoom
    return first * zoom - start, range(first, ceil_div(real_end, zoom)), end - real_end


def lut_range(npu: Npu, slot: int, size_bytes: int) -> ByteRange:
    """Where a DMA puts a table."""
    start = npu.lut_address + slot * LUT_SLOT_BYTES
    return ByteRange(LUT_REGION, start, start + size_bytes)
