"""Slips weight transfers between kernel commands, in pieces that do not hold the stream up."""

from collections.abc import Sequence
from typing import NamedTuple

from ethos_cp.hw.npu import ALIGNMENT_BYTES
from ethos_cp.integers import round_up
from ethos_cp.schedule.costs import CostModel, transfer_latency
from ethos_cp.schedule.launches import DmaLaunch, KernelLaunch

LEAST_PIECE_BYTES = 1024  # a smaller piece is not worth its commands


class QueuedKernel(NamedTuple):
    launch: KernelLaunch
    idle_cycles: float  # of the constants' port while it runs
    lut_load: DmaLaunch | None

    @property
    def is_crowded(self) -> bool:
        return self.launch.plan.weight_mode == "streamed"


class WeightTransfer(NamedTuple):
    dma: DmaLaunch
    kernel: int
    free_at: int  # the first kernel command during which its destination may be written
    due: int  # the kernel command that reads it
    is_slice: bool  # its time is part of its own kernel's cost


def interleave(
    model: CostModel, queued: Sequence[QueuedKernel], transfers: Sequence[WeightTransfer]
) -> list[tuple[KernelLaunch | DmaLaunch, int]]:
    """Each kernel command is followed by as much as fits in its idle time, what is due soonest first."""
    queue = _Queue(model, transfers)
    opening: list[list[int]] = [[] for _ in queued]
    for number, transfer in enumerate(transfers):
        opening[transfer.free_at].append(number)
    for index, entry in enumerate(queued):
        queue.open(opening[index])
        queue.send_overdue(index)
        queue.commands += [(command, entry.launch.plan.kernel) for command in (entry.lut_load, entry.launch) if command]
        # A DMA would start while the kernel before this one runs, and take half of the bus from its weights.
        queue.fill(index, entry.idle_cycles, is_held=index > 0 and queued[index - 1].is_crowded)
    return queue.commands


class _Queue:
    def __init__(self, model: CostModel, transfers: Sequence[WeightTransfer]) -> None:
        self.commands: list[tuple[KernelLaunch | DmaLaunch, int]] = []
        self._transfers = transfers
        target = model.target
        self._rate = model.transfer_rate
        latency_bytes = transfer_latency(target) * self._rate / target.npu.dmas_in_flight
        self._overhead_bytes = model.command_bytes.dma + latency_bytes
        self._left = [transfer.dma.source.end - transfer.dma.source.start for transfer in transfers]
        self._pending: list[int] = []
        self._credit_bytes = 0.0  # that can move without holding a kernel up

    def open(self, numbers: Sequence[int]) -> None:
        self._pending = sorted(number for number in (*self._pending, *numbers) if self._left[number])

    def send_overdue(self, position: int) -> None:
        for number in self._pending:
            if self._transfers[number].due == position:
                self._send(number, self._left[number], is_held=False)
                self._credit_bytes = 0.0

    def fill(self, position: int, idle_cycles: float, is_held: bool) -> None:
        self._credit_bytes = min(self._credit_bytes, LEAST_PIECE_BYTES) + idle_cycles * self._rate
        for number in self._pending:
            transfer, left_bytes = self._transfers[number], self._left[number]
            is_next = transfer.due == position + 1
            if not left_bytes:
                continue
            if transfer.is_slice:
                self._send(number, left_bytes, is_held=False)
            elif is_next or 0 < self._credit_bytes >= left_bytes - LEAST_PIECE_BYTES / 2:
                # What the next kernel waits for overruns into a stall, which is no debt to later transfers.
                debt_bytes = 0 if is_next else LEAST_PIECE_BYTES
                self._credit_bytes = max(self._credit_bytes - left_bytes - self._overhead_bytes, -debt_bytes)
                self._send(number, left_bytes, is_held)
            else:
                if self._credit_bytes >= LEAST_PIECE_BYTES:
                    self._send(number, round_up(int(self._credit_bytes), ALIGNMENT_BYTES), is_held)
                    self._credit_bytes = -self._overhead_bytes
                return

    def _send(self, number: int, size_bytes: int, is_held: bool) -> None:
        dma, left_bytes = self._transfers[number].dma, self._left[number]
        source, destination = (
            end._replace(start=end.end - left_bytes, end=end.end - left_bytes + size_bytes)
            for end in (dma.source, dma.destination)
        )
        self.commands.append((DmaLaunch(source, destination, is_held), self._transfers[number].kernel))
        self._left[number] -= size_bytes
