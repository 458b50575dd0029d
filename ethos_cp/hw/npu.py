"""What holds for every Ethos-U. Each family adds its own facts in a package beside this file."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

ALIGNMENT_BYTES = 16
BRICK_CHANNELS = 16  # of the NHCWB16 layout
KERNELS_IN_FLIGHT = 2
LUT_SLOT_BYTES = 256
LUT_SLOTS = 8
MAX_EXTENT = 65536  # of each side of a feature map
MAX_SHIFT = 63  # of a scale
SCALE_RECORD_BYTES = 10  # for each output channel
SUB_KERNEL_SIDE = 8


class Hwc(NamedTuple):
    height: int
    width: int
    depth: int


@dataclass(frozen=True)
class Npu(ABC):
    name: str
    macs: int  # of all cores together
    cores: int
    bus_bytes: int
    dmas_in_flight: int
    address_bits: int
    micro_block: Hwc  # the outputs that it computes at once

    family: ClassVar[str]  # NPUs of one family share a back end and a simulator
    architecture: ClassVar[int]  # its version, as the driver's header gives it

    @property
    def series(self) -> str:
        """The name without its size, such as ethos-u65."""
        return self.name.rpartition("-")[0]

    @property
    @abstractmethod
    def shares_lut_memory(self) -> bool:
        """Whether a kernel without a lookup table may take the tables' memory for its own buffers."""

    @property
    @abstractmethod
    def config_word(self) -> int:
        """What the driver compares with the NPU's CONFIG register."""

    @property
    @abstractmethod
    def lut_address(self) -> int:
        """Where the tables start in the NPU's own memory."""

    def ports_to(self, port: int, ports_used: int) -> int:
        """How many buses lead to the memory on AXI 0 or 1."""
        return 1
