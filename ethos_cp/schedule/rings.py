"""The layout and height of a ring buffer.

A command that crosses the wrap reaches the rest through a second tile, which only NHCWB16 may use. A ring can be NHWC,
and so save the padding, if every command can stop at the wrap.
"""

from typing import NamedTuple

import numpy as np

from ethos_cp.ir.graph import Array
from ethos_cp.ir.program import Buffer
from ethos_cp.schedule.storage import StorageSpace
from ethos_cp.schedule.stripes import Timeline


class Ring(NamedTuple):
    lines: int
    bricked: bool
    size_bytes: int


def smallest_ring(space: StorageSpace, buffer: Buffer, lines: int, timeline: Timeline, may_brick: bool) -> Ring:
    """One that holds at least `lines`. A tie goes to bricks, which cut no command."""
    geometry = space.geometries[buffer]

    def ring(height: int, bricked: bool) -> Ring:
        return Ring(height, bricked, space.aligned(height * geometry.stored_line_bytes(bricked)))

    in_bricks = ring(lines, bricked=True) if may_brick and buffer in space.brickable else None
    if in_bricks and space.storages[buffer][space.unspilled_choice(buffer)].bricked:
        return in_bricks
    blocked = timeline.crossings(buffer, geometry.lines, finest=True) > 0
    lines = max(lines, int(np.diff(np.flatnonzero(~blocked)).max()))
    while not in_bricks or ring(lines, bricked=False).size_bytes < in_bricks.size_bytes:
        if not _by_wrap(blocked, lines).all():
            return ring(lines, bricked=False)
        lines += 1
    return in_bricks


def stop_at_wraps(timeline: Timeline, buffer: Buffer, buffer_lines: int, ring: Ring) -> int:
    """Cuts as few stripes as let none cross an NHWC ring's wrap. Returns the ring's line that holds the top row."""
    if ring.bricked:
        return 0
    blocked, crossed = (
        _by_wrap(timeline.crossings(buffer, buffer_lines, finest), ring.lines) for finest in (True, False)
    )
    first_wrap = int(np.where(blocked > 0, np.inf, crossed).argmin())
    if crossed[first_wrap]:
        timeline.cut_at(buffer, np.arange(first_wrap, buffer_lines, ring.lines))
    return (first_wrap - buffer_lines if timeline.bottom_up else -first_wrap) % ring.lines


def _by_wrap(counts: Array, lines: int) -> Array:
    """For each line at which a ring this high could first wrap, the sum of `counts` over all its wraps."""
    return np.bincount(np.arange(len(counts)) % lines, counts, lines)
