"""The memory that a compiled file needs, read from the file itself."""

from dataclasses import dataclass

from ethos_cp.formats.format import CompiledFile
from ethos_cp.hw.target import Target

MEMORY_LABELS = {"Sram": "SRAM", "Dram": "DRAM", "OnChipFlash": "On-chip Flash", "OffChipFlash": "Off-chip Flash"}
MEMORY_STEMS = {"Sram": "sram", "Dram": "dram", "OnChipFlash": "on_chip_flash", "OffChipFlash": "off_chip_flash"}


@dataclass(frozen=True)
class Footprint:
    target: Target
    file_bytes: int  # the whole file, which stays with the constants
    arena_bytes: int  # as planned offline
    cache_bytes: int
    tensor_arena_bytes: int  # to give the interpreter on a 32-bit target
    optimised_kernel_bytes: int  # the most that CMSIS-NN's kernels add to that
    host_arena_bytes: int  # to give it on a 64-bit host, with either kernels
    is_raw: bool = False  # so it is for a runtime that needs just the planned arena

    @staticmethod
    def of(compiled: CompiledFile, target: Target) -> "Footprint":
        image = compiled.image
        # The runtime reserves room for the cache's tensor, though the driver never uses that.
        plan_bytes = max(image.arena_bytes, image.cache_bytes)
        allowances = compiled.allowance(), compiled.allowance(optimised_kernels=True), compiled.allowance(8, True)
        declared, optimised, host = (allowance.declared_bytes(plan_bytes) for allowance in allowances)
        sizes = compiled.size_bytes, image.arena_bytes, image.cache_bytes
        return Footprint(target, *sizes, declared, optimised - declared, host, compiled.is_raw)

    @property
    def allowance_bytes(self) -> int:
        return self.tensor_arena_bytes - max(self.arena_bytes, self.cache_bytes)

    @property
    def by_memory(self) -> dict[str, int]:
        """Bytes in each kind of memory. In Sram_Only mode the file counts as SRAM."""
        used = dict.fromkeys(MEMORY_LABELS, 0)
        sizes = self.file_bytes, self.arena_bytes, self.cache_bytes
        for memory, size_bytes in zip(self.target.regions, sizes, strict=True):
            used[memory.kind] += size_bytes
        return used

    @property
    def sizes(self) -> dict[str, int]:
        names = "file_bytes", "arena_bytes", "cache_bytes", "tensor_arena_bytes"
        return {name: getattr(self, name) for name in names}
