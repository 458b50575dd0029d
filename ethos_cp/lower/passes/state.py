"""Leaves variable tensors to the runtime, which keeps them outside the planned arena.

The NPU reaches the arena through one base address, so the CPU copies each variable in before a segment and out after.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from ethos_cp.ir.graph import Op, Tensor
from ethos_cp.ir.program import CpuOp, Segment
from ethos_cp.lower.machinery.builder import Buffers


def with_copied_state(steps: Iterable[Segment | CpuOp], buffers: Buffers) -> Iterator[Segment | CpuOp]:
    for step in steps:
        if isinstance(step, CpuOp):
            yield step
            continue
        variables = [tensor for tensor in step.inputs if tensor.is_variable]
        written = {kernel.ofm.buffer for kernel in step.kernels}
        before = {tensor: buffers.twin(tensor, "before") for tensor in variables}
        after = {tensor: buffers.twin(tensor, "after") for tensor in variables if buffers.of(tensor) in written}
        yield from (_copy(tensor, twin, tensor) for tensor, twin in before.items())
        inputs = tuple(before.get(tensor, tensor) for tensor in step.inputs)
        yield replace(step, inputs=inputs, outputs=(*step.outputs, *after.values()))
        yield from (_copy(twin, tensor, tensor) for tensor, twin in after.items())


def _copy(source: Tensor, target: Tensor, variable: Tensor) -> CpuOp:
    return CpuOp(
        Op("RESHAPE", (source,), (target,), {"new_shape": variable.shape}),
        f"added to copy the state {variable.name!r}, which the runtime keeps outside the planned arena",
    )
