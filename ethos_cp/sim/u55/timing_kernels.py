"""What the cycle model needs to know of a decoded kernel."""

from math import prod

from ethos_cp.hw.u55 import rates
from ethos_cp.hw.u55.rates import MapLayout, Traversal
from ethos_cp.hw.u55.workload import ConstantStream, KernelCost, MapOperand, WindowAxis, Workload
from ethos_cp.ir.program import Operation, Scaled
from ethos_cp.sim.timing import Bound
from ethos_cp.sim.u55.decoded import FeatureMap, KernelCommand, Range

_TRAVERSALS = {
    Operation.CONV: Traversal.DEPTH_FIRST,
    Operation.REDUCE_SUM: Traversal.DEPTH_FIRST,
    Operation.DEPTHWISE: Traversal.DEPTHWISE,
    Operation.MAX_POOL: Traversal.POOL,
    Operation.AVERAGE_POOL: Traversal.POOL,
}


def workload_of(command: KernelCommand) -> Workload:
    operation, window = command.operation, command.window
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
        WindowAxis(window.height, window.stride_y, window.dilation_y, window.pad_top, window.zoom),
        WindowAxis(window.width, window.stride_x, window.dilation_x, window.pad_left, window.zoom),
        _constants(command.weights),
        _constants(command.scales),
        command.lut_slot is not None or command.built_in is not None,
    )


def memory_region(region: int) -> int:
    """Regions above 2 are the operator's own inputs and outputs, which lie in the arena."""
    return region if region <= 2 else 1


def _operand(feature_map: FeatureMap) -> MapOperand:
    region = memory_region(feature_map.region)
    layout = MapLayout(region, feature_map.bricked, feature_map.element_bytes, feature_map.stride_x)
    return MapOperand(layout, feature_map.shape)


def _constants(ranges: tuple[Range, ...]) -> ConstantStream:
    if not ranges:
        return ConstantStream()
    return ConstantStream(memory_region(ranges[0].region), sum(part.size_bytes for part in ranges))


def macs_of(command: KernelCommand) -> int:
    """Useful ones, without padding. Each tap of a pool counts as one."""
    if command.operation.is_elementwise:
        return 0
    depth = command.ifm.shape.depth if command.operation.mixes_channels else 1
    return prod(command.ofm.shape) * command.window.height * command.window.width * depth


def bound_of(cost: KernelCost, cycles: float) -> Bound:
    limits = (
        (cost.mac.total, Bound.MAC),
        (cost.output.total, Bound.OUTPUT),
        (cost.port_cycles[0], Bound.AXI0),
        (cost.port_cycles[1], Bound.AXI1),
        (cost.weight_cycles, Bound.WEIGHTS),
        (max(cost.turnaround_cycles, cycles - cost.steady_cycles), Bound.LATENCY),
    )
    return max(limits, key=lambda limit: limit[0])[1]
