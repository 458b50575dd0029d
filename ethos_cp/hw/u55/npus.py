"""One row for each NPU of the family."""

from dataclasses import dataclass

from ethos_cp.hw.npu import Hwc, Npu

BANK_BYTES = 1024
OUTPUT_BANKS = 2  # the first banks of SHRAM buffer the output
LUT_BANKS = 2  # the last banks hold the lookup tables
MAX_BLOCKDEP = 3


MAX_BLOCK = Hwc(32, 64, 128)


@dataclass(frozen=True)
class U55Npu(Npu):
    product: int  # as in the driver's config word: 0 is U55, 1 is U65
    banks: int  # per core
    ifm_granule_banks: int  # for 8 and 16-bit inputs
    ifm32_granule_banks: int
    acc32_granule_banks: int
    acc40_granule_banks: int

    family = "u55"
    architecture = 0x10066001

    @property
    def shares_lut_memory(self) -> bool:
        return self.banks == 16

    @property
    def config_word(self) -> int:
        return self.product << 28 | (self.banks * self.cores) << 8 | (self.macs.bit_length() - 1)

    @property
    def lut_address(self) -> int:
        return (self.banks - LUT_BANKS) * BANK_BYTES


ROWS = (
    # name, MACs, cores, bus bytes, DMAs in flight, address bits, micro-block, product, banks, and the four granules
    U55Npu("ethos-u55-32", 32, 1, 8, 1, 32, Hwc(1, 1, 4), 0, 16, 2, 4, 4, 4),
    U55Npu("ethos-u55-64", 64, 1, 8, 1, 32, Hwc(1, 1, 8), 0, 16, 2, 4, 4, 8),
    U55Npu("ethos-u55-128", 128, 1, 8, 1, 32, Hwc(1, 2, 8), 0, 24, 4, 8, 8, 12),
    U55Npu("ethos-u55-256", 256, 1, 8, 1, 32, Hwc(2, 2, 8), 0, 48, 8, 16, 16, 20),
    U55Npu("ethos-u65-256", 256, 1, 16, 2, 40, Hwc(2, 2, 8), 1, 48, 8, 16, 16, 20),
    U55Npu("ethos-u65-512", 512, 2, 16, 2, 40, Hwc(2, 2, 8), 1, 48, 8, 16, 16, 20),
)


def as_u55(npu: Npu) -> U55Npu:
    """The registries hand this family's code no other NPU."""
    assert isinstance(npu, U55Npu)
    return npu
