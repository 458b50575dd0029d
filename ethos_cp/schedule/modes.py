"""Turns spans of kernels and their weight plans into the planner's modes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from ethos_cp.hw.npu import BRICK_CHANNELS, LUT_SLOTS
from ethos_cp.hw.target import CONSTANTS
from ethos_cp.integers import ceil_div
from ethos_cp.ir.program import CpuOp, Kernel
from ethos_cp.options import Options
from ethos_cp.plan.problem import Mode, Overlap, Step
from ethos_cp.schedule import luts
from ethos_cp.schedule.cascades import Cascade, Cuts
from ethos_cp.schedule.costs import CommandSetting, KernelConfig, Storage, transfer_cycles
from ethos_cp.schedule.liveness import Liveness, StepSpan
from ethos_cp.schedule.pricing import Pricer
from ethos_cp.schedule.weight_plans import WeightPlan

RESIDENT_SHARES = (0.6, 0.9, 1.0)  # of the cycles that resident weights could save in a cascade
IDLE_SHARE = 0.95  # of the time that a bus is free, what transfers can really use
MOST_KEPT_CASCADES = 8192  # all of a small model's, for which many budgets are planned


class ModeDetail(NamedTuple):
    """What a mode means on the NPU."""

    weight_plans: tuple[WeightPlan, ...] = ()
    keeps_luts: bool = False
    cascade: Cascade | None = None


class Candidate(NamedTuple):
    mode: Mode
    detail: ModeDetail


StorageChoices = Mapping[int, int]  # for some values, the index of a storage


class Candidates:
    def __init__(self, liveness: Liveness, pricer: Pricer, options: Options, piece_bytes: int) -> None:
        self.liveness, self._pricer, self.options = liveness, pricer, options
        self.model = model = pricer.model
        self.target = target = model.target
        self._may_prefetch = pricer.buffer_region is not None and options.allows("prefetch")
        self._may_keep = target.npu.shares_lut_memory and not options.conservative
        self._keepers = luts.steps_worth_keeping_luts(liveness.steps) if self._may_keep else set()
        kernels = [
            None if isinstance(step, CpuOp) else luts.with_identity(step) if index in self._keepers else step
            for index, step in enumerate(liveness.steps)
        ]
        self.steps = tuple(
            Step(step.op.name, is_barrier=True) if isinstance(step, CpuOp) else Step(step.origin.name, lut)
            for step, lut in zip(liveness.steps, luts.specs_of(kernels, model), strict=True)
        )
        self._shared = self._configs_of_shared_weights(kernels)
        self._piece_bytes = piece_bytes
        self._striped: dict[tuple[object, ...], tuple[WeightPlan, WeightPlan | None]] = {}
        self.striped = lru_cache(MOST_KEPT_CASCADES)(self._of_cascade)

    def whole(self, step: int) -> Iterator[Candidate]:
        """The step in one piece, for every choice of storages."""
        liveness = self.liveness
        span = next(liveness.spans_ending_at(step))
        source = liveness.in_place_source(span) if self.options.allows("in-place") else None
        for chosen in product(*(range(len(liveness.values[index].storages)) for index in span.stored)):
            choices = dict(zip(span.stored, chosen, strict=True))
            memory_bytes = span.other_bytes + self._stored_bytes(choices)
            if isinstance(liveness.steps[step], CpuOp):
                yield Candidate(Mode(step, step, 0, memory_bytes, tuple(choices.items())), ModeDetail())
                continue
            overlap = None if source is None else self._in_place(choices, source, liveness.writes[step][0])
            memory_bytes -= overlap.below_bytes if overlap else 0
            kernel, storages = liveness.kernel(step), self._storages(step, self._stored(choices))
            for keeps_luts in (False, True) if step in self._keepers else (False,):
                if like := self._shared.get(step):
                    plans = self._pricer.shared(kernel, keeps_luts, storages, like)
                else:
                    plans = list(self._pricer.whole(kernel, keeps_luts, storages, self._piece_bytes))
                for plan in plans:
                    yield self._candidate(span, choices, memory_bytes, ModeDetail((plan,), keeps_luts), overlap)

    def _of_cascade(self, cascade: Cascade) -> tuple[Candidate, ...]:
        span, liveness = cascade.span, self.liveness
        kernels = [liveness.kernel(step) for step in range(span.first, span.last + 1)]
        bare = [kernel for kernel in kernels if not kernel.lut]
        may_keep_luts = self._may_keep and 0 < len(bare) < len(kernels) and all(map(luts.may_keep_luts, bare))
        paired = {*cascade.pairs, *(step + 1 for step in cascade.pairs)}
        unspilled_bytes = sum(liveness.unspilled_bytes[index] for index in span.stored)
        region = liveness.space.budget_region
        rings = {index: Storage(region, ring.bricked) for index, ring in zip(span.inner, cascade.rings, strict=True)}
        found = []
        for choices, keeps_luts in product(
            self._boundary_choices(cascade), (False, True) if may_keep_luts else (False,)
        ):
            memory_bytes = cascade.memory_bytes - unspilled_bytes + self._stored_bytes(choices)
            stored = self._stored(choices) | rings
            pairs = [
                self._striped_plans(step, cuts, stored, keeps_luts and not kernel.lut, len(kernels) > 1, step in paired)
                for step, (kernel, cuts) in enumerate(zip(kernels, cascade.cuts, strict=True), span.first)
            ]
            for chosen in _residency_ladder(pairs):
                detail = ModeDetail(chosen, keeps_luts, cascade)
                found.append(self._candidate(span, choices, memory_bytes, detail, cascade.overlap))
        return tuple(found)

    def _configs_of_shared_weights(self, kernels: Sequence[Kernel | None]) -> dict[int, KernelConfig]:
        """By step: the best config of the middle one among the kernels that have the same weights."""
        users: dict[int, list[int]] = defaultdict(list)
        for step, kernel in enumerate(kernels):
            if kernel and kernel.weights:
                users[id(kernel.weights.values)].append(step)
        found: dict[int, KernelConfig] = {}
        for steps in (steps for steps in users.values() if len(steps) > 1):
            middle = steps[len(steps) // 2]
            kernel, stored = self.liveness.kernel(middle), self._stored(dict.fromkeys(self.liveness.touches[middle], 0))
            setting = CommandSetting(kernel.ofm.height, self._storages(middle, stored))
            found |= dict.fromkeys(
                steps, self._pricer.costs_of(kernel, middle in self._keepers).best(setting)[0].config
            )
        return found

    def _boundary_choices(self, cascade: Cascade) -> list[dict[int, int]]:
        """All unspilled; and with a cache, also with what it reads or what it writes spilled."""
        unspilled, span = self.liveness.unspilled, cascade.span
        found = [{index: unspilled[index] for index in span.stored}]
        if not cascade.overlap:
            for spilled in (span.born, set(span.stored) - set(span.born), span.stored):
                choices = {index: 0 if index in spilled else unspilled[index] for index in span.stored}
                found += [choices] * (choices not in found)
        return found

    def _stored_bytes(self, choices: StorageChoices) -> int:
        return sum(self.liveness.values[index].storages[choice].budget_bytes for index, choice in choices.items())

    def _stored(self, choices: StorageChoices) -> dict[int, Storage]:
        liveness = self.liveness
        return {index: liveness.space.storages[liveness.buffers[index]][choice] for index, choice in choices.items()}

    def _storages(self, step: int, stored: Mapping[int, Storage]) -> tuple[Storage, ...]:
        buffers = (view.buffer for view in self.liveness.kernel(step).views)
        return tuple(stored[self.liveness.index[b]] if b.data is None else Storage(CONSTANTS) for b in buffers)

    def _in_place(self, choices: StorageChoices, source: int, target: int) -> Overlap | None:
        liveness = self.liveness
        allowed = liveness.space.in_place_choices(liveness.buffers[source], liveness.buffers[target])
        if (choices[source], choices[target]) not in allowed:
            return None
        size_bytes = liveness.values[source].storages[choices[source]].size_bytes
        return Overlap(source, target, size_bytes, size_bytes, in_place=True)

    def _striped_plans(
        self, step: int, cuts: Cuts, stored: Mapping[int, Storage], keeps_luts: bool, mixed: bool, paired: bool
    ) -> tuple[WeightPlan, WeightPlan | None]:
        """With weights from flash, and with them resident."""
        liveness = self.liveness
        key = step, cuts, keeps_luts, mixed, paired, *(stored[index] for index in liveness.touches[step])
        if key not in self._striped:
            kernel, storages = liveness.kernel(step), self._storages(step, stored)
            if paired:
                self._striped[key] = self._pricer.paired(kernel, keeps_luts, storages, cuts), None
            else:
                self._striped[key] = self._pricer.striped(kernel, keeps_luts, storages, cuts, mixed)
        return self._striped[key]

    def _candidate(
        self, span: StepSpan, choices: StorageChoices, memory_bytes: int, detail: ModeDetail, overlap: Overlap | None
    ) -> Candidate:
        aligned, cascade, plans = self.liveness.space.aligned, detail.cascade, detail.weight_plans
        preloads = tuple(aligned(size) for plan in plans for size in plan.preloads)
        scratch = tuple(aligned(size) for plan in plans for size in plan.scratch)
        cycles = sum(plan.cycles for plan in plans)
        idle_cycles = IDLE_SHARE * sum(plan.idle_cycles for plan in plans)
        lut_offsets = [offset for offset in range(len(plans)) if self.liveness.kernel(span.first + offset).lut]
        with_lut = len(lut_offsets)
        wipes = self.target.npu.shares_lut_memory and not detail.keeps_luts and with_lut < len(plans)
        # The planner gives one table a slot, and may keep it. A cascade with more has all the slots to itself.
        has_slot = len(plans) == 1 or (with_lut == 1 and not self.target.npu.shares_lut_memory)
        if span.first == 0 or self.steps[span.first - 1].is_barrier:
            # Nothing runs while the first commands are fetched.
            # Rounded apart, so that orders which differ in nothing else tie.
            first_cycles = round(transfer_cycles(self.model, self.model.command_bytes.first))
            cycles = round(cycles) + first_cycles + self.target.constants.read_latency
        if cascade and with_lut and not has_slot:
            cycles += self._lut_cycles(cascade, wipes, detail.keeps_luts)
        mode = Mode(
            first=span.first,
            last=span.last,
            cycles=round(cycles),
            memory_bytes=memory_bytes + sum(preloads) + sum(scratch),
            storages=tuple(choices.items()),
            rings=tuple(zip(span.inner, cascade.ring_bytes, strict=True)) if cascade else (),
            preloads=preloads,
            scratch=scratch,
            overlap=overlap,
            preload_cycles=round(sum(plan.preload_cycles for plan in plans)),
            idle_cycles=round(idle_cycles) if self._may_prefetch else 0,
            flash_bytes=sum(plan.flash_bytes for plan in plans),
            uses_lut=has_slot and (detail.keeps_luts or bool(with_lut)),
            wipes_luts=wipes or (bool(with_lut) and not has_slot),
            lut_offset=lut_offsets[0] if lut_offsets and has_slot else 0,
        )
        return Candidate(mode, detail)

    def _lut_cycles(self, cascade: Cascade, wipes: bool, keeps_luts: bool) -> int:
        """A cascade loads its own tables: once if they all stay, and otherwise for every stripe."""

        def slices(step: int) -> int:
            return ceil_div(self.liveness.kernel(step).ofm.depth, BRICK_CHANNELS)

        uses = [
            (lut, cuts.stripes * (slices(step) if step in cascade.pairs or step - 1 in cascade.pairs else 1))
            for step, cuts in enumerate(cascade.cuts, cascade.span.first)
            if self.liveness.kernel(step).lut and (lut := self.steps[step].lut)
        ]
        distinct = {lut for lut, _ in uses}
        if wipes or sum(lut.slots for lut in distinct) + keeps_luts > LUT_SLOTS:
            return sum(lut.load_cycles * count for lut, count in uses)
        return sum(lut.load_cycles for lut in distinct) + keeps_luts * min(lut.load_cycles for lut in distinct)


def _residency_ladder(pairs: Sequence[tuple[WeightPlan, WeightPlan | None]]) -> Iterator[tuple[WeightPlan, ...]]:
    """All weights streamed, and then ever more of them resident, those that save most for each byte first."""
    chosen = [streamed for streamed, _ in pairs]
    yield tuple(chosen)
    gains = [
        (gain / resident.preloads[0], gain, index, resident)
        for index, (streamed, resident) in enumerate(pairs)
        if resident and (gain := _burden(streamed) - _burden(resident)) > 0
    ]
    total, saved, rung = sum(gain for _, gain, _, _ in gains), 0.0, 0
    for _, gain, index, resident in sorted(gains, key=lambda entry: (-entry[0], entry[2])):
        chosen[index], saved = resident, saved + gain
        if (reached := sum(saved >= share * total * 0.999 for share in RESIDENT_SHARES)) > rung:
            rung = reached
            yield tuple(chosen)


def _burden(plan: WeightPlan) -> float:
    """Its own cycles, and a part of the time that it takes from other layers' prefetching."""
    return plan.cycles + (plan.weight_bus_cycles + plan.preload_cycles) / 8
