"""The bounds within which kernels must keep."""

from typing import NamedTuple

# Of an NPU that has the extra "resize".
MAX_RESIZE_UNIT = 2048
MAX_RESIZE_STEP = 15  # whole inputs from one output to the next


class KernelLimits(NamedTuple):
    """The most that one command of an NPU family can do."""

    padded_average_side: int
    bias_bits: int
    channel_lanes: int  # so many channels take as long as one
    column_lanes: int
    stride: int = 3
    dilation: int = 2
    padding: int = 127  # before the input; one more fits after it
    kernel_rows: int = 64  # once dilated, like the next
    kernel_area: int = 4096
    pool_rows: int = 256
    pool_area: int = 65536
    weight_sum: int = 127 * 65536  # of one filter's absolute values
    multiplier_bits: int = 32
    shift_bits: int = 63  # of an elementwise shift
    chain_members: int = 1
    chain_inputs: int = 2  # in memory
    scales_each_operand: bool = False  # of a sum
    reads_across: bool = True  # a window may slide over an input whose columns lie further apart than its rows
    extras: frozenset[str] = frozenset()  # the operations that it has, of those that only some NPUs do
