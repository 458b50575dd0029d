"""Joins each elementwise kernel to the one that makes its input, so that the result between never reaches memory."""

from collections.abc import Sequence, Set
from dataclasses import replace
from math import prod

from ethos_cp.hw.limits import KernelLimits
from ethos_cp.ir.program import Buffer, Choice, Kernel, Operation
from ethos_cp.lower.machinery.choices import Choices
from ethos_cp.lower.machinery.regions import Region
from ethos_cp.lower.machinery.staging import is_copy
from ethos_cp.lower.machinery.views import is_dense, is_in_order, reshape
from ethos_cp.lower.passes.uses import Uses

_HEADS = (
    Operation.CONV,
    Operation.DEPTHWISE,
    Operation.MAX_POOL,
    Operation.AVERAGE_POOL,
    Operation.REDUCE_SUM,
    Operation.MATMUL,
)


def chained(kernels: Sequence[Kernel], ports: Set[Buffer], limits: KernelLimits, choices: Choices) -> list[Kernel]:
    """A chain runs where its last member did."""
    uses = Uses(kernels, ports, choices)
    state_written = -1  # at which position
    for position, kernel in enumerate(kernels):
        choice = Choice("unchained", kernel.origin.op_index)
        is_apart = choices.is_taken(choice) or _is_chosen_copy(kernel, choices)
        for before, link in () if is_apart else _links(uses, position, kernel):
            head = uses.kernel_at(before)
            is_movable = before > state_written or not any(view.buffer.is_state for view in head.inputs)
            if is_movable and not _is_chosen_copy(head, choices) and (chain := _joined(head, link, limits)):
                uses.remove(before)
                uses.put(position, chain)
                choices.offer(choice, (view.buffer for view in chain.views))
                break
        state_written = position if kernel.ofm.buffer.is_state else state_written
    return uses.kernels()


def _is_chosen_copy(kernel: Kernel, choices: Choices) -> bool:
    """A chain would undo the choice of a copy over a view."""
    return is_copy(kernel) and choices.is_taken(Choice("copied", kernel.origin.op_index))


def _links(uses: Uses, position: int, kernel: Kernel) -> list[tuple[int, Kernel]]:
    """For each input that only one kernel writes and only this one reads: its writer, and this one with it as IFM."""
    if is_copy(kernel) and kernel.ifm.dtype == kernel.ofm.dtype and not kernel.built_in_lut:
        kernel = replace(kernel, operation=Operation.MUL, scalar=1)
    if not kernel.operation.is_elementwise or (kernel.ifm2 and kernel.ifm2.buffer is kernel.ifm.buffer):
        return []
    ways = (
        [kernel, replace(kernel, ifm=kernel.ifm2, ifm2=kernel.ifm, swapped=not kernel.swapped)]
        if kernel.ifm2
        else [kernel]
    )
    found = []
    for link in ways:
        buffer = link.ifm.buffer
        if uses.is_private(buffer) and uses.readers[buffer] == {position} and len(uses.writers[buffer]) == 1:
            found.append((min(uses.writers[buffer]), link))
    return sorted(found, key=lambda pair: -pair[0])


def _joined(head: Kernel, link: Kernel, limits: KernelLimits) -> Kernel | None:
    if not (head.operation.is_elementwise or head.operation in _HEADS or head.is_scaling_pool):
        return None
    if head.ofm.shape != link.ifm.shape and all(is_dense(view) for view in (head.ofm, *link.views)):
        if len({prod(view.shape) for view in (head.ofm, *link.views)}) > 1:
            return None
        link = link.with_views(lambda view: reshape(view, head.ofm.shape))
    is_passed_whole = (
        Region.of(head.ofm) == replace(Region.of(link.ifm), dtype=head.ofm.dtype)
        and head.ofm.element_bytes == link.ifm.element_bytes
    )
    is_plain = all(map(is_in_order, (head.ifm, head.ofm, link.ofm)))
    chain = replace(head, ofm=link.ofm, links=(*head.links, link), result=head.result or head.ofm)
    has_room = len(chain.links) < limits.chain_members and len(chain.inputs) <= limits.chain_inputs
    has_one_lut = len({head.lut, link.lut} - {None}) < 2
    return (
        chain
        if is_passed_whole and link.ifm.shape == link.ofm.shape and is_plain and has_room and has_one_lut
        else None
    )
