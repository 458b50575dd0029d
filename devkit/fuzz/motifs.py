"""Groups of layers, as real networks have them and as the rewrites look for them."""

import numpy as np

from devkit.cases import number, only, pick
from devkit.fuzz import layers
from devkit.fuzz.layers import combine, convolution, depthwise, function, pointwise, pool
from ethos_cp.ir.graph import Op, Tensor


def _same_size(b, x):
    return pick(b, lambda b, x, keeps_size: convolution(b, x, x.shape[3], keeps_size), depthwise, pool)(b, x, True)


def residual(b, x):
    y = x
    for _ in range(number(b, 1, 3)):
        y = _same_size(b, y) if b.chance(0.8) else function(b, y)
    return combine(b, x, y)


def bottleneck(b, x):
    y = pick(b, depthwise, depthwise, pool)(b, pointwise(b, x, pick(b, 32, 40, 48, 64, 96)), b.chance(0.6))
    y = pointwise(b, y, x.shape[3])
    return b.add(x, y) if x.shape == y.shape and b.chance(0.6) else y


def inverted(b, x):
    """The map between the first two layers is by far the largest."""
    wide = pointwise(b, pointwise(b, x, 4) if x.shape[3] > 8 else x, pick(b, 32, 48, 56, 80))
    layer = pick(b, b.depthwise, b.depthwise, b.max_pool, b.average_pool)
    return pointwise(b, layer(wide, pick(b, 3, 3, 5, 7), pick(b, 1, 2), "SAME"), pick(b, 2, 4, 8))


def stem(b, x):
    """A wide window over few channels."""
    x = pointwise(b, x, number(b, 1, 3)) if x.shape[3] > 3 else x
    return b.conv(x, pick(b, 16, 24, 32), pick(b, 3, 5, 7), pick(b, 1, 2), activation="RELU6")


def heavy(b, x):
    """More weights than pixels."""
    x = b.max_pool(x, tuple(-(-side // 4) for side in x.shape[1:3]), padding="SAME")
    for _ in range(number(b, 1, 3)):
        x = b.conv(x, pick(b, 40, 64, 100, 128), pick(b, 1, 1, 3) if x.shape[3] < 65 else 1, activation="RELU")
    return x


def branches(b, x):
    first = convolution(b, x, keeps_size=True)
    others = [
        convolution(b, pick(b, x, _same_size(b, x)), keeps_size=True, quant=first.quantisation)
        for _ in range(number(b, 1, 2))
    ]
    return b.concatenate([first, *others])


def rejoin(b, x):
    """A long skip connection."""
    earlier = pick(b, *(tensor for tensor in b.maps if tensor.shape[:3] == x.shape[:3]))
    if earlier.shape == x.shape and b.chance(0.6):
        return combine(b, x, earlier)
    if earlier.quantisation != x.quantisation:
        earlier = b.unary("QUANTIZE", earlier, quant=x.quantisation)
    return b.concatenate([x, earlier], number(b, 1, 3) if earlier.shape == x.shape else 3)


def excite(b, x):
    return b.mul(x, b.unary("LOGISTIC", pointwise(b, pointwise(b, b.mean(x, keep_dims=True), 4), x.shape[3])))


def activations(b, x):
    """Tables that compete for SHRAM, with kernels between them that have none."""
    quant = x.quantisation  # equal scales make equal tables
    for _ in range(number(b, 2, 3)):
        x = pointwise(b, x, x.shape[3], quant=quant)
        x = b.unary("TANH", x) if b.chance(0.8) else function(b, x)
        x = _same_size(b, x) if b.chance(0.7) else x
    return x


def shuffle(b, x):
    half = pick(b, 4, 8, 12, 16)
    x = pointwise(b, x, 2 * half)
    kept, worked = b.op_with_outputs("SPLIT", [b.constant(3), x], [(*x.shape[:3], half)] * 2, num_splits=2)
    joined = b.concatenate([kept, pointwise(b, depthwise(b, worked, True), half, quant=x.quantisation)])
    groups = b.transpose(b.reshape(joined, (x.shape[0], -1, 2, half)), (0, 1, 3, 2))
    return pointwise(b, b.reshape(groups, x.shape))


def dead_channels(b, x):
    """Some channels are constant, some never leave their clamp, and some are never read."""
    depth = pick(b, 6, 20, 48, 64)
    filters = b.rng.normal(0, x.shape[3] ** -0.5, (depth, x.shape[3])) * (b.rng.random((depth, 1)) < 0.75)
    offsets = b.rng.normal(0, 1, depth) - 300 * (b.rng.random(depth) < 0.15)
    made = y = b.conv(x, depth, activation=pick(b, "RELU", "RELU6"), weights=filters, bias=offsets)
    for _ in range(number(b, 0, 2)):
        y = pick(b, _same_size, function, lambda b, y: depthwise(b, y, True))(b, y)
    kernel, out = pick(b, 1, 1, 3), pick(b, 4, 16)
    readers = b.rng.normal(0, 1 / kernel * depth**-0.5, (out, kernel, kernel, depth))
    y = b.conv(y, out, kernel, weights=readers * (b.rng.random(depth) < pick(b, 0.2, 0.3, 0.8)))
    return b.add(y, pointwise(b, made, out)) if b.chance(0.7) else y


def padded(b, x):
    rows, columns, channels = ((number(b, 0, 2), number(b, 0, 2)) for _ in range(3))
    if b.chance(0.5):
        return pick(b, convolution, depthwise, pool)(b, b.pad(x, [(0, 0), rows, columns, (0, 0)]))
    if b.chance(0.5):
        return convolution(b, b.pad(x, [(0, 0), pick(b, rows, (0, 0)), (0, 0), channels]))
    wide = b.pad(x, [(0, 0), (0, 0), (0, 0), pick(b, channels, (0, 16))])
    return pick(b, b.add, b.sub)(*(wide, pointwise(b, x, wide.shape[3]))[:: pick(b, 1, -1)])


def padded_sequence(b, x):
    """As a converter writes a 1-D convolution: the PAD comes before the RESHAPE that makes an image."""
    sequence = b.reshape(x, (1, -1, x.shape[3])) if x.size < 3000 else b.mean(x, (2,))
    longer = b.pad(sequence, [(0, 0), (number(b, 1, 4), number(b, 0, 2)), (0, 0)])
    image = b.reshape(longer, (longer.shape[0], 1, *longer.shape[1:]))
    return b.conv(image, pick(b, 4, 16), (1, 2), padding="VALID")


def channels_first(b, x):
    """What a converter from PyTorch leaves behind."""
    y = b.transpose(x, (0, 3, 1, 2))
    for _ in range(pick(b, 0, 0, 1, 2)):
        y = pick(b, function, layers.with_operand, lambda b, y: b.pad(y, [(0, 0), (0, 1), (1, 1), (2, 0)]))(b, y)
    if b.chance(0.3):
        b.outputs.append(b.mean(y, pick(b, (2, 3), (1,)), b.chance(0.5)))
    elif b.chance(0.3):
        b.outputs.append(b.fully_connected(b.reshape(y, (y.shape[0], -1)), 3))
    return b.transpose(y, pick(b, (0, 2, 3, 1), (0, 2, 3, 1), (0, 3, 2, 1)))


def known_values(b, x):
    """Operators that can be worked out at compile time."""
    if b.chance(0.35):
        return b.op("RESHAPE", [x, b.op("SHAPE", [x], (4,), "int32", out_type="INT32")])
    if b.dtype == "int8" and b.chance(0.65):
        return b.add(x, b.op("ZEROS_LIKE", [b.unary("QUANTIZE", x, quant=(x.quantisation.scale, 0))]))
    return b.add(x, b.transpose(b.random((x.shape[3], x.shape[2])), (1, 0)))


@only("int8")
def streaming(b, x):
    """Keeps its last rows in a resource variable, for the next inference."""
    handle = Tensor(f"handle_{len(b.ops)}", (), "resource")
    find = Op("VAR_HANDLE", (), (handle,), {"container": "", "shared_name": handle.name})
    shape = (x.shape[0], min(x.shape[1], 2), *x.shape[2:])
    start = pick(b, b.random(shape, quant=x.quantisation), b.quantised(np.zeros(shape), quant=x.quantisation))
    past = Tensor(f"past_{len(b.ops)}", shape, x.dtype, x.quantisation)
    b.samples[past] = b.samples[start]
    b.initialisers += [find, Op("ASSIGN_VARIABLE", (handle, start), ())]
    b.ops += [find, Op("READ_VARIABLE", (handle,), (past,))]
    joined = b.concatenate([past, x], 1)
    latest = b.op("SLICE", [joined, b.constant((0, x.shape[1], 0, 0)), b.constant(shape)], shape)
    b.ops.append(Op("ASSIGN_VARIABLE", (handle, latest), ()))
    return convolution(b, joined)


def classifier(b, x):
    x = pick(b, b.mean, lambda x: b.average_pool(x, x.shape[1:3]), lambda x: x)(x)
    logits = b.fully_connected(x, pick(b, 2, 10, 70) if x.size < 2000 else 4)
    if b.chance(0.5):
        b.outputs.append(b.softmax(logits))
    return logits


@only("int8", "uint8")
def best_channel(b, x):
    b.outputs.append(b.op("ARG_MAX", [x, b.constant(3)], x.shape[:3], "int32", output_type="INT32"))
    return x


def widened(b, x):
    wide = b.op("CAST", [x], dtype="int32")
    b.outputs.append(b.op("ADD", [wide, b.constant(np.arange(x.shape[3]) * 1000)]) if b.chance(0.5) else wide)
    return x


def feedback(b, x):
    """A variable tensor that one operator reads, and a later one writes."""
    state = b.variable(x.shape, x.dtype, x.quantisation)
    total = b.add(x, state)
    b.ops.append(Op("RELU", (total,), (state,)))
    return total


@only("int8", "int16")
def attention_block(b, x):
    """Each pixel is a token."""
    x = b.max_pool(x, (-(-x.shape[1] // 4), -(-x.shape[2] // 5)), padding="SAME")
    tokens, heads, depth = b.reshape(x, (-1, x.shape[3])), pick(b, 1, 1, 2, 3), pick(b, 4, 9, 16)
    count = tokens.shape[0]

    def projected():
        return b.transpose(b.reshape(b.fully_connected(tokens, heads * depth), (count, heads, depth)), (1, 0, 2))

    mixed = b.matmul(b.softmax(b.matmul(projected(), projected(), adj_y=True)), projected())
    joined = b.reshape(b.transpose(mixed, (1, 0, 2)), (count, -1))
    return b.reshape(b.add(tokens, b.fully_connected(joined, x.shape[3])), x.shape)


@only("int8", "int16")
def unrolled_cell(b, x):
    x = b.max_pool(x, (-(-x.shape[1] // 6), -(-x.shape[2] // 2)), padding="SAME")
    return _unrolled(b, b.reshape(x, (x.shape[0] * x.shape[1], -1)))


@only("int8", "int16")
def long_cell(b, x):
    steps = number(b, 16, 48)
    return _unrolled(b, b.reshape(b.fully_connected(b.mean(x, (0, 1, 2), keep_dims=True), 4 * steps), (steps, 4)))


def _unrolled(b, rows):
    """Each row is a time step. As converters do, it may list every step's input product first."""
    units = pick(b, 8, 20, 48)
    steps = b.op_with_outputs(
        "SPLIT", [b.constant(0), rows], [(1, rows.shape[1])] * rows.shape[0], num_splits=rows.shape[0]
    )
    weights = [b.rng.normal(0, depth**-0.5, (units, depth)) for depth in (rows.shape[1], units)]
    products = (b.fully_connected(step, units, weights=weights[0], bias=False) for step in steps)
    hidden = None
    for product in list(products) if b.chance(0.5) else products:
        total = b.add(product, b.fully_connected(hidden, units, weights=weights[1], bias=False)) if hidden else product
        hidden = b.mul(b.unary("LOGISTIC", total), b.unary("TANH", total))
    return b.reshape(hidden, (1, 1, 1, units))


def cropped(b, x):
    """As a view, the part would keep the whole alive."""
    x = pointwise(b, x, pick(b, 16, 32))
    shape = (x.shape[0], -(-x.shape[1] // 3), -(-x.shape[2] // 2), x.shape[3])
    part = b.op("SLICE", [x, b.constant((0, x.shape[1] // 3, 0, 0)), b.constant(shape)], shape)
    return pick(b, lambda b, x: b.mean(x, keep_dims=True), convolution)(b, part)


def part_of_large_map(b):
    """A first map. The whole may have a side that is too long for the NPU's registers."""
    whole = pick(b, (1, 96, 128, 16), (1, 240, 320, 3), (2, 60, 50, 40), (1, 1, 70_000, 2), (1, 66_000, 1, 1))
    x = b.input(whole)
    x = pick(b, function, lambda b, x: pointwise(b, x, 4))(b, x) if b.chance(0.4) else x
    steps = [pick(b, 1, 1, 1, 2, 5) if side > 4 else 1 for side in x.shape]
    shape = [number(b, 1, min(24, -(-side // step))) for side, step in zip(x.shape, steps, strict=True)]
    spans = [(count - 1) * step + 1 for count, step in zip(shape, steps, strict=True)]
    starts = [pick(b, side - span, number(b, 0, side - span)) for side, span in zip(x.shape, spans, strict=True)]
    if max(steps) == 1:
        return b.op("SLICE", [x, b.constant(starts), b.constant(shape)], shape)
    return b.op("STRIDED_SLICE", [x, *map(b.constant, (starts, np.add(starts, spans), steps))], shape)


@only("int8", "uint8")
def flattened(b, x):
    """A wide map before a fully connected layer."""
    x = pointwise(b, b.max_pool(x, (1, -(-x.shape[2] // 8)), padding="SAME"), 8 if x.shape[3] > 4 else 16)
    return b.reshape(b.fully_connected(x, 4), (x.shape[0], 1, 1, 4))


@only("int8")
def sloped(b, x):
    """A PReLU whose slopes lie on both sides of 1."""
    x = pointwise(b, x, 8)
    return b.binary("PRELU", x, b.random((8,), -1, 1.5))


@only("int8")
def packed_weights(b, x):
    return b.with_int4_weights(pick(b, convolution, depthwise)(b, x))
