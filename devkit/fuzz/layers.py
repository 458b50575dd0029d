"""Single layers with random settings. Each takes a feature map of rank 4 and gives another of the same type."""

import math
from dataclasses import replace

import numpy as np

from devkit.builder import FIXED_QUANTISATION, SAMPLE_COUNT, Builder, calibrate
from devkit.cases import ACTIVATIONS, MOVES, atrous, number, only, pad, pick, split, squeeze, transposed

MOST_ELEMENTS = 16_000  # of a map that the next block reads
DEPTHS = (1, 2, 3, 4, 7, 8, 8, 12, 16, 16, 17, 24, 32, 32, 33, 48)
# The functions that have a reference kernel, and are defined for every input.
FUNCTIONS = {
    "int8": "ABS ELU EXP GELU HARD_SWISH LOG LOGISTIC NEG QUANTIZE RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 TANH",
    "uint8": "GELU HARD_SWISH LOGISTIC QUANTIZE RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 TANH",
    "int16": "ABS EXP GELU LOGISTIC NEG QUANTIZE RELU RELU6 TANH",
}


class Grower(Builder):
    """Gives a share of its tensors awkward scales. It remembers the maps so far, for later layers to join."""

    def __init__(self, dtype, seed, awkward_share):
        super().__init__(dtype, seed)
        self.awkward_share = awkward_share
        self.maps, self.outputs, self.initialisers = [], [], []
        self.subgraphs = []  # all of the model's later ones
        self.more_blocks = {}  # that its NPU alone can run

    def child(self):
        """For another subgraph of the same model."""
        child = Grower(self.dtype, self.rng.integers(1 << 62), self.awkward_share)
        child.subgraphs, child.more_blocks = self.subgraphs, self.more_blocks
        return child

    def twin(self, tensor):
        """A new tensor like this one, for an operator that the caller adds."""
        return self._remember(replace(tensor, name=self._name("twin"), data=None), self.samples[tensor])

    def chance(self, share):
        return self.rng.random() < share

    def computed(self, kind, inputs, samples, dtype=None, quant=None, **options):
        source = next((tensor for tensor in inputs if tensor and tensor.data is None and tensor.quantisation), None)
        if source and not (quant or dtype or kind in FIXED_QUANTISATION) and self.chance(self.awkward_share):
            quant = self._awkward(samples, source)
        return super().computed(kind, inputs, samples, dtype, quant, **options)

    def _awkward(self, samples, source):
        dtype = source.dtype
        fitting, limits = calibrate(samples, dtype), np.iinfo(dtype)
        scale = fitting.scale * 2 ** self.rng.uniform(-2, 2)
        given = source.quantisation.scale
        on_halves = given * 8 / max(1, round(8 * given / scale))  # a simple ratio, which tries the rounding
        scale = pick(self, scale, on_halves, 2.0 ** round(math.log2(scale)), given)
        zero_points = fitting.zero_point, limits.min, limits.max, number(self, limits.min, limits.max)
        return scale, 0 if dtype == "int16" else pick(self, fitting.zero_point, *zero_points)


def window(b, x, dilates=True, keeps_size=False):
    """Rows are seldom strided, so that maps stay tall."""
    kernel = pick(b, (1, 1), (3, 3), (3, 3), (2, 2), (5, 5), (number(b, 1, 9), number(b, 1, 4)), (1, number(b, 2, 10)))
    stride = pick(b, *[(1, 1)] * 5, (2, 2), (1, 2), (number(b, 1, 4), number(b, 1, 5)))
    dilation = pick(b, *[(1, 1)] * 6, (2, 2), (number(b, 1, 4), number(b, 1, 4))) if dilates else (1, 1)
    if x.shape[1] == 1 and b.chance(0.9):
        kernel, stride, dilation = ((1, max(pair)) for pair in (kernel, stride, dilation))
    fits = all((taps - 1) * gap < side for taps, gap, side in zip(kernel, dilation, x.shape[1:3], strict=True))
    return {
        "kernel": kernel,
        "stride": 1 if keeps_size else stride,
        "padding": "VALID" if fits and not keeps_size and b.chance(0.3) else "SAME",
        "activation": pick(b, *ACTIVATIONS),
    } | ({"dilation": dilation} if dilates else {})


def convolution(b, x, depth=None, keeps_size=False, **output):
    layer = {"per_channel": b.chance(0.8), "bias": b.dtype == "uint8" or b.chance(0.9)}
    if b.dtype == "int16":
        layer["bias_dtype"] = pick(b, "int64", "int64", "int32")
    return b.conv(x, depth or pick(b, *DEPTHS), **window(b, x, keeps_size=keeps_size), **layer, **output)


def pointwise(b, x, depth=None, **output):
    return b.conv(x, depth or pick(b, *DEPTHS), activation=pick(b, *ACTIVATIONS), **output)


@only("int8", "int16")
def grouped(b, x):
    groups = pick(b, *(count for count in (1, 2, 3, 4, 8) if x.shape[3] % count == 0))
    return b.conv(x, groups * pick(b, 1, 4, 8), groups=groups, **window(b, x))


def depthwise(b, x, keeps_size=False):
    multiplier = pick(b, 1, 1, 2, 5) if x.shape[3] < 9 and not keeps_size else 1
    return b.depthwise(x, multiplier=multiplier, per_channel=b.chance(0.8), **window(b, x, keeps_size=keeps_size))


def pool(b, x, keeps_size=False):
    return pick(b, b.max_pool, b.average_pool)(x, **window(b, x, False, keeps_size))


def dense(b, x):
    return b.fully_connected(x, pick(b, *DEPTHS), pick(b, *ACTIVATIONS), keep_num_dims=True)


@only("int8", "int16")
def computed_weights(b, x):
    """The weights or the bias are an input, or an operator works them out."""
    layer = pick(b, dense, dense, pointwise, convolution, depthwise)
    result, op = layer(b, x), b.ops.pop()
    position = 2 if op.inputs[2] and b.chance(0.2) else 1
    given = b.twin(op.inputs[position])
    b.inputs.append(given)
    if position == 1 and len(given.quantisation.scales) == 1 and b.chance(0.5):
        given = b.op("RELU", [given])
    b.ops.append(replace(op, inputs=(*op.inputs[:position], given, *op.inputs[position + 1 :])))
    return result


def transpose_conv(b, x):
    stride = pick(b, (2, 2), (2, 2), (1, 1), (number(b, 1, 3), number(b, 1, 3)))
    kernel = number(b, 1, 5), number(b, 1, 4)
    return transposed(b, x, pick(b, 1, 3, 8, 16), kernel, stride, pick(b, "SAME", "VALID"))


def function(b, x):
    if b.chance(0.15):
        return b.leaky_relu(x, pick(b, 0.1, 0.3, 0.125, -0.5, -0.3, 1.5))
    kind = pick(b, *FUNCTIONS[b.dtype].split())
    return b.unary(kind, x, quant=x.quantisation if kind in ("NEG", "RELU6") else None)


def functions(b, x):
    for _ in range(number(b, 1, 3)):
        x = function(b, x)
    return x


@only("int8")
def many_functions(b, x):
    """Some exist in no other type, and would be rare without this."""
    for kind in b.rng.permutation(FUNCTIONS["int8"].split())[:6].tolist():
        x = b.unary(kind, x, quant=x.quantisation if kind in ("NEG", "RELU6") else None)
    return x


@only("int8", "int16")
def inverse_root(b, x):
    """The reference refuses a negative input."""
    return b.unary("RSQRT", b.unary("LOGISTIC", x))


def combine(b, x, other):
    kind = pick(b, "ADD", "ADD", "ADD", "SUB", "MUL", "MUL", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE")
    operands = (x, other)[:: pick(b, 1, -1)]
    if kind in ("ADD", "SUB", "MUL"):
        return getattr(b, kind.lower())(*operands, pick(b, *ACTIVATIONS))
    return b.add(*operands) if (kind, b.dtype) == ("SQUARED_DIFFERENCE", "uint8") else b.binary(kind, *operands)


def with_operand(b, x):
    """A constant or another input, which may broadcast."""
    shape = pick(b, x.shape, x.shape[3:], (), tuple(pick(b, 1, side) for side in x.shape))
    return combine(b, x, b.input(shape) if shape and b.chance(0.4) else b.random(shape))


def prelu(b, x):
    slopes = b.random((1, 1, x.shape[3]), pick(b, -1, 0.1), pick(b, 0.9, 2), "uint8" if b.dtype == "uint8" else "int8")
    return b.binary("PRELU", x, slopes)


def softmax(b, x):
    return b.softmax(x, pick(b, 1.0, 0.4)) if x.shape[3] > 1 else function(b, x)


def reduction(b, x):
    kinds = "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"
    return combine(b, x, b.reduce(pick(b, *kinds), x, pick(b, (1, 2), (1,), (2,), (3,), (1, 2, 3)), keep_dims=True))


def resize(b, x):
    mode = pick(b, {}, {"align_corners": True}, {"half_pixel_centers": True})
    factors = pick(b, (2, 2), (2, 2), (4, 4), (2, 1), (1, 2), (3, 2), (0.5, 0.5))
    corner = "align_corners" in mode
    size = tuple(math.ceil((side - corner) * by) + corner for side, by in zip(x.shape[1:3], factors, strict=True))
    return b.resize(pick(b, "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), x, size, **mode)


def as_map(b, x):
    if len(x.shape) == 4 and x.shape[0] <= 2:
        return x
    return b.reshape(x, (1, math.prod(x.shape[:-2]), *(1, 1, *x.shape)[-2:]))


def move(b, x):
    if b.chance(0.4):
        rows, depth = x.size // x.shape[3], x.shape[3]
        x = b.reshape(x, pick(b, (-1, *x.shape[2:]), (rows, depth), (rows, 1, depth), (-1, x.shape[0], depth)))
    for _ in range(number(b, 1, 3)):
        x = pick(b, *MOVES, split, split, pad, squeeze)(b, x) if x.size < MOST_ELEMENTS else x
    return as_map(b, x)


def unstacked(b, x):
    """Works on each of a few columns or channels apart."""
    axis = pick(b, 2, 3)
    if x.shape[axis] > 4:
        x, axis = pointwise(b, x, 3), 3
    count, shape = x.shape[axis], x.shape[:axis] + x.shape[axis + 1 :]
    parts = list(b.op_with_outputs("UNPACK", [x], [shape] * count, num=count, axis=axis))
    parts[0] = b.add(parts[0], parts[-1], quant=x.quantisation)
    if b.chance(0.6):
        slab = (*shape[:axis], 1, *shape[axis:])
        return b.concatenate([b.op("EXPAND_DIMS", [part, b.constant(axis)], slab) for part in parts], axis)
    return b.op("PACK", parts[::-1], x.shape, values_count=count, axis=axis)


@only("int8", "uint8")
def space_and_depth(b, x):
    batch, height, width, depth = x.shape
    if height % 2 == width % 2 == 0:
        return b.op("SPACE_TO_DEPTH", [x], (batch, height // 2, width // 2, depth * 4), block_size=2)
    return b.op("DEPTH_TO_SPACE", [pointwise(b, x, 12)], (batch, height * 2, width * 2, 3), block_size=2)


@only("int8", "uint8")
def space_and_batch(b, x):
    layers = lambda x: b.conv(x, 8, 3, padding="VALID"), lambda x: b.max_pool(x, 3, 1)
    return atrous(b, x, (number(b, 1, 3), 2), pick(b, *layers))


@only("int8")
def attention(b, x):
    """Both sides of the product are computed."""
    rows = b.reshape(x, (x.shape[0], -1, x.shape[3]))
    keys = b.fully_connected(b.mean(x, (1,)), x.shape[3], keep_num_dims=True)
    product = b.computed("BATCH_MATMUL", [rows, keys], b.samples[rows] @ b.samples[keys].swapaxes(-1, -2), adj_y=True)
    return b.reshape(product, (*x.shape[:3], -1))


def converted(b, x, dtype):
    """Between the 8-bit types, a converter usually moves only the zero point."""
    shift = {("int8", "uint8"): 128, ("uint8", "int8"): -128}.get((x.dtype, dtype))
    quant = (x.quantisation.scale, x.quantisation.zero_point + shift) if shift and b.chance(0.7) else None
    return b.unary("QUANTIZE", x, dtype=dtype, quant=quant)


def other_type(b, x):
    """A layer in another type, between two conversions."""
    own, b.dtype = b.dtype, pick(b, "uint8", "int16") if b.dtype == "int8" else "int8"
    y = pick(b, convolution, convolution, pool, function)(b, converted(b, x, b.dtype))
    b.dtype = own
    return converted(b, y, own)


def in_float(b, x):
    """Three or more operators for the CPU."""
    real = b.computed("DEQUANTIZE", [x], b.samples[x], "float32")
    return b.unary("QUANTIZE", b.unary(pick(b, "ABS", "NEG"), real), dtype=b.dtype)


@only("int8", "int16")
def lstm(b, x):
    """Its state is in variable tensors."""
    sequence = b.reshape(b.mean(x, (1,)), (x.shape[0], -1, x.shape[3]))
    steps, units, time_major = min(sequence.shape[1], 3), pick(b, 3, 8, 20), b.chance(0.3)
    shape = (x.shape[0], steps, x.shape[3])
    sequence = b.op("SLICE", [sequence, b.constant((0, 0, 0)), b.constant(shape)], shape)
    hidden = (1 / 32000, 0) if b.dtype == "int16" else (1 / 131, -3)
    gates = [b.weights(b.rng.normal(0, 2 * depth**-0.5, (units, depth))) for depth in [shape[2]] * 4 + [units] * 4]
    offsets = [b.bias(b.rng.normal(0, 1, units), sequence, gate) for gate in gates[:4]]
    state_shape = shape[time_major], units
    states = b.variable(state_shape, b.dtype, hidden), b.variable(state_shape, "int16", (2.0**-11, 0))
    operands = [sequence, *gates, *[None] * 3, *offsets, None, None, *states, *[None] * 4]
    samples = b.rng.uniform(-1, 1, (SAMPLE_COUNT, *shape[:2], units))
    options = {"time_major": time_major, "cell_clip": 10.0, "fused_activation_function": "TANH"}
    result = b.op("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, samples.shape[1:], quant=hidden, **options)
    b.samples[result] = samples
    b.outputs.append(result)
    return x
