"""Operators on which generated models once showed more commands, or more memory, than Vela needs."""

from dataclasses import replace

import numpy as np
import pytest

from devkit.builder import Builder
from devkit.envelope_list import unlisted_traits
from devkit.fuzz.layers import Grower, computed_weights
from devkit.tosa.builder import TosaBuilder
from devkit.tosa.models import wide_moves
from devkit.tosa.writer import write
from ethos_cp.ir.program import Operation
from tests.support import compile_and_verify

U55, U85 = "ethos-u55-128", "ethos-u85-256"
IMAGE = (1, 6, 8, 16)


def kernels_of(model, npu, **options):
    return list(compile_and_verify(model, npu, solver="greedy", **options).program.kernels)


@pytest.mark.parametrize("npu", [U55, U85])
def test_padding_beyond_a_convolutions_window_is_not_copied(npu):
    b = Builder()
    x = b.pad(b.input(IMAGE), [(0, 0), (5, 3), (2, 4), (0, 0)])
    assert len(kernels_of(b.build(b.conv(x, 8, 2, padding="VALID")), npu, conservative=True)) == 1


def test_a_small_layer_with_a_large_dilation_is_one_kernel():
    b = Builder()
    assert len(kernels_of(b.build(b.conv(b.input((1, 9, 9, 3)), 4, 3, dilation=3)), U55)) == 1


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("npu", [U55, U85])
@pytest.mark.parametrize("side", [9, 10, 32])
def test_a_wide_padded_average_takes_no_kernel_for_each_edge(dtype, npu, side):
    b = Builder(dtype)
    model = b.build(b.average_pool(b.input((1, 36, 34, 3)), side, 1, "SAME"))
    assert len(kernels_of(model, npu, arena_cache_size=100_000)) <= 2


@pytest.mark.parametrize("npu", [U55, U85])
def test_a_margin_of_32_bits_is_filled_at_once(npu):
    b = TosaBuilder()
    padded = b.op("PAD", b.input(IMAGE, "int32"), b.shape([0, 0, 2, 0, 0, 0, 0, 0]), b.constant([-70_000], "int32"))
    assert len(kernels_of(b.build(padded), npu)) <= 4


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_u85_scales_the_operands_of_a_bitwise_kernel_and_keeps_the_low_bits(dtype):
    b = TosaBuilder(dtype)
    mixed = b.op("BITWISE_XOR", b.widened(b.input(IMAGE), 700.3), b.widened(b.input(IMAGE), 3))
    (kernel,) = kernels_of(b.build(b.op("CAST", mixed, dtype=dtype)), U85)
    assert [member.operation for member in kernel.members] == [Operation.XOR, Operation.ADD]


@pytest.mark.parametrize("kind", ["ARITHMETIC_RIGHT_SHIFT", "LOGICAL_LEFT_SHIFT"])
@pytest.mark.parametrize("rounds", [False, True])
def test_u85_shifts_narrow_values_as_they_are(kind, rounds):
    b = TosaBuilder()
    shifted = b.op(kind, b.input(IMAGE), b.constant(b.rng.integers(0, 8, IMAGE), "int8"), round=rounds)
    (kernel,) = kernels_of(b.build(shifted), U85)
    assert not kernel.links


def test_u85_finds_the_greatest_channel_in_the_memory_of_its_input_and_output():
    b = Builder()
    b.op("ARG_MAX", [b.input((1, 16, 10, 16)), b.constant(3)], (1, 16, 10), "int32", output_type="INT32")
    assert compile_and_verify(b.build(), U85).sram_bytes <= 16 * 10 * (16 + 4)


def test_rows_that_are_scattered_in_reverse_are_one_copy():
    b = Builder()
    indices = b.constant(np.arange(12)[::-1, None])
    b.op("SCATTER_ND", [indices, b.input((12, 4, 8)), b.constant((12, 4, 8))], (12, 4, 8))
    assert len(kernels_of(b.build(), U85)) == 1


@pytest.mark.parametrize(("depth", "variant"), [(4, "indexed"), (4096, "plain")])
def test_short_scattered_rows_are_gathered_and_long_ones_copied(depth, variant):
    b = TosaBuilder()
    indices = b.constant([[8, 3, 29, 9, 17, 1, 22, 12]], "int32")
    model = b.build(b.op("SCATTER", b.input((1, 32, depth)), indices, b.input((1, 8, depth))))
    assert compile_and_verify(model, U85, arena_cache_size=1 << 20).schedule.variant == variant


@pytest.mark.parametrize("npu", [U55, U85])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_computed_bias_needs_no_more_sram_than_on_the_cpu(npu, dtype):
    b = Grower(dtype, 0, 0)
    x = b.input((63, 24))
    result, op = b.fully_connected(x, 17), b.ops.pop()
    b.inputs.append(bias := b.twin(op.inputs[2]))
    b.ops.append(replace(op, inputs=(*op.inputs[:2], bias)))
    compilation = compile_and_verify(b.build(result), npu)
    assert not compilation.cpu_ops
    assert compilation.sram_bytes <= x.size_bytes + bias.size_bytes + result.size_bytes


@pytest.mark.parametrize("seed", range(12))
def test_u85_runs_layers_whose_weights_are_computed(seed):
    b = Grower("int8", seed, 0)
    compile_and_verify(b.build(computed_weights(b, b.input((1, 5, 6, 12)))), U85, solver="greedy")


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(("npu", "conservative"), [(U55, False), (U55, True), (U85, False)])
def test_16_bit_layers_whose_weights_are_computed_run_if_their_sums_fit(seed, npu, conservative):
    b = Grower("int16", seed, 0)
    model = b.build(computed_weights(b, b.input((1, 2, 3, 8))))
    compilation = compile_and_verify(model, npu, solver="greedy", conservative=conservative, cpu_ops=None)
    excuses = "must be constant", "found a computed bias", "found groups"
    assert all(any(excuse in step.reason for excuse in excuses) for step in compilation.cpu_ops)


def test_a_tall_map_that_feeds_a_few_rows_takes_few_commands():
    b = Builder("int16")
    x = b.unary("TANH", b.input((1, 20_000, 1, 1)))
    part = b.op("SLICE", [x, b.constant((0, 900, 0, 0)), b.constant((1, 4, 1, 1))], (1, 4, 1, 1))
    compilation = compile_and_verify(b.build(b.depthwise(part)), U85, solver="greedy", optimise="Size")
    assert len(compilation.timing.commands) < 2100


@pytest.mark.parametrize("zero_points", [(-3, -3), (-128, 20)])
@pytest.mark.parametrize("conservative", [False, True])
def test_an_average_of_one_element_with_a_stride_is_one_kernel_inside_the_envelope(zero_points, conservative):
    b = TosaBuilder()
    window = {"kernel": (1, 1), "stride": (2, 3), "pad": (0, 0, 0, 0), "acc_type": "int32"}
    pooled = b.op("AVG_POOL2D", b.input((1, 7, 7, 16)), *(b.constant([z], "int8") for z in zero_points), **window)
    compilation = compile_and_verify(b.build(pooled), U85, solver="greedy", conservative=conservative)
    assert len(list(compilation.program.kernels)) == 1
    assert not unlisted_traits(compilation.image, conservative)


@pytest.mark.parametrize("graph", list(wide_moves()), ids=lambda graph: str(graph.ops[0].options))
@pytest.mark.parametrize(("npu", "conservative"), [(U85, False), ("ethos-u85-2048", True)])
def test_u85_rearranges_32_bits_in_one_kernel(graph, npu, conservative):
    compilation = compile_and_verify(write(graph), npu, solver="greedy", conservative=conservative)
    (kernel,) = compilation.program.kernels
    assert kernel.ifm.dtype == "int32"
    assert not unlisted_traits(compilation.image, conservative=True)


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32"])
@pytest.mark.parametrize("rounding", ["SINGLE_ROUND", "DOUBLE_ROUND"])
def test_u85_scales_each_channel_of_32_bits_in_one_kernel(dtype, rounding):
    b = TosaBuilder()
    b.rounding = rounding
    factors = np.geomspace(0.001, 1, 40) * np.iinfo(dtype).max / 2**31
    (kernel,) = kernels_of(b.build(b.rescale(b.input((1, 5, 6, 40), "int32"), dtype, factors, scale32=True)), U85)
    assert kernel.operation is Operation.NO_POOL


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_u85_reverses_channels_without_weights(dtype):
    b = TosaBuilder(dtype)
    (kernel,) = kernels_of(b.build(b.op("REVERSE", b.input((1, 5, 6, 40)), axis=3)), U85, conservative=True)
    assert kernel.operation is Operation.REVERSE


def test_u85_negates_16_bits_in_the_chain_of_the_layer_before():
    b = Builder("int16")
    assert len(kernels_of(b.build(b.unary("NEG", b.conv(b.input(IMAGE), 8, 3))), U85)) == 1


def test_u85_chains_a_kernel_after_one_that_keeps_the_low_bits():
    b = TosaBuilder()
    narrow = b.op("CAST", b.input(IMAGE, "int32"), dtype="int8")
    assert len(kernels_of(b.build(b.op("ABS", b.op("CAST", narrow, dtype="int32"))), U85)) == 1


def test_u85_gathers_rows_in_any_order_with_one_dma():
    b = Builder()
    b.op("GATHER", [b.input((110, 12)), b.constant(b.rng.permutation(110)[:20])], (20, 12))
    assert [kernel.operation for kernel in kernels_of(b.build(), U85)] == [Operation.GATHER]


@pytest.mark.parametrize("npu", [U55, U85])
def test_many_repeats_need_no_memory_beyond_their_input_and_output(npu):
    b = Builder()
    b.op("BROADCAST_TO", [b.input((1, 29, 1, 48)), b.constant((3, 29, 3, 48))], (3, 29, 3, 48))
    assert compile_and_verify(b.build(), npu, solver="greedy").sram_bytes <= 29 * 48 * (1 + 9)


def test_a_widened_negation_is_one_kernel_without_a_constant_in_flash():
    b = TosaBuilder("int16")
    negated = b.op("NEGATE", b.widened(b.input(IMAGE)), *[b.constant([0], "int32")] * 2)
    (kernel,) = kernels_of(b.build(b.rescale(negated, "int16", 0.7, scale32=True)), U55)
    assert kernel.ifm2 is None


def test_channels_that_share_a_shift_are_scaled_together():
    b = TosaBuilder()
    factors = np.concatenate((np.linspace(0.6, 0.9, 8), np.linspace(0.3, 0.45, 8))) * 2**-24
    assert len(kernels_of(b.build(b.rescale(b.input(IMAGE, "int32"), "int8", factors, scale32=True)), U55)) == 2


def test_a_result_that_is_two_outputs_is_written_once():
    b = TosaBuilder()
    result = b.op("REVERSE", b.input(IMAGE), axis=1)
    assert len(kernels_of(b.build(result, result), U55)) == 1


@pytest.mark.parametrize("npu", [U55, U85])
@pytest.mark.parametrize("shape", [(1, 1, 70_000, 2), (1, 70_000, 1, 1), (1, 1, 1, 70_000)])
def test_an_axis_too_long_for_a_kernel_still_works_in_place(npu, shape):
    b = Builder()
    x = b.input(shape)
    compilation = compile_and_verify(b.build(b.op("RELU_N1_TO_1", [x], shape)), npu, solver="greedy", optimise="Size")
    assert compilation.sram_bytes == np.prod(shape)
