"""The choices that one lowering takes, and those that it comes across."""

from collections import defaultdict
from collections.abc import Iterable, Set

from ethos_cp.ir.program import Buffer, Choice


class Choices:
    def __init__(self, taken: Set[Choice]) -> None:
        self._taken = taken
        self._by_buffer: dict[Buffer, dict[Choice, None]] = defaultdict(dict)

    def is_taken(self, choice: Choice) -> bool:
        return choice.is_in(self._taken)

    def offer(self, choice: Choice, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            self._by_buffer[buffer][choice] = None

    def move(self, buffer: Buffer, host: Buffer) -> None:
        """For when a buffer's bytes come to lie in another."""
        self._by_buffer[host] |= self._by_buffer.pop(buffer, {})

    def offered(self) -> dict[Choice, set[Buffer]]:
        found: dict[Choice, set[Buffer]] = defaultdict(set)
        for buffer, choices in self._by_buffer.items():
            for choice in choices:
                found[choice].add(buffer)
        return dict(found)
