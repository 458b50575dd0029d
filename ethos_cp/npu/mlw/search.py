"""Cuts a stream into slices and chooses the coding of each: a Viterbi search over groups of weights."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ethos_cp.ir.graph import Array
from ethos_cp.npu.mlw.codings import (
    CODES,
    MAX_PALETTE,
    ONLY_ZEROS,
    UNCODABLE,
    Coding,
    Palette,
    coding_at,
    palettes_for,
)

GROUP = 32  # weights; slices change only between groups
SWITCH_BITS = 36  # a header, the unused end of the last chunk, and a little against slices that barely pay
MAX_SLICE = 32767  # indices

_NEVER = 1 << 20  # bits
_WINDOW = 512  # weights
_SAMPLE_GROUPS = 512
_SAMPLE_STRETCH = 8  # groups
_BATCH_GROUPS = 512  # keeps the gathered costs in the processor's cache
_ZERO_ROWS = np.array([CODES + 2, 0, CODES, 0, CODES + 1, 0, CODES, 0], np.int16)  # by place in the run, modulo 8


class Slice(NamedTuple):
    start: int
    coding: Coding
    new_palette: bool


def choose_slices(codes: Array, conservative: bool = False) -> list[Slice]:
    return [
        piece._replace(start=start + piece.start)
        for start, stop in pairwise([*_section_starts(codes), len(codes)])
        for piece in _section_slices(codes[start:stop], conservative)
    ]


def _section_starts(codes: Array) -> list[int]:
    """Sections share no palette. One starts at each stretch of few, scattered values that are new to the last."""
    windows = codes[: len(codes) // _WINDOW * _WINDOW].reshape(-1, _WINDOW)
    if len(windows) < 2:
        return [0]
    # A glance at each window rules out nearly all of them.
    glance = np.sort(windows[:, :: _WINDOW // (2 * MAX_PALETTE)], axis=1)
    distinct = np.count_nonzero(glance[:, 1:] != glance[:, :-1], axis=1) + 1
    is_scattered = (distinct <= MAX_PALETTE) & (glance[:, MAX_PALETTE] >= 2 * distinct)
    starts, alphabet = [0], set[int]()
    for number in np.flatnonzero(is_scattered).tolist():
        found = set(windows[number].tolist())
        if len(found) > MAX_PALETTE:
            continue
        if number and (len(alphabet | found) > MAX_PALETTE or not alphabet or len(found - alphabet) > len(found) / 2):
            starts.append(number * _WINDOW)
            alphabet = set()
        alphabet |= found
    return starts


def _section_slices(codes: Array, conservative: bool) -> list[Slice]:
    palettes = palettes_for(np.bincount(codes, minlength=CODES), conservative)
    table = np.concatenate([palette.costs for palette in palettes], axis=1)
    widths = [palette.costs.shape[1] for palette in palettes]
    owners = np.repeat(np.arange(len(palettes)), widths)
    palette_bits = np.array([palette.size_bits for palette in palettes], np.int32)[owners]
    groups = _cost_rows(codes)
    kept = _promising(table, groups, palette_bits, fallback=widths[0] - 1)
    path = _cheapest_path(_group_costs(table.take(kept, axis=1), groups), owners[kept], palette_bits[kept])
    stretches = []
    for group, state in path:
        column = int(kept[state])
        owner = int(owners[column])
        stretches.append((group * GROUP, coding_at(palettes[owner], column - sum(widths[:owner]))))
    return list(_legal_slices(codes, stretches))


def _cost_rows(codes: Array) -> Array:
    """The row of the cost tables for each weight, as (group, place in it)."""
    rows = np.full(len(codes) + -len(codes) % GROUP, 1, np.int16)  # no weight has code 1, so it fills the last group
    rows[: len(codes)] = codes
    zeros = np.flatnonzero(codes == 0)
    if len(zeros):
        run_starts = zeros.copy()
        run_starts[1:][zeros[1:] - zeros[:-1] == 1] = 0
        rows[zeros] = _ZERO_ROWS[(zeros + 1 - np.maximum.accumulate(run_starts)) & 7]
    return rows.reshape(-1, GROUP)


def _group_costs(table: Array, groups: Array) -> Array:
    """Bits by group and column of `table`."""
    table[1] = 0
    costs = np.concatenate(
        [
            table.take(groups[at : at + _BATCH_GROUPS].T, axis=0).sum(axis=0, dtype=np.uint16)
            for at in range(0, len(groups), _BATCH_GROUPS)
        ]
    ).astype(np.int32)
    costs[costs >= UNCODABLE] = _NEVER
    return costs


def _promising(table: Array, groups: Array, palette_bits: Array, fallback: int) -> Array:
    """The columns that win somewhere in a sample, on short stretches or long ones."""
    share = min(1.0, _SAMPLE_GROUPS / len(groups))
    if share < 1:
        starts = np.linspace(0, len(groups) - _SAMPLE_STRETCH, _SAMPLE_GROUPS // _SAMPLE_STRETCH).astype(int)
        groups = groups[(starts[:, None] + np.arange(_SAMPLE_STRETCH)).ravel()]
    costs = _group_costs(table, groups)
    whole = costs.sum(axis=0) + share * palette_bits
    wins = np.zeros(len(whole), bool)
    wins[[fallback, whole.argmin()]] = True
    for length in (2, _SAMPLE_STRETCH, 8 * _SAMPLE_STRETCH):
        stretches = np.add.reduceat(costs, np.arange(0, len(costs), length))
        wins[(stretches + palette_bits).argmin(axis=1)] = True
        wins[(stretches + palette_bits * length // len(costs)).argmin(axis=1)] = True
    return np.flatnonzero(wins)


def _cheapest_path(costs: Array, owners: Array, palette_bits: Array) -> list[tuple[int, int]]:
    """The first group and the state of each stretch. A state is a column of `costs`; `owners` names its palette."""
    single = costs.sum(axis=0) + palette_bits
    if single.min() <= costs.min(axis=1).sum() + SWITCH_BITS + palette_bits.min():
        return [(0, int(single.argmin()))]
    switch_bits = (SWITCH_BITS + (owners[:, None] != owners) * palette_bits).astype(np.int32)  # by (from, to)
    costs[0] += palette_bits
    totals, entering = _forward(costs, switch_bits)
    switches = (totals > entering).T.tobytes()  # by state, then group: whether the next group had better switch to it

    path = []
    last, state = len(costs) - 1, int(totals[-1].argmin())
    while True:
        row = state * len(costs)
        last = max(switches.rfind(1, row, row + last) - row, -1)
        path.append((last + 1, state))
        if last < 0:
            return path[::-1]
        state = int((totals[last] + switch_bits[:, state]).argmin())


def _forward(costs: Array, switch_bits: Array) -> tuple[Array, Array]:
    """By group and state: the least bits up to and with the group, and the same with a switch to the state after it.

    Lanes of groups advance side by side, each from a clean start. That can miss one switch in a lane, but it
    leaves the Python loop a few dozen steps.
    """
    count, states = costs.shape
    steps = min(count, 32 if count <= 512 else 128)
    padded = np.zeros((count + -count % steps, states), np.int32)
    padded[:count] = costs
    totals = padded.reshape(-1, steps, states).transpose(1, 2, 0).copy()
    entering = np.empty_like(totals)
    switch_bits = switch_bits[:, :, None]
    carried = np.zeros_like(totals[0])
    for total, entry in zip(totals, entering, strict=True):
        total += carried
        np.minimum.reduce(total[:, None] + switch_bits, axis=0, out=entry)
        np.minimum(total, entry, out=carried)
    return totals.transpose(2, 0, 1).reshape(-1, states)[:count], entering.transpose(2, 0, 1).reshape(-1, states)[
        :count
    ]


def _legal_slices(codes: Array, stretches: list[tuple[int, Coding]]) -> Iterator[Slice]:
    """Applies the rules that the search leaves out: on length, and on where a run of zeros may stand."""
    palette: Palette | None = None
    stops = [start for start, _ in stretches[1:]] + [len(codes)]
    for (start, coding), stop in zip(stretches, stops, strict=True):
        new_palette = coding.palette != palette
        indexed: Array | range = range(stop - start)
        if coding.palette.zero_runs:
            indexed = codes[start:stop].nonzero()[0]
            if not len(indexed):
                coding, new_palette = coding_at(ONLY_ZEROS, 0)._replace(run_divisor=coding.run_divisor), True
            # Only a slice with a palette can open with zeros. A few are cheaper at the end of the slice before.
            elif indexed[0] > coding.palette.size_bits:
                new_palette = True
        yield Slice(start if new_palette else start + int(indexed[0]), coding, new_palette)
        for place in indexed[MAX_SLICE::MAX_SLICE]:
            yield Slice(start + int(place), coding, False)
        palette = coding.palette
