"""Models that converters seldom write, but that the reference kernels run."""

from dataclasses import replace

import numpy as np
import pytest

import ethos_cp
from devkit.builder import Builder
from devkit.subgraphs import with_trailing_weights
from ethos_cp import InternalError
from ethos_cp.formats.tflite import write_graph
from ethos_cp.ir.graph import Graph, Op, Quantisation
from ethos_cp.npu.u55.capabilities import CAPABILITIES
from tests.formats.samples import small_model
from tests.support import compile_and_verify

LAYERS = {
    "CONV_2D": lambda b, x: b.conv(x, 24, 3),
    "DEPTHWISE_CONV_2D": lambda b, x: b.depthwise(x),
    "FULLY_CONNECTED": lambda b, x: b.fully_connected(x, 24),
}


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("kind", LAYERS)
def test_filters_that_equal_their_zero_point_are_not_taken_for_dead(kind, dtype):
    b = Builder(dtype, seed=1)
    y = LAYERS[kind](b, b.input((1, 6, 6, 24)))
    x, weights, bias = b.ops[0].inputs
    data, quantisation = weights.data.copy(), weights.quantisation
    np.moveaxis(data, 3 if kind == "DEPTHWISE_CONV_2D" else 0, 0)[:12] = 9
    odd = replace(weights, data=data, quantisation=replace(quantisation, zero_points=(9,) * len(quantisation.scales)))
    b.ops[0] = replace(b.ops[0], inputs=(x, odd, bias))
    compile_and_verify(b.build(b.fully_connected(y, 8)), cpu_ops=None)


@pytest.mark.parametrize("scale", [1e-30, 1e-9, 1e-6, 1e3])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("kind", ["TANH", "LOGISTIC"])
def test_a_function_of_an_input_with_an_extreme_scale_is_exact(kind, dtype, scale):
    b = Builder(dtype)
    compile_and_verify(b.build(b.unary(kind, b.input((1, 16, 16, 4), quant=(scale, 0)))), cpu_ops=None)


@pytest.mark.parametrize("kind", ["ADD", "MUL", "RELU", "CONV_2D"])
def test_an_output_scale_that_overflows_the_reference_keeps_its_operator_on_the_cpu(kind):
    b = Builder()
    x = b.input((1, 4, 4, 8))
    y = b.conv(x, 8) if kind == "CONV_2D" else b.unary(kind, x) if kind == "RELU" else b.binary(kind, x, x)
    tiny = replace(y, quantisation=Quantisation((1e-14,), (0,)))
    model = write_graph(Graph((replace(b.ops[0], outputs=(tiny,)),), (x,), (tiny,)))
    (step,) = ethos_cp.compile(model).program.cpu_ops
    assert step.reason.endswith("calibrate the model again")


@pytest.mark.parametrize("goal", ["Size", "Performance"])
def test_a_variable_that_a_later_operator_writes_carries_over_to_the_next_run(goal):
    b = Builder(seed=1)
    x = b.input((1, 16), quant=(0.05, 0))
    state = b.variable((1, 16), "int8", (0.05, 0))
    total = b.add(x, state, quant=(0.1, 0))
    result = b.fully_connected(total, 4)
    b.ops.append(Op("QUANTIZE", (total,), (state,)))
    compile_and_verify(b.build(result), cpu_ops=[], optimise=goal)


@pytest.mark.parametrize("npu", ["ethos-u55-128", "ethos-u85-256"])
@pytest.mark.parametrize("options", [{}, {"optimise": "Size"}, {"runtime_state": True}])
@pytest.mark.parametrize("writer", ["window", "sum", "slice"])
def test_any_operator_may_write_a_variable(npu, options, writer):
    b = Builder(seed=1)
    x = b.input((1, 24, 8, 16), quant=(0.05, 0))
    state = b.variable(x.shape, "int8", (0.05, 0))
    total = b.add(x, state, quant=(0.05, 0))
    if writer == "window":
        b.conv(total, 16, 3)
    elif writer == "sum":
        b.add(state, x)
    else:
        b.op("SLICE", [b.concatenate([state, x], 1), b.constant((0, 5, 0, 0)), b.constant(x.shape)], x.shape)
    b.ops[-1] = replace(b.ops[-1], outputs=(state,))
    copies = ["RESHAPE"] * 2 * ("runtime_state" in options)
    compile_and_verify(b.build(total), npu, cpu_ops=copies, **options)


def test_weights_stored_after_the_flatbuffer_verify():
    compile_and_verify(with_trailing_weights(small_model()))


@pytest.mark.parametrize("error", [IndexError, KeyError, TypeError, ValueError, ZeroDivisionError])
def test_a_bug_in_a_rule_is_an_internal_error_and_not_a_cpu_operator(monkeypatch, error):
    def faulty(*_):
        raise error

    rules = CAPABILITIES.rules["tflite"]
    rule = replace(rules["MAX_POOL_2D"], lower=faulty)
    faulty_capabilities = replace(CAPABILITIES, rules={"tflite": {**rules, "MAX_POOL_2D": rule}})
    monkeypatch.setattr("ethos_cp.npu.u55.backend.CAPABILITIES", faulty_capabilities)
    with pytest.raises(InternalError, match=rf"lowering MAX_POOL_2D .* raised {error.__name__}"):
        ethos_cp.compile(small_model())
    compile_and_verify(small_model(), cpu_ops=["MAX_POOL_2D"], ignore_ops=("MAX_POOL_2D",))
