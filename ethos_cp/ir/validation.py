"""Checks that an operator's typed meaning agrees with its tensors."""

from collections.abc import Iterator

from ethos_cp.ir.graph import Op
from ethos_cp.ir.operators import Arithmetic, Pool, Resampling, Sliding, Sum, Table, Weighted

_AGAIN = "convert the model again"


def violations(op: Op) -> Iterator[str]:
    """Each gives the requirement, what was found, and the remedy. Stop at the first: later ones rely on it."""
    typed, result = op.typed, op.outputs[0]
    if isinstance(typed, Arithmetic | Table | Resampling) and op.kind not in typed.KINDS:
        yield f"a {type(typed).__name__} must be one of {', '.join(typed.KINDS)}, found {op.kind}: {_AGAIN}"
    if isinstance(typed, Arithmetic):
        yield from _of_rescale(op, typed)
    if isinstance(typed, Pool):
        yield from _of_window(op, typed.sliding, typed.taps)
    if isinstance(typed, Weighted) and op.kind in ("CONV_2D", "DEPTHWISE_CONV_2D"):
        yield from _of_window(op, typed.sliding, op.operands[1].shape[1:3])
    if isinstance(typed, Table) and len(typed.entries) != (count := 513 if op.operands[0].dtype == "int16" else 256):
        yield f"the table must have {count} entries, found {len(typed.entries)}: {_AGAIN}"
    if isinstance(typed, Resampling) and (sides := (len(typed.rows), len(typed.columns))) != result.shape[1:3]:
        yield f"the output's sides must be {sides}, found {result.shape[1:3]}: {_AGAIN}"


def _of_rescale(op: Op, typed: Arithmetic) -> Iterator[str]:
    rescale, (channels,) = typed.rescale, op.outputs[0].shape[-1:] or (1,)
    if len(rescale.multipliers) not in (1, channels) or len(rescale.shifts) != len(rescale.multipliers):
        yield f"{channels} channels must have 1 or {channels} scales, found {len(rescale.multipliers)}: {_AGAIN}"
    terms = typed.terms if isinstance(typed, Sum) else ()
    if (least := min((*rescale.shifts, *(term.scale.shift for term in terms)))) < 0:
        yield f"the rescaling shift must be 0 or more, found {least}: calibrate the model again"
    if rescale.clamp[0] > rescale.clamp[1]:
        yield f"the clamp must let a value through, found {rescale.clamp}: calibrate the model again"


def _of_window(op: Op, sliding: Sliding, taps: tuple[int, ...]) -> Iterator[str]:
    for axis, steps in enumerate(zip(sliding.strides, sliding.dilations, taps, strict=True)):
        if min(steps) < 1:
            yield f"stride, dilation and kernel must be 1 or more, found {', '.join(map(str, steps))}: {_AGAIN}"
        size, count = op.operands[0].shape[axis + 1], op.outputs[0].shape[axis + 1]
        if count != (expected := sliding.output_count(axis, size, taps[axis])):
            yield f"the output's side must be {expected}, found {count}: {_AGAIN}"
