"""Strided arrays of any rank in a buffer, and moves between them: the one form of all data movement."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ethos_cp.ir.program import ELEMENT_BYTES, Buffer, Kernel, Origin, View


@dataclass(frozen=True)
class Region:
    """Like a NumPy array over a buffer. Strides and the offset are bytes, and strides may be zero or negative."""

    buffer: Buffer
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @staticmethod
    def dense(buffer: Buffer, dtype: str, shape: Sequence[int]) -> Region:
        strides = tuple(math.prod(shape[axis + 1 :]) * ELEMENT_BYTES[dtype] for axis in range(len(shape)))
        return Region(buffer, dtype, tuple(shape), strides)

    @staticmethod
    def of(view: View) -> Region:
        return Region(view.buffer, view.dtype, view.shape, (view.stride_y, view.stride_x, view.stride_c), view.offset)

    @property
    def element_bytes(self) -> int:
        return ELEMENT_BYTES[self.dtype]

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * self.element_bytes

    def __getitem__(self, slices: Sequence[slice]) -> Region:
        ranges = [range(extent)[part] for extent, part in zip(self.shape, slices, strict=True)]
        return replace(
            self,
            shape=tuple(map(len, ranges)),
            strides=tuple(stride * part.step for stride, part in zip(self.strides, ranges, strict=True)),
            offset=self.offset + sum(stride * part.start for stride, part in zip(self.strides, ranges, strict=True)),
        )

    def along(self, axis: int, part: slice) -> Region:
        slices = [slice(None)] * len(self.shape)
        slices[axis] = part
        return self[slices]

    def permuted(self, axes: Sequence[int]) -> Region:
        return replace(self, shape=tuple(self.shape[a] for a in axes), strides=tuple(self.strides[a] for a in axes))

    def broadcast(self, shape: Sequence[int]) -> Region:
        """Repeats the axes of extent 1."""
        if any(old not in (1, new) for old, new in zip(self.shape, shape, strict=True)):
            raise ValueError(f"{self.shape} does not broadcast to {tuple(shape)}")
        strides = tuple(stride if extent > 1 else 0 for extent, stride in zip(self.shape, self.strides, strict=True))
        return replace(self, shape=tuple(shape), strides=strides)

    def split(self, axis: int, inner: int) -> Region:
        """Makes two axes of one; the second has `inner` elements."""
        extent, stride = self.shape[axis], self.strides[axis]
        if inner < 1 or extent % inner:
            raise ValueError(f"{extent} is no multiple of {inner}")
        return replace(
            self,
            shape=(*self.shape[:axis], extent // inner, inner, *self.shape[axis + 1 :]),
            strides=(*self.strides[:axis], stride * inner, stride, *self.strides[axis + 1 :]),
        )


@dataclass(frozen=True, eq=False)
class Move:
    """Copies one region to another of its shape. It becomes kernels only if the two cannot share their bytes."""

    source: Region
    target: Region
    origin: Origin


Item = Kernel | Move


def read_by(item: Item) -> tuple[Buffer, ...]:
    return (item.source.buffer,) if isinstance(item, Move) else tuple(view.buffer for view in item.inputs)


def written_by(item: Item) -> Buffer:
    return item.target.buffer if isinstance(item, Move) else item.ofm.buffer


class MoveAxis(NamedTuple):
    """One axis of a move."""

    extent: int
    source_stride: int
    target_stride: int

    def steps_by(self, source_stride: int, target_stride: int) -> bool:
        return self.source_stride == source_stride and self.target_stride == target_stride


def axes_of_move(move: Move) -> list[MoveAxis]:
    return list(map(MoveAxis, move.source.shape, move.source.strides, move.target.strides))


def joined(axes: Sequence[MoveAxis]) -> list[MoveAxis]:
    """The fewest axes that say the same, in the same order."""
    found: list[MoveAxis] = []
    for axis in (axis for axis in axes if axis.extent > 1):
        if found and found[-1].steps_by(axis.extent * axis.source_stride, axis.extent * axis.target_stride):
            axis = axis._replace(extent=found.pop().extent * axis.extent)
        found.append(axis)
    return found


def least_commands(move: Move) -> int:
    """A kernel has three axes, and repeats are staged."""
    return math.prod(sorted(axis.extent for axis in joined(axes_of_move(move)) if axis.source_stride)[:-3])


def forwards(move: Move) -> Move:
    """The same move, with its source read in rising order."""
    slices = [slice(None, None, -1 if stride < 0 else 1) for stride in move.source.strides]
    return Move(move.source[slices], move.target[slices], move.origin)
