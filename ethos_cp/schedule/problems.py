"""Chooses the variants and orders of a program that are worth solving for a request, and builds their problems."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from copy import copy
from dataclasses import replace
from functools import cache, cached_property

from ethos_cp.hw.limits import KernelLimits
from ethos_cp.hw.target import ARENA, CACHE
from ethos_cp.ir.program import CHOICES, Buffer, Choice, Program
from ethos_cp.options import Options
from ethos_cp.plan.greedy import estimate
from ethos_cp.schedule.costs import CostModel
from ethos_cp.schedule.ordering import Variant
from ethos_cp.schedule.orders import with_swap
from ethos_cp.schedule.pricing import Pricer
from ethos_cp.schedule.sequenced import BuiltProblem, Sequenced, Shared
from ethos_cp.schedule.spans import Patterns
from ethos_cp.schedule.storage import in_place_inputs
from ethos_cp.schedule.variants import Reshaper

# A problem is wide, with every cascade that any budget could want, only if they are about this many or fewer.
QUICK_WORK = 250
NAMED_WORK = 5000  # for a budget that the user named
WIDE_KERNELS = 256  # in a model; with more, not even that is counted
WIDE_CACHE_KERNELS = 64  # of several rows, in a model; with more, all cascades for a cache are tens of thousands
VARIANT_WORK = 3000  # kernels, of all the variants that are tried for a lower peak
MOST_VARIANTS = 12
MORE_TRIES = 2  # for a small model: of other first changes, and again of changes away from the peak
CROWDED_SHARE = 0.8  # of the peak
FEW_KERNELS = 16
PASSED_OVER_KERNELS = 32  # in a model; with more, the variants that were not the smallest get no second look
RIVALS_SOLVED = 3  # for a model of few kernels, where one table load can mislead an estimate
QUICK_RIVAL_WORK = 64  # kernels, of all the variants that are tried for fewer cycles
NAMED_RIVAL_WORK = 160

Taken = frozenset[Choice]
Lowering = Callable[[Taken], Program]


class ProblemBuilder:
    """Builds problems for one model at any budget, and keeps the work that they share."""

    def __init__(
        self,
        lowered: Lowering,
        model: CostModel,
        limits: KernelLimits,
        options: Options,
        use_cache: bool,
        report: Callable[[str], None] = lambda _: None,
    ) -> None:
        pricer = Pricer(model, limits, options, CACHE if use_cache else ARENA)
        self._shared = Shared(options, use_cache, pricer, Patterns(), {}, report)
        reshaper = Reshaper(model, limits, options, use_cache)
        self.program = cache(lambda taken: reshaper.variant(lowered(taken), taken))
        self._variants: dict[Taken, Variant] = {}
        self._original: ProblemBuilder | None = None
        self.alignment_bytes = max(options.allocation_alignment, options.cpu_tensor_alignment)
        self._shrunk: list[Variant] = []  # as far as `_shrink` has come
        self._tried: list[Taken] = []  # by `_shrink`
        self._shrinker = self._shrink()
        self._plain = self.program(frozenset())
        self._kernel_count = sum(1 for _ in self._plain.kernels)
        self._has_few_kernels = self._kernel_count <= FEW_KERNELS

    @property
    def is_reordered(self) -> bool:
        """Whether CP-SAT's orders have made any problem differ from the greedy solver's."""
        return any(variant.is_reordered for variant in self._variants.values())

    @property
    def orders_solved(self) -> int:
        return sum(variant.orders_solved for variant in self._variants.values())

    def without_solver(self) -> ProblemBuilder:
        twin = self._twin()
        twin._original = self
        return twin

    def amended(self, amend: Callable[[Program], Program]) -> ProblemBuilder:
        """For programs with the same kernels, and so the same costs."""
        twin = self._twin()
        twin.program = cache(lambda taken: amend(self.program(taken)))
        return twin

    def _twin(self) -> ProblemBuilder:
        twin = copy(self)
        for name in ("_fastest", "_shrinking"):
            vars(twin).pop(name, None)
        twin._variants, twin._shrunk, twin._tried, twin._shrinker = {}, [], [], twin._shrink()
        return twin

    @property
    def least_bytes(self) -> int:
        """No plan is smaller."""
        return 0 if self._shared.use_cache else self._shrinking[-1].smallest.least.size_bytes

    @property
    def unstriped_bytes(self) -> int:
        return min(variant.by_peak.unstriped_bytes for variant in (*self._shrinking, self._variant(frozenset())))

    def useful_bytes(self, budget_bytes: int | None) -> int:
        """As much of a budget as could gain anything."""
        if budget_bytes is not None and budget_bytes <= _roomiest_bytes(self._fastest):
            return budget_bytes
        roomiest_bytes = max(map(_roomiest_bytes, self._rivals(is_quick=False)))
        return roomiest_bytes if budget_bytes is None else min(budget_bytes, roomiest_bytes)

    def smallest(self) -> BuiltProblem:
        if self._shared.use_cache:
            return self._fastest.orders[0].cached(0)
        best = self._shrinking[-1].smallest
        return best.wide if best.wide_work <= QUICK_WORK else best.tight(best.least.size_bytes)

    def within(self, cap_bytes: int, is_quick: bool = False) -> list[BuiltProblem]:
        """The problems that may hold the fastest plan, the likeliest first.

        The modes of wide ones do not depend on the cap, so their bound holds for any smaller cap in the same order. A
        narrow one gives that up to be quicker.
        """
        if self._shared.use_cache:
            return self._with_cache(cap_bytes, is_quick)
        fastest = self._fastest
        rivals = [each for each in self._rivals(is_quick) if each.fits_unstriped(cap_bytes)]
        is_hurried = is_quick or self._kernel_count > WIDE_KERNELS
        if fastest.fits_unstriped(cap_bytes) and (is_hurried or fastest.smallest.wide_work > NAMED_WORK):
            return self._likeliest([each.by_cycles(cap_bytes).roomy(cap_bytes) for each in rivals], cap_bytes)
        if is_hurried:
            return self._narrow(self._fitting_orders(cap_bytes, is_quick), cap_bytes)
        return self._thorough(cap_bytes, rivals)

    def _narrow(self, orders: list[Sequenced], cap_bytes: int) -> list[BuiltProblem]:
        return self._likeliest([self._quickly_posed(order, cap_bytes) for order in orders], cap_bytes)

    def _fitting_orders(self, cap_bytes: int, is_quick: bool) -> list[Sequenced]:
        """For a cap that needs stripes. The order with the least peak need not be the fastest within it."""
        spare, in_bricks = self._spare_orders(self._fastest), self._in_bricks(cap_bytes, is_quick)
        orders = [order for each in self._rivals(is_quick) if (order := each.within(cap_bytes))] + in_bricks
        orders += [order for order in spare if order not in orders and order.path_within(cap_bytes)]
        orders = orders or self._smaller_orders(cap_bytes)
        return orders + [order for order in self._passed_over(cap_bytes) if order not in orders]

    def _thorough(self, cap_bytes: int, rivals: list[Variant]) -> list[BuiltProblem]:
        """Wide problems for every order that fits, unless they are too much work.

        What a quick search would try is tried too, or the bound could be above the plan that it finds.
        """
        spare, in_bricks = self._spare_orders(self._fastest), self._in_bricks(cap_bytes, is_quick=False)
        spare = [*spare, *self._spare_orders(self._shrinking[-1])]
        variants = dict.fromkeys([*self._shrinking, self._variant(frozenset()), *rivals])
        orders = [each.by_cycles(cap_bytes) if each.fits_unstriped(cap_bytes) else each.smallest for each in variants]
        orders = [order for order in dict.fromkeys([*orders, *spare]) if order.is_under(cap_bytes + 1)]
        quick = [] if self._fastest.fits_unstriped(cap_bytes) else self._fitting_orders(cap_bytes, is_quick=True)
        if sum(order.wide_work for order in orders) > NAMED_WORK:
            orders = list(dict.fromkeys([*orders[:3], *in_bricks, *quick]))
            return _by_estimate([order.tight(cap_bytes) for order in orders], cap_bytes)[:1]
        orders += in_bricks
        narrow = self._narrow([order for order in quick if order not in orders], cap_bytes)
        return narrow + _by_estimate([order.wide for order in orders], cap_bytes)

    def hurried(self, cap_bytes: int | None) -> BuiltProblem:
        """The least work that gives a plan within a cap, or the smallest one."""
        first = self._fastest.orders[0]
        if self._shared.use_cache or (cap_bytes is not None and first.unstriped_bytes <= cap_bytes):
            return first.unstriped
        return [self._fastest, *self._shrunk][-1].smallest.plainest

    def swapped(self, built: BuiltProblem, step: int) -> BuiltProblem | None:
        """Without cascades, and with this step after the next, if it can be."""
        variant = next(each for each in self._variants.values() if each.program is built.program)
        order = with_swap(built.program, built.liveness.steps, step)
        return variant.sequenced(order).unstriped if order else None

    def kernels_without_forced_block(self, program: Program) -> int:
        return sum(self._shared.pricer.costs_of(kernel, False).forced_block is None for kernel in program.kernels)

    def _likeliest(self, problems: list[BuiltProblem], cap_bytes: int) -> list[BuiltProblem]:
        return _by_estimate(problems, cap_bytes)[: RIVALS_SOLVED if self._has_few_kernels else 1]

    def _in_bricks(self, cap_bytes: int, is_quick: bool) -> list[Sequenced]:
        bricked = self._fastest.in_bricks if 2 * self._kernel_count <= _rival_work(is_quick) else None
        return [order] if bricked and (order := bricked.within(cap_bytes)) else []

    def _spare_orders(self, variant: Variant) -> list[Sequenced]:
        return variant.all_orders if self._has_few_kernels else []

    def _smaller_orders(self, cap_bytes: int) -> list[Sequenced]:
        """Of the first variant that fits."""
        for variant in self._ever_smaller():
            if first := variant.within(cap_bytes):
                others = (order for order in self._spare_orders(variant) if order.path_within(cap_bytes))
                return list(dict.fromkeys([first, *others]))
        return []

    def _passed_over(self, cap_bytes: int) -> list[Sequenced]:
        """Of the variants tried for a lower peak. One that missed the least may still fit, and be the fastest."""
        if self._kernel_count > PASSED_OVER_KERNELS or len(self._shrinking) == 1:
            return []
        return [order for taken in self._tried if (order := self._variant(taken).within(cap_bytes))]

    def _quickly_posed(self, order: Sequenced, cap_bytes: int) -> BuiltProblem:
        """A few kernels need no shortlist of cascades. It is still narrow, since not every order is solved."""
        if self._has_few_kernels and order.wide_work <= QUICK_WORK:
            return replace(order.wide, is_narrow=True)
        return order.tight(cap_bytes)

    def _with_cache(self, cap_bytes: int, is_quick: bool) -> list[BuiltProblem]:
        orders = [each.by_cycles(cap_bytes) for each in self._rivals(is_quick)]
        narrow = _by_estimate([order.cached(cap_bytes) for order in orders], cap_bytes)[0]
        if is_quick or sum(kernel.ofm.height > 1 for kernel in narrow.program.kernels) > WIDE_CACHE_KERNELS:
            return [narrow]
        # The narrow problem is solved far sooner, so it also goes before the wide ones.
        return [narrow, *(order.wide_with_cache for order in orders)]

    def _variant(self, taken: Taken) -> Variant:
        if taken not in self._variants and self._original:
            self._variants[taken] = self._original._variant(taken).without_solver()
        elif taken not in self._variants:
            self._variants[taken] = Variant(taken, self.program(taken), self._shared)
        return self._variants[taken]

    @cached_property
    def _fastest(self) -> Variant:
        return self._variant(frozenset(choice for choice in self._plain.choices if CHOICES[choice.kind]))

    def _rivals(self, is_quick: bool) -> list[Variant]:
        """Those that may be the fastest. A view can cost more than its copy, by its layout or its memory."""
        fastest = self._fastest.taken
        copies = [choice for choice in self._plain.choices if choice.kind == "copied"]
        copied, unchained, staged, spread, indexed = (
            frozenset(Choice(kind) for choice in self._plain.choices if choice.kind == kind)
            for kind in ("copied", "unchained", "staged", "spread", "indexed")
        )
        changes: list[Taken] = [
            frozenset(),
            staged,
            spread,
            indexed,
            copied,
            fastest,
            unchained,
            copied | unchained,
            *(frozenset({each}) for each in copies),
        ]
        most = _rival_work(is_quick) // max(self._kernel_count, 1)
        return [
            self._variant(taken) for taken in list(dict.fromkeys(fastest ^ each for each in changes))[: max(most, 1)]
        ]

    @cached_property
    def _shrinking(self) -> list[Variant]:
        return list(self._ever_smaller())

    def _ever_smaller(self) -> Iterator[Variant]:
        """From the fastest variant on, each with other choices where the one before is crowded, and no higher peak."""
        yield from self._shrunk[:]
        for variant in self._shrinker:
            self._shrunk.append(variant)
            yield variant

    def _shrink(self) -> Iterator[Variant]:
        best, tried = self._fastest, self._tried
        tried.append(best.taken)
        most_tries = max(2, min(MOST_VARIANTS, VARIANT_WORK // max(self._kernel_count, 1)))

        def lower_than(size_bytes: int, candidates: Iterable[Taken]) -> Variant | None:
            for taken in candidates:
                if taken not in tried and len(tried) <= most_tries:
                    tried.append(taken)
                    self._shared.report(f"trying the variant {len(tried)}")
                    if self._variant(taken).is_under(size_bytes):
                        return self._variant(taken)
            return None

        def with_more_tries(candidates: Iterable[Taken]) -> Iterator[Variant]:
            nonlocal best, most_tries
            others = [taken for taken in dict.fromkeys(candidates) if taken not in tried][:MORE_TRIES]
            most_tries += len(others)
            while smaller := lower_than(best.smallest.least.size_bytes, others):
                yield (best := smaller)

        yield best
        while smaller := lower_than(best.smallest.least.size_bytes, _changes(best)):
            yield (best := smaller)
        if self._kernel_count <= QUICK_RIVAL_WORK:
            if best is not self._fastest:  # the first change that helped may have led away from a better one
                yield from with_more_tries(_changes(self._fastest))
            yield from with_more_tries(_distant_changes(best))
        # Changes were made in groups, and some in a group may not be needed.
        for choice in sorted(best.taken ^ self._fastest.taken, key=str):
            if faster := lower_than(best.smallest.least.size_bytes + 1, [best.taken ^ {choice}]):
                yield (best := faster)


def _rival_work(is_quick: bool) -> int:
    return QUICK_RIVAL_WORK if is_quick else NAMED_RIVAL_WORK


def _roomiest_bytes(variant: Variant) -> int:
    weights = {kernel.weights for kernel in variant.program.kernels if kernel.weights}
    weight_bytes = sum(each.most_bytes for each in weights)
    return 2 * variant.orders[0].liveness.whole_peak_bytes + weight_bytes


def _changes(variant: Variant) -> Iterator[Taken]:
    """Other choices that could save memory at its peak: all of one kind, all together, and then one by one."""
    order, taken, saving = variant.smallest, variant.taken, _saving_choices(variant)

    def crowded(share: float) -> set[Buffer]:
        legs = (leg for leg in order.least.legs if leg.size_bytes >= share * order.least.size_bytes)
        return set(order.liveness.live_buffers(step for leg in legs for step in range(leg.first, leg.last + 1)))

    def bearing_on(live: set[Buffer]) -> list[Choice]:
        return [choice for choice, buffers in saving.items() if not live.isdisjoint(buffers)]

    useful, needed = bearing_on(crowded(CROWDED_SHARE)), bearing_on(crowded(1))
    groups = [[choice for choice in useful if choice.kind == kind] for kind in CHOICES]
    for group in (*groups, useful):
        if set(group).intersection(needed):
            yield taken.symmetric_difference(group)
    # A copy can lay bare a view that no program has had yet, and only the choice of them all takes that too.
    if any(choice.kind == "copied" for choice in needed):
        yield taken | {Choice("copied")}
    yield from (taken ^ {choice} for choice in needed)
    # A map may be whole at the peak only because a result that must be whole is later written over it.
    if later := bearing_on(_with_overwriters(variant.program, crowded(1))):
        yield taken.symmetric_difference(later)


def _distant_changes(variant: Variant) -> Iterator[Taken]:
    """Other choices that could save memory anywhere, those on the largest maps first.

    A cascade may end at the peak only because a map further on would have to be whole.
    """
    saving = _saving_choices(variant)
    for choice in sorted(saving, key=lambda choice: -max(buffer.size_bytes for buffer in saving[choice])):
        yield variant.taken ^ {choice}


def _saving_choices(variant: Variant) -> dict[Choice, Collection[Buffer]]:
    """Those whose change could save memory, with the buffers that each bears on."""
    return {
        choice: buffers
        for choice, buffers in variant.program.choices.items()
        if buffers and choice.is_in(variant.taken) == CHOICES[choice.kind]
    }


def _with_overwriters(program: Program, buffers: set[Buffer]) -> set[Buffer]:
    found = set(buffers)
    for kernel in program.kernels:
        if any(view.buffer in found for view in in_place_inputs(kernel)):
            found.add(kernel.ofm.buffer)
    return found


def _by_estimate(problems: list[BuiltProblem], cap_bytes: int) -> list[BuiltProblem]:
    return sorted(problems, key=lambda built: estimate(built.problem, cap_bytes)) if len(problems) > 1 else problems
