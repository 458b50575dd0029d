"""What the cycle model needs to know of a decoded kernel."""

from ethos_cp.hw.target import Target
from ethos_cp.hw.u85 import rates, workload
from ethos_cp.hw.u85.npus import U85Npu, as_u85
from ethos_cp.hw.u85.workload import Computation, Placement
from ethos_cp.hw.workload import KernelCost, MapOperand
from ethos_cp.ir.program import Operation
from ethos_cp.sim.commands import NOWHERE
from ethos_cp.sim.operands import constant_stream, layout_of, window_axes
from ethos_cp.sim.u85.decoded import U85Command


def cost_of(target: Target, command: U85Command) -> KernelCost:
    npu, last, operation = as_u85(target.npu), command.chain[-1], command.operation
    work = Computation(
        command.traversal,
        command.shape,
        command.ifm.shape,
        command.ifm.element_bytes,
        tuple(_output_rate(npu, member) for member in command.chain if member.ofm.region != NOWHERE),
        command.micro_block,
        *window_axes(command),
        command.wide_accumulators,
        command.sparse_weights,
    )
    ifm = command.ifm if command.ifm.in_memory and not operation.is_elementwise else None
    matrix = command.ifm2 if operation is Operation.MATMUL else None
    others = (each for member in command.chain for each in member.inputs if each is not ifm and each is not matrix)
    place = Placement(
        ifm and layout_of(ifm),
        tuple(MapOperand(layout_of(each), each.shape) for each in others),
        layout_of(last.ofm) if last.ofm.in_memory else None,
        last.axes,
        matrix and layout_of(matrix),
        constant_stream(command.weights),
        constant_stream(command.scales),
        command.fast_weights,
    )
    return workload.kernel_cost(target, work, command.block, place)


def _output_rate(npu: U85Npu, member: U85Command) -> float:
    is_binary = member.operation.is_elementwise and member.ifm2 is not None
    sizes = member.ifm.element_bytes, member.ofm.element_bytes
    rate = rates.outputs_per_cycle(npu, member.operation.name, *sizes, is_binary)
    return rates.rearranged(rate, member.axes, member.reversed_axis)
