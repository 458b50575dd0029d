"""Inputs that the tests of arithmetic operators share."""

import numpy as np
from hypothesis import strategies as st

from devkit.builder import Builder
from devkit.targets import NPUS

UNSTRIPED = {"arena_cache_size": 1 << 24}  # cutting long tensors into rows is slow, and tested with the planner
TYPES = ("int8", "uint8", "int16")

npus = st.sampled_from(NPUS)
shapes = st.lists(st.sampled_from([1, 2, 3, 5, 8, 17]), max_size=5).filter(lambda shape: np.prod(shape) < 5000)


def builders(types=TYPES):
    return st.builds(Builder, st.sampled_from(types), st.integers(0, 10_000))


def any_quant(b, least=0.5, most=40):
    """A random scale and zero point, for a range of real values between these two widths."""
    limits = np.iinfo(b.dtype)
    width = np.exp(b.rng.uniform(np.log(least), np.log(most)))
    zero_point = 0 if b.dtype == "int16" else int(b.rng.integers(limits.min, limits.max + 1))
    return width / 2**limits.bits, zero_point


def any_input(b, shape, **widths):
    return b.input(shape, quant=any_quant(b, **widths))


def any_output_quant(b, x):
    """Calibrated, the input's own, or unrelated and so perhaps saturated."""
    return [None, x.quantisation, any_quant(b)][b.rng.integers(3)]


def every_value(dtype, least=None):
    """As a square, with values under `least` raised to it."""
    limits = np.iinfo(dtype)
    values = np.arange(limits.min, limits.max + 1).clip(least).astype(dtype)
    return values.reshape(1, 1 << limits.bits // 2, -1)


def arg_max(b, x, axis, dtype="int32"):
    shape = [extent for index, extent in enumerate(x.shape) if index != axis % len(x.shape)]
    return b.op("ARG_MAX", [x, b.constant(axis)], shape, dtype, output_type=dtype.upper())


def kernels_of(compilation):
    return list(compilation.program.kernels)
