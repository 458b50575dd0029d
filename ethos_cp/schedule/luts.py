"""Lookup tables as the planner sees them.

A 16-bank NPU gives the table banks to any kernel that has no table. To keep a table across such a kernel we give it one
too, the identity, and with it a block that fits in two banks fewer. We call that kernel guarded.
"""

from collections.abc import Sequence
from dataclasses import replace

from ethos_cp.hw.npu import LUT_SLOT_BYTES
from ethos_cp.hw.target import Target
from ethos_cp.ir.program import CpuOp, Kernel, Lut, Operation
from ethos_cp.plan.problem import Table
from ethos_cp.schedule.orders import Order
from ethos_cp.schedule.weight_plans import transfer_cycles, transfer_latency

MAX_GUARDED_STEPS = 8

_IDENTITY = {"uint8": Lut(bytes(range(256))), "int8": Lut(bytes((*range(128, 256), *range(128))))}
_TAKES_TABLES = (
    Operation.CONV,
    Operation.DEPTHWISE,
    Operation.MAX_POOL,
    Operation.AVERAGE_POOL,
    Operation.ADD,
    Operation.SUB,
    Operation.MUL,
)


def may_guard(kernel: Kernel) -> bool:
    plain = kernel.activation is None and kernel.clip_type is None and kernel.ifm.element_bytes == 1
    return plain and kernel.operation in _TAKES_TABLES and kernel.ofm.dtype in _IDENTITY


def guarded(kernel: Kernel) -> Kernel:
    return replace(kernel, activation=_IDENTITY[kernel.ofm.dtype])


def steps_worth_guarding(order: Order) -> set[int]:
    """Those between two near uses of one table, if every kernel between can have a table."""
    found: set[int] = set()
    latest: dict[Lut, int] = {}
    for index, step in enumerate(order):
        if isinstance(step, CpuOp) or not (step.lut or may_guard(step)):
            latest.clear()
        elif step.lut:
            if index - latest.get(step.lut, -MAX_GUARDED_STEPS - 2) <= MAX_GUARDED_STEPS + 1:
                found.update(range(latest[step.lut] + 1, index))
            latest[step.lut] = index
    return {index for index in found if isinstance(step := order[index], Kernel) and not step.lut}


def tables_of(kernels: Sequence[Kernel | None], target: Target) -> list[Table | None]:
    numbers: dict[Lut, int] = {}

    def table(lut: Lut) -> Table:
        # Part of a load overlaps the kernel before, unless that kernel is in the way.
        cycles = transfer_cycles(target, len(lut.data)) + transfer_latency(target) * (1 + target.npu.shares_lut_memory)
        return Table(numbers.setdefault(lut, len(numbers)), len(lut.data) // LUT_SLOT_BYTES, round(cycles))

    return [table(kernel.lut) if kernel and kernel.lut else None for kernel in kernels]
