"""Each linear and data-movement operator gives the reference's bits, over shapes, types and quantisation."""

from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from devkit.builder import Builder
from devkit.cases import CASES, build, transposed
from devkit.lowering import lowered
from devkit.targets import NPUS
from tests.lower.interpreter import lower_and_check, run
from tests.support import compile_and_verify

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)


@each_case
@given(seed=st.integers(0, 1 << 20))
def test_kernels_compute_what_the_reference_does(case, seed):
    lower_and_check(build(case, seed))


@each_case
def test_compiled_files_verify(case):
    for seed in range(3):
        npu = NPUS[(CASES.index(case) + 2 * seed) % len(NPUS)]
        compile_and_verify(build(case, seed), npu, optimise=("Size", "Performance")[seed % 2])


@pytest.mark.parametrize(("dtype", "optimise"), [("int8", "Size"), ("int8", "Performance"), ("int16", "Size")])
def test_a_convolution_of_nchw_data(dtype, optimise):
    b = Builder(dtype)
    x = b.transpose(b.input((1, 3, 24, 32)), (0, 2, 3, 1))
    compilation = compile_and_verify(b.build(b.transpose(b.conv(x, 5, 3), (0, 3, 1, 2))), optimise=optimise)
    assert len(list(compilation.program.kernels)) <= 8


@pytest.mark.parametrize("order", list(permutations(range(4))), ids=str)
def test_every_permutation_between_two_convolutions(order):
    b = Builder()
    compile_and_verify(b.build(b.conv(b.transpose(b.conv(b.input((2, 5, 7, 3)), 9, 3), order), 4, 2)))


@pytest.mark.parametrize(("fill", "is_folded"), [(40, False), (-127, False), (-128, True)])
def test_padv2_before_a_max_pool(fill, is_folded):
    b = Builder()
    x = b.input((1, 6, 6, 5))
    margins, value = b.constant([(0, 0), (1, 1), (2, 1), (0, 0)]), b.constant([fill], "int8", x.quantisation)
    compilation = compile_and_verify(b.build(b.max_pool(b.op("PADV2", [x, margins, value], (1, 8, 9, 5)), 3, 1)))
    assert (len(list(compilation.program.kernels)) == 1) == is_folded


@pytest.mark.parametrize("stride", [(y, x) for y in range(1, 5) for x in range(1, 5)], ids=str)
def test_a_transposed_convolution_multiplies_no_inserted_zero(stride):
    b = Builder()
    program = lower_and_check(b.build(transposed(b, b.input((1, 5, 6, 4)), 16, (4, 4), stride, "SAME")))
    products = sum(k.ofm.height * k.ofm.width * k.weights.values.size for k in program.kernels)
    assert products == 5 * 6 * 16 * 4 * 4 * 4


def test_a_uint8_fully_connected_layer_rounds_halves_away_from_zero():
    b = Builder("uint8")
    x, weights = b.input((200, 2), quant=(0.5, 128)), b.constant(b.rng.integers(125, 132, (9, 2)), "uint8", (0.5, 128))
    inputs = [x, weights, b.bias(np.zeros(9), x, weights)]
    lower_and_check(b.build(b.op("FULLY_CONNECTED", inputs, (200, 9), quant=(1, 128))))


@pytest.mark.parametrize(("dtype", "quant"), [("uint8", (0.02, 30)), ("int16", (0.001, 0))])
def test_a_concatenation_of_differently_scaled_parts(dtype, quant):
    b = Builder(dtype)
    lower_and_check(b.build(b.concatenate([b.input((1, 8, 8, 8)), b.input((1, 8, 8, 8), quant=quant)])))


def test_an_int8_concatenation_that_no_reference_runs_equals_its_steps_written_out():
    def program(fused):
        b = Builder()
        x, y = b.input((1, 4, 4, 4)), b.input((1, 4, 4, 4), quant=(0.1, 3))
        if fused:
            b.op("CONCATENATION", [x, y], (1, 4, 4, 8), axis=3, fused_activation_function="RELU")
        else:
            parts = x, b.unary("QUANTIZE", y, quant=x.quantisation)
            b.concatenate([b.unary("RELU", part, quant=x.quantisation) for part in parts])
        return lowered(b.graph())

    inputs = [np.arange(64, dtype=np.int8) * 4 + offset for offset in (0, 1)]
    np.testing.assert_array_equal(*(run(program(fused), None, inputs) for fused in (True, False)))


@pytest.mark.parametrize("kind", ["CONV_2D", "FULLY_CONNECTED"])
def test_signed_weights_with_a_zero_point(kind):
    b = Builder()
    x, weights = b.input((1, 4, 4, 4)), b.random((3, 1, 1, 4) if kind == "CONV_2D" else (3, 4), -1, 3)
    options = {"stride_h": 1, "stride_w": 1} if kind == "CONV_2D" else {"keep_num_dims": True}
    inputs = [x, weights, b.bias(np.zeros(3), x, weights)]
    lower_and_check(b.build(b.op(kind, inputs, (1, 4, 4, 3), quant=(0.1, 0), **options)))


def test_a_strided_slice_with_an_ellipsis_and_a_new_axis():
    b = Builder()
    bounds = map(b.constant, ([0, 0, 1], [0, 0, 4], [1, 1, 2]))
    x = b.op("STRIDED_SLICE", [b.input((2, 3, 5)), *bounds], (1, 2, 3, 2), new_axis_mask=1, ellipsis_mask=2)
    lower_and_check(b.build(x))


BEYOND_THE_REGISTERS = {
    "kernel 70x70": lambda b: b.conv(b.input((1, 71, 71, 1)), 2, 70, padding="VALID"),
    "kernel 100x1": lambda b: b.depthwise(b.input((1, 200, 1, 2)), (100, 1)),
    "kernel 1x5000": lambda b: b.conv(b.input((1, 1, 5010, 1)), 2, (1, 5000), padding="VALID"),
    "kernel 512x1, stride 4": lambda b: b.conv(b.input((1, 1024, 1, 1)), 8, (512, 1), (4, 1)),
    "padding 127": lambda b: b.conv(b.input((1, 1, 300, 1)), 2, (1, 255)),
    "padding 128": lambda b: b.conv(b.input((1, 1, 300, 1)), 2, (1, 257)),
    "only padding": lambda b: b.conv(b.input((1, 3, 3, 3)), 8, 2, dilation=4),
    "max pool 1x300": lambda b: b.max_pool(b.input((1, 1, 400, 1)), (1, 300), 1, "SAME"),
    "max pool 300x1": lambda b: b.max_pool(b.input((1, 310, 2, 1)), (300, 1), 1),
    "padded average 8x8": lambda b: b.average_pool(b.input((1, 12, 12, 3)), 8, 1, "SAME"),
    "padded average 9x9": lambda b: b.average_pool(b.input((1, 12, 12, 3)), 9, 2, "SAME"),
    "pool with stride 4": lambda b: b.max_pool(b.input((1, 41, 42, 3)), 4),
    "average with stride 4": lambda b: b.average_pool(b.input((1, 40, 40, 3)), 4),
    "65537 columns": lambda b: b.conv(b.input((1, 1, 65537, 1)), 1, (1, 3)),
    "65537 units": lambda b: b.fully_connected(b.input((1, 2)), 65537),
    "65537 rows transposed": lambda b: b.transpose(b.input((65537, 2)), (1, 0)),
    "rank 5": lambda b: b.transpose(b.input((2, 3, 4, 5, 6)), (4, 2, 0, 3, 1)),
    "int32": lambda b: b.transpose(b.input((3, 4, 5), "int32"), (2, 0, 1)),
}


@pytest.mark.parametrize("name", BEYOND_THE_REGISTERS)
def test_what_one_command_cannot_hold_is_cut_to_fit(name):
    b = Builder(seed=1)
    lower_and_check(b.build(BEYOND_THE_REGISTERS[name](b)))
