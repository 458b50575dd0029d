"""The bounds within which kernels must keep."""

from typing import NamedTuple

# Of an NPU that resizes by itself.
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
    padding: int = 127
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
    # What only some NPUs can do.
    has_logic: bool = False  # comparisons, bools, bitwise operations, division, and gathers by computed indices
    multiplies_matrices: bool = False  # of which both are computed
    finds_arg_max: bool = False
    transposes: bool = False  # columns and channels, as it stores them. It can also reverse the channels
    pools_scale_channels: bool = False  # a pool of one element can give each channel a scale of its own
    preloads_sums: bool = False  # its accumulators can start from 32-bit data, which it then scales or rearranges
    scales_wide_sums: bool = False  # a sum of 32-bit operands can have a multiplier, if it is stored in 8 bits
    has_wide_tables: bool = False  # from 16 bits to 32, without rounding
    wraps: bool = False  # it can store the low bits of a result, in place of clamping it
    holds_variables: bool = False  # Vela plans resource variables for it, so a runtime is known to allow that

    def most_padding(self, span: int, has_weights: bool) -> int:
        """Only in Vela's convolutions may a window hold nothing but padding."""
        return self.padding if has_weights else min(span - 1, self.padding)
