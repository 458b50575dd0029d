"""Runs the stages for one model, and keeps what plans at several budgets share."""

from __future__ import annotations

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from time import perf_counter

from ethos_cp.emit.image import emit, skeleton
from ethos_cp.errors import InternalError, UnmetRequestError
from ethos_cp.formats.files import File, contents
from ethos_cp.formats.format import Allowance, Source
from ethos_cp.formats.provenance import provenance_of
from ethos_cp.formats.registry import CONTAINERS, read_compiled, read_source, usual_container
from ethos_cp.hw.target import ARENA, CACHE, Target
from ethos_cp.ir.program import Program
from ethos_cp.npu.registry import backend_for
from ethos_cp.options import Options
from ethos_cp.pipeline.build import Build
from ethos_cp.pipeline.conservative import outside_envelope
from ethos_cp.pipeline.cpu_operators import require_npu
from ethos_cp.pipeline.joining import VARIANT_SEPARATOR, joined_program, joined_schedule
from ethos_cp.pipeline.planner import Draft, Planner
from ethos_cp.pipeline.subgraphs import Subgraphs
from ethos_cp.plan.history import Listener
from ethos_cp.plan.solution import Progress, Proof
from ethos_cp.schedule.decisions import Schedule
from ethos_cp.schedule.neighbours import with_suited_blocks
from ethos_cp.schedule.resolve import resolve
from ethos_cp.schedule.variants import choices_named
from ethos_cp.sim.registry import simulator_for

MOST_REBLOCKED_COMMANDS = 2000

_VARIABLE_KINDS = {"ASSIGN_VARIABLE", "BITWISE_XOR", "CALL_ONCE", "READ_VARIABLE", "RESHAPE", "VAR_HANDLE"}


class Compiler:
    def __init__(self, model: File, target: Target, options: Options, progress: Listener | None = None) -> None:
        self.target, self.options, self.progress = target, options, progress
        self._seconds: dict[str, float] = defaultdict(float)
        self.commands_built = 0  # in all files so far: a measure of work that is the same on every machine
        self.backend = backend_for(target, options)
        with self.stage("read"):
            data = contents(model)
            self.source_sha256 = hashlib.sha256(data).hexdigest()
            self.source = prepared(read_source(data), options)
            if self.backend.capabilities.limits.holds_variables and _may_plan_variables(options):
                self.source = self.source.with_variable_tensors()
        self._is_raw = options.separate_io_regions or usual_container(data) == "raw"
        self._write = CONTAINERS["raw"].write if self._is_raw else self.source.write
        self.subgraphs = Subgraphs(self.source, self.backend, options, self.stage)
        self.program = self._joined({number: each.program for number, each in self.subgraphs.lowered.items()})
        if options.separate_io_regions and (self.program.cpu_ops or self.program.later):
            raise UnmetRequestError(
                "--separate-io-regions needs one subgraph, all on the NPU: compile without it to see what is not"
            )
        if options.require_npu:
            require_npu(self.program, [entry.graph for entry in self.subgraphs.entries])
        # The least SRAM with a cache is none at all, so Size then goes on to make the arena small.
        self.uses_cache = target.has_cache and (options.optimise != "Size" or options.max_cycles is not None)
        self.planner = self.new_planner(self.uses_cache)

    def new_planner(self, use_cache: bool) -> Planner:
        return Planner(self.subgraphs, self.backend, use_cache, self.stage, self.progress)

    def _joined(self, programs: Mapping[int, Program]) -> Program:
        borrowed = {own: lender for each in self.subgraphs.lowered.values() for own, lender in each.borrowed.items()}
        return joined_program({**programs, **self.subgraphs.passed_through}, borrowed)

    def variant(self, name: str) -> Program | None:
        """The name has a part for each subgraph."""
        lowered, taken = self.subgraphs.lowered, [choices_named(part) for part in name.split(VARIANT_SEPARATOR)]
        if len(taken) != len(lowered) or None in taken:
            return None
        pairs = zip(lowered.values(), taken, strict=True)
        return self._joined({each.number: self.planner.own_problems(each).program(choices) for each, choices in pairs})

    @cached_property
    def allowance(self) -> Allowance:
        """It depends on the file's operators and tensors, which every plan has alike."""
        return read_compiled(self.source.write(skeleton(self.program, self.target.has_cache), {})).allowance()

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        if self.progress:
            self.progress(Progress(name))
        began = perf_counter()
        yield
        self._seconds[name] += perf_counter() - began

    def realise(self, draft: Draft, options: Options) -> Build:
        draft = {number: draft[number] for number in self.subgraphs.lowered}
        variant = VARIANT_SEPARATOR.join(each.built.variant for each in draft.values())
        with self.stage("emit"):
            schedules = [
                {n: resolve(self.backend.cost_model, each.built, each.result.plan) for n, each in draft.items()}
            ]
            commands = sum(len(turn.stripes) for schedule in schedules[0].values() for turn in schedule.turns)
            if commands <= MOST_REBLOCKED_COMMANDS and options.allows("neighbours") and is_thorough(options):
                reblock = self.backend.reblock
                suited = {
                    n: with_suited_blocks(draft[n].built.program, each, reblock) for n, each in schedules[0].items()
                }
                schedules += [suited] * (suited != schedules[0])
            programs = {number: each.built.program for number, each in draft.items()}
            whole = self._joined(programs)
            joined = [joined_schedule(whole, {n: (programs[n], each[n]) for n in draft}, variant) for each in schedules]
        cycles, proof = sum(each.result.plan.cycles for each in draft.values()), self.planner.proof(draft)
        # Pairs know nothing of transfers, so the whole stream has the last word.
        builds = [self.build(whole, each, cycles, proof, options) for each in joined]
        return min(builds, key=lambda build: (max(build.file_bytes, options.max_flash or math.inf), build.cycles))

    def build(
        self, program: Program, schedule: Schedule, predicted_cycles: int, proof: Proof, options: Options
    ) -> Build:
        """The file for a schedule, once its streams have passed the hazard check. It records `options` as its own."""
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
        self.commands_built += len(timing.commands)
        with self.stage("write"):
            model = self._write(emitted.image, provenance_of(self.target, options))
            if options.max_flash is not None and len(model) > options.max_flash and not self._is_raw:
                # The record of a limit must not be what breaks it.
                unlimited = replace(
                    options, arena_cache_size=None, tensor_arena_size=None, max_flash=None, max_cycles=None
                )
                model = self._write(emitted.image, provenance_of(self.target, unlimited))
        return Build(
            model=model,
            file_bytes=emitted.image.flash_bytes if self._is_raw else len(model),
            target=self.target,
            options=options,
            sram_bytes=schedule.height_bytes(CACHE if self.uses_cache else ARENA),
            floor_bytes=0 if self.uses_cache else self._floor_bytes(),
            predicted_cycles=predicted_cycles,
            proof=proof,
            source_sha256=self.source_sha256,
            graphs=self.source.subgraphs,
            program=program,
            schedule=schedule,
            image=emitted.image,
            timing=timing,
            served=emitted.commands,
            weight_bytes=emitted.weight_bytes,
            stage_seconds=dict(self._seconds),
        )

    def _floor_bytes(self) -> int:
        return max(_floor_bytes(entry.program, self.options.preserve_inputs) for entry in self.subgraphs.entries)


def is_thorough(options: Options) -> bool:
    """Whether to refine a finished plan. That gains little for its time, so only a budget or a deadline asks for it."""
    return options.names_budget or options.max_cycles is not None


def prepared(source: Source, options: Options) -> Source:
    if options.signature is not None:
        source = source.only_signature(options.signature)
    source.require_compilable()
    if not options.allow_float:
        source.require_quantised()
    return (source.with_integer_edges() if options.integer_io else source).unshared()


def _may_plan_variables(options: Options) -> bool:
    """The operators that take their place must not end on the CPU, where Micro has no kernel for one of them."""
    return not options.runtime_state and _VARIABLE_KINDS.isdisjoint(options.ignore_ops)


def _floor_bytes(program: Program, preserve_inputs: bool) -> int:
    ports = {tensor: buffer for tensor, buffer in program.ports.items() if buffer not in program.external}
    state = {buffer for buffer in ports.values() if buffer.is_state}
    inputs, outputs = ({ports[t] for t in side if t in ports} | state for side in (program.inputs, program.outputs))
    outputs |= inputs if preserve_inputs else set()
    return max(sum(buffer.size_bytes for buffer in side) for side in (inputs, outputs))
