"""The targets that tests and campaigns compile for."""

from ethos_cp.hw import registry
from ethos_cp.hw.config import load_target

NPUS = tuple(registry.NPUS)


def target_for(npu="ethos-u55-128", mode="Shared_Sram"):
    # A dedicated cache needs DRAM for the arena, which only the U65 systems have.
    system = "Ethos_U55_High_End_Embedded" if "u55" in npu and "Dedicated" not in mode else "Ethos_U65_High_End"
    return load_target(npu, system, mode)
