"""Swaps the rows and columns of a whole kernel."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ethos_cp.ir.graph import Array
from ethos_cp.ir.program import Kernel, Weights, Window
from ethos_cp.lower.machinery.views import swap_rows_and_columns


def with_weights(kernel: Kernel, change: Callable[[Array], Array]) -> Kernel:
    """If it has any. More outputs repeat the biases and scales."""
    if not (weights := kernel.weights):
        return kernel
    values = np.ascontiguousarray(change(weights.values))
    columns = (weights.biases, weights.multipliers, weights.shifts)
    return replace(kernel, weights=Weights(values, *(np.resize(column, len(values)) for column in columns)))


def transposed(kernel: Kernel) -> Kernel:
    return with_weights(transposed_outline(kernel), lambda values: values.swapaxes(1, 2))


def transposed_outline(kernel: Kernel) -> Kernel:
    """Still with the weights of the original."""
    old = kernel.window
    window = Window(
        height=old.width,
        width=old.height,
        stride_y=old.stride_x,
        stride_x=old.stride_y,
        dilation_y=old.dilation_x,
        dilation_x=old.dilation_y,
        pad_top=old.pad_left,
        pad_left=old.pad_top,
    )
    return replace(kernel.with_views(swap_rows_and_columns), window=window)
