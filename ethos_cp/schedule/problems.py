"""Builds the planning problem for a program."""

from __future__ import annotations

from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, cached_property
from itertools import accumulate, product
from typing import NamedTuple

from ethos_cp.hw.npu import LUT_SLOTS
from ethos_cp.ir.program import Kernel, Program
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
    useful_spans,
)
from ethos_cp.schedule.costs import CostModel, KernelCosts
from ethos_cp.schedule.liveness import Liveness
from ethos_cp.schedule.modes import Candidate, Candidates, CostsOf, ModeDetail
from ethos_cp.schedule.orders import candidate_orders, file_order
from ethos_cp.schedule.storage import StorageSpace, storage_space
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
class BuiltProblem:
    problem: Problem
    variant: str
    program: Program
    liveness: Liveness
    details: tuple[ModeDetail, ...]  # like the problem's modes
    is_narrow: bool = False  # it has only the cascades that its cap calls for


class ProblemBuilder:
    """Builds problems for one program at any budget, and keeps the work that they share."""

    def __init__(self, program: Program, model: CostModel, options: Options, use_cache: bool) -> None:
        self.use_cache = use_cache
        self.programs = variants_of(program, model, options)

        @cache
        def costs_of(kernel: Kernel, keeps_luts: bool) -> KernelCosts:
            return model.costs_of(luts.with_identity(kernel) if keeps_luts else kernel)

        self._costs_of = costs_of
        self._variants = [
            _Variant(name, each, model, options, use_cache, costs_of) for name, each in self.programs.items()
        ]

    def smallest(self) -> BuiltProblem:
        if self.use_cache:
            return self._variants[0].narrow_with_cache(0)
        return min(self._variants, key=lambda variant: variant.least_striped.size_bytes).wide

    def within(self, cap_bytes: int, may_narrow: bool = False) -> list[BuiltProblem]:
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
        if may_narrow and fastest.least_unstriped.size_bytes <= cap_bytes:
            return [fastest.narrow(cap_bytes)]
        fitting = [variant.wide for variant in self._variants if variant.least_striped.size_bytes <= cap_bytes]
        return sorted(fitting, key=lambda built: estimate(built.problem, cap_bytes)) if len(fitting) > 1 else fitting

    @property
    def alignment_bytes(self) -> int:
        return self._variants[0].space.alignment_bytes

    @cached_property
    def _weight_bytes(self) -> int:
        """More than all weights and scales can take in SRAM."""
        weights = {kernel.weights for kernel in self._variants[0].program.kernels if kernel.weights}
        return sum(2 * each.values.size + 32 * len(each.values) + 256 for each in weights)

    @property
    def unstriped_bytes(self) -> int:
        return min(variant.least_unstriped.size_bytes for variant in self._variants)

    @property
    def roomiest_bytes(self) -> int:
        """A cap above which nothing is to be gained."""
        return 2 * self._variants[0].least_unstriped.liveness.whole_peak_bytes + self._weight_bytes

    def kernels_without_forced_block(self, program: Program) -> int:
        return sum(self._costs_of(kernel, False).forced_block is None for kernel in program.kernels)


class _Peak(NamedTuple):
    size_bytes: int
    liveness: Liveness  # in the order that reaches it


class _Variant:
    """Builds the problems of one variant of the program."""

    def __init__(
        self, name: str, program: Program, model: CostModel, options: Options, use_cache: bool, costs_of: CostsOf
    ) -> None:
        self.name, self.program, self.model, self.options = name, program, model, options
        self.use_cache, self._costs_of = use_cache, costs_of
        self._candidates: dict[Liveness, Candidates] = {}
        self._whole: dict[Liveness, list[Candidate]] = {}

    @cached_property
    def wide(self) -> BuiltProblem:
        least_bytes, liveness = self.least_striped
        built = self._build(liveness, Scope(least_bytes - 1))
        if bounds.least_bytes(built.problem) > least_bytes:  # it needs a cascade over cooler steps
            return self._build(liveness, Scope(least_bytes * 3 // 5))
        return built

    @cached_property
    def wide_with_cache(self) -> BuiltProblem:
        return self._build(self.least_unstriped.liveness, Scope(0, CACHE_KERNELS, paired_heights=0))

    def narrow(self, cap_bytes: int) -> BuiltProblem:
        scope = Scope(cap_bytes * 3 // 4, kernels=2, heights=3, paired_heights=0)
        return replace(self._build(self.least_unstriped.liveness, scope), is_narrow=True)

    def narrow_with_cache(self, cap_bytes: int) -> BuiltProblem:
        scope = Scope(cap_bytes * 7 // 8, CACHE_KERNELS, paired_heights=0, cache_bytes=cap_bytes)
        return replace(self._build(self.least_unstriped.liveness, scope), is_narrow=True)

    @cached_property
    def space(self) -> StorageSpace:
        return storage_space(self.program, self.model, self.options, self.use_cache)

    @cached_property
    def _orders(self) -> list[Liveness]:
        orders = candidate_orders(self.program) if self.options.allows("order") else [file_order(self.program)]
        return [Liveness(self.program, order, self.space, self.options.preserve_inputs) for order in orders]

    @cached_property
    def least_unstriped(self) -> _Peak:
        peaks = [
            _Peak(max(unstriped_bytes(liveness, step, self.options) for step in range(len(liveness.steps))), liveness)
            for liveness in self._orders
        ]
        return min(peaks, key=lambda peak: peak.size_bytes)

    @cached_property
    def least_striped(self) -> _Peak:
        first, *others = self._orders
        best = _Peak(least_peak_bytes(first, self.options), first)
        for liveness in others:
            moved = (step for step, kernel in enumerate(first.steps) if kernel is not liveness.steps[step])
            if max(map(first.whole_bytes, moved)) <= best.size_bytes // 2:
                continue  # the orders differ only far below the peak
            if (size_bytes := least_peak_bytes(liveness, self.options)) < best.size_bytes:
                best = _Peak(size_bytes, liveness)
        return best

    def _build(self, liveness: Liveness, scope: Scope) -> BuiltProblem:
        scope = scope._replace(hot_bytes=min(scope.hot_bytes, liveness.whole_peak_bytes))
        steps = range(len(liveness.steps))
        if liveness not in self._candidates:
            candidates = self._candidates[liveness] = Candidates(liveness, self.model, self.options, self._costs_of)
            self._whole[liveness] = _kept([found for step in steps for found in candidates.whole(step)])
        striped = [found for last in steps for found in _kept(self._striped(liveness, last, scope))]
        found = self._whole[liveness] + striped
        if striped and not self.use_cache:
            needed = needed_cascades([each.mode for each in found], len(steps), scope.hot_bytes + 1)
            found = [found[index] for index in needed]
        target = self.model.target
        rate = Fraction(target.bytes_per_cycle(target.constants)).limit_denominator(64) or Fraction(1, 64)
        problem = Problem(
            steps=self._candidates[liveness].steps,
            values=liveness.values,
            modes=tuple(each.mode for each in found),
            transfer_rate=(rate.numerator, rate.denominator),
            lut_slots=LUT_SLOTS,
            lut_clash_cycles=self.model.lut_clash_cycles,
            alignment_bytes=self.space.alignment_bytes,
        )
        return BuiltProblem(problem, self.name, self.program, liveness, tuple(each.detail for each in found))

    def _striped(self, liveness: Liveness, last: int, scope: Scope) -> list[Candidate]:
        spans, cache_bytes = (
            useful_spans(liveness, last, scope.hot_bytes, self.options)[: scope.kernels],
            scope.cache_bytes,
        )
        hottest = list(accumulate((liveness.whole_bytes(span.first) for span in spans), max))
        if not spans or hottest[-1] <= scope.hot_bytes or cache_bytes == 0:
            return []
        heights = stripe_heights(liveness.kernel(last).ofm.height)
        paired = heights[: scope.paired_heights] if has_pairs(liveness, spans, self.options) else []
        cascades: list[Cascade] = []
        highest = heights[::-1][: scope.heights]
        for height, in_pairs in [*product(highest, [False]), *product(paired, [True])]:
            cut = list(cascades_of(liveness, spans, height, cache_bytes or hottest[-1], self.options, in_pairs))
            cascades += [each for each in cut if self.use_cache or each.memory_bytes < hottest[last - each.span.first]]
            if cache_bytes and cut and cut[-1].span is spans[-1] and sum(cut[-1].ring_bytes) < cache_bytes // 4:
                break  # lower stripes would save little
        found = [candidate for cascade in cascades for candidate in self._candidates[liveness].striped(cascade)]
        if cache_bytes is None:
            return found
        # One that leaves room, for other values or for prefetch, and one that does not.
        return [found[i] for i in fastest_within([each.mode for each in found], (cache_bytes * 2 // 3, cache_bytes))]


def _kept(candidates: list[Candidate]) -> list[Candidate]:
    return [candidates[index] for index in unbeaten([each.mode for each in candidates])]
