"""What a block costs between two other commands, with the BLOCKDEP that each pair would really get."""

from collections.abc import Callable, Sequence
from typing import Protocol

from ethos_cp.hw.pipeline import Tail, follow
from ethos_cp.hw.target import CONSTANTS, Target
from ethos_cp.hw.workload import KernelCost
from ethos_cp.ir.program import Kernel
from ethos_cp.schedule.costs import CommandSetting, KernelConfig, Storage
from ethos_cp.schedule.launches import KernelLaunch

RIVALS = 8
LEAST_GAIN_CYCLES = 16  # another block may take other registers to set


class Rivalry(Protocol):
    def rivals(self, setting: CommandSetting, config: KernelConfig, count: int) -> Sequence[KernelConfig]:
        """The best other blocks that read the same weight stream."""

    def cost(self, setting: CommandSetting, config: KernelConfig) -> KernelCost: ...


Blockdep = Callable[[KernelLaunch | None, KernelLaunch], int]  # of the second command


class Reblocker:
    def __init__(self, target: Target, costs_of: Callable[[Kernel], Rivalry], blockdep: Blockdep) -> None:
        self._target, self._costs_of, self._blockdep = target, costs_of, blockdep

    def __call__(self, before: KernelLaunch | None, launch: KernelLaunch, after: KernelLaunch | None) -> KernelLaunch:
        """A rival has the same weight stream, and asks no more of the constants' port, which prefetch counts on."""
        costs, port = self._costs_of(launch.kernel), self._target.constants.port
        own = self._cost(launch)
        best, least_cycles = launch, self._cycles(before, launch, after) - LEAST_GAIN_CYCLES
        for config in costs.rivals(_setting(launch), launch.plan.config, RIVALS):
            other = launch._replace(plan=launch.plan._replace(config=config))
            is_polite = self._cost(other).port_cycles[port] <= own.port_cycles[port]
            if is_polite and (cycles := self._cycles(before, other, after)) < least_cycles:
                best, least_cycles = other, cycles
        return best

    def _cycles(self, *launches: KernelLaunch | None) -> float:
        tail, previous = Tail(), None
        for launch in filter(None, launches):
            tail, previous = follow(tail, 0, self._cost(launch), self._blockdep(previous, launch)), launch
        return tail.end

    def _cost(self, launch: KernelLaunch) -> KernelCost:
        return self._costs_of(launch.kernel).cost(_setting(launch), launch.plan.config)


def _setting(launch: KernelLaunch) -> CommandSetting:
    storages = tuple(Storage(view.region, view.bricked) for view in (*launch.inputs, launch.ofm))
    buffers, depth = launch.plan.weight_buffers, launch.ofm.depth
    region = buffers[0].region if buffers else CONSTANTS
    return CommandSetting(launch.ofm.height, storages, region, depth if depth < launch.kernel.ofm.depth else None)
