"""Lays out region 0: weights, scales, tables and constant operands, each distinct one once."""

from typing import NamedTuple

from ethos_cp.hw.npu import ALIGNMENT_BYTES
from ethos_cp.hw.target import CONSTANTS
from ethos_cp.hw.u55.npus import U55Npu
from ethos_cp.ir.program import Kernel
from ethos_cp.npu.u55 import weights
from ethos_cp.npu.u55.costs import ordering_of
from ethos_cp.options import Options
from ethos_cp.schedule.decisions import KernelPlan
from ethos_cp.schedule.placed_views import Span


class Streams(NamedTuple):
    """One for each core."""

    weights: tuple[bytes, ...]
    scales: tuple[bytes, ...]


class Encoder:
    """Remembers what it has encoded, so that several plans of one program share the work."""

    def __init__(self, npu: U55Npu, options: Options) -> None:
        self._npu, self._conservative = npu, options.conservative
        self._done: dict[tuple[object, ...], Streams] = {}

    def streams(self, kernel: Kernel, plan: KernelPlan, channels: range) -> Streams:
        source, part = kernel.weights, slice(channels.start, channels.stop)
        assert source
        values = source.values[part]
        ordering = weights.canonical(ordering_of(kernel, plan.traversal, plan.block.depth), self._npu, values.shape)
        key = source, ordering, channels
        if key not in self._done:
            self._done[key] = Streams(
                weights.encode_weights(values, ordering, self._npu, self._conservative),
                weights.encode_scales(source.biases[part], source.multipliers[part], source.shifts[part], self._npu),
            )
        return self._done[key]


class Constants:
    def __init__(self) -> None:
        self._addresses: dict[bytes, int] = {}
        self._data = bytearray()

    def add(self, data: bytes) -> Span:
        if data not in self._addresses:
            self._addresses[data] = len(self._data)
            self._data += data + bytes(-len(data) % ALIGNMENT_BYTES)
        return Span(CONSTANTS, self._addresses[data], self._addresses[data] + len(data))

    def __bytes__(self) -> bytes:
        # The driver needs an aligned address for the region even if it is unused, and an empty tensor has none.
        return bytes(self._data) or bytes(ALIGNMENT_BYTES)
