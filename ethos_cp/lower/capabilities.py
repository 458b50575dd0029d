"""What lowering needs to know about an NPU. Each family's back end answers."""

from collections.abc import Mapping
from dataclasses import dataclass

from ethos_cp.hw.limits import KernelLimits
from ethos_cp.lower.machinery.copy_shapes import CopyCycles
from ethos_cp.lower.machinery.rule import Rule


@dataclass(frozen=True)
class Capabilities:
    rules: Mapping[str, Mapping[str, Rule]]  # by dialect, and then by kind of operator
    limits: KernelLimits
    copy_cycles: CopyCycles
