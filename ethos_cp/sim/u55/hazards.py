"""Checks the settings of one command on their own."""

from collections.abc import Iterator

from ethos_cp.hw.npu import BRICK_CHANNELS
from ethos_cp.hw.u55.npus import MAX_BLOCK, MAX_BLOCKDEP, OUTPUT_BANKS, U55Npu
from ethos_cp.ir.program import Operation, Upscale
from ethos_cp.sim.commands import DmaCommand
from ethos_cp.sim.findings import Finding, Kind
from ethos_cp.sim.hazards.settings import (
    ALL,
    COMMON_RULES,
    POOLS,
    WEIGHTED,
    WINDOWED,
    by_operation,
    check_settings,
    check_transfer,
    known,
    limit,
)
from ethos_cp.sim.u55 import shram
from ethos_cp.sim.u55.decoded import U55Command

_SHIFTS = (Operation.CLZ, Operation.SHL, Operation.SHR)
_SCALED = (Operation.MUL, Operation.ADD, Operation.SUB, Operation.LEAKY_RELU, Operation.ABS, Operation.REDUCE_SUM)
_TABLE_TYPES = (("int8", "int8"), ("uint8", "uint8"), ("int8", "int32"), ("int16", "int16"))  # index, entry


RULES = (
    *COMMON_RULES,
    limit(ALL, "BLOCKDEP is at most 3", lambda c: c.blockdep <= MAX_BLOCKDEP),
    limit(
        WINDOWED,
        "upscaling needs strides of 1",
        lambda c: c.window.upscale is Upscale.NONE or c.window.stride_y == c.window.stride_x == 1,
    ),
    limit(
        (*POOLS, Operation.REDUCE_SUM),
        "a pool has at most 256 rows and 65536 elements",
        lambda c: c.window.span_y <= 256 and c.window.span_y * c.window.span_x <= 65536,
    ),
    limit(
        (Operation.AVERAGE_POOL,),
        "a padded average pool is at most 8x8",
        lambda c: not c.is_padded or max(c.window.span_y, c.window.span_x) <= 8,
    ),
    limit((*WEIGHTED, *POOLS), "the input must have 8 or 16 bits", lambda c: c.ifm.element_bytes < 4),
    limit(_SHIFTS, "the input must have 32 bits", lambda c: c.ifm.element_bytes == 4),
    limit(ALL, "both inputs have one width", lambda c: not c.ifm2 or c.ifm2.element_bytes == c.ifm.element_bytes),
    limit(
        (Operation.REDUCE_SUM,), "a 32-bit input must be NHWC", lambda c: not c.ifm.bricked or c.ifm.element_bytes < 4
    ),
    limit(
        ALL,
        "a table takes int8 to int8 or int32, uint8 to uint8, or int16 to int16",
        lambda c: c.lut_slot is None or (c.clamp_type, c.ofm.dtype) in _TABLE_TYPES,
    ),
    known(ALL, "the clamp is empty", lambda c: c.clamp[0] <= c.clamp[1] or c.clamp_type.endswith("32")),
    known(ALL, "tanh and sigmoid serve only int16", lambda c: not c.built_in or c.ofm.dtype == "int16"),
    known(ALL, "a 32-bit operand comes from a register", lambda c: c.scalar is None or c.ifm.element_bytes < 4),
    known(
        ALL,
        "a 32-bit input has a zero point",
        lambda c: c.ifm.element_bytes < 4 or not (c.ifm.zero_point or (c.ifm2 and c.ifm2.zero_point)),
    ),
    known(WEIGHTED, "the global scale is selected", lambda c: c.scale is None),
    known(_SCALED, "the global scale is not selected", lambda c: c.scale),
    known((Operation.AVERAGE_POOL,), "it has neither padding nor the global scale", lambda c: c.scale or c.is_padded),
)
_RULES_OF = by_operation(RULES)


def check_kernel(command: U55Command, npu: U55Npu, strict: bool) -> Iterator[Finding]:
    yield from check_settings(command, _RULES_OF)
    if strict and command.operation is Operation.REDUCE_SUM and command.ifm.bricked and npu.cores > 1:
        yield Kind.LIMIT, "reduce_sum: on two cores the input must be NHWC"
    yield from _check_block(command, npu)
    yield from _check_banks(command, npu, strict)


def check_dma(command: DmaCommand, npu: U55Npu) -> Iterator[Finding]:
    return check_transfer(command, moves_any_bytes=bool(npu.product))


def _check_block(command: U55Command, npu: U55Npu) -> Iterator[Finding]:
    block = command.block
    for axis, extent, unit, most in zip(block._fields, block, npu.micro_block, MAX_BLOCK, strict=True):
        if extent % unit or extent > most:
            yield Kind.BLOCK, f"its {axis} {extent} must be a multiple of {unit}, and at most {most}"
    if block.depth % BRICK_CHANNELS and block.depth < command.ofm.shape.depth:
        yield Kind.BLOCK, f"its depth {block.depth} must be a multiple of 16, or cover all channels"


def _check_banks(command: U55Command, npu: U55Npu, strict: bool) -> Iterator[Finding]:
    inputs, top = shram.ifm_banks(command, npu), shram.usable_banks(command, npu)
    buffers = [("the input", OUTPUT_BANKS, command.ib_end, inputs)]
    # Vela gives a second operand of one element no banks.
    if command.ifm2 and command.ifm2_ib_start is not None and (strict or command.ifm2.shape != (1, 1, 1)):
        split = command.ifm2_ib_start
        buffers = [("the input", OUTPUT_BANKS, split, inputs), ("the second input", split, command.ib_end, inputs)]
    buffers.append(("the accumulators", command.ab_start, top, shram.accumulator_banks(command, npu)))
    for name, start, end, needed in buffers:
        if end - start < needed:
            yield Kind.SHRAM, f"banks {start} to {end} are too few for {name}: the block needs {needed}"
    if command.ib_end > command.ab_start:
        yield Kind.SHRAM, f"the input ends at bank {command.ib_end}, after the accumulators start at {command.ab_start}"
