"""The least peak of one order: a bottleneck path, on which a cascade is worked out only if it could help."""

import math
from heapq import heappop, heappush
from itertools import count
from typing import NamedTuple

from ethos_cp.schedule.spans import Family, Spans

MOST_PATTERNS = 6000  # distinct ones; after that only short cascades are tried
SHORT_KERNELS = 4


class Leg(NamedTuple):
    """Part of the path."""

    first: int
    last: int
    size_bytes: int
    family: Family | None = None  # None for a step in one piece


class LeastPeak(NamedTuple):
    size_bytes: int
    legs: tuple[Leg, ...]


def least_peak(spans: Spans, ceiling_bytes: float = math.inf, enough_bytes: int = 0) -> LeastPeak | None:
    """None unless it is under `ceiling_bytes`. Any path within `enough_bytes` will do."""
    return _Search(spans, enough_bytes).run(ceiling_bytes)


class _Task(NamedTuple):
    size_bytes: int  # that it needs at the least
    rank: int  # among tasks that fit: 0 takes a leg, 1 lists the spans at a step, and more works a cascade out
    number: int
    leg: Leg


class _Search:
    """Works back from the last step. The level rises only when nothing under it leads further."""

    def __init__(self, spans: Spans, enough_bytes: int) -> None:
        self._spans, liveness = spans, spans.liveness
        self._reached: dict[int, Leg | None] = {}  # for each step, the leg that starts there
        self._waiting: list[_Task] = []  # above the level
        self._ready: list[tuple[int, int, int, _Task]] = []
        self._numbers = count()
        self._worked: dict[object, int] = {}
        self._work = 0
        fixed = (size for size, striped in zip(spans.unstriped_bytes, liveness.stripeable, strict=True) if not striped)
        self._level = max(enough_bytes, liveness.cut_bytes(-1), *fixed)

    def run(self, ceiling_bytes: float) -> LeastPeak | None:
        self._reach(len(self._spans.liveness.steps), None)
        while 0 not in self._reached:
            if not self._ready:
                self._level = max(self._level, self._waiting[0].size_bytes)
            if self._level >= ceiling_bytes:
                return None
            while self._waiting and self._waiting[0].size_bytes <= self._level:
                task = heappop(self._waiting)
                heappush(self._ready, (task.rank, task.leg.first, task.number, task))
            self._do(heappop(self._ready)[-1])
        legs, step = [], 0
        while leg := self._reached[step]:
            legs.append(leg)
            step = leg.last + 1
        return LeastPeak(max(leg.size_bytes for leg in legs), tuple(legs))

    def _add(self, rank: int, leg: Leg) -> None:
        heappush(self._waiting, _Task(leg.size_bytes, rank, next(self._numbers), leg))

    def _reach(self, step: int, leg: Leg | None) -> None:
        self._reached[step], last = leg, step - 1
        if step:
            self._add(0, Leg(last, last, self._spans.unstriped_bytes[last]))
            if self._spans.heights(last):
                self._add(1, Leg(last, last, self._spans.liveness.cut_bytes(last)))

    def _do(self, task: _Task) -> None:
        spans, leg = self._spans, task.leg
        if task.rank == 1:
            for steps, span in enumerate(spans.ending_at(leg.last), 1):
                if span.first not in self._reached:
                    for family in self._families(leg.last, steps):
                        self._add(1 + steps, Leg(span.first, leg.last, spans.floor_bytes(span), family))
        elif leg.first in self._reached:
            return
        elif task.rank == 0:
            self._reach(leg.first, leg)
        elif leg.family and self._may_work_out(leg.family, leg.last - leg.first + 1):
            span = spans.ending_at(leg.last)[leg.last - leg.first]
            if pattern := spans.pattern(leg.family, leg.last - leg.first):
                for cascade in pattern.cascades(spans.liveness, span, leg.family.stripe_rows):
                    self._add(0, leg._replace(size_bytes=cascade.memory_bytes))

    def _families(self, last: int, steps: int) -> list[Family]:
        """The lowest stripes need least, unless kernels write parts of one map: then it counts how they take turns."""
        spans = self._spans
        lowest, *higher = spans.heights(last)
        families = [Family(last, lowest)]
        if spans.has_pairs(last, steps):
            families.append(Family(last, lowest, paired=True))
        if steps <= SHORT_KERNELS and len(set(spans.liveness.writes[last - steps + 1 : last + 1])) < steps:
            families += [Family(last, height) for height in higher]
        return families

    def _may_work_out(self, family: Family, steps: int) -> bool:
        """It counts as if nothing were known from other searches, so that the answer does not depend on them."""
        key = self._spans.likeness(family.last), family.paired
        more = max(0, steps - self._worked.get(key, 0))
        if more and steps > SHORT_KERNELS and self._work >= MOST_PATTERNS:
            return False
        self._worked[key], self._work = self._worked.get(key, 0) + more, self._work + more
        return True
