"""Views and fusion remove kernels, and change no value."""

import pytest

from devkit.builder import Builder
from devkit.cases import atrous
from devkit.lowering import lowered, objection
from ethos_cp.dialects.tflite import resolve
from ethos_cp.formats.tflite import read
from ethos_cp.ir.program import Operation, Segment
from ethos_cp.options import Options
from ethos_cp.simplify import simplify
from tests.lower.interpreter import lower_and_check


def _kernels(b, *outputs, **options):
    return list(lower_and_check(b.build(*outputs), **options).kernels)


def _split_and_join(b, axis):
    x = b.conv(b.input((1, 8, 8, 4)), 8)
    shape = [size // 2 if index == axis else size for index, size in enumerate(x.shape)]
    parts = b.op_with_outputs("SPLIT", [b.constant(axis), x], [shape] * 2, num_splits=2)
    return b.concatenate([b.conv(part, shape[3], 3, quant=x.quantisation) for part in parts], axis)


@pytest.mark.parametrize("axis", [1, 2, 3])
def test_a_split_and_a_concatenation_are_views(axis):
    b = Builder()
    assert [kernel.operation for kernel in _kernels(b, _split_and_join(b, axis))] == [Operation.CONV] * 3


def test_without_the_views_lever_they_are_copies():
    b = Builder()
    assert len(_kernels(b, _split_and_join(b, 3), disable=("views",))) == 3 + 4


def test_reshaped_heads_are_written_straight_into_the_output():
    b = Builder()
    x = b.input((1, 6, 6, 4))
    heads = [b.reshape(b.conv(x, 6, 3, stride, quant=(0.05, 3)), (1, -1, 3)) for stride in (1, 2)]
    kernels = _kernels(b, b.unary("LOGISTIC", b.concatenate(heads, 1)))
    assert len(kernels) == 2
    assert kernels[0].ofm.buffer is kernels[1].ofm.buffer


def test_an_input_is_copied_and_never_written():
    b = Builder()
    x = b.input((1, 4, 4, 4))
    program = lower_and_check(b.build(b.concatenate([x, b.conv(x, 4, quant=x.quantisation)]), b.reshape(x, (64,))))
    assert program.ports[program.inputs[0]] not in {kernel.ofm.buffer for kernel in program.kernels}
    assert len(list(program.kernels)) == 3


@pytest.mark.parametrize("layer", ["depthwise", "average_pool"])
def test_a_pad_is_folded_into_its_reader(layer):
    b = Builder()
    x = b.pad(b.input((1, 8, 8, 4)), [(0, 0), (1, 1), (2, 0), (0, 0)])
    assert len(_kernels(b, getattr(b, layer)(x, 3, 2, "VALID"))) == 1


def test_a_convolution_between_space_to_batch_and_its_inverse_is_dilated():
    b = Builder("uint8")
    (kernel,) = _kernels(b, atrous(b, b.input((1, 9, 8, 4)), (2, 2), lambda x: b.conv(x, 5, 3, padding="VALID")))
    assert kernel.window.dilation_y == kernel.window.dilation_x == 2


def test_a_chain_of_functions_is_one_table_in_the_convolution():
    b = Builder()
    x = b.conv(b.input((1, 8, 8, 4)), 8)
    for kind in ("HARD_SWISH", "QUANTIZE", "TANH", "RELU"):
        x = b.unary(kind, x)
    (kernel,) = _kernels(b, b.unary("QUANTIZE", x, dtype="uint8"))
    assert kernel.lut is not None


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_a_relu_becomes_a_clamp(dtype):
    b = Builder(dtype)
    x = b.conv(b.input((1, 8, 8, 4)), 8)
    (kernel,) = _kernels(b, b.unary("RELU6", x, quant=x.quantisation))
    assert kernel.lut is None


def test_uint8_inputs_and_outputs_cost_nothing():
    b = Builder()
    x = b.unary("QUANTIZE", b.input((1, 8, 8, 3), "uint8", (0.03, 120)), dtype="int8", quant=(0.03, -8))
    x = b.conv(x, 8, 3, activation="RELU", quant=(0.02, -100))
    (kernel,) = _kernels(b, b.unary("QUANTIZE", x, dtype="uint8", quant=(0.02, 28)))
    assert kernel.lut is None


def test_a_value_that_two_operators_read_is_not_fused_away():
    b = Builder()
    x = b.conv(b.input((1, 8, 8, 4)), 8)
    assert len(_kernels(b, b.unary("TANH", x), b.max_pool(x))) == 3


def test_many_repeats_take_few_kernels():
    b = Builder()
    assert len(_kernels(b, b.op("TILE", [b.input((1, 1, 8)), b.constant([60, 50, 1])], (60, 50, 8)))) <= 40


def test_real_models_leave_no_more_on_the_cpu_than_vela(corpus):
    left_by_vela = {
        "blazeface": 3,
        "face_landmark": 3,
        "keyword_scrambled": 8,
        "kws_cnn_s_float_io": 2,
        "mcunet_vww": 2,
        "movenet_lightning": 29,
        "mww_okay_nabu_v2": 19,
        "selfie_segmenter": 2,
    }
    options = Options(disable=("dead-channels",))
    for path in sorted((corpus / "models").glob("*.tflite")):
        program = lowered(
            simplify(resolve(read(path.read_bytes()).graph), options, lambda op: not objection(op, options))
        )
        assert len(program.cpu_ops) <= left_by_vela.get(path.stem, 0), path.stem
        assert all(step.kernels for step in program.steps if isinstance(step, Segment))
