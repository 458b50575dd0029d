"""Lets the simulator choose among the orders of a short plan that the planner cannot tell apart.

The planner charges a kernel alike whichever comes before it. In a run of a few commands, it matters which of them wait
for each other.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import cycle, islice

from ethos_cp.pipeline.build import Build
from ethos_cp.pipeline.compiler import is_thorough
from ethos_cp.pipeline.limits import keeps_flash
from ethos_cp.pipeline.planner import Draft, Planner

MOST_COMMANDS = 24  # each order is planned, emitted and timed
ROUNDS = 2
STREAM_WANDER = 0.5  # of its command stream, the most that another order is taken to save of a file


def is_worth_reordering(plan: Build) -> bool:
    options = plan.options
    stream_bytes = sum(len(call.payload) for call in plan.image.calls)
    return (
        is_thorough(options)
        and options.allows("order")
        and len(plan.timing.commands) <= MOST_COMMANDS
        and plan.proof.stopped_by != "interrupt"
        and keeps_flash(options, plan.file_bytes - STREAM_WANDER * stream_bytes)
    )


def reordered(planner: Planner, draft: Draft, first: Build, realise: Callable[[Draft], Build]) -> Build:
    """Predicted cycles stay the same and no memory grows, so the first plan's proof and budget still hold."""
    best = first
    try:
        for faster in _ever_faster(planner, draft, first, realise):
            best = faster
    except KeyboardInterrupt:
        return replace(best, proof=replace(first.proof, stopped_by="interrupt"))
    return replace(best, proof=first.proof)


def _ever_faster(planner: Planner, draft: Draft, first: Build, realise: Callable[[Draft], Build]) -> Iterator[Build]:
    """Each has two neighbouring kernels of the one before swapped."""
    cycles, count = first.cycles, len(first.schedule.turns)
    tried: set[int] = set()  # since the last change
    for step in islice(cycle(range(count)), ROUNDS * count):
        if step not in tried and (other := planner.swapped(draft, step)):
            found = realise(other)
            if found.cycles < cycles and _needs_no_more_memory(found, first):
                draft, cycles, tried = other, found.cycles, set()
                yield found
        tried.add(step)


def _needs_no_more_memory(other: Build, first: Build) -> bool:
    return other.image.arena_bytes <= first.image.arena_bytes and other.image.cache_bytes <= first.image.cache_bytes
