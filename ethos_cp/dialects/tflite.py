"""TFLite's conventions: float scales on tensors, SAME and VALID padding, fused activations, and each kernel's rounding.

Operators keep their options, since any of them may yet be left to the CPU.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ethos_cp.integers import ceil_div
from ethos_cp.ir.graph import Array, Graph, Op, Tensor, Typed
from ethos_cp.ir.operators import (
    Pair,
    Pool,
    Product,
    Reduction,
    Requantisation,
    Resampling,
    Rescale,
    Sliding,
    Sum,
    Term,
    Unsupported,
    Weighted,
)
from ethos_cp.ir.program import Rounding, Scale
from ethos_cp.ir.semantics import fused_activation, zero_point_of
from ethos_cp.lower.machinery.fixed_point import round_half_away
from ethos_cp.lower.machinery.rule import QUANTISED_TYPES, operand, optional_operand
from ethos_cp.lower.machinery.scaling import (
    activation_range,
    quantise_multiplier,
    quantise_multipliers,
    reduce_multipliers,
    rounded_once,
    scale_of,
)
from ethos_cp.lower.machinery.unsupported import UnsupportedError


def resolve(graph: Graph) -> Graph:
    return replace(graph, ops=tuple(map(resolved, graph.ops)))


def resolved(op: Op) -> Op:
    """One that is not quantised, or makes no sense, stays untyped: its rule's limits then say what is wrong."""
    if op.kind not in _MEANINGS:
        return op
    try:
        with np.errstate(all="ignore"):
            return replace(op, typed=_MEANINGS[op.kind](op)) if _is_quantised(op) else op
    except UnsupportedError as error:
        return replace(op, typed=Unsupported(str(error)))
    except (ArithmeticError, LookupError, TypeError, ValueError):
        return op


def _is_quantised(op: Op) -> bool:
    def is_scaled(tensor: Tensor) -> bool:
        return tensor.quantisation is not None and 0 < tensor.quantisation.scale < math.inf

    sources = op.operands if op.kind in (*Sum.KINDS, *Product.KINDS) else (_source(op),)
    has_scales = op.kind in Resampling.KINDS or all(map(is_scaled, (*sources, op.outputs[0])))
    return has_scales and all(tensor.dtype in QUANTISED_TYPES for tensor in sources)


def _source(op: Op) -> Tensor:
    return operand(op, 2 if op.kind == "TRANSPOSE_CONV" else 0)


def _rescale(op: Op, multipliers: Array | int, shifts: Array | int, rounding: Rounding = Rounding.DOUBLE) -> Rescale:
    result = op.outputs[0]
    columns = tuple(np.ravel(multipliers).tolist()), tuple(np.ravel(shifts).tolist())
    return Rescale(*columns, rounding, zero_point_of(result), activation_range(fused_activation(op), result))


def _sliding(op: Op, image: Tensor, taps: tuple[int, ...]) -> Sliding:
    strides = op.options.get("stride_h", 0), op.options.get("stride_w", 0)
    dilations = op.options.get("dilation_h_factor", 1), op.options.get("dilation_w_factor", 1)
    if op.options.get("padding", "SAME") != "SAME" or min(strides) < 1:
        return Sliding(strides, dilations)

    def padding(axis: int) -> Pair:
        size, stride = image.shape[axis + 1], strides[axis]
        total = max((ceil_div(size, stride) - 1) * stride + (taps[axis] - 1) * dilations[axis] + 1 - size, 0)
        return total // 2, total - total // 2

    return Sliding(strides, dilations, (padding(0), padding(1)))


def _layer(op: Op) -> Weighted:
    source, weights, result = _source(op), operand(op, 1), op.outputs[0]
    bias = optional_operand(op, 3 if op.kind == "TRANSPOSE_CONV" else 2)
    scales = np.array(weights.quantisation.scales if weights.quantisation else [np.nan])
    if not np.all(np.isfinite(scales) & (scales >= 0)):
        found = scales.min() if weights.quantisation else "none"
        raise UnsupportedError(f"weight scales must be 0 or more, found {found}: calibrate the model again")
    reals = scale_of(source) * scales / scale_of(result)
    is_matrix = op.kind in ("BATCH_MATMUL", "FULLY_CONNECTED")
    if op.kind == "FULLY_CONNECTED" and source.dtype == "uint8" and len(reals) == 1:
        rescale = _rescale(op, *rounded_once(float(reals[0])), Rounding.NATURAL)  # only LiteRT runs it
    elif source.dtype == "int16" and (bias is None or bias.dtype == "int64"):  # the reference sums in 64 bits
        rescale = _rescale(op, *reduce_multipliers(*quantise_multipliers(reals)), Rounding.NATURAL)
    else:
        rescale = _rescale(op, *quantise_multipliers(reals))
    # Convolutions ignore the zero point of signed weights.
    offset = zero_point_of(weights) if (is_matrix and len(reals) == 1) or weights.dtype == "uint8" else 0
    image = result if op.kind == "TRANSPOSE_CONV" else source
    sliding = Sliding() if is_matrix else _sliding(op, image, weights.shape[1:3])
    return Weighted((zero_point_of(source), offset), rescale, sliding, reference_wraps=True)


def _pool(op: Op) -> Pool:
    """Pools work on stored values, whatever the scales and zero points."""
    taps = op.options["filter_height"], op.options["filter_width"]
    return Pool((0,), replace(_rescale(op, *Scale()), zero_point=0), taps, _sliding(op, _source(op), taps))


def _sum(op: Op) -> Sum:
    """The reference shifts both operands left, brings them to a common scale, and scales their sum."""
    a, b, output = map(scale_of, (*op.operands, *op.outputs))
    left_shift, common = 15 if op.outputs[0].dtype == "int16" else 20, 2 * max(a, b)
    terms = Term(left_shift, quantise_multiplier(a / common)), Term(left_shift, quantise_multiplier(b / common))
    rescale = _rescale(op, *quantise_multiplier(common / (output * 2**left_shift)))
    return Sum(tuple(map(zero_point_of, op.operands)), rescale, terms, subtracts=op.kind == "SUB")


def _product(op: Op) -> Product:
    a, b, output = map(scale_of, (*op.operands, *op.outputs))
    return Product(tuple(map(zero_point_of, op.operands)), _rescale(op, *quantise_multiplier(a * b / output)))


def _reduction(op: Op) -> Reduction:
    """The reference folds a mean's division into the multiplier, and rounds that down."""
    source, result = _source(op), op.outputs[0]
    multiplier, shift = quantise_multiplier(scale_of(source) / scale_of(result))
    count = source.size // result.size if op.kind == "MEAN" else 1
    extra = min(count.bit_length() - 1, 62 - shift)
    return Reduction((zero_point_of(source),), _rescale(op, (multiplier << extra) // count, shift + extra))


def _requantisation(op: Op) -> Requantisation:
    scale = quantise_multiplier(scale_of(_source(op)) / scale_of(op.outputs[0]))
    return Requantisation((zero_point_of(_source(op)),), _rescale(op, *scale))


def _resampling(op: Op) -> Resampling:
    corners, half_pixel = (bool(op.options.get(name)) for name in ("align_corners", "half_pixel_centers"))
    one = Resampling.ONE  # the reference's positions have ten fraction bits too

    def positions(axis: int) -> tuple[int, ...]:
        size, count = _source(op).shape[axis], op.outputs[0].shape[axis]
        if count > Resampling.MOST_POSITIONS:
            raise UnsupportedError(
                f"each side must be at most {Resampling.MOST_POSITIONS}, found {count}: resize to less"
            )
        span, gaps = (size - 1, count - 1) if corners and count > 1 else (size, count)
        if op.kind == "RESIZE_BILINEAR":
            step = (span * one + gaps // 2) // gaps
            found = np.arange(count) * step + (step // 2 - one // 2) * half_pixel
        else:
            real = (np.arange(count, dtype=np.float32) + half_pixel / 2) * (np.float32(span) / np.float32(gaps))
            found = (round_half_away(real) if corners else real).astype(np.int64) * one
        return tuple(np.clip(found, 0, (size - 1) * one).tolist())

    return Resampling(positions(1), positions(2))


_MEANINGS: dict[str, Callable[[Op], Typed]] = {
    **dict.fromkeys(Weighted.KINDS, _layer),
    **dict.fromkeys(Pool.KINDS, _pool),
    **dict.fromkeys(Sum.KINDS, _sum),
    **dict.fromkeys(Reduction.KINDS, _reduction),
    **dict.fromkeys(Resampling.KINDS, _resampling),
    "MUL": _product,
    "QUANTIZE": _requantisation,
}
