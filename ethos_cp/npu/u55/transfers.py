"""Slips weight transfers between kernel commands, in pieces that do not hold the stream up."""

from collections.abc import Sequence
from typing import NamedTuple

from ethos_cp.hw.npus import ALIGNMENT_BYTES
from ethos_cp.hw.rates import round_up
from ethos_cp.hw.target import Target
from ethos_cp.npu.u55.commands import Copy, Work
from ethos_cp.npu.u55.costs import DMA_BYTES
from ethos_cp.npu.u55.ways import transfer_latency

LEAST_PIECE_BYTES = 1024  # a smaller piece is not worth its commands


class Job(NamedTuple):
    work: Work
    idle_cycles: float  # of the constants' port while it runs
    table_load: Copy | None


class Transfer(NamedTuple):
    copy: Copy
    kernel: int
    free_at: int  # the first job during which its destination may be written
    due: int  # the job that reads it
    is_slice: bool  # its time is part of its own kernel's cost


def interleave(target: Target, jobs: Sequence[Job], transfers: Sequence[Transfer]) -> list[tuple[Work | Copy, int]]:
    """Each job is followed by as much as fits in its idle time, what is due soonest first."""
    rate = target.bytes_per_cycle(target.constants)
    overhead_bytes = DMA_BYTES + transfer_latency(target) * rate / target.npu.dmas_in_flight
    opening: list[list[int]] = [[] for _ in jobs]
    for number, transfer in enumerate(transfers):
        opening[transfer.free_at].append(number)
    left = [transfer.copy.source.end - transfer.copy.source.start for transfer in transfers]
    commands: list[tuple[Work | Copy, int]] = []
    pending: list[int] = []
    credit_bytes = 0.0

    def send(number: int, size_bytes: int) -> None:
        ends = (
            span._replace(start=span.end - left[number], end=span.end - left[number] + size_bytes)
            for span in transfers[number].copy
        )
        commands.append((Copy(*ends), transfers[number].kernel))
        left[number] -= size_bytes

    for index, job in enumerate(jobs):
        pending = sorted([*pending, *opening[index]])
        for number in pending:
            if transfers[number].due == index and left[number]:
                send(number, left[number])
                credit_bytes = credit_bytes if transfers[number].is_slice else 0.0
        if job.table_load:
            commands.append((job.table_load, job.work.plan.kernel))
        commands.append((job.work, job.work.plan.kernel))
        pending = [number for number in pending if left[number]]
        credit_bytes = min(credit_bytes, LEAST_PIECE_BYTES) + job.idle_cycles * rate
        for number in pending:
            transfer = transfers[number]
            if transfer.is_slice:
                send(number, left[number])
            elif transfer.due == index + 1 or left[number] <= credit_bytes + LEAST_PIECE_BYTES / 2 * (credit_bytes > 0):
                credit_bytes = max(
                    credit_bytes - left[number] - overhead_bytes, -LEAST_PIECE_BYTES * (transfer.due > index + 1)
                )
                send(number, left[number])
            else:
                if credit_bytes >= LEAST_PIECE_BYTES:
                    send(number, round_up(int(credit_bytes), ALIGNMENT_BYTES))
                    credit_bytes = -overhead_bytes
                break
    return commands
