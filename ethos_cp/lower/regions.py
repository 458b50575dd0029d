"""Strided arrays of any rank in a buffer, and moves between them: the one form of all data movement."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ethos_cp.ir.program import ELEMENT_BYTES, Buffer, Origin, View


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
        return Region(
            view.buffer, view.dtype, view.shape, (view.stride_y, view.stride_x, view.element_bytes), view.offset
        )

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


@dataclass(frozen=True, eq=False)
class Move:
    """Copies one region to another of its shape. It becomes kernels only if the two cannot share their bytes."""

    source: Region
    target: Region
    origin: Origin
