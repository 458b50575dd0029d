"""Puts a dense copy between a kernel and a view that the NPU cannot reach as it is."""

from dataclasses import replace

from ethos_cp.ir.program import Kernel, Operation, Scale, View, Window
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.views import raw


def is_copy(kernel: Kernel) -> bool:
    return kernel.operation is Operation.AVERAGE_POOL and kernel.window == Window()


def copy_of(like: Kernel, source: View, target: View) -> Kernel:
    if (halves := source.element_bytes // 2) > 1:  # pools read at most 16 bits
        source, target = (replace(view, dtype="int16", depth=halves * view.depth) for view in (source, target))
    return Kernel(Operation.AVERAGE_POOL, raw(source), raw(target), like.origin, scale=Scale())


def dense_like(build: Builder, view: View) -> View:
    return build.scratch("plain", view.dtype, view.shape, view.zero_point)


def with_staged_input(build: Builder, kernel: Kernel, view: View) -> list[Kernel]:
    staged = dense_like(build, view)
    return [
        copy_of(kernel, view, staged),
        replace(kernel, ifm=staged) if view is kernel.ifm else replace(kernel, ifm2=staged),
    ]


def with_staged_output(build: Builder, kernel: Kernel) -> list[Kernel]:
    staged = dense_like(build, kernel.ofm)
    return [replace(kernel, ofm=staged), copy_of(kernel, staged, kernel.ofm)]
