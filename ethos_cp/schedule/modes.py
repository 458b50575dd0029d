"""Turns runs of kernels and their ways into the planner's options."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from ethos_cp.hw.npu import BRICK_CHANNELS, LUT_SLOTS
from ethos_cp.hw.target import CONSTANTS, Target
from ethos_cp.integers import ceil_div
from ethos_cp.ir.program import CpuOp, Kernel
from ethos_cp.npu.u55.costs import KernelCosts
from ethos_cp.options import Options
from ethos_cp.plan.problem import Option, Overlap, Step
from ethos_cp.schedule import luts, weight_plans
from ethos_cp.schedule.cascades import Cascade, Cuts
from ethos_cp.schedule.liveness import Lineup, Run
from ethos_cp.schedule.storage import Storage
from ethos_cp.schedule.weight_plans import Way

RESIDENT_SHARES = (0.6, 0.9, 1.0)  # of the cycles that resident weights could save in a cascade
FIRST_COMMAND_BYTES = 96  # beyond a usual command: the first sets every register
LEAST_PIECE_BYTES = 8192
PIECES_PER_PEAK = 5  # weight buffers are at most this share of the unstriped peak, or they would not pack
IDLE_SHARE = 0.95  # of the time that a bus is free, what transfers can really use


class Recipe(NamedTuple):
    """What an option means on this NPU."""

    ways: tuple[Way, ...] = ()
    guarded: bool = False
    cascade: Cascade | None = None


Candidate = tuple[Option, Recipe]
Homes = Mapping[int, int]


class Candidates:
    def __init__(
        self, lineup: Lineup, target: Target, options: Options, costs_of: Callable[[Kernel, bool], KernelCosts]
    ) -> None:
        self.lineup, self.target, self.options, self._costs_of = lineup, target, options, costs_of
        region = lineup.storages.budget_region
        buffers = options.allows("buffering") and target.regions[region].port != target.constants.port
        self._buffer_region = region if buffers else None
        self._guards = target.npu.shares_lut_memory and not options.conservative
        self._guardable = luts.steps_worth_guarding(lineup.steps) if self._guards else set()
        kernels = [
            None if isinstance(step, CpuOp) else luts.guarded(step) if index in self._guardable else step
            for index, step in enumerate(lineup.steps)
        ]
        self.steps = tuple(
            Step(step.op.name, is_barrier=True) if isinstance(step, CpuOp) else Step(step.origin.name, table)
            for step, table in zip(lineup.steps, luts.tables_of(kernels, target), strict=True)
        )
        users = [kernel.weights for kernel in kernels if kernel and kernel.weights]
        self._shared = {weights for weights, later in zip(users, _later(users), strict=True) if later}
        self._piece_bytes = max(LEAST_PIECE_BYTES, lineup.whole_peak_bytes // PIECES_PER_PEAK)
        self._striped: dict[tuple[object, ...], tuple[Way, Way | None]] = {}

    def whole(self, step: int) -> Iterator[Candidate]:
        """The step in one piece, for every choice of homes."""
        lineup = self.lineup
        run = next(lineup.runs_ending_at(step))
        source = lineup.in_place_source(run) if self.options.allows("in-place") else None
        for choice in product(*(range(len(lineup.values[index].homes)) for index in run.stored)):
            homes = dict(zip(run.stored, choice, strict=True))
            memory_bytes = run.other_bytes + self._stored_bytes(homes)
            if isinstance(lineup.steps[step], CpuOp):
                yield Option(step, step, 0, memory_bytes, tuple(homes.items())), Recipe()
                continue
            overlap = None if source is None else self._in_place(homes, source, lineup.writes[step][0])
            memory_bytes -= overlap.below_bytes if overlap else 0
            for guard in (False, True) if step in self._guardable else (False,):
                for way in self._whole_ways(step, homes, guard):
                    recipe = Recipe((way,), guard)
                    yield self._option(run, homes, memory_bytes, recipe, overlap), recipe

    def striped(self, cascade: Cascade) -> Iterator[Candidate]:
        run, lineup = cascade.run, self.lineup
        kernels = [lineup.kernel(step) for step in range(run.first, run.last + 1)]
        bare = [kernel for kernel in kernels if not kernel.lut]
        may_guard = self._guards and 0 < len(bare) < len(kernels) and all(map(luts.may_guard, bare))
        paired = {*cascade.pairs, *(step + 1 for step in cascade.pairs)}
        near_bytes = sum(lineup.near_bytes[index] for index in run.stored)
        region = lineup.storages.budget_region
        rings = {index: Storage(region, ring.bricked) for index, ring in zip(run.inner, cascade.rings, strict=True)}
        for homes, guard in product(self._boundary_homes(cascade), (False, True) if may_guard else (False,)):
            memory_bytes = cascade.memory_bytes - near_bytes + self._stored_bytes(homes)
            stored = self._stored(homes) | rings
            pairs = [
                self._striped_ways(step, cuts, stored, guard and not kernel.lut, len(kernels) > 1, step in paired)
                for step, (kernel, cuts) in enumerate(zip(kernels, cascade.cuts, strict=True), run.first)
            ]
            for chosen in _residency_ladder(pairs):
                recipe = Recipe(chosen, guard, cascade)
                yield self._option(run, homes, memory_bytes, recipe, cascade.overlap), recipe

    def _boundary_homes(self, cascade: Cascade) -> list[dict[int, int]]:
        """Near homes; and with a cache, also with what it reads or what it writes spilled."""
        near, run = self.lineup.near, cascade.run
        found = [{index: near[index] for index in run.stored}]
        if not cascade.overlap:
            for spilled in (run.born, set(run.stored) - set(run.born), run.stored):
                homes = {index: 0 if index in spilled else near[index] for index in run.stored}
                found += [homes] * (homes not in found)
        return found

    def _stored_bytes(self, homes: Homes) -> int:
        return sum(self.lineup.values[index].homes[home].budget_bytes for index, home in homes.items())

    def _stored(self, homes: Homes) -> dict[int, Storage]:
        lineup = self.lineup
        return {index: lineup.storages.choices[lineup.buffers[index]][home] for index, home in homes.items()}

    def _storages(self, step: int, stored: Mapping[int, Storage]) -> tuple[Storage, ...]:
        buffers = (view.buffer for view in self.lineup.kernel(step).views)
        return tuple(stored[self.lineup.index[b]] if b.data is None else Storage(CONSTANTS) for b in buffers)

    def _in_place(self, homes: Homes, source: int, target: int) -> Overlap | None:
        lineup, storages = self.lineup, self.lineup.storages
        one, other = (storages.choices[lineup.buffers[index]][homes[index]] for index in (source, target))
        frames = {storages.frames[lineup.buffers[index]] for index in (source, target)}
        if one != other or one.region != storages.budget_region or (one.bricked and len(frames) > 1):
            return None
        size_bytes = lineup.values[source].homes[homes[source]].size_bytes
        return Overlap(source, target, size_bytes, size_bytes, in_place=True)

    def _whole_ways(self, step: int, homes: Homes, guard: bool) -> Iterator[Way]:
        kernel, storages = self.lineup.kernel(step), self._storages(step, self._stored(homes))
        costs, cuts = self._costs_of(kernel, guard), Cuts(1, kernel.ofm.height, 1)
        yield from weight_plans.unsliced(costs, cuts, storages, CONSTANTS, interleaved=False)
        if kernel.weights and self._buffer_region:
            shared = kernel.weights in self._shared  # flash would hold them once for each slicing
            pieces = (
                [] if shared else list(weight_plans.sliced(costs, storages, self._buffer_region, self._piece_bytes))
            )
            whole = weight_plans.unsliced(costs, cuts, storages, self._buffer_region, interleaved=False)
            yield from (way for way in whole if not pieces or way.preloads[0] <= self._piece_bytes)
            yield from pieces

    def _striped_ways(
        self, step: int, cuts: Cuts, stored: Mapping[int, Storage], guard: bool, mixed: bool, paired: bool
    ) -> tuple[Way, Way | None]:
        """With weights from flash, and with them resident."""
        lineup = self.lineup
        key = step, cuts, guard, mixed, paired, *(stored[index] for index in lineup.touches[step])
        if key not in self._striped:
            costs, storages = self._costs_of(lineup.kernel(step), guard), self._storages(step, stored)
            region = self._buffer_region if costs.kernel.weights else None
            if paired:
                self._striped[key] = weight_plans.paired(costs, cuts, storages), None
            else:
                self._striped[key] = (
                    next(weight_plans.unsliced(costs, cuts, storages, CONSTANTS, mixed)),
                    next(weight_plans.unsliced(costs, cuts, storages, region, mixed)) if region else None,
                )
        return self._striped[key]

    def _option(self, run: Run, homes: Homes, memory_bytes: int, recipe: Recipe, overlap: Overlap | None) -> Option:
        aligned, cascade = self.lineup.storages.aligned, recipe.cascade
        preloads = tuple(aligned(size) for way in recipe.ways for size in way.preloads)
        scratch = tuple(aligned(size) for way in recipe.ways for size in way.scratch)
        cycles = sum(way.cycles for way in recipe.ways)
        idle_cycles = IDLE_SHARE * sum(way.idle_cycles for way in recipe.ways)
        with_table = sum(self.lineup.kernel(step).lut is not None for step in range(run.first, run.last + 1))
        wipes = self.target.npu.shares_lut_memory and not recipe.guarded and with_table < len(recipe.ways)
        alone = run.first == run.last
        if run.first == 0 or self.steps[run.first - 1].is_barrier:  # nothing runs while the first commands are fetched
            cycles += (
                weight_plans.transfer_cycles(self.target, FIRST_COMMAND_BYTES) + self.target.constants.read_latency
            )
        if cascade and with_table and not alone:
            cycles += self._table_cycles(cascade, wipes, recipe.guarded)
        return Option(
            run.first,
            run.last,
            round(cycles),
            memory_bytes + sum(preloads) + sum(scratch),
            tuple(homes.items()),
            tuple(zip(run.inner, cascade.ring_bytes, strict=True)) if cascade else (),
            preloads,
            scratch,
            overlap,
            round(sum(way.preload_cycles for way in recipe.ways)),
            round(idle_cycles) if self._buffer_region and self.options.allows("prefetch") else 0,
            sum(way.flash_bytes for way in recipe.ways),
            uses_table=alone and (recipe.guarded or bool(with_table)),
            wipes_tables=wipes or (bool(with_table) and not alone),
        )

    def _table_cycles(self, cascade: Cascade, wipes: bool, guard: bool) -> int:
        """A cascade loads its own tables: once if they all stay, and otherwise for every stripe."""

        def slices(step: int) -> int:
            return ceil_div(self.lineup.kernel(step).ofm.depth, BRICK_CHANNELS)

        uses = [
            (table, cuts.stripes * (slices(step) if step in cascade.pairs or step - 1 in cascade.pairs else 1))
            for step, cuts in enumerate(cascade.cuts, cascade.run.first)
            if self.lineup.kernel(step).lut and (table := self.steps[step].table)
        ]
        distinct = {table for table, _ in uses}
        if wipes or sum(table.slots for table in distinct) + guard > LUT_SLOTS:
            return sum(table.load_cycles * count for table, count in uses)
        return sum(table.load_cycles for table in distinct) + guard * min(table.load_cycles for table in distinct)


def _later(items: Sequence[object]) -> list[bool]:
    """Whether each item comes again."""
    last = {item: index for index, item in enumerate(items)}
    return [last[item] > index for index, item in enumerate(items)]


def _residency_ladder(pairs: Sequence[tuple[Way, Way | None]]) -> Iterator[tuple[Way, ...]]:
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


def _burden(way: Way) -> float:
    """Its own cycles, and a part of the time that it takes from other layers' prefetching."""
    return way.cycles + (way.weight_bus_cycles + way.preload_cycles) / 8
