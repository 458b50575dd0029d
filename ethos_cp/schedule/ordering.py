"""Chooses the order of one variant: for the least peak, or for the fewest cycles among those that fit."""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import compress

from ethos_cp.ir.program import Choice, Program
from ethos_cp.plan.greedy import estimate
from ethos_cp.schedule.liveness import Liveness
from ethos_cp.schedule.orders import Order, candidate_orders, file_order
from ethos_cp.schedule.sequenced import PACKABLE_SHARE, Sequenced, Shared
from ethos_cp.schedule.spans import Patterns
from ethos_cp.schedule.storage import storage_space
from ethos_cp.schedule.variants import name_of
from ethos_cp.schedule.windows import for_fewest_cycles, for_least_peak, has_freedom, losses_of

NOTABLE_SHARE = 0.003  # of all cycles: less is not worth another order


class Variant:
    def __init__(self, taken: frozenset[Choice], program: Program, shared: Shared) -> None:
        self.taken, self.program, self._shared = taken, program, shared
        options, pricer = shared.options, shared.pricer
        reshaped = [
            view.buffer
            for kernel in program.kernels
            for form in pricer.forms_of(kernel)
            for view in compress(kernel.views, form.changed)
        ]
        self._space = storage_space(program, pricer.model, options, shared.use_cache, reshaped)
        self._may_solve = options.allows("order") and options.solver == "cpsat" and options.time_limit > 0
        self._known: dict[Order, Sequenced] = {}
        self._by_cap: dict[int, Sequenced] = {}
        self.is_reordered = False  # CP-SAT has found an order that no heuristic did
        self.orders_solved = 0  # for fewer cycles: a measure of work

    def without_solver(self) -> Variant:
        """What the greedy solver has. The two share their orders' work."""
        twin = copy(self)
        for name in ("by_peak", "smallest", "all_orders"):
            vars(twin).pop(name, None)
        twin._may_solve, twin._by_cap = False, {}
        return twin

    @cached_property
    def in_bricks(self) -> Variant | None:
        """A cascade stores each map in its smallest layout, so cascades in bricks need a variant of their own."""
        space = self._space.in_bricks()
        if space.storages == self._space.storages:
            return None
        twin = Variant(self.taken, self.program, replace(self._shared, patterns=Patterns()))
        twin._space, twin._may_solve = space, False
        return twin

    @cached_property
    def orders(self) -> list[Sequenced]:
        """Those of the heuristics, the least unstriped peak first, and among equals the file's."""
        may_reorder = self._shared.options.allows("order")
        orders = candidate_orders(self.program) if may_reorder else [file_order(self.program)]
        return sorted(map(self.sequenced, orders), key=lambda each: each.unstriped_bytes)

    @cached_property
    def by_peak(self) -> Sequenced:
        """The least unstriped peak that CP-SAT finds."""
        best = self.orders[0]
        if self._may_solve:
            other = self.sequenced(
                for_least_peak(best.liveness, best.spans.unstriped_bytes, self._shared.options, self._shared.windows)
            )
            best = min(best, other, key=lambda each: each.unstriped_bytes)
            self.is_reordered |= best is not self.orders[0]
        return best

    def fits_unstriped(self, cap_bytes: int) -> bool:
        return self.orders[0].unstriped_bytes <= cap_bytes or self.by_peak.unstriped_bytes <= cap_bytes

    @cached_property
    def smallest(self) -> Sequenced:
        """The least peak with stripes."""
        best, *others = self.all_orders
        for other in others:
            if other.is_under(best.least.size_bytes):
                best = other
        return best

    def is_under(self, size_bytes: int) -> bool:
        return any(each.is_under(size_bytes) for each in self.all_orders)

    def within(self, cap_bytes: int) -> Sequenced | None:
        """An order that fits, without the search for the least."""
        if self.fits_unstriped(cap_bytes):
            return self.by_cycles(cap_bytes)
        sizes = {}
        for each in self.all_orders:
            if path := each.path_within(cap_bytes):
                sizes[each] = path.size_bytes
                if path.size_bytes <= PACKABLE_SHARE * cap_bytes:
                    break
        return min(sizes, key=sizes.__getitem__, default=None)

    @cached_property
    def all_orders(self) -> list[Sequenced]:
        in_file = self.sequenced(file_order(self.program))  # a converter's order tends to suit cascades
        return list(dict.fromkeys([in_file, *self.orders, self.by_peak]))

    def by_cycles(self, cap_bytes: int) -> Sequenced:
        """Some order must fit unstriped, unless there is a cache."""
        if cap_bytes not in self._by_cap:
            self._by_cap[cap_bytes] = self._fastest_order(cap_bytes)
            self.is_reordered |= self._by_cap[cap_bytes] not in self.orders
        return self._by_cap[cap_bytes]

    def _fastest_order(self, cap_bytes: int) -> Sequenced:
        fitting = [each for each in self.orders if each.unstriped_bytes <= cap_bytes]
        fitting = fitting or [self.orders[0] if self._shared.use_cache else self.by_peak]
        best = fitting[0]
        if len(fitting) == 1 and not self._may_solve:
            return best
        if not has_freedom(best.liveness):
            return best
        losses = losses_of(best.unstriped.problem, cap_bytes)
        if sum(losses.cycles) <= NOTABLE_SHARE * losses.total_cycles:
            return best
        if self._may_solve and not self._shared.use_cache:
            self.orders_solved += 1
            fitting.append(self.sequenced(for_fewest_cycles(best.liveness, losses, cap_bytes, self._shared.options)))
        least_cycles = losses.total_cycles * (1 - NOTABLE_SHARE / 3)
        for other in dict.fromkeys(fitting[1:]):
            if other is not best and (cycles := estimate(other.unstriped.problem, cap_bytes)) < least_cycles:
                best, least_cycles = other, cycles
        return best

    def sequenced(self, order: Order) -> Sequenced:
        if order not in self._known:
            liveness = Liveness(self.program, order, self._space, self._shared.options.preserve_inputs)
            peak_bytes = next((first.liveness for first in self._known.values()), liveness).whole_peak_bytes
            self._known[order] = Sequenced(name_of(self.taken), self.program, liveness, self._shared, peak_bytes)
        return self._known[order]
