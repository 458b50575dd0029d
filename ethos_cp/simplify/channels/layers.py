"""Operators remade for other channels."""

from dataclasses import replace

import numpy as np

from ethos_cp.ir.graph import Array, Op, Quantisation, Tensor
from ethos_cp.ir.operators import Rescale, Weighted, for_channels, input_zero_point
from ethos_cp.simplify.channels.roles import Channelwise, Mixer, bias_of
from ethos_cp.simplify.parts import holding, reshape, rewired, taken, values


def settled(mixer: Mixer, needed_inputs: Array, constants: Array, needed_outputs: Array) -> Op:
    """The layer with zero weights wherever a channel is not needed, and what constant inputs added in its bias.

    `constants` holds each input channel's distance from the zero point if that is constant, and otherwise 0.
    """
    op, (source, weights) = mixer.op, mixer.op.operands[:2]
    if needed_inputs.all() and needed_outputs.all():
        return op
    live = mixer.weights * needed_outputs[:, None, None]
    folded = live.sum(axis=1) @ np.where(needed_inputs, 0, constants).astype(np.int64)
    bias = bias_of(op)
    if folded.any():
        bias = bias or _zero_bias(source, weights, "int32")
        bias = holding(bias, values(bias) + folded.reshape(bias.shape))
    cleared = holding(weights, (live * needed_inputs).reshape(weights.shape) + input_zero_point(op, 1))
    return replace(op, inputs=(source, cleared, bias) if bias else (source, cleared, *op.inputs[2:]))


def remixed(op: Op, source: Tensor, inputs: Array, outputs: Array, output: Tensor) -> Op:
    """Channel n of `source` is the layer's input channel `inputs[n]`, or -1 for none; likewise `output`."""
    weights, bias = op.operands[1], bias_of(op)
    depth, changes = op.operands[0].shape[-1], {0: source}
    if not is_whole(inputs, depth):
        columns = values(weights).reshape(-1, depth).take(inputs, axis=1)
        columns[:, inputs < 0] = input_zero_point(op, 1)
        changes[1] = weights = holding(weights, columns.reshape(*weights.shape[:-1], -1))
    if not is_whole(outputs, op.outputs[0].shape[-1]):
        changes[1] = taken(weights, outputs, 0)
        if bias:
            changes[2] = taken(bias, outputs, -1)
        op = for_channels(op, outputs)
    return rewired(op, changes, output)


def narrowed(role: Channelwise, computed: dict[int, Tensor], channels: Array, output: Tensor) -> Op:
    """The operator on these channels alone. `computed` has its new inputs by position, but for constants."""
    op = role.op
    if is_whole(channels, role.output.shape[-1]):
        return rewired(op, computed, output)
    if op.kind == "RESHAPE":
        return reshape(op, computed[0], output)
    constants = {at: taken(op.operands[at], channels, -1) for at in role.positions if op.operands[at].data is not None}
    return rewired(for_channels(op, channels), computed | constants, output)


def selecting_convolution(origin: Op, source: Tensor, channels: Array, output: Tensor) -> Op:
    """One kernel that picks channels in any order: with weights of one and a scale of one, it is exact."""
    dtype = "uint8" if source.dtype == "uint8" else "int8"
    ones = np.arange(source.shape[-1]) == channels[:, None, None, None]
    weights = holding(Tensor("selection", (), dtype, Quantisation((1.0,), (0,))), ones)
    bias = _zero_bias(source, weights, "int64" if source.dtype == "int16" else "int32")
    options = {"padding": "VALID", "fused_activation_function": "NONE"}
    steps = dict.fromkeys(("stride_h", "stride_w", "dilation_h_factor", "dilation_w_factor"), 1)
    typed = Weighted((0, 0), Rescale.none(output.dtype))
    return Op("CONV_2D", (source, weights, bias), (output,), options | steps, index=origin.index, typed=typed)


def is_whole(channels: Array, depth: int) -> bool:
    return len(channels) == depth and bool((channels == np.arange(depth)).all())


def _zero_bias(source: Tensor, weights: Tensor, dtype: str) -> Tensor:
    quantisation = None
    if source.quantisation and weights.quantisation:
        scales = (source.quantisation.scale * np.array(weights.quantisation.scales)).astype(np.float32).tolist()
        quantisation = Quantisation(tuple(scales), (0,) * len(scales))
    return holding(Tensor(f"{weights.name}/bias", (), dtype, quantisation), np.zeros(weights.shape[0]))
