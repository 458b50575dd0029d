"""Keeps the runtime off the tensors that must outlast an inference: state, and preserved inputs.

The runtime frees a planned tensor after the last operator that lists it. An `ethos-u` operator lists the whole arena,
but a last one only for that purpose would have the driver invalidate the cache, and with it the CPU's results. SHAPE
lists a tensor and reads none of its bytes.
"""

from collections.abc import Sequence

from ethos_cp.ir.graph import Op, Tensor
from ethos_cp.ir.program import CpuOp, Segment
from ethos_cp.ir.runtime import takes_working_memory


def keep_alive(steps: Sequence[Segment | CpuOp], lasting: Sequence[Tensor]) -> list[CpuOp]:
    """The operators to run after `steps`: one for each of `lasting` that a late CPU kernel could overwrite."""
    listed: set[Tensor] = set()
    for step in reversed(steps):
        if isinstance(step, Segment):
            break
        listed.update(step.op.operands)
        if takes_working_memory(step.op):
            return [_shape_of(tensor, step.op) for tensor in lasting if tensor not in listed]
    return []


def _shape_of(tensor: Tensor, danger: Op) -> CpuOp:
    shape = Tensor(f"{tensor.name}/kept", (len(tensor.shape),), "int32")
    return CpuOp(
        Op("SHAPE", (tensor,), (shape,), {"out_type": "INT32"}),
        f"added so that the runtime cannot lend the bytes of {tensor.name!r} to {danger.custom_code or danger.kind}: "
        "the firmware's resolver must have AddShape()",
    )
