"""Poses the planning problem for a program."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from ethos_cp.hw.npus import LUT_SLOTS
from ethos_cp.hw.rates import KERNEL_START_CYCLES
from ethos_cp.hw.target import Target
from ethos_cp.ir.program import Kernel, Program
from ethos_cp.npu.u55 import tables
from ethos_cp.npu.u55.candidates import Candidate, Candidates, Recipe
from ethos_cp.npu.u55.cascades import cascades_of, least_peak_bytes, stripe_heights, unstriped_bytes, useful_runs
from ethos_cp.npu.u55.costs import KernelCosts
from ethos_cp.npu.u55.lineup import Lineup
from ethos_cp.npu.u55.orders import candidate_orders, file_order
from ethos_cp.npu.u55.storage import storages_of
from ethos_cp.options import Options
from ethos_cp.plan.problem import Problem
from ethos_cp.plan.prune import needed_cascades, unbeaten

SPILLING_KERNELS = 12  # the longest cascade that is offered with a cache


@dataclass(frozen=True)
class Posed:
    problem: Problem
    lineup: Lineup
    recipes: tuple[Recipe, ...]  # like the problem's options


class Poser:
    """Poses problems for one program at any budget, and keeps the work that they share."""

    def __init__(self, program: Program, target: Target, options: Options, use_cache: bool) -> None:
        self.program, self.target, self.options, self.use_cache = program, target, options, use_cache
        self.storages = storages_of(program, target, options, use_cache)
        self._costs: dict[tuple[Kernel, bool], KernelCosts] = {}
        self._candidates: dict[Lineup, Candidates] = {}
        self._whole: dict[Lineup, list[Candidate]] = {}
        self._posed: dict[tuple[object, ...], Posed] = {}

    def pose(self, cap_bytes: int | None) -> Posed:
        """The options do not depend on the cap, but for those that it makes pointless. None is the least cap."""
        if self.use_cache:
            return self._pose(self._least_unstriped[1], (cap_bytes or 0) * 3 // 4, cap_bytes or 0)
        least_bytes, lineup = self._least_striped
        # A step that fits beside all the weights gains nothing from being smaller.
        return self._pose(lineup, max(least_bytes - 1, (cap_bytes or 0) - self.weight_bytes), None)

    def pose_roomy(self, cap_bytes: int) -> Posed:
        """A smaller problem for a cap that whole kernels fit: it stripes only the steps that nearly fill it."""
        peak_bytes, lineup = self._least_unstriped
        if self.use_cache or peak_bytes > cap_bytes:
            return self.pose(cap_bytes)
        return self._pose(lineup, cap_bytes * 3 // 4, None)

    @cached_property
    def weight_bytes(self) -> int:
        """More than all weights and scales can take in SRAM."""
        weights = {kernel.weights for kernel in self.program.kernels if kernel.weights}
        return sum(2 * each.values.size + 32 * len(each.values) + 256 for each in weights)

    @property
    def roomiest_bytes(self) -> int:
        """A cap above which nothing is to be gained."""
        lineup = self._least_unstriped[1]
        return 2 * max(map(lineup.whole_bytes, range(len(lineup.steps)))) + self.weight_bytes

    def kernels_without_forced_block(self) -> int:
        return sum(self._costs_of(kernel, False).forced_block is None for kernel in self.program.kernels)

    @cached_property
    def _lineups(self) -> list[Lineup]:
        orders = candidate_orders(self.program) if self.options.allows("order") else [file_order(self.program)]
        return [Lineup(self.program, order, self.storages, self.options.preserve_inputs) for order in orders]

    @cached_property
    def _least_unstriped(self) -> tuple[int, Lineup]:
        peaks = [
            (max(unstriped_bytes(lineup, step, self.options) for step in range(len(lineup.steps))), lineup)
            for lineup in self._lineups
        ]
        return min(peaks, key=lambda pair: pair[0])

    @cached_property
    def _least_striped(self) -> tuple[int, Lineup]:
        return min(((least_peak_bytes(lineup, self.options), lineup) for lineup in self._lineups), key=lambda p: p[0])

    def _costs_of(self, kernel: Kernel, guard: bool) -> KernelCosts:
        if (kernel, guard) not in self._costs:
            costed = tables.guarded(kernel) if guard else kernel
            self._costs[kernel, guard] = KernelCosts(costed, self.target, self.options)
        return self._costs[kernel, guard]

    def _pose(self, lineup: Lineup, hot_bytes: int, cache_bytes: int | None) -> Posed:
        steps = range(len(lineup.steps))
        hot_bytes = min(hot_bytes, max(map(lineup.whole_bytes, steps)))
        key = lineup, hot_bytes, cache_bytes
        if key in self._posed:
            return self._posed[key]
        if lineup not in self._candidates:
            candidates = self._candidates[lineup] = Candidates(lineup, self.target, self.options, self._costs_of)
            self._whole[lineup] = _kept([found for step in steps for found in candidates.whole(step)])
        striped = _kept([found for last in steps for found in self._striped(lineup, last, hot_bytes, cache_bytes)])
        found = self._whole[lineup] + striped
        if striped and cache_bytes is None:
            found = [
                found[index] for index in needed_cascades([option for option, _ in found], len(steps), hot_bytes + 1)
            ]
        rate = Fraction(self.target.bytes_per_cycle(self.target.constants)).limit_denominator(64) or Fraction(1, 64)
        problem = Problem(
            self._candidates[lineup].steps,
            lineup.values,
            tuple(option for option, _ in found),
            (rate.numerator, rate.denominator),
            LUT_SLOTS,
            KERNEL_START_CYCLES,
            self.storages.alignment_bytes,
        )
        self._posed[key] = Posed(problem, lineup, tuple(recipe for _, recipe in found))
        return self._posed[key]

    def _striped(self, lineup: Lineup, last: int, hot_bytes: int, cache_bytes: int | None) -> list[Candidate]:
        runs = useful_runs(lineup, last, hot_bytes, self.options)
        if not runs:
            return []
        runs = runs if cache_bytes is None else runs[:SPILLING_KERNELS]
        hottest = [lineup.whole_bytes(last)]
        for run in runs[1:]:
            hottest.append(max(hottest[-1], lineup.whole_bytes(run.first)))
        cascades = [
            cascade
            for height in stripe_heights(lineup.kernel(last).ofm.height)
            for cascade in cascades_of(lineup, runs, height, cache_bytes or hottest[-1], self.options)
            if cache_bytes is not None or cascade.memory_bytes < hottest[last - cascade.run.first]
        ]
        found = [candidate for cascade in cascades for candidate in self._candidates[lineup].striped(cascade)]
        return found if cache_bytes is None else [pair for pair in found if pair[0].memory_bytes <= cache_bytes]


def _kept(candidates: list[Candidate]) -> list[Candidate]:
    return [candidates[index] for index in unbeaten([option for option, _ in candidates])]
