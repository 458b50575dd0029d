"""TOSA's sums of products. Their results are as wide as their accumulators."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ethos_cp.dialects.tosa.parts import instead, number, sliding_of
from ethos_cp.ir.graph import Op, Tensor
from ethos_cp.ir.operators import Rescale, Sliding, Weighted
from ethos_cp.simplify.parts import holding, integers, reshape, shaped


def _layer(zero_points: Sequence[Tensor], sliding: Sliding) -> Weighted:
    return Weighted(tuple(map(number, zero_points)), Rescale.none("int32"), sliding)


def _for_each_channel(op: Op, bias: Tensor) -> Tensor:
    return bias if bias.data is None else holding(bias, np.broadcast_to(bias.data, op.outputs[0].shape[-1:]))


def convolution(op: Op, x: Tensor, weights: Tensor, bias: Tensor, *zero_points: Tensor) -> Iterator[Op]:
    layer, result = _layer(zero_points, sliding_of(op)), op.outputs[0]
    if op.kind == "DEPTHWISE_CONV2D":
        kind, shape = "DEPTHWISE_CONV_2D", (1, *weights.shape[:2], result.shape[3])
    elif x.shape[1:3] == weights.shape[1:3] == (1, 1) and not any(op.options["pad"]):
        # A linear layer has its rows in the batch. As a matrix's they can fill blocks, and take any order of columns.
        kind, shape, layer = "FULLY_CONNECTED", weights.shape[::3], replace(layer, sliding=Sliding())
    else:
        kind, shape = "CONV_2D", weights.shape
    laid_out = reshape(op, weights, shaped(weights, shape))
    yield from (laid_out, instead(op, kind, x, laid_out.outputs[0], _for_each_channel(op, bias), typed=layer))


def convolution_3d(op: Op, x: Tensor, weights: Tensor, bias: Tensor, *zero_points: Tensor) -> Iterator[Op]:
    """Each output plane is an image of a batch, whose channels are those of all the planes that it reads."""

    def then(kind: str, shape: Sequence[int], *operands: Tensor, **options: int) -> Tensor:
        steps.append(Op(kind, operands, (shaped(operands[0], shape),), options, index=op.index))
        return steps[-1].outputs[0]

    steps: list[Op] = []
    (batch, size, height, width, depth), result = x.shape, op.outputs[0]
    (filters, taps, *window, _), count = weights.shape, result.shape[1]
    margins, stride, dilation = op.options["pad"][:2], op.options["stride"][0], op.options["dilation"][0]
    shape = batch, size + sum(margins), height, width, depth
    padded = then("PADV2", shape, x, integers("amounts", [(0, 0), margins, *[(0, 0)] * 3]), zero_points[0])
    planes = []
    for first in range(0, taps * dilation, dilation):
        bounds = (0, first), (batch, first + (count - 1) * stride + 1), (1, stride)
        limits = (integers("bounds", each) for each in bounds)
        planes.append(then("STRIDED_SLICE", (batch, count, height, width, depth), padded, *limits))
    joined = then("CONCATENATION", (batch, count, height, width, taps * depth), *planes, axis=4)
    images = then("RESHAPE", (batch * count, height, width, taps * depth), joined)
    turned = then("TRANSPOSE", (filters, *window, taps, depth), weights, integers("order", (0, 2, 3, 1, 4)))
    operands = images, then("RESHAPE", (filters, *window, taps * depth), turned), _for_each_channel(op, bias)
    sums = shaped(result, (batch * count, *result.shape[2:]))
    yield from steps
    yield Op("CONV_2D", operands, (sums,), index=op.index, typed=_layer(zero_points, sliding_of(op)))
    yield reshape(op, sums, result)


def transposed_convolution(op: Op, x: Tensor, weights: Tensor, bias: Tensor, *zero_points: Tensor) -> Iterator[Op]:
    top, bottom, left, right = (-margin for margin in op.options["out_pad"])
    layer = _layer(zero_points, Sliding(op.options["stride"], padding=((top, bottom), (left, right))))
    shape = integers("shape", op.outputs[0].shape)
    yield instead(op, "TRANSPOSE_CONV", shape, weights, x, _for_each_channel(op, bias), typed=layer)


def matmul(op: Op, a: Tensor, b: Tensor, *zero_points: Tensor) -> Iterator[Op]:
    yield instead(op, "BATCH_MATMUL", a, b, typed=_layer(zero_points, Sliding()))
