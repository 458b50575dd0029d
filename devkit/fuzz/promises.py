"""What must hold of every compile, and of every refusal."""

import traceback
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

import ethos_cp
from devkit.envelope_list import unlisted_traits
from devkit.fuzz.cpu_ops import follows_shapes, may_stay
from devkit.fuzz.generate import Case
from devkit.fuzz.pairs import looser_requests, stricter_requests
from devkit.simulation import machine_for
from ethos_cp import BudgetError, InputError, UnmetRequestError
from ethos_cp.analysis.compilation import Compilation
from ethos_cp.analysis.figures import file_figures
from ethos_cp.formats.registry import read_compiled
from ethos_cp.ir.control import callees
from ethos_cp.options import LEVERS
from ethos_cp.verify import judge, run_reference
from ethos_cp.verify.verdict import as_compiled

RUNS = 3
REBUILT_ONE_IN = 8
LEVERS_TRIED = 3
NOTABLY_FASTER = 0.97
MISPREDICTED = "faster without a lever in simulation alone"  # the cost model's error: campaigns count it and go on


class Fault(NamedTuple):
    kind: str  # shrinking keeps this the same
    detail: str


class Outcome(NamedTuple):
    fault: Fault | None = None
    compilation: Compilation | None = None
    refusal: str | None = None  # budget or limit


def has_reference(case: Case) -> bool:
    try:
        run_reference(case.model, runs=RUNS)
    except InputError:
        return False
    return True


def check(case: Case) -> Outcome:
    try:
        return _check(case)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        kind = f"{type(error).__name__} in {Path(frame.filename).stem}.{frame.name}"
        return Outcome(Fault(kind, "".join(traceback.format_exception(error, limit=-4))))


def _check(case: Case) -> Outcome:
    try:
        compilation = case.compile()
    except BudgetError as error:
        return _check_least(case, error.least_bytes)._replace(refusal="budget")
    except UnmetRequestError as error:
        return Outcome(next(_false_refusals(case, error), None), refusal="limit")
    return Outcome(next(_broken(case, compilation), None), compilation)


def _check_least(case: Case, least_bytes: int) -> Outcome:
    """The size that a refusal names must fit, and one byte less must not."""
    if least_bytes <= case.options.arena_cache_size:
        return Outcome(Fault("refused a budget that fits", f"the least is {least_bytes}"))
    options = replace(case.options, arena_cache_size=least_bytes, max_cycles=None, max_flash=None)
    case = replace(case, options=options)
    compilation = _attempt(case)
    if compilation is None:
        return Outcome(Fault("the least size does not fit", f"{least_bytes} bytes"))
    if smaller := _attempt(case, arena_cache_size=least_bytes - 1):
        return Outcome(Fault("less than the least size fits", f"{smaller.sram_bytes} < {least_bytes}"))
    return Outcome(next(_broken(case, compilation), None), compilation)


def _false_refusals(case: Case, error: UnmetRequestError) -> Iterator[Fault]:
    if case.is_tosa and case.options.conservative and "--conservative allows only" in str(error):
        return  # from TFLite, such an operator may stay on the CPU
    if case.options.max_cycles is None and case.options.max_flash is None:
        yield Fault("refused without a limit", str(error))
    free = _attempt(case, max_cycles=None, max_flash=None)
    if free and not any(_exceeded(case, free)):
        yield Fault("refused a limit that is met without asking", str(error))


def _attempt(case: Case, **changes) -> Compilation | None:
    try:
        return case.compile(**changes)
    except UnmetRequestError:
        return None


def _broken(case: Case, compilation: Compilation) -> Iterator[Fault]:
    options, reference = case.options, run_reference(as_compiled(case.model, compilation.model), runs=RUNS)
    verdict = judge(reference, compilation.model)
    if not verdict.ok:
        yield Fault("hazard" if verdict.hazards else "mismatch", str(verdict))
    yield from _exceeded(case, compilation)
    yield from _misaligned(case, compilation)
    yield from _strays(case, compilation)
    yield from _broken_pairs(case, compilation)
    if compilation.bound > compilation.objective:
        yield Fault("the bound is above the objective", f"{compilation.bound} > {compilation.objective}")
    if options.preserve_inputs and not _keeps_inputs(compilation, reference):
        yield Fault("an input is overwritten", "with preserve_inputs")
    if options.solver == "cpsat" and options.max_cycles is None and options.max_flash is None:
        greedy = _attempt(case, solver="greedy")
        if greedy and _merit(compilation) > _merit(greedy):
            yield Fault("CP-SAT is worse than greedy", f"{_merit(compilation)} > {_merit(greedy)}")
    if len(case.model) // 16 % REBUILT_ONE_IN == 0:
        rebuilt = ethos_cp.rebuild(case.model, compilation.plan_json.encode())
        if rebuilt.model != compilation.model or rebuilt.notes != compilation.notes:
            yield Fault("the plan file gives another model", "")
    yield from sorted(_harmful_levers(case, compilation), key=lambda fault: fault.kind == MISPREDICTED)


def _strays(case: Case, compilation: Compilation) -> Iterator[Fault]:
    has_control_flow = any(callees(step.op) for step in compilation.program.cpu_ops)
    for step in compilation.program.cpu_ops:
        if not (may_stay(step, case.options) or (has_control_flow and follows_shapes(step))):
            yield Fault("an operator is on the CPU for no good reason", f"{step.op.kind}: {step.reason}")
    for trait in sorted(unlisted_traits(compilation.image, case.options.conservative)):
        yield Fault("a command is outside the envelope", trait)


def _broken_pairs(case: Case, compilation: Compilation) -> Iterator[Fault]:
    """One stricter request and one looser, chosen by the model's length so that the choice repeats."""
    turn = len(case.model) // 16
    if stricter := list(stricter_requests(compilation)):
        changes = _no_looser(case, stricter[turn % len(stricter)])
        other = _attempt(case, **changes)
        if other and other.objective < compilation.bound and _counts_alike(other, compilation):
            yield Fault("a stricter request beats the bound", f"{changes}: {other.objective} < {compilation.bound}")
    looser = list(looser_requests(compilation))
    if _attempt(case, **(changes := looser[turn % len(looser)])) is None:
        yield Fault("a looser request is refused", str(changes))


def _harmful_levers(case: Case, compilation: Compilation) -> Iterator[Fault]:
    """Without a lever, no plan may be smaller than the least, or notably faster than the optimum."""
    options = case.options
    if compilation.status != "optimal" or options.max_cycles is not None or options.max_flash is not None:
        return
    # With both layouts off, NHWC is back.
    spent = {*options.disable, *["nhcwb16"] * ("nhwc" in options.disable)}
    levers = [lever for lever in LEVERS if lever not in spent]
    for turn in range(LEVERS_TRIED):
        lever = levers[(len(case.model) // 16 + turn * len(levers) // LEVERS_TRIED) % len(levers)]
        if not (other := _attempt(case, disable=(*options.disable, lever))):
            continue
        if options.optimise == "Size" and other.objective < compilation.objective:
            yield Fault("less than the least without a lever", f"{lever}: {other.objective} < {compilation.objective}")
        is_within = other.sram_bytes <= (compilation.budget.size_bytes or 0)
        if options.optimise == "Size" or not is_within:
            continue
        if other.objective < NOTABLY_FASTER * compilation.objective:
            yield Fault(
                "faster than the optimum without a lever", f"{lever}: {other.objective} < {compilation.objective}"
            )
        elif other.cycles < NOTABLY_FASTER * compilation.cycles:
            yield Fault(MISPREDICTED, f"{lever}: {other.cycles} < {compilation.cycles}")


def _no_looser(case: Case, limits: dict) -> dict:
    given = {name: getattr(case.options, name) for name in limits}
    return {name: max(0, limit if given[name] is None else min(limit, given[name])) for name, limit in limits.items()}


def _counts_alike(one: Compilation, other: Compilation) -> bool:
    """With a cache, Size counts the arena's bytes, but the cache's once cycles are limited."""
    return (
        not one.target.has_cache
        or (one.options.max_cycles is None) == (other.options.max_cycles is None)
        or one.options.optimise != "Size"
    )


def _merit(compilation: Compilation) -> tuple[int, int]:
    by_size = compilation.options.optimise == "Size"
    return compilation.sram_bytes * by_size, compilation.predicted_cycles


def _exceeded(case: Case, compilation: Compilation) -> Iterator[Fault]:
    """Each figure is read from the file."""
    figures, options = file_figures(compilation.model, case.target), case.options
    limits = {"sram_bytes": options.arena_cache_size, "cycles": options.max_cycles, "file_bytes": options.max_flash}
    for name, limit in limits.items():
        if limit is not None and figures[name] > limit:
            yield Fault(f"{name} is over its limit", f"{figures[name]} > {limit}")


def _misaligned(case: Case, compilation: Compilation) -> Iterator[Fault]:
    for tensor, offset in read_compiled(compilation.model).image.offsets.items():
        if offset % case.options.cpu_tensor_alignment:
            yield Fault("a tensor is misaligned", f"{tensor.name} is at {offset}")


def _keeps_inputs(compilation: Compilation, reference) -> bool:
    file = read_compiled(compilation.model)
    image = replace(file.image, outputs=file.image.inputs + file.image.outputs)
    after = machine_for(image, file.cpu(reference.uses_micro)).run(reference.inputs[0])
    return all(np.array_equal(np.ravel(a), np.ravel(b)) for a, b in zip(reference.inputs[0], after, strict=False))
