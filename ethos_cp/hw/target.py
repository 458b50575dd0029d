"""An NPU together with the memories around it."""

from dataclasses import dataclass

from ethos_cp.hw.npu import Npu

CONSTANTS, ARENA, CACHE = range(3)  # the regions through which a stream reaches its memories
INPUTS, OUTPUTS = 3, 4  # regions of their own, with --separate-io-regions; they lie in the memory of the arena
REGION_NAMES = ("constants", "arena", "cache")


@dataclass(frozen=True)
class Memory:
    kind: str  # Sram, Dram, OnChipFlash or OffChipFlash
    port: int  # AXI 0 or 1; memories on one port share its bandwidth
    clock_scale: float
    burst_bytes: int
    read_latency: int  # NPU cycles
    write_latency: int
    # Only an NPU with several ports of one kind heeds these.
    ports_used: int = 1
    max_reads: int = 0  # outstanding on each port; 0 sets no limit
    max_writes: int = 0


@dataclass(frozen=True)
class Target:
    npu: Npu
    system_config: str
    memory_mode: str
    core_clock: float  # Hz
    constants: Memory  # region 0
    arena: Memory  # region 1
    cache: Memory  # region 2
    arena_cache_size: int | None = None  # the memory mode's SRAM budget, in bytes

    @property
    def has_cache(self) -> bool:
        """Whether region 2 is a memory of its own, as in Dedicated_Sram. The budget then bounds it, not the arena."""
        return self.cache.port != self.arena.port

    @property
    def regions(self) -> tuple[Memory, Memory, Memory]:
        return self.constants, self.arena, self.cache

    def bytes_per_cycle(self, memory: Memory) -> float:
        return self.npu.bus_bytes * memory.clock_scale * self.npu.ports_to(memory.port, memory.ports_used)


def milliseconds(cycles: float, target: Target) -> str:
    return f"{cycles / target.core_clock * 1e3:,.3f} ms"
