"""The cycles that a compiled model takes, in terms that suit any Ethos-U."""

from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple


class Bound(Enum):
    """What takes most of a command's time."""

    MAC = "MAC"
    OUTPUT = "output"
    AXI0 = "AXI0"
    AXI1 = "AXI1"
    WEIGHTS = "weights"  # too few bytes in flight to cover the memory's latency
    LATENCY = "latency"  # filling and draining the pipeline


class Traffic(NamedTuple):
    """Bus traffic in whole beats. Each field is indexed by region, like `Target.regions`: constants, arena, cache."""

    read_bytes: tuple[float, ...]
    written_bytes: tuple[float, ...]
    busy_cycles: tuple[float, ...]


class CommandTiming(NamedTuple):
    """A kernel or a DMA. It starts once the one before it of its kind has ended, so that no time is counted twice."""

    call: int  # index into Image.calls
    command: int  # its index among all that stream's commands, waits included
    is_dma: bool
    start: float  # cycles since the first call began
    end: float
    bound: Bound
    macs: int
    mac_cycles: float
    output_cycles: float
    traffic: Traffic


@dataclass(frozen=True)
class Timing:
    cycles: int  # of the NPU; operators on the CPU are not counted
    call_cycles: tuple[int, ...]
    commands: tuple[CommandTiming, ...] = field(repr=False)
    traffic: Traffic  # of all commands, and of fetching the streams

    @property
    def macs(self) -> int:
        return sum(command.macs for command in self.commands)
