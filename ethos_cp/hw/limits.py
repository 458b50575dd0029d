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
