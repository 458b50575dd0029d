"""The targets that tests and campaigns compile for."""

from ethos_cp.hw import registry
from ethos_cp.hw.config import load_target

NPUS = tuple(registry.NPUS)
U85_NPUS = tuple(name for name in NPUS if "u85" in name)
U55_NPUS = tuple(name for name in NPUS if name not in U85_NPUS)  # with U65, which is of the same family


def system_for(npu, mode):
    """A dedicated cache needs DRAM for the arena, which not every system has."""
    if npu in U85_NPUS:
        return "Ethos_U85_SYS_DRAM_Mid" if "Dedicated" in mode else "Ethos_U85_SYS_Flash_High"
    return "Ethos_U55_High_End_Embedded" if "u55" in npu and "Dedicated" not in mode else "Ethos_U65_High_End"


def target_for(npu="ethos-u55-128", mode="Shared_Sram"):
    return load_target(npu, system_for(npu, mode), mode)
