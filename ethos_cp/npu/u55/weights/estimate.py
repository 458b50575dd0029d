"""Predicts the size of weight streams from histograms, so that the planner need not encode what it will not use."""

from typing import NamedTuple

import numpy as np

from ethos_cp.hw.npu import ALIGNMENT_BYTES
from ethos_cp.hw.u55.npus import U55Npu
from ethos_cp.hw.u55.rates import Traversal
from ethos_cp.integers import round_up
from ethos_cp.ir.graph import Array
from ethos_cp.npu.u55.weights.codings import CODES, COST_ROWS, MAX_PALETTE, UNCODABLE, codes_of, palettes_for
from ethos_cp.npu.u55.weights.ordering import INPUT_GROUP, Ordering
from ethos_cp.npu.u55.weights.search import MAX_SLICE, SWITCH_BITS

_BAND = 16  # output channels that share a histogram; depth slices start at multiples of it
_NEVER = 1e12  # bits
_ZERO_SLICE_BITS = 2 * SWITCH_BITS + 24  # leaving a coding for a slice of zeros, and coming back
_TYPICAL_SHARE = 0.985  # of the predicted bits: the encoder also adapts within a band
_MARGIN = 1.004
_FEW_VALUES_MARGIN = 1.06  # when they about fill a palette, its choice for a slice can cost a bit on each


class _Sums(NamedTuple):
    """Running totals of bits over the bands."""

    by_coding: Array  # (band, coding): one coding throughout
    opened: Array  # the same, with the header and palette that open the streams
    adapted: list[float]  # the best coding for each band


class SizeEstimator:
    """For one layer's weights (output, y, x, input). Sizes cover the streams of all cores, with their padding."""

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
        self._sums: dict[tuple[Ordering, str], _Sums] = {}

    def size_bytes(self, ordering: Ordering, npu: U55Npu, first: int, last: int) -> int:
        """The likely size for output channels `first` to `last - 1`."""
        bits = self._bits(ordering, npu, first, last) * _TYPICAL_SHARE
        return max(round(bits / 8 / ALIGNMENT_BYTES + min(npu.cores, last - first) / 2), 1) * ALIGNMENT_BYTES

    def bound_bytes(self, ordering: Ordering, npu: U55Npu, first: int, last: int) -> int:
        """A size that the real one very rarely exceeds."""
        bits = self._bits(ordering, npu, first, last) * self._margin + SWITCH_BITS
        return round_up(int(bits / 8) + 1, ALIGNMENT_BYTES) + (npu.cores - 1) * ALIGNMENT_BYTES

    def _bits(self, ordering: Ordering, npu: U55Npu, first: int, last: int) -> float:
        sums = self._sums.get((ordering, npu.name))
        if sums is None:
            sums = self._sums[ordering, npu.name] = self._running_totals(ordering, npu)
        low, high = first // _BAND, -(-last // _BAND)
        single = sums.opened[high] - sums.by_coding[low]
        bits = min(float(single[single.argmin()]), sums.adapted[high] - sums.adapted[low])
        # A part of a band has its share of the band's bits.
        group = npu.micro_block.depth * npu.cores
        covered = min(high * _BAND, self._shape[0]) - low * _BAND
        return bits * round_up(last - first, group) / round_up(covered, group)

    def _running_totals(self, ordering: Ordering, npu: U55Npu) -> _Sums:
        outputs, height, width, inputs = self._shape
        group = npu.micro_block.depth
        channels = np.minimum(_BAND, outputs - _BAND * np.arange(len(self._band_bits)))
        groups = sum(-(-((channels - core + npu.cores - 1) // npu.cores) // group) for core in range(npu.cores))
        taps = ordering.sub_kernel_taps(height, width)
        values = groups * group * ordering.padded_inputs(inputs) * sum(map(ordering.padded_taps, taps))
        bits = self._band_bits + np.outer(values - channels * height * width * inputs, self._zero_bits)
        for count, length in _empty_stretches(ordering, taps, inputs, group):
            saved = length * self._zero_bits - (_ZERO_SLICE_BITS + self._palette_bits + length / 8)
            bits -= np.outer(groups * count, np.maximum(saved, 0))
        bits += np.reshape(values, (-1, 1)) / MAX_SLICE * SWITCH_BITS
        # The bands of a deep block take turns in the stream, and each turn may need a header.
        turns = npu.cores * (ordering.passes(height, width, inputs) if ordering.block_depth > _BAND else 1)
        adapted = (bits + turns * (SWITCH_BITS + self._palette_bits)).min(axis=1)
        by_coding = np.zeros((len(bits) + 1, bits.shape[1]))
        np.minimum(bits, _NEVER).cumsum(axis=0, out=by_coding[1:])
        opened = by_coding + npu.cores * (SWITCH_BITS + self._palette_bits)
        return _Sums(by_coding, opened, [0.0, *adapted.cumsum().tolist()])


def _empty_stretches(ordering: Ordering, taps: list[int], inputs: int, group: int) -> list[tuple[int, int]]:
    """The unbroken stretches of padding in one group of outputs: how many there are, and how long each is."""
    cell = group * INPUT_GROUP
    input_groups = -(-inputs // INPUT_GROUP)
    if ordering.traversal is Traversal.DEPTH_FIRST:
        return [(sum(taps), (ordering.padded_inputs(inputs) // INPUT_GROUP - input_groups) * cell)]
    if ordering.traversal is Traversal.PART_KERNEL_FIRST:
        return [(input_groups, (ordering.padded_taps(count) - count) * cell) for count in taps]
    return []
