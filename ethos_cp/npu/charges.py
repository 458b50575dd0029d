"""What the planner is charged for one command. Each unit's work may be an array, with an entry for each block."""

from functools import reduce
from typing import Any

import numpy as np

from ethos_cp.hw.npu import KERNELS_IN_FLIGHT
from ethos_cp.hw.target import CONSTANTS
from ethos_cp.hw.workload import KernelCost
from ethos_cp.ir.graph import Array
from ethos_cp.options import Options
from ethos_cp.schedule.costs import CommandSetting

REREAD_CHARGE = 0.02
SHORTLIST = 3  # by default, the blocks that the planner is offered for a whole kernel

Cycles = Any  # a number, or an array of them


def shortlist_length(options: Options, setting: CommandSetting, height: int) -> int | None:
    """None is all."""
    whole, limit = setting.depth is None and setting.rows == height, options.block_config_limit
    return SHORTLIST - (not whole) if limit is None else limit or None


def charges(cost: KernelCost, spatial_blocks: Any, setting: CommandSetting) -> tuple[Cycles, Cycles]:
    """Its cycles in a full pipeline, and those that it loses while the pipeline drains and fills around it."""
    larger = np.maximum if isinstance(spatial_blocks, np.ndarray) else max
    busiest = reduce(larger, cost.unit_cycles)
    steady = busiest + caution(sum(cost.port_cycles), cost.blocks)
    if setting.weight_region == CONSTANTS:  # reading weights again gets in the way of transfers
        steady = steady + REREAD_CHARGE * cost.weight_cycles * (1 - 1 / spatial_blocks)

    # How long it takes if it overlaps neither neighbour.
    head = cost.start_cycles + cost.read_latency + cost.fetch.first
    mac_cycles = larger(cost.mac.total, cost.weight_cycles)
    first_block = cost.mac.first * mac_cycles / larger(cost.mac.total, 1)
    alone = larger(larger(head + mac_cycles + cost.output.last, head + first_block + cost.output.total), head + busiest)
    drain = alone + cost.write_latency - busiest
    # A drain hides behind work. More blocks make no more of that, so they cannot help a short kernel.
    return steady, larger(exposure(spatial_blocks) * drain, exposure(1) * (drain - busiest))


def pace_cycles(cost: KernelCost) -> Cycles:
    """The least between the starts of like commands. One is issued only as the last but one ends."""
    larger = np.maximum if isinstance(cost.blocks, np.ndarray) else max
    head = larger(cost.start_cycles + cost.read_latency + cost.fetch.first, cost.weight_latency)
    return (head + reduce(larger, cost.unit_cycles) + cost.output.last + cost.write_latency) / KERNELS_IN_FLIGHT


def exposure(spatial_blocks: Array | int) -> Array | float:
    """The share of the drain that BLOCKDEP cannot hide. With few blocks, the first needs its producer's last."""
    return np.maximum(0.25, 0.75 / spatial_blocks)


def caution(bus_cycles: Array | float, block_count: Array | int) -> Array | float:
    """A small charge that settles near ties for less traffic and larger blocks, where the model is surest."""
    return 0.01 * bus_cycles + 4 * block_count
