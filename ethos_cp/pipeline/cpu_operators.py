"""The operators that a compile leaves to the CPU."""

from ethos_cp.errors import UnmetRequestError
from ethos_cp.ir.graph import Op
from ethos_cp.ir.program import Program


def require_npu(program: Program) -> None:
    def converts_an_edge(op: Op) -> bool:
        if op.kind == "QUANTIZE":
            return all(tensor.dtype == "float32" and tensor in program.inputs for tensor in op.operands)
        return op.kind == "DEQUANTIZE" and all(tensor in program.outputs for tensor in op.outputs)

    if left := [step for step in program.cpu_ops if not converts_an_edge(step.op)]:
        lines = "".join(f"\n  {step.op.custom_code or step.op.kind} {step.op.name!r}: {step.reason}" for step in left)
        count = "1 operator stays" if len(left) == 1 else f"{len(left)} operators stay"
        raise UnmetRequestError(f"--require-npu was given, but {count} on the CPU:{lines}")
