"""Checks the settings of one command on their own."""

from collections.abc import Iterator
from itertools import pairwise

from ethos_cp.hw.limits import MAX_RESIZE_UNIT
from ethos_cp.hw.npu import BRICK_CHANNELS
from ethos_cp.hw.u85.buffers import micro_blocks_for, widest_resize_block
from ethos_cp.hw.u85.npus import (
    CHAIN_INPUTS,
    CHAIN_MEMBERS,
    MAX_AVERAGE_SIDE,
    MAX_BLOCK,
    MAX_BLOCKDEP,
    U85Npu,
)
from ethos_cp.hw.workload import Traversal
from ethos_cp.ir.program import Operation, Scale, Upscale, Window
from ethos_cp.sim.commands import IN_CHAIN, NOWHERE, DmaCommand
from ethos_cp.sim.findings import Finding, Kind
from ethos_cp.sim.hazards.settings import (
    ALL,
    COMMON_RULES,
    WEIGHTED,
    WINDOWED,
    Rule,
    by_operation,
    check_settings,
    check_transfer,
    known,
    limit,
)
from ethos_cp.sim.u85 import buffers
from ethos_cp.sim.u85.decoded import U85Command
from ethos_cp.sim.u85.kernels import scales_inputs

_ELEMENTWISE = tuple(operation for operation in Operation if operation.is_elementwise)
_RESIZES = (Operation.RESIZE_NEAREST, Operation.RESIZE_BILINEAR)
_SCALED = (Operation.MUL, Operation.ADD, Operation.SUB, Operation.ABS)
_UNSCALED = tuple(operation for operation in _ELEMENTWISE if operation not in _SCALED)
_UNIT = Scale()


def _is_unit(scale: Scale | None) -> bool:
    return scale is not None and scale.multiplier == 1 << scale.shift


def _resize_steps_agree(command: U85Command) -> bool:
    window, block = command.window, command.block
    return command.block_steps == ((block.height - 1) * window.stride_y, (block.width - 1) * window.stride_x)


def _fills_bricks(command: U85Command) -> bool:
    side, extent = command.block[command.axes[2]], command.shape[command.axes[2]]
    return not command.ofm.bricked or side % BRICK_CHANNELS == 0 or side >= extent


RULES = (
    *COMMON_RULES,
    limit(ALL, "BLOCKDEP is at most 7", lambda c: c.blockdep <= MAX_BLOCKDEP),
    limit(
        (Operation.AVERAGE_POOL,),
        "an average that divides is at most 8x8",
        lambda c: not c.divides or max(c.window.span_y, c.window.span_x) <= MAX_AVERAGE_SIDE,
    ),
    limit(
        (*WEIGHTED, Operation.MATMUL, Operation.AVERAGE_POOL, Operation.ARG_MAX, *_RESIZES),
        "the input must have 8 or 16 bits",
        lambda c: c.ifm.element_bytes < 4,
    ),
    limit((Operation.DIV, Operation.CLZ), "the input must have 32 bits", lambda c: c.ifm.element_bytes == 4),
    limit(
        (*_ELEMENTWISE, Operation.MATMUL),
        "both inputs have one width",
        lambda c: not c.ifm2 or c.ifm2.element_bytes == c.ifm.element_bytes,
    ),
    limit(
        _ELEMENTWISE,
        "one input must not be a scalar",
        lambda c: not c.ifm2 or {c.ifm.region, c.ifm2.region} != {NOWHERE},
    ),
    limit((Operation.REDUCE_SUM,), "the accumulators have 32 bits", lambda c: not c.wide_accumulators),
    limit(
        (Operation.ARG_MAX,),
        "the window is one row of at most 32768, without padding",
        lambda c: c.window.span_y == 1 and c.window.span_x <= 32768 and not c.is_padded,
    ),
    limit(
        (Operation.MATMUL,),
        "it is a 1x1 depth-first convolution of one row, with the global scale",
        lambda c: (
            c.window == Window()
            and c.shape.height == 1
            and not c.part_kernel_first
            and (c.scale or c.ofm.region == NOWHERE)
        ),
    ),
    limit(
        (Operation.DEPTHWISE, Operation.MATMUL),
        "its weights are neither fast nor sparse",
        lambda c: not (c.fast_weights or c.sparse_weights),
    ),
    limit(
        (Operation.CONV,),
        "fast weights are one stream",
        lambda c: not (c.fast_weights and any(s.size_bytes for s in c.weights[1:])),
    ),
    limit(_RESIZES, "the unit is at most 2048", lambda c: max(c.window.units) <= MAX_RESIZE_UNIT),
    limit(
        _RESIZES,
        "an offset lies within one unit",
        lambda c: all(-unit <= offset < unit for unit, offset in zip(c.window.units, c.offsets, strict=True)),
    ),
    limit(_RESIZES, "the steps across a block must suit the block", _resize_steps_agree),
    limit(ALL, "a multiplier has 31 bits", lambda c: (c.scale or _UNIT).multiplier < 1 << 31),
    limit(ALL, "it cannot both transpose and reverse", lambda c: c.axes == (0, 1, 2) or c.reversed_axis is None),
    limit(
        _ELEMENTWISE,
        "only columns may become channels, and nothing be reversed",
        lambda c: c.axes[2] in (1, 2) and c.axes != (1, 0, 2) and c.reversed_axis is None,
    ),
    limit(_RESIZES, "it cannot transpose", lambda c: c.axes == (0, 1, 2)),
    limit(
        ALL,
        "reversed channels need NHWC, and a block at most 16 deep",
        lambda c: c.reversed_axis != 2 or (not c.ofm.bricked and c.block.depth <= BRICK_CHANNELS),
    ),
    limit(ALL, "a 64-bit output needs 48-bit accumulators", lambda c: c.ofm.element_bytes < 8 or c.wide_accumulators),
    limit(
        ALL,
        "accumulators that are kept hold one block",
        lambda c: not (c.resumes or c.ofm.region == NOWHERE) or all(map(int.__le__, c.shape, c.block)),
    ),
    Rule(Kind.BLOCK, ALL, _fills_bricks, "the side that becomes the depth of bricks must be a multiple of 16"),
    known(
        (*WINDOWED, Operation.MATMUL, Operation.ARG_MAX, *_RESIZES),
        "it reads uint16",
        lambda c: c.ifm.dtype != "uint16",
    ),
    known(WINDOWED, "it upscales", lambda c: c.window.upscale is Upscale.NONE),
    known(ALL, "the clamp is empty", lambda c: c.clamp[0] <= c.clamp[1] or not c.is_clamped),
    known(ALL, "a table's index is not clamped", lambda c: c.lut_slot is None or c.is_clamped),
    known(
        ALL,
        "a table's entries have another type than the output",
        lambda c: not c.lut_types or c.lut_types[1] == c.ofm.dtype,
    ),
    known(
        ALL,
        "a 32-bit input has a zero point",
        lambda c: not any(m.element_bytes > 2 and m.zero_point for m in c.inputs),
    ),
    known(ALL, "the output has a negative stride", lambda c: min(c.ofm.stride_y, c.ofm.stride_x, c.ofm.stride_c) >= 0),
    known(WEIGHTED, "the global scale is selected", lambda c: c.scale is None),
    known((*_ELEMENTWISE, *_RESIZES), "the global scale is not selected", lambda c: c.scale),
    known(_UNSCALED, "it scales its result", lambda c: _is_unit(c.scale)),
    known(
        _ELEMENTWISE,
        "it has input scales that may not apply",
        lambda c: scales_inputs(c) or all(_is_unit(each.scale) for each in c.input_scales),
    ),
)
_RULES_OF = by_operation(RULES)


def check_kernel(command: U85Command, npu: U85Npu, strict: bool) -> Iterator[Finding]:
    for member in command.chain:
        yield from check_settings(member, _RULES_OF)
    yield from _check_block(command, npu, strict)
    yield from ((Kind.LIMIT, fault) for fault in _chain_faults(command))


def check_dma(command: DmaCommand, npu: U85Npu) -> Iterator[Finding]:
    yield from check_transfer(command, moves_any_bytes=True)
    if command.rows * command.planes > 1 and not command.indices:
        yield Kind.UNKNOWN_BEHAVIOUR, "a DMA has strides but no indices"


def _use(command: U85Command) -> str:
    uses = {Operation.MATMUL: "matmul", Operation.REDUCE_SUM: "reduce-sum", **dict.fromkeys(_RESIZES, "resize")}
    return uses.get(command.operation, "1x1" * (command.window.height == command.window.width == 1))


def _check_block(command: U85Command, npu: U85Npu, strict: bool) -> Iterator[Finding]:
    block, micro, operation, size = command.block, command.micro_block, command.operation, command.ifm.element_bytes
    traversal = (
        Traversal.POOL if operation is Operation.NO_POOL and command.ofm.region != NOWHERE else command.traversal
    )
    if micro not in micro_blocks_for(npu, traversal, size, _use(command)):
        yield Kind.LIMIT, f"{operation.value} cannot use the micro-block {'x'.join(map(str, micro))}"
    if operation.is_resize:
        widest = widest_resize_block(npu, size, command.window.zoom_x, command.window.stride_x)
        if block.height > 1 or block.width > widest or block.depth > BRICK_CHANNELS:
            yield Kind.BLOCK, f"that of this resize is at most 1x{widest}x16"
        return
    stored = (block[axis] for axis in command.axes)
    for axis, extent, after, unit, most in zip(block._fields, block, stored, micro, MAX_BLOCK, strict=True):
        unit = 1 if axis == "depth" and operation.is_elementwise else unit
        if extent % unit or max(extent, after) > most:
            yield Kind.BLOCK, f"its {axis} {extent} must be a multiple of {unit}, and at most {most}"
    if block.depth % BRICK_CHANNELS and block.depth < command.shape.depth:
        yield Kind.BLOCK, f"its depth {block.depth} must be a multiple of 16, or cover all channels"
    needs = (
        ("input", buffers.input_bytes(command, npu, strict), npu.input_bytes),
        ("accumulator", buffers.accumulator_bytes(command), npu.accumulator_bytes),
    )
    for name, needed, size_bytes in needs:
        if needed > size_bytes:
            yield Kind.SHRAM, f"the block needs {needed} bytes of the {name} buffer, which has {size_bytes}"


def _chain_faults(command: U85Command) -> Iterator[str]:
    chain = command.chain
    if any(buffer is not None for buffer in command.chain_buffers[:2]):
        yield "it reads a chain buffer that nothing has filled"
    if len(chain) == 1:
        return
    if len(chain) > CHAIN_MEMBERS or sum(len(member.inputs) for member in chain) > CHAIN_INPUTS:
        yield f"a chain has at most {CHAIN_MEMBERS} members, and {CHAIN_INPUTS} inputs in memory"
    if command.operation.is_resize or command.operation is Operation.NO_POOL:
        yield f"{command.operation.value} cannot start a chain"
    if any(member.is_rearranged for member in chain):
        yield "a chain cannot transpose or reverse"
    for number, (before, member) in enumerate(pairwise(chain)):
        read = [each for each in (member.ifm, member.ifm2) if each and each.region == IN_CHAIN]
        if not member.operation.is_elementwise:
            yield f"{member.operation.value} cannot follow in a chain"
        if len({(each.shape, each.block, each.micro_block, each.blockdep) for each in (before, member)}) > 1:
            yield "all members of a chain have one shape, block, micro-block and BLOCKDEP"
        if before.chain_buffers[2] != number or {*member.chain_buffers[:2]} - {None} != {number}:
            yield "the members of a chain pass their results on through its buffers in turn"
        if any((each.shape, each.element_bytes) != (before.shape, before.ofm.element_bytes) for each in read):
            yield "a chained input has the shape and width that it was written with"
