"""What scheduling needs to know about an NPU. Each family's back end answers."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple, Protocol

from ethos_cp.hw.npu import Hwc
from ethos_cp.hw.target import CONSTANTS, Target
from ethos_cp.ir.program import Kernel, View


class KernelConfig(Hashable, Protocol):
    """How the NPU runs one kernel. Only its back end knows the rest, such as the layout of its internal buffers."""

    @property
    def block(self) -> Hwc: ...

    @property
    def traversal_name(self) -> str: ...


class Storage(NamedTuple):
    region: int
    bricked: bool = False


class CommandSetting(NamedTuple):
    """The circumstances of one command."""

    rows: int
    storages: tuple[Storage, ...]  # like the kernel's views
    weight_region: int = CONSTANTS
    depth: int | None = None  # of a slice; None for all channels
    like: KernelConfig | None = None  # a config whose weight stream it reads, if any block can


class BlockCost(NamedTuple):
    """What one command costs with a config."""

    config: KernelConfig
    steady_cycles: float
    bubble_cycles: float  # lost while the pipeline drains and fills around it
    weight_bus_cycles: float  # for which it occupies the port of the constants
    pace_cycles: float  # the least that each of several stripes takes, however little it does

    @property
    def cycles(self) -> float:
        return self.steady_cycles + self.bubble_cycles


class CommandBytes(NamedTuple):
    """Typical sizes in the stream, once unchanged registers are left out."""

    kernel: int
    stripe: int  # a further one of the same kernel
    slice: int
    dma: int
    first: int  # on top of the first command of a stream, which sets every register


class KernelCosts(Hashable, Protocol):
    @property
    def kernel(self) -> Kernel: ...

    @property
    def forced_block(self) -> Hwc | None:
        """The user's block, if it is legal for this kernel."""

    def best(self, setting: CommandSetting) -> tuple[BlockCost, ...]:
        """The best few configs, fastest first."""

    def rivals(self, setting: CommandSetting, config: KernelConfig, count: int) -> Sequence[KernelConfig]:
        """The best other blocks that read the same weight stream."""

    def constant_bytes(self, config: KernelConfig, first: int, end: int, bound: bool = False) -> int:
        """The weights and scales of some output channels: their likely size, or one to reserve."""


class CostModel(Protocol):
    @property
    def target(self) -> Target: ...

    @property
    def command_bytes(self) -> CommandBytes: ...

    @property
    def transfer_rate(self) -> float:
        """The bytes per cycle of a DMA from the constants."""

    @property
    def row_granule(self) -> int:
        """So many rows of output take as long as one."""

    @property
    def shallow_depth(self) -> int:
        """A convolution with no more input channels than this leaves much of the MAC array idle."""

    @property
    def lut_clash_cycles(self) -> int:
        """Lost when a table's load must wait for the kernel before to finish with the slot."""

    def costs_of(self, kernel: Kernel) -> KernelCosts:
        """The same object for kernels that cost the same."""

    def busy_cycles(self, kernel: Kernel) -> float:
        """A quick figure for the compute units alone, to compare forms of one kernel."""

    def padded_depth(self, depth: int) -> int:
        """The channels that are worked on to give `depth` of them."""

    def nhwc_views(self, kernel: Kernel) -> tuple[View, ...]:
        """Those that cannot be in NHCWB16."""


def transfer_cycles(model: CostModel, size_bytes: int) -> float:
    """How long a DMA from the constants occupies their port, its commands included."""
    return (size_bytes + model.command_bytes.dma) / model.transfer_rate


def transfer_latency(target: Target) -> int:
    return target.constants.read_latency + target.cache.write_latency
