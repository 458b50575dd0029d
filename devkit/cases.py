"""Seeded random models. Each function adds one case to a builder, drawing from the builder's own generator."""

import math
from functools import partial

import numpy as np

from devkit.builder import Builder

TYPES = ("int8", "uint8", "int16")
ACTIVATIONS = ("NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1")


def build(case, seed):
    types = getattr(case, "types", TYPES)
    b = Builder(types[seed % len(types)], seed)
    outputs = case(b)
    return b.build(*(outputs if isinstance(outputs, tuple) else (outputs,)))


def only(*types):
    """For operators that the reference kernels have in these types alone."""

    def mark(case):
        case.types = types
        return case

    return mark


def pick(b, *choices):
    return choices[b.rng.integers(len(choices))]


def number(b, low, high):
    return int(b.rng.integers(low, high + 1))


def any_shape(b, low_rank=1, high_rank=4):
    return tuple(pick(b, 1, 2, 3, 4, 5, 8, 12, 17) for _ in range(number(b, low_rank, high_rank)))


def _window(b, depth, dilations=(1, 1, 1, 2, 3, 4, 6)):
    kernel = tuple(pick(b, 1, 1, 2, 3, 3, 4, 5, 6, 9) for _ in "yx")
    stride = tuple(pick(b, 1, 1, 1, 2, 2, 3, 4, 5, 6) for _ in "yx")
    dilation = tuple(pick(b, *dilations) if taps % 2 else min(pick(b, *dilations), 2) for taps in kernel)
    padding = pick(b, "SAME", "VALID")
    spans = [(taps - 1) * gap + 1 if padding == "VALID" else 1 for taps, gap in zip(kernel, dilation, strict=True)]
    x = b.input((pick(b, 1, 1, 1, 2), *(span + pick(b, 0, 1, 4, 7, 15) for span in spans), depth))
    window = {"kernel": kernel, "stride": stride, "padding": padding, "activation": pick(b, *ACTIVATIONS)}
    return x, window, dilation


def one_dimensional(b):
    """Along rows or along columns."""
    order = pick(b, 1, -1)
    taps, stride, dilation = pick(b, 2, 3, 4, 6, 9, 12), pick(b, 1, 1, 2, 4, 6, 7), pick(b, 1, 3, 4, 8, 16)
    x = b.input((1, *(1, taps * dilation + number(b, 0, 40))[::order], pick(b, 2, 9)))
    window = {"kernel": (1, taps)[::order], "stride": (1, stride)[::order], "padding": pick(b, "SAME", "VALID")}
    if pick(b, True, False):
        return pick(b, b.max_pool, b.average_pool)(x, **window)
    return pick(b, partial(b.conv, channels=5), b.depthwise)(x, dilation=(1, dilation)[::order], **window)


def _layer(b):
    return {
        "per_channel": pick(b, True, False),
        "bias": pick(b, True, True, b.dtype == "uint8"),
        "bias_dtype": pick(b, "int64", "int32") if b.dtype == "int16" else None,
    }


def convolution(b):
    x, window, dilation = _window(b, pick(b, 1, 3, 8, 17))
    return b.conv(x, pick(b, 1, 5, 16, 19), dilation=dilation, **window, **_layer(b))


@only("int8", "int16")
def grouped_convolution(b):
    groups = pick(b, 2, 3, 10)
    x, window, dilation = _window(b, groups * pick(b, 1, 2, 9), (1, 2))
    return b.conv(x, groups * pick(b, 1, 3, 8), dilation=dilation, groups=groups, **window, **_layer(b))


def depthwise(b):
    x, window, dilation = _window(b, pick(b, 1, 3, 8, 17))
    multiplier, per_channel = pick(b, 1, 1, 2, 5), pick(b, True, False)
    return b.depthwise(x, dilation=dilation, multiplier=multiplier, per_channel=per_channel, **window)


def pool(b):
    x, window, _ = _window(b, pick(b, 1, 3, 17), (1,))
    return pick(b, b.max_pool, b.average_pool)(x, **window)


def fully_connected(b):
    x, keep = b.input(any_shape(b, 2)), pick(b, True, False)
    return b.fully_connected(x, pick(b, 1, 7, 40), pick(b, *ACTIVATIONS), keep_num_dims=keep, **_layer(b))


@only("int8", "uint8")
def computed_weights(b):
    rows, units, depth = (pick(b, 1, 2, 5, 18) for _ in range(3))
    x, weights = b.input((rows, depth)), b.input((units, depth), quant=(0.02, 0 if b.dtype == "int8" else 120))
    bias = pick(b, None, b.bias(b.rng.normal(0, 3, units), x, weights))
    samples = b.samples[x] @ b.samples[weights].swapaxes(1, 2)
    return b.computed("FULLY_CONNECTED", [x, weights, bias], samples, fused_activation_function=pick(b, *ACTIVATIONS))


@only("int8", "int16")
def batch_matmul(b):
    rows, units, depth = (pick(b, 1, 2, 5, 18) for _ in range(3))
    batches = pick(b, ((), ()), ((3,), (3,)), ((2, 3), ()), ((1,), (2,)), ((2, 1), (1, 3)))
    adj_x, adj_y = pick(b, True, False), pick(b, True, False)
    x = b.input((*batches[0], *((depth, rows) if adj_x else (rows, depth))))
    y = pick(b, b.input, b.random)((*batches[1], *((units, depth) if adj_y else (depth, units))))
    pairs = zip(b.samples[x], b.samples[y], strict=True)
    samples = np.stack([(left.mT if adj_x else left) @ (right.mT if adj_y else right) for left, right in pairs])
    return b.computed("BATCH_MATMUL", [x, y], samples, adj_x=adj_x, adj_y=adj_y)


def transposed(b, x, channels, kernel, stride, padding, short=(0, 0), activation="NONE", has_bias=True):
    """`short` takes rows and columns off the output, which a stride above 1 leaves open."""
    sides = [
        size * step + (max(taps - step, 0) if padding == "VALID" else -less)
        for size, taps, step, less in zip(x.shape[1:3], kernel, stride, short, strict=True)
    ]
    shape = (x.shape[0], *sides, channels)
    fan_in = x.shape[3] * max(math.prod(kernel) / math.prod(stride), 1)
    weights = b.weights(b.rng.normal(0, fan_in**-0.5, (channels, *kernel, x.shape[3])), x.dtype, 0)
    bias = [b.bias(b.rng.normal(0, 0.5, channels), x, weights)] * has_bias
    options = {"padding": padding, "stride_h": stride[0], "stride_w": stride[1]}
    inputs = [b.constant(shape), weights, x, *bias]
    samples = b.rng.normal(0, 1.8, (6, *shape))
    return b.computed("TRANSPOSE_CONV", inputs, samples, fused_activation_function=activation, **options)


def transpose_conv(b):
    x = b.input((pick(b, 1, 1, 2), number(b, 1, 6), number(b, 1, 6), pick(b, 1, 3, 17)))
    kernel, stride = (number(b, 1, 5), number(b, 1, 5)), (number(b, 1, 4), number(b, 1, 4))
    short = tuple(pick(b, 0, 0, step - 1) for step in stride)
    choices = pick(b, "SAME", "VALID"), short, pick(b, *ACTIVATIONS), pick(b, True, False)
    return transposed(b, x, pick(b, 1, 3, 16), kernel, stride, *choices)


def _like(b, kind, inputs, array, **options):
    return b.op(kind, inputs, array.shape, **options)


def _empty(x):
    return np.empty(x.shape, bool)


def reshape(b, x):
    cut = number(b, 0, len(x.shape))
    shapes = (x.size,), x.shape[::-1], (math.prod(x.shape[:cut]), math.prod(x.shape[cut:])), (1, *x.shape)[-4:]
    return b.reshape(x, pick(b, *(shape for shape in shapes if math.prod(shape) == x.size)))


def squeeze(b, x):
    if 1 in x.shape and x.size > 1:
        return _like(b, "SQUEEZE", [x], _empty(x).squeeze(), squeeze_dims=())
    axis = number(b, 0, len(x.shape))
    return _like(b, "EXPAND_DIMS", [x, b.constant(axis)], np.expand_dims(_empty(x), axis)) if len(x.shape) < 4 else x


def transpose(b, x):
    return b.transpose(x, b.rng.permutation(len(x.shape)).tolist())


def reverse(b, x):
    return b.op("REVERSE_V2", [x, b.constant([pick(b, -1, number(b, 0, len(x.shape) - 1)) % len(x.shape)])])


def tile(b, x):
    multiples = [pick(b, 1, 1, 2, 3) for _ in x.shape]
    multiples[number(b, 0, len(x.shape) - 1)] = pick(b, 1, 2, 9, 23) if x.size < 300 else 1
    return _like(b, "TILE", [x, b.constant(multiples)], np.tile(_empty(x), multiples))


def broadcast(b, x):
    shape = [pick(b, 1, 3, 20) if size == 1 else size for size in x.shape]
    return b.op("BROADCAST_TO", [x, b.constant(shape)], shape)


def plain_slice(b, x):
    begin = [pick(b, 0, number(b, 0, size - 1)) for size in x.shape]
    sizes = [pick(b, -1, number(b, 1, size - first)) for size, first in zip(x.shape, begin, strict=True)]
    shape = [size - first if count < 0 else count for size, first, count in zip(x.shape, begin, sizes, strict=True)]
    return b.op("SLICE", [x, b.constant(begin), b.constant(sizes)], shape)


def strided_slice(b, x):
    masks, bounds, index = {"begin_mask": 0, "end_mask": 0, "shrink_axis_mask": 0}, [], []
    for axis, size in enumerate(x.shape):
        step = pick(b, 1, 1, 1, 2, 3, -1, -2)
        first, last = sorted((number(b, 0, size - 1), number(b, 0, size - 1)), reverse=step < 0)
        begin, end = first - pick(b, 0, size), last + 1 if step > 0 else last - 1 - size
        if axis and pick(b, 0, 0, 0, 1):
            masks["shrink_axis_mask"] |= 1 << axis
            bounds.append((begin, begin + 1, 1))
            index.append(begin)
            continue
        open_begin, open_end = pick(b, 0, 1), pick(b, 0, 1)
        masks["begin_mask"] |= open_begin << axis
        masks["end_mask"] |= open_end << axis
        bounds.append((begin, end, step))
        index.append(slice(None if open_begin else begin, None if open_end else end, step))
    return _like(b, "STRIDED_SLICE", [x, *map(b.constant, zip(*bounds, strict=True))], _empty(x)[*index], **masks)


def _parts(b, x):
    axis = number(b, 0, len(x.shape) - 1)
    size, cut = x.shape[axis], number(b, 1, x.shape[axis])
    if len(x.shape) > 1 and size < 6 and pick(b, True, False):
        return b.op_with_outputs("UNPACK", [x], [x.shape[:axis] + x.shape[axis + 1 :]] * size, num=size, axis=axis)
    if size % cut == 0 and size // cut < 9:
        shapes = [part.shape for part in np.split(_empty(x), size // cut, axis)]
        return b.op_with_outputs("SPLIT", [b.constant(axis), x], shapes, num_splits=len(shapes))
    shapes = [part.shape for part in np.split(_empty(x), [cut], axis)]
    return b.op_with_outputs("SPLIT_V", [x, b.constant([cut, size - cut]), b.constant(axis)], shapes, num_splits=2)


def split(b, x):
    return pick(b, *_parts(b, x))


def _peers(b, x):
    others = b.input(x.shape, quant=x.quantisation), b.random(x.shape, quant=x.quantisation), x
    return [x, *(pick(b, *others) for _ in range(number(b, 1, 2)))][:: pick(b, 1, -1)]


def concatenate(b, x):
    return b.concatenate(_peers(b, x), number(b, -len(x.shape), len(x.shape) - 1))


def pack(b, x):
    if len(x.shape) > 3:
        return x
    parts, axis = _peers(b, x), number(b, 0, len(x.shape))
    return _like(b, "PACK", parts, np.stack([_empty(x)] * len(parts), axis), values_count=len(parts), axis=axis)


def gather(b, x):
    axis = number(b, 0, len(x.shape) - 1)
    size = x.shape[axis]
    indices = pick(b, b.rng.integers(size, size=number(b, 1, 14)), np.arange(size)[:: pick(b, 2, -1)])
    return _like(b, "GATHER", [x, b.constant(indices)], _empty(x).take(indices, axis), axis=axis)


def gather_nd(b, x):
    axes = x.shape[: number(b, 1, len(x.shape))]
    indices = b.rng.integers(axes, size=(number(b, 1, 9), len(axes)))
    return _like(b, "GATHER_ND", [x, b.constant(indices)], _empty(x)[tuple(indices.T)])


def pad(b, x):
    margins = [(pick(b, 0, 0, 1, 3), pick(b, 0, 0, 2, 8)) for _ in x.shape]
    if pick(b, True, False):
        return b.pad(x, margins)
    fill = b.constant([number(b, 0, 100)], x.dtype, x.quantisation)
    return _like(b, "PADV2", [x, b.constant(margins), fill], np.pad(_empty(x), margins))


def mirror_pad(b, x):
    mode = pick(b, "REFLECT", "SYMMETRIC")
    most = [min(size - (mode == "REFLECT"), 3) for size in x.shape]
    margins = [(number(b, 0, limit), number(b, 0, limit)) if pick(b, 0, 1) else (0, 0) for limit in most]
    return _like(b, "MIRROR_PAD", [x, b.constant(margins)], np.pad(_empty(x), margins), mode=mode)


MOVES = (
    *(reshape, squeeze, transpose, reverse, tile, broadcast, plain_slice, strided_slice),
    *(split, concatenate, pack, gather, gather_nd, pad, mirror_pad),
)


def _alone(move):
    def case(b):
        x = b.input(any_shape(b))
        result = move(b, x)
        return reshape(b, x) if result is x else result

    case.__name__ = move.__name__
    return case


def all_parts(b):
    return _parts(b, b.input(any_shape(b)))


@only("int8", "uint8")
def space_and_depth(b):
    side, (batch, height, width, depth) = number(b, 1, 4), (pick(b, 1, 2), *any_shape(b, 3, 3))
    spatial, deep = (batch, height * side, width * side, depth), (batch, height, width, depth * side * side)
    kind, source, result = pick(b, ("SPACE_TO_DEPTH", spatial, deep), ("DEPTH_TO_SPACE", deep, spatial))
    return b.op(kind, [b.input(source)], result, block_size=side)


def atrous(b, x, block, layer):
    """How TensorFlow writes a dilated 3x3 layer."""
    (batch, *sides, depth), block_shape = x.shape, b.constant(block)
    crops = [(0, -size % step) for size, step in zip(sides, block, strict=True)]
    margins = [(step, step + extra) for step, (_, extra) in zip(block, crops, strict=True)]
    small = [-(-size // step) + 2 for size, step in zip(sides, block, strict=True)]
    x = b.op("SPACE_TO_BATCH_ND", [x, block_shape, b.constant(margins)], (batch * math.prod(block), *small, depth))
    x = layer(x)
    return b.op("BATCH_TO_SPACE_ND", [x, block_shape, b.constant(crops)], (batch, *sides, x.shape[3]))


@only("int8", "uint8")
def space_and_batch(b):
    x = b.input((pick(b, 1, 2), *any_shape(b, 3, 3)))
    block = number(b, 1, 3), number(b, 1, 3)
    layers = lambda x: b.conv(x, 5, 3, padding="VALID"), lambda x: b.depthwise(x, padding="VALID")
    return atrous(b, x, block, pick(b, *layers, lambda x: b.max_pool(x, 3, 1)))


def padded_window(b):
    x = b.input((pick(b, 1, 2), number(b, 3, 9), number(b, 3, 9), 5), quant=(0.03, 0) if b.dtype == "int16" else None)
    x = b.pad(x, [(0, 0), *((number(b, 0, 3), number(b, 0, 3)) for _ in "yx"), (0, 0)])
    window = {"kernel": number(b, 1, 3), "stride": number(b, 1, 4), "padding": pick(b, "VALID", "SAME")}
    return pick(b, lambda x, **window: b.conv(x, 4, **window), b.depthwise, b.max_pool, b.average_pool)(x, **window)


def _compute(b, x):
    """Any operator that is not a move."""
    choices = [lambda: b.unary("RELU", x, quant=x.quantisation), lambda: b.add(x, x)]
    if x.dtype == "int8":
        choices += [lambda: b.unary(pick(b, "TANH", "LOGISTIC", "QUANTIZE"), x)] * 2
    if len(x.shape) == 4:
        choices += [lambda: b.conv(x, pick(b, 3, 16), pick(b, 1, 3)), lambda: b.max_pool(x, 2, 1, "SAME")] * 2
    if len(x.shape) > 1:
        choices.append(lambda: b.fully_connected(x, 6, keep_num_dims=True))
    return pick(b, *choices)()


@only("int8", "int8", "int16")
def tangle(b):
    """Moves and arithmetic at random, so that buffers merge and kernels fuse in every combination."""
    tensors = [_compute(b, b.input(any_shape(b, 2)))]
    for _ in range(number(b, 2, 8)):
        x = pick(b, tensors[-1], tensors[-1], pick(b, *tensors))
        if x.size > 4000:
            tensors.append(plain_slice(b, x))
        else:
            tensors.append(pick(b, _compute, pick(b, *MOVES), pick(b, *MOVES))(b, x))
    return tuple(dict.fromkeys((tensors[-1], pick(b, *tensors))))


CASES = (
    *(convolution, grouped_convolution, depthwise, pool, fully_connected, computed_weights, batch_matmul),
    *(one_dimensional, transpose_conv, padded_window, all_parts, space_and_depth, space_and_batch, tangle),
    *map(_alone, MOVES),
)


def layers_with_functions(dtype: str) -> bytes:
    """Each kind of layer before each kind of function, and each change of type. Chance misses some of these pairs."""
    b = Builder(dtype)
    x = b.input((1, 8, 8, 8))
    layers = (
        lambda: b.conv(x, 8),
        lambda: b.depthwise(x),
        lambda: b.max_pool(x, 2),
        lambda: b.average_pool(x, 2),
        lambda: b.add(x, x),
        lambda: b.mean(x),
        lambda: b.reduce("SUM", x, (3,)),
    )
    outputs = [b.unary(function, layer()) for layer in layers for function in ("TANH", "LOGISTIC")]
    outputs += [b.unary("QUANTIZE", x, dtype=other, quant=(0.01, 0)) for other in TYPES]
    return b.build(*outputs, b.leaky_relu(x, quant=x.quantisation))
