"""Splits a kernel whose input elements share bytes, since nothing shows what the NPU makes of such strides.

That happens where overlapping windows are read as rows or as deep pixels. Every k-th of them are apart.
"""

from collections.abc import Iterator
from dataclasses import replace

from ethos_cp.ir.program import Kernel
from ethos_cp.lower.machinery.views import crop, may_overlap_itself


def in_phases(kernel: Kernel) -> Iterator[Kernel]:
    ifm, ofm, window = kernel.ifm, kernel.ofm, kernel.window
    if not may_overlap_itself(ifm):
        yield kernel
        return
    assert kernel.ifm2 is None and window.zoom == window.zoom_x == 1
    pixels_overlap = may_overlap_itself(crop(ifm, y=slice(1)))
    if pixels_overlap or (window.height, window.stride_y, ifm.height) != (1, 1, ofm.height):
        assert (window.width, window.stride_x, ifm.width) == (1, 1, ofm.width)
        axis, count, whole = "x", ofm.width, crop(ifm, y=slice(1)) if pixels_overlap else ifm
    else:
        axis, count, whole = "y", ofm.height, ifm
    step = next(k for k in range(2, count + 1) if not may_overlap_itself(crop(whole, **{axis: slice(0, None, k)})))
    for first in range(step):
        part = {axis: slice(first, None, step)}
        yield from in_phases(replace(kernel, ifm=crop(ifm, **part), ofm=crop(ofm, **part)))
