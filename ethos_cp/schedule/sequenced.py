"""Builds the planner's problems for one variant of a program in one order."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property
from itertools import accumulate
from typing import NamedTuple

from ethos_cp.hw.npu import LUT_SLOTS
from ethos_cp.ir.program import Program
from ethos_cp.options import Options
from ethos_cp.plan.problem import Problem
from ethos_cp.plan.prune import fastest_within, needed_cascades, unbeaten
from ethos_cp.schedule.cascades import Cascade
from ethos_cp.schedule.least import LeastPeak, least_peak
from ethos_cp.schedule.liveness import Liveness
from ethos_cp.schedule.modes import Candidate, Candidates, ModeDetail
from ethos_cp.schedule.pricing import Pricer
from ethos_cp.schedule.shortlist import shortlist
from ethos_cp.schedule.spans import MAX_HEIGHTS, MAX_KERNELS, Family, Patterns, Spans
from ethos_cp.schedule.windows import Solved

LEAST_PIECE_BYTES = 8192
PIECES_PER_PEAK = 5  # weight buffers are at most this share of the unstriped peak, or they would not pack
CACHE_KERNELS = 10  # in a cascade, where what does not fit can be spilled instead
MOST_CACHE_WORK = 3000  # of a narrow problem for a cache
PACKABLE_SHARE = 0.875  # of a cap
REPORTED_STEPS = 200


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
    is_narrow: bool  # it has only the cascades that its cap calls for


@dataclass(frozen=True)
class Shared:
    """What all variants and orders of a program have in common."""

    options: Options
    use_cache: bool
    pricer: Pricer
    patterns: Patterns
    windows: Solved
    report: Callable[[str], None]


class Sequenced:
    def __init__(self, variant: str, program: Program, liveness: Liveness, shared: Shared, peak_bytes: int) -> None:
        """`peak_bytes` is about what the program needs unstriped: one figure for all orders, so they share costs."""
        self.variant, self.program, self.liveness, self._shared = variant, program, liveness, shared
        self.spans = Spans(liveness, shared.options, shared.patterns)
        self.unstriped_bytes = max(self.spans.unstriped_bytes)
        self._piece_bytes = max(LEAST_PIECE_BYTES, peak_bytes // PIECES_PER_PEAK)
        self._steps = range(len(liveness.steps))
        self._least: LeastPeak | None = None
        self.path_within = cache(self._path_within)
        self.roomy, self.tight, self.cached = cache(self._roomy), cache(self._tight), cache(self._cached)

    @property
    def least(self) -> LeastPeak:
        self.is_under(math.inf)
        assert self._least
        return self._least

    def is_under(self, size_bytes: float) -> bool:
        """Whether its least peak is, which is found sooner than the peak itself if it is not."""
        self._least = self._least or least_peak(self.spans, size_bytes)
        return self._least is not None and self._least.size_bytes < size_bytes

    def _path_within(self, cap_bytes: int) -> LeastPeak | None:
        """One that leaves some room to pack it, if there is one. That is found far sooner than the least."""
        return least_peak(self.spans, cap_bytes + 1, round(cap_bytes * PACKABLE_SHARE))

    @cached_property
    def wide_work(self) -> int:
        return self._work(Scope(self.least.size_bytes - 1))

    @cached_property
    def wide(self) -> BuiltProblem:
        """With every cascade that some cap could call for."""
        scope = Scope(self.least.size_bytes - 1)
        return self._built(
            [*self._in_scope(scope), *self._priced(self._cascades_of(self.least))], scope.hot_bytes, False
        )

    @cached_property
    def wide_with_cache(self) -> BuiltProblem:
        return self._built(self._in_scope(Scope(0, CACHE_KERNELS, paired_heights=0)), None, False)

    @cached_property
    def unstriped(self) -> BuiltProblem:
        return self._built([], None, True)

    @cached_property
    def plainest(self) -> BuiltProblem:
        """Just enough to reach the least peak."""
        return self._built(self._priced(self._cascades_of(self.least)), None, True)

    def _roomy(self, cap_bytes: int) -> BuiltProblem:
        """For a cap that every step fits whole. Short cascades can still leave room for weights."""
        scope = Scope(cap_bytes * 3 // 4, kernels=2, heights=3, paired_heights=0)
        return self._built(self._in_scope(scope), scope.hot_bytes, True)

    def _tight(self, cap_bytes: int) -> BuiltProblem:
        path = self.path_within(cap_bytes) or self.least
        cascades = shortlist(self.spans, self._shared.pricer.model, path, cap_bytes)
        return self._built(self._priced([*cascades, *self._cascades_of(path)]), None, True)

    def _cached(self, cap_bytes: int) -> BuiltProblem:
        scope = Scope(cap_bytes * 7 // 8, CACHE_KERNELS, paired_heights=0, cache_bytes=cap_bytes)
        while scope.kernels > 2 and self._work(scope) > MOST_CACHE_WORK:
            scope = scope._replace(kernels=scope.kernels - 2)
        return self._built(self._in_scope(scope) if cap_bytes else [], None, True)

    @cached_property
    def _candidates(self) -> Candidates:
        return Candidates(self.liveness, self._shared.pricer, self._shared.options, self._piece_bytes)

    @cached_property
    def _whole(self) -> list[Candidate]:
        return [found for step in self._reported("layers") for found in _kept(list(self._candidates.whole(step)))]

    def _reported(self, what: str) -> Iterator[int]:
        for step in self._steps:
            if step % REPORTED_STEPS == REPORTED_STEPS - 1:
                self._shared.report(f"{what}, step {step + 1} of {len(self._steps)}")
            yield step

    def _built(self, striped: list[Candidate], hot_bytes: int | None, is_narrow: bool) -> BuiltProblem:
        """With `hot_bytes`, memory up to that counts as free when cascades are compared."""
        found, model = self._whole + striped, self._shared.pricer.model
        if striped and hot_bytes is not None:
            floor_bytes = min(hot_bytes, self.liveness.whole_peak_bytes) + 1
            found = [found[i] for i in needed_cascades([each.mode for each in found], len(self._steps), floor_bytes)]
        rate = Fraction(model.transfer_rate).limit_denominator(64) or Fraction(1, 64)
        problem = Problem(
            steps=self._candidates.steps,
            values=self.liveness.values,
            modes=tuple(each.mode for each in found),
            transfer_rate=(rate.numerator, rate.denominator),
            lut_slots=LUT_SLOTS,
            lut_clash_cycles=model.lut_clash_cycles,
            alignment_bytes=self.liveness.space.alignment_bytes,
        )
        details = tuple(each.detail for each in found)
        return BuiltProblem(problem, self.variant, self.program, self.liveness, details, is_narrow)

    def _cascades_of(self, path: LeastPeak) -> Iterator[Cascade]:
        for leg in path.legs:
            found = self.spans.cascades(leg.family, leg.last - leg.first + 1, leg.size_bytes) if leg.family else ()
            yield from (each for each in found if each.span.first == leg.first)

    def _priced(self, cascades: Iterable[Cascade]) -> list[Candidate]:
        return _kept([found for cascade in dict.fromkeys(cascades) for found in self._candidates.striped(cascade)])

    def _work(self, scope: Scope) -> int:
        """About as many as the cascades in a scope."""
        spans = self.spans
        return sum(
            min(spans.useful(last, scope.hot_bytes), scope.kernels) * min(len(spans.heights(last)), scope.heights)
            for last in self._steps
        )

    def _in_scope(self, scope: Scope) -> list[Candidate]:
        return [found for last in self._reported("cascades") for found in self._ending_at(last, scope)]

    def _ending_at(self, last: int, scope: Scope) -> list[Candidate]:
        spans, cache_bytes = self.spans, scope.cache_bytes
        count = min(spans.useful(last, scope.hot_bytes), scope.kernels)
        hottest = list(accumulate((self.liveness.whole_bytes(last - back) for back in range(count)), max))
        if not count or hottest[-1] <= scope.hot_bytes:
            return []
        heights = spans.heights(last)
        families = [Family(last, height) for height in heights[::-1][: scope.heights]]
        if spans.has_pairs(last, count):
            families += [Family(last, height, paired=True) for height in heights[: scope.paired_heights]]
        cascades: list[Cascade] = []
        for family in families:
            cut = list(spans.cascades(family, count, cache_bytes or hottest[-1]))
            saving = (each for each in cut if each.memory_bytes < hottest[last - each.span.first])
            cascades += cut if self._shared.use_cache else saving
            reaches_back = cut and cut[-1].span.first == last - count + 1
            if cache_bytes and reaches_back and sum(cut[-1].ring_bytes) < cache_bytes // 4:
                break  # lower stripes would save little
        if cache_bytes is None:
            return self._priced(cascades)
        found = [candidate for cascade in cascades for candidate in self._candidates.striped(cascade)]
        # One that leaves room, for other values or for prefetch, and one that does not.
        chosen = fastest_within([each.mode for each in found], (cache_bytes * 2 // 3, cache_bytes))
        return _kept([found[index] for index in chosen])


def _kept(candidates: list[Candidate]) -> list[Candidate]:
    return [candidates[index] for index in unbeaten([each.mode for each in candidates])]
