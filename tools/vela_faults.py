"""Tells a known fault in somebody else's file from a fault in the simulator. Each explanation is checked."""

from devkit.simulation import decode
from ethos_cp.formats.registry import read_compiled
from ethos_cp.formats.tflite import read, read_image
from ethos_cp.ir.image import Image, NpuCall
from ethos_cp.ir.program import Operation
from ethos_cp.sim.commands import KernelCommand
from ethos_cp.sim.findings import Hazard, Kind
from ethos_cp.verify import Verdict


def is_other_quantisation(source: bytes, compiled: bytes) -> bool:
    """Whether the NPU hands over a tensor whose scale the source never has. It cannot then be that file's source."""
    known = {tensor.quantisation.scales for tensor in read(source).tensors if tensor.quantisation}
    outputs = (tensor for call in read_image(compiled).calls for tensor in call.outputs)
    return any(tensor.quantisation and tensor.quantisation.scales not in known for tensor in outputs)


def initialises_on_npu(compiled: bytes) -> bool:
    file = read_compiled(compiled)
    return any(op.kind == "CALL_ONCE" for op in file.all_ops) and not any(
        op.kind == "VAR_HANDLE" for op in file.all_ops
    )


def _is_a_strided_point(command: KernelCommand) -> bool:
    window = command.window
    return window.height == window.width == 1 and max(window.stride_y, window.stride_x) > 1


def _replicates_an_edge(command: KernelCommand) -> bool:
    """A 2x2 depthwise kernel whose input tiles alias, which is how Vela resizes with half-pixel centres."""
    ifm, window = command.ifm, command.window
    aliased = ifm.shape.width > ifm.width0 and len(set(ifm.bases)) < 4
    return command.operation is Operation.DEPTHWISE and (window.height, window.width) == (2, 2) and aliased


def _has_a_large_window(command: KernelCommand) -> bool:
    return command.window.span_y > 32 or command.window.span_x > 64


_BLOCKDEP_FAULTS = {
    "the older core's BLOCKDEP ignores the replicated edge of a half-pixel bilinear resize": _replicates_an_edge,
    "the older core's BLOCKDEP ignores a window beyond 32 rows and 64 columns": _has_a_large_window,
    "on U85 the BLOCKDEP of a strided 1x1 convolution is one above the bound": _is_a_strided_point,
}


def explain(compiled: bytes, verdict: Verdict) -> str | None:
    """Values must be right, and every hazard must be on a command that shows a known fault."""
    image = read_compiled(compiled).image
    causes = {_cause(image, hazard) for hazard in verdict.hazards}
    return None if verdict.difference or "" in causes else "; ".join(sorted(causes))


def _cause(image: Image, hazard: Hazard) -> str:
    call = image.subgraphs[hazard.subgraph].steps[hazard.step or 0]
    if hazard.kind is not Kind.BLOCKDEP or not isinstance(call, NpuCall):
        return ""
    command = next(command for command in decode(call.payload).commands if command.position == hazard.position)
    assert isinstance(command, KernelCommand)
    return next((cause for cause, shows in _BLOCKDEP_FAULTS.items() if shows(command)), "")
