"""Sums of products of two computed matrices, which cannot be weights."""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from ethos_cp.integers import ceil_div
from ethos_cp.ir.program import Operation, Scale, View
from ethos_cp.ir.semantics import type_range
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.kernels import convolve, spans, uniform_weights
from ethos_cp.lower.machinery.regions import Region
from ethos_cp.lower.machinery.unsupported import UnsupportedError
from ethos_cp.lower.machinery.views import crop, raw, swap_rows_and_columns

_MAX_LINES = 4096  # each takes two commands
_MOST_TILES = 8
_MOST_TILED_PRODUCTS = 32768
_LINES_PER_TILE = 4  # or the copy would cost more than the commands that it saves


def sum_products(build: Builder, left: View, right: View, ofm: View, scale: Scale, **arithmetic: Any) -> None:
    """`ofm[b, m, n]` is the scaled sum over `k` of `left[b, m, k] * right[b, n, k]`.

    Without a matmul, only one operand of a product can be broadcast, so this
    goes line by line along the shorter side. With copies of the
    other side in its rows, a command takes as many lines.
    """
    if build.limits.multiplies_matrices:
        for row in spans(ofm.height, 1):
            fields = {"ifm2": crop(right, row), "scale": scale, "wide_accumulators": left.element_bytes == 2}
            build.add(Operation.MATMUL, crop(left, row), crop(ofm, row), **fields, **arithmetic)
        return
    if ofm.height > 1 and build.takes("apart"):
        for matrix in spans(ofm.height, 1):
            sum_products(build, crop(left, matrix), crop(right, matrix), crop(ofm, matrix), scale, **arithmetic)
        return
    by_rows = left.width <= right.width
    lines, whole = (left, right) if by_rows else (right, left)
    if lines.width > _MAX_LINES:
        raise UnsupportedError(f"one side must be at most {_MAX_LINES}, found {lines.width}: split the product")
    tiles = _tile_count(build, lines, whole)
    if tiles > 1:
        copies = build.scratch("tiles", whole.dtype, (tiles, whole.width, whole.depth), whole.zero_point)
        build.move(Region.of(whole).broadcast(copies.shape), copies)
        whole = copies
    for part in spans(lines.width, tiles):
        line = crop(lines, x=part)
        target = crop(ofm, x=part) if by_rows else crop(ofm, c=part)
        if tiles > 1:
            line = swap_rows_and_columns(line)
            target = replace(target, height=line.height, stride_y=ofm.stride_x if by_rows else ofm.element_bytes)
        target = replace(target, width=whole.width, depth=1, stride_x=ofm.element_bytes if by_rows else ofm.stride_x)
        _multiply_and_sum(build, crop(whole, y=slice(line.height)), line, target, scale, arithmetic)


def _tile_count(build: Builder, lines: View, whole: View) -> int:
    most = min(_MOST_TILES, lines.width // _LINES_PER_TILE, _MOST_TILED_PRODUCTS // (whole.width * whole.depth))
    if most < 2 or whole.height > 1 or build.conservative or build.takes("apart"):
        return 1
    return ceil_div(lines.width, ceil_div(lines.width, most))


def _multiply_and_sum(
    build: Builder, whole: View, line: View, target: View, scale: Scale, arithmetic: dict[str, Any]
) -> None:
    offset = _narrowing_offset(build, whole, line)
    name = f"products{len(build.items)}"
    products = build.scratch(name, "int32" if offset is None else "int16", whole.shape, offset or 0)
    build.add(Operation.MUL, whole, products, ifm2=line, scale=Scale())
    if offset:  # reduce-sum is not known to take a zero point off
        ones = uniform_weights(np.ones((1, 1, 1, whole.depth)), scale, -offset * whole.depth)
        convolve(build, Operation.CONV, raw(products), target, ones, **arithmetic)
    else:
        build.add(Operation.REDUCE_SUM, products, target, scale=scale, wide_accumulators=offset == 0, **arithmetic)


def _narrowing_offset(build: Builder, one: View, other: View) -> int | None:
    """What puts every product within 16 bits, which halves their traffic. Those of two bytes span at most 255 * 255."""
    if one.element_bytes > 1 or build.conservative or one.depth > type_range("int16")[1]:
        return None
    # Sums of 16 bits are slower to store, and that is most of the work of a short line.
    if one.depth <= build.limits.channel_lanes:
        return None
    extremes = ([end - view.zero_point for end in type_range(view.dtype)] for view in (one, other))
    corners, (low, high) = [a * b for a, b in product(*extremes)], type_range("int16")
    return max(low - min(corners), 0) + min(high - max(corners), 0)
