"""Holds a `--conservative` compile to Vela's envelope."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from ethos_cp.emit.constants import Encoder
from ethos_cp.emit.image import Emitted, emit
from ethos_cp.hw.target import Target
from ethos_cp.ir.program import Origin, Program
from ethos_cp.options import LEVERS, Options
from ethos_cp.plan.search import Search
from ethos_cp.schedule.problems import Poser
from ethos_cp.schedule.resolve import resolve
from ethos_cp.sim.u55.envelope import classify, vela_envelope

_REASON = "--conservative allows only what Vela emits, found '{}': leave that flag out"


def within_envelope(
    program: Program, target: Target, options: Options, lower_without: Callable[[Mapping[Origin, str]], Program]
) -> Program:
    """Emits the program in the plainest way, and leaves to the CPU each operator that then leaves the envelope."""
    plainest = replace(options, solver="greedy", disable=tuple(set(LEVERS) - {"nhwc"}))
    encoder = Encoder(target.npu, options)
    barred: dict[Origin, str] = {}
    while any(program.kernels):
        posed = Poser(program, target, plainest, use_cache=False).smallest()
        schedule = resolve(target, posed, Search(posed.problem, plainest).smallest().plan)
        found = dict(outside_envelope(posed.program, emit(posed.program, schedule, target, encoder, plainest)))
        if found.keys() <= barred.keys():
            break
        barred |= {origin: _REASON.format(trait) for origin, trait in found.items()}
        program = lower_without(barred)
    return program


def outside_envelope(program: Program, emitted: Emitted) -> Iterator[tuple[Origin, str]]:
    kernels = list(program.kernels)
    for served, (_, traits) in zip(emitted.commands, classify(emitted.image), strict=True):
        for trait in sorted(traits - vela_envelope()):
            yield kernels[served.kernel].origin, trait
