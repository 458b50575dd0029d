"""What lowering needs to know about an NPU. Each family's back end answers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ethos_cp.hw.limits import KernelLimits
from ethos_cp.ir.program import Kernel
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.copy_shapes import CopyCycles
from ethos_cp.lower.machinery.rule import Rule

KernelRewrite = Callable[[Builder, Kernel], list[Kernel]]  # the kernels to run in its place, or none to leave it


@dataclass(frozen=True)
class Capabilities:
    rules: Mapping[str, Mapping[str, Rule]]  # by dialect, and then by kind of operator
    limits: KernelLimits
    copy_cycles: CopyCycles
    rewrites: tuple[KernelRewrite, ...]  # that leave only kernels which the NPU is known to run
    conservative_rewrites: tuple[KernelRewrite, ...]
    objection: Callable[[Kernel], str | None] = lambda _: None  # to a kernel that is within the limits
    stores_planes: Callable[[Kernel], bool] | None = None  # whether it can, and should, write this planar output
