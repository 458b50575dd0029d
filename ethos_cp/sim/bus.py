"""Shares the two AXI ports between the units that run at once.

Each unit is a lane with a clock of its own, on which its work is laid out as if it had the ports to itself. The clock
runs slower than real time while a port is oversubscribed, and stands still while the lane is empty.
"""

import math
from collections import deque
from dataclasses import dataclass, field

_EPSILON_CYCLES = 1e-6


@dataclass(slots=True)
class Stretch:
    """A stretch of one lane's clock."""

    until: float
    loads: tuple[float, float]  # the fraction of each port that it asks for
    start: float = 0.0  # in real time, known once the stretch has run
    end: float = 0.0


@dataclass(slots=True)
class Lane:
    clock: float = 0.0
    horizon: float = 0.0  # where its last stretch ends
    pending: deque[Stretch] = field(default_factory=deque)
    speed: float = 1.0


class Bus:
    def __init__(self, lanes: tuple[Lane, ...], now: float) -> None:
        self.lanes = lanes
        self.now = now

    def add(self, lane: Lane, until: float, port_cycles: tuple[float, float]) -> Stretch:
        """Extends a lane to `until`, with the ports' work spread evenly over the new stretch."""
        length = until - lane.horizon
        assert math.isfinite(length + sum(port_cycles))  # or no amount of time would drain it
        stretch = Stretch(until, (port_cycles[0] / length, port_cycles[1] / length), self.now)
        lane.horizon = until
        lane.pending.append(stretch)
        return stretch

    def drain(self, lane: Lane, outstanding: int) -> None:
        """Lets time pass until a lane has no more than `outstanding` stretches left."""
        while len(lane.pending) > outstanding:
            self._step(lane, lane.pending[0].until)

    def reach(self, lane: Lane, clock: float) -> None:
        while lane.pending and lane.clock < clock - _EPSILON_CYCLES:
            self._step(lane, clock)

    def _step(self, goal: Lane, clock: float) -> None:
        """Runs until `goal` reaches `clock` or any stretch ends."""
        active = [lane for lane in self.lanes if lane.pending]
        _share(active)
        cycles = (clock - goal.clock) / goal.speed
        for lane in active:
            cycles = min(cycles, (lane.pending[0].until - lane.clock) / lane.speed)
        self.now += cycles
        for lane in active:
            lane.clock += cycles * lane.speed
            if lane.clock >= lane.pending[0].until - _EPSILON_CYCLES:
                stretch = lane.pending.popleft()
                lane.clock, stretch.end = stretch.until, self.now
                if lane.pending:
                    lane.pending[0].start = self.now


def _share(lanes: list[Lane]) -> None:
    """Sets the speeds. A port is split equally, and what one lane leaves of its share goes to the others."""
    for lane in lanes:
        lane.speed = 1.0
    for port in (1, 0):
        demands = [lane.speed * lane.pending[0].loads[port] for lane in lanes]
        if sum(demands) <= 1.0:
            continue
        left = 1.0
        for served, index in enumerate(sorted(range(len(lanes)), key=demands.__getitem__)):
            granted = min(demands[index], left / (len(lanes) - served))
            left -= granted
            if granted < demands[index]:
                lanes[index].speed *= granted / demands[index]
