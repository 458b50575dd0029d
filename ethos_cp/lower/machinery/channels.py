"""Work across the channels of each position, which pools cannot do directly."""

from collections.abc import Iterator

from ethos_cp.hw.npu import MAX_EXTENT
from ethos_cp.ir.program import Operation, View, Window
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.kernels import combine, largest_divisor, place, spans
from ethos_cp.lower.machinery.regions import Region
from ethos_cp.lower.machinery.views import crop, reshape

_ROW_POSITIONS = 64  # enough to fill blocks
_ROW_VALUES = 2048  # few enough that some rows of 32-bit values are small
_MOST_TURNED_CHANNELS = 32  # halves of more than this fill the NPU's lanes well enough


def in_rows(build: Builder, *views: View) -> Iterator[tuple[View, ...]]:
    """Arranges the positions of dense views in rows that are cheap to work on and, a few at a time, to hold."""
    height, width, depth = views[0].shape
    count, widest = height * width, max(min(_ROW_POSITIONS, _ROW_VALUES // depth), 1)
    if min(height, width) >= build.limits.channel_lanes and max(height, width) <= MAX_EXTENT:
        yield views
        return
    for span in spans(count):
        width = largest_divisor(span.stop - span.start, widest)
        width = width if 4 * width >= min(widest, count) else widest
        end = span.stop - (span.stop - span.start) % width
        for start, stop, columns in ((span.start, end, width), (end, span.stop, span.stop - end)):
            if stop > start:
                parts = (crop(reshape(view, (count, 1, view.depth)), slice(start, stop)) for view in views)
                yield tuple(reshape(part, ((stop - start) // columns, columns, part.depth)) for part in parts)


def greatest_channel(build: Builder, values: View) -> View:
    """Of stored values, in a dense view."""
    height, width, depth = values.shape
    if height == 1:
        # One pool does it with the channels viewed as columns, but that makes each position a row.
        greatest = place(build, values.dtype, (width, 1, 1))
        build.add(Operation.MAX_POOL, reshape(values, (width, depth, 1)), greatest, window=Window(1, depth))
        return reshape(greatest, (1, width, 1))
    if build.limits.transposes and 2 < depth <= _MOST_TURNED_CHANNELS and width >= build.limits.channel_lanes:
        turned = place(build, values.dtype, (height, depth, width))
        greatest = place(build, values.dtype, (height, 1, width))
        build.move(Region.of(values).permuted((0, 2, 1)), turned)
        build.add(Operation.MAX_POOL, turned, greatest, window=Window(1, depth))
        return reshape(greatest, (height, width, 1))
    while values.depth > 1:
        half = (values.depth + 1) // 2
        halves = crop(values, c=slice(half)), crop(values, c=slice(-half, None))
        values = combine(build, Operation.MAX, *halves, values.dtype)
    return values
