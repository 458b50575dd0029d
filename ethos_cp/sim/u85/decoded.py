"""A kernel command of an Ethos-U85."""

from dataclasses import dataclass

from ethos_cp.hw.npu import BRICK_CHANNELS, Hwc
from ethos_cp.hw.u85.registers import LUT_FUNCTIONS
from ethos_cp.hw.workload import Traversal
from ethos_cp.ir.program import InputScale, Operation
from ethos_cp.sim.commands import Area, KernelCommand


@dataclass(frozen=True, kw_only=True)
class U85Command(KernelCommand):
    """An input that is not in memory is the scalar, or comes from the member before, or is not used."""

    computed: Hwc
    micro_block: Hwc
    input_slice: int
    axes: tuple[int, ...] = (0, 1, 2)  # that the stored rows, columns and channels were
    reversed_axis: int | None = None
    headroom: int = 0  # of the double rounding
    is_clamped: bool = True
    lut_types: tuple[str, str] | None = None  # of the table's index and entries
    chain_buffers: tuple[int | None, int | None, int | None] = (None, None, None)  # of the IFM, IFM2 and OFM
    divides: bool = False  # an average pool, by the number of real elements
    starts_from_ifm2: bool = False
    fast_weights: bool = False
    sparse_weights: bool = False
    scalar: int | None = None
    input_scales: tuple[InputScale, InputScale] = (InputScale(), InputScale())
    offsets: tuple[int, int] = (0, 0)  # of a resize, in its units
    block_steps: tuple[int, int] = (0, 0)  # from the first output of a resize's block to the last

    @property
    def shape(self) -> Hwc:
        return self.computed

    @property
    def is_rearranged(self) -> bool:
        return self.axes != (0, 1, 2) or self.reversed_axis is not None

    def stored(self, area: Area) -> Area:
        sides = list(area)
        if (axis := self.reversed_axis) is not None:
            sides[axis] = self.shape[axis] - area[axis][1], self.shape[axis] - area[axis][0]
        rows, columns, (first, end) = (sides[axis] for axis in self.axes)
        return rows, columns, (first - first % BRICK_CHANNELS * self.ofm.bricked, end)

    @property
    def accumulators(self) -> tuple[object, ...]:
        return *super().accumulators, self.micro_block

    @property
    def slice_depth(self) -> int:
        return self.input_slice

    @property
    def lut_bytes(self) -> int:
        return LUT_FUNCTIONS[self.lut_types][1] if self.lut_types else 0

    @property
    def traversal(self) -> Traversal:
        return traversal_of(self.operation, self.part_kernel_first)

    @property
    def chain(self) -> tuple["U85Command", ...]:
        return tuple(member for member in self.members if isinstance(member, U85Command))


def traversal_of(operation: Operation, part_kernel_first: bool) -> Traversal:
    if operation.mixes_channels:
        return Traversal.PART_KERNEL_FIRST if part_kernel_first else Traversal.DEPTH_FIRST
    if operation.is_elementwise or operation.is_resize or operation is Operation.NO_POOL:
        return Traversal.ELEMENTWISE
    return Traversal.DEPTHWISE if operation is Operation.DEPTHWISE else Traversal.POOL
