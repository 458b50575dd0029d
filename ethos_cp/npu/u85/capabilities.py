"""What lowering may ask of an Ethos-U85."""

from functools import cache, partial
from math import prod

from ethos_cp.hw.limits import KernelLimits
from ethos_cp.hw.npu import BRICK_CHANNELS
from ethos_cp.hw.u85 import rates
from ethos_cp.hw.u85.npus import CHAIN_INPUTS, CHAIN_MEMBERS, MAX_AVERAGE_SIDE, U85Npu
from ethos_cp.integers import ceil_div, round_up
from ethos_cp.lower.capabilities import Capabilities
from ethos_cp.lower.machinery.copy_shapes import CopyShape
from ethos_cp.lower.rules import WIDER_RULES
from ethos_cp.npu.u85.rewrites import CONSERVATIVE_REWRITES, objection, rewrites_for, stores_planes

# Rough cycles. They only rank shapes; the planner costs what is chosen.
_COMMAND_CYCLES = 300  # its start, its drain, and its bytes in flash
_WEIGHT_CYCLES = 40  # for each output channel, fetched from flash
_REQUEST_CYCLES = 2
_BUS_BYTES = 32


@cache
def capabilities_of(npu: U85Npu) -> Capabilities:
    limits = KernelLimits(
        padded_average_side=MAX_AVERAGE_SIDE,
        bias_bits=48,
        channel_lanes=min(max(npu.macs // 64, 8), BRICK_CHANNELS),
        column_lanes=2 if npu.macs == 2048 else 1,
        multiplier_bits=31,
        shift_bits=31,
        chain_members=CHAIN_MEMBERS,
        chain_inputs=CHAIN_INPUTS,
        scales_each_operand=True,
        reads_across=False,
        has_logic=True,
        multiplies_matrices=True,
        finds_arg_max=True,
        transposes=True,
        pools_scale_channels=True,
        preloads_sums=True,
        scales_wide_sums=True,
        has_wide_tables=True,
        wraps=True,
        holds_variables=True,
    )
    return Capabilities(
        WIDER_RULES,
        limits,
        partial(_copy_cycles, npu),
        rewrites_for(npu),
        CONSERVATIVE_REWRITES,
        objection,
        partial(stores_planes, npu),
    )


def _copy_cycles(npu: U85Npu, shape: CopyShape, element_bytes: int) -> float:
    rate, overhead = rates.outputs_per_cycle(npu, "", element_bytes, element_bytes, False), _COMMAND_CYCLES
    lanes, rows, columns = min(int(rate), BRICK_CHANNELS), shape.y.extent, shape.x.extent
    reading = _bus_cycles(shape.depth_in * element_bytes, shape.x.source_stride)
    writing = _bus_cycles(shape.depth_out * element_bytes, shape.x.target_stride)
    if shape.transposes:  # its columns are those of the output
        is_turned = rows > 1 and (
            shape.y.source_stride < shape.x.source_stride or shape.y.target_stride < shape.x.target_stride
        )
        making = shape.depth_out * round_up(shape.depth_in, lanes) / rate * (1 + is_turned)
        cycles = rows * max(making, shape.depth_out * reading + shape.depth_in * writing)
    else:
        making = round_up(shape.depth_out, lanes) / rate
        if shape.picks is not None:
            macs = max(shape.taps * round_up(shape.depth_in, 8) * element_bytes, 32) * round_up(
                shape.depth_out, npu.micro_block.depth
            )
            making, overhead = max(making, macs / npu.macs), overhead + _WEIGHT_CYCLES * shape.depth_out
        cycles = rows * columns * max(making, shape.taps * max(reading, 1), shape.taps * reading + writing)
    return prod(axis.extent for axis in shape.loops) * (overhead + cycles)


def _bus_cycles(run_bytes: int, stride: int) -> float:
    is_dense = run_bytes == stride and run_bytes <= BRICK_CHANNELS
    return run_bytes / _BUS_BYTES if is_dense else ceil_div(run_bytes, 2 * BRICK_CHANNELS) * _REQUEST_CYCLES
