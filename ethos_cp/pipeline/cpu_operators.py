"""The operators that a compile leaves to the CPU."""

from collections.abc import Sequence

import numpy as np

from ethos_cp.errors import InputError, UnmetRequestError
from ethos_cp.formats.format import Source
from ethos_cp.ir.graph import Graph, Op
from ethos_cp.ir.program import Origin, Program, short_name
from ethos_cp.verify import stimuli

_MOST_LISTED = 20


def why_malformed(source: Source, graph: Graph, op: Op) -> str | None:
    """Why the reference kernels reject the source operator that this one stands for; None if they run it."""
    if op.index is None:
        return None
    original = graph.ops[op.index]
    computed = tuple(tensor for tensor in dict.fromkeys(original.operands) if tensor.data is None)
    try:
        (inputs,), _ = stimuli.seeded(Graph((original,), computed, original.outputs), runs=1, seed=0)
        results = source.cpu(use_micro=False)(original, dict(zip(computed, inputs, strict=True)))
    except InputError as error:
        return str(error)
    for tensor in original.outputs:
        if (shape := np.shape(results[tensor])) != tensor.shape:
            return f"the output's shape must be {shape}, found {tensor.shape}: convert the model again"
    return None


def require_npu(program: Program, entries: Sequence[Graph]) -> None:
    inputs = {tensor for graph in entries for tensor in graph.inputs}
    outputs = {tensor for graph in entries for tensor in graph.outputs}

    def is_excused(op: Op) -> bool:
        """It converts a float edge, or we added it."""
        if op.kind == "QUANTIZE":
            return all(tensor.dtype == "float32" and tensor in inputs for tensor in op.operands)
        return op.index is None or (op.kind == "DEQUANTIZE" and outputs.issuperset(op.outputs))

    if left := [step for step in program.cpu_ops if not is_excused(step.op)]:
        lines = "".join(f"\n  {step.op.custom_code or step.op.kind} {step.op.name!r}: {step.reason}" for step in left)
        count = "1 operator stays" if len(left) == 1 else f"{len(left)} operators stay"
        raise UnmetRequestError(f"--require-npu was given, but {count} on the CPU:{lines}")


def refuse_cpu_operators(program: Program, source: Graph) -> None:
    """For a format that has no CPU kernels."""
    reasons: dict[str, str] = {}
    for step in program.cpu_ops:
        op = step.op if step.op.index is None else source.ops[step.op.index]
        reasons.setdefault(short_name(Origin(op.index, op.kind, op.name)), step.reason)
    if reasons:
        lines = [f"\n  {name}: {reason}" for name, reason in reasons.items()]
        rest = f"\n  and {len(lines) - _MOST_LISTED} more" * (len(lines) > _MOST_LISTED)
        count = "1 operator" if len(lines) == 1 else f"{len(lines)} operators"
        raise UnmetRequestError(
            f"{count} cannot run on this NPU, and there is no CPU to fall back on:{''.join(lines[:_MOST_LISTED])}{rest}"
        )
