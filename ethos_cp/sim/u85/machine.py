"""Runs a kernel command of an Ethos-U85."""

from dataclasses import replace

import numpy as np

from ethos_cp.hw.u85.npus import U85Npu
from ethos_cp.ir.graph import Array
from ethos_cp.ir.program import Operation
from ethos_cp.sim.arithmetic import wrap
from ethos_cp.sim.commands import NOWHERE, FeatureMap
from ethos_cp.sim.device import Device
from ethos_cp.sim.scales import Scales, records_of, scales_in
from ethos_cp.sim.u85 import kernels
from ethos_cp.sim.u85.decoded import U85Command
from ethos_cp.sim.u85.weights import WeightLayout, read_weights


def run(command: U85Command, npu: U85Npu, device: Device) -> None:
    chained = np.zeros(command.shape, np.int64)
    for member in command.chain:
        values = _operate(member, npu, device, chained)
        if member.ofm.region == NOWHERE:
            device.accumulators = values
            return
        chained = kernels.finish(member, values, _scales(member, device), device.lut(member))
    stored = chained if member.reversed_axis is None else np.flip(chained, member.reversed_axis)
    device.write(member.ofm, stored.transpose(member.axes))


def _operate(command: U85Command, npu: U85Npu, device: Device, chained: Array) -> Array:
    def centred(source: FeatureMap) -> Array:
        if source.region == NOWHERE:
            return np.full((1, 1, 1), (command.scalar or 0) - source.zero_point)
        stored = device.read(source) if source.in_memory else chained.astype(source.dtype).astype(np.int64)
        return stored - source.zero_point

    operation, second = command.operation, command.ifm2 and centred(command.ifm2)
    if operation.is_elementwise:
        return kernels.elementwise(command, centred(command.ifm), second)
    if operation.is_resize:
        return kernels.resize(command, centred(command.ifm))
    start = second if command.starts_from_ifm2 else device.accumulators if command.resumes else None
    sums = np.zeros(command.shape, np.int64)
    if operation is Operation.MATMUL and second is not None:
        sums = kernels.accumulate_window(command, centred(command.ifm), second[0, :, None, None, :])
    elif operation is not Operation.NO_POOL:
        sums = kernels.accumulate_window(command, centred(command.ifm), _weights(command, npu, device))
    if start is not None:
        combine = {Operation.MAX_POOL: np.maximum, Operation.MIN_POOL: np.minimum}.get(operation, np.add)
        sums = combine(sums, start)
    return wrap(sums, 48 if command.wide_accumulators else 32)


def _scales(command: U85Command, device: Device) -> Scales | None:
    if not command.scales:
        return None
    records = records_of(device.streams(command.scales)[0], command.shape.depth)
    return scales_in(records, 6, 2) if command.wide_accumulators else scales_in(records, 4, 4)


def _weights(command: U85Command, npu: U85Npu, device: Device) -> Array | None:
    if not command.weights:
        return None
    layout = WeightLayout(
        outputs=command.shape.depth,
        inputs=command.ifm.shape.depth if command.operation is Operation.CONV else 1,
        window=replace(command.window, pad_top=0, pad_left=0),
        traversal=command.traversal,
        block_depth=command.block.depth,
        group=command.micro_block.depth,
        slice_depth=command.slice_depth,
        element_bytes=command.ifm.element_bytes,
        fast=command.fast_weights,
        sparse=command.sparse_weights,
    )
    key = device.streams(command.weights), layout
    if key not in device.weights:
        device.weights[key] = read_weights(*key, npu)
    return device.weights[key]
