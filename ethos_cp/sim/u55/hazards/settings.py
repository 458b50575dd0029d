"""Checks the settings of one command on their own."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ethos_cp.hw.npu import ALIGNMENT_BYTES, BRICK_CHANNELS, LUT_SLOT_BYTES
from ethos_cp.hw.u55.npus import MAX_BLOCK, MAX_BLOCKDEP, OUTPUT_BANKS, U55Npu
from ethos_cp.hw.u55.registers import SHRAM_REGION
from ethos_cp.ir.program import Operation, Upscale
from ethos_cp.sim.hazards.kinds import Finding, Kind
from ethos_cp.sim.u55 import shram
from ethos_cp.sim.u55.decoded import DmaCommand, FeatureMap, KernelCommand
from ethos_cp.sim.u55.kernels import clamp_type, is_padded, lut_bytes
from ethos_cp.sim.u55.weights import SCALE_RECORD_BYTES

_WEIGHTED = (Operation.CONV, Operation.DEPTHWISE)
_POOLS = (Operation.MAX_POOL, Operation.AVERAGE_POOL)
_WINDOWED = (*_WEIGHTED, *_POOLS, Operation.REDUCE_SUM)
_SHIFTS = (Operation.CLZ, Operation.SHL, Operation.SHR)
_SCALED = (Operation.MUL, Operation.ADD, Operation.SUB, Operation.LEAKY_RELU, Operation.ABS, Operation.REDUCE_SUM)
_MOST_WEIGHTS_PER_BYTE = 64  # a bit stands for a run of at most 8 zeros
_ALL = tuple(Operation)
_TABLE_TYPES = (("int8", "int8"), ("uint8", "uint8"), ("int8", "int32"), ("int16", "int16"))  # index, entry


class _Rule(NamedTuple):
    kind: Kind
    operations: tuple[Operation, ...]
    holds: Callable[[KernelCommand], object]
    text: str


def _limit(operations: tuple[Operation, ...], text: str, holds: Callable[[KernelCommand], object]) -> _Rule:
    return _Rule(Kind.LIMIT, operations, holds, text)


def _known(operations: tuple[Operation, ...], text: str, holds: Callable[[KernelCommand], object]) -> _Rule:
    return _Rule(Kind.UNKNOWN_BEHAVIOUR, operations, holds, text)


def _has_room_for_weights(command: KernelCommand) -> bool:
    inputs = command.ifm.shape.depth if command.operation is Operation.CONV else 1
    weights = command.ofm.shape.depth * command.window.height * command.window.width * inputs
    return weights <= _MOST_WEIGHTS_PER_BYTE * sum(stream.size_bytes for stream in command.weights)


def _has_room_for_scales(command: KernelCommand) -> bool:
    channels, cores = command.ofm.shape.depth, len(command.scales)
    shares = enumerate(command.scales)
    return all(stream.size_bytes >= SCALE_RECORD_BYTES * len(range(core, channels, cores)) for core, stream in shares)


_RULES = (
    _limit(_ALL, "BLOCKDEP is at most 3", lambda c: c.blockdep <= MAX_BLOCKDEP),
    _limit(_WINDOWED, "strides are at most 3", lambda c: max(c.window.stride_y, c.window.stride_x) <= 3),
    _limit(
        _WINDOWED,
        "padding is at most 127 at the top and left, and 128 at the bottom and right",
        lambda c: max(c.window.pad_top, c.window.pad_left) <= 127 and max(c.pad_bottom, c.pad_right) <= 128,
    ),
    _limit(_WINDOWED, "padding must leave some input", lambda c: c.ifm.shape.height and c.ifm.shape.width),
    _limit(
        _WINDOWED,
        "upscaling needs strides of 1",
        lambda c: c.window.upscale is Upscale.NONE or c.window.stride_y == c.window.stride_x == 1,
    ),
    _limit(
        _WEIGHTED,
        "a kernel has at most 64 rows and 4096 elements",
        lambda c: c.window.span_y <= 64 and c.window.span_y * c.window.span_x <= 4096,
    ),
    _limit(
        (*_POOLS, Operation.REDUCE_SUM),
        "a pool has at most 256 rows and 65536 elements",
        lambda c: c.window.span_y <= 256 and c.window.span_y * c.window.span_x <= 65536,
    ),
    _limit(
        (Operation.AVERAGE_POOL,),
        "a padded average pool is at most 8x8",
        lambda c: not is_padded(c) or max(c.window.span_y, c.window.span_x) <= 8,
    ),
    _limit((*_WEIGHTED, *_POOLS), "the input must have 8 or 16 bits", lambda c: c.ifm.element_bytes < 4),
    _limit(_WEIGHTED, "the weight stream is too short for any coding of its weights", _has_room_for_weights),
    _limit(_WEIGHTED, "the scale stream needs 10 bytes for each channel", _has_room_for_scales),
    _limit(_SHIFTS, "the input must have 32 bits", lambda c: c.ifm.element_bytes == 4),
    _limit(_ALL, "both inputs have one width", lambda c: not c.ifm2 or c.ifm2.element_bytes == c.ifm.element_bytes),
    _limit((Operation.REDUCE_SUM,), "the output has one channel", lambda c: c.ofm.shape.depth == 1),
    _limit(
        (Operation.REDUCE_SUM,), "a 32-bit input must be NHWC", lambda c: not c.ifm.bricked or c.ifm.element_bytes < 4
    ),
    _limit(
        _ALL,
        "a table takes int8 to int8 or int32, uint8 to uint8, or int16 to int16",
        lambda c: c.lut_slot is None or (clamp_type(c), c.ofm.dtype) in _TABLE_TYPES,
    ),
    _known(_ALL, "the clamp is empty", lambda c: c.clamp[0] <= c.clamp[1] or clamp_type(c).endswith("32")),
    _known(_ALL, "tanh and sigmoid serve only int16", lambda c: not c.built_in or c.ofm.dtype == "int16"),
    _known(_ALL, "a 32-bit operand comes from a register", lambda c: c.scalar is None or c.ifm.element_bytes < 4),
    _known(
        _ALL,
        "a 32-bit input has a zero point",
        lambda c: c.ifm.element_bytes < 4 or not (c.ifm.zero_point or (c.ifm2 and c.ifm2.zero_point)),
    ),
    _known(_POOLS, "a pool is dilated", lambda c: c.window.dilation_y == c.window.dilation_x == 1),
    _known(_WEIGHTED, "the global scale is selected", lambda c: c.scale is None),
    _known(_SCALED, "the global scale is not selected", lambda c: c.scale),
    _known((Operation.AVERAGE_POOL,), "it has neither padding nor the global scale", lambda c: c.scale or is_padded(c)),
)
_RULES_OF = {operation: [rule for rule in _RULES if operation in rule.operations] for operation in Operation}


def check_kernel(command: KernelCommand, npu: U55Npu, strict: bool) -> Iterator[Finding]:
    """`strict` also refuses some liberties that Vela takes."""
    for rule in _RULES_OF[command.operation]:
        if not rule.holds(command):
            yield rule.kind, f"{command.operation.value}: {rule.text}"
    if strict and command.operation is Operation.REDUCE_SUM and command.ifm.bricked and npu.cores > 1:
        yield Kind.LIMIT, "reduce_sum: on two cores the input must be NHWC"
    yield from _check_block(command, npu)
    yield from _check_banks(command, npu, strict)
    for name, feature_map in (("IFM", command.ifm), ("IFM2", command.ifm2), ("OFM", command.ofm)):
        if feature_map:
            yield from _check_feature_map(name, feature_map)
    for _, address, size_bytes in (*command.weights, *command.scales):
        if size_bytes and (address | size_bytes) % ALIGNMENT_BYTES:
            yield Kind.ALIGNMENT, f"weights or scales of {size_bytes} bytes at {address}: both must be multiples of 16"
    if command.lut_slot is not None and command.lut_slot * LUT_SLOT_BYTES % lut_bytes(command):
        yield Kind.ALIGNMENT, f"a table of {lut_bytes(command)} bytes cannot start in slot {command.lut_slot}"


def check_dma(command: DmaCommand, npu: U55Npu) -> Iterator[Finding]:
    source, destination = command.source, command.destination
    if not command.size_bytes:
        yield Kind.LIMIT, "a DMA moves no bytes"
    if source.region == SHRAM_REGION:
        yield Kind.UNKNOWN_BEHAVIOUR, "a DMA reads SHRAM"
    strict = source.address | destination.address | command.row_bytes
    if npu.product:  # U65 moves any bytes, except into SHRAM
        strict = destination.address | command.row_bytes if destination.region == SHRAM_REGION else 0
    if strict % ALIGNMENT_BYTES:
        route = f"{command.row_bytes} bytes from {source.address} to {destination.address}"
        yield Kind.ALIGNMENT, f"a DMA of {route} needs multiples of 16"


def _check_block(command: KernelCommand, npu: U55Npu) -> Iterator[Finding]:
    block = command.block
    for axis, extent, unit, most in zip(block._fields, block, npu.micro_block, MAX_BLOCK, strict=True):
        if extent % unit or extent > most:
            yield Kind.BLOCK, f"its {axis} {extent} must be a multiple of {unit}, and at most {most}"
    if block.depth % BRICK_CHANNELS and block.depth < command.ofm.shape.depth:
        yield Kind.BLOCK, f"its depth {block.depth} must be a multiple of 16, or cover all channels"


def _check_banks(command: KernelCommand, npu: U55Npu, strict: bool) -> Iterator[Finding]:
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


def _check_feature_map(name: str, feature_map: FeatureMap) -> Iterator[Finding]:
    height, width, depth = feature_map.shape
    unit = ALIGNMENT_BYTES if feature_map.bricked else feature_map.element_bytes
    axes = (
        (height > 1, feature_map.stride_y),
        (width > 1, feature_map.stride_x),
        (feature_map.bricked and depth > BRICK_CHANNELS, feature_map.stride_c),
    )
    strides = [stride for used, stride in axes if used]
    if any(value % unit for value in (*feature_map.bases, *strides)):
        yield Kind.ALIGNMENT, f"the {name}'s bases {feature_map.bases} and strides {strides} need multiples of {unit}"
    if not feature_map.bricked and (height > feature_map.height0 or width > feature_map.width0):
        yield Kind.UNKNOWN_BEHAVIOUR, f"the {name} leaves tile 0, which only NHCWB16 may"
    if name != "OFM" and strides and min(strides) <= 0:
        yield Kind.UNKNOWN_BEHAVIOUR, f"the {name} has a stride of {min(strides)}"
