"""One row for each NPU."""

from dataclasses import dataclass
from typing import NamedTuple

BANK_BYTES = 1024
OUTPUT_BANKS = 2  # the first banks of SHRAM buffer the output
LUT_BANKS = 2  # the last banks hold the lookup tables
LUT_SLOT_BYTES = 256
LUT_SLOTS = 8
KERNELS_IN_FLIGHT = 2
MAX_BLOCKDEP = 3
BRICK_CHANNELS = 16  # of the NHCWB16 layout
SUB_KERNEL_SIDE = 8
ALIGNMENT_BYTES = 16


class Hwc(NamedTuple):
    height: int
    width: int
    depth: int


MAX_BLOCK = Hwc(32, 64, 128)


@dataclass(frozen=True)
class Npu:
    name: str
    product: int  # as in the driver's config word: 0 is U55, 1 is U65
    macs: int  # of all cores together
    cores: int
    micro_block: Hwc
    banks: int  # per core
    ifm_granule_banks: int  # for 8 and 16-bit inputs
    ifm32_granule_banks: int
    acc32_granule_banks: int
    acc40_granule_banks: int
    dmas_in_flight: int
    bus_bytes: int

    @property
    def lut_shares_banks(self) -> bool:
        """Whether a kernel without a table may take the table banks for its own buffers."""
        return self.banks == 16

    @property
    def lut_address(self) -> int:
        return (self.banks - LUT_BANKS) * BANK_BYTES

    @property
    def config_word(self) -> int:
        """What the driver compares with the NPU's CONFIG register."""
        return self.product << 28 | (self.banks * self.cores) << 8 | (self.macs.bit_length() - 1)


NPUS = {
    npu.name: npu
    for npu in (
        Npu("ethos-u55-32", 0, 32, 1, Hwc(1, 1, 4), 16, 2, 4, 4, 4, 1, 8),
        Npu("ethos-u55-64", 0, 64, 1, Hwc(1, 1, 8), 16, 2, 4, 4, 8, 1, 8),
        Npu("ethos-u55-128", 0, 128, 1, Hwc(1, 2, 8), 24, 4, 8, 8, 12, 1, 8),
        Npu("ethos-u55-256", 0, 256, 1, Hwc(2, 2, 8), 48, 8, 16, 16, 20, 1, 8),
        Npu("ethos-u65-256", 1, 256, 1, Hwc(2, 2, 8), 48, 8, 16, 16, 20, 2, 16),
        Npu("ethos-u65-512", 1, 512, 2, Hwc(2, 2, 8), 48, 8, 16, 16, 20, 2, 16),
    )
}
