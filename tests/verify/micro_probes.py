"""One tiny model of each builtin operator that TensorFlow Lite Micro has, in any types."""

import numpy as np

from ethos_cp.formats.tflite import write_graph
from ethos_cp.ir.graph import Graph, Op, Quantisation, Tensor

DATA_TYPES = ("float32", "int8", "uint8", "int16", "int32", "int64", "bool")
SHAPE = (1, 2, 2, 4)
WINDOW = {"padding": "SAME", "stride_h": 1, "stride_w": 1}


def tensor(dtype, shape=SHAPE, scale=1 / 16, zero=0, **more):
    quantisation = (
        Quantisation((scale,), (zero,))
        if dtype in ("int8", "uint8", "int16") or (dtype[0] == "i" and scale != 1 / 16)
        else None
    )
    return Tensor("t", shape, dtype, quantisation, **more)


def constant(values, dtype="int32"):
    data = np.array(values, dtype)
    return Tensor("c", data.shape, dtype, data=data)


def weights(dtype, shape, scale=1 / 16):
    return tensor(dtype, shape, scale, data=np.ones(shape, dtype))


def bias(dtype, count=4):
    return weights({"int16": "int64", "float32": "float32"}.get(dtype, "int32"), (count,), 1 / 256)


def unary(*constants, shape=SHAPE, **options):
    return lambda t: ([tensor(t), *map(constant, constants)], [tensor(t, shape)], options)


def binary(result=None, shape=SHAPE, **options):
    return lambda t: ([tensor(t), tensor(t)], [tensor(result or t, shape)], options)


def converting(t, result):
    return [tensor(t, scale=1 / 8)], [tensor(result, scale=1 / 8)], {}


def ranged(scale, zero, **options):
    """These kernels insist on one quantisation of their output."""

    return lambda t: (
        [tensor(t, scale=2**-12)],
        [tensor(t, SHAPE, *((2**-15, 0) if t == "int16" else (scale, zero)))],
        options,
    )


def weighted(shape, result=SHAPE, **options):
    return lambda t, w: ([tensor(t), weights(w, shape), bias(t)], [tensor(t, result)], options)


def arg(t, result):
    return [tensor(t), constant(3)], [tensor(result, SHAPE[:3])], {}


def lstm(t, w):
    gates, state = [weights(w, (4, 4)) for _ in range(8)], tensor(t, (1, 4), is_variable=True)
    cell = tensor(t if "float" in t else "int16", (1, 4), 2**-11, is_variable=True)
    inputs = [tensor(t, (1, 2, 4)), *gates, *[None] * 3, *(bias(t) for _ in range(4)), None, None, state, cell]
    return [*inputs, *[None] * 4], [tensor(t, (1, 2, 4))], {"fused_activation_function": "TANH"}


def svdf(t, w):
    inner = "float32" if t == "float32" else "int16"
    state = tensor(inner, (1, 8), is_variable=True)
    return (
        [tensor(t, (1, 4)), weights(w, (4, 4)), weights(inner, (4, 2)), bias(t), state],
        [tensor(t, (1, 4))],
        {"rank": 1},
    )


def halves(t):
    return [tensor(t, (1, 2, 2, 2)), tensor(t, (1, 2, 2, 2))]


def gather(shape, result):
    return lambda t: ([tensor(t, (2, 4)), constant(np.zeros(shape))], [tensor(t, result)], {})


_UNARY = "ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOG LOGICAL_NOT NEG RELU RELU6 ROUND RSQRT SIN SQRT SQUARE ZEROS_LIKE"
_BINARY = "ADD ADD_N DIV FLOOR_DIV FLOOR_MOD LOGICAL_AND LOGICAL_OR MAXIMUM MINIMUM MUL PRELU SQUARED_DIFFERENCE SUB"
_COMPARISONS = "EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL"
_NO_PADDING = [[0, 0]] * 4

# Each takes the types that the operator's row in the table is about, and gives inputs, outputs and options.
PROBES = {
    **dict.fromkeys(_UNARY.split(), unary()),
    **dict.fromkeys(_BINARY.split(), binary()),
    **dict.fromkeys(_COMPARISONS.split(), binary("bool")),
    **dict.fromkeys(("MEAN", "REDUCE_ALL", "REDUCE_MAX", "REDUCE_MIN", "SUM"), unary([3], shape=(1, 2, 2))),
    **dict.fromkeys(("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D"), unary(filter_height=1, filter_width=1, **WINDOW)),
    **dict.fromkeys(("CAST", "DEQUANTIZE", "QUANTIZE"), converting),
    **dict.fromkeys(("ARG_MAX", "ARG_MIN"), arg),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), unary([2, 2])),
    **dict.fromkeys(("BATCH_TO_SPACE_ND", "SPACE_TO_BATCH_ND"), unary([1, 1], _NO_PADDING[:2])),
    "BATCH_MATMUL": lambda t, w: ([tensor(t), weights(w, (1, 2, 4, 4))], [tensor(t)], {}),
    "BROADCAST_ARGS": lambda t: ([tensor(t, (2,)), tensor(t, (2,))], [tensor(t, (2,))], {}),
    "BROADCAST_TO": unary(SHAPE),
    "CONCATENATION": binary(shape=(1, 2, 2, 8), axis=3),
    "CONV_2D": weighted((4, 1, 1, 4), **WINDOW),
    "CUMSUM": unary(3),
    "DEPTHWISE_CONV_2D": weighted((1, 1, 1, 4), depth_multiplier=1, **WINDOW),
    "DEPTH_TO_SPACE": unary(shape=(1, 4, 4, 1), block_size=2),
    "DYNAMIC_UPDATE_SLICE": lambda t: ([tensor(t), tensor(t), constant([0] * 4)], [tensor(t)], {}),
    "EMBEDDING_LOOKUP": lambda t: ([constant([0]), tensor(t, (2, 4))], [tensor(t, (1, 4))], {}),
    "EXPAND_DIMS": unary([0], shape=(1, *SHAPE)),
    "FILL": lambda t: ([constant(SHAPE), tensor(t, ())], [tensor(t)], {}),
    "FULLY_CONNECTED": weighted((4, 16), (1, 4)),
    "GATHER": gather((1,), (1, 4)),
    "GATHER_ND": gather((1, 1), (1, 4)),
    "L2_NORMALIZATION": ranged(1 / 128, 0),
    "LEAKY_RELU": unary(alpha=0.5),
    "LOGISTIC": ranged(1 / 256, -128),
    "LOG_SOFTMAX": lambda t: ([tensor(t, (1, 4))], [tensor(t, (1, 4), 1 / 16, 127)], {}),
    "MIRROR_PAD": unary(_NO_PADDING),
    "PACK": binary(shape=(2, *SHAPE), values_count=2),
    "PAD": unary(_NO_PADDING),
    "PADV2": lambda t: ([tensor(t), constant(_NO_PADDING), weights(t, (1,))], [tensor(t)], {}),
    "RESHAPE": unary(SHAPE),
    "REVERSE_V2": unary([3]),
    "SELECT_V2": lambda t: ([tensor("bool"), tensor(t), tensor(t)], [tensor(t)], {}),
    "SHAPE": lambda t: ([tensor(t)], [tensor("int32", (4,))], {}),
    "SLICE": unary([0] * 4, SHAPE),
    "SOFTMAX": ranged(1 / 256, -128, beta=1.0),
    "SPACE_TO_DEPTH": unary(shape=(1, 1, 1, 16), block_size=2),
    "SPLIT": lambda t: ([constant(3), tensor(t)], halves(t), {"num_splits": 2}),
    "SPLIT_V": lambda t: ([tensor(t), constant([2, 2]), constant(3)], halves(t), {"num_splits": 2}),
    "SQUEEZE": unary(shape=SHAPE[1:]),
    "STRIDED_SLICE": unary([0] * 4, SHAPE, [1] * 4),
    "SVDF": svdf,
    "TANH": ranged(1 / 128, 0),
    "TRANSPOSE": unary([0, 2, 1, 3]),
    "TRANSPOSE_CONV": lambda t, w: (
        [constant(SHAPE), weights(w, (4, 1, 1, 4)), tensor(t), bias(t)],
        [tensor(t)],
        WINDOW,
    ),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": lstm,
    "UNPACK": unary(shape=SHAPE[1:], num=1),
}


def probe(kind, *types):
    """The operator, a model of it alone, and inputs for that."""
    inputs, outputs, options = PROBES[kind](*types)
    op = Op(kind, tuple(inputs), tuple(outputs), options)
    fed = tuple(each for each in op.operands if each.data is None and not each.is_variable)
    return op, write_graph(Graph((op,), fed, op.outputs)), [np.ones(each.shape, each.dtype) for each in fed]
