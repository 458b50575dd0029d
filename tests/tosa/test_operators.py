"""Each TOSA operator against the reference model, on seeded shapes, scales and types."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ethos_cp
from devkit.targets import NPUS
from devkit.tosa import blocks
from devkit.tosa.builder import TosaBuilder
from devkit.tosa.models import narrowed_table, one_block
from devkit.tosa.writer import write
from ethos_cp import InputError, UnmetRequestError
from ethos_cp.verify import run_reference
from tests.support import compile_and_verify

IMAGE = (1, 6, 8, 16)


@pytest.mark.parametrize("block", blocks.BLOCKS, ids=lambda block: block.__name__)
@settings(max_examples=settings().max_examples // 3)
@given(seed=st.integers(0, 1 << 20), npu=st.sampled_from(NPUS))
def test_it_is_exact(block, seed, npu):
    compile_and_verify(write(one_block(block, seed)), npu, solver="greedy")


def kernels_of(b, *outputs, **options):
    return list(compile_and_verify(b.build(*outputs), solver="greedy", **options).program.kernels)


@pytest.mark.parametrize("kind", ["ADD", "SUB", "MUL"])
@pytest.mark.parametrize("rounding", ["SINGLE_ROUND", "DOUBLE_ROUND"])
@pytest.mark.parametrize("conservative", [False, True])
def test_an_elementwise_triple_is_one_kernel_and_exact_on_every_pair(kind, rounding, conservative):
    b = TosaBuilder()
    b.rounding = rounding
    pairs = [grid.reshape(1, 32, 64, 32) for grid in np.meshgrid(*[np.arange(-128, 128, dtype=np.int8)] * 2)]
    x, y = b.input(pairs[0].shape), b.input(pairs[0].shape)
    if kind == "MUL":
        wide, factor = b.op(kind, b.widened(x), b.widened(y), b.constant([0], "int8")), 2**-7
    else:
        wide, factor = b.op(kind, b.widened(x, 2**19), b.widened(y, 0.613 * 2**19)), 2**-20
    result = b.rescale(wide, "int8", factor, scale32=True)
    assert len(kernels_of(b, result, inputs=pairs, conservative=conservative)) == 1


def test_a_rescale_is_fused_through_moves_and_with_a_clamp_and_a_table():
    b = TosaBuilder()
    window = {"pad": (1,) * 4, "stride": (1, 1), "dilation": (1, 1), "acc_type": "int32"}
    operands = b.random((8, 3, 3, 16)), b.constant([5], "int32"), b.zero_point("int8"), b.constant([0], "int8")
    sums = b.reshape(b.op("CONV2D", b.input(IMAGE), *operands, **window), (48, 8))
    result = blocks.table(b, blocks.clamp(b, b.rescale(sums, "int8", np.linspace(5e-4, 1e-3, 8))))
    (kernel,) = kernels_of(b, result)
    assert kernel.weights and kernel.lut


@pytest.mark.parametrize("source", ["int8", "int16"])
@pytest.mark.parametrize("result", ["int8", "int16", "int32"])
def test_u85_scales_each_channel_in_one_kernel(source, result):
    b = TosaBuilder(source)
    scaled = b.rescale(b.input(IMAGE), result, np.linspace(0.003, 0.7, IMAGE[3]), scale32=True)
    (kernel,) = kernels_of(b, scaled, npu="ethos-u85-256", conservative=True)
    assert kernel.is_scaling_pool


@pytest.mark.parametrize("npu", ["ethos-u55-32", "ethos-u85-256"])
@pytest.mark.parametrize("source", ["int16", "int32"])
def test_a_rescale_that_narrows_takes_its_table(source, npu):
    compilation = compile_and_verify(write(narrowed_table(source, "int8")), npu, conservative=True)
    (kernel,) = compilation.program.kernels
    assert kernel.lut


def test_a_causal_pad_is_folded_through_a_reshape():
    b = TosaBuilder()
    padded = b.op("PAD", b.input((1, 30, 8)), b.shape([0, 0, 4, 0, 0, 0]), b.constant([-128], "int8"))
    window = {"kernel": (1, 5), "stride": (1, 1), "pad": (0,) * 4}
    (kernel,) = kernels_of(b, b.op("MAX_POOL2D", b.reshape(padded, (1, 1, 34, 8)), **window))
    assert kernel.window.pad_left == 4


def test_a_chain_on_one_byte_is_one_table():
    b = TosaBuilder()
    (kernel,) = kernels_of(b, blocks.function_of_one_byte(b, b.input(IMAGE)))
    assert kernel.lut


def test_outputs_may_be_inputs_constants_and_each_other():
    b = TosaBuilder()
    x = b.input(IMAGE)
    y = blocks.clamp(b, x)
    image = compile_and_verify(b.build(x, y, y, b.random((3, 5)))).image
    given, computed, repeated, constant = (image.offsets[tensor] for tensor in image.outputs)
    assert computed == repeated
    assert len({given, computed, constant}) == 3


def test_a_32_bit_product_wraps():
    b = TosaBuilder()
    x, y = b.input(IMAGE, "int32"), b.input(IMAGE, "int32")
    inputs = [b.random(IMAGE, "int32").data for _ in "xy"]
    assert len(kernels_of(b, b.op("MUL", x, y, b.constant([0], "int8")), inputs=inputs)) == 1


def comparison(b):
    return b.op("GREATER", b.input(IMAGE, "int32"), b.input(IMAGE, "int32"))


def bilinear_alone(b):
    return b.op("RESIZE", b.input(IMAGE), *map(b.shape, ([2, 1, 2, 1], [0, 0], [0, 0])), mode="BILINEAR")


def bilinear_by_three(b):
    wide = b.op("RESIZE", b.input(IMAGE), *map(b.shape, ([3, 1, 3, 1], [0, 0], [0, 0])), mode="BILINEAR")
    return b.rescale(wide, "int8", 1 / 9)


def wide_output(b):
    return b.op("MATMUL", b.input((1, 2, 3), "int16"), b.input((1, 3, 2), "int16"), *[b.zero_point("int16")] * 2)


def computed_kernel(b):
    operands = b.input((4, 3, 3, 16)), b.constant([0], "int32"), *[b.zero_point("int8")] * 2
    return b.op("CONV2D", b.input(IMAGE), *operands, pad=(0,) * 4, stride=(1, 1), dilation=(1, 1), acc_type="int32")


def computed_floor_shift(b):
    return b.op("ARITHMETIC_RIGHT_SHIFT", b.input(IMAGE, "int32"), b.input(IMAGE, "int32"), round=False)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (comparison, "GREATER 0 .*: the NPU cannot run GREATER: keep it out of the partition"),
        (bilinear_alone, "RESIZE 0 .*must be followed by a RESCALE"),
        (bilinear_by_three, "RESIZE 0 .*found steps of 1/3: resize by 2, 4 or 8"),
        (wide_output, "MATMUL 0 .*a 48-bit result must be followed by a RESCALE"),
        (computed_kernel, "CONV2D 0 .*weights and bias must be constant"),
        (computed_floor_shift, "ARITHMETIC_RIGHT_SHIFT 0 .*must round or be by a constant"),
    ],
)
def test_what_cannot_run_is_refused_by_operator_limit_and_remedy(case, message):
    b = TosaBuilder()
    with pytest.raises(UnmetRequestError, match=f"no CPU to fall back on:\n  {message}"):
        ethos_cp.compile(b.build(case(b)))


@pytest.mark.parametrize("is_fused", [False, True])
def test_a_table_may_jump_where_tosa_defines_no_result(is_fused):
    b = TosaBuilder("int16")
    entries = np.where(np.arange(513) < 256, -32768, 32767) - np.arange(-256, 257)
    fine = b.op("TABLE", b.input((1, 512, 8)), b.constant(entries, "int16"))
    model = b.build(b.rescale(fine, "int16", 2**-7, rounding_mode="SINGLE_ROUND") if is_fused else fine)
    inputs = b.random((1, 512, 8)).data
    in_jump = inputs >> 7 == -1
    compile_and_verify(model, inputs=[np.where(in_jump, 0, inputs).astype(np.int16)])
    with pytest.raises(InputError, match="UNPREDICTABLE"):
        run_reference(model, inputs=[inputs])
