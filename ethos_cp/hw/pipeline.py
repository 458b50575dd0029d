"""How one kernel follows another through input fetch, MAC array, output unit and write."""

from typing import NamedTuple

from ethos_cp.hw.workload import KernelCost


class Tail(NamedTuple):
    """How a kernel leaves the pipeline: when each part is free for the next."""

    fetch: float = 0.0
    mac: float = 0.0
    output: float = 0.0
    ports: tuple[float, float] = (0.0, 0.0)
    end: float = 0.0  # its last write has landed
    blocks: int = 0
    last_block_cycles: float = 0.0
    block_cycles: float = 0.0

    def written(self, blocks_left: int) -> float:
        """When all but its last `blocks_left` blocks are in memory."""
        if blocks_left >= self.blocks:
            return 0.0
        return self.end - (self.last_block_cycles + (blocks_left - 1) * self.block_cycles if blocks_left else 0.0)


def follow(previous: Tail, issued: float, cost: KernelCost, blockdep: int) -> Tail:
    """Each unit starts when it is free and its first block arrives; the kernel ends after the slowest of them."""
    fetch, mac, output, write = cost.fetch, cost.mac, cost.output, cost.write
    last_job_cycles = mac.last * cost.blocks / cost.jobs
    fill_cycles = cost.start_cycles + cost.read_latency
    fetch_start = max(issued, previous.fetch, previous.written(blockdep))
    data_start = fetch_start + fill_cycles
    mac_start = max(data_start + fetch.first, previous.mac, issued + cost.weight_latency)
    mac_cycles = max(mac.total, cost.weight_cycles)
    mac_end = max(
        mac_start + mac_cycles,
        data_start + fetch.total + last_job_cycles,
        data_start - cost.read_latency + cost.turnaround_cycles,
    )
    output_start = max(mac_start + mac.first * mac_cycles / (mac.total or 1), previous.output)
    output_end = output_start + output.total
    for job in range(1, min(blockdep, cost.jobs - 1) + 1):
        resumed = previous.written(blockdep - job) + fill_cycles + fetch.first
        mac_end = max(mac_end, resumed + mac_cycles * (1 - job / cost.jobs))
        output_end = max(output_end, resumed + output.total * (1 - job / cost.jobs))
    output_end = max(output_end, mac_end + output.last)
    port0, port1 = (
        max(data_start, free) + cycles if cycles else free
        for free, cycles in zip(previous.ports, cost.port_cycles, strict=True)
    )
    # Results are written as they are made, so only a write slower than the output unit adds to the end.
    sent = max(output_end + max(write.last - output.last, 0.0), output_start + write.total, port0, port1)
    mac_free = max(mac_end, sent - max(output.last, write.last))  # it is at most one block ahead of the output
    block_cycles = cost.steady_cycles / cost.blocks
    return Tail(
        fetch=mac_free - last_job_cycles if cost.jobs > 1 else fetch_start + fetch.total,
        mac=mac_free,
        output=output_end,
        ports=(port0, port1),
        end=max(sent + cost.write_latency, previous.end + 1),
        blocks=cost.blocks,
        last_block_cycles=cost.steady_cycles * output.last / output.total,
        block_cycles=block_cycles,
    )
