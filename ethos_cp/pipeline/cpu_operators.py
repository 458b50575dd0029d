"""The operators that a compile leaves to the CPU."""

from collections.abc import Sequence

import numpy as np

from ethos_cp.errors import InputError, UnmetRequestError
from ethos_cp.formats.format import Source
from ethos_cp.ir.graph import Graph, Op
from ethos_cp.ir.program import Program
from ethos_cp.verify import stimuli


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
