"""Runs a kernel command of an Ethos-U55 or U65."""

from ethos_cp.hw.u55.npus import U55Npu
from ethos_cp.ir.program import Operation
from ethos_cp.sim.device import Device
from ethos_cp.sim.u55.decoded import U55Command
from ethos_cp.sim.u55.kernels import Operands, compute
from ethos_cp.sim.u55.weights import WeightLayout, read_scales, read_weights


def run(command: U55Command, npu: U55Npu, device: Device) -> None:
    weights = scales = None
    if command.weights:
        key = device.streams(command.weights), _weight_layout(command)
        if key not in device.weights:
            device.weights[key] = read_weights(*key, npu)
        weights, scales = device.weights[key], read_scales(device.streams(command.scales), command.ofm.shape.depth)
    ifm2 = device.read(command.ifm2) if command.ifm2 else None
    operands = Operands(device.read(command.ifm), ifm2, weights, scales, device.lut(command))
    device.write(command.ofm, compute(command, operands))


def _weight_layout(command: U55Command) -> WeightLayout:
    window, depthwise = command.window, command.operation is Operation.DEPTHWISE
    return WeightLayout(
        outputs=command.ofm.shape.depth,
        height=window.height,
        width=window.width,
        inputs=1 if depthwise else command.ifm.shape.depth,
        block_depth=command.block.depth,
        ifm_bits=8 * command.ifm.element_bytes,
        depthwise=depthwise,
        part_kernel_first=command.part_kernel_first,
        dilation_y=window.dilation_y,
        dilation_x=window.dilation_x,
    )
