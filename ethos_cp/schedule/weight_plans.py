"""The ways to run one kernel: where its weights come from, in which slices and with which block."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from ethos_cp.hw.npu import BRICK_CHANNELS, Hwc
from ethos_cp.hw.target import CONSTANTS, Target
from ethos_cp.hw.u55.rates import Traversal, padded_depth
from ethos_cp.integers import ceil_div, round_up
from ethos_cp.npu.u55.costs import DMA_BYTES, KERNEL_BYTES, SLICE_BYTES, STRIPE_BYTES, Fit, KernelCosts, Setting
from ethos_cp.schedule.cascades import Cuts
from ethos_cp.schedule.storage import Storage

WeightMode = Literal["none", "streamed", "resident", "sliced"]
MAX_PRELOADS = 16


class Way(NamedTuple):
    block: Hwc
    traversal: Traversal
    weight_mode: WeightMode
    slice_depth: int
    cycles: float
    weight_bus_cycles: float
    flash_bytes: int
    preloads: tuple[int, ...] = ()  # bytes of the buffers that are filled beforehand
    scratch: tuple[int, ...] = ()
    preload_cycles: float = 0.0

    @property
    def idle_cycles(self) -> float:
        """What is left of the constants' port. A DMA takes half of it, which slows a kernel that streams more."""
        free_cycles = max(0.0, self.cycles - self.weight_bus_cycles)
        crowded = self.weight_mode == "streamed" and free_cycles < self.weight_bus_cycles
        return free_cycles * (free_cycles / self.weight_bus_cycles if crowded else 1)


def transfer_cycles(target: Target, size_bytes: int) -> float:
    """How long a DMA from the constants occupies their port, its commands included."""
    return (size_bytes + DMA_BYTES) / target.bytes_per_cycle(target.constants)


def transfer_latency(target: Target) -> int:
    return target.constants.read_latency + target.cache.write_latency


def unsliced(
    costs: KernelCosts, cuts: Cuts, storages: tuple[Storage, ...], weight_region: int, interleaved: bool
) -> Iterator[Way]:
    """One command a stripe, with weights from `weight_region`. `interleaved` stripes alternate with other kernels'."""
    kernel, target = costs.kernel, costs.target
    depth = kernel.ofm.depth
    command_bytes = KERNEL_BYTES if interleaved or cuts.stripes == 1 else STRIPE_BYTES
    for fit in costs.fits(Setting(cuts.rows, storages, weight_region)):
        drain_cycles = 0.0
        if not interleaved:  # stripes of one kernel do not wait for each other
            drain_cycles, fit = fit.bubble_cycles, fit._replace(bubble_cycles=0.0)
        cycles, bus_cycles = _command(target, fit, command_bytes)
        # A lower stripe does less work, but reads all the weights for each row of blocks that it has.
        short = cuts.stripes - cuts.full
        short_rows = ceil_div(kernel.ofm.height - cuts.full * cuts.rows, short or 1)
        share, bus_share = (
            ceil_div(short_rows or cuts.rows, unit) / ceil_div(cuts.rows, unit)
            for unit in (target.npu.micro_block.height, fit.block.height)
        )
        short_bus = bus_share * fit.weight_bus_cycles
        short_fit = fit._replace(steady_cycles=max(share * fit.steady_cycles, short_bus), weight_bus_cycles=short_bus)
        short_cycles, short_bus = _command(target, short_fit, command_bytes)
        size_bytes = costs.constant_bytes(fit.traversal, fit.block.depth, 0, depth)
        way = Way(
            fit.block,
            fit.traversal,
            "streamed" if kernel.weights else "none",
            depth,
            cuts.full * cycles + short * short_cycles + drain_cycles,
            cuts.full * bus_cycles + short * short_bus,
            size_bytes + cuts.stripes * command_bytes,
        )
        if weight_region:
            way = way._replace(
                weight_mode="resident",
                flash_bytes=way.flash_bytes + DMA_BYTES,
                preloads=(costs.constant_bytes(fit.traversal, fit.block.depth, 0, depth, bound=True),),
                preload_cycles=transfer_cycles(target, size_bytes)
                + transfer_latency(target) / target.npu.dmas_in_flight,
            )
        yield way


def paired(costs: KernelCosts, cuts: Cuts, storages: tuple[Storage, ...]) -> Way:
    """One command for each 16 channels of each stripe, with weights from flash."""
    kernel, depth = costs.kernel, costs.kernel.ofm.depth
    fit = costs.fits(Setting(cuts.rows, storages, CONSTANTS, BRICK_CHANNELS))[0]
    cycles, bus_cycles = _command(costs.target, fit, KERNEL_BYTES)
    slices = ceil_div(depth, BRICK_CHANNELS)
    size_bytes = slices * costs.constant_bytes(fit.traversal, fit.block.depth, 0, BRICK_CHANNELS)
    count = cuts.stripes * slices
    mode: WeightMode = "streamed" if kernel.weights else "none"
    return Way(
        fit.block,
        fit.traversal,
        mode,
        BRICK_CHANNELS,
        count * cycles,
        count * bus_cycles,
        size_bytes + count * KERNEL_BYTES,
    )


def sliced(costs: KernelCosts, storages: tuple[Storage, ...], weight_region: int, piece_bytes: int) -> Iterator[Way]:
    """One command a depth slice. Some slices are there beforehand; each of the others arrives as a buffer falls free.

    No slice is much larger than `piece_bytes`, because large buffers find no room until late.
    """
    kernel, depth = costs.kernel, costs.kernel.ofm.depth
    best = costs.fits(Setting(kernel.ofm.height, storages, weight_region))[0]
    least_count = ceil_div(costs.constant_bytes(best.traversal, best.block.depth, 0, depth), piece_bytes)
    depths = {BRICK_CHANNELS}
    for count in {max(least_count, 2), 2 * least_count}:
        even = round_up(ceil_div(depth, count), BRICK_CHANNELS)
        depths |= {even, even // best.block.depth * best.block.depth}
    unit = best.block.depth if costs.forced_block else BRICK_CHANNELS
    for slice_depth in sorted(d for d in depths if 0 < d < depth and d % unit == d % BRICK_CHANNELS == 0):
        fit = costs.fits(Setting(kernel.ofm.height, storages, weight_region, slice_depth))[0]
        yield from _buffered(costs, fit, slice_depth)


def _buffered(costs: KernelCosts, fit: Fit, slice_depth: int) -> Iterator[Way]:
    target, depth = costs.target, costs.kernel.ofm.depth
    edges = [(first, min(first + slice_depth, depth)) for first in range(0, depth, slice_depth)]
    sizes, bounds = (
        [costs.constant_bytes(fit.traversal, fit.block.depth, *edge, bound) for edge in edges]
        for bound in (False, True)
    )
    count, latency = len(edges), transfer_latency(target)
    transfers = [transfer_cycles(target, size + SLICE_BYTES) + latency / target.npu.dmas_in_flight for size in sizes]
    shares = [padded_depth(target.npu, end - first) / slice_depth for first, end in edges]
    works = [share * fit.steady_cycles + fit.bubble_cycles / 4 for share in shares]
    if costs.kernel.operation.mixes_channels:  # even a thin slice reads all the input
        works[-1] += (1 - shares[-1]) * fit.steady_cycles / 4
    for preloaded in sorted({1, min(ceil_div(count, 2), MAX_PRELOADS), count if count <= MAX_PRELOADS else 1}):
        buffers = max(preloaded, 2)
        ends, arrived = [0.0] * buffers, 0.0
        for index, (transfer, work) in enumerate(zip(transfers, works, strict=True)):
            if index >= preloaded:
                arrived = max(
                    arrived + transfer, ends[-buffers] + transfer + latency * (target.npu.dmas_in_flight > 1) / 2
                )
            ends.append(max(ends[-1], arrived) + work)
        reserved = tuple(max(bounds[index::buffers]) for index in range(buffers))
        yield Way(
            fit.block,
            fit.traversal,
            "resident" if preloaded == count else "sliced",
            slice_depth,
            ends[-1] + fit.bubble_cycles + _command_charge(KERNEL_BYTES + count * (SLICE_BYTES + DMA_BYTES)),
            sum(shares) * fit.weight_bus_cycles + sum(transfers[preloaded:]) + transfer_cycles(target, KERNEL_BYTES),
            sum(sizes) + KERNEL_BYTES + count * (SLICE_BYTES + DMA_BYTES),
            reserved[:preloaded],
            reserved[preloaded:],
            sum(transfers[:preloaded]),
        )


def _command(target: Target, fit: Fit, command_bytes: int) -> tuple[float, float]:
    """A command's cycles, and those of them for which the constants' port is busy with it or with fetching it."""
    bus_cycles = fit.weight_bus_cycles + command_bytes / target.bytes_per_cycle(target.constants)
    return max(fit.cycles, bus_cycles + fit.bubble_cycles / 4) + _command_charge(command_bytes), bus_cycles


def _command_charge(command_bytes: int) -> float:
    """Keeps the solver from buying a cycle or two with more commands."""
    return command_bytes / 4
