"""Runs the stages for one model, and keeps what plans at several budgets share."""

from __future__ import annotations

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, cached_property, partial
from time import perf_counter

from ethos_cp.emit.image import emit
from ethos_cp.errors import InputError, InternalError
from ethos_cp.formats.files import File, contents
from ethos_cp.formats.provenance import provenance_of
from ethos_cp.formats.registry import read_source
from ethos_cp.hw.target import ARENA, CACHE, Target
from ethos_cp.ir.program import Origin, Program
from ethos_cp.lower import Translator, lower
from ethos_cp.npu.registry import backend_for
from ethos_cp.options import Options
from ethos_cp.pipeline.build import Build
from ethos_cp.pipeline.conservative import outside_envelope, within_envelope
from ethos_cp.pipeline.cpu_operators import nested_ops, require_npu, why_malformed
from ethos_cp.pipeline.default_budget import default_budget_bytes
from ethos_cp.plan.history import Listener
from ethos_cp.plan.search import Result
from ethos_cp.plan.solution import Progress, Proof
from ethos_cp.schedule.decisions import Schedule
from ethos_cp.schedule.neighbours import with_suited_blocks
from ethos_cp.schedule.problems import Lowering, ProblemBuilder
from ethos_cp.schedule.resolve import resolve
from ethos_cp.schedule.sequenced import BuiltProblem
from ethos_cp.schedule.variants import choices_named
from ethos_cp.sim.registry import simulator_for
from ethos_cp.simplify import simplify

MOST_REBLOCKED_COMMANDS = 2000


class Compiler:
    def __init__(self, model: File, target: Target, options: Options, progress: Listener | None = None) -> None:
        self.target, self.options, self.progress = target, options, progress
        self._seconds: dict[str, float] = defaultdict(float)
        self.backend = backend_for(target, options)
        with self.stage("read"):
            data = contents(model)
            self.source_sha256 = hashlib.sha256(data).hexdigest()
            self.source = read_source(data)
            self.source.require_compilable()
        self._lowered = self._lowering({})
        if options.conservative:
            self._lowered = within_envelope(self._lowered, self.backend, options, self._lowering)
        self.program = self._lowered(frozenset())
        if options.require_npu:
            require_npu(self.program, nested_ops(self.source))
        if not self.program.steps:
            raise InputError("the model computes nothing: its outputs are its inputs or constants, so export it again")

    def _lowering(self, barred: Mapping[Origin, str]) -> Lowering:
        with self.stage("simplify"):
            translator = Translator(
                self.backend.capabilities, self.options, partial(why_malformed, self.source), barred
            )
            graph = simplify(self.source.graph, self.options, translator.on_npu)
        lowered = cache(partial(lower, graph, translator))
        with self.stage("lower"):
            lowered(frozenset())
        return lowered

    @property
    def uses_cache(self) -> bool:
        """The least SRAM with a cache is none at all, so Size then goes on to make the arena small."""
        options = self.options
        return self.target.has_cache and (options.optimise == "Performance" or options.max_cycles is not None)

    @cached_property
    def problems(self) -> ProblemBuilder:
        def report(text: str) -> None:
            if self.progress:
                self.progress(Progress(f"pose: {text}"))

        model, limits = self.backend.cost_model, self.backend.capabilities.limits
        with self.stage("pose"):
            return ProblemBuilder(self._lowered, model, limits, self.options, self.uses_cache, report)

    def variant(self, name: str) -> Program | None:
        taken = choices_named(name)
        return None if taken is None else self.problems.program(taken)

    @cached_property
    def default_budget_bytes(self) -> int:
        rule_bytes = default_budget_bytes(self.source.graph, count_edges=not self.uses_cache)
        return rule_bytes - rule_bytes % self.problems.alignment_bytes

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        if self.progress:
            self.progress(Progress(name))
        began = perf_counter()
        yield
        self._seconds[name] += perf_counter() - began

    def realise(self, built: BuiltProblem, result: Result, options: Options | None = None) -> Build:
        options = options or self.options
        with self.stage("emit"):
            schedules = [schedule := resolve(self.backend.cost_model, built, result.plan)]
            is_short = sum(len(turn.stripes) for turn in schedule.turns) <= MOST_REBLOCKED_COMMANDS
            # It gains little for its time, so it belongs to the slower search that a named budget gets.
            if is_short and options.allows("neighbours") and options.arena_cache_size is not None:
                suited = with_suited_blocks(built.program, schedule, self.backend.reblock)
                schedules += [suited] * (suited != schedule)
        # Pairs know nothing of transfers, so the whole stream has the last word.
        builds = [self.build(each, result.plan.cycles, result.proof, options) for each in schedules]
        return min(builds, key=lambda build: (max(len(build.model), options.max_flash or math.inf), build.cycles))

    def build(self, schedule: Schedule, predicted_cycles: int, proof: Proof, options: Options | None = None) -> Build:
        """The file for a schedule, once its streams have passed the hazard check. It records `options` as its own."""
        options, program = options or self.options, self.variant(schedule.variant)
        assert program
        with self.stage("emit"):
            emitted = emit(program, schedule, self.backend.cost_model, self.backend.encoder, options)
        with self.stage("check"):
            simulator = simulator_for(emitted.image)
            if hazards := simulator.hazards(emitted.image, strict=True, intent=emitted.intent):
                raise InternalError(
                    f"our own stream has a hazard, so nothing was written: {hazards[0]}. Please report this"
                )
            for _, trait in outside_envelope(program, emitted) if options.conservative else ():
                raise InternalError(f"Vela never emits '{trait}', so nothing was written. Please report this")
            timing = simulator.time(emitted.image, self.target)
        with self.stage("write"):
            model = self.source.write(emitted.image, provenance_of(self.target, options))
            if options.max_flash is not None and len(model) > options.max_flash:
                # The record of a limit must not be what breaks it.
                unlimited = replace(options, arena_cache_size=None, max_flash=None, max_cycles=None)
                model = self.source.write(emitted.image, provenance_of(self.target, unlimited))
        return Build(
            model=model,
            target=self.target,
            options=options,
            sram_bytes=schedule.height_bytes(CACHE if self.uses_cache else ARENA),
            floor_bytes=0 if self.uses_cache else self._floor_bytes(),
            predicted_cycles=predicted_cycles,
            proof=proof,
            source_sha256=self.source_sha256,
            graph=self.source.graph,
            program=program,
            schedule=schedule,
            image=emitted.image,
            timing=timing,
            served=emitted.commands,
            weight_bytes=emitted.weight_bytes,
            nested_ops=nested_ops(self.source),
            stage_seconds=dict(self._seconds),
        )

    def _floor_bytes(self) -> int:
        ports = self.program.ports
        state = {tensor for tensor in ports if tensor.is_variable}
        inputs, outputs = ({*tensors, *state} & ports.keys() for tensors in (self.program.inputs, self.program.outputs))
        outputs |= inputs if self.options.preserve_inputs else set()
        return max(sum(ports[tensor].size_bytes for tensor in side) for side in (inputs, outputs))
