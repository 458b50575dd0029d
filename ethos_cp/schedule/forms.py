"""Other ways to describe one kernel's work over the same bytes. They give the same bits, and fill the NPU better.

A form's name is stored in plan files, so `in_form` must keep understanding it.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from ethos_cp.hw.limits import KernelLimits
from ethos_cp.hw.npu import BRICK_CHANNELS, MAX_EXTENT
from ethos_cp.integers import ceil_div, round_up
from ethos_cp.ir.graph import Array
from ethos_cp.ir.program import Kernel, Operation, Upscale, View, Window
from ethos_cp.lower.machinery.turning import transposed, transposed_outline, with_weights
from ethos_cp.lower.machinery.views import is_dense, reshape
from ethos_cp.schedule.costs import CostModel

WORTHWHILE_SHARE = 0.96  # of the cycles before
MOST_FORMS = 2
GROUPS = (1, 2, 4, 8)  # output pixels that become one
MOST_TAPS = 16
MOST_GROUPED_CHANNELS = 64
MOST_PACKED_CHANNELS = 128
MOST_DENSE_CHANNELS = 8  # of a depthwise kernel that is run as a convolution


class Form(NamedTuple):
    name: str
    kernel: Kernel
    keeps_rows: bool  # so it can be striped
    changed: tuple[bool, ...]  # for each view, whether it is another, which only NHWC allows


def forms_of(kernel: Kernel, model: CostModel, limits: KernelLimits) -> tuple[Form, ...]:
    """The few that a quick estimate likes best. It leaves out the bus, so a form that helps there need only tie."""
    own_cycles = model.busy_cycles(kernel)

    def most_cycles(outline: Kernel) -> float:
        return own_cycles if _mends_bursts(kernel, outline) else WORTHWHILE_SHARE * own_cycles

    ranked = sorted(
        (cycles, number, name)
        for number, (name, outline) in enumerate(_outlines(kernel, limits))
        if (cycles := model.busy_cycles(outline)) <= most_cycles(outline)
    )
    found = []
    for _, _, name in ranked[:MOST_FORMS]:
        other = in_form(kernel, name)
        changed = tuple(ours != theirs for ours, theirs in zip(kernel.views, other.views, strict=True))
        found.append(Form(name, other, name.startswith("regrouped"), changed))
    return tuple(found)


def _mends_bursts(kernel: Kernel, other: Kernel) -> bool:
    """A pixel of several bricks is moved a brick at a time. With a part brick at its end, those straddle bursts."""
    is_ragged = kernel.ofm.depth > BRICK_CHANNELS and kernel.ofm.depth % BRICK_CHANNELS > 0
    return is_ragged and not kernel.weights and other.ofm.depth <= BRICK_CHANNELS


def form_names(kernel: Kernel, limits: KernelLimits) -> list[str]:
    return [name for name, _ in _outlines(kernel, limits)]


def in_form(kernel: Kernel, name: str) -> Kernel:
    match name.split():
        case []:
            return kernel
        case ["flat"]:
            return kernel.with_views(_flat)
        case ["packed", height, depth]:
            return _packed(kernel, int(height), int(depth))
        case ["transposed"]:
            return transposed(kernel)
        case ["regrouped", group, depth]:
            outline = _regrouped(kernel, int(group), int(depth))
            return with_weights(outline, partial(_regrouped_values, kernel, outline))
    raise ValueError(name)


def _outlines(kernel: Kernel, limits: KernelLimits) -> Iterator[tuple[str, Kernel]]:
    """Each legal form, still with the weights of the original."""
    window, ifm, ofm = kernel.window, kernel.ifm, kernel.ofm
    if window.upscale is not Upscale.NONE or any(min(view.stride_y, view.stride_x) <= 0 for view in kernel.views):
        return
    if not kernel.operation.keeps_axes:
        return
    is_pointwise = window == Window() and all(_is_one_run(view, ofm) for view in kernel.views)
    if is_pointwise and ofm.height > 1 and ofm.height * ofm.width <= MAX_EXTENT:
        yield "flat", kernel.with_views(_flat)
    elif limits.reads_across and window.span_x <= limits.kernel_rows and not kernel.operation.is_elementwise:
        yield "transposed", transposed_outline(kernel)
    if is_pointwise and not (kernel.weights or kernel.operation.mixes_channels):
        yield from ((f"packed {rows} {depth}", _packed(kernel, rows, depth)) for rows, depth in _packings(kernel))
    is_thin = kernel.operation is Operation.DEPTHWISE and ifm.depth <= MOST_DENSE_CHANNELS
    if not (kernel.operation is Operation.CONV or is_thin) or window.dilation_x > 1 or not _has_dense_rows(ifm):
        return
    for group, stride in product(GROUPS, range(1, limits.stride + 1)):
        depth, rest = divmod(group * window.stride_x * ifm.depth, stride)
        may_group = ofm.width % group == 0 and _has_dense_rows(ofm) and group * ofm.depth <= MOST_GROUPED_CHANNELS
        may_group &= all(_may_regroup(view, ofm) for view in kernel.link_inputs)
        if rest or ifm.width * ifm.depth % depth or depth > MAX_EXTENT or not (group == 1 or may_group):
            continue
        other = _regrouped(kernel, group, depth)
        taps, before = other.window.width, other.window.pad_left
        after = (other.ofm.width - 1) * stride + taps - before - other.ifm.width
        if max(before, after) < taps <= MOST_TAPS and taps * window.span_y <= limits.kernel_area:
            yield f"regrouped {group} {depth}", other


def _has_dense_rows(view: View) -> bool:
    return view.stride_x == view.depth * view.element_bytes and not view.plane_bytes


def _may_regroup(view: View, ofm: View) -> bool:
    return view.width == view.depth == 1 or (view.shape[1:] == ofm.shape[1:] and _has_dense_rows(view))


def _is_one_run(view: View, ofm: View) -> bool:
    """Whether its pixels lie evenly from the first row to the last, or it is one that is broadcast."""
    is_whole = (view.height, view.width) == (ofm.height, ofm.width)
    return view.height == view.width == 1 or (is_whole and view.stride_y == view.width * view.stride_x)


def _flat(view: View) -> View:
    return replace(view, height=1, width=view.height * view.width, stride_y=view.height * view.stride_y)


def _packings(kernel: Kernel) -> Iterator[tuple[int, int]]:
    """Rows and depths for values that are mapped one by one, and lie in one run in each view."""
    count = math.prod(kernel.ofm.shape)
    if all(view.shape == (1, 1, 1) or (view.shape == kernel.ofm.shape and is_dense(view)) for view in kernel.views):
        depths = [depth for depth in range(1, MOST_PACKED_CHANNELS + 1) if count % depth == 0]
        for depth in sorted(depths, key=lambda depth: (round_up(depth, BRICK_CHANNELS) / depth, depth))[:2]:
            rows = 2 if count // depth % 4 == 0 else 1
            yield from [(rows, depth)] * (depth != kernel.ofm.depth and count // depth <= rows * MAX_EXTENT)


def _packed(kernel: Kernel, rows: int, depth: int) -> Kernel:
    shape = rows, math.prod(kernel.ofm.shape) // (rows * depth), depth
    return kernel.with_views(lambda view: view if view.shape == (1, 1, 1) else reshape(view, shape))


def _regrouped(kernel: Kernel, group: int, depth: int) -> Kernel:
    """Makes one pixel of `group` output pixels, and cuts each input row into pixels of `depth` channels."""
    ifm, ofm, window = kernel.ifm, kernel.ofm, kernel.window
    before = ceil_div(window.pad_left * ifm.depth, depth)
    reach = ((group - 1) * window.stride_x + window.width - window.pad_left) * ifm.depth
    stride = group * window.stride_x * ifm.depth // depth

    def grouped(view: View) -> View:
        is_repeated = view is not ofm and view.width == view.depth == 1
        return (
            view
            if is_repeated
            else replace(view, width=view.width // group, depth=view.depth * group, stride_x=view.stride_x * group)
        )

    return replace(
        kernel.with_views(grouped),
        operation=Operation.CONV,
        ifm=replace(ifm, width=ifm.width * ifm.depth // depth, depth=depth, stride_x=depth * ifm.element_bytes),
        window=replace(window, width=before + ceil_div(reach, depth), stride_x=stride, pad_left=before),
    )


def _regrouped_values(kernel: Kernel, outline: Kernel, values: Array) -> Array:
    window, channels, depth = kernel.window, kernel.ifm.depth, outline.ifm.depth
    if kernel.operation is Operation.DEPTHWISE:
        values = values * np.eye(channels, dtype=values.dtype)[:, None, None, :]
    rows = values.reshape(len(values), window.height, -1)
    group = outline.ofm.depth // len(values)
    spread = np.zeros((group, len(values), window.height, outline.window.width * depth), values.dtype)
    for member in range(group):
        start = outline.window.pad_left * depth + (member * window.stride_x - window.pad_left) * channels
        spread[member, :, :, start : start + rows.shape[-1]] = rows
    return spread.reshape(outline.ofm.depth, window.height, outline.window.width, depth)
