"""Lookup tables as the planner sees them.

Some NPUs give the tables' memory to any kernel that has no table. To keep a table across such a kernel we give it one
too, the identity, and with it a config that leaves that memory alone.
"""

from collections.abc import Sequence
from dataclasses import replace

from ethos_cp.hw.npu import LUT_SLOT_BYTES
from ethos_cp.ir.program import CpuOp, Kernel, Lut, Operation
from ethos_cp.plan.problem import LutSpec
from ethos_cp.schedule.costs import CostModel, transfer_cycles, transfer_latency
from ethos_cp.schedule.orders import Order

MAX_KEEPING_STEPS = 8

_IDENTITY = {"uint8": Lut(bytes(range(256))), "int8": Lut(bytes((*range(128, 256), *range(128))))}
_TAKES_LUTS = (
    Operation.CONV,
    Operation.DEPTHWISE,
    Operation.MAX_POOL,
    Operation.AVERAGE_POOL,
    Operation.ADD,
    Operation.SUB,
    Operation.MUL,
)


def may_keep_luts(kernel: Kernel) -> bool:
    plain = kernel.activation is None and kernel.clip_type is None and kernel.ifm.element_bytes == 1
    return plain and kernel.operation in _TAKES_LUTS and kernel.ofm.dtype in _IDENTITY


def with_identity(kernel: Kernel) -> Kernel:
    return replace(kernel, activation=_IDENTITY[kernel.ofm.dtype])


def steps_worth_keeping_luts(order: Order) -> set[int]:
    """Those between two near uses of one table, if every kernel between can have a table."""
    found: set[int] = set()
    latest: dict[Lut, int] = {}
    for index, step in enumerate(order):
        if isinstance(step, CpuOp) or not (step.lut or may_keep_luts(step)):
            latest.clear()
        elif step.lut:
            if index - latest.get(step.lut, -MAX_KEEPING_STEPS - 2) <= MAX_KEEPING_STEPS + 1:
                found.update(range(latest[step.lut] + 1, index))
            latest[step.lut] = index
    return {index for index in found if isinstance(step := order[index], Kernel) and not step.lut}


def specs_of(kernels: Sequence[Kernel | None], model: CostModel) -> list[LutSpec | None]:
    numbers: dict[Lut, int] = {}
    # Part of a load overlaps the kernel before, unless that kernel is in the way.
    latency = transfer_latency(model.target) * (2 if model.target.npu.shares_lut_memory else 1)

    def spec(lut: Lut) -> LutSpec:
        cycles = transfer_cycles(model, len(lut.data)) + latency
        return LutSpec(numbers.setdefault(lut, len(numbers)), len(lut.data) // LUT_SLOT_BYTES, round(cycles))

    return [spec(kernel.lut) if kernel and kernel.lut else None for kernel in kernels]
