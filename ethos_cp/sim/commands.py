"""A command stream as values: each command carries what the registers meant when it started."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from enum import IntEnum
from math import prod
from typing import NamedTuple

from ethos_cp.hw.npu import Hwc, Npu
from ethos_cp.integers import ceil_div
from ethos_cp.ir.program import BuiltIn, Operation, Rounding, Scale, Window

# In place of a region, for a map that is not in memory:
IN_CHAIN = -1  # it passes from one member of a chain to the next
NOWHERE = -2  # it is a scalar, or it is never read or written

Interval = tuple[int, int]  # half open
Area = tuple[Interval, Interval, Interval]  # rows, columns, channels


class FeatureMap(NamedTuple):
    """Columns below `width0` are in tile 0 (rows below `height0`) or 2; the others in tile 1 (below `height1`) or 3."""

    region: int
    shape: Hwc  # of what the command reads or writes: no padding, no upscaling, and 1 along a broadcast axis
    bases: tuple[int, int, int, int]  # 0 for a tile that the shape does not reach
    width0: int
    height0: int
    height1: int
    stride_y: int  # bytes, signed
    stride_x: int  # for NHCWB16 always one brick, whatever the register holds
    stride_c: int  # from brick to brick; 0 for NHWC
    bricked: bool  # NHCWB16, not NHWC
    element_bytes: int
    signed: bool
    zero_point: int

    @property
    def dtype(self) -> str:
        return f"{'' if self.signed else 'u'}int{8 * self.element_bytes}"

    @property
    def in_memory(self) -> bool:
        return self.region >= 0


class Range(NamedTuple):
    region: int
    address: int
    size_bytes: int


@dataclass(frozen=True, kw_only=True)
class KernelCommand(ABC):
    """What the kernels of all families have."""

    position: int  # of the word that starts it, counted in words from the start of the stream
    unset: tuple[IntEnum, ...]  # registers that it needs and that nothing has set; they read as 0
    operation: Operation
    ifm: FeatureMap
    ofm: FeatureMap  # as it is stored
    block: Hwc
    blockdep: int
    wide_accumulators: bool  # of more than 32 bits
    rounding: Rounding
    scale: Scale | None  # None unless the global scale is selected
    clamp: tuple[int, int]
    lut_slot: int | None
    built_in: BuiltIn | None
    ifm2: FeatureMap | None = None
    # Not for elementwise operations:
    window: Window = field(default_factory=Window)
    pad_bottom: int = 0
    pad_right: int = 0
    part_kernel_first: bool = False
    weights: tuple[Range, ...] = ()  # one for each decoder in use; any but the first may be empty
    scales: tuple[Range, ...] = ()
    resumes: bool = False  # it adds to the sums that the kernel before kept
    # For a chain, which is one command:
    links: tuple[KernelCommand, ...] = ()  # the elementwise members after this one
    dmas_left: int | None = None  # of such a member: the least DMA_WAIT between the first and it

    @property
    def members(self) -> tuple[KernelCommand, ...]:
        return self, *self.links

    @property
    def inputs(self) -> tuple[FeatureMap, ...]:
        """Those of this member that are in memory."""
        return tuple(each for each in (self.ifm, self.ifm2) if each and each.in_memory)

    @property
    def operands(self) -> tuple[FeatureMap, ...]:
        """The same, in the order in which the operation takes them."""
        return self.inputs

    @property
    def shape(self) -> Hwc:
        """Of its results, as it computes them."""
        return self.ofm.shape

    @property
    def is_rearranged(self) -> bool:
        """Whether it stores its results in another order than it computes them."""
        return False

    @property
    def accumulators(self) -> tuple[object, ...]:
        """All that decides where its sums lie."""
        return self.shape, self.block[:2], self.wide_accumulators

    @property
    def is_padded(self) -> bool:
        return bool(self.window.pad_top or self.window.pad_left or self.pad_bottom or self.pad_right)

    @property
    def weight_reads(self) -> int:
        """Each block of pixels reads all the weights again."""
        return ceil_div(self.shape.height, self.block.height) * ceil_div(self.shape.width, self.block.width)

    @property
    def macs(self) -> int:
        """Useful ones, without padding. Each tap of a pool counts as one."""
        if self.operation.is_elementwise or self.operation.is_resize:
            return 0
        depth = self.ifm.shape.depth if self.operation.mixes_channels else 1
        return prod(self.shape) * self.window.height * self.window.width * depth

    def stored(self, area: Area) -> Area:
        """Where some of its results lie in the OFM."""
        return area

    def destroys_luts(self, npu: Npu) -> bool:
        """No register says where the accumulators end, so any command that may use the tables' memory is taken to."""
        return npu.shares_lut_memory and self.lut_slot is None

    @property
    @abstractmethod
    def slice_depth(self) -> int:
        """How many input channels one job takes, if the operation mixes them."""

    @property
    @abstractmethod
    def lut_bytes(self) -> int: ...


class DmaEnd(NamedTuple):
    """Row r of plane p starts at `address + p * plane_stride + r * row_stride`."""

    region: int  # LUT_REGION for the tables
    address: int
    row_stride: int
    plane_stride: int


class Indices(NamedTuple):
    """The 32-bit numbers that replace the row numbers at one end of a transfer."""

    place: DmaEnd
    rows: int  # that they choose among
    scatters: bool  # they are for the destination


class DmaCommand(NamedTuple):
    position: int
    unset: tuple[IntEnum, ...]
    source: DmaEnd
    destination: DmaEnd
    row_bytes: int
    rows: int = 1
    planes: int = 1
    indices: Indices | None = None

    @property
    def size_bytes(self) -> int:
        return self.row_bytes * self.rows * self.planes

    @property
    def maps(self) -> tuple[FeatureMap, ...]:
        """The source, any indices, and the destination. Planes are their rows, and rows their columns."""

        def as_map(end: DmaEnd, rows: int, row_bytes: int) -> FeatureMap:
            shape, tiles = Hwc(self.planes, rows, row_bytes), (rows, self.planes, self.planes)
            strides = end.plane_stride, end.row_stride, 0
            return FeatureMap(end.region, shape, (end.address, 0, 0, 0), *tiles, *strides, False, 1, False, 0)

        if not (indices := self.indices):
            return as_map(self.source, self.rows, self.row_bytes), as_map(self.destination, self.rows, self.row_bytes)
        source = as_map(self.source, self.rows if indices.scatters else indices.rows, self.row_bytes)
        destination = as_map(self.destination, indices.rows if indices.scatters else self.rows, self.row_bytes)
        return source, as_map(indices.place, self.rows, 4), destination


class KernelWait(NamedTuple):
    position: int
    outstanding: int  # how many may still be running afterwards


class DmaWait(NamedTuple):
    position: int
    outstanding: int


class Stop(NamedTuple):
    position: int


Command = KernelCommand | DmaCommand | KernelWait | DmaWait | Stop


class Stream(NamedTuple):
    npu: Npu
    commands: tuple[Command, ...]  # the last one, and only that, is a Stop
    words: int
    offset_bytes: int  # of the first word, in the payload
