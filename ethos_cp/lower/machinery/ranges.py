"""What the hardware's registers can hold. Every kernel of every rule is checked against this."""

from collections.abc import Iterator

import numpy as np

from ethos_cp.hw.npu import MAX_EXTENT, MAX_SHIFT
from ethos_cp.ir.program import Kernel, Operation, Weights

MAX_STRIDE = 3
MAX_DILATION = 2
MAX_PADDING = 127
MAX_KERNEL_ROWS = 64
MAX_KERNEL_AREA = 4096
MAX_POOL_ROWS = 256
MAX_POOL_AREA = 65536
MAX_PADDED_AVERAGE_SIDE = 8
MAX_WEIGHT_SUM = 127 * 65536
MAX_BIAS = (1 << 39) - 1

_SMALLER_TENSOR = "split the tensor, or give it a squarer shape"
_SMALLER_WINDOW = "use a smaller kernel"
_RECALIBRATE = "calibrate the model again"

_Row = tuple[str, int, int, int, str]  # what, found, low, high, fix


def out_of_range(kernel: Kernel) -> str | None:
    for what, found, low, high, fix in _rows(kernel):
        if not low <= found <= high:
            return f"{what} must be {low} to {high}, found {found}: {fix}"
    return None


def _rows(kernel: Kernel) -> Iterator[_Row]:
    for view in kernel.views:
        for extent in view.shape:
            yield "each side of a feature map", extent, 1, MAX_EXTENT, _SMALLER_TENSOR
    if kernel.scale is not None:
        yield "the rescaling shift", kernel.scale.shift, 0, MAX_SHIFT, _RECALIBRATE
        yield "the rescaling multiplier", kernel.scale.multiplier, 0, (1 << 32) - 1, _RECALIBRATE
    if kernel.scale is not None and kernel.operation is Operation.MUL and kernel.ifm.element_bytes == 4:
        # With no shift an overflow is known to wrap.
        yield "the shift of a 32-bit product", kernel.scale.shift, 1, MAX_SHIFT, _RECALIBRATE
    if not kernel.operation.is_elementwise:
        yield from _window_rows(kernel)
    if kernel.weights is not None:
        yield from _weight_rows(kernel.weights)


def _window_rows(kernel: Kernel) -> Iterator[_Row]:
    window = kernel.window
    is_pool = kernel.operation in (Operation.MAX_POOL, Operation.AVERAGE_POOL)
    rows, area = (MAX_POOL_ROWS, MAX_POOL_AREA) if is_pool else (MAX_KERNEL_ROWS, MAX_KERNEL_AREA)
    yield "the dilated kernel's height", window.span_y, 1, rows, _SMALLER_WINDOW
    yield "the dilated kernel's area", window.span_y * window.span_x, 1, area, _SMALLER_WINDOW
    for size, count, span, stride, dilation, pad in (
        (kernel.ifm.height, kernel.ofm.height, window.span_y, window.stride_y, window.dilation_y, window.pad_top),
        (kernel.ifm.width, kernel.ofm.width, window.span_x, window.stride_x, window.dilation_x, window.pad_left),
    ):
        after = max((count - 1) * stride + span - pad - size * window.zoom, 0)
        yield "the stride", stride, 1, MAX_STRIDE, "use a smaller stride"
        yield "the dilation", dilation, 1, MAX_DILATION, "use a smaller dilation"
        yield "leading padding", pad, 0, min(span - 1, MAX_PADDING), "pad with a PAD operator"
        yield "trailing padding", after, 0, min(span - 1, MAX_PADDING + 1), "pad with a PAD operator"


def _weight_rows(weights: Weights) -> Iterator[_Row]:
    if weights.values[0].size * 255 > MAX_WEIGHT_SUM:
        heaviest = int(np.abs(weights.values).sum((1, 2, 3)).max())
        yield "the sum of a filter's absolute weights", heaviest, 0, MAX_WEIGHT_SUM, "split the layer by input channels"
    for extreme in (np.min, np.max):
        yield "each bias", int(extreme(weights.biases)), -MAX_BIAS - 1, MAX_BIAS, _RECALIBRATE
        yield "the rescaling shift", int(extreme(weights.shifts)), 0, MAX_SHIFT, _RECALIBRATE
