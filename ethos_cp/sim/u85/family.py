"""Ethos-U85, as the simulator needs it."""

from ethos_cp.hw.u85 import rates
from ethos_cp.hw.u85.registers import CODES
from ethos_cp.sim.family import Family
from ethos_cp.sim.u85.buffers import bank_use
from ethos_cp.sim.u85.decode import decode
from ethos_cp.sim.u85.hazards import check_dma, check_kernel
from ethos_cp.sim.u85.listing import details
from ethos_cp.sim.u85.machine import run
from ethos_cp.sim.u85.timing import cost_of
from ethos_cp.sim.u85.traits import kernel_traits

U85 = Family(
    codes=CODES,
    decode=decode,
    run=run,
    check_kernel=check_kernel,
    check_dma=check_dma,
    kernel_cost=cost_of,
    dma_cost=rates.burst_transfer,
    dma_bytes_per_cycle=rates.dma_bytes_per_cycle,
    command_window_bytes=rates.COMMAND_BYTES_IN_FLIGHT,
    banks=bank_use,
    details=details,
    traits=kernel_traits,
    package=__name__.rpartition(".")[0],
)
