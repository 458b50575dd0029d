"""Keeps an operator on the CPU if its scales are so far apart that the reference's integers could overflow.

The NPU would saturate instead. Calibrating on constant data is the usual cause.
"""

import math

import numpy as np

from ethos_cp.ir.graph import Array, Op, Tensor
from ethos_cp.ir.semantics import type_range, zero_point_of
from ethos_cp.lower.machinery.rule import QUANTISED_TYPES
from ethos_cp.lower.machinery.scaling import scale_of
from ethos_cp.lower.machinery.unsupported import UnsupportedError

MAX_STEPS = 2**30  # a multiplier lies between a half and 1, so this is what the shift before it must leave

_LINEAR = "ABS CONCATENATION ELU GELU HARD_SWISH LEAKY_RELU MEAN QUANTIZE RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1"


def reach(tensor: Tensor) -> int:
    """The farthest that a value can lie from the zero point."""
    low, high = type_range(tensor.dtype)
    return max(high - zero_point_of(tensor), zero_point_of(tensor) - low)


def require_headroom(steps: float) -> None:
    if not steps < MAX_STEPS:
        raise UnsupportedError(
            f"results must stay under 2**30 output steps, or the reference overflows, found up to {steps:.3g}: "
            "calibrate the model again"
        )


def require_headroom_for_layer(source: Tensor, values: Array, biases: Array, scales: Array) -> None:
    """`values` are weights with the outputs first, and `scales` take their sums to output steps."""
    if (values[0].size * 255 * reach(source) + np.abs(biases).max()) * scales.max() >= MAX_STEPS:
        sums = np.abs(values.reshape(len(values), -1), dtype=np.int16).sum(axis=1) * reach(source) + np.abs(biases)
        require_headroom(float((sums * scales).max()))


def largest_steps(op: Op) -> float:
    """Of the result of an operator without weights, before it is clamped; 0 where nothing can overflow."""
    output = op.outputs[0]
    maps = [tensor for tensor in op.operands if tensor.dtype in QUANTISED_TYPES and tensor.quantisation]
    if not maps or output.quantisation is None or not scale_of(output) > 0:
        return 0
    reals = [reach(tensor) * scale_of(tensor) for tensor in maps]
    if op.kind in ("ADD", "SUB"):  # the reference needs the last of its multipliers to be under 1
        largest = 2 * max(map(scale_of, maps)) * MAX_STEPS / 2 ** (15 if output.dtype == "int16" else 20)
    elif op.kind in ("MUL", "PRELU"):
        largest = max(math.prod(reals), reals[0] * (op.kind == "PRELU"))
    elif op.kind == "SQUARED_DIFFERENCE":
        largest = sum(reals) ** 2
    elif op.kind == "SUM":
        largest = reals[0] * maps[0].size / max(output.size, 1)
    elif op.kind in ("LOGISTIC", "TANH"):
        largest = output.dtype == "uint8"  # the other kernels never look at the output's scale
    else:
        largest = max(reals) * max(1, abs(op.options.get("alpha", 1))) * (op.kind in _LINEAR.split())
    return float(largest / scale_of(output))
