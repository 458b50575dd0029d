"""The command codes and field values of Ethos-U85 alone."""

from enum import IntEnum

from ethos_cp.hw.registers import Code


class U85Code(IntEnum):
    RESIZE = 0x0007

    IFM_BROADCAST = 0x0108
    RESIZE_X_UNIT_M1 = 0x012A
    RESIZE_Y_UNIT_M1 = 0x012B
    RESIZE_X_OFFSET = 0x012C
    RESIZE_Y_OFFSET = 0x012D
    WEIGHT_FORMAT = 0x012E
    DMA0_IDX_REGION = 0x0134

    IFM_SCALE = 0x4025
    IFM2_SCALE = 0x4026
    OP_SCALAR = 0x4027
    DMA0_SRC_STRIDE0 = 0x4033
    DMA0_SRC_STRIDE1 = 0x4034
    DMA0_DST_STRIDE0 = 0x4035
    DMA0_DST_STRIDE1 = 0x4036
    DMA0_IDX = 0x4037
    DMA0_IDX_MAX = 0x4038
    DMA0_IDX_SKIP1 = 0x4039
    WEIGHT2_BASE = 0x4092
    WEIGHT2_LENGTH = 0x4093
    WEIGHT3_BASE = 0x4094
    WEIGHT3_LENGTH = 0x4095
    RESIZE_X_STEP = 0x4096
    RESIZE_Y_STEP = 0x4097


CODES = {code.name: code for code in (*Code, *U85Code)}
WEIGHT_BASES = (
    Code.WEIGHT_BASE,
    Code.WEIGHT1_BASE,
    U85Code.WEIGHT2_BASE,
    U85Code.WEIGHT3_BASE,
)  # a length follows each

# The param of each start command. The average divides by itself, and the sum does not.
CONV_MODES = {"CONV": 0, "MATMUL": 1}
POOL_MODES = {"MAX_POOL": 0, "AVERAGE": 1, "REDUCE_SUM": 2, "SUM": 3, "NO_POOL": 4, "MIN_POOL": 5, "ARG_MAX": 6}
RESIZE_MODES = {"RESIZE_BILINEAR": 0, "RESIZE_NEAREST": 2}
ELEMENTWISE_MODES = {
    "MUL": 0,
    "ADD": 1,
    "SUB": 2,
    "MIN": 3,
    "MAX": 4,
    "LEAKY_RELU": 5,
    "ABS": 6,
    "CLZ": 7,
    "SHR": 8,
    "SHL": 9,
    "LOGICAL_SHR": 10,
    "DIV": 11,
    "EQUAL": 16,
    "NOT_EQUAL": 17,
    "GREATER_EQUAL": 18,
    "GREATER": 19,
    "AND": 33,
    "OR": 34,
    "XOR": 35,
    "NOT": 36,
    "AND_NOT": 42,
}

# These are listed by the value of their field.
ROUNDINGS = ("DOUBLE", "NATURAL", "DOUBLE_UPWARD", "SYMMETRIC", "TRUNCATE", "FLOOR")
MICRO_BLOCK_AREAS = ((1, 1), (1, 2), (1, 4), (2, 2), (2, 4), (4, 4))
REVERSED_AXES = (None, 0, 1, 2)

# For rows, columns and channels as they are stored: the axis that each was.
TRANSPOSITIONS: dict[tuple[int, ...], int] = {
    (0, 1, 2): 0,
    (1, 0, 2): 1,
    (0, 2, 1): 2,
    (1, 2, 0): 3,
    (2, 0, 1): 6,
    (2, 1, 0): 7,
}
IN_MEMORY, CHAINED, UNSTORED = 0, 2, 3  # bits 15:14 of a precision
FROM_ZERO, FROM_KEPT, FROM_IFM2 = range(3)  # where the accumulators start
SCALAR_BROADCAST = 8
UNCLAMPED = 1 << 12
INDEXED = 1 << 11

# By the types of a table's index and entries: its function, and its bytes.
LUT_FUNCTIONS = {
    ("uint8", "uint8"): (1, 256),
    ("int8", "int8"): (4, 256),
    ("int8", "int16"): (5, 512),
    ("int8", "int32"): (7, 1024),
    ("int16", "int16"): (8, 2048),
    ("int16", "int32"): (9, 2048),
}
BUILT_INS = {"TANH": 10, "SIGMOID": 11}  # which read a table of 2 KiB


# Each member of a chain, and the kernel after it, must set these again.
_SPOILT_FIELDS = """PRECISION REGION ZERO_POINT BASE0 BASE1 BASE2 BASE3 WIDTH0_M1 HEIGHT0_M1 HEIGHT1_M1
    STRIDE_X STRIDE_Y STRIDE_C"""
SPOILT_BY_CHAINS = (
    Code.OFM_PRECISION,
    *(Code[f"{name}_{field}"] for name in ("IFM", "IFM2") for field in _SPOILT_FIELDS.split()),
)
