"""Scales in a simple ratio put results on halves, where the width of the float that holds the ratio decides."""

from itertools import product

import numpy as np
import pytest

from devkit.builder import Builder
from tests.lower.rules.strategies import TYPES
from tests.support import compile_and_verify


def stored(b, value, scale, dtype):
    zero_point = 128 * (dtype == "uint8")
    return b.constant([value + zero_point], dtype, (scale, zero_point))


OPERATORS = {
    "RELU": lambda b, x, quant: b.unary("RELU", x, quant=quant),
    "QUANTIZE": lambda b, x, quant: b.unary("QUANTIZE", x, quant=quant),
    "LEAKY_RELU": lambda b, x, quant: b.leaky_relu(x, 0.6, quant),
    "negative LEAKY_RELU": lambda b, x, quant: b.leaky_relu(x, -0.2, quant),
    "PRELU": lambda b, x, quant: b.binary("PRELU", x, stored(b, 3, 0.2, b.dtype.replace("16", "8")), quant),
    "MUL": lambda b, x, quant: b.mul(x, stored(b, 3, 0.2, b.dtype), quant=quant),
    "SUB": lambda b, x, quant: b.sub(x, stored(b, 3, quant[0], b.dtype), quant=quant),
}


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("name", OPERATORS)
def test_near_ties_round_as_in_the_reference(name, dtype):
    b, zero_point = Builder(dtype), 128 * (dtype == "uint8")
    outputs = [
        OPERATORS[name](b, b.input((2, 128), quant=(scale * ratio, zero_point)), (scale, zero_point))
        for ratio, scale in product((0.625, 1.125, 1.25, 2.5), (1 / 255, 1 / 300, 0.0031))
    ]
    values = (np.arange(-128, 128) + zero_point).astype(dtype).reshape(2, 128)
    compile_and_verify(b.build(*outputs), inputs=[values] * len(outputs))
