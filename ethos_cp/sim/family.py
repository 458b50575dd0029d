"""What the simulator must be told of each family of NPUs. It does the rest alike for all."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Generic, NamedTuple, TypeVar

from ethos_cp.hw.npu import Npu
from ethos_cp.hw.target import Memory, Target
from ethos_cp.hw.workload import BusTransfer, KernelCost
from ethos_cp.sim.commands import DmaCommand, KernelCommand, Stream
from ethos_cp.sim.device import Device
from ethos_cp.sim.findings import Finding

K = TypeVar("K", bound=KernelCommand)
N = TypeVar("N", bound=Npu)


class BankUse(NamedTuple):
    """How a command shares out the NPU's own memory, in KiB."""

    output: int
    inputs: int
    accumulators: int
    luts: int
    free: int


@dataclass(frozen=True)
class Family(Generic[K, N]):
    codes: Mapping[str, IntEnum]
    decode: Callable[[bytes], Stream]
    run: Callable[[K, N, Device], None]
    check_kernel: Callable[[K, N, bool], Iterator[Finding]]  # its settings on their own; `strict` bars Vela's liberties
    check_dma: Callable[[DmaCommand, N], Iterator[Finding]]
    kernel_cost: Callable[[Target, K], KernelCost]
    dma_cost: Callable[[Target, Memory, int, int, bool], BusTransfer]  # of one run of bytes, with an alignment
    dma_bytes_per_cycle: Callable[[Target, Memory], float]
    command_window_bytes: int  # by which fetching runs ahead of the stream
    banks: Callable[[K, N], BankUse]
    details: Callable[[K], Iterator[str]]  # of one member, for a listing
    traits: Callable[[K, N, Mapping[int, int], Device], Iterator[str]]  # of one member, given the raw registers too
    package: str  # that holds the list of Vela's traits


AnyFamily = Family[Any, Any]
