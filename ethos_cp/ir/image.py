"""A compiled model: what the emitter makes and the writer stores, and what the reader finds in any compiler's file."""

from collections.abc import Mapping
from dataclasses import dataclass, field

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


@dataclass(frozen=True, eq=False)
class Image:
    steps: tuple[NpuCall | Op, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    offsets: Mapping[Tensor, int]  # the offline arena plan; the runtime places any other tensor
    nested_ops: tuple[Op, ...] = ()  # the CPU operators of later subgraphs, in an image that was read from a file

    @property
    def calls(self) -> tuple[NpuCall, ...]:
        return tuple(step for step in self.steps if isinstance(step, NpuCall))

    @property
    def cpu_ops(self) -> tuple[Op, ...]:
        return (*(step for step in self.steps if isinstance(step, Op)), *self.nested_ops)

    @property
    def arena_bytes(self) -> int:
        ends = [offset + (tensor.size_bytes or 0) for tensor, offset in self.offsets.items()]
        return max([0, *ends, *(call.scratch_offset + call.scratch_bytes for call in self.calls)])

    @property
    def cache_bytes(self) -> int:
        return max([0, *(call.cache_bytes or 0 for call in self.calls)])
