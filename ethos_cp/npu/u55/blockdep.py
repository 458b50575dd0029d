"""How many blocks of one kernel command may still be unwritten when the next one starts."""

from typing import NamedTuple

from ethos_cp.hw.npu import BRICK_CHANNELS
from ethos_cp.hw.u55.npus import MAX_BLOCKDEP, U55Npu
from ethos_cp.hw.u55.rates import input_slice_depth
from ethos_cp.integers import ceil_div, round_up
from ethos_cp.npu.u55.blocks import as_u55_config
from ethos_cp.schedule.launches import KernelLaunch
from ethos_cp.schedule.placed_views import PlacedView


class _Box(NamedTuple):
    rows: range
    columns: range
    channels: range


def blockdep(npu: U55Npu, previous: KernelLaunch | None, launch: KernelLaunch, conservative: bool) -> int:
    """At most j + b, whenever job j reads what the b-th last block of the previous command writes."""
    if previous is None or (npu.shares_lut_memory and previous.kernel.lut and not launch.kernel.lut):
        return 0
    written = previous.ofm.ranges()
    inputs = [ifm for ifm in launch.inputs if any(one.meets(other) for one in ifm.ranges() for other in written)]
    if not inputs:
        return MAX_BLOCKDEP
    if conservative and launch.kernel.ifm2 and any(ifm.view.shape != launch.kernel.ofm.shape for ifm in inputs):
        return 0  # as Vela has it for a broadcast input
    total = _block_count(previous)
    last_blocks = [_block(previous, total - 1 - back) for back in range(min(total, MAX_BLOCKDEP))]
    bound = MAX_BLOCKDEP
    for job in range(MAX_BLOCKDEP):
        for ifm in inputs if job < bound else ():
            if box := _job_input(npu, launch, ifm, job):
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


def _job_input(npu: U55Npu, launch: KernelLaunch, ifm: PlacedView, job: int) -> _Box | None:
    """What a job reads. A convolution has one job for each slice of the input's channels in each block."""
    window, micro = launch.kernel.window, npu.micro_block
    slice_depth = input_slice_depth(as_u55_config(launch.plan.config).traversal, ifm.view.element_bytes)
    mixes = launch.kernel.operation.mixes_channels
    number, part = divmod(job, ceil_div(ifm.depth, slice_depth) if mixes else 1)
    if number >= _block_count(launch):
        return None
    block = _block(launch, number)

    def reach(outputs: range, stride: int, span: int, padding: int, extent: int, unit: int) -> range:
        if extent == 1:  # also a broadcast
            return range(1)
        start = max(0, outputs[0] * stride - padding) // window.zoom
        end = ceil_div(outputs[-1] * stride - padding + span, window.zoom)
        return range(start, min(extent, start + round_up(end - start, unit)))

    rows = reach(block.rows, window.stride_y, window.span_y, launch.padding.top, ifm.height, micro.height)
    columns = reach(block.columns, window.stride_x, window.span_x, launch.padding.left, ifm.width, micro.width)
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
