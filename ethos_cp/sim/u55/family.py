"""Ethos-U55 and U65, as the simulator needs them."""

from ethos_cp.hw.target import Target
from ethos_cp.hw.u55 import rates
from ethos_cp.hw.u55.registers import CODES
from ethos_cp.hw.u55.workload import kernel_cost
from ethos_cp.sim.family import Family
from ethos_cp.sim.u55.decode import decode
from ethos_cp.sim.u55.hazards import check_dma, check_kernel
from ethos_cp.sim.u55.listing import details
from ethos_cp.sim.u55.machine import run
from ethos_cp.sim.u55.shram import bank_use
from ethos_cp.sim.u55.timing import workload_of
from ethos_cp.sim.u55.traits import kernel_traits

U55 = Family(
    codes=CODES,
    decode=decode,
    run=run,
    check_kernel=check_kernel,
    check_dma=check_dma,
    kernel_cost=lambda target, command: kernel_cost(target, workload_of(command)),
    dma_cost=rates.burst_transfer,
    dma_bytes_per_cycle=Target.bytes_per_cycle,
    command_window_bytes=rates.COMMAND_BYTES_IN_FLIGHT,
    banks=bank_use,
    details=details,
    traits=kernel_traits,
    package=__name__.rpartition(".")[0],
)
