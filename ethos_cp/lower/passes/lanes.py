"""Regroups the rows of elementwise kernels, because the NPU takes as long over one channel as over several."""

import math
from dataclasses import replace

from ethos_cp.hw.limits import KernelLimits
from ethos_cp.integers import round_up
from ethos_cp.ir.program import Buffer, Kernel, Operation, View, Window

_DEPTHS = range(1, 129)
_BEST_DEPTH = 16  # results leave the NPU in runs of this many channels
_WORTHWHILE = 0.8  # regrouped tensors cannot use the NHCWB16 layout


def fill_lanes(kernel: Kernel, limits: KernelLimits) -> Kernel:
    """The same work on the same rows, with a width and depth that waste less."""
    maps_values = kernel.operation is Operation.AVERAGE_POOL and kernel.window == Window()
    if kernel.ofm.plane_bytes or not (maps_values or kernel.operation.is_elementwise):
        return kernel

    def lanes(width: int, depth: int) -> int:
        return round_up(width, limits.column_lanes) * round_up(depth, limits.channel_lanes)

    _, width, depth = kernel.ofm.shape
    shapes = [(width * depth // own, own) for own in _DEPTHS if width * depth % own == 0]
    ranked = sorted(shapes, key=lambda shape: (lanes(*shape), abs(math.log(shape[1] / _BEST_DEPTH))))
    for shape in (shape for shape in ranked if lanes(*shape) <= _WORTHWHILE * lanes(width, depth)):
        views = {view: _regrouped(view, kernel.ofm, *shape) for view in kernel.views}
        if all(views.values()):
            return kernel.with_views({old: new for old, new in views.items() if new}.__getitem__)
    return kernel


def _regrouped(view: View, whole: View, width: int, depth: int) -> View | None:
    """None if the view's rows have gaps, or repeat in a way that the new shape cannot express."""
    pixel_bytes, data = view.depth * view.element_bytes, view.buffer.data
    if (view.width, view.depth) == (1, 1):
        return view
    if (view.width, view.depth) == (whole.width, whole.depth) and (view.width == 1 or view.stride_x == pixel_bytes):
        return replace(view, width=width, depth=depth, stride_x=depth * view.element_bytes)
    if data is not None and view.shape == (1, 1, whole.depth) and depth % view.depth == 0:
        tiled = data[view.offset : view.offset + pixel_bytes] * (depth // view.depth)
        return View.dense(Buffer(view.buffer.name, len(tiled), tiled), view.dtype, (1, 1, depth), view.zero_point)
    return None
