"""The command codes and field values of Ethos-U55 and U65 alone."""

from enum import IntEnum

from ethos_cp.hw.registers import Code


class U55Code(IntEnum):
    IFM_IB_END = 0x010D
    PARALLEL_MODE = 0x0123
    AB_START = 0x012D
    IFM2_SCALAR = 0x0181
    IFM2_IB_START = 0x018D
    OPA_SCALE = 0x4025
    OPB_SCALE = 0x4026
    DMA0_SKIP0 = 0x4033
    DMA0_SKIP1 = 0x4034
    SCALE1_BASE = 0x4092
    SCALE1_LENGTH = 0x4093


CODES = {code.name: code for code in (*Code, *U55Code)}


POOL_MODES = ("MAX_POOL", "AVERAGE_POOL", "REDUCE_SUM")  # indexed by the command's param
ELEMENTWISE_MODES = ("MUL", "ADD", "SUB", "MIN", "MAX", "LEAKY_RELU", "ABS", "CLZ", "SHR", "SHL")
ROUNDINGS = ("DOUBLE", "TRUNCATE", "NATURAL")  # likewise, by the value of their field
SCALED_OPERANDS = ("BOTH", "A", "B")
BUILT_INS = {"TANH": 3, "SIGMOID": 4}  # as the ACTIVATION register holds them
