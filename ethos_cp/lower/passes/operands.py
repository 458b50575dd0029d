"""Lets an elementwise kernel scale its own narrow operands, in place of kernels that first widen them to 32 bits."""

from collections.abc import Sequence, Set
from dataclasses import replace

from ethos_cp.ir.program import Buffer, InputScale, Kernel, OperandScaling, Operation, Scale, Scaled, View
from ethos_cp.lower.machinery.choices import Choices
from ethos_cp.lower.machinery.rule import QUANTISED_TYPES
from ethos_cp.lower.passes.uses import Uses

# Vela's streams give each of these a scale for its inputs.
_SCALING = (
    *(Operation.ADD, Operation.SUB, Operation.MIN, Operation.MAX, Operation.AND, Operation.OR, Operation.XOR),
    *(Operation.EQUAL, Operation.NOT_EQUAL, Operation.GREATER, Operation.GREATER_EQUAL),
)


def with_scaled_operands(kernels: Sequence[Kernel], ports: Set[Buffer], choices: Choices) -> list[Kernel]:
    uses = Uses(kernels, ports, choices)
    for position, kernel in enumerate(kernels):
        if kernel.operation not in _SCALING or not kernel.ifm2 or kernel.operand_scaling != OperandScaling():
            continue
        found = [at for view in kernel.inputs if (at := _widener_of(view, position, uses)) is not None]
        wideners = [uses.kernel_at(at) for at in found]
        if len(found) < 2 or wideners[0].ifm.dtype != wideners[1].ifm.dtype:
            continue
        scales = tuple((each.operand_scaling.each or (InputScale(),))[0] for each in wideners)
        scaling = OperandScaling(Scaled.EACH, each=scales[:: -1 if kernel.swapped else 1])
        for at in set(found):
            uses.remove(at)
        uses.put(position, replace(kernel, ifm=wideners[0].ifm, ifm2=wideners[1].ifm, operand_scaling=scaling))
    return uses.kernels()


def _widener_of(view: View, reader: int, uses: Uses) -> int | None:
    """The position of a kernel that makes just this view, for just this reader, by scaling a narrow one."""
    buffer = view.buffer
    if not uses.is_private(buffer) or uses.readers[buffer] != {reader} or len(uses.writers[buffer]) != 1:
        return None
    (position,) = uses.writers[buffer]
    writer = uses.kernel_at(position)
    adds_nothing = writer.operation in (Operation.ADD, Operation.SUB) and writer.scalar == writer.scalar_zero_point
    is_unscaled = writer.scale == Scale() and not (writer.swapped or writer.activation or writer.clamp)
    has_own_scale = writer.operand_scaling.scaled is Scaled.EACH or writer.operand_scaling == OperandScaling()
    widens = writer.ifm.dtype in QUANTISED_TYPES and writer.ofm == view and view.dtype == "int32"
    may_wait = not writer.ifm.buffer.is_state  # which may be rewritten before the reader runs
    return position if adds_nothing and is_unscaled and has_own_scale and widens and may_wait else None
