"""One row for each NPU of the family."""

from dataclasses import dataclass

from ethos_cp.hw.npu import Hwc, Npu

MAX_BLOCK = Hwc(128, 128, 1024)
MAX_BLOCKDEP = 7
MAX_AVERAGE_SIDE = 8  # of the pool mode that divides by itself
CHAIN_MEMBERS = 4
CHAIN_INPUTS = 3  # from memory


@dataclass(frozen=True)
class U85Npu(Npu):
    decoders: int
    ports: tuple[int, int]  # to SRAM, and to external memory
    input_bytes: int  # of each of its buffers, like the next two
    accumulator_bytes: int
    output_bytes: int
    other_micro_blocks: tuple[Hwc, ...]
    input_units: tuple[
        tuple[int, int], ...
    ]  # rows and columns that are buffered as one, for 16, 32 and 64 bytes of depth

    family = "u85"
    architecture = 0x20007000

    @property
    def micro_blocks(self) -> tuple[Hwc, ...]:
        return self.micro_block, *self.other_micro_blocks

    @property
    def chain_slot_bytes(self) -> int:
        return self.macs

    @property
    def shares_lut_memory(self) -> bool:
        return False

    @property
    def lut_address(self) -> int:
        return 0

    @property
    def config_word(self) -> int:
        macs, sram, external, decoders = (count.bit_length() - 1 for count in (self.macs, *self.ports, self.decoders))
        return 2 << 28 | decoders << 12 | external << 10 | sram << 8 | 1 << 4 | macs

    def ports_to(self, port: int, ports_used: int) -> int:
        return min(max(ports_used, 1), self.ports[port])


def _row(macs: int, decoders: int, ports: tuple[int, int], kib: tuple[int, int, int], micro: str, units: str) -> U85Npu:
    first, *others = (Hwc(*map(int, word.split("x"))) for word in micro.split())
    areas = tuple((int(word[0]), int(word[2])) for word in units.split())
    inputs, accumulators, output = (1024 * size for size in kib)
    common = f"ethos-u85-{macs}", macs, 1, 16, 4, 40, first
    return U85Npu(*common, decoders, ports, inputs, accumulators, output, tuple(others), areas)


ROWS = (
    # MACs, weight decoders, ports, buffers in KiB, micro-blocks, input units
    _row(128, 1, (2, 1), (8, 8, 2), "1x2x8 1x1x16", "1x2 1x1 1x1"),
    _row(256, 1, (2, 1), (16, 16, 2), "2x2x8 1x4x8 1x2x16", "2x2 1x2 1x1"),
    _row(512, 2, (2, 1), (16, 32, 4), "2x2x16 1x4x16", "2x2 1x2 1x1"),
    _row(1024, 4, (2, 2), (16, 64, 4), "2x4x16 2x2x32 1x4x32", "2x4 2x2 1x2"),
    _row(2048, 4, (4, 2), (32, 128, 8), "4x4x16 2x2x64 1x4x64", "4x4 2x4 2x2"),
)


def as_u85(npu: Npu) -> U85Npu:
    """The registries hand this family's code no other NPU."""
    assert isinstance(npu, U85Npu)
    return npu
