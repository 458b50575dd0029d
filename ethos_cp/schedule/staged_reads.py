"""Copies a buffer whole before kernels pick single elements from it.

The bus moves whole words, so picking is slow from outside the cache. The copy can lie inside, as a port cannot.
"""

from collections import Counter
from collections.abc import Iterator, Set
from dataclasses import replace

from ethos_cp.hw.npu import ALIGNMENT_BYTES
from ethos_cp.ir.program import Buffer, Kernel, Operation, Segment, View
from ethos_cp.lower.machinery.kernels import largest_divisor

NOTABLE_WASTE = 4  # bytes moved for each byte of the buffer
LEAST_BYTES = 256
MOST_DEPTH, MOST_WIDTH, MOST_HEIGHT = 256, 256, 4096  # of the copy


def picked_from(segment: Segment, ports: Set[Buffer]) -> set[Buffer]:
    """The ports that the segment only reads, and mostly a few bytes at a time."""
    moved_bytes: Counter[Buffer] = Counter()
    for view in (kernel.ifm for kernel in segment.kernels if _picks(kernel)):
        moved_bytes[view.buffer] += view.height * view.width * ALIGNMENT_BYTES
    unwritten = ports - {kernel.ofm.buffer for kernel in segment.kernels}
    return {
        buffer
        for buffer in unwritten & moved_bytes.keys()
        if LEAST_BYTES <= buffer.size_bytes <= moved_bytes[buffer] / NOTABLE_WASTE
        and _whole(buffer).height <= MOST_HEIGHT
    }


def with_copies(segment: Segment, buffers: Set[Buffer]) -> Iterator[Kernel]:
    copies: dict[Buffer, Buffer] = {}
    for kernel in segment.kernels:
        source = kernel.ifm.buffer
        if source not in buffers or not _picks(kernel):
            yield kernel
            continue
        if source not in copies:
            copies[source] = Buffer(f"{kernel.origin.name}/staged", source.size_bytes)
            yield Kernel(Operation.MAX_POOL, _whole(source), _whole(copies[source]), kernel.origin)
        yield replace(kernel, ifm=replace(kernel.ifm, buffer=copies[source]))


def _picks(kernel: Kernel) -> bool:
    return kernel.ifm.depth * kernel.ifm.element_bytes < ALIGNMENT_BYTES <= kernel.ifm.stride_x


def _whole(buffer: Buffer) -> View:
    depth = largest_divisor(buffer.size_bytes, MOST_DEPTH)
    width = largest_divisor(buffer.size_bytes // depth, MOST_WIDTH)
    return View.dense(buffer, "int8", (buffer.size_bytes // depth // width, width, depth))
