"""Compiles a case's model with Vela too. Each way in which we are worse than a correct file of Vela's is a fault."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from devkit.fuzz.case import Case
from devkit.fuzz.cpu_ops import has_odd_scales
from devkit.fuzz.promises import Fault, Outcome, guarded
from ethos_cp import InputError, Options, UnmetRequestError
from ethos_cp.analysis.figures import file_figures
from ethos_cp.analysis.vela import build_with_vela
from ethos_cp.formats.registry import read_compiled
from ethos_cp.integers import round_up
from ethos_cp.ir.control import callees
from ethos_cp.ir.image import Image
from ethos_cp.verify import judge, run_reference

RUNS = 8
NOTABLY_SLOWER = 1.03
NO_FILE = "Vela gives no file that the simulator can run"
# Outputs then saturate, so equal bits on a few inputs prove nothing. Where C overflows, no result is the exact one.
ODD_SCALES = "on the CPU for scales that could overflow the reference"
WRONG_FILE = "worse only than a file that has wrong bits or a hazard"


class Figures(NamedTuple):
    sram_bytes: int
    cycles: int
    on_cpu: Counter[str]

    @staticmethod
    def of(compiled: bytes, case: Case) -> "Figures":
        figures, image = file_figures(compiled, case.target), read_compiled(compiled).image
        # Vela leaves an input that nothing reads out of its plan, and the runtime then finds room for it.
        input_bytes = sum(round_up(tensor.size_bytes or 0, 16) for tensor in image.inputs)
        is_whole = case.target.has_cache or all(map(case.graph.consumers, case.graph.inputs))
        sram_bytes = max(round_up(figures["sram_bytes"], 16), 0 if is_whole else input_bytes)
        # It does the same with a computed bias.
        left_out = {t for op in image.cpu_ops for t in op.operands if t in image.inputs and t not in image.offsets}
        sram_bytes += 0 if case.target.has_cache else sum(round_up(t.size_bytes or 0, 16) for t in left_out)
        sram_bytes = max(sram_bytes, 0 if case.target.has_cache else _call_bytes(image))
        kinds = [op.kind for op in image.cpu_ops]
        # We copy a subgraph that two operators share, so counts differ there.
        return Figures(sram_bytes, figures["cycles"], Counter(kinds if len(case.subgraphs) == 1 else set(kinds)))


def _call_bytes(image: Image) -> int:
    """The least that any WHILE or IF needs, if a file leaves inputs of its subgraphs for the runtime to place.

    The runtime keeps those apart from each other, and from the operator's own tensors.
    """
    sizes = [0]
    for op in image.cpu_ops:
        own = {image.offsets.get(t, t): t for t in (*op.operands, *op.outputs) if t.data is None}
        for subgraph in filter(None, map(image.later.get, callees(op))):
            if left_out := [tensor for tensor in subgraph.inputs if tensor not in image.offsets]:
                sizes.append(sum(round_up(tensor.size_bytes or 0, 16) for tensor in (*own.values(), *left_out)))
    return max(sizes)


class Rival(NamedTuple):
    goal: str
    figures: Figures
    is_correct: bool


def compare(case: Case) -> Outcome:
    """Its refusal says why the comparison settles nothing. The case's options play no part."""
    return guarded(lambda case: against(case, rivals_of(case)), replace(case, options=Options(allow_float=True)))


def rivals_of(case: Case) -> list[Rival]:
    rivals = []
    for goal in ("Performance", "Size"):
        with suppress(InputError, UnmetRequestError):
            compiled = build_with_vela(case.model, case.target, Options(optimise=goal))
            is_correct = judge(run_reference(case.model, runs=RUNS), compiled).ok
            rivals.append(Rival(goal, Figures.of(compiled, case), is_correct))
    return rivals


def against(case: Case, rivals: list[Rival]) -> Outcome:
    for rival in sorted(rivals, key=lambda rival: not rival.is_correct):
        for loss in _losses(case, rival.goal, rival.figures):
            if loss.kind == ODD_SCALES:
                return Outcome(refusal=ODD_SCALES)
            return Outcome(loss) if rival.is_correct else Outcome(refusal=WRONG_FILE)
    return Outcome(refusal=None if rivals else NO_FILE)


def _losses(case: Case, goal: str, vela: Figures) -> Iterator[Fault]:
    compilation = case.compile(optimise=goal)
    ours = Figures.of(compilation.model, case)
    if more := ours.on_cpu - vela.on_cpu:
        is_odd = not more - Counter(step.op.kind for step in compilation.cpu_ops if has_odd_scales(step.op))
        yield Fault(ODD_SCALES if is_odd else "on the CPU, though Vela runs it exactly", ", ".join(more))
    # The default fills a cache, which is there for nothing else.
    if ours.sram_bytes > vela.sram_bytes and not (case.target.has_cache and goal == "Performance"):
        yield Fault("more SRAM than Vela", f"{goal}: {ours.sram_bytes} > {vela.sram_bytes}")
    if vela.on_cpu - ours.on_cpu:  # its cycles leave out work that ours count
        return
    cycles = case.compile(arena_cache_size=vela.sram_bytes).cycles
    if cycles > NOTABLY_SLOWER * vela.cycles:
        yield Fault("slower than Vela in its SRAM", f"{goal}, {vela.sram_bytes} bytes: {cycles} > {vela.cycles}")
