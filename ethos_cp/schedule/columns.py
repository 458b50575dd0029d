"""Moves columns into channels for convolutions whose few input channels leave most of the MAC array idle."""

from dataclasses import replace

import numpy as np

from ethos_cp.integers import ceil_div
from ethos_cp.ir.program import Buffer, Kernel, Operation, Upscale, View, Weights, Window
from ethos_cp.schedule.costs import CostModel

WORTHWHILE_SHARE = 0.9  # of the cycles before
EXTRA_KERNEL_CYCLES = 800  # for its commands, weights and drain


def folded(kernel: Kernel, model: CostModel) -> tuple[Kernel, ...]:
    """Reads each stride's worth of columns as one pixel. That is only a view, so it costs no memory."""
    ifm, window, factor = kernel.ifm, kernel.window, kernel.window.stride_x
    dense = ifm.stride_x == ifm.depth * ifm.element_bytes
    if not (kernel.weights and _is_shallow(kernel, model) and dense and factor > 1 and ifm.width % factor == 0):
        return (kernel,)
    lead = -window.pad_left % factor
    width = ceil_div(lead + window.width, factor)
    values = np.pad(kernel.weights.values, ((0, 0), (0, 0), (lead, width * factor - lead - window.width), (0, 0)))
    rewritten = replace(
        kernel,
        ifm=replace(ifm, width=ifm.width // factor, depth=ifm.depth * factor, stride_x=ifm.stride_x * factor),
        window=replace(window, width=width, stride_x=1, pad_left=ceil_div(window.pad_left, factor)),
        weights=replace(kernel.weights, values=values.reshape(len(values), window.height, width, -1)),
    )
    return (rewritten,) if model.busy_cycles(rewritten) <= WORTHWHILE_SHARE * model.busy_cycles(kernel) else (kernel,)


def gathered(kernel: Kernel, model: CostModel) -> tuple[Kernel, ...]:
    """First copies each window's columns into the channels of one pixel, by a convolution that picks them."""
    ifm, window = kernel.ifm, kernel.window
    if not (kernel.weights and _is_shallow(kernel, model) and window.width > 1):
        return folded(kernel, model)
    depth = window.width * ifm.depth
    buffer = Buffer(f"{kernel.origin.name}/columns", ifm.height * kernel.ofm.width * depth * ifm.element_bytes)
    columns = View.dense(buffer, ifm.dtype, (ifm.height, kernel.ofm.width, depth), ifm.zero_point)
    picks = np.eye(depth, dtype=np.int16).reshape(depth, 1, window.width, ifm.depth)
    zeros = np.zeros(depth, np.int64)
    gather = Kernel(
        Operation.CONV,
        ifm,
        columns,
        kernel.origin,
        window=Window(width=window.width, stride_x=window.stride_x, pad_left=window.pad_left),
        weights=Weights(picks, zeros, zeros + (1 << 30), zeros + 30),
        wide_accumulators=kernel.wide_accumulators,
    )
    values = kernel.weights.values
    rest = replace(
        kernel,
        ifm=columns,
        window=replace(window, width=1, stride_x=1, pad_left=0),
        weights=replace(kernel.weights, values=values.reshape(len(values), window.height, 1, depth)),
    )
    (other,) = folded(kernel, model)
    cycles = model.busy_cycles(gather) + model.busy_cycles(rest) + EXTRA_KERNEL_CYCLES
    return (gather, rest) if cycles <= WORTHWHILE_SHARE * model.busy_cycles(other) else (other,)


def _is_shallow(kernel: Kernel, model: CostModel) -> bool:
    window = kernel.window
    last_start = (kernel.ofm.width - 1) * window.stride_x - window.pad_left
    meets_input = window.pad_left < window.span_x and last_start < kernel.ifm.width
    plain = window.dilation_x == 1 and window.upscale is Upscale.NONE and meets_input
    return kernel.operation is Operation.CONV and plain and kernel.ifm.depth <= model.shallow_depth
