"""Holds a `--conservative` compile to Vela's envelope."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from ethos_cp.emit.image import Emitted, emit
from ethos_cp.ir.program import Choice, Origin, Program
from ethos_cp.npu.backend import Backend
from ethos_cp.options import LEVERS, Options
from ethos_cp.plan.bounds import UNREACHED
from ethos_cp.plan.search import Search
from ethos_cp.schedule.problems import Lowering, ProblemBuilder, Taken
from ethos_cp.schedule.resolve import resolve
from ethos_cp.sim.registry import simulator_for

_REASON = "--conservative allows only what Vela emits, found '{}': leave that flag out"


def within_envelope(
    lowered: Lowering, backend: Backend, options: Options, lowering_without: Callable[[Mapping[Origin, str]], Lowering]
) -> Lowering:
    """Emits the program in the plainest way, and leaves to the CPU each operator that then leaves the envelope."""
    barred: dict[Origin, str] = {}
    while any(lowered(frozenset()).kernels):
        found = _strays(lowered, frozenset(), backend, options)
        if found and any(kernel.links for kernel in lowered(frozenset()).kernels):
            # A chain goes by the name of its head, which need not be the member at fault.
            found = _strays(lowered, frozenset({Choice("unchained")}), backend, options) or found
        if found.keys() <= barred.keys():
            break
        barred |= {origin: _REASON.format(trait) for origin, trait in found.items()}
        lowered = lowering_without(barred)
    return lowered


def _strays(lowered: Lowering, taken: Taken, backend: Backend, options: Options) -> dict[Origin, str]:
    plainest = replace(options, solver="greedy", disable=tuple(set(LEVERS) - {"nhwc"}))
    model, limits = backend.cost_model, backend.capabilities.limits
    problems = ProblemBuilder(lambda more: lowered(taken | more), model, limits, plainest, use_cache=False)
    built = problems.hurried(UNREACHED)
    schedule = resolve(model, built, Search(built.problem, plainest).smallest().plan)
    return dict(outside_envelope(built.program, emit(built.program, schedule, model, backend.encoder, plainest)))


def outside_envelope(program: Program, emitted: Emitted) -> Iterator[tuple[Origin, str]]:
    kernels = list(program.kernels)
    outside = simulator_for(emitted.image).outside_envelope(emitted.image)
    for served, traits in zip(emitted.commands, outside, strict=True):
        for trait in sorted(traits):
            yield kernels[served.kernel].origin, trait
