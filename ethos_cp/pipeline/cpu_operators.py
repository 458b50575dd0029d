"""The operators that a compile leaves to the CPU."""

from collections.abc import Sequence

import numpy as np

from ethos_cp.errors import InputError, UnmetRequestError
from ethos_cp.formats.format import Source
from ethos_cp.ir.graph import Graph, Op
from ethos_cp.ir.program import CpuOp, Program
from ethos_cp.verify import stimuli


def nested_ops(source: Source) -> tuple[CpuOp, ...]:
    reason = "it is in subgraph {}, and only the first is compiled: export it as a model of its own, or unroll the loop"
    return tuple(CpuOp(op, reason.format(number)) for number, op in source.nested_ops)


def why_malformed(source: Source, op: Op) -> str | None:
    """Why the reference kernels reject the source operator that this one stands for; None if they run it."""
    if op.index is None:
        return None
    original = source.graph.ops[op.index]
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


def require_npu(program: Program, nested: Sequence[CpuOp]) -> None:
    def converts_an_edge(op: Op) -> bool:
        if op.kind == "QUANTIZE":
            return all(tensor.dtype == "float32" and tensor in program.inputs for tensor in op.operands)
        return op.kind == "DEQUANTIZE" and all(tensor in program.outputs for tensor in op.outputs)

    if left := [*(step for step in program.cpu_ops if not converts_an_edge(step.op)), *nested]:
        lines = "".join(f"\n  {step.op.custom_code or step.op.kind} {step.op.name!r}: {step.reason}" for step in left)
        count = "1 operator stays" if len(left) == 1 else f"{len(left)} operators stay"
        raise UnmetRequestError(f"--require-npu was given, but {count} on the CPU:{lines}")
