"""The work that one kernel command gives each unit, summed over its blocks in closed form."""

from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from ethos_cp.hw.npu import SUB_KERNEL_SIDE, Hwc
from ethos_cp.hw.target import Target
from ethos_cp.hw.u55 import rates
from ethos_cp.hw.u55.npus import U55Npu, as_u55
from ethos_cp.hw.u55.rates import OutputClass
from ethos_cp.hw.workload import (
    BusTransfer,
    ConstantStream,
    KernelCost,
    MapLayout,
    MapOperand,
    Pieces,
    Stage,
    Traversal,
    WindowAxis,
    by_port,
    pieces,
)
from ethos_cp.integers import ceil_div


class Workload(NamedTuple):
    traversal: Traversal
    output_class: OutputClass
    inputs: tuple[MapOperand, ...]
    ofm: MapOperand
    block: Hwc
    rows: WindowAxis = WindowAxis()
    columns: WindowAxis = WindowAxis()
    weights: ConstantStream = ConstantStream()
    scales: ConstantStream = ConstantStream()
    lut: bool = False  # or tanh or sigmoid


@lru_cache(maxsize=8192)
def kernel_cost(target: Target, work: Workload) -> KernelCost:
    """Nothing is kept between blocks: each spatial block rereads the weights, and each depth block the input."""
    shape, regions = work.ofm.shape, target.regions
    cuts = rows, columns, depths = tuple(map(pieces, shape, work.block))
    spatial_blocks = _count(rows) * _count(columns)
    blocks = spatial_blocks * _count(depths)
    jobs_per_block = _jobs_per_block(work)
    first, last = (Hwc(rows[end][0], columns[end][0], depths[end][0]) for end in (0, -1))
    mac, output = _compute(as_u55(target.npu), work, cuts, first, last)

    read_bytes, written_bytes, busy_cycles = [0.0] * 3, [0.0] * 3, [0.0] * 3
    fetch_cycles = [0.0] * 2
    for operand in work.inputs:
        read, region = _read(target, work, operand), operand.layout.region
        read_bytes[region] += read.size_bytes
        busy_cycles[region] += read.cycles
        fetch_cycles[regions[region].port] += read.cycles
    weight_cycles = 0.0
    for region, size_bytes in (work.weights, work.scales):
        read_bytes[region] += spatial_blocks * size_bytes
        busy_cycles[region] += spatial_blocks * size_bytes / target.bytes_per_cycle(regions[region])
        weight_cycles += spatial_blocks * size_bytes / rates.weight_bytes_per_cycle(target, regions[region])
    written = _move(target, work.ofm.layout, shape.height, columns, depths, write=True)
    written_bytes[work.ofm.layout.region] = written.size_bytes
    busy_cycles[work.ofm.layout.region] += written.cycles

    jobs = blocks * jobs_per_block
    read_latency = max(regions[operand.layout.region].read_latency for operand in work.inputs)
    fetch = _by_share(max(fetch_cycles), output, jobs_per_block)
    consume_cycles = output.total if work.traversal is Traversal.ELEMENTWISE else mac.total
    turnaround = (jobs * read_latency + fetch.total + consume_cycles) / rates.INPUT_BUFFERS
    return KernelCost(
        blocks=blocks,
        jobs=jobs,
        fetch=fetch,
        mac=mac,
        output=output,
        write=_by_share(written.cycles, output, 1),
        weight_cycles=weight_cycles,
        turnaround_cycles=turnaround if jobs > rates.INPUT_BUFFERS else 0.0,
        start_cycles=rates.KERNEL_START_CYCLES,
        read_latency=read_latency,
        weight_latency=regions[work.weights.region].read_latency if work.weights.size_bytes else 0,
        write_latency=regions[work.ofm.layout.region].write_latency,
        read_bytes=tuple(read_bytes),
        written_bytes=tuple(written_bytes),
        busy_cycles=tuple(busy_cycles),
        port_cycles=by_port(target, busy_cycles),
    )


def _count(cut: Pieces) -> int:
    return sum(count for _, count in cut)


def _by_share(total: float, output: Stage, jobs_per_block: int) -> Stage:
    """Gives the first and last blocks the same share of a transfer as they have of the output."""
    share = total / output.total / jobs_per_block
    return Stage(total, output.first * share, output.last * share)


def _jobs_per_block(work: Workload) -> int:
    ifm = work.inputs[0]
    jobs = 1
    for sweep in (work.rows, work.columns):
        jobs *= ceil_div(sweep.taps, SUB_KERNEL_SIDE // sweep.dilation)
    if work.traversal.mixes_channels:
        jobs *= ceil_div(ifm.shape.depth, rates.input_slice_depth(work.traversal, ifm.layout.element_bytes))
    return jobs


def _micro_block(npu: U55Npu, work: Workload) -> Hwc:
    """A convolution along one row of even width lays a 2x2 micro-block out as 1x4."""
    height, width, _ = work.ofm.shape
    flat = height == 1 and width % 2 == 0 and work.rows.taps == 1 and work.weights.size_bytes > 0
    if flat and npu.micro_block.height == 2 and work.traversal.mixes_channels:
        return Hwc(1, 4, npu.micro_block.depth)
    return npu.micro_block


def _compute(npu: U55Npu, work: Workload, cuts: tuple[Pieces, ...], first: Hwc, last: Hwc) -> tuple[Stage, Stage]:
    """The MAC array's and the output unit's work."""
    micro, ifm = _micro_block(npu, work), work.inputs[0]
    size = ifm.layout.element_bytes
    taps, dilation = (work.rows.taps, work.columns.taps), (work.rows.dilation, work.columns.dilation)
    steps = rates.mac_steps(work.traversal, taps, dilation, ifm.shape.depth, size) / (micro.depth * npu.cores)
    output_rate = rates.output_cycles_per_element(npu, work.output_class, work.lut) * micro.height * micro.width
    rows, columns, depths = cuts
    mac, output = {}, {}  # for one channel of each size of block
    mac_total = output_total = 0.0
    for height, down in rows:
        for width, across in columns:
            micro_blocks = ceil_div(height, micro.height) * ceil_div(width, micro.width)
            mac[height, width] = steps * rates.step_cycles(npu, work.traversal, micro_blocks, size)
            output[height, width] = output_rate * micro_blocks
            mac_total += down * across * mac[height, width]
            output_total += down * across * output[height, width]
    channels = sum(count * rates.padded_depth(npu, depth) for depth, count in depths)
    head, tail = rates.padded_depth(npu, first.depth), rates.padded_depth(npu, last.depth)
    first_area, last_area = (first.height, first.width), (last.height, last.width)
    return (
        Stage(mac_total * channels, mac[first_area] * head, mac[last_area] * tail),
        Stage(output_total * channels, output[first_area] * head, output[last_area] * tail),
    )


@lru_cache(maxsize=8192)
def _reach(outputs: int, block: int, inputs: int, sweep: WindowAxis) -> Pieces:
    """How many input elements along an axis each block reads for each sub-kernel: with halo, without padding."""
    if sweep == WindowAxis():
        return pieces(outputs, block) if inputs > 1 else ((1, ceil_div(outputs, block)),)
    span = sweep.span
    lengths: Counter[int] = Counter()
    for start in range(0, outputs, block):
        travel = (min(block, outputs - start) - 1) * sweep.stride
        for offset in range(0, span, SUB_KERNEL_SIDE):
            low = start * sweep.stride + offset - sweep.padding
            high = low + travel + min(span - offset, SUB_KERNEL_SIDE)
            lengths[min(ceil_div(high, sweep.zoom), inputs) - max(low // sweep.zoom, 0)] += 1
    return tuple((length, count) for length, count in lengths.items() if length > 0)


def _read(target: Target, work: Workload, operand: MapOperand) -> BusTransfer:
    shape, block = work.ofm.shape, work.block
    rows = _reach(shape.height, block.height, operand.shape.height, work.rows)
    columns = _reach(shape.width, block.width, operand.shape.width, work.columns)
    if work.traversal.mixes_channels:
        slices = pieces(operand.shape.depth, rates.input_slice_depth(work.traversal, operand.layout.element_bytes))
        depths = tuple((depth, count * ceil_div(shape.depth, block.depth)) for depth, count in slices)
    else:
        depths = _reach(shape.depth, block.depth, operand.shape.depth, WindowAxis())
    return _move(target, operand.layout, sum(length * count for length, count in rows), columns, depths, write=False)


def _move(target: Target, layout: MapLayout, height: int, columns: Pieces, depths: Pieces, write: bool) -> BusTransfer:
    size_bytes = cycles = 0.0
    for width, across in columns:
        for depth, deep in depths:
            box = rates.box_transfer(target, layout, Hwc(height, width, depth), write)
            size_bytes += across * deep * box.size_bytes
            cycles += across * deep * box.cycles
    return BusTransfer(size_bytes, cycles)
