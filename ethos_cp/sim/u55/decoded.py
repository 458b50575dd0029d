"""A command stream as values: each command carries what the registers meant when it started.

These are named tuples because thousands are built in every compile, and a frozen dataclass is slower to build.
"""

from typing import NamedTuple

from ethos_cp.hw.npu import Hwc
from ethos_cp.hw.u55.npus import U55Npu
from ethos_cp.hw.u55.registers import Code
from ethos_cp.ir.program import BuiltIn, OperandScaling, Operation, Rounding, Scale, Window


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


class Range(NamedTuple):
    region: int
    address: int
    size_bytes: int


class KernelCommand(NamedTuple):
    position: int  # of the word that starts it, counted in words from the start of the stream
    unset: tuple[Code, ...]  # registers that it needs and that nothing has set; they read as 0
    operation: Operation
    ifm: FeatureMap
    ofm: FeatureMap
    block: Hwc
    blockdep: int
    ib_end: int  # SHRAM banks, like the next two
    ab_start: int
    ifm2_ib_start: int | None  # None unless there is an ifm2
    wide_accumulators: bool  # 40 bits, not 32
    rounding: Rounding
    scale: Scale | None  # None unless the global scale is selected
    clamp: tuple[int, int]
    lut_slot: int | None
    built_in: BuiltIn | None
    clip_type: str | None  # uint8, int8 or int16 where it is forced
    # Not for elementwise operations:
    window: Window = Window()
    pad_bottom: int = 0
    pad_right: int = 0
    part_kernel_first: bool = False
    weights: tuple[Range, ...] = ()  # one for each core in use; the second may be empty
    scales: tuple[Range, ...] = ()
    # Only for elementwise operations:
    ifm2: FeatureMap | None = None  # None if the operation is unary or takes a scalar
    scalar: int | None = None
    scalar_zero_point: int = 0
    swapped: bool = False  # the second operand is A
    operand_scaling: OperandScaling = OperandScaling()  # of ADD and SUB

    @property
    def inputs(self) -> tuple[FeatureMap, ...]:
        return (self.ifm,) if self.ifm2 is None else (self.ifm, self.ifm2)


class DmaEnd(NamedTuple):
    """Row r of plane p starts at `address + p * plane_stride + r * row_stride`."""

    region: int  # SHRAM_REGION for SHRAM
    address: int
    row_stride: int
    plane_stride: int


class DmaCommand(NamedTuple):
    position: int
    unset: tuple[Code, ...]
    source: DmaEnd
    destination: DmaEnd
    row_bytes: int
    rows: int = 1  # above 1 only on U65, like planes
    planes: int = 1

    @property
    def size_bytes(self) -> int:
        return self.row_bytes * self.rows * self.planes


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
    npu: U55Npu
    commands: tuple[Command, ...]  # the last one, and only that, is a Stop
    words: int
    offset_bytes: int  # of the first word, in the payload
