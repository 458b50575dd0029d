"""How much of the NPU's buffers a command needs."""

from ethos_cp.hw.npu import LUT_SLOT_BYTES, LUT_SLOTS
from ethos_cp.hw.u85 import buffers
from ethos_cp.hw.u85.npus import U85Npu
from ethos_cp.hw.workload import Traversal
from ethos_cp.integers import ceil_div
from ethos_cp.sim.family import BankUse
from ethos_cp.sim.operands import window_axes
from ethos_cp.sim.u85.decoded import U85Command


def input_bytes(command: U85Command, npu: U85Npu, strict: bool = False) -> int:
    """Vela counts no room for what lies beyond the map. A `strict` count does."""
    if command.traversal is Traversal.ELEMENTWISE:
        return 0
    (height, width, depth), size = command.block, command.ifm.element_bytes
    used = depth
    if command.operation.mixes_channels:
        depth, used = command.slice_depth, min(command.slice_depth, command.ifm.shape.depth)
    rows, columns = map(buffers.input_side, (height, width), window_axes(command))
    if not strict:
        rows, columns, used = map(min, (rows, columns, used), command.ifm.shape)
    return int(buffers.input_bytes(npu, command.micro_block, rows, columns, depth * size, used * size))


def accumulator_bytes(command: U85Command) -> int:
    if command.operation.is_elementwise or command.operation.is_resize:
        return 0
    return int(buffers.accumulator_bytes(*command.block, command.wide_accumulators))


def bank_use(command: U85Command, npu: U85Npu) -> BankUse:
    """Each buffer is a memory of its own, and holds up to two blocks."""
    inputs = ceil_div(min(2 * input_bytes(command, npu), npu.input_bytes), 1024)
    accumulators = ceil_div(min(2 * accumulator_bytes(command), npu.accumulator_bytes), 1024)
    free = (npu.input_bytes + npu.accumulator_bytes) // 1024 - inputs - accumulators
    return BankUse(npu.output_bytes // 1024, inputs, accumulators, LUT_SLOTS * LUT_SLOT_BYTES // 1024, free)
