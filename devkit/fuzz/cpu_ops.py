"""Which operators of a generated model have a right to stay on the CPU. It asks nothing of the compiler's rules."""

from ethos_cp.ir.graph import Op
from ethos_cp.ir.program import CpuOp
from ethos_cp.options import Options

_VARIABLES = ("ASSIGN_VARIABLE", "CALL_ONCE", "READ_VARIABLE", "VAR_HANDLE")
_CONTROL_FLOW = ("IF", "LESS", "WHILE")
_USUAL_SCALES = 1e-7, 1e2
_USUAL_RATIO = 1e3  # of an input's range to the output's


def may_stay(step: CpuOp, options: Options) -> bool:
    op = step.op
    return (
        op.kind in (*options.ignore_ops, *_VARIABLES, *_CONTROL_FLOW)
        or op.index is None  # the compiler added it
        or any(tensor.dtype == "float32" for tensor in (*op.operands, *op.outputs))
        or any(tensor.is_variable for tensor in op.outputs)
        or (op.kind == "RESIZE_BILINEAR" and not _doubles(op))
        or _has_odd_scales(op)
        or (options.conservative and "--conservative" in step.reason)
    )


def follows_shapes(step: CpuOp) -> bool:
    """A WHILE or an IF may change shapes at run time, so what is computed from those is not folded."""
    return step.op.kind == "SHAPE" or any(t.dtype == "int32" and t.data is None for t in step.op.operands)


def _doubles(op: Op) -> bool:
    sides = zip(op.operands[0].shape[1:3], op.outputs[0].shape[1:3], strict=True)
    return all(after in (before, 2 * before) for before, after in sides) and not op.options.get("align_corners")


def _has_odd_scales(op: Op) -> bool:
    inputs, outputs = (
        [t.quantisation.scale for t in side if t.quantisation and t.data is None] for side in (op.operands, op.outputs)
    )
    constants = [t.quantisation for t in op.operands if t.quantisation and t.data is not None]
    if any(max(quantisation.scales) > _USUAL_SCALES[1] for quantisation in constants):
        return True
    if not all(_USUAL_SCALES[0] < scale < _USUAL_SCALES[1] for scale in (*inputs, *outputs)):
        return True
    return bool(inputs and outputs) and max(inputs) > _USUAL_RATIO * min(outputs)
