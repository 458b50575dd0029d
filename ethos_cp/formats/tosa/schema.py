"""The numbers and the field order of TOSA 1.0's flatbuffer schema, as far as we read it."""

IDENTIFIER = b"TOSA"
VERSION = 1, 0

DTYPES = "unknown bool int4 int8 int16 int32 int48 float32 float16 bfloat16 shape float8_e4m3 float8_e5m2".split()  # noqa: SIM905
# An operator's attribute table has the same number in its union.
OPERATORS = """UNKNOWN ARGMAX AVG_POOL2D CONV2D CONV3D DEPTHWISE_CONV2D FFT2D MATMUL MAX_POOL2D RFFT2D TRANSPOSE_CONV2D
    CLAMP ERF SIGMOID TANH ADD ARITHMETIC_RIGHT_SHIFT BITWISE_AND BITWISE_OR BITWISE_XOR INTDIV LOGICAL_AND
    LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT LOGICAL_OR LOGICAL_XOR MAXIMUM MINIMUM MUL POW SUB TABLE ABS BITWISE_NOT CEIL
    CLZ COS EXP FLOOR LOG LOGICAL_NOT NEGATE RECIPROCAL RSQRT SIN SELECT EQUAL GREATER GREATER_EQUAL REDUCE_ALL
    REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PRODUCT REDUCE_SUM CONCAT PAD RESHAPE REVERSE SLICE TILE TRANSPOSE GATHER
    SCATTER RESIZE CAST RESCALE CONST IDENTITY CUSTOM COND_IF WHILE_LOOP VARIABLE VARIABLE_WRITE VARIABLE_READ
    CONST_SHAPE""".split()  # noqa: SIM905
ENUMS = {
    "dtype": DTYPES,
    "nan": ["UNKNOWN", "PROPAGATE", "IGNORE"],
    "resize": ["UNKNOWN", "NEAREST", "BILINEAR"],
    "rounding": ["UNKNOWN", "SINGLE_ROUND", "INEXACT_ROUND", "DOUBLE_ROUND"],
}

# Each table's fields in order, with their types: a scalar, an enum, `string`, `bytes`, a table, or a [vector].
Fields = dict[str, str]
TABLES: dict[str, Fields] = {
    "graph": {"version": "version", "regions": "[region]"},
    "version": {"major": "int", "minor": "int", "patch": "int", "draft": "bool"},
    "region": {"name": "string", "blocks": "[block]"},
    "block": {
        "name": "string",
        "operators": "[operator]",
        "tensors": "[tensor]",
        "inputs": "[string]",
        "outputs": "[string]",
        "shapes": "[shape]",
    },
    "tensor": {"name": "string", "shape": "[int]", "type": "int", "data": "bytes", "variable": "bool"},
    "shape": {"name": "string", "rank": "int", "data": "bytes"},
    "operator": {
        "op": "int",
        "attribute_type": "byte",
        "attribute": "attribute",
        "inputs": "[string]",
        "outputs": "[string]",
    },
}

_CONVOLUTION = {"pad": "[int]", "stride": "[int]", "dilation": "[int]", "local_bound": "bool", "acc_type": "dtype"}
_POOL = {"kernel": "[int]", "stride": "[int]", "pad": "[int]"}
ATTRIBUTES: dict[str, Fields] = {
    **dict.fromkeys(("CONV2D", "CONV3D", "DEPTHWISE_CONV2D"), _CONVOLUTION),
    **{kind: {"axis": "int"} for kind in ("CONCAT", "REDUCE_ALL", "REDUCE_ANY", "REDUCE_SUM", "REVERSE")},
    **{kind: {"axis": "int", "nan_mode": "nan"} for kind in ("ARGMAX", "REDUCE_MAX", "REDUCE_MIN")},
    **{kind: {"nan_mode": "nan"} for kind in ("MAXIMUM", "MINIMUM")},
    "ARITHMETIC_RIGHT_SHIFT": {"round": "bool"},
    "AVG_POOL2D": {**_POOL, "acc_type": "dtype"},
    "CLAMP": {"min_val": "bytes", "max_val": "bytes", "nan_mode": "nan"},
    "MAX_POOL2D": {**_POOL, "nan_mode": "nan"},
    "RESCALE": {
        "scale32": "bool",
        "rounding_mode": "rounding",
        "per_channel": "bool",
        "input_unsigned": "bool",
        "output_unsigned": "bool",
    },
    "RESIZE": {"mode": "resize"},
    "TRANSPOSE": {"perms": "[int]"},
    "TRANSPOSE_CONV2D": {"out_pad": "[int]", "stride": "[int]", "local_bound": "bool", "acc_type": "dtype"},
}
