"""Gives kernels forms that a U85 is known to run. Each rewrite keeps every bit."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from ethos_cp.hw.sigmoid import SIGMOID_TABLE
from ethos_cp.hw.u85.npus import U85Npu
from ethos_cp.ir.program import BuiltIn, Kernel, Lut, Operation, Rounding, Scale, View, Window
from ethos_cp.ir.semantics import type_range
from ethos_cp.lower.capabilities import KernelRewrite
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.kernels import scale_channels, uniform_weights, widen
from ethos_cp.lower.machinery.luts import segment_lut
from ethos_cp.lower.machinery.staging import copy_of, dense_like, is_copy, with_staged_input, with_staged_output
from ethos_cp.lower.machinery.turning import transposed
from ethos_cp.lower.machinery.views import crop, is_transposed, reversed_axes, stored_axes
from ethos_cp.lower.passes import conservative
from ethos_cp.npu.u85.accumulators import is_wide
from ethos_cp.npu.u85.blocks import has_block, shape_of

_REARRANGERS = (Operation.CONV, Operation.DEPTHWISE, Operation.MAX_POOL, Operation.AVERAGE_POOL, Operation.NO_POOL)


def objection(kernel: Kernel) -> str | None:
    for view in kernel.inputs:
        if view.dtype == "int16" and view.zero_point:
            return f"a 16-bit input's zero point must be 0, found {view.zero_point}: quantise it symmetrically"
    if kernel.weights and not is_wide(kernel):
        largest = int(np.abs(kernel.weights.biases + 0.5).max())
        if largest >= 1 << 31:
            return f"each bias must fit 32 bits, found {largest}: calibrate the model again"
    return None


def stores_planes(npu: U85Npu, kernel: Kernel) -> bool:
    """Vela's elementwise kernels store only whole planes. One that narrows its input is better off in a chain."""
    if kernel.ofm.element_bytes > 2:
        return False
    if kernel.operation.is_elementwise:
        is_whole = stored_axes(kernel.ofm) == (2, 0, 1) or kernel.ofm.width == 1  # a column will be laid down
        return is_whole and kernel.ifm.element_bytes <= kernel.ofm.element_bytes
    return kernel.operation in _REARRANGERS and has_block(npu, shape_of(kernel, npu))


def _with_plain_inputs(build: Builder, kernel: Kernel) -> list[Kernel]:
    """Only a copy can be made to read across. Another kernel is turned whole, or gets a copy of its input."""
    across = [view for view in kernel.inputs if is_transposed(view)]
    if not across or kernel.operation is Operation.TRANSPOSE or is_copy(kernel):
        return []
    if kernel.operation.keeps_axes and kernel.window.span_x <= build.limits.kernel_rows:
        other = transposed(kernel)
        if not any(map(is_transposed, other.inputs)):
            return [other]
    return with_staged_input(build, kernel, across[0])


def _with_storable_output(npu: U85Npu, build: Builder, kernel: Kernel) -> list[Kernel]:
    """Convolutions and pools can transpose their output or reverse one axis of it, but not both."""
    if kernel.ofm.plane_bytes:
        if not stores_planes(npu, kernel):  # another rewrite has handed the output on to it
            return with_staged_output(build, kernel)
        return [transposed(kernel)] if kernel.operation.is_elementwise and kernel.ofm.width == 1 else []
    backwards = reversed_axes(kernel.ofm)
    changes = len(backwards) + (is_transposed(kernel.ofm) or is_transposed(kernel.ifm))
    if kernel.operation.moves_channels:
        is_storable = not (backwards if kernel.operation is Operation.TRANSPOSE else changes)
    else:
        is_storable = changes <= (kernel.operation in _REARRANGERS)
    if is_storable:
        return []
    if not is_copy(kernel):
        return with_staged_output(build, kernel)
    axis = "yx"[backwards[0]]
    staged, flip = dense_like(build, kernel.ofm), {axis: slice(None, None, -1)}
    first = replace(kernel, ofm=staged if is_transposed(kernel.ifm) else crop(staged, **flip))
    return [
        first,
        copy_of(kernel, staged, kernel.ofm if is_transposed(kernel.ifm) else crop(kernel.ofm, **flip)),
    ]


def _with_built_in_table(build: Builder, kernel: Kernel) -> list[Kernel]:
    """The NPU does not clamp what a built-in function gives, so another kernel does."""
    if not isinstance(kernel.activation, BuiltIn) or kernel.built_in_lut:
        return []
    own = replace(kernel, built_in_lut=_built_in_lut(), clamp=None)
    if kernel.clamp in (None, type_range("int16")):
        return [own]
    staged = dense_like(build, kernel.ofm)
    return [replace(own, ofm=staged), replace(copy_of(kernel, staged, kernel.ofm), clamp=kernel.clamp)]


@cache
def _built_in_lut() -> Lut:
    """The sigmoid less a half, for both signs. Tanh is the same curve on other scales, so the two never reload."""
    upper = SIGMOID_TABLE - 32768
    knots = np.concatenate((-upper[-1:], -upper[:0:-1], upper, upper[-1:]))
    return segment_lut(knots[:-1], np.diff(knots))


def _with_whole_clamp(build: Builder, kernel: Kernel) -> list[Kernel]:
    return [] if kernel.built_in_lut else conservative.with_whole_clamp(build, kernel)


def _with_short_multipliers(build: Builder, kernel: Kernel) -> list[Kernel]:
    """A 16-bit convolution has 48-bit sums and 15-bit multipliers. For longer ones, its sums are scaled afterwards."""
    weights = kernel.weights
    if not (weights and kernel.wide_accumulators) or is_wide(kernel):
        return []
    unscaled = replace(weights, multipliers=np.ones_like(weights.shifts), shifts=np.zeros_like(weights.shifts))
    sums = build.scratch("sums", "int32", kernel.ofm.shape)
    first = replace(kernel, ofm=sums, weights=unscaled, clamp=None, activation=None, clip_type=None)
    return [replace(first, rounding=Rounding.NATURAL), *_scaling(build, sums, kernel)]


def _with_signed_input(build: Builder, kernel: Kernel) -> list[Kernel]:
    """Only an elementwise kernel reads uint16. Nothing but a copy or a change of scale is ever asked to."""
    if kernel.ifm.dtype != "uint16" or kernel.operation.is_elementwise:
        return []
    if kernel.weights:
        return _scaling(build, widen(build, kernel.ifm), kernel)
    return [replace(kernel, operation=Operation.MUL, scalar=1)] if is_copy(kernel) else []


def _scaling(build: Builder, values: View, kernel: Kernel) -> list[Kernel]:
    """All that is built so far, and then kernels that finish 32-bit values as a convolution would its sums."""
    assert kernel.weights
    scale_channels(build, values, kernel.weights.multipliers, kernel.weights.shifts, kernel.rounding)
    *steps, last = (item for item in build.items if isinstance(item, Kernel))
    end = replace(last, ofm=kernel.ofm, clamp=kernel.clamp, activation=kernel.activation, clip_type=kernel.clip_type)
    return [*steps, end]


def _with_weighted_sum(build: Builder, kernel: Kernel) -> list[Kernel]:
    """Vela's pools round once. It takes other sums with a depthwise kernel."""
    window, scale = kernel.window, kernel.scale
    is_sum = kernel.operation is Operation.AVERAGE_POOL and kernel.rounding is Rounding.DOUBLE and window != Window()
    fits = window.height <= build.limits.kernel_rows and window.height * window.width <= build.limits.kernel_area
    return [_as_depthwise(kernel, scale)] if is_sum and fits and scale else []


def _without_strided_sum(_: Builder, kernel: Kernel) -> list[Kernel]:
    """Vela never gives a stride to a sum of one element. It does to a maximum, and to a depthwise kernel."""
    window, ifm, ofm = kernel.window, kernel.ifm, kernel.ofm
    skips = window.height == window.width == 1 and max(window.stride_y, window.stride_x) > 1
    if not (kernel.operation is Operation.AVERAGE_POOL and skips and kernel.scale):
        return []
    if kernel.scale == Scale() and (ifm.dtype, ifm.zero_point) == (ofm.dtype, ofm.zero_point):
        return [replace(kernel, operation=Operation.MAX_POOL, scale=None, rounding=Rounding.DOUBLE)]
    return [_as_depthwise(kernel, kernel.scale)]


def _as_depthwise(kernel: Kernel, scale: Scale) -> Kernel:
    weights = uniform_weights(np.ones((kernel.ofm.depth, kernel.window.height, kernel.window.width, 1)), scale)
    is_16 = kernel.ifm.element_bytes == 2
    return replace(kernel, operation=Operation.DEPTHWISE, weights=weights, scale=None, wide_accumulators=is_16)


def rewrites_for(npu: U85Npu) -> tuple[KernelRewrite, ...]:
    return (
        conservative.as_average,
        _without_strided_sum,
        _with_signed_input,
        _with_short_multipliers,
        _with_plain_inputs,
        partial(_with_storable_output, npu),
        conservative.with_scalar,
        _with_whole_clamp,
        _with_built_in_table,
    )


CONSERVATIVE_REWRITES = (conservative.with_plain_output, conservative.with_wide_operands, _with_weighted_sum)
