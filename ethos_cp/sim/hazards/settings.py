"""The rules on the settings of one command that hold for every family, and the form that a family gives its own."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ethos_cp.hw.npu import ALIGNMENT_BYTES, BRICK_CHANNELS, LUT_SLOT_BYTES, SCALE_RECORD_BYTES
from ethos_cp.hw.registers import LUT_REGION
from ethos_cp.ir.program import Operation
from ethos_cp.sim.commands import DmaCommand, FeatureMap, KernelCommand
from ethos_cp.sim.findings import Finding, Kind

WEIGHTED = (Operation.CONV, Operation.DEPTHWISE)
POOLS = (Operation.MAX_POOL, Operation.MIN_POOL, Operation.AVERAGE_POOL)
WINDOWED = (*WEIGHTED, *POOLS, Operation.REDUCE_SUM)
ALL = tuple(Operation)
_MOST_WEIGHTS_PER_BYTE = 64  # a bit stands for a run of at most 8 zeros


class Rule(NamedTuple):
    kind: Kind
    operations: tuple[Operation, ...]
    holds: Callable[[Any], object]
    text: str


def limit(operations: tuple[Operation, ...], text: str, holds: Callable[[Any], object]) -> Rule:
    return Rule(Kind.LIMIT, operations, holds, text)


def known(operations: tuple[Operation, ...], text: str, holds: Callable[[Any], object]) -> Rule:
    return Rule(Kind.UNKNOWN_BEHAVIOUR, operations, holds, text)


def _has_room_for_weights(command: KernelCommand) -> bool:
    inputs = command.ifm.shape.depth if command.operation is Operation.CONV else 1
    weights = command.shape.depth * command.window.height * command.window.width * inputs
    return weights <= _MOST_WEIGHTS_PER_BYTE * sum(stream.size_bytes for stream in command.weights)


def _has_room_for_scales(command: KernelCommand) -> bool:
    channels, cores = command.shape.depth, len(command.scales)
    shares = enumerate(command.scales)
    return all(stream.size_bytes >= SCALE_RECORD_BYTES * len(range(core, channels, cores)) for core, stream in shares)


COMMON_RULES = (
    limit(WINDOWED, "strides are at most 3", lambda c: max(c.window.stride_y, c.window.stride_x) <= 3),
    limit(
        WINDOWED,
        "padding is at most 127 at the top and left, and 128 at the bottom and right",
        lambda c: max(c.window.pad_top, c.window.pad_left) <= 127 and max(c.pad_bottom, c.pad_right) <= 128,
    ),
    limit(WINDOWED, "padding must leave some input", lambda c: c.ifm.shape.height and c.ifm.shape.width),
    limit(
        WEIGHTED,
        "a kernel has at most 64 rows and 4096 elements",
        lambda c: c.window.span_y <= 64 and c.window.span_y * c.window.span_x <= 4096,
    ),
    limit(WEIGHTED, "the weight stream is too short for any coding of its weights", _has_room_for_weights),
    limit(ALL, "the scale stream needs 10 bytes for each channel", _has_room_for_scales),
    limit((Operation.REDUCE_SUM,), "the output has one channel", lambda c: c.shape.depth == 1),
    known(POOLS, "a pool is dilated", lambda c: c.window.dilation_y == c.window.dilation_x == 1),
)


def by_operation(rules: Sequence[Rule]) -> dict[Operation, list[Rule]]:
    return {operation: [rule for rule in rules if operation in rule.operations] for operation in Operation}


def check_settings(command: KernelCommand, rules: Mapping[Operation, Sequence[Rule]]) -> Iterator[Finding]:
    for rule in rules[command.operation]:
        if not rule.holds(command):
            yield rule.kind, f"{command.operation.value}: {rule.text}"
    for name, feature_map in (("IFM", command.ifm), ("IFM2", command.ifm2), ("OFM", command.ofm)):
        if feature_map and feature_map.in_memory:
            yield from _check_feature_map(name, feature_map)
    for _, address, size_bytes in (*command.weights, *command.scales):
        if size_bytes and (address | size_bytes) % ALIGNMENT_BYTES:
            yield Kind.ALIGNMENT, f"weights or scales of {size_bytes} bytes at {address}: both must be multiples of 16"
    if command.lut_slot is not None and command.lut_slot * LUT_SLOT_BYTES % command.lut_bytes:
        yield Kind.ALIGNMENT, f"a table of {command.lut_bytes} bytes cannot start in slot {command.lut_slot}"


def check_transfer(command: DmaCommand, moves_any_bytes: bool) -> Iterator[Finding]:
    """Even an NPU that `moves_any_bytes` loads its tables 16 at a time."""
    source, destination = command.source, command.destination
    if not command.size_bytes:
        yield Kind.LIMIT, "a DMA moves no bytes"
    if source.region == LUT_REGION:
        yield Kind.UNKNOWN_BEHAVIOUR, "a DMA reads SHRAM"
    strict = source.address | destination.address | command.row_bytes
    if moves_any_bytes:
        strict = destination.address | command.row_bytes if destination.region == LUT_REGION else 0
    if strict % ALIGNMENT_BYTES:
        route = f"{command.row_bytes} bytes from {source.address} to {destination.address}"
        yield Kind.ALIGNMENT, f"a DMA of {route} needs multiples of 16"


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
