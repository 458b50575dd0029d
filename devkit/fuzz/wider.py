"""Operators that only a U85 runs. Each takes a feature map of rank 4 and gives another of the same type."""

from itertools import product

import numpy as np

from devkit.cases import TYPES, number, only, pick
from devkit.fuzz import layers
from devkit.fuzz.layers import Grower

COMPARISONS = ("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL")


def _other(b, x):
    """Like `x`, or with axes that broadcast."""
    shape = pick(b, x.shape, x.shape, x.shape[3:], (1,), tuple(pick(b, 1, side) for side in x.shape))
    return pick(b, b.input, b.random)(shape, quant=pick(b, x.quantisation, None))


def _flags(b, x):
    operands = [x, _other(b, x)]
    if x.dtype == "int16" or b.chance(0.2):  # the reference compares no 16-bit values
        operands = [b.op("CAST", [each], each.shape, "int32") for each in operands]
    return b.op(pick(b, *COMPARISONS), operands[:: pick(b, 1, -1)], x.shape, "bool")


def compare_and_select(b, x):
    flags = _flags(b, x)
    if b.chance(0.6):
        flags = b.op(pick(b, "LOGICAL_AND", "LOGICAL_OR"), [flags, b.op("LOGICAL_NOT", [_flags(b, x)])])
    b.outputs += [flags] * b.chance(0.3)
    kind = pick(b, "SELECT", "SELECT_V2")
    other = b.random(x.shape if kind == "SELECT" else pick(b, x.shape, (1,), x.shape[3:]), quant=x.quantisation)
    return b.computed(kind, [flags, *(x, other)[:: pick(b, 1, -1)]], b.samples[x], x.dtype, x.quantisation)


def any_or_all(b, x):
    axis = number(b, 1, 3)
    shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    flags = b.op(pick(b, "REDUCE_ANY", "REDUCE_ALL"), [_flags(b, x), b.constant([axis])], shape, keep_dims=True)
    b.outputs.append(pick(b, lambda: flags, lambda: b.op("CAST", [flags], dtype="int32"))())
    return x


def integers(b, x):
    wide = b.op("CAST", [x], dtype="int32")
    others = b.constant(b.rng.integers(1, 90, pick(b, (1,), x.shape[3:])) * pick(b, 1, -1))
    result = b.op(pick(b, "DIV", "DIV", "MUL", "MAXIMUM", "BITWISE_XOR", "BITWISE_XOR"), [wide, others])
    b.outputs.append(result if b.chance(0.5) else b.op("CAST", [result], dtype=pick(b, "int64", "bool")))
    return x


@only("int8")
def looked_up(b, x):
    """The best channel of each row picks from an embedding, or from the map itself."""
    batch, height, width, depth = x.shape
    dtype = pick(b, "int32", "int32", "int64")
    best = b.op("ARG_MAX", [x, b.constant(3)], x.shape[:3], dtype, output_type=dtype.upper())
    if b.chance(0.5):
        table = b.random((depth, pick(b, 1, 5, 16)), quant=x.quantisation)
        return b.op("GATHER", [table, best], (*x.shape[:3], table.shape[1]), x.dtype, x.quantisation, axis=0)
    best = b.op("ARG_MAX", [x, b.constant(3)], x.shape[:3], "int32", output_type="INT32")
    few = b.op("SLICE", [b.reshape(best, (-1,)), b.constant([0]), b.constant([height])], (height,))
    return b.op("GATHER", [x, few], (batch, height, width, height), axis=3)


@only("int8", "uint8")
def scattered(b, x):
    rows = b.reshape(x, (-1, *x.shape[2:]))
    count = rows.shape[0] + number(b, 0, 4)
    indices = b.constant(np.sort(b.rng.permutation(count)[: rows.shape[0]])[:: pick(b, 1, -1), None])
    shape = (count, *x.shape[2:])
    return b.reshape(b.op("SCATTER_ND", [indices, rows, b.constant(shape)], shape), (1, *shape))


def any_resize(b, x):
    mode = pick(b, {}, {"align_corners": True}, {"half_pixel_centers": True})
    size = number(b, 1, 2 * x.shape[1] + 2), number(b, 1, 2 * x.shape[2] + 2)
    return b.resize("RESIZE_NEAREST_NEIGHBOR", x, size, **mode)


@only("int8", "int16")
def sparse(b, x):
    """Two of each four weights are zero. Few distinct values suit the fast decoder."""
    depth, taps = pick(b, 16, 32), pick(b, 1, 3)
    x = b.conv(x, depth)
    shape = (pick(b, 8, 24, 64), taps, taps, depth)
    values = b.rng.integers(-7, 8, shape) / 40 if b.chance(0.5) else b.rng.normal(0, 0.1, shape)
    kept = b.rng.permuted(np.broadcast_to([0, 0, 1, 1], (values.size // 4, 4)), axis=1).reshape(shape)
    return b.conv(x, shape[0], taps, weights=values * (kept if b.chance(0.8) else 1), per_channel=False)


def planes(b, x):
    """A layer and then a transposition, which the layer can do as it stores its output."""
    kinds = (layers.depthwise, layers.pool, layers.transpose_conv, layers.with_operand, layers.function, layers.resize)
    y = pick(b, *[layers.convolution] * 4, *kinds)(b, x)
    y = b.transpose(y, pick(b, (0, 3, 1, 2), (0, 3, 1, 2), (0, 1, 3, 2), tuple(b.rng.permutation(4).tolist())))
    y = layers.function(b, y) if b.chance(0.2) else y
    b.outputs += [y] * b.chance(0.5)
    return y if y.shape[0] <= 2 else b.reshape(y, (1, -1, *y.shape[2:]))


BLOCKS = (compare_and_select, any_or_all, integers, looked_up, scattered, any_resize, sparse)


def samples():
    """Each kind of layer at the model's edges and between convolutions, where Vela gives its maps another layout."""
    others = (
        lambda b, x: b.average_pool(x, 9, 1),
        lambda b, x: b.reduce("REDUCE_MIN", x, (1,), keep_dims=True),
        lambda b, x: (
            b.outputs.append(b.op("ARG_MAX", [x, b.constant(2)], (1, 10, 16), "int32", output_type="INT32")) or x
        ),
    )
    for seed, block in product(range(12), (*BLOCKS, *others)):
        types = getattr(block, "types", TYPES)
        b = Grower(types[seed % len(types)], seed, 0)
        x = b.input((1, 10, 12, 16))
        x = block(b, b.conv(x, 16) if seed % 2 else x)
        yield b.build(b.conv(x, 8) if seed // 2 % 2 or x in b.inputs else x, *b.outputs)


def weight_samples():
    """Layers that the weight decoder holds up, in each traversal, with few values and with two zeros in four."""
    for dtype, (taps, depth), most, kept in product(
        ("int8", "int16"), ((1, 128), (5, 8)), (1, 7, 127), (1, [0, 1, 1, 0])
    ):
        b = Grower(dtype, most, 0)
        values = b.rng.integers(-most, most + 1, (128, taps, taps, depth // 4, 4)) * kept
        yield b.build(b.conv(b.input((1, 1, 2, depth)), 128, taps, weights=values / 500, per_channel=False))
