"""What convolutions and pools compute. Feature maps are int64 arrays (y, x, channel)."""

from collections.abc import Callable, Iterator
from functools import reduce

import numpy as np

from ethos_cp.ir.graph import Array
from ethos_cp.ir.program import Operation, Upscale
from ethos_cp.sim.commands import KernelCommand

BELOW_ALL = -(1 << 40)


def framed_input(command: KernelCommand, ifm: Array, padding: float = 0) -> Array:
    """The input as the window sees it: upscaled, then padded."""
    window, (height, width, _) = command.window, command.shape
    rows, columns = (height - 1) * window.stride_y + window.span_y, (width - 1) * window.stride_x + window.span_x
    if window.upscale is not Upscale.NONE:
        ifm = ifm.repeat(2, axis=0).repeat(2, axis=1)
        if window.upscale is Upscale.ZEROS:
            ifm[1::2] = ifm[:, 1::2] = 0
    if not command.is_padded:
        return ifm[:rows, :columns]
    framed = np.full((rows, columns, ifm.shape[2]), padding, ifm.dtype)
    inside = framed[window.pad_top : rows - command.pad_bottom, window.pad_left : columns - command.pad_right]
    inside[:] = ifm[: inside.shape[0], : inside.shape[1]]
    return framed


def convolve(command: KernelCommand, ifm: Array, weights: Array) -> Array:
    """In float64, which is fast and holds any 48-bit sum exactly."""
    framed, factors = framed_input(command, ifm.astype(np.float64)), weights.astype(np.float64)
    sums = np.zeros(command.shape)
    for y, rows in enumerate(_rows(command)):
        for x, columns in enumerate(_columns(command)):
            met = framed[rows, columns]
            if command.operation is Operation.DEPTHWISE:
                sums += met * factors[:, y, x, 0]
            else:
                sums += (met.reshape(-1, met.shape[2]) @ factors[:, y, x].T).reshape(sums.shape)
    return sums.astype(np.int64)


def pool(command: KernelCommand, framed: Array, combine: Callable[[Array, Array], Array]) -> Array:
    down = reduce(combine, (framed[rows] for rows in _rows(command)))
    return reduce(combine, (down[:, columns] for columns in _columns(command)))


def _taps(taps: int, dilation: int, outputs: int, stride: int) -> Iterator[slice]:
    """For each tap along one axis, the inputs that it meets."""
    return (slice(tap * dilation, tap * dilation + (outputs - 1) * stride + 1, stride) for tap in range(taps))


def _rows(command: KernelCommand) -> Iterator[slice]:
    return _taps(command.window.height, command.window.dilation_y, command.shape.height, command.window.stride_y)


def _columns(command: KernelCommand) -> Iterator[slice]:
    return _taps(command.window.width, command.window.dilation_x, command.shape.width, command.window.stride_x)


def real_elements(command: KernelCommand, ifm: Array) -> Array:
    """How many of each window's elements are not padding."""
    return np.maximum(pool(command, framed_input(command, np.ones_like(ifm[:, :, :1])), np.add), 1)
