"""The spans of one order that could be cascades. Like spans, as in a network's repeated blocks, share their work."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, cached_property
from itertools import islice
from typing import NamedTuple

from ethos_cp.integers import ceil_div
from ethos_cp.options import Options
from ethos_cp.schedule.cascades import Cascade, Pattern, patterns_of
from ethos_cp.schedule.liveness import Liveness, StepSpan

MAX_KERNELS = 48  # enough for a softmax and the layers around it
MAX_WEIGHTED_KERNELS = 20
MAX_STRIPES = 256  # of a span's last kernel
MAX_HEIGHTS = 6
COOL_STEPS = 6  # how far a cascade may reach beyond the steps that need it


class Family(NamedTuple):
    """The cascades that end at one step with one height of stripe. Each is worked out from the one a step shorter."""

    last: int
    stripe_rows: int
    paired: bool = False


class Patterns:
    """What the orders and variants of one program have found."""

    def __init__(self) -> None:
        self.numbers: dict[object, int] = {}  # of the steps' signatures
        self.known: dict[object, tuple[list[Pattern | None], Iterator[Pattern | None]]] = {}


class Spans:
    def __init__(self, liveness: Liveness, options: Options, patterns: Patterns) -> None:
        self.liveness, self._options, self._patterns = liveness, options, patterns
        self.ending_at = cache(self._ending_at)
        self.likeness = cache(self._likeness)
        self._number = cache(lambda step: patterns.numbers.setdefault(liveness.signature(step), len(patterns.numbers)))

    @cached_property
    def unstriped_bytes(self) -> list[int]:
        """By step."""
        liveness, found = self.liveness, []
        for step in range(len(liveness.steps)):
            span = next(liveness.spans_ending_at(step))
            saved_bytes = liveness.in_place_saving(span) if self._options.allows("in-place") else 0
            found.append(liveness.whole_bytes(step) - saved_bytes)
        return found

    def heights(self, last: int) -> list[int]:
        """Of the stripes that a cascade may end in: powers of two, lowest first, and at least two stripes."""
        liveness = self.liveness
        if not liveness.stripeable[last]:
            return []
        rows = liveness.kernel(last).ofm.height
        if rows == 1 and last in liveness.last_parts:  # then the height is that of the kernels before
            return [1]
        lowest = 1 << (ceil_div(rows, MAX_STRIPES) - 1).bit_length()
        return [height for doubling in range(MAX_HEIGHTS) if (height := lowest << doubling) < rows]

    def useful(self, last: int, hot_bytes: int) -> int:
        """How many steps back from `last` a cascade is of use to one that needs more than `hot_bytes` unstriped."""
        liveness = self.liveness
        cool = useful = 0
        for count, first in enumerate(self._firsts(last), 1):
            cool = 0 if liveness.whole_bytes(first) > hot_bytes else cool + 1
            # Cool steps at either end pay only if less is handed over beyond them.
            if cool > COOL_STEPS or (cool and not useful and liveness.cut_bytes(first - 1) <= liveness.cut_bytes(last)):
                break
            if not cool or (useful and liveness.cut_bytes(first - 1) < liveness.cut_bytes(last - useful)):
                useful = count
        return useful

    def has_pairs(self, last: int, count: int) -> bool:
        """Among so many steps that end at `last`."""
        may_pair = self._options.allows("channel-slices") and not self._options.force_block_config
        return may_pair and not self.liveness.pairs.isdisjoint(range(last - count + 1, last))

    def floor_bytes(self, span: StepSpan) -> int:
        """No cascade of the span needs less."""
        liveness, sizes = self.liveness, self.liveness.unspilled_bytes
        shared_bytes = min(sizes[span.dying[0]], sizes[span.born[0]]) if span.dying and span.born else 0
        slices = {liveness.writes[step][0] for step in range(span.first, span.last) if step in liveness.pairs}
        lines = (liveness.space.geometries[liveness.buffers[index]] for index in span.inner if index not in slices)
        stored_bytes = sum(sizes[index] for index in span.stored)
        return span.other_bytes + stored_bytes - shared_bytes + sum(line.line_bytes for line in lines)

    def cascades(self, family: Family, count: int, most_ring_bytes: int) -> Iterator[Cascade]:
        """Those of up to `count` steps, shortest first, until their rings alone are too large."""
        for index, span in enumerate(self.ending_at(family.last)[:count]):
            if pattern := self.pattern(family, index):
                if sum(ring.size_bytes for ring in pattern.rings) > most_ring_bytes:
                    return
                yield from pattern.cascades(self.liveness, span, family.stripe_rows)

    def pattern(self, family: Family, index: int) -> Pattern | None:
        """For the span that has `index` steps before its last."""
        key, known = (self.likeness(family.last), family.stripe_rows, family.paired), self._patterns.known
        # It is out of the store while it grows, because Ctrl-C would end its generator.
        spans = self.ending_at(family.last)
        fresh = patterns_of(self.liveness, spans, family.stripe_rows, family.paired, self._options)
        found, more = known.pop(key, ([], fresh))
        found += islice(more, max(0, index + 1 - len(found)))
        known[key] = found, more
        return found[index] if index < len(found) else None

    def _firsts(self, last: int) -> Iterator[int]:
        liveness, weighted = self.liveness, 0
        most = 0 if not self.heights(last) else MAX_KERNELS if self._options.allows("cascades") else 1
        for first in range(last, max(last - most, -1), -1):
            if not liveness.stripeable[first]:
                return
            weighted += liveness.kernel(first).weights is not None
            if weighted > MAX_WEIGHTED_KERNELS:
                return
            yield first

    def _ending_at(self, last: int) -> list[StepSpan]:
        """Shortest first."""
        return [span for _, span in zip(self._firsts(last), self.liveness.spans_ending_at(last), strict=False)]

    def _likeness(self, last: int) -> int:
        """Equal for steps whose spans have the same patterns."""
        numbers = self._patterns.numbers
        return numbers.setdefault(tuple(map(self._number, self._firsts(last))), len(numbers))
