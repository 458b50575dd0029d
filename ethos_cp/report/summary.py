"""What a compile prints. The lines that scripts read from Vela keep Vela's words."""

from collections.abc import Iterator

from ethos_cp.analysis.compilation import Compilation
from ethos_cp.analysis.figures import gap_of
from ethos_cp.hw.target import milliseconds
from ethos_cp.report.explain import explanation
from ethos_cp.report.facts import cycle_lines, memory_lines, row, target_lines
from ethos_cp.report.outcome import Outcome
from ethos_cp.report.text import printable

_CPU_OPERATORS_SHOWN = 10
_STATUSES = {
    "optimal": "(proved by CP-SAT, over its order, modes and cost model)",
    "feasible": "(from CP-SAT, not proved the best)",
    "greedy": "(from the heuristic)",
}
_BUDGETS = {
    "flag": "from --arena-cache-size",
    "tensor arena": "what --tensor-arena-size leaves beside the runtime",
    "knee": "at the knee of the curve that `ethos-cp explore` draws",
    "memory mode": "from the memory mode",
    "default": "the default: what the model needs with each operator in one piece",
    "eased": "a little above the least, as no plan fits the default",
}
_BLIND = "Note: the outputs are the same for all of the self-test's inputs, so it may miss a fault."
_UNLIKE_VELA = (
    "Vela counts cycles by another model, and flash without the file's other bytes, so its summary does not compare "
    "with this one:\n`ethos-cp inspect` gives these figures for its file."
)
_STOPS = {
    "stalled": "the search stopped within 0.1% of its bound; --prove goes on for the proof",
    "time limit": "the search reached --time-limit; more time may find a better plan",
    "wall clock": "the wall-clock guard stopped the search, so another run may give a different file",
    "interrupt": "the search was interrupted, and this is the best plan that it had found",
}


def summary(outcome: Outcome, every_cpu_operator: bool = False) -> str:
    compilation = outcome.compilation
    blocks = [
        [f"Network summary for {printable(outcome.network)}", *target_lines(compilation.target)],
        memory_lines(outcome.footprint),
        _operator_lines(outcome, None if every_cpu_operator else _CPU_OPERATORS_SHOWN),
        [*cycle_lines(compilation.timing, compilation.target, compilation.image), _UNLIKE_VELA],
        explanation(compilation),
        [*_plan_lines(compilation), *[_BLIND] * bool(outcome.self_test and outcome.self_test.is_blind)],
    ]
    return "\n\n".join("\n".join(block) for block in blocks)


def _operator_lines(outcome: Outcome, most: int | None) -> Iterator[str]:
    on_cpu, on_npu = outcome.cpu_operators, outcome.npu_operators
    shown = outcome.compilation.cpu_ops[:most]
    yield f"CPU operators = {on_cpu} ({on_cpu / (on_cpu + on_npu):.1%})"
    for step in shown:
        yield printable(f"   CPU: {step.op.custom_code or step.op.kind} = {step.op.name}")
        yield printable(f"        {step.reason}")
    if len(shown) < on_cpu:
        yield f"   and {on_cpu - len(shown)} more, which --show-cpu-operations lists"
    yield f"NPU operators = {on_npu} ({on_npu / (on_cpu + on_npu):.1%})"
    yield f"NPU segments = {len(outcome.compilation.image.calls)}"


def _plan_lines(compilation: Compilation) -> Iterator[str]:
    objective, bound = compilation.objective, compilation.bound
    unit = "bytes" if compilation.options.optimise == "Size" else "cycles"
    size_bytes, origin, is_narrow = compilation.budget
    if size_bytes is None:
        yield row("SRAM budget", "none", "(--arena-cache-size sets one)")
    else:
        yield row("SRAM budget", f"{size_bytes:,}", f"bytes, {_BUDGETS[origin]}")
    if is_narrow:
        remedy = "; naming it with --arena-cache-size may offer more" * (origin == "default")
        yield row("Scope of the search", "narrow", f"(the cascades and the order that suit this budget{remedy})")
    yield row("Plan", compilation.status, _STATUSES[compilation.status])
    counted = f"cycles ({milliseconds(objective, compilation.target)}), as the planner counts them"
    yield row("Objective", f"{objective:,}", "bytes" if unit == "bytes" else counted)
    yield row("Proved bound", f"{bound:,}", f"{unit}, a gap of {gap_of(objective, bound):.2%}")
    if compilation.floor_bytes:
        yield row("Arena floor", f"{compilation.floor_bytes:,}", "bytes, set by the model's inputs and outputs")
    stopped_by = compilation.proof.stopped_by
    for note in (*([_STOPS[stopped_by]] if stopped_by else []), *compilation.notes):
        yield printable(f"Note: {note}.")
