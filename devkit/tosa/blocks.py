"""Each block adds a few TOSA operators after an image, and returns an image of the builder's type."""

import math
from dataclasses import replace

import numpy as np

from devkit.cases import number, only, pick
from devkit.tosa.builder import SPREADS
from devkit.tosa.writer import PACKED

DEPTHS = (1, 2, 3, 5, 8, 12, 16, 17, 24, 32)


def _window(b, sizes, dilations=(1, 1, 1, 2, 3), is_pool=False):
    """Taps, and attributes whose strides divide the padded input, as TOSA requires."""
    axes = []
    for size in sizes:
        while True:
            taps, stride, dilation = pick(b, 1, 1, 2, 3, 3, 5, 9), pick(b, 1, 1, 1, 2, 2, 3, 4), pick(b, *dilations)
            most = taps - 1 if is_pool else pick(b, taps // 2, taps // 2, taps * dilation + 1)
            before, after = number(b, 0, most), number(b, 0, most)
            room = before + size + after - (taps - 1) * dilation - 1
            if room >= 0 and room % stride == 0:
                axes.append((taps, stride, dilation, (before, after)))
                break
    taps, strides, dilations, pads = zip(*axes, strict=True)
    return taps, {"stride": strides, "dilation": dilations, "pad": sum(pads, ())}


def _weighted(b, kind, x, shape, depth, **options):
    is_packed = b.dtype == "int8" and b.chance(0.1)
    most = 7 if is_packed else 127
    values = b.rng.integers(-most, most + 1, shape)
    if kind != "DEPTHWISE_CONV2D" and b.chance(0.2):  # dead channels
        values[::3], values[..., 1::3] = 0, 0
    weights = b.constant(values, "int8", PACKED if is_packed else "weights")
    spread = SPREADS[b.dtype] * most * math.sqrt(values.size / depth)
    bias = b.constant(b.rng.normal(0, spread / 4, pick(b, depth, depth, 1)), "int32" if b.dtype == "int8" else "int64")
    offset = b.zero_point("int8") if not is_packed and b.chance(0.15) else b.constant([0], "int8", weights.name)
    accumulator = "int32" if b.dtype == "int8" else "int48"
    sums = b.op(kind, x, weights, bias, b.zero_point(b.dtype), offset, acc_type=accumulator, **options)
    if kind != "CONV3D" and b.chance(0.1):  # ExecuTorch's passes move these about
        sums = b.op("IDENTITY", sums)
    if b.chance(0.1):
        other = pick(b, "int8", "int16")
        return b.rescale(b.narrowed(sums, spread, True, other), b.dtype, SPREADS[b.dtype] / SPREADS[other])
    return b.narrowed(sums, spread, b.chance(0.8))


def conv2d(b, x):
    (taps, options), depth = _window(b, x.shape[1:3]), pick(b, *DEPTHS)
    return _weighted(b, "CONV2D", x, (depth, *taps, x.shape[3]), depth, **options)


def depthwise_conv2d(b, x, copies=None):
    (taps, options), copies = _window(b, x.shape[1:3]), copies or pick(b, 1, 1, 1, 2, 3)
    return _weighted(b, "DEPTHWISE_CONV2D", x, (*taps, x.shape[3], copies), x.shape[3] * copies, **options)


@only("int8")
def computed_filters(b, x):
    """The weights are an input."""
    first = len(b.ops)
    result = pick(b, conv2d, lambda b, x: depthwise_conv2d(b, x, copies=1))(b, x)
    source, weights, *rest = b.ops[first].inputs
    b.ops[first] = replace(b.ops[first], inputs=(source, b.input(weights.shape), *rest))
    return result


def conv3d(b, x):
    volume = b.reshape(x, pick(b, (x.shape[0], 1, *x.shape[1:]), (*x.shape[:3], 1, x.shape[3])))
    (taps, options), depth = _window(b, volume.shape[1:4], (1, 1, 2)), pick(b, *DEPTHS[:6])
    return as_image(b, _weighted(b, "CONV3D", volume, (depth, *taps, x.shape[3]), depth, **options))


def transpose_conv2d(b, x):
    taps, strides, depth = (number(b, 1, 4), number(b, 1, 4)), (number(b, 1, 3), number(b, 1, 3)), pick(b, *DEPTHS[:7])
    pads = tuple(number(b, -((count - 1) // 2), pick(b, 0, 0, 1, 4)) for count in taps for _ in "ab")
    return _weighted(b, "TRANSPOSE_CONV2D", x, (depth, *taps, x.shape[3]), depth, out_pad=pads, stride=strides)


def linear(b, x):
    if b.chance(0.4):
        x = b.op("TRANSPOSE", x, perms=(0, 3, 1, 2))
    columns, depth = pick(b, x.shape[3], x.size // x.shape[0]), pick(b, *DEPTHS)
    rows, window = b.reshape(x, (x.size // columns, 1, 1, columns)), {"stride": (1, 1), "dilation": (1, 1)}
    result = _weighted(b, "CONV2D", rows, (depth, 1, 1, columns), depth, pad=(0,) * 4, **window)
    return b.reshape(result, (1, 1, *result.shape[::3]))


def matmul(b, x):
    (batch, height, width, depth), columns = x.shape, pick(b, 1, 4, 9)
    left = b.reshape(x, (batch * height, width, depth))
    other = pick(b, b.random, b.input)((batch * height, depth, columns))
    right = b.op("TRANSPOSE", left, perms=(0, 2, 1)) if b.chance(0.3) else other
    sums = b.op("MATMUL", left, right, b.zero_point(b.dtype), b.zero_point(b.dtype))
    return as_image(b, b.narrowed(sums, 3 * SPREADS[b.dtype] ** 2 * math.sqrt(depth)))


def avg_pool2d(b, x):
    taps, options = _window(b, x.shape[1:3], (1,), is_pool=True)
    return b.op("AVG_POOL2D", x, b.zero_point(b.dtype), b.zero_point(b.dtype), kernel=taps, acc_type="int32", **options)


def max_pool2d(b, x):
    taps, options = _window(b, x.shape[1:3], (1,), is_pool=True)
    return b.op("MAX_POOL2D", x, kernel=taps, **options)


def _other(b, x):
    """A second operand."""
    shape = tuple(pick(b, extent, extent, 1) for extent in x.shape) if b.chance(0.5) else x.shape
    return pick(b, b.input, b.input, b.random, lambda _: b.random((1,) * 4), lambda _: clamp(b, x))(shape)


def _in_any_order(b, *operands):
    return operands if b.chance(0.5) else operands[::-1]


def add_or_sub(b, x):
    """Mostly as ExecuTorch scales them: one operand by a power of two."""
    shifted = 2 ** (19 if b.dtype == "int8" else 11) if b.chance(0.7) else pick(b, 1, 2**14, 3, 700.3)
    terms = b.widened(x, shifted), b.widened(_other(b, x), shifted * pick(b, 1, 0.5, *b.rng.uniform(0.1, 1, 3)))
    return b.narrowed(b.op(pick(b, "ADD", "SUB"), *_in_any_order(b, *terms)), 2 * shifted * SPREADS[b.dtype])


def mul(b, x):
    factors = _in_any_order(b, x, _other(b, x))
    if b.chance(0.7):
        factors = [b.widened(factor, pick(b, 1, 1, 1, 1, 0.7)) for factor in factors]
    shift = number(b, 1, 4) if factors[0].dtype == "int32" and b.chance(0.2) else 0
    return b.narrowed(b.op("MUL", *factors, b.constant([shift], "int8")), 2 * SPREADS[b.dtype] ** 2 / 2**shift)


def maximum_or_minimum(b, x):
    operands = b.widened(x, 256), b.widened(_other(b, x), pick(b, 256, 100.5))
    result = b.op(pick(b, "MAXIMUM", "MINIMUM"), *_in_any_order(b, *operands))
    return b.narrowed(result, 256 * SPREADS[b.dtype], b.chance(0.2))


def negate(b, x):
    if b.chance(0.3):
        return b.narrowed(b.op("NEGATE", b.widened(x), *[b.constant([0], "int32")] * 2), SPREADS[b.dtype])
    return b.op("NEGATE", x, b.zero_point(b.dtype), b.zero_point(b.dtype))


def abs_or_clz(b, x):
    wide = b.op("SUB", b.widened(x), b.widened(_other(b, x)))
    return b.narrowed(b.op("ABS", wide), SPREADS[b.dtype]) if b.chance(0.5) else b.narrowed(b.op("CLZ", wide), 20)


def shift(b, x):
    values = x if b.chance(0.4) else b.op("MUL", x, _other(b, x), b.constant([0], "int8"))
    shape, most = pick(b, x.shape, (1, 1, 1, x.shape[3]), (1,) * 4), np.iinfo(values.dtype).bits - 1
    bits = b.constant(b.rng.integers(0, pick(b, 4, most) + 1, shape), values.dtype)
    kind = pick(b, "LOGICAL_LEFT_SHIFT", "ARITHMETIC_RIGHT_SHIFT", "ARITHMETIC_RIGHT_SHIFT")
    shifted = b.op(kind, values, bits, round=b.chance(0.5))
    return shifted if shifted.dtype == b.dtype else b.op("CAST", shifted, dtype=b.dtype)


def clamp(b, x):
    low, high = (bound.tobytes().ljust(8, b"\0") for bound in np.sort(b.random(2).data // 2))
    return b.op("CLAMP", x, min_val=low, max_val=high)


def table(b, x):
    if b.dtype == "int8":
        return b.op("TABLE", x, b.random(256))
    fine = b.op("TABLE", x, b.constant(b.random(513).data // 2, "int16"))
    return b.rescale(fine, "int16", 2**-7) if b.chance(0.7) else b.narrowed(fine, 128 * SPREADS["int16"])


@only("int8")
def function_of_one_byte(b, x):
    """A table can hold even what the NPU has no kernel for."""
    wide = b.op("CAST", x, dtype="int32")
    flags = b.op(pick(b, "EQUAL", "GREATER", "GREATER_EQUAL"), wide, b.constant(np.full((1,) * 4, 3), "int32"))
    other = b.op(pick(b, "BITWISE_AND", "BITWISE_OR", "BITWISE_XOR"), x, table(b, x))
    quotient = b.op("CAST", b.op("INTDIV", wide, b.constant(np.full((1,) * 4, -3), "int32")), dtype="int8")
    return b.op("SELECT", pick(b, flags, b.op("LOGICAL_NOT", flags)), b.op("BITWISE_NOT", other), quotient)


def rescale(b, x):
    other = pick(b, "int8", "int16", "int32")
    gain = (SPREADS.get(other, 10**6)) / SPREADS[b.dtype]
    factors = gain * 2 ** b.rng.uniform(-2, 1, pick(b, None, x.shape[3]))
    return b.narrowed(b.rescale(x, other, factors), gain * SPREADS[b.dtype], b.chance(0.3))


def unsigned_rescale(b, x):
    other, factor = pick(b, "int8", "int16"), pick(b, 1, 0.37)
    offset = number(b, -128, 127) if other == "int8" else pick(b, 0, -32768)
    gain = SPREADS[other] / SPREADS[b.dtype]
    unsigned = b.rescale(x, other, factor * gain, (0, offset), output_unsigned=True)
    return b.rescale(unsigned, b.dtype, 1 / gain, (offset, 0), input_unsigned=True)


def cast(b, x):
    wide = b.op("MUL", x, _other(b, x), b.constant([0], "int8")) if b.chance(0.5) else x
    other = pick(b, *(dtype for dtype in ("int8", "int16", "int32") if dtype != wide.dtype))
    result = b.op("CAST", wide, dtype=other)
    return result if other == b.dtype else b.op("CAST", result, dtype=b.dtype)


def reduce_sum(b, x):
    axis = number(b, 0, 3)
    sums = b.op("REDUCE_SUM", b.widened(x, pick(b, 1, 1, 1, 16, 2.3)), axis=axis)
    return b.narrowed(sums, 2 * SPREADS[b.dtype] * x.shape[axis])


def reduce_max_or_min(b, x):
    return b.op(pick(b, "REDUCE_MAX", "REDUCE_MIN"), x, axis=number(b, 0, 3))


def argmax(b, x):
    b.outputs.append(b.op("ARGMAX", x, axis=number(b, 0, 3)))
    return clamp(b, x)


def resize(b, x):
    """PyTorch's half-pixel centres, or its aligned corners."""
    is_nearest = b.chance(0.5)
    factors = [pick(b, 2, 2, 4, 1, *[3] * is_nearest) for _ in "yx"]
    margins = [(factor - 1) * b.chance(0.6) for factor in factors]
    geometry = [(2 * factors[0], 2, 2 * factors[1], 2), [-margin for margin in margins], margins]
    result = b.op("RESIZE", x, *map(b.shape, geometry), mode="NEAREST" if is_nearest else "BILINEAR")
    if is_nearest:
        return result
    return b.rescale(result, b.dtype, 1 / (4 * math.prod(factors)), (0, 0), rounding_mode="SINGLE_ROUND")


def _in_any_width(move):
    """The move sometimes takes 32-bit values, which an output keeps that wide."""

    def block(b, x):
        if b.chance(0.7):
            return move(b, x)
        products = b.op("MUL", x, _other(b, x), b.constant([0], "int8"))
        moved = move(b, pick(b, products, b.widened(x, SPREADS[b.dtype])))
        b.outputs += [moved] * b.chance(0.5)
        return b.narrowed(moved, SPREADS[b.dtype] ** 2, b.chance(0.3))

    block.__name__ = move.__name__
    return block


@_in_any_width
def concat(b, x):
    parts = [x, pick(b, x, b.random(x.shape, x.dtype) if x.dtype != "int32" else x), b.op("REVERSE", x, axis=2)]
    return b.op("CONCAT", *parts[: number(b, 1, 3)], axis=number(b, 0, 3))


@_in_any_width
def pad(b, x):
    amounts = b.rng.integers(0, 3, (4, 2)) * np.array([b.chance(0.1), 1, 1, b.chance(0.3)])[:, None]
    value = b.constant([pick(b, 0, -128, 5)], x.dtype)
    padded = b.op("PAD", x, b.shape(amounts), value)
    return padded if x.dtype == "int32" else pick(b, lambda _, y: y, conv2d, max_pool2d, avg_pool2d)(b, padded)


@_in_any_width
def reverse(b, x):
    return b.op("REVERSE", x, axis=number(b, 0, 3))


@_in_any_width
def slice_or_gather(b, x):
    if b.chance(0.2):
        rows = b.reshape(x, (1, x.size // x.shape[3], x.shape[3]))
        return as_image(b, b.op("GATHER", rows, b.constant(b.rng.integers(0, rows.shape[1], (1, 6)), "int32")))
    starts = [number(b, 0, extent // 2) for extent in x.shape]
    return b.slice(x, starts, [max(1, n - start - number(b, 0, 1)) for n, start in zip(x.shape, starts, strict=True)])


@_in_any_width
def tile(b, x):
    return b.op("TILE", x, b.shape([pick(b, 1, 1, 2, 3) if axis else 1 for axis in range(4)]))


@_in_any_width
def transpose(b, x):
    return b.op("TRANSPOSE", x, perms=pick(b, (0, 2, 3, 1), (0, 3, 1, 2), tuple(b.rng.permutation(4).tolist())))


def planes(b, x):
    """A layer and then a transposition, which a U85 can do as it stores the layer's output."""
    kinds = (depthwise_conv2d, avg_pool2d, max_pool2d, transpose_conv2d, add_or_sub, mul, table, rescale, linear)
    y = transpose(b, pick(b, *[conv2d] * 4, *kinds)(b, x))
    return table(b, y) if b.chance(0.2) else y


def softmax(b, x):
    greatest = b.op("REDUCE_MAX", x, axis=3)
    gaps = b.narrowed(b.op("SUB", b.widened(x, 2048), b.widened(greatest, 2048)), 4096 * SPREADS[b.dtype])
    powers = table(b, gaps)
    inverse = table(b, b.narrowed(b.op("REDUCE_SUM", b.widened(powers), axis=3), 2 * SPREADS[b.dtype] * x.shape[3]))
    shares = b.op("MUL", b.widened(powers), b.widened(inverse), b.constant([0], "int8"))
    return b.narrowed(shares, 2 * SPREADS[b.dtype] ** 2)


def logic(b, x):
    def flags():
        operands = (b.op("CAST", each, dtype="int32") for each in (x, _other(b, x)))
        return b.op(pick(b, "EQUAL", "GREATER", "GREATER_EQUAL"), *_in_any_order(b, *operands))

    both = b.op(pick(b, "LOGICAL_AND", "LOGICAL_OR", "LOGICAL_XOR"), flags(), b.op("LOGICAL_NOT", flags()))
    if b.chance(0.4):
        both = b.op(pick(b, "REDUCE_ANY", "REDUCE_ALL"), both, axis=number(b, 0, 3))
    b.outputs += [pick(b, both, b.op("CAST", both, dtype=b.dtype))] * b.chance(0.4)
    return b.op("SELECT", both, *_in_any_order(b, x, _other(b, x)))


def bitwise(b, x):
    operands = [x, _other(b, x)]
    if b.chance(0.4):
        operands = [b.widened(each, 3000) for each in operands]
    mixed = b.op(pick(b, "BITWISE_AND", "BITWISE_OR", "BITWISE_XOR"), *_in_any_order(b, *operands))
    values = b.op("BITWISE_NOT", mixed) if b.chance(0.5) else mixed
    return values if values.dtype == b.dtype else b.op("CAST", values, dtype=b.dtype)


def unrounded_shift(b, x):
    values = b.widened(x, 3000) if b.chance(0.5) else x
    bits = b.constant(b.rng.integers(0, 8, x.shape), values.dtype)
    if b.chance(0.5):
        bits = b.op("BITWISE_AND", b.input(x.shape, values.dtype), bits)
    shifted = b.op(pick(b, "LOGICAL_RIGHT_SHIFT", "ARITHMETIC_RIGHT_SHIFT"), values, bits, round=False)
    return shifted if shifted.dtype == b.dtype else b.op("CAST", shifted, dtype=b.dtype)


def intdiv(b, x):
    odd = b.op("BITWISE_OR", b.op("CAST", _other(b, x), dtype="int32"), b.constant(np.ones((1,) * 4), "int32"))
    return b.op("CAST", b.op("INTDIV", b.widened(x, 300), odd), dtype=b.dtype)


def gather_or_scatter(b, x):
    rows = b.reshape(x, (x.shape[0], x.shape[1] * x.shape[2], x.shape[3]))
    if b.chance(0.5):
        return as_image(b, b.op("GATHER", rows, b.op("ARGMAX", rows, axis=1)))
    count = number(b, 1, min(rows.shape[1], 6))
    indices = b.constant([b.rng.permutation(rows.shape[1])[:count] for _ in range(x.shape[0])], "int32")
    return b.reshape(b.op("SCATTER", rows, indices, b.input((x.shape[0], count, x.shape[3]))), x.shape)


def as_image(b, x):
    *outer, width, depth = (1, 1, *x.shape)
    return b.reshape(x, (1, math.prod(outer), width, depth))


# How often each is drawn.
BLOCKS = {
    conv2d: 12,
    depthwise_conv2d: 5,
    add_or_sub: 5,
    **dict.fromkeys((transpose, table, clamp, mul, pad), 3),
    **dict.fromkeys((transpose_conv2d, linear, avg_pool2d, max_pool2d, resize, concat, slice_or_gather), 2),
    **dict.fromkeys((conv3d, matmul, negate, function_of_one_byte), 1),
    **dict.fromkeys((maximum_or_minimum, abs_or_clz, shift, reduce_max_or_min), 2),
    **dict.fromkeys((rescale, unsigned_rescale, cast, reduce_sum, argmax), 1),
    **dict.fromkeys((reverse, tile, softmax), 1),
}

U85_BLOCKS = dict.fromkeys((bitwise, unrounded_shift, intdiv, gather_or_scatter), 3) | {logic: 5, computed_filters: 1}


def types_of(block):
    return getattr(block, "types", ("int8", "int16"))
