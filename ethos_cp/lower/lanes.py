"""Regroups the rows of elementwise kernels, because the NPU takes as long over one channel as over eight."""

import math
from dataclasses import replace

from ethos_cp.hw.rates import CHANNEL_GROUP, round_up
from ethos_cp.ir.program import Kernel, Operation, View, Window

_DEPTHS = range(1, 129)
_BEST_DEPTH = 16  # results leave the NPU in runs of this many channels
_WORTHWHILE = 0.8  # regrouped tensors cannot use the NHCWB16 layout


def fill_lanes(kernel: Kernel) -> Kernel:
    """The same work on the same rows, with a width and depth that waste less."""
    _, width, depth = kernel.ofm.shape
    maps_values = kernel.operation is Operation.AVERAGE_POOL and kernel.window == Window()
    views = {role: view for role in ("ifm", "ifm2", "ofm") if (view := getattr(kernel, role))}
    views = {role: view for role, view in views.items() if role != "ifm2" or view.shape[1:] != (1, 1)}
    if not (maps_values or kernel.operation.is_elementwise) or not all(
        view.shape[1:] == (width, depth) and _has_dense_rows(view) for view in views.values()
    ):
        return kernel
    shapes = ((width * depth // own, own) for own in _DEPTHS if width * depth % own == 0)
    best = min(shapes, key=lambda shape: (_lanes(*shape), abs(math.log(shape[1] / _BEST_DEPTH))))
    if _lanes(*best) > _WORTHWHILE * _lanes(width, depth):
        return kernel
    return replace(kernel, **{role: _regrouped(view, *best) for role, view in views.items()})


def _has_dense_rows(view: View) -> bool:
    return view.width == 1 or view.stride_x == view.depth * view.element_bytes


def _lanes(width: int, depth: int) -> int:
    """The larger NPUs also take columns in pairs."""
    return round_up(width, 2) * round_up(depth, CHANNEL_GROUP)


def _regrouped(view: View, width: int, depth: int) -> View:
    return replace(view, width=width, depth=depth, stride_x=depth * view.element_bytes)
