"""Writes chosen slices as an MLW stream, all at once in arrays.

A slice is a header and a series of steps. A step holds the unary codes of one chunk of indices and one chunk of
zero runs, then the remainders of the step before. Either chunk may be absent, so that neither gets far ahead.
"""

from dataclasses import dataclass

import numpy as np

from ethos_cp.hw.npu import ALIGNMENT_BYTES
from ethos_cp.ir.graph import Array
from ethos_cp.npu.mlw.codings import CODES, HEADER_BITS, ONLY_ZEROS
from ethos_cp.npu.mlw.search import Slice

_NO_RUNS, _FIXED_WIDTH, _END_MARKER_BITS = 6, 7, 3
_MAX_LEAD = 8  # indices wait while they are this far ahead of runs
_HEADER, _FIRST_BITS, _RUN_BITS, _SECOND_BITS, _INDEX_REMAINDERS, _RUN_REMAINDERS = _FIELDS = range(6)


def _squeezed() -> Array:
    """Entry [mask, bits] is the six `bits` with the places outside `mask` closed up."""
    mask, bits, place = np.ogrid[:64, :64, :6]
    return np.asarray((((mask & bits) >> place & 1) << np.bitwise_count(mask & (1 << place) - 1)).sum(axis=2))


_SQUEEZED = _squeezed()


@dataclass(frozen=True)
class _Chunks:
    """The indices, or the zero runs, of all slices. Each chunk has a fixed number of slots for unary codes."""

    per_slice: Array
    first_slots: Array  # this and the next three are by chunk
    slots: Array
    symbols: Array  # how many end in it
    remainder_bits: Array
    last_slots: Array  # by symbol
    slices_used: Array  # the slots that each slice fills; the rest of its last chunk is zero

    def unary(self, closing_bits: Array | int) -> Array:
        """One bit a slot, by chunk: set while a symbol goes on, and as given in each symbol's last slot."""
        totals = np.add.reduceat(self.slots, _starts(self.per_slice))
        lengths = np.stack((self.slices_used, totals - self.slices_used), axis=1).ravel()
        bits = np.repeat(np.arange(len(lengths)) % 2 == 0, lengths)
        bits[self.last_slots] = closing_bits
        packed = np.packbits(bits, bitorder="little").tobytes()
        windows = np.ndarray((len(packed),), "<u4", packed + bytes(3), strides=(1,))
        return np.asarray(windows[self.first_slots >> 3] >> (self.first_slots & 7) & (1 << self.slots) - 1)


def _starts(counts: Array) -> Array:
    return np.asarray(counts.cumsum() - counts)


def _chunked(lengths: Array, counts: Array, slots: Array, remainder_bits: Array) -> _Chunks:
    """Lays out symbols that take `lengths` slots. The other arguments are by slice."""
    ends = lengths.cumsum(dtype=np.int64)
    slice_ends = ends[counts.cumsum() - 1]
    used = slice_ends.copy()
    used[1:] -= slice_ends[:-1]
    per_slice = -(-used // slots)
    ends += (_starts(per_slice * slots - used) - 1).repeat(counts)
    chunk_slots = slots.repeat(per_slice)
    first_slots = _starts(chunk_slots)
    symbols = ends.searchsorted(first_slots + chunk_slots)
    symbols[1:] -= symbols[:-1].copy()
    return _Chunks(per_slice, first_slots, chunk_slots, symbols, remainder_bits.repeat(per_slice), ends, used)


@dataclass(frozen=True)
class _Lane:
    """What the indices, or the zero runs, put into the stream."""

    chunks: _Chunks
    unary: dict[int, tuple[Array, Array]]  # by field: each chunk's value, and its width
    remainder_field: int
    remainders: Array  # by symbol


def write_stream(codes: Array, slices: list[Slice]) -> bytes:
    starts = np.array([piece.start for piece in slices] + [len(codes)])
    with_runs = np.array([piece.coding.palette.zero_runs for piece in slices])
    counts, lanes = starts[1:] - starts[:-1], []
    if with_runs.any():
        indexed = (codes != 0) | ~with_runs.repeat(counts)
        indexed[[piece.start for piece in slices if piece.coding.palette is ONLY_ZEROS]] = True
        places = indexed.nonzero()[0]
        codes, counts = codes[places], np.diff(places.searchsorted(starts))
        lanes.append(_run_lane(places, starts, counts, slices, with_runs))
    lanes.insert(0, _index_lane(codes, counts, slices))
    headers = [_header(piece, count) for piece, count in zip(slices, counts.tolist(), strict=True)]
    return _assembled(headers, lanes, with_runs)


def _index_lane(codes: Array, counts: Array, slices: list[Slice]) -> _Lane:
    rows = {palette: row for row, palette in enumerate(dict.fromkeys(piece.coding.palette for piece in slices))}
    row, width, fixed, truncated = np.array(
        [
            (rows[palette], palette.fixed_bits if divisor is None else divisor, divisor is None, cut)
            for _, (palette, (divisor, cut), _), _ in slices
        ],
        np.int16,
    ).T
    indices = np.concatenate([palette.indices for palette in rows]).take((row * CODES).repeat(counts) + codes)
    widths, single_slot = width.repeat(counts), truncated.repeat(counts)
    quotients = indices >> widths
    # A slot counts up to two. Unless the code is truncated, two means that the quotient goes on in the next slot.
    further_slots = (quotients >> 1) * (1 - single_slot)
    closing = quotients - 2 * further_slots
    chunks = _chunked(further_slots + 1, counts, np.where(width > 5, 8, 12), width)
    first, second = chunks.unary(closing > 0), chunks.unary(closing > 1)
    low_count = np.bitwise_count(first & 63)
    second = _SQUEEZED[first & 63, second & 63] | _SQUEEZED[first >> 6, second >> 6] << low_count
    unary = {
        _FIRST_BITS: (first, (12 * (1 - fixed)).repeat(chunks.per_slice)),
        _SECOND_BITS: (second, np.bitwise_count(first)),
    }
    return _Lane(chunks, unary, _INDEX_REMAINDERS, indices - (quotients << widths))


def _run_lane(places: Array, starts: Array, counts: Array, slices: list[Slice], with_runs: Array) -> _Lane:
    """A run follows each index, and one more opens a slice that has a palette."""
    divisors, leading = np.array([(piece.coding.run_divisor, piece.new_palette) for piece in slices])[with_runs].T
    firsts = _starts(counts)
    run_ends = np.append(places[1:], 0)
    run_ends[firsts + counts - 1] = starts[1:]
    runs = (run_ends - places - 1)[with_runs.repeat(counts)]
    opening = (places[firsts] - starts[:-1])[with_runs]
    counts = counts[with_runs]
    runs = np.insert(runs, _starts(counts)[leading == 1], opening[leading == 1])
    widths = divisors.repeat(counts + leading)
    chunks = _chunked((runs >> widths) + 1, counts + leading, np.where(divisors == 3, 8, 12), divisors)
    return _Lane(chunks, {_RUN_BITS: (chunks.unary(0), chunks.slots)}, _RUN_REMAINDERS, runs & (1 << widths) - 1)


def _header(piece: Slice, count: int) -> tuple[int, int]:
    """Its bits, and how many they are."""
    palette, (divisor, truncated), run_divisor = piece.coding
    bits = run_divisor if palette.zero_runs else _NO_RUNS
    bits |= count - 1 << 3 | (_FIXED_WIDTH if divisor is None else divisor) << 18 | truncated << 21
    if not piece.new_palette:
        return bits, HEADER_BITS
    described = palette.offset | max(len(palette.entries) - 1, 0) << 5 | palette.entry_bits - 2 << 10
    for number, entry in enumerate(palette.entries):
        described |= entry << 13 + number * palette.entry_bits
    return bits | 1 << 22 | described << HEADER_BITS, HEADER_BITS + palette.size_bits


def _schedule(lanes: list[_Lane], with_runs: Array) -> tuple[list[int], list[list[int]]]:
    """The first step of each slice and the count of all steps; then, by lane, the step of each chunk."""
    first_steps, index_steps, run_steps = [0], list[int](), list[int]()
    indices, runs = lanes[0].chunks, lanes[-1].chunks
    run_chunks = iter(runs.per_slice.tolist())
    for chunks, has_runs in zip(indices.per_slice.tolist(), with_runs.tolist(), strict=True):
        step = first_steps[-1]
        if has_runs:
            index_symbols = indices.symbols[len(index_steps) :][:chunks].tolist()[::-1]
            run_symbols = runs.symbols[len(run_steps) :][: next(run_chunks)].tolist()[::-1]
            lead = 0
            while index_symbols or run_symbols:
                runs_go = lead >= 0 and run_symbols
                if lead < _MAX_LEAD and index_symbols:
                    index_steps.append(step)
                    lead += index_symbols.pop()
                if runs_go:
                    run_steps.append(step)
                    lead -= run_symbols.pop()
                step += 1
        else:
            index_steps += range(step, step + chunks)
            step += chunks
        first_steps.append(step + 1)  # one more step holds the last remainders
    return first_steps, [index_steps, run_steps][: len(lanes)]


def _assembled(headers: list[tuple[int, int]], lanes: list[_Lane], with_runs: Array) -> bytes:
    first_steps, chunk_steps = _schedule(lanes, with_runs)
    lane_steps = [np.array(steps) for steps in chunk_steps]
    widths = np.zeros((first_steps.pop(), len(_FIELDS)), np.int64)
    widths[first_steps, _HEADER] = [width for _, width in headers]
    for lane, steps in zip(lanes, lane_steps, strict=True):
        for field, (_, width) in lane.unary.items():
            widths[steps, field] = width
        widths[steps + 1, lane.remainder_field] = lane.chunks.symbols * lane.chunks.remainder_bits
    places = _starts(widths.ravel()).reshape(widths.shape)
    size_bits = int(places[-1, -1] + widths[-1, -1])

    words = np.zeros(size_bits // 32 + 1, np.int64)  # 32 bits each, and what spills over into the next
    for lane, steps in zip(lanes, lane_steps, strict=True):
        for field, (values, _) in lane.unary.items():
            _deposit(words, values, places[steps, field])
        symbols, width = lane.chunks.symbols, lane.chunks.remainder_bits
        at = (places[steps + 1, lane.remainder_field] - _starts(symbols) * width).repeat(symbols)
        at += np.arange(len(at)) * width.repeat(symbols)
        _deposit(words, lane.remainders, at)
    pieces = [
        (bits >> skip & 0xFFFFFF, at + skip)
        for (bits, width), at in zip(headers, places[first_steps, _HEADER].tolist(), strict=True)
        for skip in range(0, width, 24)
    ]
    _deposit(words, *np.array(pieces).T)
    words[1:] |= words[:-1] >> 32
    words[-1] |= -1 << size_bits % 32  # the end marker and the padding are all ones
    size_bytes = -(-(size_bits + _END_MARKER_BITS) // (8 * ALIGNMENT_BYTES)) * ALIGNMENT_BYTES
    return words.astype("<u4").tobytes().ljust(size_bytes, b"\xff")


def _deposit(words: Array, values: Array, places: Array) -> None:
    np.add.at(words, places >> 5, values << (places & 31))
