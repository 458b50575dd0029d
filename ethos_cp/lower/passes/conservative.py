"""Rewrites kernels into forms that Vela's streams also have, for `--conservative`. Each rewrite keeps every bit."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from ethos_cp.hw.limits import KernelLimits
from ethos_cp.ir.program import Kernel, Lut, Operation, Scale, Scaled, View, Window
from ethos_cp.ir.semantics import type_range
from ethos_cp.lower.machinery.builder import Buffers, Builder
from ethos_cp.lower.machinery.views import raw, swap_rows_and_columns


def conventional(kernels: Iterable[Kernel], buffers: Buffers, limits: KernelLimits) -> Iterator[Kernel]:
    for kernel in kernels:
        build = Builder(kernel.origin, buffers, limits)
        for rewrite in (_as_average, _turned, _with_plain_strides, _with_whole_clamp, _with_wide_operands):
            if rewritten := rewrite(build, kernel):
                yield from conventional(rewritten, buffers, limits)
                break
        else:
            yield kernel


def _is_transposed(view: View) -> bool:
    return view.height > 1 and view.width > 1 and abs(view.stride_y) < abs(view.stride_x)


def _is_plain(view: View) -> bool:
    is_reversed = (view.height > 1 and view.stride_y < 0) or (view.width > 1 and view.stride_x < 0)
    return not (is_reversed or _is_transposed(view))


def _is_copy(kernel: Kernel) -> bool:
    return kernel.operation is Operation.AVERAGE_POOL and kernel.window == Window()


def _copy(like: Kernel, source: View, target: View) -> Kernel:
    if source.element_bytes == 4:  # pools read at most 16 bits
        source, target = (replace(view, dtype="int16", depth=2 * view.depth) for view in (source, target))
    return Kernel(Operation.AVERAGE_POOL, raw(source), raw(target), like.origin, scale=Scale())


def _dense(build: Builder, view: View) -> View:
    return build.scratch("plain", view.dtype, view.shape, view.zero_point)


def _as_average(build: Builder, kernel: Kernel) -> list[Kernel]:
    """Vela copies, transposes and looks up with a 1x1 average."""
    if kernel.operation is Operation.MAX_POOL and kernel.window == Window():
        return [replace(kernel, operation=Operation.AVERAGE_POOL, scale=Scale())]
    return []


def _turned(build: Builder, kernel: Kernel) -> list[Kernel]:
    """A copy that reads across can as well write across."""
    if _is_copy(kernel) and _is_transposed(kernel.ifm):
        return [replace(kernel, ifm=swap_rows_and_columns(kernel.ifm), ofm=swap_rows_and_columns(kernel.ofm))]
    return []


def _with_plain_strides(build: Builder, kernel: Kernel) -> list[Kernel]:
    if not _is_plain(kernel.ifm):
        staged = _dense(build, kernel.ifm)
        return [_copy(kernel, kernel.ifm, staged), replace(kernel, ifm=staged)]
    if kernel.ifm2 and not _is_plain(kernel.ifm2):
        staged = _dense(build, kernel.ifm2)
        return [_copy(kernel, kernel.ifm2, staged), replace(kernel, ifm2=staged)]
    if not _is_plain(kernel.ofm) and not _is_copy(kernel):
        staged = _dense(build, kernel.ofm)
        return [replace(kernel, ofm=staged), _copy(kernel, staged, kernel.ofm)]
    return []


def _with_whole_clamp(build: Builder, kernel: Kernel) -> list[Kernel]:
    """An 8-bit table can do the clamping itself. A 16-bit one gets a kernel of its own."""
    ofm, (least, most) = kernel.ofm, type_range(kernel.clip_type or kernel.ofm.dtype)
    if not kernel.lut or kernel.clamp is None or kernel.clamp == (least, most):
        return []
    if most - least < 256:
        entries = np.frombuffer(kernel.lut.data, ofm.dtype)
        clamped = entries[np.arange(least, most + 1).clip(*kernel.clamp) - least]
        return [replace(kernel, clamp=None, activation=Lut(clamped.tobytes()))]
    staged = _dense(build, ofm)
    return [replace(kernel, ofm=staged, activation=None), replace(_copy(kernel, staged, ofm), activation=kernel.lut)]


def _with_wide_operands(build: Builder, kernel: Kernel) -> list[Kernel]:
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
