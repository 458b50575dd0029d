"""Slips weight transfers between kernel commands, in pieces that do not hold the stream up."""

from collections.abc import Sequence
from typing import NamedTuple

from ethos_cp.hw.npu import ALIGNMENT_BYTES
from ethos_cp.hw.target import Target
from ethos_cp.integers import round_up
from ethos_cp.npu.u55.costs import DMA_BYTES
from ethos_cp.schedule.launches import Copy, Work
from ethos_cp.schedule.weight_plans import transfer_latency

LEAST_PIECE_BYTES = 1024  # a smaller piece is not worth its commands


class Job(NamedTuple):
    work: Work
    idle_cycles: float  # of the constants' port while it runs
    table_load: Copy | None

    @property
    def is_crowded(self) -> bool:
        return self.work.plan.weight_mode == "streamed"


class Transfer(NamedTuple):
    copy: Copy
    kernel: int
    free_at: int  # the first job during which its destination may be written
    due: int  # the job that reads it
    is_slice: bool  # its time is part of its own kernel's cost


def interleave(target: Target, jobs: Sequence[Job], transfers: Sequence[Transfer]) -> list[tuple[Work | Copy, int]]:
    """Each job is followed by as much as fits in its idle time, what is due soonest first."""
    queue = _Queue(target, transfers)
    opening: list[list[int]] = [[] for _ in jobs]
    for number, transfer in enumerate(transfers):
        opening[transfer.free_at].append(number)
    for index, job in enumerate(jobs):
        queue.open(opening[index])
        queue.send_overdue(index)
        queue.commands += [(command, job.work.plan.kernel) for command in (job.table_load, job.work) if command]
        # A DMA would start while the kernel before this one runs, and take half of the bus from its weights.
        queue.fill(index, job.idle_cycles, is_held=index > 0 and jobs[index - 1].is_crowded)
    return queue.commands


class _Queue:
    def __init__(self, target: Target, transfers: Sequence[Transfer]) -> None:
        self.commands: list[tuple[Work | Copy, int]] = []
        self._transfers = transfers
        self._rate = target.bytes_per_cycle(target.constants)
        self._overhead_bytes = DMA_BYTES + transfer_latency(target) * self._rate / target.npu.dmas_in_flight
        self._left = [transfer.copy.source.end - transfer.copy.source.start for transfer in transfers]
        self._pending: list[int] = []
        self._credit_bytes = 0.0  # that can move without holding a kernel up

    def open(self, numbers: Sequence[int]) -> None:
        self._pending = sorted(number for number in (*self._pending, *numbers) if self._left[number])

    def send_overdue(self, job: int) -> None:
        for number in self._pending:
            if self._transfers[number].due == job:
                self._send(number, self._left[number], is_held=False)
                self._credit_bytes = 0.0

    def fill(self, job: int, idle_cycles: float, is_held: bool) -> None:
        self._credit_bytes = min(self._credit_bytes, LEAST_PIECE_BYTES) + idle_cycles * self._rate
        for number in self._pending:
            transfer, left_bytes = self._transfers[number], self._left[number]
            is_next = transfer.due == job + 1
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
        copy, left_bytes = self._transfers[number].copy, self._left[number]
        source, destination = (
            span._replace(start=span.end - left_bytes, end=span.end - left_bytes + size_bytes)
            for span in (copy.source, copy.destination)
        )
        self.commands.append((Copy(source, destination, is_held), self._transfers[number].kernel))
        self._left[number] -= size_bytes
