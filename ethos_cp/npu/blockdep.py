"""How many blocks of one kernel command may still be unwritten when the next one starts."""

from typing import NamedTuple

from ethos_cp.hw.npu import BRICK_CHANNELS
from ethos_cp.integers import ceil_div, round_up
from ethos_cp.ir.program import Operation, Window
from ethos_cp.schedule.launches import KernelLaunch, Padding
from ethos_cp.schedule.placed_views import PlacedView


class _Box(NamedTuple):
    rows: range
    columns: range
    channels: range


class Jobs(NamedTuple):
    """How a command goes through its work."""

    launch: KernelLaunch
    slice_depth: int  # of the input, if the operation mixes channels
    input_unit: tuple[int, int]  # rows and columns that are read as one
    most: int  # the highest BLOCKDEP to consider


def safe_blockdep(previous: KernelLaunch, jobs: Jobs, conservative: bool, is_in_order: bool = True) -> int:
    """At most j + b, whenever job j reads what the b-th last block of the previous command writes.

    `is_in_order` says that both commands work through their maps as those are given.
    """
    launch, written, bound = jobs.launch, previous.ofm.ranges(), jobs.most
    own = len(launch.inputs) - len(launch.kernel.link_inputs)
    inputs = [
        (ifm, position >= own or launch.kernel.operation.is_elementwise)
        for position, ifm in enumerate(launch.inputs)
        if any(one.meets(other) for one in ifm.ranges() for other in written)
    ]
    if not inputs:
        return bound
    if not is_in_order or (
        launch.kernel.operation is Operation.MATMUL and any(ifm is launch.inputs[1] for ifm, _ in inputs)
    ):
        return 0
    if conservative and any(is_alongside and ifm.view.shape != launch.kernel.ofm.shape for ifm, is_alongside in inputs):
        return 0  # as Vela has it for a broadcast input
    total = _block_count(previous)
    last_blocks = [_block(previous, total - 1 - back) for back in range(min(total, bound))]
    for job in range(jobs.most):
        for ifm, is_alongside in inputs if job < bound else ():
            if box := _job_input(jobs, ifm, is_alongside, job):
                for back, block in enumerate(last_blocks[: bound - job]):
                    if _share_bytes(ifm, box, previous.ofm, block):
                        bound = job + back
                        break
    return bound


def _block_count(launch: KernelLaunch) -> int:
    ofm, block = launch.ofm, launch.plan.config.block
    return ceil_div(ofm.height, block.height) * ceil_div(ofm.width, block.width) * ceil_div(ofm.depth, block.depth)


def _block(launch: KernelLaunch, number: int) -> _Box:
    """Blocks run channels first, then columns, then rows."""
    ofm, block = launch.ofm, launch.plan.config.block
    number, deep = divmod(number, ceil_div(ofm.depth, block.depth))
    down, across = divmod(number, ceil_div(ofm.width, block.width))
    extents = ofm.height, ofm.width, ofm.depth
    return _Box(
        *(
            range(extent)[at * side :][:side]
            for at, side, extent in zip((down, across, deep), block, extents, strict=True)
        )
    )


def _job_input(jobs: Jobs, ifm: PlacedView, is_alongside: bool, job: int) -> _Box | None:
    """What a job reads. A convolution has one job for each slice of the input's channels in each block."""
    launch, slice_depth, (unit_rows, unit_columns) = jobs.launch, jobs.slice_depth, jobs.input_unit
    kernel = launch.kernel
    window, padding = (Window(), Padding()) if is_alongside else (kernel.window, launch.padding)
    mixes = kernel.operation.mixes_channels and not is_alongside
    number, part = divmod(job, ceil_div(ifm.depth, slice_depth) if mixes else 1)
    if number >= _block_count(launch):
        return None
    block, spare = _block(launch, number), kernel.operation.is_resize  # which reads both neighbours of each position

    def reach(outputs: range, stride: int, span: int, before: int, extent: int, zoom: int, unit: int) -> range:
        if extent == 1:  # also a broadcast
            return range(1)
        start = min(max(0, (outputs[0] * stride - before) // zoom - spare), extent - 1)
        end = max(ceil_div(outputs[-1] * stride - before + span, zoom) + spare, 1)
        return range(start, min(extent, start + round_up(end - start, unit)))

    rows = reach(block.rows, window.stride_y, window.span_y, padding.top, ifm.height, window.zoom, unit_rows)
    columns = reach(block.columns, window.stride_x, window.span_x, padding.left, ifm.width, window.zoom_x, unit_columns)
    channels = range(ifm.depth)[part * slice_depth :][:slice_depth] if mixes or ifm.depth == 1 else block.channels
    return _Box(rows, columns, channels) if rows and columns else None


def _share_bytes(one: PlacedView, box: _Box, other: PlacedView, other_box: _Box) -> bool:
    """False only if they surely do not."""
    if not any(a.meets(b) for a in one.ranges_of(*box) for b in other.ranges_of(*other_box)):
        return False
    low, high = one.row_extent(box.columns, box.channels)
    other_low, other_high = other.row_extent(other_box.columns, other_box.channels)
    shifts = {theirs - ours for ours in one.row_starts(box.rows) for theirs in other.row_starts(other_box.rows)}
    return any(
        _share_in_row(one, box, other, other_box, shift)
        for shift in shifts
        if low < other_high + shift and other_low + shift < high
    )


def _share_in_row(one: PlacedView, box: _Box, other: PlacedView, other_box: _Box, shift: int) -> bool:
    """Two rows whose extents meet may still interleave: by channels in NHWC, by columns in NHCWB16."""
    if (one.bricked, one.stride_x, one.stride_c) != (other.bricked, other.stride_x, other.stride_c):
        return True
    if one.bricked:
        period = one.stride_c
        unit = other_unit = BRICK_CHANNELS * one.view.element_bytes
        ours, theirs = box.columns, other_box.columns
    else:
        period, unit, other_unit = one.stride_x, one.view.element_bytes, other.view.element_bytes
        ours, theirs = box.channels, other_box.channels
    if period <= 0:
        return True
    gap = (theirs[0] * other_unit + shift - ours[0] * unit) % period
    return gap < len(ours) * unit or gap + len(theirs) * other_unit > period
