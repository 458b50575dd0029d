"""What emitting needs from an NPU. Each family's back end answers."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from ethos_cp.ir.program import Kernel
from ethos_cp.schedule.costs import KernelConfig
from ethos_cp.schedule.launches import DmaLaunch, KernelLaunch


class WeightStreams(NamedTuple):
    """One for each decoder of weights, and of scales."""

    weights: tuple[bytes, ...]
    scales: tuple[bytes, ...]


class Encoder(Protocol):
    def weight_streams(self, kernel: Kernel, config: KernelConfig, channels: range) -> WeightStreams:
        """For some output channels of a kernel that has weights."""

    def as_commanded(self, launch: KernelLaunch) -> KernelLaunch:
        """With the rows and columns of its maps in the directions that its command gives them."""

    def payload(self, launches: Iterable[KernelLaunch | DmaLaunch], sram_bytes: int) -> bytes:
        """One segment's stream, with its waits, behind the header that Arm's driver reads."""
