"""Folds functions of one value (tables, ReLUs, requantisation) into neighbouring kernels, wherever that is exact.

The folded kernel becomes a move, which `sharing` then removes.
"""

from collections.abc import Callable, Set
from dataclasses import replace

import numpy as np

from ethos_cp.ir.graph import Array
from ethos_cp.ir.program import Buffer, Kernel, Lut, Operation, Rounding, Scale, Window
from ethos_cp.ir.semantics import type_range
from ethos_cp.lower.machinery.choices import Choices
from ethos_cp.lower.machinery.regions import Item, Move, Region
from ethos_cp.lower.machinery.scaling import apply_scale
from ethos_cp.lower.passes.sharing import merge_renamed
from ethos_cp.lower.passes.uses import Uses

_BYTES = np.arange(256, dtype=np.uint8)
_BYTE_TYPES = ("int8", "uint8")


def fuse(items: list[Item], ports: Set[Buffer], choices: Choices, may_retype: bool = True) -> list[Item]:
    """With `may_retype`, a convolution may come to read int8 and write uint8, or the reverse."""
    uses = Uses(items, ports, choices)
    for position in uses.positions():
        kernel = uses.items[position]
        if isinstance(kernel, Kernel) and maps_values(kernel):
            changed = {} if _changes_nothing(kernel) else _into_writers(uses, position, may_retype)
            if changed is None:
                changed = _into_resize(uses, position, may_retype)
            if changed is None and may_retype:
                changed = _into_readers(uses, position)
            if changed is None:
                continue
            for other, item in changed.items():
                uses.put(other, item)
            target = replace(Region.of(kernel.ofm), dtype=kernel.ifm.dtype)
            uses.put(position, Move(Region.of(kernel.ifm), target, kernel.origin))
            merge_renamed(uses, position)  # at once, so that the next function of a chain finds the same writers
    return uses.in_order()


def maps_values(kernel: Kernel) -> bool:
    return (
        kernel.operation is Operation.AVERAGE_POOL
        and kernel.window == Window()
        and kernel.ifm.shape == kernel.ofm.shape
        and kernel.ifm.element_bytes == kernel.ofm.element_bytes
        and kernel.clip_type is None
        and (kernel.rounding is Rounding.DOUBLE or kernel.scale == Scale())
    )


def _only_clamps(kernel: Kernel) -> bool:
    """Before any table."""
    scale = kernel.scale or Scale()
    same_steps = scale.multiplier == 1 << scale.shift and kernel.ifm.zero_point == kernel.ofm.zero_point
    return same_steps and kernel.ifm.dtype == kernel.ofm.dtype


def _clamp(kernel: Kernel) -> tuple[int, int]:
    return kernel.clamp or type_range(kernel.ofm.dtype)


def _changes_nothing(kernel: Kernel) -> bool:
    if kernel.ifm.element_bytes == 1:
        return np.array_equal(byte_results(kernel), _BYTES)
    return _keeps_values(kernel)


def _keeps_values(kernel: Kernel) -> bool:
    return _only_clamps(kernel) and kernel.activation is None and _clamp(kernel) == type_range(kernel.ofm.dtype)


def byte_results(kernel: Kernel) -> Array:
    """The byte that an 8-bit kernel stores for each byte that it reads."""
    values = _BYTES.view(kernel.ifm.dtype).astype(np.int64) - kernel.ifm.zero_point
    return _stored(kernel, apply_scale(values, kernel.scale or Scale()) + kernel.ofm.zero_point)


def _stored(kernel: Kernel, results: Array) -> Array:
    clamped = np.clip(results, *_clamp(kernel))
    if kernel.lut is None:
        return np.asarray(clamped.astype(np.uint8))
    return np.asarray(np.frombuffer(kernel.lut.data, np.uint8)[clamped - type_range(kernel.ofm.dtype)[0]])


def _into_writers(uses: Uses, position: int, may_retype: bool) -> dict[int, Kernel] | None:
    function = uses.kernel_at(position)
    buffer = function.ifm.buffer
    if not uses.is_private(buffer) or uses.readers[buffer] != {position}:
        return None
    changed = {other: _followed_by(uses.items[other], function, may_retype) for other in uses.writers[buffer]}
    fused = {other: kernel for other, kernel in changed.items() if kernel is not None}
    return fused if fused and len(fused) == len(changed) else None


def _followed_by(writer: Item, function: Kernel, may_retype: bool) -> Kernel | None:
    if not isinstance(writer, Kernel) or writer.clip_type or writer.ofm.element_bytes != function.ifm.element_bytes:
        return None
    if writer.operation is Operation.GATHER:
        return None
    if writer.ofm.element_bytes == 1:
        low, high = type_range(writer.ofm.dtype)
        results = np.arange(low, high + 1)
        table = byte_results(function)[_stored(writer, results)]
        plain = _without_lut(writer, results, table, may_retype)
        return plain or (replace(writer, activation=Lut(table.tobytes())) if _may_look_up(writer) else None)
    if writer.activation is not None or writer.ofm.dtype != function.ifm.dtype or not _only_clamps(function):
        return None
    if function.activation is not None and not (function.lut and _may_look_up(writer)):
        return None
    low, high = np.clip(_clamp(writer), *_clamp(function)).tolist()
    return replace(writer, clamp=(low, high), activation=function.activation)


def _may_look_up(writer: Kernel) -> bool:
    """Of the kernels that change the width, Vela's have a table only if they narrow and have no window."""
    is_rescale = writer.operation is Operation.AVERAGE_POOL and writer.window == Window()
    if writer.operation.is_elementwise or is_rescale:
        return writer.ifm.element_bytes >= writer.ofm.element_bytes
    return writer.ifm.element_bytes == writer.ofm.element_bytes


def _without_lut(writer: Kernel, results: Array, table: Array, may_retype: bool) -> Kernel | None:
    """A table that only clamps, or that a convolution's zero point can express, need not be loaded."""
    for dtype in _BYTE_TYPES if writer.weights and may_retype else (writer.ofm.dtype,):
        stored = table.view(dtype).astype(np.int64)
        low, high, zero_point = int(stored[0]), int(stored[-1]), writer.ofm.zero_point
        shift = int((stored - results)[np.argmax(stored > low)]) if writer.weights else 0
        fits = type_range(dtype)[0] <= zero_point + shift <= type_range(dtype)[1]
        if fits and low <= high and np.array_equal(stored, np.clip(results + shift, low, high)):
            ofm = replace(writer.ofm, dtype=dtype, zero_point=zero_point + shift)
            return replace(writer, ofm=ofm, clamp=(low, high), activation=None)
    return None


def _into_resize(uses: Uses, position: int, may_retype: bool) -> dict[int, Kernel] | None:
    """A nearest resize only repeats values, so the function can as well come after it."""
    function = uses.kernel_at(position)

    def fused(reader: Kernel) -> Kernel | None:
        only_repeats = reader.operation is Operation.RESIZE_NEAREST and _keeps_values(reader)
        if not only_repeats or reader.ifm.dtype != function.ifm.dtype:
            return None
        return _followed_by(reader, function, may_retype)

    return _with_every_reader(uses, position, fused)


def _into_readers(uses: Uses, position: int) -> dict[int, Kernel] | None:
    """A change between int8 and uint8 is only another zero point to the convolutions that read it."""
    function = uses.kernel_at(position)
    if function.ifm.element_bytes != 1 or not np.array_equal(byte_results(function), _BYTES ^ 128):
        return None

    def retyped(reader: Kernel) -> Kernel | None:
        if reader.weights is None or reader.ifm.element_bytes != 1:
            return None
        dtype, shift = ("uint8", 128) if reader.ifm.dtype == "int8" else ("int8", -128)
        return replace(reader, ifm=replace(reader.ifm, dtype=dtype, zero_point=reader.ifm.zero_point + shift))

    return _with_every_reader(uses, position, retyped)


def _with_every_reader(
    uses: Uses, position: int, change: Callable[[Kernel], Kernel | None]
) -> dict[int, Kernel] | None:
    """None unless every reader of this kernel's output can be changed."""
    buffer = uses.kernel_at(position).ofm.buffer
    if not uses.is_private(buffer) or uses.writers[buffer] != {position}:
        return None
    changed = {}
    for other in uses.readers[buffer]:
        reader = uses.items[other]
        if not isinstance(reader, Kernel) or not (kernel := change(reader)):
            return None
        changed[other] = kernel
    return changed
