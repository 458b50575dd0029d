"""Types that Vela accepts but no reference kernel runs. They are judged against real arithmetic instead."""

import numpy as np
import pytest

import ethos_cp
from devkit.builder import BINARY, UNARY, Builder, dequantise, quantise
from devkit.simulation import find_hazards, machine_for
from devkit.targets import target_for
from ethos_cp.formats.tflite import read_image
from ethos_cp.options import Options
from tests.lower.rules.strategies import arg_max


def run_on_npu(b):
    """Real inputs, drawn at random, and the stored output."""
    inputs = [quantise(b.rng.uniform(-3.7, 4.2, x.shape), x.quantisation, x.dtype) for x in b.inputs]
    image = read_image(ethos_cp.compile(b.build(), target_for(), Options(require_npu=True)).model)
    assert not find_hazards(image)
    (output,) = machine_for(image, None).run(inputs)
    return [dequantise(values, x.quantisation) for values, x in zip(inputs, b.inputs, strict=True)], output


@pytest.mark.parametrize(
    ("kind", "dtype", "steps"),
    [
        ("ABS", "uint8", 1),
        ("ELU", "uint8", 1),
        ("EXP", "uint8", 1),
        ("SQUARED_DIFFERENCE", "uint8", 1),
        ("RELU_N1_TO_1", "int16", 1),
        ("ELU", "int16", 3),
        ("HARD_SWISH", "int16", 20),  # a table cuts the corners at -3 and 3
    ],
)
def test_functions_are_close_to_real_arithmetic(kind, dtype, steps):
    b = Builder(dtype)
    x = b.input((1, 1000))
    y = (
        b.unary(kind, x, quant=x.quantisation)
        if kind in UNARY
        else b.binary(kind, x, b.input(x.shape, quant=(0.02, 100)))
    )
    inputs, output = run_on_npu(b)
    wanted = quantise((UNARY | BINARY)[kind](*inputs), y.quantisation, dtype)
    assert np.abs(output.astype(int) - wanted).max() <= steps


def test_int16_arg_max_is_numpys():
    b = Builder("int16")
    arg_max(b, b.input((6, 7, 40)), 2)
    (values,), output = run_on_npu(b)
    assert np.array_equal(output, values.argmax(2))
