"""Builds small quantised TFLite models with seeded weights.

    b = Builder("int8", seed=1)
    x = b.input((1, 16, 16, 3))
    model = b.build(b.softmax(b.fully_connected(b.conv(x, 8, 3, stride=2, activation="RELU"), 10)))

Each tensor carries a few sample values in floating point. They set its scale and zero point, so that outputs use their
whole range. Pass `quant=(scale, zero_point)` to any method to choose them yourself.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ethos_cp.formats.tflite import write_graph
from ethos_cp.ir.graph import Array, Graph, Op, Quantisation, Tensor

Quant = tuple[float, int] | Quantisation | None
Pair = int | tuple[int, int]  # (y, x)

SAMPLE_COUNT = 6
CLAMPS = {"NONE": (-np.inf, np.inf), "RELU": (0, np.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}
UNARY: dict[str, Callable[[Array], Array]] = {
    "ABS": np.abs,
    "ELU": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "EXP": lambda x: np.exp(np.minimum(x, 30)),
    "GELU": lambda x: x * (1 + np.tanh(0.85 * x)) / 2,
    "HARD_SWISH": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "LOG": lambda x: np.log(np.maximum(x, 1e-2)),
    "LOGISTIC": lambda x: (1 + np.tanh(x / 2)) / 2,
    "NEG": np.negative,
    "QUANTIZE": lambda x: x,
    "RELU": lambda x: np.maximum(x, 0),
    "RELU6": lambda x: np.clip(x, 0, 6),
    "RELU_0_TO_1": lambda x: np.clip(x, 0, 1),
    "RELU_N1_TO_1": lambda x: np.clip(x, -1, 1),
    "RSQRT": lambda x: np.maximum(x, 1e-2) ** -0.5,
    "SQRT": lambda x: np.maximum(x, 0) ** 0.5,
    "TANH": np.tanh,
}
BINARY: dict[str, Callable[[Array, Array], Array]] = {
    "ADD": np.add,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
    "MUL": np.multiply,
    "PRELU": lambda x, slope: np.where(x >= 0, x, x * slope),
    "SQUARED_DIFFERENCE": lambda a, b: (a - b) ** 2,
    "SUB": np.subtract,
}
REDUCTIONS: dict[str, Callable[..., Array]] = {
    "MEAN": np.mean,
    "REDUCE_MAX": np.max,
    "REDUCE_MIN": np.min,
    "SUM": np.sum,
}
KEEP_QUANTISATION = ("MAXIMUM", "MINIMUM", "REDUCE_MAX", "REDUCE_MIN")
# The reference kernels accept no other output quantisation.
UNIT_RANGE = {"int8": (1 / 256, -128), "uint8": (1 / 256, 0), "int16": (1 / 32768, 0)}
SIGNED_UNIT_RANGE = {"int8": (1 / 128, 0), "uint8": (1 / 128, 128), "int16": (1 / 32768, 0)}
FIXED_QUANTISATION = {"LOGISTIC": UNIT_RANGE, "SOFTMAX": UNIT_RANGE, "TANH": SIGNED_UNIT_RANGE}


class Builder:
    """Operators are recorded in the order of the calls. An output has the type of its first input unless told."""

    def __init__(self, dtype: str = "int8", seed: int = 0) -> None:
        self.dtype = dtype
        self.rng = np.random.default_rng(seed)
        self.inputs: list[Tensor] = []
        self.ops: list[Op] = []
        self.samples: dict[Tensor, Array] = {}  # real values, as (sample, *shape)

    def graph(self, *outputs: Tensor) -> Graph:
        """With no arguments, the outputs are the last operator's."""
        return Graph(tuple(self.ops), tuple(self.inputs), outputs or self.ops[-1].outputs)

    def build(self, *outputs: Tensor) -> bytes:
        return write_graph(self.graph(*outputs))

    def input(self, shape: Sequence[int], dtype: str | None = None, quant: Quant = None) -> Tensor:
        """By default it spans about -4 to 4, with a zero point that is off centre if the type allows."""
        dtype = dtype or self.dtype
        quantisation = _quantisation(quant) or calibrate(np.array([-3.7, 4.2]), dtype)
        low, high = dequantise(np.array(_limits(dtype)), quantisation) if quantisation else (-4, 4)
        # Samples differ in brightness as well as in noise, or averages over them would hardly vary.
        noise = self.rng.random((SAMPLE_COUNT, *shape))
        level = self.rng.random((SAMPLE_COUNT, *[1] * (len(shape) - 1), *shape[-1:]))
        share = np.linspace(0, 0.8, SAMPLE_COUNT).reshape(-1, *[1] * len(shape))
        tensor = Tensor(self._name("input"), tuple(shape), dtype, quantisation)
        self.inputs.append(tensor)
        return self._remember(tensor, low + (high - low) * ((1 - share) * noise + share * level))

    def constant(self, values: ArrayLike, dtype: str = "int32", quant: Quant = None) -> Tensor:
        """Stores `values` as they are: axes, shapes, paddings, or values that are already quantised."""
        data = np.array(values, dtype)
        data.flags.writeable = False
        tensor = Tensor(self._name("constant"), data.shape, dtype, _quantisation(quant), data)
        real = dequantise(data, tensor.quantisation) if tensor.quantisation else data
        return self._remember(tensor, np.broadcast_to(real, (SAMPLE_COUNT, *data.shape)))

    def quantised(self, real: ArrayLike, dtype: str | None = None, quant: Quant = None) -> Tensor:
        """A constant that approximates real values."""
        dtype, values = dtype or self.dtype, np.asarray(real, float)
        quantisation = _quantisation(quant) or calibrate(values, dtype)
        return self.constant(quantise(values, quantisation, dtype) if quantisation else values, dtype, quantisation)

    def random(
        self, shape: Sequence[int], low: float = -2, high: float = 2, dtype: str | None = None, quant: Quant = None
    ) -> Tensor:
        return self.quantised(self.rng.uniform(low, high, shape), dtype, quant)

    def variable(self, shape: Sequence[int], dtype: str, quant: Quant) -> Tensor:
        tensor = Tensor(self._name("state"), tuple(shape), dtype, _quantisation(quant), is_variable=True)
        return self._remember(tensor, np.zeros((SAMPLE_COUNT, *shape)))

    def op(
        self,
        kind: str,
        inputs: Sequence[Tensor | None],
        shape: Sequence[int] | None = None,
        dtype: str | None = None,
        quant: Quant = None,
        **options: Any,
    ) -> Tensor:
        """Any operator. By default the output has the shape, type and quantisation of the first computed input."""
        source = _source(inputs)
        shapes = [source.shape if shape is None else shape]
        return self.op_with_outputs(kind, inputs, shapes, dtype, quant, **options)[0]

    def op_with_outputs(
        self,
        kind: str,
        inputs: Sequence[Tensor | None],
        shapes: Sequence[Sequence[int]],
        dtype: str | None = None,
        quant: Quant = None,
        intermediates: Sequence[Tensor] = (),
        custom_code: str | None = None,
        **options: Any,
    ) -> tuple[Tensor, ...]:
        source, outputs = _source(inputs), []
        dtype = dtype or source.dtype
        rows = self.samples[source].reshape(SAMPLE_COUNT, -1)
        quantisation = _quantisation(quant) or (
            source.quantisation if dtype == source.dtype else calibrate(rows, dtype)
        )
        for shape in shapes:
            tensor = Tensor(self._name(kind.lower()), tuple(map(int, shape)), dtype, quantisation)
            outputs.append(self._remember(tensor, np.stack([np.resize(row, tensor.shape) for row in rows])))
        self.ops.append(Op(kind, tuple(inputs), tuple(outputs), options, tuple(intermediates), custom_code))
        return tuple(outputs)

    def computed(
        self,
        kind: str,
        inputs: Sequence[Tensor | None],
        samples: Array,
        dtype: str | None = None,
        quant: Quant = None,
        **options: Any,
    ) -> Tensor:
        """An operator whose real results are known, as (sample, *shape). They give its shape and quantisation."""
        dtype = dtype or _source(inputs).dtype
        samples = np.clip(samples, *CLAMPS[options.get("fused_activation_function", "NONE")])
        quant = quant or FIXED_QUANTISATION.get(kind, {}).get(dtype) or calibrate(samples, dtype)
        return self._remember(self.op(kind, inputs, samples.shape[1:], dtype, quant, **options), samples)

    def conv(
        self,
        x: Tensor,
        channels: int,
        kernel: Pair = 1,
        stride: Pair = 1,
        padding: str = "SAME",
        activation: str = "NONE",
        dilation: Pair = 1,
        groups: int = 1,
        **layer: Any,
    ) -> Tensor:
        """`layer` takes the keyword arguments of `weighted`, as it does in the next two methods."""

        def apply(weights: Array) -> Array:
            grouped = weights.reshape(groups, channels // groups, *weights.shape[1:])
            total = sum(
                np.einsum(
                    "...gi,goi->...go", tap.reshape(*tap.shape[:-1], groups, -1), grouped[:, :, i, j], optimize=True
                )
                for i, j, tap in _taps(self.samples[x], kernel, stride, padding, dilation)
            )
            return np.reshape(total, (*np.shape(total)[:-2], channels))

        shape = (channels, *_pair(kernel), x.shape[-1] // groups)
        return self.weighted("CONV_2D", x, shape, apply, **layer, **_options(stride, padding, activation, dilation))

    def depthwise(
        self,
        x: Tensor,
        kernel: Pair = 3,
        stride: Pair = 1,
        padding: str = "SAME",
        activation: str = "NONE",
        dilation: Pair = 1,
        multiplier: int = 1,
        **layer: Any,
    ) -> Tensor:
        def apply(weights: Array) -> Array:
            taps = _taps(self.samples[x].repeat(multiplier, -1), kernel, stride, padding, dilation)
            return np.asarray(sum(tap * weights[0, i, j] for i, j, tap in taps))

        shape = (1, *_pair(kernel), x.shape[-1] * multiplier)
        layer |= _options(stride, padding, activation, dilation)
        return self.weighted("DEPTHWISE_CONV_2D", x, shape, apply, axis=3, depth_multiplier=multiplier, **layer)

    def fully_connected(
        self, x: Tensor, units: int, activation: str = "NONE", depth: int | None = None, **layer: Any
    ) -> Tensor:
        """Each row has `depth` values: by default, all but the first axis. `keep_num_dims=True` takes the last axis."""
        keep = layer.get("keep_num_dims")
        depth = depth or (x.shape[-1] if keep else x.size // x.shape[0])
        rows = self.samples[x] if keep else self.samples[x].reshape(SAMPLE_COUNT, -1, depth)
        layer = {"per_channel": False, "fused_activation_function": activation, **layer}
        return self.weighted("FULLY_CONNECTED", x, (units, depth), lambda weights: rows @ weights.T, **layer)

    def matmul(self, left: Tensor, right: Tensor, adj_y: bool = False) -> Tensor:
        samples = self.samples[left] @ (self.samples[right].mT if adj_y else self.samples[right])
        return self.computed("BATCH_MATMUL", [left, right], samples, adj_x=False, adj_y=adj_y)

    def with_int4_weights(self, result: Tensor) -> Tensor:
        """Drops the low four bits of the weights of the layer that was added last."""
        x, weights, *rest = self.ops[-1].inputs
        halves = np.append(weights.data.reshape(-1) >> 4, [0] * (weights.size % 2)).astype(np.uint8) & 15
        packed = replace(weights, dtype="int4", data=halves[::2] | halves[1::2] << 4)
        self.ops[-1] = replace(self.ops[-1], inputs=(x, packed, *rest))
        return result

    def weighted(
        self,
        kind: str,
        x: Tensor,
        weight_shape: tuple[int, ...],
        apply: Callable[[Array], Array],
        axis: int = 0,
        weights: ArrayLike | None = None,
        per_channel: bool = True,
        bias: bool | ArrayLike = True,
        bias_dtype: str | None = None,
        **output: Any,
    ) -> Tensor:
        """Unless real `weights` and `bias` are given, they are drawn so that the output has a deviation near 1.5."""
        real = self.rng.normal(size=weight_shape) if weights is None else np.reshape(weights, weight_shape)
        samples = apply(real)
        means = samples.reshape(-1, samples.shape[-1]).mean(0)
        gain = 1.5 / (np.std(samples - means) or 1) if weights is None else 1
        filters = self.weights(real * gain, x.dtype, axis if per_channel else None)
        if bias is False:
            return self.computed(kind, [x, filters, None], samples * gain, **output)
        offsets = self.rng.normal(0, 0.5, means.shape) - gain * means if bias is True else np.asarray(bias, float)
        return self.computed(
            kind, [x, filters, self.bias(offsets, x, filters, bias_dtype)], samples * gain + offsets, **output
        )

    def weights(self, real: Array, activation_dtype: str = "int8", axis: int | None = None) -> Tensor:
        """Symmetric int8, with a scale for each index of `axis`; but per tensor for uint8 and float activations."""
        if activation_dtype not in ("int8", "int16"):
            return self.quantised(real, activation_dtype)
        peaks = np.abs(real).max(tuple(other for other in range(real.ndim) if other != axis)).reshape(-1)
        return self.quantised(real, "int8", _symmetric(np.where(peaks > 0, peaks, 1) / 127, axis or 0))

    def bias(self, real: Array, x: Tensor, weights: Tensor, dtype: str | None = None) -> Tensor:
        if not (x.quantisation and weights.quantisation):
            return self.quantised(real, x.dtype)
        scales = x.quantisation.scale * np.array(weights.quantisation.scales)
        return self.quantised(real, dtype or ("int64" if x.dtype == "int16" else "int32"), _symmetric(scales))

    def max_pool(
        self, x: Tensor, kernel: Pair = 2, stride: Pair | None = None, padding: str = "VALID", activation: str = "NONE"
    ) -> Tensor:
        return self._pool("MAX_POOL_2D", np.max, x, kernel, stride or kernel, padding, activation)

    def average_pool(
        self, x: Tensor, kernel: Pair = 2, stride: Pair | None = None, padding: str = "VALID", activation: str = "NONE"
    ) -> Tensor:
        return self._pool("AVERAGE_POOL_2D", np.mean, x, kernel, stride or kernel, padding, activation)

    def _pool(
        self,
        kind: str,
        pool: Callable[..., Array],
        x: Tensor,
        kernel: Pair,
        stride: Pair,
        padding: str,
        activation: str,
    ) -> Tensor:
        samples = pool([tap for _, _, tap in _taps(self.samples[x], kernel, stride, padding, 1)], axis=0)
        options = _options(stride, padding, activation)
        options["filter_height"], options["filter_width"] = _pair(kernel)
        return self.computed(kind, [x], samples, quant=x.quantisation, **options)

    def unary(self, kind: str, x: Tensor, **output: Any) -> Tensor:
        """Any key of UNARY. QUANTIZE takes `dtype` and `quant`."""
        return self.computed(kind, [x], UNARY[kind](self.samples[x]), **output)

    def leaky_relu(self, x: Tensor, alpha: float = 0.1, quant: Quant = None) -> Tensor:
        return self.computed(
            "LEAKY_RELU", [x], BINARY["PRELU"](self.samples[x], np.array(alpha)), quant=quant, alpha=alpha
        )

    def binary(self, kind: str, a: Tensor, b: Tensor, quant: Quant = None, **options: Any) -> Tensor:
        """Any key of BINARY."""
        samples = np.stack([BINARY[kind](*pair) for pair in zip(self.samples[a], self.samples[b], strict=True)])
        quant = quant or (a.quantisation if kind in KEEP_QUANTISATION else None)
        return self.computed(kind, [a, b], samples, quant=quant, **options)

    def add(self, a: Tensor, b: Tensor, activation: str = "NONE", quant: Quant = None) -> Tensor:
        return self.binary("ADD", a, b, quant, fused_activation_function=activation, pot_scale_int16=False)

    def sub(self, a: Tensor, b: Tensor, activation: str = "NONE", quant: Quant = None) -> Tensor:
        return self.binary("SUB", a, b, quant, fused_activation_function=activation, pot_scale_int16=False)

    def mul(self, a: Tensor, b: Tensor, activation: str = "NONE", quant: Quant = None) -> Tensor:
        return self.binary("MUL", a, b, quant, fused_activation_function=activation)

    def reduce(self, kind: str, x: Tensor, axes: Sequence[int], keep_dims: bool = False, quant: Quant = None) -> Tensor:
        """Any key of REDUCTIONS."""
        samples = REDUCTIONS[kind](
            self.samples[x], tuple({axis % len(x.shape) + 1 for axis in axes}), keepdims=keep_dims
        )
        quant = quant or (x.quantisation if kind in KEEP_QUANTISATION else None)
        return self.computed(kind, [x, self.constant(axes)], samples, quant=quant, keep_dims=keep_dims)

    def mean(self, x: Tensor, axes: Sequence[int] = (1, 2), keep_dims: bool = False, quant: Quant = None) -> Tensor:
        return self.reduce("MEAN", x, axes, keep_dims, quant)

    def softmax(self, x: Tensor, beta: float = 1.0, **output: Any) -> Tensor:
        powers = np.exp(beta * (self.samples[x] - self.samples[x].max(-1, keepdims=True)))
        return self.computed("SOFTMAX", [x], powers / powers.sum(-1, keepdims=True), beta=beta, **output)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return self.op("RESHAPE", [x, self.constant(shape)], np.empty(x.shape, bool).reshape(shape).shape)

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        samples = self.samples[x].transpose(0, *(axis + 1 for axis in order))
        return self.computed("TRANSPOSE", [x, self.constant(order)], samples, quant=x.quantisation)

    def pad(self, x: Tensor, paddings: Sequence[Sequence[int]]) -> Tensor:
        samples = np.pad(self.samples[x], np.array([(0, 0), *paddings]))
        return self.computed("PAD", [x, self.constant(paddings)], samples, quant=x.quantisation)

    def concatenate(self, parts: Sequence[Tensor], axis: int = -1) -> Tensor:
        """The output takes the first part's quantisation. TensorFlow Lite Micro wants it of every part."""
        samples = np.concatenate([self.samples[part] for part in parts], axis % len(parts[0].shape) + 1)
        return self.computed("CONCATENATION", parts, samples, quant=parts[0].quantisation, axis=axis)

    def resize(self, kind: str, x: Tensor, size: tuple[int, int], **options: Any) -> Tensor:
        """`kind` is RESIZE_BILINEAR or RESIZE_NEAREST_NEIGHBOR."""
        return self.op(kind, [x, self.constant(size)], (x.shape[0], *size, x.shape[3]), **options)

    def _name(self, stem: str) -> str:
        return f"{stem}_{len(self.samples)}"

    def _remember(self, tensor: Tensor, samples: Array) -> Tensor:
        self.samples[tensor] = samples
        return tensor


def calibrate(real: Array, dtype: str) -> Quantisation | None:
    """The quantisation that just spans these values and zero. Only 8 and 16-bit integers get one."""
    low, high = float(real.min(initial=0)), float(real.max(initial=0))
    if dtype == "int16":
        return _symmetric(np.array([(max(-low, high) or 1) / 32767]))
    if dtype not in ("int8", "uint8"):
        return None
    scale = (high - low or 1) / 255
    return _quantisation((scale, _limits(dtype)[0] + round(-low / scale)))


def quantise(real: Array, quantisation: Quantisation, dtype: str) -> Array:
    scales, zero_points = _along_axis(quantisation, real.ndim)
    return np.asarray(np.clip(np.rint(real / scales) + zero_points, *_limits(dtype))).astype(dtype)


def dequantise(values: Array, quantisation: Quantisation) -> Array:
    scales, zero_points = _along_axis(quantisation, values.ndim)
    return np.asarray((values - zero_points) * scales)


def _along_axis(quantisation: Quantisation, rank: int) -> tuple[Array, Array]:
    shape = [-1 if axis == quantisation.axis else 1 for axis in range(rank)]
    return np.reshape(quantisation.scales, shape), np.reshape(quantisation.zero_points, shape)


def _quantisation(quant: Quant) -> Quantisation | None:
    return Quantisation((float(np.float32(quant[0])),), (int(quant[1]),)) if isinstance(quant, tuple) else quant


def _symmetric(scales: Array, axis: int = 0) -> Quantisation:
    return Quantisation(tuple(scales.astype(np.float32).tolist()), (0,) * len(scales), axis)


def _limits(dtype: str) -> tuple[int, int]:
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def _source(inputs: Sequence[Tensor | None]) -> Tensor:
    """The first computed input, or else the first constant."""
    return min((tensor for tensor in inputs if tensor), key=lambda tensor: tensor.data is not None)


def _pair(value: Pair) -> tuple[int, int]:
    return value if isinstance(value, tuple) else (value, value)


def _options(stride: Pair, padding: str, activation: str, dilation: Pair | None = None) -> dict[str, Any]:
    options = {"padding": padding, "fused_activation_function": activation}
    steps = dict(zip(("stride_h", "stride_w"), _pair(stride), strict=True))
    if dilation is not None:
        steps["dilation_h_factor"], steps["dilation_w_factor"] = _pair(dilation)
    return options | steps


def _taps(samples: Array, kernel: Pair, stride: Pair, padding: str, dilation: Pair) -> Iterator[tuple[int, int, Array]]:
    """For each position in a sliding window: its row, its column, and the input that it sees at each output."""
    paddings, positions = [], []
    for size, taps, step, gap in zip(samples.shape[2:4], _pair(kernel), _pair(stride), _pair(dilation), strict=True):
        span = (taps - 1) * gap + 1
        count = math.ceil((size if padding == "SAME" else size - span + 1) / step)
        excess = max((count - 1) * step + span - size, 0)
        paddings.append((excess // 2, excess - excess // 2))
        positions.append([slice(tap * gap, tap * gap + (count - 1) * step + 1, step) for tap in range(taps)])
    padded = np.pad(samples, [(0, 0), (0, 0), *paddings, (0, 0)])
    for i, rows in enumerate(positions[0]):
        for j, columns in enumerate(positions[1]):
            yield i, j, padded[:, :, rows, columns]
