"""UNIDIRECTIONAL_SEQUENCE_LSTM, unrolled in time, with TensorFlow Lite Micro's arithmetic.

The three sigmoid gates share their kernels, unless memory is short, and so do the rows of a batch.
Stacking the fourth gate too would save two kernels a step, but neither activation could then run in place.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ethos_cp.ir.graph import Array, Op, Tensor
from ethos_cp.ir.program import BuiltIn, Operation, Rounding, Scale, View, Weights
from ethos_cp.ir.semantics import zero_point_of
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.headroom import require_headroom_for_layer
from ethos_cp.lower.machinery.kernels import Destination, combine, convolve, like, place, spans, with_zero_point
from ethos_cp.lower.machinery.rule import (
    SAME_TYPE,
    Limit,
    Rule,
    between,
    constant,
    one_of,
    operand,
    optional_operand,
    values_of,
)
from ethos_cp.lower.machinery.scaling import quantise_multiplier, quantise_multipliers, reduce_multipliers, scale_of
from ethos_cp.lower.machinery.views import crop, raw, swap_rows_and_columns
from ethos_cp.lower.rules.unary import BUILT_IN_STEPS

# Positions among the operator's inputs. Gates are taken in the order input, forget, output, cell.
_INPUT_WEIGHTS: Sequence[int] = (1, 2, 4, 3)
_RECURRENT_WEIGHTS: Sequence[int] = (5, 6, 8, 7)
_BIASES: Sequence[int] = (12, 13, 15, 14)
_HIDDEN, _CELL = 18, 19
_VARIANTS = {"peepholes": (9, 10, 11), "a projection": (16, 17), "layer normalisation": (20, 21, 22, 23)}

_GATE_INPUT_BITS = 12  # of fraction
_GATE_SCALE = 2.0**-15
# The reference saturates a gate's input at 8, and the NPU does not. These are the sigmoids of -8 and 8.
_SIGMOID_BOUNDS = (11, 32757)


class _Gates(NamedTuple):
    """Gates with one activation, stacked along the depth."""

    input_weights: Weights
    recurrent_weights: Weights
    function: BuiltIn
    bounds: tuple[int, int] | None

    def evaluate(self, build: Builder, x: View, hidden: View) -> View:
        terms = _project(build, x, self.input_weights), _project(build, hidden, self.recurrent_weights)
        scale = Scale(BUILT_IN_STEPS >> _GATE_INPUT_BITS, 0)
        return combine(build, Operation.ADD, *terms, "int16", scale=scale, activation=self.function, clamp=self.bounds)


def _project(build: Builder, values: View, weights: Weights) -> View:
    sums = place(build, "int16", (values.height, values.width, len(weights.values)))
    rounding = Rounding.NATURAL if values.dtype == "int16" else Rounding.DOUBLE
    return convolve(build, Operation.CONV, values, sums, weights, rounding=rounding)


def _update(op: Op, build: Builder, gates: Sequence[View], candidate: View, cell: View, hidden: View) -> None:
    """Rewrites the cell state, and writes a new hidden state."""
    cell_scale, hidden_scale = (scale_of(operand(op, index)) for index in (_CELL, _HIDDEN))

    def gated(values: View, gate: int, ratio: float, result: Destination = "int16") -> View:
        scale = quantise_multiplier(ratio * _GATE_SCALE)
        return combine(build, Operation.MUL, values, gates[gate], result, scale=scale)

    clip = op.options.get("cell_clip", 0)
    limit = int(min(clip / cell_scale, 32767))
    terms = gated(candidate, 0, _GATE_SCALE / cell_scale), gated(cell, 1, 1)
    combine(build, Operation.ADD, *terms, cell, clamp=(-limit, limit) if clip > 0 else None)
    excess_bits = round(math.log2(cell_scale)) + _GATE_INPUT_BITS
    scale = Scale(BUILT_IN_STEPS >> _GATE_INPUT_BITS << max(excess_bits, 0), max(-excess_bits, 0))
    squashed = build.map_values(cell, like(build, cell), scale, activation=BuiltIn.TANH)
    gated(squashed, 2, _GATE_SCALE / hidden_scale, hidden)


def _lower_lstm(op: Op, build: Builder) -> None:
    source, hidden_state = op.operands[0], operand(op, _HIDDEN)
    inputs, outputs = build.view(source), with_zero_point(build.view(op.outputs[0]), zero_point_of(hidden_state))
    if not op.options.get("time_major"):
        inputs, outputs = swap_rows_and_columns(inputs), swap_rows_and_columns(outputs)
    state_shape = (1, outputs.width, outputs.depth)
    state, cell = build.view(hidden_state, state_shape), raw(build.view(operand(op, _CELL), state_shape))
    groups = spans(3, 1 if build.takes("apart") else 3)
    sigmoids = [_Gates(*_weights(op, group), BuiltIn.SIGMOID, _SIGMOID_BOUNDS) for group in groups]
    candidates = _Gates(*_weights(op, slice(3, 4)), BuiltIn.TANH, None)
    hidden = state
    for time in range(inputs.height):
        x, result = (crop(view, y=slice(time, time + 1)) for view in (inputs, outputs))
        stacks = [each.evaluate(build, x, hidden) for each in sigmoids]
        gates = [crop(stack, c=part) for stack in stacks for part in spans(stack.depth, cell.depth)]
        _update(op, build, gates, candidates.evaluate(build, x, hidden), cell, result)
        hidden = result
    build.move(hidden, state)


def _weights(op: Op, gates: slice) -> tuple[Weights, Weights]:
    """For the input, and for the hidden state."""
    biases = np.concatenate([values_of(operand(op, index)) for index in _BIASES[gates]]).astype(np.int64)

    def stacked(source: Tensor, indices: Sequence[int], offsets: Array) -> Weights:
        tensors = [operand(op, index) for index in indices]
        values = np.concatenate([values_of(tensor).astype(np.int16) - zero_point_of(tensor) for tensor in tensors])
        reals = np.array([scale_of(source) * scale_of(tensor) * 2**_GATE_INPUT_BITS for tensor in tensors])
        reals = reals.repeat(len(values) // len(tensors))
        require_headroom_for_layer(source, values, offsets, reals)
        scales = quantise_multipliers(reals)
        scales = reduce_multipliers(*scales) if source.dtype == "int16" else scales
        return Weights(values[:, None, None, :], offsets, *scales)

    return (
        stacked(op.operands[0], _INPUT_WEIGHTS[gates], biases),
        stacked(operand(op, _HIDDEN), _RECURRENT_WEIGHTS[gates], np.zeros_like(biases)),
    )


def _variant(op: Op) -> str | None:
    if not all(optional_operand(op, index) for index in (*_INPUT_WEIGHTS, *_RECURRENT_WEIGHTS, *_BIASES)):
        return "a coupled input gate"
    return next((name for name, indices in _VARIANTS.items() if any(optional_operand(op, i) for i in indices)), None)


def _odd_type(op: Op) -> str | None:
    wanted = dict.fromkeys((*_INPUT_WEIGHTS, *_RECURRENT_WEIGHTS), "int8") | {
        _CELL: "int16",
        _HIDDEN: op.outputs[0].dtype,
    }
    tensors = ((operand(op, index), dtype) for index, dtype in wanted.items())
    return next((f"{tensor.dtype} in {tensor.name!r}" for tensor, dtype in tensors if tensor.dtype != dtype), None)


def _fixed_state(op: Op) -> str | None:
    return next((repr(operand(op, i).name) for i in (_HIDDEN, _CELL) if not operand(op, i).is_variable), None)


_PLAIN = "use a plain Keras LSTM with full integer quantisation"

RULES = (
    Rule(
        ("UNIDIRECTIONAL_SEQUENCE_LSTM",),
        _lower_lstm,
        (
            SAME_TYPE,
            between("the rank", lambda op: len(op.operands[0].shape), 3, 3, _PLAIN),
            Limit("the cell must have four gates and no peepholes, projection or normalisation", _variant, _PLAIN),
            Limit("weights must be int8, the cell state int16 and the hidden state as the output", _odd_type, _PLAIN),
            Limit("both states must be variable tensors", _fixed_state, _PLAIN),
            constant("weights and biases", *_INPUT_WEIGHTS, *_RECURRENT_WEIGHTS, *_BIASES),
            one_of("the activation", lambda op: op.options.get("fused_activation_function"), ("TANH",), _PLAIN),
        ),
        types=("int8", "int16"),
    ),
)
