"""The terms in which each family says how much work one kernel command gives each of its units."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from ethos_cp.hw.npu import Hwc
from ethos_cp.hw.target import Memory, Target

Pieces = tuple[tuple[int, int], ...]  # pairs of length and count


class Traversal(Enum):
    DEPTH_FIRST = "depth-first"  # reduce-sum too
    PART_KERNEL_FIRST = "part-kernel-first"
    DEPTHWISE = "depthwise"
    POOL = "pool"
    ELEMENTWISE = "elementwise"

    @property
    def mixes_channels(self) -> bool:
        return self is Traversal.DEPTH_FIRST or self is Traversal.PART_KERNEL_FIRST


class MapLayout(NamedTuple):
    """What decides the cost of moving part of a feature map."""

    region: int
    bricked: bool  # NHCWB16, not NHWC
    element_bytes: int
    stride_x: int  # bytes; matters only for NHWC


class BusTransfer(NamedTuple):
    size_bytes: float  # in whole bus beats; an average, where that depends on alignment
    cycles: float  # for which the port is busy


class WindowAxis(NamedTuple):
    """The window along one axis."""

    taps: int = 1
    stride: int = 1
    dilation: int = 1
    padding: int = 0  # before the first element
    zoom: int = 1

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1


class MapOperand(NamedTuple):
    layout: MapLayout
    shape: Hwc  # as read or written: 1 along a broadcast axis


class ConstantStream(NamedTuple):
    region: int = 0
    size_bytes: int = 0  # of all cores together


class Stage(NamedTuple):
    """The cycles that a unit spends on all blocks, and the part of them that is for the first and the last."""

    total: float
    first: float
    last: float


class KernelCost(NamedTuple):
    blocks: int
    jobs: int  # fills of an input buffer: one for each block, input slice and sub-kernel
    fetch: Stage  # its first and last are of a job
    mac: Stage
    output: Stage
    write: Stage
    weight_cycles: float  # streaming the weights, once for each spatial block
    turnaround_cycles: float  # an input buffer is refilled only once it is used up, and each refill pays a latency
    start_cycles: int  # filling the units' own pipelines
    read_latency: int
    weight_latency: int
    write_latency: int
    read_bytes: tuple[float, ...]  # by region
    written_bytes: tuple[float, ...]
    busy_cycles: tuple[float, ...]
    port_cycles: tuple[float, float]

    @property
    def unit_cycles(self) -> tuple[float, ...]:
        return self.mac.total, self.output.total, self.weight_cycles, self.turnaround_cycles, *self.port_cycles

    @property
    def steady_cycles(self) -> float:
        """The time of the busiest unit: what the kernel costs in a full pipeline."""
        return max(self.unit_cycles)


def by_port(target: Target, by_region: Sequence[float]) -> tuple[float, float]:
    totals = [0.0, 0.0]
    for memory, value in zip(target.regions, by_region, strict=True):
        totals[memory.port] += value
    return totals[0], totals[1]


def pieces(extent: int, size: int) -> tuple[tuple[int, int], ...]:
    """Cuts an extent into pieces of at most `size`, as pairs of length and count."""
    whole, rest = divmod(extent, size)
    return ((size, whole),) * (whole > 0) + ((rest, 1),) * (rest > 0)


def streaming_rate(target: Target, memory: Memory, bytes_in_flight: int) -> float:
    """Bytes per cycle, for a channel that moves one window of bytes for each latency."""
    return min(target.bytes_per_cycle(memory), bytes_in_flight / max(memory.read_latency, 1))
