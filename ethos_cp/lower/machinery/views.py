"""Ways to look at part of a feature map, or at the same bytes in another shape. None moves data."""

import math
from dataclasses import replace

from ethos_cp.ir.program import View

Shape = tuple[int, int, int]

_ALL = slice(None)


def natural_shape(shape: tuple[int, ...]) -> Shape:
    """Height, width and depth of a tensor of any rank: the last two axes stay, and the others fold into height."""
    *outer, width, depth = (1, 1, *shape)
    return math.prod(outer), width, depth


def crop(view: View, y: slice = _ALL, x: slice = _ALL, c: slice = _ALL) -> View:
    """Like `array[y, x, c]`. Rows and columns may have a step, which is negative only for an output."""
    rows, columns, channels = range(view.height)[y], range(view.width)[x], range(view.depth)[c]
    assert channels.step == 1
    start = rows.start * view.stride_y + columns.start * view.stride_x + channels.start * view.stride_c
    return replace(
        view,
        height=len(rows),
        width=len(columns),
        depth=len(channels),
        stride_y=view.stride_y * rows.step,
        stride_x=view.stride_x * columns.step,
        offset=view.offset + start,
    )


def swap_rows_and_columns(view: View) -> View:
    return replace(view, height=view.width, width=view.height, stride_y=view.stride_x, stride_x=view.stride_y)


def is_dense(view: View) -> bool:
    pixel_bytes = view.depth * view.element_bytes
    return (
        not view.plane_bytes
        and (view.width == 1 or view.stride_x == pixel_bytes)
        and (view.height == 1 or view.stride_y == view.width * pixel_bytes)
    )


def may_overlap_itself(view: View) -> bool:
    """False if each of its rows lies beyond the one before, or each of its columns, and the pixels within them too."""
    reach_bytes = view.depth * view.element_bytes
    for stride, extent in sorted(((abs(view.stride_y), view.height), (abs(view.stride_x), view.width))):
        if extent > 1 and stride < reach_bytes:
            return True
        reach_bytes += (extent - 1) * stride
    return False


def reshape(view: View, shape: Shape) -> View:
    """A dense view in another shape."""
    assert is_dense(view) and math.prod(shape) == math.prod(view.shape)
    return View.dense(view.buffer, view.dtype, shape, view.zero_point, view.offset)


def raw(view: View) -> View:
    """The stored values, with no zero point taken off or put on."""
    return replace(view, zero_point=0)


def is_transposed(view: View) -> bool:
    return view.height > 1 and view.width > 1 and abs(view.stride_y) < abs(view.stride_x)


def stored_axes(view: View) -> tuple[int, int, int]:
    """The view's axes in the order in which they lie in memory, the outermost first."""
    if not view.plane_bytes:
        return (1, 0, 2) if is_transposed(view) else (0, 1, 2)
    inner, other = (1, 0) if view.width > 1 and view.stride_x == view.element_bytes else (0, 1)
    is_outermost = view.shape[other] > 1 and (view.stride_y, view.stride_x)[other] > view.plane_bytes
    return (other, 2, inner) if is_outermost else (2, other, inner)


def reversed_axes(view: View) -> list[int]:
    sides = (view.height, view.stride_y), (view.width, view.stride_x)
    return [axis for axis, (extent, stride) in enumerate(sides) if extent > 1 and stride < 0]


def is_in_order(view: View) -> bool:
    """Whether it lies as NHWC does, gaps aside."""
    return stored_axes(view) == (0, 1, 2) and not reversed_axes(view)
