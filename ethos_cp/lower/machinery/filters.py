"""A layer's weights, biases and multipliers, with the arithmetic of its reference kernel."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ethos_cp.ir.graph import Array, Op, Tensor
from ethos_cp.ir.operators import Weighted
from ethos_cp.ir.program import Operation, Rounding, View, Weights, Window
from ethos_cp.ir.semantics import zero_point_of
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.headroom import require_headroom_for_layer
from ethos_cp.lower.machinery.rescaling import clamp_of
from ethos_cp.lower.machinery.rule import Limit, meaning, one_of, operand, optional_operand, values_of
from ethos_cp.lower.machinery.unsupported import UnsupportedError

_POINTWISE = Window()
_TYPES = ("int8 x int8", "uint8 x uint8", "int16 x int8")
_REQUANTISE = "quantise the whole model to int8, or to int16 with int8 weights"


@dataclass(frozen=True)
class Filters:
    weights: Weights
    rounding: Rounding = Rounding.DOUBLE
    clamp: tuple[int, int] | None = None

    @property
    def values(self) -> Array:
        return self.weights.values

    def with_values(self, values: Array, channels: slice | Array | None = None) -> Filters:
        """Other weights, with the biases and multipliers of these output channels."""
        old, chosen = self.weights, slice(None) if channels is None else channels
        weights = Weights(np.ascontiguousarray(values), old.biases[chosen], old.multipliers[chosen], old.shifts[chosen])
        return replace(self, weights=weights)

    def apply(
        self, build: Builder, ifm: View, ofm: View, window: Window = _POINTWISE, operation: Operation = Operation.CONV
    ) -> None:
        arithmetic = {"rounding": self.rounding, "clamp": self.clamp, "wide_accumulators": ifm.element_bytes == 2}
        build.add(operation, ifm, ofm, window=window, weights=self.weights, **arithmetic)


def unscaled_filters(values: Array, bias: int = 0) -> Filters:
    ones = np.ones(len(values), np.int64)
    return Filters(Weights(values.astype(np.int16), ones * bias, ones, ones * 0))


def picking_filters(picks: Array, depth: int, taps: int = 1) -> Filters:
    """Output channel `i` is element `picks[i]` of a window that is `taps` rows of `depth` channels."""
    return unscaled_filters((picks[:, None] == np.arange(taps * depth)).reshape(len(picks), taps, 1, depth))


def layer_filters(op: Op, source: Tensor, values: Array, bias: Tensor | None) -> Filters:
    """`values` are the operator's second input as (output, y, x, input), minus its zero point."""
    count, layer = len(values), meaning(op, Weighted)
    rescale = layer.rescale
    biases = np.zeros(count, np.int64) if bias is None else values_of(bias).reshape(-1).astype(np.int64)
    if len(biases) != count or len(rescale.multipliers) not in (1, count):
        raise UnsupportedError(
            f"{count} filters must have {count} biases and 1 or {count} scales, "
            f"found {len(biases)} and {len(rescale.multipliers)}: convert the model again"
        )
    if layer.reference_wraps:
        require_headroom_for_layer(source, values, biases, rescale.factors)
    multipliers, shifts = (np.full(count, column, np.int64) for column in (rescale.multipliers, rescale.shifts))
    weights = Weights(np.ascontiguousarray(values, np.int16), biases, multipliers, shifts)
    return Filters(weights, rescale.rounding, clamp_of(rescale, op.outputs[0].dtype))


def centred(op: Op) -> Array:
    return meaning(op, Weighted).centred(values_of(operand(op, 1)))


def layer_limits(ifm_index: int = 0, bias_index: int = 2) -> tuple[Limit, ...]:
    def types(op: Op) -> str:
        return f"{operand(op, ifm_index).dtype} x {operand(op, 1).dtype}"

    def output_type(op: Op) -> str | None:
        found = operand(op, ifm_index).dtype, op.outputs[0].dtype
        return None if found[0] == found[1] else " and ".join(found)

    def bias_type(op: Op) -> str | None:
        bias = optional_operand(op, bias_index)
        allowed = ("int32", "int64") if operand(op, ifm_index).dtype == "int16" else ("int32",)
        return None if bias is None or bias.dtype in allowed else bias.dtype

    def wide_zero_point(op: Op) -> int | None:
        ends = operand(op, ifm_index), op.outputs[0]
        return next((zero_point_of(end) for end in ends if end.dtype == "int16" and zero_point_of(end)), None)

    def unfit_zero_point(op: Op) -> int | None:
        found = zero_point_of(operand(op, 1))
        return None if (0 <= found <= 255 if operand(op, 1).dtype == "uint8" else -128 <= found <= 127) else found

    return (
        one_of("input and weight types", types, _TYPES, _REQUANTISE),
        Limit("input and output types must be equal", output_type, _REQUANTISE),
        Limit("the bias must be int32, or int64 with an int16 input", bias_type, _REQUANTISE),
        Limit("int16 zero points must be 0", wide_zero_point, "quantise int16 tensors symmetrically"),
        Limit("the weights' zero point must fit their type", unfit_zero_point, _REQUANTISE),
    )
