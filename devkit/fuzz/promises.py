"""What must hold of every compile, and of every refusal."""

import resource
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from time import process_time
from typing import NamedTuple

import ethos_cp
from devkit.envelope_list import unlisted_traits
from devkit.fuzz.case import Case
from devkit.fuzz.cpu_ops import follows_shapes, may_share_state, may_stay
from devkit.fuzz.pairs import looser_requests, stricter_requests
from devkit.fuzz.reports import unsound_reports
from devkit.simulation import machine_for
from ethos_cp import BudgetError, InputError, UnmetRequestError
from ethos_cp.analysis.compilation import Compilation
from ethos_cp.analysis.figures import file_figures
from ethos_cp.formats.registry import read_compiled
from ethos_cp.ir.control import callees
from ethos_cp.options import LEVERS
from ethos_cp.report.footprint import Footprint
from ethos_cp.verify import judge, run_reference
from ethos_cp.verify.verdict import as_compiled

RUNS = 3
REBUILT_ONE_IN = 8
REPORTED_ONE_IN = 7
# The bound on one compile's processor time.
BASE_SECONDS = 20
OPERATOR_SECONDS = 0.25
SEVERAL_PLANS = 4  # times as much, for a goal that is met by planning at several budgets
MOST_BYTES = 3 << 29
UNLIMITED = dict.fromkeys(("arena_cache_size", "tensor_arena_size", "max_cycles", "max_flash"))
NOTABLY_FASTER = 0.97
MISPREDICTED = "faster without a lever in simulation alone"  # the cost model's error: campaigns count it and go on


class Fault(NamedTuple):
    kind: str  # shrinking keeps this the same
    detail: str


class Outcome(NamedTuple):
    fault: Fault | None = None
    compilation: Compilation | None = None
    refusal: str | None = None  # budget or request


def has_reference(case: Case) -> bool:
    try:
        run_reference(case.model, runs=RUNS)
    except InputError:
        return False
    return True


def check(case: Case) -> Outcome:
    return guarded(_check, case)


def guarded(checks: Callable[[Case], Outcome], case: Case) -> Outcome:
    """Any exception is a fault."""
    try:
        return checks(case)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        kind = f"{type(error).__name__} in {Path(frame.filename).stem}.{frame.name}"
        return Outcome(Fault(kind, "".join(traceback.format_exception(error, limit=-4))))


def _check(case: Case) -> Outcome:
    began, peak_before, error = process_time(), _peak_bytes(), None
    try:
        compilation = case.compile()
    except UnmetRequestError as refusal:
        error = refusal
    seconds, allowed = process_time() - began, _allowed_seconds(case)
    peak_bytes = _peak_bytes()
    if isinstance(error, BudgetError):
        outcome = _check_least(case, error)._replace(refusal="budget")
    elif error:
        outcome = Outcome(next(_false_refusals(case, error), None), refusal="request")
    else:
        outcome = Outcome(next(_broken(case, compilation), None), compilation)
    if seconds > allowed and not outcome.fault:
        return outcome._replace(fault=Fault("too much work", f"{seconds:.0f} s of processor time, over {allowed:.0f}"))
    if peak_bytes > max(peak_before, MOST_BYTES) and not outcome.fault:
        return outcome._replace(fault=Fault("too much memory", f"{peak_bytes >> 20} MiB"))
    return outcome


def _peak_bytes() -> int:
    """Of the whole process, so a compile shows only if it sets a record. Linux counts in KiB."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def _allowed_seconds(case: Case) -> float:
    options, operators = case.options, sum(len(graph.ops) for graph in case.subgraphs)
    plans_several = options.optimise == "Balanced" or options.max_cycles is not None or options.max_flash is not None
    return (BASE_SECONDS + OPERATOR_SECONDS * operators) * (SEVERAL_PLANS if plans_several else 1)


def _check_least(case: Case, error: BudgetError) -> Outcome:
    """The size that a refusal names must fit, and one byte less must not."""
    name, least_bytes = "tensor_arena_size" if "tensor arena" in str(error) else "arena_cache_size", error.least_bytes
    if least_bytes <= getattr(case.options, name):
        return Outcome(Fault("refused a budget that fits", f"the least is {least_bytes}"))
    case = case.changed(**UNLIMITED | {name: least_bytes})
    compilation = case.attempt()
    if compilation is None:
        return Outcome(Fault("the least size does not fit", f"{least_bytes} bytes"))
    if "without the cache" not in str(error) and (smaller := case.attempt(**{name: least_bytes - 1})):
        return Outcome(Fault("less than the least size fits", f"{smaller.sram_bytes} < {least_bytes}"))
    return Outcome(next(_broken(case, compilation), None), compilation)


def _false_refusals(case: Case, error: UnmetRequestError) -> Iterator[Fault]:
    options = case.options
    if case.is_tosa and options.conservative and "--conservative allows only" in str(error):
        return  # from TFLite, such an operator may stay on the CPU
    if not case.is_tosa and (options.require_npu or options.separate_io_regions) and "no plan" not in str(error):
        free = case.compile(**UNLIMITED, require_npu=False, separate_io_regions=False, solver="greedy")
        if free.cpu_ops or (options.separate_io_regions and not _fits_raw(free)):
            yield from _strays(case, free)
            return
    if options.max_cycles is None and options.max_flash is None:
        yield Fault("refused without a limit", str(error))
    free = case.attempt(max_cycles=None, max_flash=None)
    if free and not any(_exceeded(case, free)):
        yield Fault("refused a limit that is met without asking", str(error))


def _fits_raw(compilation: Compilation) -> bool:
    image = compilation.image
    return len(image.calls) == len(image.entries) == 1 and all(tensor in image.offsets for tensor in image.outputs)


def _broken(case: Case, compilation: Compilation) -> Iterator[Fault]:
    options, source = case.options, as_compiled(case.model, compilation.model)
    reference = run_reference(source, runs=RUNS)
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
    has_limit = options.max_cycles is not None or options.max_flash is not None
    if options.solver == "cpsat" and options.optimise != "Balanced" and not has_limit:
        greedy = case.attempt(solver="greedy")
        yield from _worse_than(greedy, compilation) if greedy else ()
    if compilation.proof.stopped_by == "wall clock":
        yield Fault("too much work", "the wall clock stopped the search")
    if case.turn(REPORTED_ONE_IN) == 0:
        yield from (Fault("a report is unsound", detail) for detail in unsound_reports(source, reference, compilation))
    if case.turn(REBUILT_ONE_IN) == 0:
        rebuilt = ethos_cp.rebuild(case.model, compilation.plan_json.encode())
        if rebuilt.model != compilation.model or rebuilt.notes != compilation.notes:
            yield Fault("the plan file gives another model", "")
    yield from _harmful_lever(case, compilation)


def _strays(case: Case, compilation: Compilation) -> Iterator[Fault]:
    has_control_flow = any(callees(step.op) for step in compilation.program.cpu_ops)
    for step in compilation.program.cpu_ops:
        if "passed through whole" in step.reason and may_share_state(case.subgraphs):
            continue
        if not (may_stay(step, case.options) or (has_control_flow and follows_shapes(step))):
            yield Fault("an operator is on the CPU for no good reason", f"{step.op.kind}: {step.reason}")
    for trait in sorted(unlisted_traits(compilation.image, case.options.conservative)):
        yield Fault("a command is outside the envelope", trait)


def _broken_pairs(case: Case, compilation: Compilation) -> Iterator[Fault]:
    """One stricter request and one looser."""
    if stricter := list(stricter_requests(compilation)):
        changes = _no_looser(case, stricter[case.turn(len(stricter))])
        other = case.attempt(**changes)
        if other and other.objective < compilation.bound and _counts_alike(other, compilation):
            yield Fault("a stricter request beats the bound", f"{changes}: {other.objective} < {compilation.bound}")
    looser = list(looser_requests(compilation))
    if case.attempt(**(changes := looser[case.turn(len(looser))])) is None:
        yield Fault("a looser request is refused", str(changes))


def _harmful_lever(case: Case, compilation: Compilation) -> Iterator[Fault]:
    """Without a lever, no plan may be smaller than the least, or notably faster than the optimum."""
    options = case.options
    if options.optimise == "Balanced":  # its budget is the knee's, which moves with the levers
        return
    if compilation.status != "optimal" or options.max_cycles is not None or options.max_flash is not None:
        return
    # With both layouts off, NHWC is back.
    spent = {*options.disable, *["nhcwb16"] * ("nhwc" in options.disable)}
    levers = [lever for lever in LEVERS if lever not in spent]
    lever = levers[case.turn(len(levers))]
    if not (other := case.attempt(disable=(*options.disable, lever))):
        return
    if options.optimise == "Size":
        if other.objective < compilation.objective:
            yield Fault("less than the least without a lever", f"{lever}: {other.objective} < {compilation.objective}")
    elif other.sram_bytes <= (compilation.budget.size_bytes or 0):
        if other.objective < NOTABLY_FASTER * compilation.objective:
            detail = f"{lever}: {other.objective} < {compilation.objective}"
            yield Fault("faster than the optimum without a lever", detail)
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


def _worse_than(greedy: Compilation, solved: Compilation) -> Iterator[Fault]:
    """Each solver eases a default budget that is out of its reach by itself. The smaller plan is then the better."""
    by_size = solved.options.optimise == "Size" or solved.budget.size_bytes != greedy.budget.size_bytes
    ours, theirs = ((each.sram_bytes * by_size, each.predicted_cycles) for each in (solved, greedy))
    if ours > theirs:
        yield Fault("CP-SAT is worse than greedy", f"{ours} > {theirs}")


def _exceeded(case: Case, compilation: Compilation) -> Iterator[Fault]:
    """Each figure is read from the file."""
    figures, options = file_figures(compilation.model, case.target), case.options
    limits = {"sram_bytes": options.arena_cache_size, "cycles": options.max_cycles, "file_bytes": options.max_flash}
    figures["declared_bytes"] = Footprint.of(read_compiled(compilation.model), case.target).tensor_arena_bytes
    for name, limit in (limits | {"declared_bytes": options.tensor_arena_size}).items():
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
    # As bytes, since a raw file does not say whether an element has a sign.
    return all(a.tobytes() == b.tobytes() for a, b in zip(reference.inputs[0], after, strict=False))
