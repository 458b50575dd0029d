"""The table behind tanh and sigmoid. Some NPUs have it built in, and others are given it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def sample_for_interpolation(at_ends: NDArray[Any], at_middles: NDArray[Any]) -> NDArray[Any]:
    """Moves the start of each piece by half of the error that interpolation makes in its middle."""
    return np.asarray(at_ends[:-1] + (at_middles - (at_ends[:-1] + at_ends[1:]) / 2) / 2)


def _table() -> NDArray[Any]:
    """TFLite's table of sigmoid(i / 24), with 16 fraction bits. Its last entry is the largest that fits."""
    curve = 65536 / (1 + np.exp(-np.arange(511) / 48))
    return np.append(np.round(sample_for_interpolation(curve[::2], curve[1::2])), 65535).astype(np.int64)


SIGMOID_TABLE = _table()
