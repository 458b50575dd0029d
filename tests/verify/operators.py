"""One small model for each operator, with seeded scales."""

import numpy as np

from devkit.builder import BINARY, REDUCTIONS, UNARY, Builder
from ethos_cp.ir.graph import Tensor

SHAPE = (1, 9, 10, 12)


def feed(b, shape=SHAPE):
    spread = float(b.rng.uniform(2, 12))
    quant = {
        "int8": (spread / 255, int(b.rng.integers(-60, 60))),
        "uint8": (spread / 255, int(b.rng.integers(70, 190))),
        "int16": (spread / 65535, 0),
    }
    return b.input(shape, quant=quant.get(b.dtype))


def lstm(b, time_major=False, cell_clip=10.0, cell_power=-11):
    x, units = feed(b, (3, 2, 6) if time_major else (2, 3, 6)), 10
    hidden = b.variable((2, units), b.dtype, (1 / 140, 3) if b.dtype == "int8" else (1 / 32767, 0))
    cell = b.variable((2, units), "int16", (2.0**cell_power, 0))
    weights = [b.weights(b.rng.normal(0, 0.4, (units, depth))) for depth in [6] * 4 + [units] * 4]
    biases = [b.bias(b.rng.normal(0, 0.5, units), x, gate) for gate in weights[:4]]
    inputs = [x, *weights, None, None, None, *biases, None, None, hidden, cell, None, None, None, None]
    options = {"fused_activation_function": "TANH", "cell_clip": cell_clip, "time_major": time_major}
    inner = [Tensor(f"inner_{number}", (0,), b.dtype, hidden.quantisation) for number in range(5)]
    shapes = [(*x.shape[:2], units)]
    b.op_with_outputs("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, shapes, None, hidden.quantisation, inner, **options)


def svdf(b, state_dtype="int16"):
    x, state_scale = feed(b, (2, 12)), 8 / np.iinfo(state_dtype).max
    state = b.variable((2, 8 * 4), state_dtype, (state_scale, 0))
    features = b.weights(b.rng.normal(0, 0.3, (8, 12)))
    times = b.quantised(b.rng.normal(0, 0.3, (8, 4)), state_dtype, (state_scale / 4, 0))
    inputs = [x, features, times, b.bias(b.rng.normal(0, 1, 4), state, times, "int32"), state]
    b.op("SVDF", inputs, (2, 4), quant=(0.04, -20), rank=2, fused_activation_function="RELU")


def transpose_conv(b):
    x = feed(b)
    weights = b.weights(b.rng.normal(0, 0.1, (6, 3, 3, 12)), b.dtype, 0)
    inputs = [b.constant((1, 18, 20, 6)), weights, x, b.bias(b.rng.normal(0, 1, 6), x, weights)]
    b.op("TRANSPOSE_CONV", inputs, (1, 18, 20, 6), padding="SAME", stride_h=2, stride_w=2)


def batch_matmul(b):
    x, y = feed(b, (2, 9, 4)), feed(b, (2, 4, 30))
    b.computed("BATCH_MATMUL", [x, y], b.samples[x] @ b.samples[y])


def fixed(kind, quant, **options):
    return lambda b: b.op(kind, [feed(b)], quant=quant if b.dtype == "int8" else None, **options)


def resize(kind, **options):
    return lambda b: b.resize(kind, feed(b), (20, 17), **options)


OPERATORS = {
    **{kind: lambda b, kind=kind: b.unary(kind, feed(b)) for kind in UNARY},
    **{kind: lambda b, kind=kind: b.binary(kind, feed(b), feed(b)) for kind in BINARY},
    **{f"{kind} broadcast": lambda b, kind=kind: b.binary(kind, feed(b), b.random((12,))) for kind in BINARY},
    **{kind: lambda b, kind=kind: b.reduce(kind, feed(b), (1, 2), True) for kind in REDUCTIONS},
    **{f"{kind} of channels": lambda b, kind=kind: b.reduce(kind, feed(b), (3,)) for kind in REDUCTIONS},
    **{
        f"QUANTIZE to {dtype}": lambda b, dtype=dtype: b.unary("QUANTIZE", feed(b), dtype=dtype)
        for dtype in ("int8", "uint8", "int16")
    },
    "QUANTIZE to int32": lambda b: b.op("QUANTIZE", [feed(b)], dtype="int32", quant=(0.0007, 0)),
    "DEQUANTIZE": lambda b: b.op("DEQUANTIZE", [feed(b)], dtype="float32"),
    "CONV_2D": lambda b: b.conv(feed(b), 16, 3, activation="RELU6"),
    "CONV_2D, per tensor": lambda b: b.conv(feed(b), 16, 3, per_channel=False),
    "CONV_2D, int32 bias": lambda b: b.conv(feed(b), 16, 3, bias_dtype="int32"),
    "CONV_2D, no bias": lambda b: b.conv(feed(b), 16, 3, bias=False),
    "DEPTHWISE_CONV_2D": lambda b: b.depthwise(feed(b), multiplier=2),
    "DEPTHWISE_CONV_2D, no bias": lambda b: b.depthwise(feed(b), bias=False),
    "DEPTHWISE_CONV_2D, int32 bias": lambda b: b.depthwise(feed(b), bias_dtype="int32"),
    "TRANSPOSE_CONV": transpose_conv,
    "FULLY_CONNECTED": lambda b: b.fully_connected(feed(b, (40, 30)), 50, "RELU6"),
    "FULLY_CONNECTED, per channel": lambda b: b.fully_connected(feed(b, (40, 30)), 50, per_channel=True),
    "FULLY_CONNECTED, int32 bias": lambda b: b.fully_connected(feed(b, (40, 30)), 50, bias_dtype="int32"),
    "FULLY_CONNECTED, no bias": lambda b: b.fully_connected(feed(b), 50, bias=False, keep_num_dims=True),
    "BATCH_MATMUL": batch_matmul,
    "AVERAGE_POOL_2D": lambda b: b.average_pool(feed(b), 3, 1, "SAME"),
    "MAX_POOL_2D": lambda b: b.max_pool(feed(b), 3, 1, "SAME"),
    "LEAKY_RELU": lambda b: b.leaky_relu(feed(b), 0.17),
    "SOFTMAX": lambda b: b.softmax(feed(b), beta=float(b.rng.choice([1, 0.7]))),
    "SOFTMAX to int16": lambda b: b.softmax(feed(b), dtype="int16", quant=(1 / 65536, -32768)),
    "LOG_SOFTMAX": fixed("LOG_SOFTMAX", (1 / 16, 127)),
    "L2_NORMALIZATION": fixed("L2_NORMALIZATION", (1 / 128, 0), fused_activation_function="NONE"),
    "DIV": lambda b: b.op("DIV", [feed(b), b.random((12,), 1, 3)], fused_activation_function="NONE"),
    "PAD": lambda b: b.pad(feed(b), [(0, 0), (1, 2), (2, 1), (0, 3)]),
    "RESIZE_BILINEAR": resize("RESIZE_BILINEAR"),
    "RESIZE_BILINEAR, half pixel": resize("RESIZE_BILINEAR", half_pixel_centers=True),
    "RESIZE_BILINEAR, corners": resize("RESIZE_BILINEAR", align_corners=True),
    "RESIZE_NEAREST_NEIGHBOR, half pixel": resize("RESIZE_NEAREST_NEIGHBOR", half_pixel_centers=True),
    "RESIZE_NEAREST_NEIGHBOR, corners": resize("RESIZE_NEAREST_NEIGHBOR", align_corners=True),
    "LSTM": lstm,
    "LSTM, time major": lambda b: lstm(b, True, 0.0, -13),
    "LSTM, tight clip": lambda b: lstm(b, False, 0.5, -15),
    "SVDF": svdf,
    "SVDF, int8 state": lambda b: svdf(b, "int8"),
}


def model_of(name, dtype, seed=0):
    b = Builder(dtype, seed)
    OPERATORS[name](b)
    return b.build()
