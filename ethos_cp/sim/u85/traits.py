"""The traits of one kernel command of an Ethos-U85."""

from collections.abc import Iterator, Mapping

import numpy as np

from ethos_cp.hw.u85.npus import U85Npu
from ethos_cp.ir.program import Operation, Scale
from ethos_cp.sim.commands import NOWHERE
from ethos_cp.sim.device import Device
from ethos_cp.sim.traits import map_traits, weight_traits, window_traits
from ethos_cp.sim.u85.decoded import U85Command
from ethos_cp.sim.u85.weights import fast_coding

_POOLS = (Operation.MAX_POOL, Operation.MIN_POOL, Operation.AVERAGE_POOL)


def kernel_traits(command: U85Command, npu: U85Npu, registers: Mapping[int, int], device: Device) -> Iterator[str]:
    name, streams = _name(command), device.streams(command.weights)
    yield from (f"operation: {trait}" for trait in _operation(command, name))
    yield from (f"types: {trait}" for trait in _types(command, name))
    yield from (f"scaling: {trait}" for trait in _scaling(command, name))
    yield from (f"activation: {trait}" for trait in _activation(command))
    yield from (f"chains: {trait}" for trait in _chains(command))
    yield from map_traits(command, _use(command), registers)
    yield from weight_traits(command, () if command.fast_weights else streams)
    if not command.operation.is_resize:
        yield from window_traits(command, name)
    if command.weights:
        coding = f"fast {fast_coding(streams[0])}" if command.fast_weights else "standard"
        yield f"weights: {coding}{' and sparse' * command.sparse_weights}, {command.traversal.value}"
        bits = 8 * command.ifm.element_bytes
        yield f"weights: {command.traversal.value} for {bits} bits" + ", sparse" * command.sparse_weights


def _name(command: U85Command) -> str:
    """A pool of one element copies or converts, which is another use of it."""
    operation = command.operation
    name = "sum_pool" if operation is Operation.AVERAGE_POOL and not command.divides else operation.value
    return "1x1 " * (operation in _POOLS and command.window.height == command.window.width == 1) + name


def _use(command: U85Command) -> str:
    return (
        "elementwise"
        if command.operation.is_elementwise
        else "resize"
        if command.operation.is_resize
        else _name(command)
    )


def _operation(command: U85Command, name: str) -> Iterator[str]:
    yield name
    sources = zip(("first", "second"), (command.ifm, command.ifm2), strict=True)
    for side, source in sources if command.operation.is_elementwise else ():
        if source and source.region == NOWHERE:
            yield f"a scalar of {8 * source.element_bytes} bits as the {side} input"
        elif source and source.shape != command.shape:
            yield f"a broadcast of the {side} input"
    if command.axes != (0, 1, 2):
        yield f"{_use(command)} stored as {''.join('HWC'[axis] for axis in command.axes)}"
    if command.reversed_axis is not None:
        yield f"{_use(command)} with {'HWC'[command.reversed_axis]} reversed"
    if command.resumes or command.starts_from_ifm2:
        yield f"{name} that starts from {'kept sums' if command.resumes else 'its second input'}"


def _types(command: U85Command, name: str) -> Iterator[str]:
    first = command.ifm2 if command.operation is Operation.NO_POOL and command.ifm2 else command.ifm
    second = f" and {command.ifm2.dtype}" if command.ifm2 and command.ifm2.dtype != first.dtype else ""
    yield f"{name} from {first.dtype}{second} to {command.ofm.dtype}"
    if command.operation.mixes_channels or command.weights:
        bits = 48 if command.wide_accumulators else 32
        yield f"{name} of {8 * first.element_bytes} bits with {bits}-bit accumulators"
    for source in (command.ifm, command.ifm2):
        if source and source.element_bytes > 1 and source.zero_point:
            yield f"a {source.dtype} input with a zero point"


def _scaling(command: U85Command, name: str) -> Iterator[str]:
    scale = command.scale or Scale()
    if command.scales or scale.shift or command.operation is Operation.SHR:
        yield f"{name} with {command.rounding.name.lower()} rounding"
    if command.scales and not command.weights:
        yield f"{name} with a scale for each channel"
    for each in command.input_scales:
        if each.scale != Scale():
            yield f"{name} with an input scale"
        if each.scale.shift:
            yield f"an input scale with {each.rounding.name.lower()} rounding"
    if command.ifm.element_bytes == 4 and command.operation in (Operation.ADD, Operation.SUB) and scale.multiplier != 1:
        yield f"a 32-bit sum with a multiplier, to {command.ofm.dtype}"
    if command.operation in (*_POOLS, Operation.REDUCE_SUM) and (command.ifm.zero_point or command.ofm.zero_point):
        yield f"{name} with zero points"
    if command.ofm.element_bytes > 1 and command.ofm.zero_point and command.lut_slot is None:
        yield f"a {command.ofm.dtype} output with a zero point"


def _activation(command: U85Command) -> Iterator[str]:
    if (
        command.is_clamped == (command.ofm.element_bytes > 2)
        and command.lut_slot is None
        and command.ofm.region != NOWHERE
    ):
        yield f"{command.ofm.dtype} {'with' if command.is_clamped else 'without'} a clamp"
    if not command.lut_types:
        return
    limits = np.iinfo(command.lut_types[0])
    yield f"{_use(command)} with {f'the built-in {command.built_in.name.lower()}' if command.built_in else 'a table'}"
    yield f"a table from {command.lut_types[0]} to {command.lut_types[1]}"
    if command.ifm.element_bytes > command.ofm.element_bytes:
        yield f"{_use(command)} that narrows its input, with a table"
    if command.clamp != (limits.min, limits.max):
        yield "a narrowed clamp before a table"


def _chains(command: U85Command) -> Iterator[str]:
    first, second, result = (buffer is not None for buffer in command.chain_buffers)
    if result:
        yield f"{_use(command)} that passes its result on"
        yield f"a link of {8 * command.ofm.element_bytes} bits"
    if result and command.lut_slot is not None:
        yield "a table before a link"
    if first or second:
        side = "both inputs" if first and second else "its IFM" if first else "its IFM2"
        yield f"a member that reads the link as {side}"
    if command.links:
        yield f"{len(command.members)} members"
