"""Poses the planning problem for a program."""

from __future__ import annotations

from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from ethos_cp.hw.npu import LUT_SLOTS
from ethos_cp.hw.target import Target
from ethos_cp.hw.u55.rates import KERNEL_START_CYCLES
from ethos_cp.ir.program import Kernel, Program
from ethos_cp.npu.u55.costs import KernelCosts
from ethos_cp.options import Options
from ethos_cp.plan import bounds
from ethos_cp.plan.greedy import estimate
from ethos_cp.plan.problem import Problem
from ethos_cp.plan.prune import fastest_within, needed_cascades, unbeaten
from ethos_cp.schedule import luts
from ethos_cp.schedule.cascades import (
    MAX_HEIGHTS,
    MAX_KERNELS,
    Cascade,
    cascades_of,
    has_pairs,
    least_peak_bytes,
    stripe_heights,
    unstriped_bytes,
    useful_runs,
)
from ethos_cp.schedule.liveness import Lineup
from ethos_cp.schedule.modes import Candidate, Candidates, Recipe
from ethos_cp.schedule.orders import candidate_orders, file_order
from ethos_cp.schedule.storage import Storages, storages_of
from ethos_cp.schedule.variants import variants_of

CACHE_KERNELS = 10  # in a cascade, where what does not fit can be spilled instead
WIDE_KERNELS = 256  # in a model; with more, making every cascade takes minutes, so only a tight cap does
WIDE_CACHE_KERNELS = 64  # of several rows, in a model; with more, all cascades for a cache are tens of thousands


class Scope(NamedTuple):
    """Which cascades are offered."""

    hot_bytes: int  # each holds a step that needs more than this unstriped
    kernels: int = MAX_KERNELS
    heights: int = MAX_HEIGHTS  # the highest so many
    paired_heights: int = 2  # the lowest so many: pairs cost many commands, which only the last bytes are worth
    cache_bytes: int | None = None


@dataclass(frozen=True)
class Posed:
    problem: Problem
    variant: str
    program: Program
    lineup: Lineup
    recipes: tuple[Recipe, ...]  # like the problem's options
    is_narrow: bool = False  # it has only the cascades that its cap calls for


class Poser:
    """Poses problems for one program at any budget, and keeps the work that they share."""

    def __init__(self, program: Program, target: Target, options: Options, use_cache: bool) -> None:
        self.target, self.options, self.use_cache = target, options, use_cache
        self.programs = variants_of(program, target.npu, options)
        self._costs: dict[tuple[Kernel, bool], KernelCosts] = {}
        self._twins: dict[object, KernelCosts] = {}
        self._variants = [_Variant(self, name, each) for name, each in self.programs.items()]

    def smallest(self) -> Posed:
        if self.use_cache:
            return self._variants[0].narrow_with_cache(0)
        return min(self._variants, key=lambda variant: variant.least_striped[0]).wide

    def within(self, cap_bytes: int, may_narrow: bool = False) -> list[Posed]:
        """One problem for each variant that may fit, the likeliest to be fastest first.

        They do not depend on the cap, so a bound on all of them holds for any smaller cap too. A narrow problem gives
        that up to be quicker: it stripes only the steps that nearly fill the cap.
        """
        fastest = self._variants[0]
        may_narrow = may_narrow or len(list(fastest.program.kernels)) > WIDE_KERNELS
        if self.use_cache:
            # The narrow problem is solved far sooner, so it also goes before the wide one.
            is_large = sum(kernel.ofm.height > 1 for kernel in fastest.program.kernels) > WIDE_CACHE_KERNELS
            return [
                fastest.narrow_with_cache(cap_bytes),
                *([] if may_narrow or is_large else [fastest.wide_with_cache]),
            ]
        if may_narrow and fastest.least_unstriped[0] <= cap_bytes:
            return [fastest.narrow(cap_bytes)]
        fitting = [variant.wide for variant in self._variants if variant.least_striped[0] <= cap_bytes]
        return sorted(fitting, key=lambda posed: estimate(posed.problem, cap_bytes)) if len(fitting) > 1 else fitting

    @property
    def alignment_bytes(self) -> int:
        return self._variants[0].storages.alignment_bytes

    @cached_property
    def _weight_bytes(self) -> int:
        """More than all weights and scales can take in SRAM."""
        weights = {kernel.weights for kernel in self._variants[0].program.kernels if kernel.weights}
        return sum(2 * each.values.size + 32 * len(each.values) + 256 for each in weights)

    @property
    def unstriped_bytes(self) -> int:
        return min(variant.least_unstriped[0] for variant in self._variants)

    @property
    def roomiest_bytes(self) -> int:
        """A cap above which nothing is to be gained."""
        return 2 * self._variants[0].least_unstriped[1].whole_peak_bytes + self._weight_bytes

    def kernels_without_forced_block(self, program: Program) -> int:
        return sum(self.costs_of(kernel, False).forced_block is None for kernel in program.kernels)

    def costs_of(self, kernel: Kernel, guard: bool) -> KernelCosts:
        if (kernel, guard) not in self._costs:
            costed = luts.guarded(kernel) if guard else kernel
            self._costs[kernel, guard] = KernelCosts(costed, self.target, self.options, self._twins)
        return self._costs[kernel, guard]


class _Variant:
    def __init__(self, poser: Poser, name: str, program: Program) -> None:
        self.poser, self.name, self.program = poser, name, program
        self.target, self.options = poser.target, poser.options
        self._candidates: dict[Lineup, Candidates] = {}
        self._whole: dict[Lineup, list[Candidate]] = {}

    @cached_property
    def wide(self) -> Posed:
        least_bytes, lineup = self.least_striped
        posed = self._pose(lineup, Scope(least_bytes - 1))
        if bounds.least_bytes(posed.problem) > least_bytes:  # it needs a cascade over cooler steps
            return self._pose(lineup, Scope(least_bytes * 3 // 5))
        return posed

    @cached_property
    def wide_with_cache(self) -> Posed:
        return self._pose(self.least_unstriped[1], Scope(0, CACHE_KERNELS, paired_heights=0))

    def narrow(self, cap_bytes: int) -> Posed:
        scope = Scope(cap_bytes * 3 // 4, kernels=2, heights=3, paired_heights=0)
        return replace(self._pose(self.least_unstriped[1], scope), is_narrow=True)

    def narrow_with_cache(self, cap_bytes: int) -> Posed:
        scope = Scope(cap_bytes * 7 // 8, CACHE_KERNELS, paired_heights=0, cache_bytes=cap_bytes)
        return replace(self._pose(self.least_unstriped[1], scope), is_narrow=True)

    @cached_property
    def storages(self) -> Storages:
        return storages_of(self.program, self.target, self.options, self.poser.use_cache)

    @cached_property
    def _lineups(self) -> list[Lineup]:
        orders = candidate_orders(self.program) if self.options.allows("order") else [file_order(self.program)]
        return [Lineup(self.program, order, self.storages, self.options.preserve_inputs) for order in orders]

    @cached_property
    def least_unstriped(self) -> tuple[int, Lineup]:
        peaks = [
            (max(unstriped_bytes(lineup, step, self.options) for step in range(len(lineup.steps))), lineup)
            for lineup in self._lineups
        ]
        return min(peaks, key=lambda pair: pair[0])

    @cached_property
    def least_striped(self) -> tuple[int, Lineup]:
        first, *others = self._lineups
        best = least_peak_bytes(first, self.options), first
        for lineup in others:
            moved = (step for step, kernel in enumerate(first.steps) if kernel is not lineup.steps[step])
            if max(map(first.whole_bytes, moved)) > best[0] // 2:  # or the orders differ only far below the peak
                best = min(best, (least_peak_bytes(lineup, self.options), lineup), key=lambda pair: pair[0])
        return best

    def _pose(self, lineup: Lineup, scope: Scope) -> Posed:
        scope = scope._replace(hot_bytes=min(scope.hot_bytes, lineup.whole_peak_bytes))
        steps = range(len(lineup.steps))
        if lineup not in self._candidates:
            candidates = self._candidates[lineup] = Candidates(lineup, self.target, self.options, self.poser.costs_of)
            self._whole[lineup] = _kept([found for step in steps for found in candidates.whole(step)])
        striped = [found for last in steps for found in _kept(self._striped(lineup, last, scope))]
        found = self._whole[lineup] + striped
        if striped and not self.poser.use_cache:
            needed = needed_cascades([option for option, _ in found], len(steps), scope.hot_bytes + 1)
            found = [found[index] for index in needed]
        rate = Fraction(self.target.bytes_per_cycle(self.target.constants)).limit_denominator(64) or Fraction(1, 64)
        problem = Problem(
            self._candidates[lineup].steps,
            lineup.values,
            tuple(option for option, _ in found),
            (rate.numerator, rate.denominator),
            LUT_SLOTS,
            0 if self.target.npu.shares_lut_memory else KERNEL_START_CYCLES,  # on 16 banks every load waits
            self.storages.alignment_bytes,
        )
        return Posed(problem, self.name, self.program, lineup, tuple(recipe for _, recipe in found))

    def _striped(self, lineup: Lineup, last: int, scope: Scope) -> list[Candidate]:
        runs, cache_bytes = useful_runs(lineup, last, scope.hot_bytes, self.options)[: scope.kernels], scope.cache_bytes
        hottest = list(accumulate((lineup.whole_bytes(run.first) for run in runs), max))
        if not runs or hottest[-1] <= scope.hot_bytes or cache_bytes == 0:
            return []
        heights = stripe_heights(lineup.kernel(last).ofm.height)
        paired = heights[: scope.paired_heights] if has_pairs(lineup, runs, self.options) else []
        cascades: list[Cascade] = []
        for height, in_pairs in (*((h, False) for h in heights[::-1][: scope.heights]), *((h, True) for h in paired)):
            cut = list(cascades_of(lineup, runs, height, cache_bytes or hottest[-1], self.options, in_pairs))
            cascades += [
                each for each in cut if self.poser.use_cache or each.memory_bytes < hottest[last - each.run.first]
            ]
            if cache_bytes and cut and cut[-1].run is runs[-1] and sum(cut[-1].ring_bytes) < cache_bytes // 4:
                break  # lower stripes would save little
        found = [candidate for cascade in cascades for candidate in self._candidates[lineup].striped(cascade)]
        if cache_bytes is None:
            return found
        # One that leaves room, for other values or for prefetch, and one that does not.
        return [found[i] for i in fastest_within([option for option, _ in found], (cache_bytes * 2 // 3, cache_bytes))]


def _kept(candidates: list[Candidate]) -> list[Candidate]:
    return [candidates[index] for index in unbeaten([option for option, _ in candidates])]
