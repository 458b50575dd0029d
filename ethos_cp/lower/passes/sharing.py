"""Removes moves by making their two ends the same bytes.

A slice's readers are pointed at the buffer that it was cut from, and the writers of a part at the concatenation.
Where the NPU can store an output as planes, the writer of a map takes on its transposition in the same way.
"""

from collections.abc import Callable, Set
from functools import partial

from ethos_cp.ir.program import Buffer, Choice, Kernel
from ethos_cp.lower.machinery.choices import Choices
from ethos_cp.lower.machinery.regions import Item, Move, written_by
from ethos_cp.lower.passes.aliases import Alias
from ethos_cp.lower.passes.uses import Uses
from ethos_cp.options import Options

PlanarTest = Callable[[Kernel], bool]  # whether a kernel's output may be planar in the way that it is


def share(
    items: list[Item], ports: Set[Buffer], options: Options, choices: Choices, stores_planes: PlanarTest | None = None
) -> list[Item]:
    uses = Uses(items, ports, choices)
    _drop_unread(uses)
    merges: list[Callable[[Uses, int], bool]] = [merge_renamed]
    if options.allows("views"):
        merges += [_merge_part, partial(_merge_part, stores_planes=stores_planes)] if stores_planes else [_merge_part]
    for merge in merges:
        while sum(merge(uses, position) for position in uses.positions()):
            pass
    return uses.in_order()


def _drop_unread(uses: Uses) -> None:
    for position in reversed(uses.positions()):
        buffer = written_by(uses.items[position])
        if uses.is_private(buffer) and not uses.readers[buffer]:
            uses.remove(position)


def merge_renamed(uses: Uses, position: int) -> bool:
    """A reshape, or any other move between two whole buffers."""
    move = uses.items[position]
    is_whole = isinstance(move, Move) and move.source.buffer.size_bytes == move.target.buffer.size_bytes
    return is_whole and _merge_any(uses, position)


def _merge_part(uses: Uses, position: int, stores_planes: PlanarTest | None = None) -> bool:
    """A slice, a part of a concatenation or a transposition. As a view it keeps the whole alive, and may be slow."""
    choice = Choice("copied", uses.items[position].origin.op_index)
    return not uses.choices.is_taken(choice) and _merge_any(uses, position, choice, stores_planes)


def _merge_any(
    uses: Uses, position: int, choice: Choice | None = None, stores_planes: PlanarTest | None = None
) -> bool:
    move = uses.items[position]
    if not isinstance(move, Move) or move.source.buffer.is_state or move.target.buffer.is_state:
        return False
    for whole, place in ((move.target, move.source), (move.source, move.target)):
        alias = Alias.between(whole, place, move) if uses.is_private(whole.buffer) else None
        if alias is not None and _rehouse(uses, position, alias, stores_planes):
            uses.choices.move(alias.buffer, alias.host)
            if choice:
                uses.choices.offer(choice, [alias.host])
            return True
    return False


def _rehouse(uses: Uses, position: int, alias: Alias, stores_planes: PlanarTest | None) -> bool:
    others = (uses.readers[alias.buffer] | uses.writers[alias.buffer]) - {position}
    changed = {other: item for other in others if (item := alias.rehouse(uses.items[other])) is not None}
    if len(changed) < len(others) or not _is_written_before_read(uses, position, alias):
        return False
    outputs = (item for item in changed.values() if isinstance(item, Kernel) and item.ofm.buffer is alias.host)
    if not all(stores_planes and stores_planes(kernel) for kernel in outputs if kernel.ofm.plane_bytes):
        return False
    uses.remove(position)
    for other, item in changed.items():
        uses.put(other, item)
    return True


def _is_written_before_read(uses: Uses, position: int, alias: Alias) -> bool:
    readers = (uses.readers[alias.buffer] | uses.readers[alias.host]) - {position}
    writers = (uses.writers[alias.buffer] | uses.writers[alias.host]) - {position}
    return not readers or not writers or max(writers) < min(readers)
