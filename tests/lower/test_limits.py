"""What stays on the CPU, and what the user is told."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from devkit.builder import Builder
from devkit.cases import CASES, build, number, pick, transposed
from devkit.lowering import lowered, objection
from ethos_cp.dialects.tflite import resolve
from ethos_cp.errors import UnmetRequestError
from ethos_cp.formats.tflite import TfliteFile, read
from ethos_cp.formats.tflite.reference.cpu import Cpu
from ethos_cp.ir.graph import Op, Quantisation, Tensor
from ethos_cp.ir.program import Segment
from ethos_cp.lower import Translator, lower
from ethos_cp.npu.u55.capabilities import CAPABILITIES
from ethos_cp.options import Options
from ethos_cp.pipeline.cpu_operators import require_npu, why_malformed
from tests.lower.interpreter import lower_and_check


def _layer(b, depth, weight=127, bias=0, dtype="int8", zero_point=0):
    x = b.input((1, depth), dtype, (0.01, zero_point))
    weights = b.constant(np.full((1, depth), weight), "int8", (0.01, 0))
    biases = b.constant([bias], "int64" if dtype == "int16" else "int32", (1e-4, 0))
    return b.op("FULLY_CONNECTED", [x, weights, biases], (1, 1), quant=(50, 0))


def _computed(b, dtype):
    return b.op("FULLY_CONNECTED", [b.input((2, 512), dtype), b.input((4, 512), "int8", (0.01, 0))], (2, 4))


def _gather(b, index):
    return b.op("GATHER", [b.input((4, 3)), b.constant([0, index])], (2, 3), axis=0)


def _average(b, width):
    return b.average_pool(b.input((1, 1, width, 1), "int16"), (1, width))


# Each row: a model as a function of one value, the value just inside, the value just outside, and the reason.
EDGES = [
    (lambda b, n: _layer(b, n, weight=1), 65536, 65537, "side of a feature map must be 1 to 65536, found 65537"),
    (lambda b, n: _layer(b, n, weight=-128), 65024, 65025, "weights must be 0 to 8323072, found 8323200"),
    (lambda b, n: _layer(b, 2, bias=n, dtype="int16"), 2**39 - 1, 2**39, f"found {2**39}: calibrate"),
    (lambda b, n: _layer(b, 2, dtype="int16", zero_point=n), 0, 1, "int16 zero points must be 0, found 1"),
    (_computed, "int8", "int16", "computed weights, int16 sums must fit 32 bits, found up to 2.15e+09"),
    (lambda b, n: b.depthwise(b.input((1, n, n, 2)), n, padding="VALID"), 64, 65, "must be 1 to 64, found 65"),
    (lambda b, n: b.depthwise(b.input((1, 1, n, 2)), (1, n), 1, "VALID"), 4096, 4097, "1 to 4096, found 4097"),
    (lambda b, n: b.max_pool(b.input((1, n, n, 1)), n), 256, 257, "must be 1 to 256, found 257"),
    (_average, 32767, 32768, "area must be at most 32767, found 32768: use MEAN"),
    (lambda b, n: transposed(b, b.input((1, 2, 2, 1)), 1, (2, 2), (n, 1), "SAME"), 16, 17, "1 to 16, found 17"),
    (_gather, 3, 4, "each index must be 0 to 3, found 4"),
    (lambda b, n: b.op("PAD", [b.input((4,)), b.constant([(n, 1)])], (5 + n,)), 0, -1, "negative, found -1"),
    (lambda b, t: b.conv(b.input((1, 4, 4, 2), t), 2), "int16", "float32", "or int16, found float32: quantise"),
    (lambda b, t: b.transpose(b.input((2, 3), t), (1, 0)), "int32", "int64", "or int32, found int64"),
]


@pytest.mark.parametrize(("make", "inside", "outside", "reason"), EDGES, ids=[row[3] for row in EDGES])
def test_the_edge_of_a_limit(make, inside, outside, reason):
    b = Builder()
    lower_and_check(b.build(make(b, inside)))
    b = Builder()
    (step,) = lowered(b.graph(make(b, outside))).steps
    assert reason in step.reason
    assert step.reason == objection(step.op, Options())


@pytest.mark.parametrize(
    ("shape", "reason"), [((2,) * 20, "at most 65536 commands"), ((1 << 16, 1 << 15), "found 2147483648")]
)
def test_a_vast_operator_is_refused_before_it_is_built(shape, reason):
    order = Builder().constant(range(len(shape))[::-1])
    op = Op("TRANSPOSE", (Tensor("x", shape, "int8"), order), (Tensor("y", shape[::-1], "int8"),))
    assert reason in objection(op, Options())


def _spoil(b, op):
    """One thing about an operator that no converter would write."""
    index = number(b, 0, len(op.inputs) - 1)
    tensor = op.inputs[index] or op.outputs[0]
    spoilt = pick(
        b,
        None,
        replace(tensor, shape=tensor.shape[1:], data=None),
        replace(tensor, shape=(*tensor.shape, 2), data=None),
        replace(tensor, shape=(0,) * len(tensor.shape), data=None),
        replace(tensor, quantisation=None),
        replace(tensor, quantisation=Quantisation((pick(b, 0.0, -1.0, 1e-38, 1e38, np.nan),), (pick(b, 0, 999),))),
        replace(tensor, data=None if tensor.data is None else (tensor.data * 0 + pick(b, 0, 99)).astype(tensor.dtype)),
    )
    return pick(
        b,
        replace(op, inputs=(*op.inputs[:index], spoilt, *op.inputs[index + 1 :])),
        replace(op, inputs=(*op.inputs[:index], spoilt, *op.inputs[index + 1 :])),
        replace(op, outputs=(replace(op.outputs[0], shape=tuple(n + 1 for n in op.outputs[0].shape)),)),
        replace(op, options=dict.fromkeys(op.options, pick(b, 0, -1, 7))),
        replace(op, inputs=op.inputs[:index], options={}),
    )


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
@given(seed=st.integers(0, 1 << 20))
def test_a_senseless_operator_never_stops_the_compile(case, seed):
    graph, b = read(build(case, seed)).graph, Builder(seed=seed)
    op = _spoil(b, pick(b, *graph.ops))
    inputs = tuple(dict.fromkeys(tensor for tensor in op.operands if tensor.data is None))
    alone = replace(graph, ops=(replace(op, index=0),), inputs=inputs, outputs=op.outputs)
    cpu = Cpu(TfliteFile((alone,), (), None), use_micro=False)
    source = SimpleNamespace(graph=alone, cpu=lambda use_micro: cpu.run_op)  # no file can hold every such operator
    program = lower(resolve(alone), Translator(CAPABILITIES, Options(), partial(why_malformed, source, source.graph)))
    assert all(": " in step.reason for step in program.cpu_ops)
    for view in (view for kernel in program.kernels for view in kernel.views):
        reach = [(view.height - 1) * view.stride_y, (view.width - 1) * view.stride_x, view.depth * view.element_bytes]
        assert view.offset + sum(min(step, 0) for step in reach) >= 0
        assert view.offset + sum(max(step, 0) for step in reach) <= view.buffer.size_bytes


def _with_float_edges(b, middle):
    x = b.unary("QUANTIZE", b.input((1, 4, 4, 3), "float32"), dtype="int8")
    return read(b.build(b.op("DEQUANTIZE", [b.conv(middle(b.conv(x, 4)), 2)], dtype="float32"))).graph


def test_require_npu_allows_float_conversions_at_the_edges():
    program = lowered(graph := _with_float_edges(Builder(), lambda x: x))
    require_npu(program, [graph])
    assert [step.op.kind for step in program.cpu_ops] == ["QUANTIZE", "DEQUANTIZE"]


def test_require_npu_lists_the_rest():
    b = Builder()
    graph = _with_float_edges(b, lambda x: b.op("QUANTIZE", [b.op("DEQUANTIZE", [x], dtype="float32")], dtype="int8"))
    with pytest.raises(UnmetRequestError, match=r"2 operators stay on the CPU:\n  DEQUANTIZE '.*\n  QUANTIZE '"):
        require_npu(lowered(graph), [graph])


def test_ignore_ops_keeps_a_pad_and_its_reader_apart():
    b = Builder()
    model = b.build(b.conv(b.pad(b.input((1, 4, 4, 3)), [(0, 0), (1, 1), (1, 1), (0, 0)]), 4, 3, padding="VALID"))
    for kind in ("PAD", "CONV_2D"):
        program = lower_and_check(model, [kind], ignore_ops=(kind,))
        assert f"--ignore-ops names {kind}" in program.cpu_ops[0].reason


def _layout(program):
    return ["NPU" if isinstance(step, Segment) else step.op.kind for step in program.steps]


def test_parallel_cpu_operators_share_one_gap_between_segments():
    b = Builder()
    x = b.input((1, 4, 4, 3))
    model = b.build(*(b.conv(b.max_pool(b.conv(x, 4)), 2) for _ in range(3)))
    program = lower_and_check(model, None, ignore_ops=("MAX_POOL_2D",))
    assert _layout(program) == ["NPU", *["MAX_POOL_2D"] * 3, "NPU"]


def test_a_cpu_operator_that_widens_its_input_waits():
    b = Builder()
    x = b.conv(b.input((1, 4, 4, 3)), 4)
    graph = b.graph(b.op("DEQUANTIZE", [x], dtype="float32"), b.conv(b.max_pool(x), 2))
    assert _layout(lowered(graph, ignore_ops=("MAX_POOL_2D",))) == ["NPU", "MAX_POOL_2D", "NPU", "DEQUANTIZE"]


def test_a_branch_that_widens_waits_for_the_segment_that_reads_it():
    b = Builder()
    x = b.conv(b.input((1, 4, 4, 3)), 4)
    wide = b.conv(b.conv(x, 2), 16, quant=(0.05, 0))
    model = b.build(b.add(wide, b.conv(b.max_pool(x, 1), 16)))
    first, _, _ = lower_and_check(model, ["MAX_POOL_2D"], ignore_ops=("MAX_POOL_2D",)).steps
    assert [tensor.shape[3] for tensor in first.outputs] == [4]


def test_an_output_that_a_custom_operator_sizes_itself_is_left_to_the_runtime():
    b = Builder()
    (unsized,) = b.op_with_outputs("CUSTOM", [b.input((1, 4))], [()], custom_code="Detect")
    program = lowered(b.graph(b.unary("RELU", unsized)))
    assert _layout(program) == ["CUSTOM", "RELU"]
    assert unsized not in program.ports


def test_a_depth_multiplier_on_tens_of_thousands_of_channels_stays_on_the_cpu():
    b = Builder()
    b.depthwise(b.input((1, 1, 1, 20_000)), 1, multiplier=2)
    (step,) = lowered(read(b.build()).graph).cpu_ops
    assert "at most 16384 groups, found 20000" in step.reason
