"""What lowering may ask of an Ethos-U55 or U65."""

import math

from ethos_cp.hw.limits import KernelLimits
from ethos_cp.hw.u55.rates import CHANNEL_GROUP
from ethos_cp.integers import round_up
from ethos_cp.ir.program import Kernel, Operation
from ethos_cp.lower.capabilities import Capabilities
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.copy_shapes import CopyShape
from ethos_cp.lower.passes.conservative import NARROWEST_REWRITES, with_scalar
from ethos_cp.lower.rules import RULES

LIMITS = KernelLimits(
    padded_average_side=8,
    bias_bits=40,
    channel_lanes=CHANNEL_GROUP,
    column_lanes=2,  # on the larger NPUs
)

# Rough cycles on a mid-sized NPU of the family. They only rank shapes; the planner costs what is chosen.
_COMMAND_CYCLES = 250  # its start, its drain, and its bytes in flash
_WEIGHT_CYCLES = 60  # for each output channel, fetched from flash
_COPY_CYCLES = 0.3  # for each element
_CONVOLUTION_CYCLES = 0.55
_MACS_PER_CYCLE = 128
_BURST_CYCLES = 4
_BUS_BYTES = 8


def _copy_cycles(shape: CopyShape, element_bytes: int) -> float:
    per_element, overhead = _COPY_CYCLES * element_bytes, _COMMAND_CYCLES
    if shape.picks is not None:
        macs = round_up(shape.taps * round_up(shape.depth_in, CHANNEL_GROUP), 32) * element_bytes
        per_element = max(_CONVOLUTION_CYCLES, macs / _MACS_PER_CYCLE)
        overhead += _WEIGHT_CYCLES * shape.depth_out
    bus = shape.taps * _bus_cycles(shape.depth_in * element_bytes, shape.x.source_stride)
    bus += _bus_cycles(shape.depth_out * element_bytes, shape.x.target_stride)
    per_pixel = max(per_element * round_up(shape.depth_out, CHANNEL_GROUP), bus)
    commands = math.prod(axis.extent for axis in shape.loops)
    return commands * (overhead + shape.y.extent * round_up(shape.x.extent, LIMITS.column_lanes) * per_pixel)


def _bus_cycles(run_bytes: int, stride: int) -> float:
    return run_bytes / _BUS_BYTES if run_bytes == stride else max(run_bytes / _BUS_BYTES, _BURST_CYCLES)


def _with_narrow_scalar(build: Builder, kernel: Kernel) -> list[Kernel]:
    """The register has 16 bits."""
    is_arithmetic = kernel.operation in (Operation.ADD, Operation.SUB, Operation.MUL)
    return with_scalar(build, kernel) if is_arithmetic and kernel.ifm.element_bytes <= 2 else []


CAPABILITIES = Capabilities(RULES, LIMITS, _copy_cycles, (_with_narrow_scalar,), NARROWEST_REWRITES)
