"""What the hardware's registers can hold. Every kernel of every rule is checked against this."""

from collections.abc import Iterator

import numpy as np

from ethos_cp.hw.limits import KernelLimits
from ethos_cp.hw.npu import MAX_EXTENT, MAX_SHIFT
from ethos_cp.ir.program import Kernel, Operation, Weights

_SMALLER_TENSOR = "split the tensor, or give it a squarer shape"
_SMALLER_WINDOW = "use a smaller kernel"
_FEWER_INPUTS = "split the layer by input channels"
_RECALIBRATE = "calibrate the model again"

_Row = tuple[str, int, int, int, str]  # what, found, low, high, fix


def out_of_range(kernel: Kernel, limits: KernelLimits) -> str | None:
    for what, found, low, high, fix in _rows(kernel, limits):
        if not low <= found <= high:
            return f"{what} must be {low} to {high}, found {found}: {fix}"
    return None


def _rows(kernel: Kernel, limits: KernelLimits) -> Iterator[_Row]:
    for view in kernel.views:
        for extent in view.shape:
            yield "each side of a feature map", extent, 1, MAX_EXTENT, _SMALLER_TENSOR
    if kernel.scale is not None:
        yield "the rescaling shift", kernel.scale.shift, 0, MAX_SHIFT, _RECALIBRATE
        yield "the rescaling multiplier", kernel.scale.multiplier, 0, (1 << limits.multiplier_bits) - 1, _RECALIBRATE
    if kernel.operation.keeps_axes and not kernel.operation.is_elementwise:
        yield from _window_rows(kernel, limits)
    if kernel.weights is not None:
        yield from _weight_rows(kernel.weights, limits)


def _window_rows(kernel: Kernel, limits: KernelLimits) -> Iterator[_Row]:
    window = kernel.window
    is_pool = kernel.operation in (Operation.MAX_POOL, Operation.MIN_POOL, Operation.AVERAGE_POOL)
    rows, area = (limits.pool_rows, limits.pool_area) if is_pool else (limits.kernel_rows, limits.kernel_area)
    yield "the dilated kernel's height", window.span_y, 1, rows, _SMALLER_WINDOW
    yield "the dilated kernel's area", window.span_y * window.span_x, 1, area, _SMALLER_WINDOW
    for size, count, span, stride, dilation, pad in (
        (kernel.ifm.height, kernel.ofm.height, window.span_y, window.stride_y, window.dilation_y, window.pad_top),
        (kernel.ifm.width, kernel.ofm.width, window.span_x, window.stride_x, window.dilation_x, window.pad_left),
    ):
        after = max((count - 1) * stride + span - pad - size * window.zoom, 0)
        yield "the stride", stride, 1, limits.stride, "use a smaller stride"
        yield "the dilation", dilation, 1, limits.dilation, "use a smaller dilation"
        for side in (pad, after):
            yield "padding", side, 0, limits.most_padding(span, not is_pool), "pad with a PAD operator"


def _weight_rows(weights: Weights, limits: KernelLimits) -> Iterator[_Row]:
    if weights.values[0].size * 255 > limits.weight_sum:
        heaviest = int(np.abs(weights.values).sum((1, 2, 3)).max())
        yield "the sum of a filter's absolute weights", heaviest, 0, limits.weight_sum, _FEWER_INPUTS
    most_bias = (1 << limits.bias_bits - 1) - 1
    for extreme in (np.min, np.max):
        yield "each bias", int(extreme(weights.biases)), -most_bias - 1, most_bias, _RECALIBRATE
        yield "the rescaling shift", int(extreme(weights.shifts)), 0, MAX_SHIFT, _RECALIBRATE
