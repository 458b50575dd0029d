"""What the translations of several operators need."""

from typing import Any

from ethos_cp.ir.graph import Op, Tensor, Typed
from ethos_cp.ir.operators import Sliding
from ethos_cp.simplify.parts import values


def instead(op: Op, kind: str, *operands: Tensor, typed: Typed | None = None, **options: Any) -> Op:
    """One of ours, with the same result."""
    return Op(kind, operands, op.outputs, options, index=op.index, typed=typed)


def number(constant: Tensor) -> int:
    return int(values(constant).item())


def sliding_of(op: Op) -> Sliding:
    """Of the last two axes that a window slides along."""
    *_, top, bottom, left, right = op.options["pad"]
    return Sliding(op.options["stride"][-2:], op.options.get("dilation", (1, 1))[-2:], ((top, bottom), (left, right)))
