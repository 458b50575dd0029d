"""Builds a model again from its plan file, without solving."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import fields, replace

from ethos_cp.errors import InputError, UnmetRequestError
from ethos_cp.formats.files import File, contents
from ethos_cp.formats.provenance import recorded_target
from ethos_cp.hw.limits import KernelLimits
from ethos_cp.hw.target import Target
from ethos_cp.ir.program import Program
from ethos_cp.options import Options
from ethos_cp.pipeline.budgets import overflows
from ethos_cp.pipeline.build import Budget, BufferRow, Build
from ethos_cp.pipeline.compiler import Compiler
from ethos_cp.pipeline.goals import meet_goal
from ethos_cp.pipeline.limits import misses
from ethos_cp.pipeline.plan_file import Sheet, StoredPlan, streams_sha256
from ethos_cp.schedule.decisions import Place, Schedule, WeightBuffer
from ethos_cp.schedule.forms import form_names
from ethos_cp.schedule.liveness import buffers_of

CHANGED = "the bytes differ from those of the plan's build"
_ADDRESS_LIMIT = 1 << 31  # of a TFLite arena


def from_plan(model: File, plan: File, target: Target | None, options: Options | None) -> Build:
    stored, source = StoredPlan.read(plan), contents(model)
    if stored.part(str, "source_sha256") != hashlib.sha256(source).hexdigest():
        raise InputError("the plan was made for another model: give the very file that it was made from")
    planned_target, planned_options = recorded_target(stored.record), stored.part(Options, "options")
    _require_same_target(planned_target, target or planned_target)
    _require_same_options(planned_options, options or Options())
    compiler = Compiler(source, planned_target, planned_options)
    try:
        kept = _as_scheduled(compiler, stored)
    except _Misfit as misfit:
        return _solved_again(compiler, stored, None, str(misfit))
    if streams_sha256(kept.image) != stored.record.get("streams_sha256") or not _keeps_limits(compiler, kept):
        return _solved_again(compiler, stored, kept, "it gives other command streams")
    return replace(kept, budget=stored.part(Budget, "budget"))


class _Misfit(Exception):
    """A plan's decisions give no safe file."""


def _keeps_limits(compiler: Compiler, build: Build) -> bool:
    options = compiler.options
    return not any(misses(options, build.target, build.cycles, build.file_bytes)) and not overflows(
        compiler, options, build
    )


def _as_scheduled(compiler: Compiler, stored: StoredPlan) -> Build:
    """The streams pass the hazard check, as any others do."""
    try:
        schedule = stored.schedule(compiler.backend)
    except InputError:
        raise _Misfit("its schedule has another form") from None
    if not (program := compiler.variant(schedule.variant)):
        raise _Misfit("the model has no such variant")
    for fault in _misfits(program, schedule, compiler.backend.capabilities.limits):
        raise _Misfit(fault)
    predicted_cycles, proof = stored.part(int, "predicted_cycles"), stored.proof()
    try:
        build = compiler.build(program, schedule, predicted_cycles, proof, compiler.options)
    except MemoryError:
        raise
    except Exception as error:  # the emitter trusts its schedule, and this one came from outside
        raise _Misfit("its decisions give no safe command stream") from error
    if Sheet(BufferRow._fields, build.buffers) != stored.sheets()["buffers"]:
        raise _Misfit("it gives other buffers")
    notes = (note for note in stored.part(tuple[str, ...], "notes") if not note.startswith(CHANGED))
    return replace(build, notes=tuple(notes))


def _solved_again(compiler: Compiler, stored: StoredPlan, kept: Build | None, cause: str) -> Build:
    """Within the plan's SRAM if that can be done, since firmware was sized for it. `kept` has the plan's decisions."""
    options, planned_bytes = compiler.options, stored.sheets()["summary"].records()[0].get("sram_bytes")
    if not isinstance(planned_bytes, int) or planned_bytes < 0:
        raise InputError("the plan does not say how much SRAM it took: compile again without it")
    try:
        build = meet_goal(compiler, replace(options, arena_cache_size=planned_bytes))
    except UnmetRequestError:
        if kept and _keeps_limits(compiler, kept):
            # Its release chose among other plans, so what that proved says nothing of ours.
            build = replace(kept, proof=replace(kept.proof, bound_cycles=0, bound_bytes=0))
        else:
            build = meet_goal(compiler)
    sram_bytes = build.image.cache_bytes if compiler.target.has_cache else build.image.arena_bytes
    note = (
        f"{CHANGED}: the plan is from ethos-cp {stored.part(str, 'version')[:20]}, and in this release {cause}. "
        f"The new file takes {sram_bytes:,} bytes of SRAM, where the plan took {planned_bytes:,}"
    )
    return replace(build, notes=(*build.notes, note))


def _require_same_target(planned: Target, given: Target) -> None:
    names = [f"{target.npu.name}, {target.system_config}, {target.memory_mode}" for target in (planned, given)]
    if names[0] != names[1]:
        raise InputError(f"the plan was made for {names[0]}, not for {names[1]}: give the same target")
    if planned != given:
        raise InputError(f"the plan's {names[0]} had other clocks or memories: give the same configuration file")


def _require_same_options(planned: Options, given: Options) -> None:
    for field in fields(Options):
        ours, theirs = getattr(given, field.name), getattr(planned, field.name)
        if ours not in (field.default, theirs):
            raise InputError(f"the plan was made with {field.name}={theirs!r}, not {ours!r}: leave that option out")


def _misfits(program: Program, schedule: Schedule, limits: KernelLimits) -> Iterator[str]:
    """What would make the emitter skip work, or never finish."""
    kernels = list(program.kernels)
    plans = [plan for turn in schedule.turns for plan in turn.kernels]
    if sorted(plan.kernel for plan in plans) != list(range(len(kernels))):
        yield f"its {len(plans)} kernels are not the model's {len(kernels)}"
        return
    if sum(not turn.kernels for turn in schedule.turns) != len(program.cpu_ops):
        yield "it leaves other operators on the CPU"
    if len(schedule.places) != len(buffers_of(program)):
        yield f"it places {len(schedule.places)} buffers, not {len(buffers_of(program))}"
    boxes: list[Place | WeightBuffer] = [
        *schedule.places,
        *(buffer for plan in plans for buffer in plan.weight_buffers),
    ]
    for box in boxes:
        if not 0 <= box.address <= box.address + box.size_bytes < _ADDRESS_LIMIT:
            yield f"a buffer of {box.size_bytes} bytes cannot be at {box.address}"
    if not all(0 <= place.first_turn <= place.last_turn < len(schedule.turns) for place in schedule.places):
        yield "a buffer lives outside its turns"
    for plan in plans:
        if plan.form and plan.form not in form_names(kernels[plan.kernel], limits):
            yield f"{kernels[plan.kernel].origin.name!r} has no such form"
    for turn in schedule.turns:
        for member, plan in enumerate(turn.kernels):
            stripes = sorted({(each.first_row, each.end_row) for each in turn.stripes if each.member == member})
            firsts, ends = [first for first, _ in stripes], [end for _, end in stripes]
            height = plan.as_run(kernels[plan.kernel]).ofm.height
            if any(each.only_slice is not None and each.member == member for each in turn.stripes):
                # The first of a pair repeats some rows and skips others.
                covered = 0 <= min(firsts) < max(ends) <= height
            else:
                covered = [*firsts, height] == [0, *ends]
            if not covered or min(plan.slice_depth, *plan.config.block) < 1:
                yield f"it does not cover the output of {kernels[plan.kernel].origin.name!r}"
