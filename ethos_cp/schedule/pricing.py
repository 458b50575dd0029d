"""The weight plans of kernels in all their forms. Like kernels are priced once."""

import math
from collections.abc import Iterator
from functools import cache
from itertools import compress

from ethos_cp.hw.limits import KernelLimits
from ethos_cp.hw.target import CACHE, CONSTANTS
from ethos_cp.ir.program import Kernel
from ethos_cp.options import Options
from ethos_cp.schedule import luts, weight_plans
from ethos_cp.schedule.cascades import Cuts
from ethos_cp.schedule.costs import CostModel, KernelConfig, KernelCosts, Storage
from ethos_cp.schedule.forms import Form, forms_of
from ethos_cp.schedule.weight_plans import WeightPlan


class Pricer:
    def __init__(self, model: CostModel, limits: KernelLimits, options: Options, region: int) -> None:
        """`region` is the one that the budget counts."""
        self.model, self._limits, target = model, limits, model.target
        may_buffer = options.allows("buffering") and target.regions[region].port != target.constants.port
        self.buffer_region = region if may_buffer else None
        self._has_forms = options.allows("forms") and not (options.conservative or options.force_block_config)
        self._forms: dict[object, tuple[Form, ...]] = {}
        self.costs_of = cache(self._costs_of)
        self.forms_of = cache(self._forms_of)
        self._whole = cache(self._whole_plans)
        self._striped = cache(self._striped_plans)

    def whole(
        self, kernel: Kernel, keeps_luts: bool, storages: tuple[Storage, ...], piece_bytes: int
    ) -> Iterator[WeightPlan]:
        for number, (name, each) in enumerate(self._usable(kernel, storages, is_striped=False)):
            # Slices take longest to price, so of the other forms only the best gets them.
            yield from self._whole(self.costs_of(each, keeps_luts), name, storages, piece_bytes if number < 2 else None)

    def shared(
        self, kernel: Kernel, keeps_luts: bool, storages: tuple[Storage, ...], like: KernelConfig
    ) -> list[WeightPlan]:
        """Flash would hold shared weights once for each form, slicing and order, so all their users take one."""
        return self._whole(self.costs_of(kernel, keeps_luts), "", storages, None, like)

    def striped(
        self, kernel: Kernel, keeps_luts: bool, storages: tuple[Storage, ...], cuts: Cuts, interleaved: bool
    ) -> tuple[WeightPlan, WeightPlan | None]:
        """The best with weights from flash, and with them resident."""
        found = [
            self._striped(self.costs_of(each, keeps_luts), name, storages, cuts, interleaved)
            for name, each in self._usable(kernel, storages, is_striped=True)
        ]
        streamed = min((plan for plan, _ in found), key=lambda plan: plan.cycles)
        return streamed, min((plan for _, plan in found if plan), key=lambda plan: plan.cycles, default=None)

    def paired(self, kernel: Kernel, keeps_luts: bool, storages: tuple[Storage, ...], cuts: Cuts) -> WeightPlan:
        return weight_plans.paired(self.model, self.costs_of(kernel, keeps_luts), cuts, storages)

    def _usable(self, kernel: Kernel, storages: tuple[Storage, ...], is_striped: bool) -> Iterator[tuple[str, Kernel]]:
        yield "", kernel
        for form in self.forms_of(kernel):
            meets_bricks = any(storage.bricked for storage in compress(storages, form.changed))
            if not meets_bricks and (form.keeps_rows or not is_striped):
                yield form.name, form.kernel

    def _forms_of(self, kernel: Kernel) -> tuple[Form, ...]:
        """A form's kernel may be that of a like kernel, so it serves only for costs."""
        key = self.costs_of(kernel, False), *((view.stride_y, view.stride_x) for view in kernel.views)
        if key not in self._forms:
            self._forms[key] = forms_of(kernel, self.model, self._limits) if self._has_forms else ()
        return self._forms[key]

    def _costs_of(self, kernel: Kernel, keeps_luts: bool) -> KernelCosts:
        return self.model.costs_of(luts.with_identity(kernel) if keeps_luts else kernel)

    def _whole_plans(
        self,
        costs: KernelCosts,
        form: str,
        storages: tuple[Storage, ...],
        piece_bytes: int | None,
        like: KernelConfig | None = None,
    ) -> list[WeightPlan]:
        model, region, cuts = self.model, self.buffer_region, Cuts(1, costs.kernel.ofm.height, 1)
        found = list(weight_plans.unsliced(model, costs, cuts, storages, CONSTANTS, False, like))
        if costs.kernel.weights and region:
            pieces = list(weight_plans.sliced(model, costs, storages, region, piece_bytes)) if piece_bytes else []
            whole = weight_plans.unsliced(model, costs, cuts, storages, region, False, like)
            # A cache may be far larger than the feature maps, by which the pieces are sized.
            most_bytes = piece_bytes if piece_bytes and pieces and region != CACHE else math.inf
            found += [plan for plan in whole if plan.preloads[0] <= most_bytes]
            found += pieces
        return [plan._replace(form=form) for plan in found] if form else found

    def _striped_plans(
        self, costs: KernelCosts, form: str, storages: tuple[Storage, ...], cuts: Cuts, interleaved: bool
    ) -> tuple[WeightPlan, WeightPlan | None]:
        def best(region: int) -> WeightPlan:
            return next(weight_plans.unsliced(self.model, costs, cuts, storages, region, interleaved))._replace(
                form=form
            )

        return best(CONSTANTS), best(self.buffer_region) if costs.kernel.weights and self.buffer_region else None
