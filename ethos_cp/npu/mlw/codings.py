"""The ways in which a slice of an MLW stream can code weights, and what each costs.

A weight's code is twice its magnitude, plus one if it is negative. A palette turns codes into indices, and a
slice writes indices in a Rice code or a fixed width. With zero runs, it writes the zeros as counts instead.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from ethos_cp.ir.graph import Array

CODES = 512
RUN_DIVISORS = 4
MAX_PALETTE = 32
MAX_OFFSET = 31
MAX_QUOTIENT = 31
HEADER_BITS = 23
UNCODABLE = 2000  # bits: more than 32 codable weights can take, and 32 of these still fit 16 bits

# Cost tables have a row for each code, then one for a zero whose place in its run is a multiple of 2, 4 and 8.
# A run takes a further bit at each multiple of its divisor, so these rows make its cost a sum over its zeros.
COST_ROWS = CODES + RUN_DIVISORS - 1


class IndexCode(NamedTuple):
    divisor: int | None  # log2 of the Rice divisor; None for a fixed width
    truncated: bool = False  # quotients stop at 2, which then needs no closing bit


INDEX_CODES = (*(IndexCode(divisor, cut) for cut in (False, True) for divisor in range(6)), IndexCode(None))


def codes_of(weights: Array) -> Array:
    return np.asarray(np.abs(weights) << 1 | (weights < 0))


def _rice_bits() -> Array:
    """By index and Rice code. The last row stands for every index that is out of range."""
    divisors, truncated = np.array(INDEX_CODES[:-1]).T
    quotients = np.arange(CODES + 1)[:, None] >> divisors
    bits = np.where(truncated, np.minimum(quotients, 1), quotients) + 1 + divisors
    bits[quotients > np.where(truncated, 2, MAX_QUOTIENT)] = bits[CODES] = UNCODABLE
    return np.asarray(bits, np.uint16)


_RICE_BITS = _rice_bits()


@dataclass(frozen=True)
class Palette:
    entries: tuple[int, ...]  # codes: none, or 2 to 32
    offset: int  # the code of the first index past the entries
    entry_bits: int  # with no entries, the fixed width
    zero_runs: bool

    @property
    def size_bits(self) -> int:
        return 13 + len(self.entries) * self.entry_bits

    @property
    def fixed_bits(self) -> int:
        return (len(self.entries) - 1).bit_length() if self.entries else self.entry_bits

    @cached_property
    def indices(self) -> Array:
        """By code; CODES for one that has no index."""
        indices = np.minimum(np.arange(CODES, dtype=np.int16) + (len(self.entries) - self.offset), CODES)
        indices[: self.offset] = CODES
        indices[list(self.entries)] = np.arange(len(self.entries))
        return indices

    @cached_property
    def costs(self) -> Array:
        """Bits by cost row and coding. Column n is index code n % 13, with run divisor n // 13."""
        bits = np.empty((COST_ROWS, len(INDEX_CODES)), np.uint16)
        bits[:CODES, :-1] = _RICE_BITS.take(self.indices, axis=0)
        fits = self.indices < (len(self.entries) or 1 << self.entry_bits)
        bits[:CODES, -1] = np.where(fits, self.fixed_bits, UNCODABLE)
        bits[CODES:] = bits[0]
        if not self.zero_runs:
            return bits
        bits[0] = bits[CODES:] = 0
        return np.asarray(np.tile(bits, RUN_DIVISORS) + _RUN_BITS)


def _run_bits() -> Array:
    divisors = np.arange(RUN_DIVISORS)
    bits = np.tile(1 + divisors, (COST_ROWS, 1))
    bits[[0, *range(CODES, COST_ROWS)]] = divisors[:, None] >= divisors
    return np.repeat(bits, len(INDEX_CODES), axis=1).astype(np.uint16)


_RUN_BITS = _run_bits()


class Coding(NamedTuple):
    palette: Palette
    index_code: IndexCode
    run_divisor: int  # log2; unused without zero runs


def coding_at(palette: Palette, column: int) -> Coding:
    run_divisor, index_code = divmod(column, len(INDEX_CODES))
    return Coding(palette, INDEX_CODES[index_code], run_divisor)


# Code 1 is minus zero. Two entries close the gap that it leaves, which saves up to a bit on each weight.
GAPLESS = Palette((0, 2), 3, 2, zero_runs=False)
# A slice holds at least one index, so a slice of nothing but zeros must be able to name zero.
ONLY_ZEROS = Palette((), 0, 2, zero_runs=True)


@lru_cache
def _direct(entry_bits: int, zero_runs: bool) -> Palette:
    return Palette((), 2 * zero_runs, entry_bits, zero_runs)


def palettes_for(counts: Array, conservative: bool) -> list[Palette]:
    """The palettes worth trying on weights with these counts of each code. The first can code all of them.

    A `conservative` palette is full before any weight is left outside it, as Arm's encoder makes them.
    """
    present = np.flatnonzero(counts)
    width = max(2, int(present[-1]).bit_length())
    palettes = [_direct(width, False), *[GAPLESS] * (not conservative)]
    palettes.append(_fitted(present, counts[present], False, conservative))
    if counts[0]:
        palettes.append(_direct(width, True))
        if len(present) > 1:
            palettes.append(_fitted(present[1:], counts[present[1:]], True, conservative))
    return palettes


_SIZES = np.array([2, 4, 8, 16, MAX_PALETTE])[:, None]


def _fitted(codes: Array, counts: Array, zero_runs: bool, conservative: bool) -> Palette:
    """The best of a few sizes, filled with the commonest codes or with those that cost most outside a palette."""
    orders = np.argsort([-counts, -counts * codes], axis=1, kind="stable")
    ranks = np.argsort(orders, axis=1)[:, None]
    inside = ranks < _SIZES
    offsets = np.where(inside, MAX_OFFSET, codes).min(axis=2, initial=MAX_OFFSET, keepdims=True)
    indices = np.where(inside, ranks, np.minimum(codes + _SIZES - offsets, CODES))
    bits = (counts.astype(float) @ _RICE_BITS[:, :6].take(indices, axis=0)).min(axis=2)
    sizes = np.minimum(_SIZES[:, 0], len(codes))
    whole = sizes == len(codes)
    bits[:, whole] = np.minimum(bits[:, whole], counts.sum() * (len(codes) - 1).bit_length())
    if conservative:
        bits[:, ~whole & (sizes < MAX_PALETTE)] = np.inf
    order, size = divmod(int((bits + 8 * sizes).argmin()), len(sizes))
    entries = codes[orders[order, : sizes[size]]].tolist()
    if len(entries) == 1:
        entries.append(0 if entries[0] else 2)
    return Palette(tuple(entries), int(offsets[order, size, 0]), max(2, max(entries).bit_length()), zero_runs)
