"""Where the bytes of one buffer would lie if they were kept in another, and what each access would then look like."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ethos_cp.ir.program import Buffer, View
from ethos_cp.lower.machinery.regions import Item, Move, MoveAxis, Region, axes_of_move, forwards, joined


@dataclass(frozen=True)
class Alias:
    """`buffer` is a dense array of bytes with these `axes`; their target strides give the same bytes in `host`."""

    buffer: Buffer
    host: Buffer
    axes: tuple[MoveAxis, ...]
    offset: int

    @staticmethod
    def between(whole: Region, place: Region, move: Move) -> Alias | None:
        """For the two ends of a move; None unless `whole` is each byte of its buffer once."""
        move = forwards(Move(whole, place, move.origin))
        axes = joined(
            [*sorted(axes_of_move(move), key=lambda axis: -axis.source_stride), MoveAxis(whole.element_bytes, 1, 1)]
        )
        size_bytes = 1
        for axis in reversed(axes):
            if axis.source_stride != size_bytes:
                return None
            size_bytes *= axis.extent
        if size_bytes != whole.buffer.size_bytes or whole.buffer is place.buffer:
            return None
        return Alias(whole.buffer, place.buffer, tuple(axes) or (MoveAxis(1, 1, 1),), move.target.offset)

    def rehouse(self, item: Item) -> Item | None:
        """The same item without `buffer`, or None if strides cannot express that."""
        if isinstance(item, Move):
            return self._move(item)
        views = {name: getattr(item, name) for name in ("ifm", "ifm2", "ofm")}
        changed = {
            name: self._view(view, is_input=name != "ofm")
            for name, view in views.items()
            if view is not None and view.buffer is self.buffer
        }
        return None if None in changed.values() else replace(item, **changed)  # type: ignore[arg-type]

    def _move(self, move: Move) -> Move | None:
        ends = [move.source, move.target]
        for side in (0, 1):
            if ends[side].buffer is self.buffer:
                while cut := self._crossing(ends[side]):
                    ends = [end.split(*cut) for end in ends]
                region = self._region(ends[side])
                if region is None:
                    return None
                ends[side] = region
        return Move(ends[0], ends[1], move.origin)

    def _crossing(self, region: Region) -> tuple[int, int] | None:
        """An axis that passes evenly over the end of one of ours, and the extent at which to split it."""
        for index, (extent, stride) in enumerate(zip(region.shape, region.strides, strict=True)):
            for axis in self.axes:
                inner, rest = divmod(axis.source_stride, abs(stride) or axis.source_stride)
                if not rest and 1 < inner < extent and extent % inner == 0:
                    return index, inner
        return None

    def _view(self, view: View, is_input: bool) -> View | None:
        region = self._region(Region.of(view))
        if region is None:
            return None
        stride_y, stride_x, stride_c = region.strides
        if view.depth > 1 and stride_c != view.element_bytes:
            return None if is_input else _planar(view, region)
        if view.width == 1:
            stride_x = self._idle_stride(view.stride_x, view.depth * view.element_bytes)
        if view.height == 1:
            stride_y = self._idle_stride(view.stride_y, view.width * abs(stride_x))
        if is_input and min(stride_y, stride_x) <= 0:
            return None
        if any(value % view.element_bytes for value in (stride_y, stride_x, region.offset)):
            return None
        return replace(
            view, buffer=self.host, stride_y=stride_y, stride_x=stride_x, offset=region.offset, plane_bytes=0
        )

    def _idle_stride(self, stride: int, least: int) -> int:
        """Any stride serves an axis of extent 1, but the planner likes those that other views of the host have."""
        if stride == self.buffer.size_bytes and self.axes[0].target_stride * self.axes[0].extent > 0:
            return max(self.axes[0].target_stride * self.axes[0].extent, least)
        return max(self._distance(self._digits(stride)), least)

    def _region(self, region: Region) -> Region | None:
        """It stays a strided array if no step along it carries from one of our axes into the next."""
        start = self._digits(region.offset)
        low, high, strides = list(start), list(start), []
        for extent, stride in zip((*region.shape, region.element_bytes), (*region.strides, 1), strict=True):
            steps = self._digits(abs(stride))
            sign, bounds = (1, high) if stride > 0 else (-1, low)
            for index, step in enumerate(steps):
                bounds[index] += sign * step * (extent - 1)
            strides.append(sign * self._distance(steps))
        if min(low) < 0 or any(last >= axis.extent for last, axis in zip(high, self.axes, strict=True)):
            return None
        if region.element_bytes > 1 and strides[-1] != 1:
            return None
        return replace(
            region, buffer=self.host, strides=tuple(strides[:-1]), offset=self.offset + self._distance(start)
        )

    def _digits(self, offset: int) -> list[int]:
        digits = []
        for axis in self.axes:
            digit, offset = divmod(offset, axis.source_stride)
            digits.append(digit)
        return digits

    def _distance(self, digits: list[int]) -> int:
        return sum(digit * axis.target_stride for digit, axis in zip(digits, self.axes, strict=True))


def _planar(view: View, region: Region) -> View | None:
    """The view of a region whose channels lie apart. Its rows or its columns must be adjacent in their place."""
    size = view.element_bytes
    extents = {stride: extent for extent, stride in zip(region.shape, region.strides, strict=True) if extent > 1}
    if min(extents) != size or any(value % size for value in (*extents, region.offset)):
        return None
    stride_y, stride_x, stride_c = (
        stride if extent > 1 else extents[size] * size
        for extent, stride in zip(region.shape, region.strides, strict=True)
    )
    return replace(
        view, buffer=region.buffer, stride_y=stride_y, stride_x=stride_x, offset=region.offset, plane_bytes=stride_c
    )
