"""What a listing says of an Ethos-U55 or U65's own registers."""

from collections.abc import Iterator

from ethos_cp.hw.u55.registers import SCALED_OPERANDS
from ethos_cp.ir.program import Operation
from ethos_cp.sim.disassemble import result_steps, scale_text
from ethos_cp.sim.u55.decoded import U55Command


def details(command: U55Command) -> Iterator[str]:
    if command.scalar is not None:
        yield f"scalar   {command.scalar}, zero point {command.scalar_zero_point}"
    yield f"result   {', '.join(_arithmetic(command))}"
    second = "" if command.ifm2_ib_start is None else f", ifm2 from {command.ifm2_ib_start}"
    bits = 40 if command.wide_accumulators else 32
    accumulators = "" if command.operation.is_elementwise else f", {bits}-bit accumulators from {command.ab_start}"
    yield f"banks    inputs up to {command.ib_end}{second}{accumulators}"


def _arithmetic(command: U55Command) -> Iterator[str]:
    if command.swapped:
        yield "operands swapped"
    if command.operation in (Operation.ADD, Operation.SUB):
        scaling = command.operand_scaling
        mode = SCALED_OPERANDS.index(scaling.scaled.name)
        yield f"operand mode {mode} (opa {scale_text(scaling.opa)}, opb {scaling.opb})"
    yield from result_steps(command)
    if command.clip_type is not None:
        yield f"clip to {command.clip_type}"
