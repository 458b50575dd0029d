"""The bounds within which kernels must keep."""

from typing import NamedTuple


class KernelLimits(NamedTuple):
    """The most that one command of an NPU family can do."""

    stride: int
    dilation: int
    padding: int  # before the input; one more fits after it
    kernel_rows: int  # once dilated, like the next
    kernel_area: int
    pool_rows: int
    pool_area: int
    padded_average_side: int
    weight_sum: int  # of one filter's absolute values
    bias_bits: int
    channel_lanes: int  # so many channels take as long as one
    column_lanes: int
    multiplier_bits: int = 32
    shift_bits: int = 63  # of an elementwise shift
    chain_members: int = 1
    chain_inputs: int = 2  # in memory
    scales_each_operand: bool = False  # of a sum
    reads_across: bool = True  # a window may slide over an input whose columns lie further apart than its rows
    extras: frozenset[str] = frozenset()  # the operations that it has, of those that only some NPUs do
