"""What the cycle model needs to know of a decoded kernel."""

from ethos_cp.hw.u55 import rates
from ethos_cp.hw.u55.workload import Workload
from ethos_cp.hw.workload import MapOperand, Traversal
from ethos_cp.ir.program import Operation, Scaled
from ethos_cp.sim.commands import FeatureMap
from ethos_cp.sim.operands import constant_stream, layout_of, window_axes
from ethos_cp.sim.u55.decoded import U55Command

_TRAVERSALS = {
    Operation.CONV: Traversal.DEPTH_FIRST,
    Operation.REDUCE_SUM: Traversal.DEPTH_FIRST,
    Operation.DEPTHWISE: Traversal.DEPTHWISE,
    Operation.MAX_POOL: Traversal.POOL,
    Operation.AVERAGE_POOL: Traversal.POOL,
}


def workload_of(command: U55Command) -> Workload:
    operation = command.operation
    traversal = _TRAVERSALS.get(operation, Traversal.ELEMENTWISE)
    if operation is Operation.CONV and command.part_kernel_first:
        traversal = Traversal.PART_KERNEL_FIRST
    sizes = command.ifm.element_bytes, command.ofm.element_bytes
    return Workload(
        traversal,
        rates.output_class(
            operation.name, *sizes, command.wide_accumulators, command.operand_scaling.scaled is not Scaled.BOTH
        ),
        tuple(map(_operand, command.inputs)),
        _operand(command.ofm),
        command.block,
        *window_axes(command),
        constant_stream(command.weights),
        constant_stream(command.scales),
        command.lut_slot is not None or command.built_in is not None,
    )


def _operand(feature_map: FeatureMap) -> MapOperand:
    return MapOperand(layout_of(feature_map), feature_map.shape)
