"""Predicts the size of weight streams from histograms, so that the planner need not encode what it will not use."""

from typing import NamedTuple

import numpy as np

from ethos_cp.hw.npu import ALIGNMENT_BYTES
from ethos_cp.integers import round_up
from ethos_cp.ir.graph import Array
from ethos_cp.npu.mlw.codings import CODES, COST_ROWS, MAX_PALETTE, UNCODABLE, codes_of, palettes_for
from ethos_cp.npu.mlw.search import MAX_SLICE, SWITCH_BITS

_BAND = 16  # output channels that share a histogram; depth slices start at multiples of it
_NEVER = 1e12  # bits
_SPARE_RUN = 8  # values that an output gives before the next one's turn
_ZERO_SLICE_BITS = 2 * SWITCH_BITS + 24  # leaving a coding for a slice of zeros, and coming back
_TYPICAL_SHARE = 0.985  # of the predicted bits: the encoder also adapts within a band
_MARGIN = 1.004
_FEW_VALUES_MARGIN = 1.06  # when they about fill a palette, its choice for a slice can cost a bit on each


class StreamShape(NamedTuple):
    """What an order makes of one layer's weights."""

    streams: int
    group: int  # the outputs of one stream that are taken together
    values: int  # for each output, padding included
    stretches: tuple[tuple[int, int], ...]  # of unbroken padding in one group: how many, and how long each is
    passes: int  # through the outputs of one block
    block_depth: int
    output_multiple: int = 1  # if all streams are padded to whole micro-blocks

    @property
    def has_spare_outputs(self) -> bool:
        """Whether such padding is costed apart from the groups."""
        return self.output_multiple > 1


class _Sums(NamedTuple):
    """Running totals of bits over the bands."""

    by_coding: Array  # (band, coding): one coding throughout
    opened: Array  # the same, with the header and palette that open the streams
    adapted: list[float]  # the best coding for each band


class SizeEstimator:
    """For one layer's weights (output, y, x, input). Sizes cover the streams of all decoders, with their padding."""

    def __init__(self, values: Array, conservative: bool = False) -> None:
        self._shape = values.shape
        codes = codes_of(np.arange(-255, 256))
        counts = np.zeros((-(-len(values) // _BAND), CODES))
        for band, row in enumerate(counts):
            row[codes] = np.bincount(values[band * _BAND :][:_BAND].ravel() + 255, minlength=len(codes))
        total = counts.sum(axis=0).astype(np.int64)
        total[0] += 1  # padding may bring zeros that the weights lack
        palettes = palettes_for(total, conservative)
        table = np.concatenate([palette.costs for palette in palettes], axis=1)
        # Of eight zeros in a run, four are at odd places, two at other even ones, and one each at 4 and 8.
        self._zero_bits = np.array([4, 2, 1, 1]) / 8 @ table[[0, *range(CODES, COST_ROWS)]]
        present = np.flatnonzero(total)[1:]
        self._margin = _MARGIN if len(present) > MAX_PALETTE else _FEW_VALUES_MARGIN
        bits = np.where(table[present] >= UNCODABLE, _NEVER, table[present])
        self._band_bits = counts[:, present] @ bits + counts[:, :1] * self._zero_bits
        self._palette_bits = np.concatenate([[palette.size_bits] * palette.costs.shape[1] for palette in palettes])
        self._sums: dict[StreamShape, _Sums] = {}

    def size_bytes(self, shape: StreamShape, first: int, last: int) -> int:
        """The likely size for output channels `first` to `last - 1`."""
        bits = self._bits(shape, first, last) * _TYPICAL_SHARE
        return max(round(bits / 8 / ALIGNMENT_BYTES + min(shape.streams, last - first) / 2), 1) * ALIGNMENT_BYTES

    def bound_bytes(self, shape: StreamShape, first: int, last: int) -> int:
        """A size that the real one very rarely exceeds."""
        bits = self._bits(shape, first, last) * self._margin + SWITCH_BITS
        return round_up(int(bits / 8) + 1, ALIGNMENT_BYTES) + (shape.streams - 1) * ALIGNMENT_BYTES

    def _bits(self, shape: StreamShape, first: int, last: int) -> float:
        sums = self._sums.get(shape)
        if sums is None:
            sums = self._sums[shape] = self._running_totals(shape)
        low, high = first // _BAND, -(-last // _BAND)
        single = sums.opened[high] - sums.by_coding[low]
        # A part of a band has its share of the band's bits.
        group = 1 if shape.has_spare_outputs else shape.group * shape.streams
        outputs = round_up(last - first, group)
        share = outputs / round_up(min(high * _BAND, self._shape[0]) - low * _BAND, group)
        bits = share * min(float(single[single.argmin()]), sums.adapted[high] - sums.adapted[low])
        if spare := -outputs % shape.output_multiple:
            # Outputs that only fill the last micro-block put runs of zeros among its weights, and no others.
            mixed = share * single * (outputs % shape.output_multiple) / outputs
            bits += (mixed + self._spare_bits(shape, spare)).min() - mixed.min()
        return bits

    def _spare_bits(self, shape: StreamShape, spare: int) -> Array:
        """By coding."""
        runs, length = shape.streams * shape.values / _SPARE_RUN, spare * _SPARE_RUN / shape.streams
        return runs * self._run_bits(length)

    def _run_bits(self, length: float) -> Array:
        """By coding, for a run of zeros: in that coding, or in a slice of its own."""
        bits: Array = np.minimum(length * self._zero_bits, _ZERO_SLICE_BITS + self._palette_bits + length / 8)
        return bits

    def _running_totals(self, shape: StreamShape) -> _Sums:
        outputs, height, width, inputs = self._shape
        group, streams = shape.group, shape.streams
        channels = np.minimum(_BAND, outputs - _BAND * np.arange(len(self._band_bits)))
        groups = sum(-(-((channels - core + streams - 1) // streams) // group) for core in range(streams))
        groups = channels / group if shape.has_spare_outputs else groups  # `_bits` adds the spare outputs
        values = groups * group * shape.values
        bits = self._band_bits + np.outer(values - channels * height * width * inputs, self._zero_bits)
        for count, length in shape.stretches:
            bits -= np.outer(groups * count, length * self._zero_bits - self._run_bits(length))
        bits += np.reshape(values, (-1, 1)) / MAX_SLICE * SWITCH_BITS
        # The bands of a deep block take turns in the stream, and each turn may need a header.
        turns = shape.streams * (shape.passes if shape.block_depth > _BAND else 1)
        adapted = (bits + turns * (SWITCH_BITS + self._palette_bits)).min(axis=1)
        by_coding = np.zeros((len(bits) + 1, bits.shape[1]))
        np.minimum(bits, _NEVER).cumsum(axis=0, out=by_coding[1:])
        opened = by_coding + shape.streams * (SWITCH_BITS + self._palette_bits)
        return _Sums(by_coding, opened, [0.0, *adapted.cumsum().tolist()])
