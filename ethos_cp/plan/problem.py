"""What there is to choose, in plain integers."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import networkx as nx

SMALL_SIZE = 1500  # in modes, with a step as four


class StorageChoice(NamedTuple):
    """One way to store a value."""

    size_bytes: int
    spilled: bool = False  # in a slow memory that the budget does not count

    @property
    def budget_bytes(self) -> int:
        return 0 if self.spilled else self.size_bytes


class Value(NamedTuple):
    """A feature map, live from step `first` to step `last` inclusive."""

    name: str
    first: int
    last: int
    storages: tuple[StorageChoice, ...]  # the first costs the budget least

    def extra_bytes(self, storage: int) -> int:
        return self.storages[storage].budget_bytes - self.storages[0].budget_bytes


class LutSpec(NamedTuple):
    """A lookup table."""

    identity: int  # equal tables have equal numbers
    slots: int  # also its alignment
    load_cycles: int


class Step(NamedTuple):
    name: str
    lut: LutSpec | None = None  # needed only if the chosen mode says so
    is_barrier: bool = False  # no table or prefetched weight survives it


class Overlap(NamedTuple):
    """`target` may overwrite `source` if it starts at least `below_bytes` lower or `above_bytes` higher."""

    source: int
    target: int
    below_bytes: int
    above_bytes: int
    in_place: bool = False  # or at exactly the same address


class Mode(NamedTuple):
    """One way to run the steps `first` to `last` inclusive. All that it touches is live throughout."""

    first: int
    last: int
    cycles: int  # if its preloads are already there
    memory_bytes: int  # all that the budget counts meanwhile, with untouched values in their first storages
    storages: tuple[tuple[int, int], ...] = ()  # (value, storage) for each value that it touches and stores whole
    rings: tuple[tuple[int, int], ...] = ()  # (value, bytes) for each value that lives and dies inside it
    preloads: tuple[int, ...] = ()  # bytes of each weight buffer that is full before it starts
    scratch: tuple[int, ...] = ()  # bytes of each weight buffer that it fills itself
    overlap: Overlap | None = None
    preload_cycles: int = 0  # to transfer the preloads
    idle_cycles: int = 0  # for which it leaves the weights' bus to later modes
    flash_bytes: int = 0
    uses_lut: bool = False  # the table of its `lut_step` must be in a slot
    wipes_luts: bool = False
    lut_offset: int = 0

    @property
    def lut_step(self) -> int:
        return self.first + self.lut_offset

    @property
    def steps(self) -> range:
        return range(self.first, self.last + 1)

    @property
    def preload_shares(self) -> list[int]:
        """`preload_cycles`, shared out among the preloads by their sizes."""
        ends = [self.preload_cycles * size // sum(self.preloads) for size in accumulate(self.preloads)]
        return [end - start for start, end in pairwise([0, *ends])]


@dataclass(frozen=True)
class Problem:
    steps: tuple[Step, ...]
    values: tuple[Value, ...]
    modes: tuple[Mode, ...]
    transfer_rate: tuple[int, int] = (1, 1)  # prefetch moves so many bytes in so many cycles
    lut_slots: int = 8
    lut_clash_cycles: int = 0  # lost when a load must wait for the step before to finish with the slot
    alignment_bytes: int = 16  # every size and distance is a multiple of it

    @cached_property
    def starting_at(self) -> tuple[tuple[int, ...], ...]:
        """The indices of the modes that begin at each step."""
        found: list[list[int]] = [[] for _ in self.steps]
        for index, mode in enumerate(self.modes):
            found[mode.first].append(index)
        return tuple(map(tuple, found))

    def graph(self, measure: Callable[[Mode], int], cap_bytes: float = math.inf) -> nx.DiGraph[int]:
        """Node n comes before step n. An edge weighs the least measure among its modes that are within the cap."""
        least: dict[tuple[int, int], int] = {}
        for mode in self.modes:
            if mode.memory_bytes <= cap_bytes:
                edge, weight = (mode.first, mode.last + 1), measure(mode)
                least[edge] = min(weight, least.get(edge, weight))
        graph: nx.DiGraph[int] = nx.DiGraph()
        graph.add_nodes_from(range(len(self.steps) + 1))
        graph.add_weighted_edges_from((start, end, weight) for (start, end), weight in least.items())
        return graph

    @cached_property
    def least_bytes_graph(self) -> nx.DiGraph[int]:
        return self.graph(lambda mode: mode.memory_bytes)

    def tries(self, most: int) -> int:
        """How often work on the whole problem may be repeated: `most` times if it is small, and always once."""
        return max(1, min(most, most * SMALL_SIZE // (len(self.modes) + 4 * len(self.steps))))

    def transfer_cycles(self, size_bytes: int) -> int:
        """The most cycles of prefetch whose bytes fit in `size_bytes`."""
        rate_bytes, rate_cycles = self.transfer_rate
        return size_bytes * rate_cycles // rate_bytes


class Limits(NamedTuple):
    memory_bytes: int
    flash_bytes: int | None = None
