"""What TFLite's operators mean, where both rewriting and lowering need to know."""

import math

import numpy as np

from ethos_cp.ir.graph import Op, Tensor

_ACTIVATION_BOUNDS = {
    "RELU": (0.0, math.inf),
    "RELU6": (0.0, 6.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
    "RELU_0_TO_1": (0.0, 1.0),
}


def zero_point_of(tensor: Tensor) -> int:
    return tensor.quantisation.zero_point if tensor.quantisation and tensor.quantisation.zero_points else 0


def type_range(dtype: str) -> tuple[int, int]:
    info = np.iinfo(dtype)
    return int(info.min), int(info.max)


def round_half_away(value: float) -> int:
    """C's `round`."""
    return int(math.copysign(math.floor(abs(value) + 0.5), value))


def fused_activation(op: Op) -> str:
    return str(op.options.get("fused_activation_function", "NONE"))


def activation_steps(activation: str, output: Tensor) -> dict[float, float]:
    """An activation's real bounds, each in steps of the output's scale. TFLite divides in float32."""
    if activation not in _ACTIVATION_BOUNDS or output.quantisation is None:
        return {-math.inf: -math.inf, math.inf: math.inf}
    scale = np.float32(output.quantisation.scale)
    with np.errstate(over="ignore"):
        return {bound: float(np.float32(bound) / scale) for bound in _ACTIVATION_BOUNDS[activation]}


def activation_clamp(activation: str, output: Tensor) -> tuple[int, int]:
    """The stored values that a fused activation, or the ReLU operator of that name, lets through."""
    (low, high), zero = type_range(output.dtype), zero_point_of(output)
    within = (min(max(steps, low - zero), high - zero) for steps in activation_steps(activation, output).values())
    floor, ceiling = (zero + round_half_away(steps) for steps in within)
    return floor, ceiling
