"""UNIDIRECTIONAL_SEQUENCE_LSTM, unrolled in time, with TensorFlow Lite Micro's arithmetic.

The four gates share each kernel that can serve them all, and so do the rows of a batch.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ethos_cp.ir.graph import Op, Tensor
from ethos_cp.ir.program import BuiltIn, Operation, Rounding, Scale, View, Weights
from ethos_cp.lower.builder import Builder
from ethos_cp.lower.maths.kernels import combine, convolve, like, place, with_zero_point
from ethos_cp.lower.maths.unary import BUILT_IN_STEPS
from ethos_cp.lower.rules import SAME_TYPE, Limit, Rule, between, constant, one_of, operand, optional_operand, values_of
from ethos_cp.lower.scaling import (
    quantise_multiplier,
    quantise_multipliers,
    reduce_multipliers,
    scale_of,
    zero_point_of,
)
from ethos_cp.lower.views import crop, raw, swap_rows_and_columns

# Positions among the operator's inputs. Gates are taken in the order input, forget, output, cell.
_INPUT_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES = (1, 2, 4, 3), (5, 6, 8, 7), (12, 13, 15, 14)
_HIDDEN, _CELL = 18, 19
_VARIANTS = {"peepholes": (9, 10, 11), "a projection": (16, 17), "layer normalisation": (20, 21, 22, 23)}

_GATE_INPUT_SCALE = 2.0**-12
_GATE_SCALE = 2.0**-15
# The reference saturates a gate's input at 8, and the NPU does not. These are the sigmoids of -8 and 8.
_SIGMOID_BOUNDS = (11, 32757)


@dataclass(frozen=True)
class _Cell:
    op: Op
    build: Builder
    input_weights: Weights
    recurrent_weights: Weights

    def step(self, x: View, hidden: View, cell: View, new_hidden: View, new_cell: View) -> None:
        build, units = self.build, cell.depth
        cell_scale, hidden_scale = (scale_of(operand(self.op, index)) for index in (_CELL, _HIDDEN))
        terms = [self._project(x, self.input_weights), self._project(hidden, self.recurrent_weights)]
        gates = self._activate(terms, slice(3 * units), BuiltIn.SIGMOID, _SIGMOID_BOUNDS)
        candidate = self._activate(terms, slice(3 * units, None), BuiltIn.TANH, None)
        admit, keep, emit = (crop(gates, c=slice(gate * units, (gate + 1) * units)) for gate in range(3))
        admitted = self._gate(candidate, admit, _GATE_SCALE / cell_scale, like(build, cell))
        kept = self._gate(cell, keep, 1, like(build, cell))
        combine(build, Operation.ADD, kept, admitted, new_cell, clamp=self._cell_bounds(cell_scale))
        power = round(math.log2(cell_scale))
        scale = Scale((BUILT_IN_STEPS >> 12) << max(power + 12, 0), max(-12 - power, 0))
        squashed = build.map_values(new_cell, like(build, cell), scale, activation=BuiltIn.TANH)
        self._gate(squashed, emit, _GATE_SCALE / hidden_scale, new_hidden)

    def _project(self, values: View, weights: Weights) -> View:
        sums = place(self.build, "int16", (values.height, values.width, len(weights.values)))
        rounding = Rounding.NATURAL if values.dtype == "int16" else Rounding.DOUBLE
        return convolve(self.build, Operation.CONV, values, sums, weights, rounding=rounding)

    def _activate(
        self, terms: Sequence[View], channels: slice, function: BuiltIn, bounds: tuple[int, int] | None
    ) -> View:
        a, b = (crop(term, c=channels) for term in terms)
        scale = Scale(int(BUILT_IN_STEPS * _GATE_INPUT_SCALE), 0)
        return combine(self.build, Operation.ADD, a, b, "int16", scale=scale, activation=function, clamp=bounds)

    def _gate(self, values: View, gate: View, ratio: float, result: View) -> View:
        return combine(self.build, Operation.MUL, values, gate, result, scale=quantise_multiplier(ratio * _GATE_SCALE))

    def _cell_bounds(self, cell_scale: float) -> tuple[int, int] | None:
        clip = self.op.options.get("cell_clip", 0)
        limit = int(min(clip / cell_scale, 32767))
        return (-limit, limit) if clip > 0 else None


def _lower_lstm(op: Op, build: Builder) -> None:
    source, hidden_state = op.operands[0], operand(op, _HIDDEN)
    inputs, outputs = build.view(source), with_zero_point(build.view(op.outputs[0]), zero_point_of(hidden_state))
    if not op.options.get("time_major"):
        inputs, outputs = swap_rows_and_columns(inputs), swap_rows_and_columns(outputs)
    state_shape = (1, outputs.width, outputs.depth)
    first_hidden, first_cell = build.view(hidden_state, state_shape), raw(build.view(operand(op, _CELL), state_shape))
    weights = _stacked(op, source, _INPUT_WEIGHTS, _BIASES), _stacked(op, hidden_state, _RECURRENT_WEIGHTS, ())
    lstm, hidden, cell = _Cell(op, build, *weights), first_hidden, first_cell
    for time in range(inputs.height):
        x, new_hidden = (crop(view, y=slice(time, time + 1)) for view in (inputs, outputs))
        lstm.step(x, hidden, cell, new_hidden, first_cell)
        hidden = new_hidden
    build.move(hidden, first_hidden)


def _stacked(op: Op, source: Tensor, weight_indices: Sequence[int], bias_indices: Sequence[int]) -> Weights:
    """The four gates' weights as one convolution."""
    tensors = [operand(op, index) for index in weight_indices]
    values = np.concatenate([values_of(tensor).astype(np.int16) - zero_point_of(tensor) for tensor in tensors])
    biases = np.concatenate([values_of(operand(op, index)) for index in bias_indices] or [np.zeros(len(values))])
    reals = np.array([scale_of(source) * scale_of(tensor) / _GATE_INPUT_SCALE for tensor in tensors])
    scales = quantise_multipliers(reals.repeat(len(values) // len(tensors)))
    scales = reduce_multipliers(*scales) if source.dtype == "int16" else scales
    return Weights(values[:, None, None, :], biases.astype(np.int64), *scales)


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
