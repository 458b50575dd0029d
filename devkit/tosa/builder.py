"""Builds TOSA graphs whose scales keep most results between the limits of their types."""

import math
from dataclasses import replace

import numpy as np

from devkit.tosa.writer import write
from ethos_cp.formats.tosa.checks import RESULTS
from ethos_cp.ir.graph import Graph, Op, Tensor

SPREADS = {"int8": 50, "int16": 9000}  # the standard deviation to aim for


class TosaBuilder:
    def __init__(self, dtype="int8", seed=0):
        self.dtype, self.rng = dtype, np.random.default_rng(seed)
        self.ops, self.inputs, self.outputs = [], [], []
        self.rounding = "DOUBLE_ROUND" if self.chance(0.25) else "SINGLE_ROUND"

    def chance(self, share):
        return bool(self.rng.random() < share)

    def input(self, shape, dtype=None):
        self.inputs.append(Tensor("input", tuple(shape), dtype or self.dtype))
        return self.inputs[-1]

    def constant(self, values, dtype, name="constant"):
        data = np.array(values, dtype)
        return Tensor(name, data.shape, dtype, data=data)

    def shape(self, values):
        return self.constant(np.ravel(values), "int64", "shape")

    def random(self, shape, dtype=None):
        limits = np.iinfo(dtype or self.dtype)
        return self.constant(self.rng.integers(limits.min, limits.max, shape, endpoint=True), limits.dtype.name)

    def zero_point(self, dtype):
        is_free = dtype == "int8" and self.chance(0.8)
        return self.constant([self.rng.choice([-128, *self.rng.integers(-40, 40, 3)]) if is_free else 0], dtype)

    def op(self, kind, *operands, dtype=None, shape=(), **options):
        """`dtype` and `shape` are for operators whose operands do not decide them."""
        op = Op(kind, operands, (Tensor(kind.lower(), tuple(shape), dtype or operands[0].dtype),), options)
        dtype, shape = RESULTS[kind](op, *operands)
        result = replace(op.outputs[0], dtype=dtype, shape=tuple(map(int, shape)))
        self.ops.append(replace(op, outputs=(result,)))
        return result

    def reshape(self, x, shape):
        return self.op("RESHAPE", x, self.shape(shape), shape=shape)

    def slice(self, x, starts, sizes):
        return self.op("SLICE", x, self.shape(starts), self.shape(sizes))

    def rescale(self, x, dtype, factors, zero_points=None, **options):
        scale32 = options.setdefault("scale32", x.dtype != "int48" and self.chance(0.95))
        fractions, exponents = np.frexp(np.atleast_1d(factors))
        bits = 31 if scale32 else 15
        multipliers = self.constant(fractions * 2**bits, "int32" if scale32 else "int16")
        shifts = self.constant((bits - exponents).clip(2, 62), "int8")
        types = x.dtype.replace("48", "64"), dtype
        ends = (
            map(self.constant, np.reshape(zero_points, (2, 1)), types) if zero_points else map(self.zero_point, types)
        )
        defaults = {"rounding_mode": self.rounding if scale32 else "SINGLE_ROUND", "per_channel": np.ndim(factors) > 0}
        unsigned = {"input_unsigned": False, "output_unsigned": False}
        return self.op("RESCALE", x, multipliers, shifts, *ends, dtype=dtype, **defaults | unsigned | options)

    def widened(self, x, factor=1):
        return self.rescale(x, "int32", factor, scale32=True)

    def narrowed(self, x, spread, per_channel=False, dtype=None):
        """`spread` is about the standard deviation of `x`. Sometimes `x` is also an output, so it cannot be fused."""
        if x.dtype == "int32" and self.chance(0.08):
            self.outputs.append(x)
        dtype = dtype or self.dtype
        factors = SPREADS[dtype] / spread * 2 ** self.rng.uniform(-1, 1, x.shape[-1] if per_channel else None)
        return self.rescale(x, dtype, 2.0 ** round(math.log2(factors)) if self._is_round(factors) else factors)

    def _is_round(self, factors):
        """Powers of two put many results on a half, where roundings differ."""
        return np.ndim(factors) == 0 and self.chance(0.2)

    def graph(self, *outputs):
        return Graph(tuple(self.ops), tuple(self.inputs), (*outputs, *self.outputs))

    def build(self, *outputs):
        return write(self.graph(*outputs))
