"""The reference systems and memory modes that Arm publishes, under Arm's names."""

from ethos_cp.hw.ini import Entry, Section

ARM_FILE = "Arm/vela.ini"

# By the NPU's series: system configuration and memory mode.
DEFAULT_NAMES = {
    "ethos-u55": ("Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "ethos-u65": ("Ethos_U65_Client_Server", "Dedicated_Sram_384KB"),
    "ethos-u85": ("Ethos_U85_SYS_DRAM_Mid", "Dedicated_Sram_384KB"),
}

SYSTEMS_WITH_DRAM = {series: system for series, (system, _) in DEFAULT_NAMES.items()}
SYSTEMS_WITH_DRAM["ethos-u55"] = SYSTEMS_WITH_DRAM["ethos-u65"]

# Burst length in bytes, then read and write latency in cycles.
_TIMINGS = {"Sram": (32, 32, 32), "OffChipFlash": (128, 64, 0), "Dram": (128, 500, 250)}

# Core clock in Hz, the memory on port 1, and its clock scale. Port 0 has SRAM at the core's clock.
_SYSTEMS = {
    "Ethos_U55_Deep_Embedded": (200e6, "OffChipFlash", 0.0625),
    "Ethos_U55_High_End_Embedded": (500e6, "OffChipFlash", 0.125),
    "Ethos_U65_Embedded": (500e6, "OffChipFlash", 0.0625),
    "Ethos_U65_Mid_End": (500e6, "Dram", 0.46875),
    "Ethos_U65_High_End": (1e9, "Dram", 0.234375),
    "Ethos_U65_Client_Server": (1e9, "Dram", 0.75),
}

# The core clock; SRAM's ports and latency; then the other memory, its clock scale, ports, read and write latency, and
# the reads and writes that each port may have outstanding.
_U85_SYSTEMS = {
    "Ethos_U85_SYS_Flash_Low": (200e6, (2, 8), "OffChipFlash", (0.0625, 1, 32, 0, 2, 0)),
    "Ethos_U85_SYS_Flash_High": (500e6, (2, 32), "OffChipFlash", (0.0625, 1, 64, 0, 2, 0)),
    "Ethos_U85_SYS_DRAM_Low": (500e6, (2, 16), "Dram", (0.46875, 1, 500, 250, 24, 12)),
    "Ethos_U85_SYS_DRAM_Mid": (1e9, (2, 32), "Dram", (0.75, 1, 500, 250, 64, 32)),
    "Ethos_U85_SYS_DRAM_High": (1e9, (4, 32), "Dram", (0.75, 2, 500, 250, 64, 32)),
}

# The ports of the constants and of the arena, and the budget in KiB. The cache is on port 0.
_MODES = {
    "Sram_Only": (0, 0, None),
    "Shared_Sram": (1, 0, None),
    "Dedicated_Sram": (1, 1, None),
    "Dedicated_Sram_256KB": (1, 1, 256),
    "Dedicated_Sram_384KB": (1, 1, 384),
    "Dedicated_Sram_512KB": (1, 1, 512),
}


def arm_sections() -> list[Section]:
    systems = [_system(name, *row) for name, row in _SYSTEMS.items()]
    systems += [_u85_system(name, *row) for name, row in _U85_SYSTEMS.items()]
    return systems + [_mode(name, *row) for name, row in _MODES.items()]


def _u85_system(name: str, clock_hz: float, sram: tuple[int, int], external: str, row: tuple[float, ...]) -> Section:
    values: dict[str, object] = {"core_clock": clock_hz, "axi0_port": "Sram", "axi1_port": external}
    keys = "burst_length", "clock_scale", "ports_used", "read_latency", "write_latency", "max_reads", "max_writes"
    ports, latency = sram
    for memory, figures in (("Sram", (64, 1.0, ports, latency, latency, 8, 8)), (external, (128, *row))):
        values.update(zip((f"{memory}_{key}" for key in keys), figures, strict=True))
    return _section(f"System_Config.{name}", values)


def _system(name: str, clock_hz: float, external: str, external_scale: float) -> Section:
    values: dict[str, object] = {"core_clock": clock_hz, "axi0_port": "Sram", "axi1_port": external}
    for memory, scale in (("Sram", 1.0), (external, external_scale)):
        keys = (f"{memory}_{key}" for key in ("clock_scale", "burst_length", "read_latency", "write_latency"))
        values.update(zip(keys, (scale, *_TIMINGS[memory]), strict=True))
    return _section(f"System_Config.{name}", values)


def _mode(name: str, constants_port: int, arena_port: int, budget_kib: int | None) -> Section:
    ports = {"const_mem_area": f"Axi{constants_port}", "arena_mem_area": f"Axi{arena_port}", "cache_mem_area": "Axi0"}
    return _section(f"Memory_Mode.{name}", ports | ({"arena_cache_size": f"{budget_kib}K"} if budget_kib else {}))


def _section(title: str, values: dict[str, object] | dict[str, str]) -> Section:
    return Section(title, ARM_FILE, tuple(Entry(key, str(value), ARM_FILE) for key, value in values.items()))
