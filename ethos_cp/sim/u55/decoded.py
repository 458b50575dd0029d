"""A kernel command of an Ethos-U55 or U65."""

from dataclasses import dataclass, field

from ethos_cp.ir.program import OperandScaling
from ethos_cp.sim.commands import FeatureMap, KernelCommand


@dataclass(frozen=True, kw_only=True)
class U55Command(KernelCommand):
    ib_end: int  # SHRAM banks, like the next two
    ab_start: int
    ifm2_ib_start: int | None  # None unless there is an ifm2
    clip_type: str | None  # uint8, int8 or int16 where it is forced
    # Only for elementwise operations:
    scalar: int | None = None  # in place of ifm2
    scalar_zero_point: int = 0
    swapped: bool = False  # the second operand is A
    operand_scaling: OperandScaling = field(default_factory=OperandScaling)  # of ADD and SUB

    @property
    def operands(self) -> tuple[FeatureMap, ...]:
        return self.inputs[::-1] if self.swapped else self.inputs

    @property
    def slice_depth(self) -> int:
        return 16 if self.part_kernel_first or self.ifm.element_bytes == 2 else 32

    @property
    def clamp_type(self) -> str:
        """The type that results are clamped to, and so the type of a table's index."""
        return self.clip_type or self.ofm.dtype

    @property
    def lut_bytes(self) -> int:
        return 256 * self.ofm.element_bytes if self.clamp_type.endswith("int8") else 2048
