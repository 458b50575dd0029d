"""Rewrites kernels into forms that Vela's streams also have. Each rewrite keeps every bit.

A back end names those that its NPU always needs, and those that `--conservative` adds.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ethos_cp.hw.limits import KernelLimits
from ethos_cp.ir.program import Kernel, Lut, Operation, Scale, Scaled, Window
from ethos_cp.ir.semantics import type_range
from ethos_cp.lower.capabilities import KernelRewrite
from ethos_cp.lower.machinery.builder import Buffers, Builder
from ethos_cp.lower.machinery.staging import copy_of, dense_like, is_copy, with_staged_input, with_staged_output
from ethos_cp.lower.machinery.views import is_in_order, is_transposed, swap_rows_and_columns


def rewritten(
    kernels: Iterable[Kernel], rewrites: Sequence[KernelRewrite], buffers: Buffers, limits: KernelLimits
) -> Iterator[Kernel]:
    for kernel in kernels:
        build = Builder(kernel.origin, buffers, limits)
        if others := next(filter(None, (rewrite(build, kernel) for rewrite in rewrites)), None):
            yield from rewritten(others, rewrites, buffers, limits)
        else:
            yield kernel


def as_average(build: Builder, kernel: Kernel) -> list[Kernel]:
    """Vela copies, transposes and looks up with a 1x1 average."""
    if kernel.operation is Operation.MAX_POOL and kernel.window == Window():
        return [replace(kernel, operation=Operation.AVERAGE_POOL, scale=Scale())]
    return []


def _turned(build: Builder, kernel: Kernel) -> list[Kernel]:
    """A copy that reads across can as well write across."""
    if is_copy(kernel) and is_transposed(kernel.ifm):
        return [replace(kernel, ifm=swap_rows_and_columns(kernel.ifm), ofm=swap_rows_and_columns(kernel.ofm))]
    return []


def _with_plain_inputs(build: Builder, kernel: Kernel) -> list[Kernel]:
    return next((with_staged_input(build, kernel, view) for view in kernel.inputs if not is_in_order(view)), [])


def with_plain_output(build: Builder, kernel: Kernel) -> list[Kernel]:
    is_wide_copy = kernel.operation is Operation.NO_POOL and not kernel.weights
    only_moves = is_copy(kernel) or is_wide_copy or kernel.operation is Operation.TRANSPOSE
    return [] if only_moves or is_in_order(kernel.ofm) else with_staged_output(build, kernel)


def with_scalar(build: Builder, kernel: Kernel) -> list[Kernel]:
    """A register holds the constant, which saves a read from flash."""
    if not (kernel.operation.is_elementwise and kernel.ifm2 and kernel.ifm2.dtype == kernel.ifm.dtype):
        return []
    for view, other, swapped in (
        (kernel.ifm2, kernel.ifm, kernel.swapped),
        (kernel.ifm, kernel.ifm2, not kernel.swapped),
    ):
        if view.shape == (1, 1, 1) and view.buffer.data is not None:
            value = int(np.frombuffer(view.buffer.data, view.dtype, 1, view.offset)[0])
            return [
                replace(kernel, ifm=other, ifm2=None, scalar=value, scalar_zero_point=view.zero_point, swapped=swapped)
            ]
    return []


def with_whole_clamp(build: Builder, kernel: Kernel) -> list[Kernel]:
    """An 8-bit table can do the clamping itself. A 16-bit one gets a kernel of its own."""
    ofm, (least, most) = kernel.ofm, type_range(kernel.clip_type or kernel.ofm.dtype)
    if not kernel.lut or kernel.clamp is None or kernel.clamp == (least, most):
        return []
    if most - least < 256:
        entries = np.frombuffer(kernel.lut.data, ofm.dtype)
        clamped = entries[np.arange(least, most + 1).clip(*kernel.clamp) - least]
        return [replace(kernel, clamp=None, activation=Lut(clamped.tobytes()))]
    staged = dense_like(build, ofm)
    return [replace(kernel, ofm=staged, activation=None), replace(copy_of(kernel, staged, ofm), activation=kernel.lut)]


def with_wide_operands(build: Builder, kernel: Kernel) -> list[Kernel]:
    """Vela's elementwise kernels never go from 8 bits to 16."""
    widens = (kernel.ifm.element_bytes, kernel.ofm.element_bytes) == (1, 2)
    if not (widens and kernel.operation.is_elementwise and kernel.operand_scaling.scaled is Scaled.BOTH):
        return []
    wide = [build.scratch("wide", "int16", view.shape) for view in kernel.inputs]
    steps = [
        Kernel(Operation.AVERAGE_POOL, view, target, kernel.origin, scale=Scale())
        for view, target in zip(kernel.inputs, wide, strict=True)
    ]
    scalar = None if kernel.scalar is None else kernel.scalar - kernel.scalar_zero_point
    second = wide[1] if kernel.ifm2 else None
    return [*steps, replace(kernel, ifm=wide[0], ifm2=second, scalar=scalar, scalar_zero_point=0)]


NARROWEST_REWRITES = (as_average, _turned, _with_plain_inputs, with_plain_output, with_whole_clamp, with_wide_operands)
