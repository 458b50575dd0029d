"""Plans for one kernel: where its weights come from, in which slices and with which config."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from ethos_cp.hw.npu import BRICK_CHANNELS
from ethos_cp.hw.target import CONSTANTS, Target
from ethos_cp.integers import ceil_div, round_up
from ethos_cp.schedule.cascades import Cuts
from ethos_cp.schedule.costs import (
    BlockCost,
    CommandSetting,
    CostModel,
    KernelConfig,
    KernelCosts,
    Storage,
    transfer_cycles,
    transfer_latency,
)

WeightMode = Literal["none", "streamed", "resident", "sliced"]
MAX_PRELOADS = 16
STRIPED_DRAIN = 1.5  # times that of one command, since a short stripe hides less of its neighbours' drains
LEAST_SLICED_BYTES = 1024  # the commands for slices of fewer take as long to fetch as the weights


class WeightPlan(NamedTuple):
    config: KernelConfig
    weight_mode: WeightMode
    slice_depth: int
    cycles: float
    weight_bus_cycles: float
    flash_bytes: int
    preloads: tuple[int, ...] = ()  # bytes of the buffers that are filled beforehand
    scratch: tuple[int, ...] = ()
    preload_cycles: float = 0.0
    form: str = ""

    @property
    def idle_cycles(self) -> float:
        """What is left of the constants' port. A DMA takes half of it, which slows a kernel that streams more."""
        free_cycles = max(0.0, self.cycles - self.weight_bus_cycles)
        crowded = self.weight_mode == "streamed" and free_cycles < self.weight_bus_cycles
        return free_cycles * (free_cycles / self.weight_bus_cycles if crowded else 1)


def unsliced(
    model: CostModel,
    costs: KernelCosts,
    cuts: Cuts,
    storages: tuple[Storage, ...],
    region: int,
    interleaved: bool,
    like: KernelConfig | None = None,
) -> Iterator[WeightPlan]:
    """One command a stripe, with weights from `region`. `interleaved` stripes alternate with other kernels'."""
    kernel, target, sizes = costs.kernel, model.target, model.command_bytes
    depth = kernel.ofm.depth
    command_bytes = sizes.kernel if interleaved or cuts.stripes == 1 else sizes.stripe
    for cost in costs.best(CommandSetting(cuts.rows, storages, region, like=like)):
        drain_cycles = 0.0
        if not interleaved:  # stripes of one kernel do not wait for each other
            drain_cycles = cost.bubble_cycles * (STRIPED_DRAIN if cuts.stripes > 1 else 1)
            cost = cost._replace(bubble_cycles=0.0)
        cycles, bus_cycles = _command(target, cost, command_bytes)
        short = cuts.stripes - cuts.full
        short_rows = ceil_div(kernel.ofm.height - cuts.full * cuts.rows, short or 1) or cuts.rows
        short_cycles, short_bus_cycles = _command(target, _lower(model, cost, cuts.rows, short_rows), command_bytes)
        size_bytes = costs.constant_bytes(cost.config, 0, depth)
        all_cycles = cuts.full * cycles + short * short_cycles + drain_cycles
        stream_bytes = sizes.kernel + (cuts.stripes - 1) * command_bytes
        if cuts.stripes > 1:
            all_cycles = max(all_cycles, cuts.stripes * (cost.pace_cycles + _command_charge(command_bytes)))
            all_cycles += _command_charge(sizes.kernel - command_bytes)  # the first sets every register
        plan = WeightPlan(
            config=cost.config,
            weight_mode="streamed" if kernel.weights else "none",
            slice_depth=depth,
            cycles=all_cycles,
            weight_bus_cycles=_lost_to_transfers(model, all_cycles, cuts.full * bus_cycles + short * short_bus_cycles),
            flash_bytes=size_bytes + stream_bytes,
        )
        if region != CONSTANTS:
            latency = transfer_latency(target) / target.npu.dmas_in_flight
            plan = plan._replace(
                weight_mode="resident",
                flash_bytes=plan.flash_bytes + sizes.dma,
                preloads=(costs.constant_bytes(cost.config, 0, depth, bound=True),),
                preload_cycles=transfer_cycles(model, size_bytes) + latency,
            )
        yield plan


def _lost_to_transfers(model: CostModel, cycles: float, bus_cycles: float) -> float:
    """A DMA that has too few bytes in flight to fill the port loses nothing to traffic that fits beside it."""
    share = model.transfer_rate / model.target.bytes_per_cycle(model.target.constants)
    return bus_cycles if share >= 1 else max(0.0, cycles - (cycles - bus_cycles) / share)


def _lower(model: CostModel, cost: BlockCost, full_rows: int, rows: int) -> BlockCost:
    """A lower stripe does less work, but reads all the weights for each row of blocks that it has."""

    def share(unit: int) -> float:
        return ceil_div(rows, unit) / ceil_div(full_rows, unit)

    bus_cycles = share(cost.config.block.height) * cost.weight_bus_cycles
    steady_cycles = max(share(model.row_granule) * cost.steady_cycles, bus_cycles)
    return cost._replace(steady_cycles=steady_cycles, weight_bus_cycles=bus_cycles)


def paired(model: CostModel, costs: KernelCosts, cuts: Cuts, storages: tuple[Storage, ...]) -> WeightPlan:
    """One command for each 16 channels of each stripe, with weights from flash."""
    kernel, command_bytes = costs.kernel, model.command_bytes.kernel
    cost = costs.best(CommandSetting(cuts.rows, storages, CONSTANTS, BRICK_CHANNELS))[0]
    cycles, bus_cycles = _command(model.target, cost, command_bytes)
    slices = ceil_div(kernel.ofm.depth, BRICK_CHANNELS)
    count = cuts.stripes * slices
    return WeightPlan(
        config=cost.config,
        weight_mode="streamed" if kernel.weights else "none",
        slice_depth=BRICK_CHANNELS,
        cycles=count * cycles,
        weight_bus_cycles=count * bus_cycles,
        flash_bytes=slices * costs.constant_bytes(cost.config, 0, BRICK_CHANNELS) + count * command_bytes,
    )


def sliced(
    model: CostModel, costs: KernelCosts, storages: tuple[Storage, ...], region: int, piece_bytes: int
) -> Iterator[WeightPlan]:
    """One command a depth slice. Some slices are there beforehand; each of the others arrives as a buffer falls free.

    No slice is much larger than `piece_bytes`, because large buffers find no room until late.
    """
    kernel, depth = costs.kernel, costs.kernel.ofm.depth
    best = costs.best(CommandSetting(kernel.ofm.height, storages, region))[0].config
    size_bytes = costs.constant_bytes(best, 0, depth)
    if size_bytes < LEAST_SLICED_BYTES:
        return
    least_count = ceil_div(size_bytes, piece_bytes)
    depths = {BRICK_CHANNELS}
    for count in {max(least_count, 2), 2 * least_count}:
        even = round_up(ceil_div(depth, count), BRICK_CHANNELS)
        depths |= {even, even // best.block.depth * best.block.depth}
    unit = best.block.depth if costs.forced_block else BRICK_CHANNELS
    for slice_depth in sorted(d for d in depths if 0 < d < depth and d % unit == d % BRICK_CHANNELS == 0):
        cost = costs.best(CommandSetting(kernel.ofm.height, storages, region, slice_depth))[0]
        yield from _buffered(model, costs, cost, slice_depth)


def _buffered(model: CostModel, costs: KernelCosts, cost: BlockCost, slice_depth: int) -> Iterator[WeightPlan]:
    target, depth, commands = model.target, costs.kernel.ofm.depth, model.command_bytes
    edges = [(first, min(first + slice_depth, depth)) for first in range(0, depth, slice_depth)]
    sizes = [costs.constant_bytes(cost.config, first, end) for first, end in edges]
    bounds = [costs.constant_bytes(cost.config, first, end, bound=True) for first, end in edges]
    count, latency, in_flight = len(edges), transfer_latency(target), target.npu.dmas_in_flight
    command_bytes = commands.kernel + count * (commands.slice + commands.dma)
    transfers = [transfer_cycles(model, size + commands.slice) + latency / in_flight for size in sizes]
    refill_latency = latency / 2 if in_flight > 1 else 0
    shares = [model.padded_depth(end - first) / slice_depth for first, end in edges]
    works = [share * cost.steady_cycles + cost.bubble_cycles / 4 for share in shares]
    if costs.kernel.operation.mixes_channels:  # even a thin slice reads all the input
        works[-1] += (1 - shares[-1]) * cost.steady_cycles / 4
    for preloaded in sorted({1, min(ceil_div(count, 2), MAX_PRELOADS), count if count <= MAX_PRELOADS else 1}):
        buffers = max(preloaded, 2)
        # One buffer is being read, so only the others can have transfers in flight and share a latency.
        exposed = latency / min(in_flight, buffers - 1) - latency / in_flight
        ends, arrived = [0.0] * buffers, 0.0
        for index, (transfer, work) in enumerate(zip(transfers, works, strict=True)):
            if index >= preloaded:
                arrived = max(arrived + transfer + exposed, ends[-buffers] + transfer + refill_latency)
            ends.append(max(ends[-1], arrived) + work)
        reserved = tuple(max(bounds[index::buffers]) for index in range(buffers))
        bus_cycles = sum(shares) * cost.weight_bus_cycles + sum(transfers[preloaded:])
        yield WeightPlan(
            config=cost.config,
            weight_mode="resident" if preloaded == count else "sliced",
            slice_depth=slice_depth,
            cycles=ends[-1] + cost.bubble_cycles + _command_charge(command_bytes),
            weight_bus_cycles=bus_cycles + transfer_cycles(model, commands.kernel),
            flash_bytes=sum(sizes) + command_bytes,
            preloads=reserved[:preloaded],
            scratch=reserved[preloaded:],
            preload_cycles=sum(transfers[:preloaded]),
        )


def _command(target: Target, cost: BlockCost, command_bytes: int) -> tuple[float, float]:
    """A command's cycles, and those of them for which the constants' port is busy with it or with fetching it."""
    bus_cycles = cost.weight_bus_cycles + command_bytes / target.bytes_per_cycle(target.constants)
    return max(cost.cycles, bus_cycles + cost.bubble_cycles / 4) + _command_charge(command_bytes), bus_cycles


def _command_charge(command_bytes: int) -> float:
    """Keeps the solver from buying a cycle or two with more commands."""
    return command_bytes / 4
