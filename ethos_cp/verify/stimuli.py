"""Inputs to verify with: seeded ones of several kinds, or the user's."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator

from ethos_cp.errors import InputError
from ethos_cp.formats.format import Arrays
from ethos_cp.ir.graph import Array, Graph, Tensor

_Dimensions = tuple[int, ...]

_ARITHMETIC = {"ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM", "QUANTIZE", "ABS", "NEG", "CAST"}
_ARITHMETIC |= {"CLZ", "CONCAT", "IDENTITY", "NEGATE", "REDUCE_SUM", "REVERSE"}  # TOSA's


def _noise(random: Generator, shape: _Dimensions, zero: float) -> Array:
    return random.random(shape)


def _smooth(random: Generator, shape: _Dimensions, zero: float) -> Array:
    """Slow waves with a little noise. Pooling averages white noise away, but not this."""
    values = random.normal(0, 0.05, shape)
    for axis in np.ogrid[tuple(map(slice, shape))]:
        values = values + 0.2 * np.sin(random.uniform(0, 12) * axis / max(axis.size, 1) + random.uniform(0, 7))
    return np.asarray(values + 0.5)


def _quiet(random: Generator, shape: _Dimensions, zero: float) -> Array:
    return random.normal(zero, 0.08, shape)


def _extremes(random: Generator, shape: _Dimensions, zero: float) -> Array:
    return random.integers(0, 2, shape).astype(float)


def _spikes(random: Generator, shape: _Dimensions, zero: float) -> Array:
    return np.where(random.random(shape) < 0.2, random.random(shape), random.random())


# Each gives shares of a tensor's range, in which `zero` stands for the real number 0.
_KINDS: dict[str, Callable[[Generator, _Dimensions, float], Array]] = {
    "uniform noise": _noise,
    "smooth waves": _smooth,
    "small values": _quiet,
    "extreme values": _extremes,
    "spikes": _spikes,
}


def seeded(graph: Graph, runs: int, seed: int) -> tuple[tuple[Arrays, ...], tuple[str, ...]]:
    """The inputs of each run, and the name of its kind."""
    if runs < 1 or seed < 0:
        raise InputError(f"verifying needs at least one run and a seed of 0 or more, not {runs} and {seed}")
    random = np.random.default_rng(seed)
    kinds = tuple(list(_KINDS)[number % len(_KINDS)] for number in range(runs))
    return tuple(tuple(_draw(graph, tensor, kind, random) for tensor in graph.inputs) for kind in kinds), kinds


def _draw(graph: Graph, tensor: Tensor, kind: str, random: Generator) -> Array:
    low, high, zero = range_of(graph, tensor)
    shares = np.clip(_KINDS[kind](random, tensor.shape, (zero - low) / (high - low or 1)), 0, 1)
    if np.dtype(tensor.dtype).kind == "f":
        return np.asarray(low + shares * (high - low), tensor.dtype)
    return np.asarray(np.minimum(np.floor(low + shares * (high - low + 1)), high), tensor.dtype)


def range_of(graph: Graph, tensor: Tensor) -> tuple[float, float, float]:
    """The lowest and highest values that suit a tensor, and the one that stands for 0."""
    if tensor.size_bytes is None:
        raise InputError(f"input '{tensor.name}' is {tensor.dtype}: only models with numeric inputs can be verified")
    dtype, users = np.dtype(tensor.dtype), graph.consumers(tensor)
    if dtype.kind == "f":
        for result in (op.outputs[0] for op in users if op.kind == "QUANTIZE" and op.outputs):
            if (quantisation := result.quantisation) and result.dtype in ("int8", "uint8", "int16"):
                limits, zero = np.iinfo(result.dtype), quantisation.zero_point
                return (limits.min - zero) * quantisation.scale, (limits.max - zero) * quantisation.scale, 0
        return -4, 4, 0
    if dtype.kind in "iu" and dtype.itemsize <= 2:
        limits = np.iinfo(dtype)
        # The reference kernel of RSQRT refuses what stands for a negative number.
        zero = tensor.quantisation.zero_point if tensor.quantisation else 0
        return zero if any(op.kind == "RSQRT" for op in users) else limits.min, limits.max, zero
    if dtype.kind == "i" and (tensor.quantisation or all(op.kind in _ARITHMETIC for op in users)):
        return -32768, 32767, 0
    return 0, 1, 0  # flags, indices and counts


def given(graph: Graph, arrays: Sequence[Array]) -> tuple[Arrays, ...]:
    """Each array is one input: a single run, or several along an extra first axis."""
    if len(arrays) != len(graph.inputs):
        raise InputError(f"the model has {len(graph.inputs)} inputs, but {len(arrays)} were given: give one for each")
    series = [_as_runs(tensor, np.asarray(array)) for tensor, array in zip(graph.inputs, arrays, strict=True)]
    if len({len(runs) for runs in series}) > 1:
        raise InputError(f"the inputs hold {[len(runs) for runs in series]} runs: give the same number of each")
    return tuple(zip(*series, strict=True)) or ((),)


def _as_runs(tensor: Tensor, array: Array) -> list[Array]:
    stacked = array.shape[1:] == tensor.shape or (tensor.shape[:1] == (1,) and array.shape[1:] == tensor.shape[1:])
    if array.dtype.name != tensor.dtype or not (array.shape == tensor.shape or (stacked and array.size)):
        raise InputError(
            f"input '{tensor.name}' is {tensor.dtype}{list(tensor.shape)}, not {array.dtype}{list(array.shape)}: "
            "give that type and shape, with an extra first axis for several runs"
        )
    return [np.array(run, tensor.dtype, order="C") for run in array.reshape(-1, *tensor.shape)]
