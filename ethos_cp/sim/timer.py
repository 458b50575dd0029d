"""Estimates the cycles that a compiled model takes, from its command streams alone."""

from collections.abc import Sequence
from typing import NamedTuple

from ethos_cp.errors import InputError
from ethos_cp.hw.npu import KERNELS_IN_FLIGHT
from ethos_cp.hw.pipeline import Tail, follow
from ethos_cp.hw.registers import LUT_REGION
from ethos_cp.hw.target import Target
from ethos_cp.hw.workload import KernelCost, by_port, streaming_rate
from ethos_cp.sim.bus import Bus, Lane, Stretch
from ethos_cp.sim.commands import DmaCommand, DmaEnd, DmaWait, KernelCommand, KernelWait, Stream
from ethos_cp.sim.family import AnyFamily
from ethos_cp.sim.memory_map import memory_region
from ethos_cp.sim.timing import Bound, CommandTiming, Timing, Traffic

WORD_BYTES = 4


def time_streams(family: AnyFamily, streams: Sequence[Stream], target: Target) -> Timing:
    commands: list[CommandTiming] = []
    call_cycles: list[int] = []
    for call, stream in enumerate(streams):
        if stream.npu != target.npu:
            raise InputError(f"the model was compiled for {stream.npu.name}, not {target.npu.name}: name that NPU")
        start = sum(call_cycles)
        timer = _StreamTimer(family, target, stream, start)
        commands += timer.execute(call)
        call_cycles.append(round(timer.bus.now) - start)
    stream_bytes = WORD_BYTES * sum(stream.words for stream in streams)
    fetch_cycles = stream_bytes / target.bytes_per_cycle(target.constants)
    parts = [Traffic((stream_bytes, 0, 0), (0, 0, 0), (fetch_cycles, 0, 0)), *(each.traffic for each in commands)]
    total = Traffic(*(tuple(map(sum, zip(*column, strict=True))) for column in zip(*parts, strict=True)))
    return Timing(sum(call_cycles), tuple(call_cycles), tuple(commands), total)


class _Started(NamedTuple):
    """A command whose stretch has yet to run."""

    command: int
    is_dma: bool
    stretch: Stretch
    bound: Bound
    traffic: Traffic
    macs: int = 0
    mac_cycles: float = 0.0
    output_cycles: float = 0.0

    def timed(self, call: int) -> CommandTiming:
        return CommandTiming(
            call=call,
            command=self.command,
            is_dma=self.is_dma,
            start=self.stretch.start,
            end=self.stretch.end,
            bound=self.bound,
            macs=self.macs,
            mac_cycles=self.mac_cycles,
            output_cycles=self.output_cycles,
            traffic=self.traffic,
        )


class _StreamTimer:
    """One stream. Commands are taken in order, so one that has to wait holds up all behind it."""

    def __init__(self, family: AnyFamily, target: Target, stream: Stream, start: float) -> None:
        self.family, self.target, self.stream = family, target, stream
        self.fetches, self.kernels, self.dmas = lanes = Lane(), Lane(), Lane()
        self.bus = Bus(lanes, start + target.constants.read_latency)
        self.word_cycles = WORD_BYTES / min(
            streaming_rate(target, target.constants, family.command_window_bytes), WORD_BYTES
        )
        self.word_port_cycles = by_port(target, [WORD_BYTES / target.bytes_per_cycle(target.constants), 0.0, 0.0])
        self.words_requested = 0
        self.tail = Tail()
        self.dma_sent = 0.0

    def execute(self, call: int) -> list[CommandTiming]:
        started = []
        for index, command in enumerate(self.stream.commands):
            self._fetch(command.position + 1)
            if isinstance(command, KernelCommand):
                self._await_links(command)
                started.append(self._start_kernel(index, command))
            elif isinstance(command, DmaCommand):
                started.append(self._start_dma(index, command))
            elif isinstance(command, KernelWait | DmaWait):
                self.bus.drain(self.dmas if isinstance(command, DmaWait) else self.kernels, command.outstanding)
        self.bus.drain(self.kernels, 0)
        self.bus.drain(self.dmas, 0)
        return [each.timed(call) for each in started]

    def _fetch(self, needed: int) -> None:
        """Waits for the stream's first `needed` words. Fetching runs a little ahead of them."""
        limit = min(needed + self.family.command_window_bytes // WORD_BYTES, self.stream.words)
        words = limit - self.words_requested
        if words > 0:
            axi0, axi1 = self.word_port_cycles
            self.bus.add(self.fetches, limit * self.word_cycles, (words * axi0, words * axi1))
            self.words_requested = limit
        self.bus.reach(self.fetches, needed * self.word_cycles)

    def _await_links(self, command: KernelCommand) -> None:
        """A chain starts once its last member has been issued."""
        for link in command.links:
            self._fetch(link.position + 1)
            if link.dmas_left is not None:
                self.bus.drain(self.dmas, link.dmas_left)

    def _start_kernel(self, index: int, command: KernelCommand) -> _Started:
        self.bus.drain(self.kernels, KERNELS_IN_FLIGHT - 1)
        cost = self.family.kernel_cost(self.target, command)
        self.tail = follow(self.tail, self.kernels.clock, cost, command.blockdep)
        bound = _bound_of(cost, self.tail.end - self.kernels.horizon)
        stretch = self.bus.add(self.kernels, self.tail.end, cost.port_cycles)
        traffic = Traffic(cost.read_bytes, cost.written_bytes, cost.busy_cycles)
        return _Started(index, False, stretch, bound, traffic, command.macs, cost.mac.total, cost.output.total)

    def _start_dma(self, index: int, command: DmaCommand) -> _Started:
        """A second transfer in flight hides its latency behind the first."""
        self.bus.drain(self.dmas, self.target.npu.dmas_in_flight - 1)
        read_bytes, written_bytes, busy_cycles = [0.0] * 3, [0.0] * 3, [0.0] * 3
        read_latency = self._dma_end(command, command.source, read_bytes, busy_cycles, write=False)
        write_latency = self._dma_end(command, command.destination, written_bytes, busy_cycles, write=True)
        ports = by_port(self.target, busy_cycles)
        source = self.target.regions[memory_region(command.source.region)]
        cycles = max(*ports, command.size_bytes / self.family.dma_bytes_per_cycle(self.target, source))
        self.dma_sent = max(self.dmas.clock + read_latency, self.dma_sent) + cycles
        stretch = self.bus.add(self.dmas, max(self.dma_sent + write_latency, self.dmas.horizon + 1), ports)
        bound = Bound.AXI0 if ports[0] >= ports[1] else Bound.AXI1
        if max(ports) < read_latency + write_latency:
            bound = Bound.LATENCY
        traffic = Traffic(tuple(read_bytes), tuple(written_bytes), tuple(busy_cycles))
        return _Started(index, True, stretch, bound, traffic)

    def _dma_end(self, command: DmaCommand, end: DmaEnd, moved: list[float], busy: list[float], write: bool) -> int:
        """Adds one side of a transfer to the tallies by region, and returns its latency."""
        if end.region == LUT_REGION:
            return 0
        region = memory_region(end.region)
        memory = self.target.regions[region]
        runs = command.rows * command.planes
        if not command.indices and (end.row_stride, end.plane_stride) == (
            command.row_bytes,
            command.rows * command.row_bytes,
        ):
            runs = 1
        run_bytes = command.size_bytes // runs if runs else 0
        run = self.family.dma_cost(self.target, memory, run_bytes, end.row_stride if runs > 1 else 0, write)
        moved[region] += runs * run.size_bytes
        busy[region] += runs * run.cycles
        return memory.write_latency if write else memory.read_latency


def _bound_of(cost: KernelCost, cycles: float) -> Bound:
    limits = (
        (cost.mac.total, Bound.MAC),
        (cost.output.total, Bound.OUTPUT),
        (cost.port_cycles[0], Bound.AXI0),
        (cost.port_cycles[1], Bound.AXI1),
        (cost.weight_cycles, Bound.WEIGHTS),
        (max(cost.turnaround_cycles, cycles - cost.steady_cycles), Bound.LATENCY),
    )
    return max(limits, key=lambda limit: limit[0])[1]
