"""What a block costs between two other commands, with the BLOCKDEP that each pair would really get."""

from collections.abc import Callable

from ethos_cp.hw.target import CONSTANTS, Target
from ethos_cp.hw.u55.npus import as_u55
from ethos_cp.hw.u55.pipeline import Tail, follow
from ethos_cp.hw.u55.workload import KernelCost
from ethos_cp.ir.program import Kernel
from ethos_cp.npu.u55.blockdep import blockdep
from ethos_cp.npu.u55.costs import U55KernelCosts
from ethos_cp.options import Options
from ethos_cp.schedule.costs import CommandSetting, Storage
from ethos_cp.schedule.launches import KernelLaunch

RIVALS = 8
LEAST_GAIN_CYCLES = 16  # another block may take other registers to set


class Reblocker:
    def __init__(self, target: Target, options: Options, costs_of: Callable[[Kernel], U55KernelCosts]) -> None:
        self._target, self._options, self._costs_of = target, options, costs_of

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
        tail, previous, options = Tail(), None, self._options
        for launch in filter(None, launches):
            safe = blockdep(as_u55(self._target.npu), previous, launch, options.conservative)
            tail, previous = follow(tail, 0, self._cost(launch), min(safe, options.max_block_dependency)), launch
        return tail.end

    def _cost(self, launch: KernelLaunch) -> KernelCost:
        return self._costs_of(launch.kernel).cost(_setting(launch), launch.plan.config)


def _setting(launch: KernelLaunch) -> CommandSetting:
    storages = tuple(Storage(view.region, view.bricked) for view in (*launch.inputs, launch.ofm))
    buffers, depth = launch.plan.weight_buffers, launch.ofm.depth
    region = buffers[0].region if buffers else CONSTANTS
    return CommandSetting(launch.ofm.height, storages, region, depth if depth < launch.kernel.ofm.depth else None)
