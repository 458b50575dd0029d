"""The ways to run one kernel: where its weights come from, in which slices and with which block."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from ethos_cp.hw.npus import BRICK_CHANNELS, Hwc
from ethos_cp.hw.rates import Traversal, ceil_div, round_up
from ethos_cp.hw.target import Target
from ethos_cp.npu.u55.cascades import Cuts
from ethos_cp.npu.u55.costs import DMA_BYTES, KERNEL_BYTES, SLICE_BYTES, STRIPE_BYTES, Fit, KernelCosts, Setting
from ethos_cp.npu.u55.storage import Storage

WeightMode = Literal["none", "streamed", "resident", "sliced"]
SLICE_COUNTS = (2, 4, 8)


class Way(NamedTuple):
    block: Hwc
    traversal: Traversal
    weight_mode: WeightMode
    slice_depth: int
    cycles: float
    weight_bus_cycles: float
    flash_bytes: int
    buffer_bytes: tuple[int, ...] = ()  # the first is filled beforehand
    preload_cycles: float = 0.0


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
    command_bytes = KERNEL_BYTES if interleaved or cuts.count == 1 else STRIPE_BYTES
    for fit in costs.fits(Setting(cuts.rows, storages, weight_region)):
        cycles, bus_cycles = _command(target, fit, command_bytes)
        # A lower stripe does less work, but reads all the weights for each row of blocks that it has.
        short = cuts.count - cuts.full
        share = (kernel.ofm.height - cuts.full * cuts.rows) / cuts.rows / (short or 1)
        short_bus = max(share, 1 / ceil_div(cuts.rows, fit.block.height)) * fit.weight_bus_cycles
        short_fit = fit._replace(steady_cycles=max(share * fit.steady_cycles, short_bus), weight_bus_cycles=short_bus)
        short_cycles, short_bus = _command(target, short_fit, command_bytes)
        size_bytes = costs.constant_bytes(fit.traversal, fit.block.depth, 0, depth)
        way = Way(
            fit.block,
            fit.traversal,
            "streamed" if kernel.weights else "none",
            depth,
            cuts.full * cycles + short * short_cycles,
            cuts.full * bus_cycles + short * short_bus,
            size_bytes + cuts.count * command_bytes,
        )
        if weight_region:
            way = way._replace(
                weight_mode="resident",
                flash_bytes=way.flash_bytes + DMA_BYTES,
                buffer_bytes=(costs.constant_bytes(fit.traversal, fit.block.depth, 0, depth, bound=True),),
                preload_cycles=transfer_cycles(target, size_bytes) + transfer_latency(target),
            )
        yield way


def sliced(costs: KernelCosts, storages: tuple[Storage, ...], weight_region: int) -> Iterator[Way]:
    """One command a depth slice, each working while the next slice's weights arrive in the other of two buffers."""
    kernel, target = costs.kernel, costs.target
    rows, depth = kernel.ofm.height, kernel.ofm.depth
    unit = costs.fits(Setting(rows, storages, weight_region))[0].block.depth
    depths = {round_up(ceil_div(depth, count), unit) for count in SLICE_COUNTS} | {BRICK_CHANNELS, 2 * BRICK_CHANNELS}
    for slice_depth in sorted(d for d in depths if d < depth and d % BRICK_CHANNELS == 0):
        if costs.forced_block and slice_depth % unit:
            continue
        fit = costs.fits(Setting(rows, storages, weight_region, slice_depth))[0]
        edges = [(first, min(first + slice_depth, depth)) for first in range(0, depth, slice_depth)]
        sizes, bounds = (
            [costs.constant_bytes(fit.traversal, fit.block.depth, *edge, bound) for edge in edges]
            for bound in (False, True)
        )
        transfers = [transfer_cycles(target, size + SLICE_BYTES) for size in sizes]
        shares = [(end - first) / slice_depth for first, end in edges]
        latency = transfer_latency(target)
        cycles = fit.bubble_cycles + sum(
            max(share * fit.steady_cycles + fit.bubble_cycles / 2, share * fit.weight_bus_cycles + following)
            for share, following in zip(shares, [*(t + latency for t in transfers[1:]), 0], strict=True)
        )
        yield Way(
            fit.block,
            fit.traversal,
            "sliced",
            slice_depth,
            cycles + len(edges) * _command_charge(SLICE_BYTES + DMA_BYTES),
            sum(shares) * fit.weight_bus_cycles + sum(transfers[1:]) + (len(edges) - 1) * latency,
            sum(sizes) + KERNEL_BYTES + len(edges) * (SLICE_BYTES + DMA_BYTES),
            (max(bounds[::2]), max(bounds[1::2])),
            transfers[0] + latency,
        )


def _command(target: Target, fit: Fit, command_bytes: int) -> tuple[float, float]:
    """A command's cycles, and those of them for which the constants' port is busy with it or with fetching it."""
    bus_cycles = fit.weight_bus_cycles + command_bytes / target.bytes_per_cycle(target.constants)
    return max(fit.cycles, bus_cycles + fit.bubble_cycles / 2) + _command_charge(command_bytes), bus_cycles


def _command_charge(command_bytes: int) -> float:
    """Keeps the solver from buying a cycle or two with more commands."""
    return command_bytes / 4
