"""Lets a fully connected layer read its input a few rows at a time, so that the input need never be whole."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from ethos_cp.hw.limits import KernelLimits
from ethos_cp.integers import ceil_div
from ethos_cp.ir.program import Buffer, Kernel, Operation, Scale, View, Weights, Window
from ethos_cp.schedule.geometry import RowGeometry

PARTS = 16  # a power of two
LEAST_SAVING = 2  # the input must be so many times as large as the partial sums


def summed(kernel: Kernel, source: RowGeometry, limits: KernelLimits) -> tuple[Kernel, ...]:
    """A 32-bit sum for each part of the rows, their total, and the layer's own scale. `source` is as it is written."""
    weights, ifm, units = kernel.weights, kernel.ifm, kernel.ofm.depth
    is_flat = kernel.operation is Operation.CONV and kernel.window == Window() and ifm.shape[:2] == (1, 1)
    if kernel.links or not (weights and is_flat and source.pixel_bytes and ifm.depth == ifm.buffer.size_bytes):
        return (kernel,)
    scales = set(zip(weights.multipliers.tolist(), weights.shifts.tolist(), strict=True))
    count = min(PARTS, 1 << source.lines.bit_length() - 1)
    while count > 1 and 4 * units * count * LEAST_SAVING > ifm.depth:
        count //= 2
    rows = ceil_div(source.lines, count)
    largest_sum = 255 * np.abs(weights.values).sum((1, 2, 3)) + np.abs(weights.biases)
    fits = rows <= limits.kernel_rows and rows * source.width <= limits.kernel_area and largest_sum.max() < 1 << 31
    # A 32-bit product has one shift for all channels, and needs it to be at least 1.
    if count < 2 or not fits or len(scales) > 1 or not weights.shifts[0] or kernel.activation:
        return (kernel,)

    def sums(parts: int) -> View:
        buffer = Buffer(f"{kernel.origin.name}/sums{parts}", 4 * units * parts)
        return View.dense(buffer, "int32", (1, parts, units))

    def columns(view: View, first: int, width: int) -> View:
        return replace(view, width=width, offset=first * view.stride_x)

    found, total, ones = [], sums(count), np.ones(units, np.int64)
    values = weights.values.reshape(units, source.lines, source.width, source.depth)
    # A ring of `rows` then wraps only between parts. The last parts are cut again, to make up their number.
    edges = sorted(sorted(range(source.lines), key=lambda line: (line % rows > 0, -line))[:count])
    for part, (first, end) in enumerate(pairwise([*edges, source.lines])):
        shape, offset = (end - first, source.width, source.depth), first * source.line_bytes
        own = Weights(np.ascontiguousarray(values[:, first:end]), weights.biases * (part == 0), ones, 0 * ones)
        read = View.dense(ifm.buffer, ifm.dtype, shape, ifm.zero_point, offset)
        window = Window(end - first, source.width)
        found.append(Kernel(Operation.CONV, read, columns(total, part, 1), kernel.origin, window=window, weights=own))
    while count := count // 2:
        first_half, second_half, total = columns(total, 0, count), columns(total, count, count), sums(count)
        found.append(Kernel(Operation.ADD, first_half, total, kernel.origin, ifm2=second_half, scale=Scale()))
    multiplier, shift = scales.pop()
    factor = View.dense(Buffer(f"{kernel.origin.name}/scale", 4, np.int32(multiplier).tobytes()), "int32", (1, 1, 1))
    return *found, replace(kernel, operation=Operation.MUL, ifm=total, ifm2=factor, weights=None, scale=Scale(1, shift))
