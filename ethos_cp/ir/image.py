"""A compiled model: what the emitter makes and the writer stores, and what the reader finds in any compiler's file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ethos_cp.ir.control import inlined, unreferenced
from ethos_cp.ir.graph import Op, Tensor


@dataclass(frozen=True, eq=False)
class NpuCall:
    """One `ethos-u` operator."""

    payload: bytes = field(repr=False)  # the driver's header, then the command stream
    constants: bytes = field(repr=False)  # region 0; all our calls share one
    scratch_bytes: int  # region 1
    cache_bytes: int | None  # region 2; None if it is only another name for region 1
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    scratch_offset: int = 0  # in the arena
    separate: Mapping[Tensor, tuple[int, int]] = field(default_factory=dict)  # outside the arena: region and offset


class Subgraph(NamedTuple):
    steps: tuple[NpuCall | Op, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]


@dataclass(frozen=True, eq=False)
class Image:
    """Its steps, inputs and outputs are those of the first subgraph."""

    steps: tuple[NpuCall | Op, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    offsets: Mapping[Tensor, int]  # the offline arena plan; the runtime places any other tensor
    later: Mapping[int, Subgraph] = field(default_factory=dict)  # by number, but for those that only initialise

    @property
    def subgraphs(self) -> dict[int, Subgraph]:
        return {0: Subgraph(self.steps, self.inputs, self.outputs), **self.later}

    @property
    def entries(self) -> list[int]:
        """The subgraphs that no operator runs: one for each signature."""
        steps = (step for subgraph in self.subgraphs.values() for step in subgraph.steps)
        return unreferenced(sorted(self.subgraphs), (step for step in steps if isinstance(step, Op)))

    @cached_property
    def all_steps(self) -> tuple[NpuCall | Op, ...]:
        """Each once. A subgraph's follow the first operator that runs it."""
        bodies = {number: subgraph.steps for number, subgraph in self.subgraphs.items()}
        return tuple(step for _, step in inlined(bodies, lambda step: step if isinstance(step, Op) else None))

    @property
    def calls(self) -> tuple[NpuCall, ...]:
        return tuple(step for step in self.all_steps if isinstance(step, NpuCall))

    @property
    def cpu_ops(self) -> tuple[Op, ...]:
        return tuple(step for step in self.all_steps if isinstance(step, Op))

    @property
    def flash_bytes(self) -> int:
        """Of its streams and their constants, without a container."""
        return sum(len(call.payload) for call in self.calls) + sum(map(len, {call.constants for call in self.calls}))

    @property
    def arena_bytes(self) -> int:
        ends = [offset + (tensor.size_bytes or 0) for tensor, offset in self.offsets.items()]
        return max([0, *ends, *(call.scratch_offset + call.scratch_bytes for call in self.calls)])

    @property
    def cache_bytes(self) -> int:
        return max([0, *(call.cache_bytes or 0 for call in self.calls)])
