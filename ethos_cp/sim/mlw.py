"""Decodes MLW, the NPU's compressed weight format.

Where a chunk starts depends on every chunk before it, so one Python loop walks the chunks and notes only
their unary bits and where their remainders lie. Arrays then build all the values of the stream at once.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ethos_cp.errors import InputError
from ethos_cp.ir.graph import Array

_NO_RUNS, _END = 6, 7  # values of a header's first field
_FIXED_WIDTH = 7  # value of its weight divisor
_FULL_PALETTE = 32  # entries
_SLOTS = 12  # unary codes in a chunk
_SHORT_SLOTS = 8  # with wide fixed-width weights, or the largest run divisor

_BITS = ((np.arange(1 << _SLOTS)[:, None] >> np.arange(_SLOTS)) & 1).astype(np.uint8)
_SET_BEFORE = (np.cumsum(_BITS, axis=1) - _BITS).astype(np.uint16)
_SET_COUNT: list[int] = _BITS.sum(axis=1).tolist()
_LOW_MASK = [(1 << width) - 1 for width in range(_SLOTS + 1)]


class _Coding(NamedTuple):
    """How one slice codes its weights, or its zero runs."""

    first_chunk: int
    symbols: int  # the last chunk may hold more, which are filler
    remainder_bits: int
    slots: int
    truncated: bool


@dataclass
class _ReadLane:
    """The chunks of all weights, or of all zero runs."""

    codings: list[_Coding] = field(default_factory=list)
    unary: list[int] = field(default_factory=list)  # first bits, and from bit 12 a weight's second bits
    remainders_at: list[int] = field(default_factory=list)

    def open(self, symbols: int, remainder_bits: int, slots: int, truncated: bool) -> _Coding:
        self.codings.append(_Coding(len(self.unary), symbols, remainder_bits, slots, truncated))
        return self.codings[-1]


class _Slice(NamedTuple):
    palette: int
    has_runs: bool
    has_leading_run: bool
    index_code: str


class _Palette(NamedTuple):
    entries: list[int]
    offset: int
    fixed_bits: int


def decode_mlw(stream: bytes, most_values: int = 1 << 28) -> Array:
    """The int16 values of one stream, in the order in which the NPU takes them."""
    parser = _walked(stream)
    if not parser.slices:
        return np.zeros(0, np.int16)
    counts = np.array([coding.symbols for coding in parser.weights.codings])
    values = _look_up(_symbols(parser.weights, parser.windows, paired=True), parser, counts)
    if not parser.runs.codings:
        return values
    return _insert_zeros(
        values, _symbols(parser.runs, parser.windows, paired=False), parser.slices, counts, most_values
    )


def codings_in(stream: bytes) -> set[str]:
    """In words, each way in which the stream codes weights."""
    parser, found = _walked(stream), set[str]()
    if not parser.slices:
        return found
    counts = np.array([coding.symbols for coding in parser.weights.codings])
    highest = np.maximum.reduceat(_symbols(parser.weights, parser.windows, paired=True), counts.cumsum() - counts)
    for piece, index in zip(parser.slices, highest, strict=True):
        size = len(parser.palettes[piece.palette].entries)
        palette = "a palette of 32 entries" if size == _FULL_PALETTE else "a palette of under 32 entries"
        found.add("no palette" if not size else f"{'outside' if index >= size else 'within'} {palette}")
        found.add(f"{piece.index_code}, {'with' if piece.has_runs else 'without'} zero runs")
    found.update(f"zero runs with a divisor of {1 << coding.remainder_bits}" for coding in parser.runs.codings)
    if len(parser.palettes) > 1:
        found.add("several palettes in one stream")
    return found


def _walked(stream: bytes) -> "_Parser":
    parser = _Parser(stream)
    try:
        parser.read_slices()
    except IndexError:
        raise _damaged("it ends in the middle of a slice") from None
    return parser


def _damaged(reason: str) -> InputError:
    return InputError(f"a weight stream is damaged: {reason}. Compile the model again")


class _Parser:
    def __init__(self, stream: bytes) -> None:
        self.end = 8 * len(stream)
        self.at = 0
        # Entry n is the eight bytes from byte n on, so any field is one look-up and one shift away.
        self.windows = np.ndarray((len(stream),), "<i8", bytes(stream) + bytes(8), strides=(1,)).astype(np.int64)
        self.window = self.windows.data
        self.weights, self.runs = _ReadLane(), _ReadLane()
        self.slices: list[_Slice] = []
        self.palettes: list[_Palette] = []

    def take(self, bits: int) -> int:
        value = self.window[self.at >> 3] >> (self.at & 7) & (1 << bits) - 1
        self.at += bits
        return value

    def read_slices(self) -> None:
        after_marker = True
        while self.at < self.end:
            run_divisor = self.take(3)
            if run_divisor == _END:
                self.at += -self.at % 8
            else:
                self.read_slice(run_divisor, after_marker)
            after_marker = run_divisor == _END
        if not after_marker:
            raise _damaged("it has no end marker")

    def read_slice(self, run_divisor: int, needs_palette: bool) -> None:
        count, divisor, truncated, new_palette = self.take(15) + 1, self.take(3), self.take(1), self.take(1)
        has_runs = run_divisor != _NO_RUNS
        if run_divisor in (4, 5) or divisor == 6:
            raise _damaged("a slice names a reserved divisor")
        if new_palette:
            self.read_palette()
        elif needs_palette or has_runs != self.slices[-1].has_runs:
            raise _damaged("a slice lacks the palette that it needs")
        fixed = divisor == _FIXED_WIDTH
        index_code = "a fixed width" if fixed else "a truncated Rice code" if truncated else "a Rice code"
        self.slices.append(_Slice(len(self.palettes) - 1, has_runs, has_runs and bool(new_palette), index_code))
        width = self.palettes[-1].fixed_bits if fixed else divisor
        coding = self.weights.open(count, width, _SHORT_SLOTS if width > 5 else _SLOTS, bool(truncated))
        if has_runs:
            runs = self.runs.open(count + new_palette, run_divisor, _SHORT_SLOTS if run_divisor == 3 else _SLOTS, False)
            self.walk_with_runs(coding, runs, fixed)
        elif fixed:
            self.walk_fixed(coding)
        else:
            self.walk_rice(coding)

    def read_palette(self) -> None:
        offset, size, entry_bits = self.take(5), self.take(5), self.take(3) + 2
        entries = [self.take(entry_bits) for _ in range(size + 1 if size else 0)]
        self.palettes.append(_Palette(entries, offset, size.bit_length() if size else entry_bits))

    def walk_fixed(self, coding: _Coding) -> None:
        stop = self.at + coding.symbols * coding.remainder_bits
        starts = range(self.at, stop, coding.slots * coding.remainder_bits)
        self.weights.unary += [0] * len(starts)
        self.weights.remainders_at += starts
        self.at = stop

    def walk_rice(self, coding: _Coding) -> None:
        window, set_count, low_mask = self.window, _SET_COUNT, _LOW_MASK
        note_unary, starts = self.weights.unary.append, list[int]()
        note_start = starts.append
        at, left, width, truncated, owed = self.at, coding.symbols, coding.remainder_bits, coding.truncated, 0
        while left > 0:
            bits = window[at >> 3] >> (at & 7) & 0xFFFFFF
            seconds = set_count[bits & 0xFFF]
            at += 12 + seconds
            note_unary(bits)
            note_start(at)
            at += owed * width
            owed = 12 if truncated else 12 - set_count[bits >> 12 & low_mask[seconds]]
            left -= owed
        self.weights.remainders_at += [*starts[1:], at]  # a chunk's remainders follow the next one's unary bits
        self.at = at + (owed + left) * width

    def walk_with_runs(self, weights: _Coding, runs: _Coding, fixed: bool) -> None:
        window, set_count, at = self.window, _SET_COUNT, self.at
        weight_count, run_count, run_slots = weights.symbols, runs.symbols, runs.slots
        weights_seen = runs_seen = 0
        weight_bits = run_bits = -1  # of the remainders that the chunk before still owes; -1 if it had no part
        while True:
            lead = weights_seen - runs_seen
            with_weights, with_runs = lead < 8 and weights_seen < weight_count, lead >= 0 and runs_seen < run_count
            bits = window[at >> 3] >> (at & 7)
            first = 0
            next_weight_bits = next_run_bits = -1
            if with_weights and not fixed:
                first, bits, at = bits & 0xFFF, bits >> 12, at + 12
            if with_runs:
                unary, bits, at = bits & _LOW_MASK[run_slots], bits >> run_slots, at + run_slots
                self.runs.unary.append(unary)
                found = min(run_slots - set_count[unary], run_count - runs_seen)
                runs_seen += found
                next_run_bits = found * runs.remainder_bits
            if with_weights:
                second = bits & _LOW_MASK[set_count[first]]
                at += set_count[first]
                self.weights.unary.append(first | second << 12)
                found = min(
                    weights.slots - (0 if weights.truncated else set_count[second]), weight_count - weights_seen
                )
                weights_seen += found
                next_weight_bits = found * weights.remainder_bits
            if weight_bits >= 0:
                self.weights.remainders_at.append(at)
                at += weight_bits
            if run_bits >= 0:
                self.runs.remainders_at.append(at)
                at += run_bits
            if not (with_weights or with_runs):
                break
            weight_bits, run_bits = next_weight_bits, next_run_bits
        self.at = at


def _symbols(lane: _ReadLane, windows: Array, paired: bool) -> Array:
    """The numbers in a lane. Weights have `paired` unary codes: a slot counts up to two, not one."""
    first_chunk, wanted, remainder_bits, slots, truncated = np.array(lane.codings).T
    unary = np.array(lane.unary, np.int32)
    chunks = np.diff(first_chunk, append=len(unary))
    first = _BITS.take(unary & 0xFFF, axis=0)
    counted, goes_on = first, first
    if paired:
        second = ((unary >> 12).astype(np.uint16)[:, None] >> _SET_BEFORE.take(unary & 0xFFF, axis=0)).astype(np.uint8)
        second &= first
        counted, goes_on = first + second, second
        goes_on[np.repeat(truncated == 1, chunks)] = 0
    chunk_slots = np.repeat(slots, chunks)
    is_last = goes_on == 0
    is_last[chunk_slots == _SHORT_SLOTS, _SHORT_SLOTS:] = False

    # Filler ends each slice: it is neither a symbol nor part of the next slice's first one.
    found = is_last.sum(axis=1, dtype=np.int32)
    before = np.cumsum(found) - found
    final = first_chunk + chunks - 1
    found[final] = wanted - (before[final] - before[first_chunk])
    filler = np.cumsum(is_last[final], axis=1) - is_last[final] >= found[final, None]
    is_last[final] &= ~filler
    counted[final] *= ~filler

    quotients = np.diff(np.cumsum(counted, dtype=np.int32)[is_last.ravel()], prepend=np.int32(0))
    chunk_width = np.repeat(remainder_bits, chunks)
    width = np.repeat(remainder_bits.astype(np.uint8), wanted)
    at = np.repeat(np.array(lane.remainders_at) - (np.cumsum(found) - found) * chunk_width, found)
    at += np.arange(len(at)) * width
    remainders = windows.astype(np.uint16).take(at >> 3, mode="clip") >> (at.astype(np.uint8) & 7)
    return np.asarray(quotients << width | remainders & (np.uint16(1) << width) - 1)


def _look_up(indices: Array, parser: _Parser, counts: Array) -> Array:
    if indices.max() > 511:
        raise _damaged("an index needs more than 9 bits")
    codes = np.array([palette.offset - len(palette.entries) for palette in parser.palettes])[:, None] + np.arange(512)
    for row, palette in zip(codes, parser.palettes, strict=True):
        row[: len(palette.entries)] = palette.entries
    lut = np.where(codes & 1, -(codes >> 1), codes >> 1).astype(np.int16)
    values = lut.take(np.repeat([512 * piece.palette for piece in parser.slices], counts) + indices)
    if np.abs(values).max() > 255:
        raise _damaged("a weight lies outside -255..255")
    return np.asarray(values)


def _insert_zeros(values: Array, runs: Array, slices: list[_Slice], counts: Array, most_values: int) -> Array:
    _, has_runs, has_leading_run = np.array([piece[:3] for piece in slices]).T.astype(bool)
    run_counts = has_runs * counts + has_leading_run
    leading = (np.cumsum(run_counts) - run_counts)[has_leading_run]
    zeros_before = np.zeros(len(values) + 1, np.int64)
    zeros_before[1:][np.repeat(has_runs, counts)] = np.delete(runs, leading)
    zeros_before[(np.cumsum(counts) - counts)[has_leading_run]] += runs[leading]
    places = np.cumsum(zeros_before + 1) - 1
    if places[-1] > most_values:
        raise _damaged(f"it holds {places[-1]} weights where at most {most_values} belong")
    spread = np.zeros(places[-1], np.int16)
    spread[places[:-1]] = values
    return spread
