"""A list of kernels and moves that a pass can edit, with the readers and writers of each buffer at hand."""

from collections import defaultdict
from collections.abc import Iterable, Set

from ethos_cp.ir.program import Buffer, Kernel
from ethos_cp.lower.machinery.choices import Choices
from ethos_cp.lower.machinery.regions import Item, read_by, written_by


class Uses:
    """Items keep their positions through every edit."""

    def __init__(self, items: Iterable[Item], ports: Set[Buffer], choices: Choices) -> None:
        self.choices = choices
        self.items: dict[int, Item] = {}
        self.readers: defaultdict[Buffer, set[int]] = defaultdict(set)
        self.writers: defaultdict[Buffer, set[int]] = defaultdict(set)
        self._ports = ports
        for position, item in enumerate(items):
            self.put(position, item)

    def is_private(self, buffer: Buffer) -> bool:
        """Whether nothing but these items sees the buffer."""
        return buffer not in self._ports and not buffer.is_state and buffer.data is None

    def put(self, position: int, item: Item) -> None:
        if position in self.items:
            self.remove(position)
        self.items[position] = item
        self.writers[written_by(item)].add(position)
        for buffer in read_by(item):
            self.readers[buffer].add(position)

    def remove(self, position: int) -> None:
        item = self.items.pop(position)
        self.writers[written_by(item)].discard(position)
        for buffer in read_by(item):
            self.readers[buffer].discard(position)

    def kernel_at(self, position: int) -> Kernel:
        kernel = self.items[position]
        assert isinstance(kernel, Kernel)
        return kernel

    def kernels(self) -> list[Kernel]:
        """In order, once no move is left."""
        return list(map(self.kernel_at, self.positions()))

    def positions(self) -> list[int]:
        return sorted(self.items)

    def in_order(self) -> list[Item]:
        return [self.items[position] for position in self.positions()]
