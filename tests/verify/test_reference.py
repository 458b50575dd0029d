import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from devkit.builder import Builder
from devkit.subgraphs import accumulator, branch, loop
from ethos_cp.errors import InputError
from ethos_cp.formats import sandbox
from ethos_cp.formats.tflite import read
from ethos_cp.formats.tflite.reference.cpu import Cpu
from ethos_cp.verify import cut_at, run_reference, without_softmax
from tests.verify.operators import OPERATORS, model_of

needs_micro = pytest.mark.skipif(not sandbox.has_micro(), reason="tflite-micro is not installed")


def flat(runs):
    return np.concatenate([np.ravel(value) for run in runs for value in run])


# LiteRT's kernel differs, but the operator then stays on the CPU, so both files get the same one.
CPU_ONLY = {("RSQRT", "int16")}


@needs_micro
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_without_micro_the_reference_is_still_micros(dtype):
    compared = []
    for seed, name in enumerate(name for name in OPERATORS if (name, dtype) not in CPU_ONLY):
        model = model_of(name, dtype, seed)
        try:
            with_micro = run_reference(model, use_micro=True)
        except InputError:
            continue
        assert np.array_equal(flat(run_reference(model, use_micro=False).outputs), flat(with_micro.outputs)), name
        compared.append(name)
    assert {"FULLY_CONNECTED", "LSTM", "SOFTMAX", "RELU6", "SQUARED_DIFFERENCE", "CONV_2D, no bias"} < set(compared)


@needs_micro
@pytest.mark.parametrize("name", ["LSTM", "SVDF"])
def test_one_operator_at_a_time_keeps_variable_tensors(name):
    model = model_of(name, "int8")
    whole = run_reference(model)
    cpu = Cpu(read(model), use_micro=True)
    assert np.array_equal(flat(cpu.run_subgraph(0, run) for run in whole.inputs), flat(whole.outputs))
    forgetful = flat(Cpu(read(model), use_micro=True).run_subgraph(0, run) for run in whole.inputs)
    assert not np.array_equal(forgetful, flat(whole.outputs))


@needs_micro
def test_a_model_that_micro_refuses_still_gets_micros_arithmetic():
    b = Builder()
    dense = b.fully_connected(b.input((40, 30)), 50)
    alone = run_reference(b.build(dense))
    unsigned = b.reshape(b.unary("QUANTIZE", dense, dtype="uint8"), (1, 5, 8, 50))
    mixed = run_reference(b.build(dense, b.conv(unsigned, 4)))
    assert "LiteRT" in mixed.method and "LiteRT" not in alone.method
    assert np.array_equal(flat(run[:1] for run in mixed.outputs), flat(alone.outputs))


def test_an_operator_that_micro_would_misrun_goes_to_litert():
    b = Builder()
    x = b.input((1, 2, 2, 1), quant=(0.1, 7))
    b.op("SPACE_TO_BATCH_ND", [x, b.constant((1, 1)), b.constant([(0, 1), (0, 0)])], (1, 3, 2, 1))
    found = run_reference(b.build(), [np.ones(x.shape, np.int8)])
    assert flat(found.outputs).tolist() == [1, 1, 1, 1, 7, 7]


@pytest.mark.parametrize("use_micro", [None, False])
def test_resource_variables_start_once_and_keep_their_values(use_micro):
    found = run_reference(accumulator(), [np.ones((3, 4), np.float32)], use_micro=use_micro)
    assert [run[0][0] for run in found.outputs] == [11, 12, 13]


@pytest.mark.parametrize("use_micro", [None, False])
def test_branches_and_loops(use_micro):
    x = np.array([[3], [-5]], np.float32)
    assert flat(run_reference(branch(), [x], use_micro=use_micro).outputs).tolist() == [6, 5]
    assert flat(run_reference(loop(), [np.abs(x)], use_micro=use_micro).outputs).tolist() == [192, 160]


def test_a_loop_that_never_ends_is_refused(monkeypatch):
    monkeypatch.setattr("ethos_cp.formats.tflite.reference.cpu._MOST_ITERATIONS", 20)
    with pytest.raises(InputError, match="still runs"):
        run_reference(loop(), [np.zeros(1, np.float32)])


def test_a_runtime_that_aborts_takes_only_its_own_process_down():
    b = Builder()
    b.add(b.input((1, 4)), b.input((1, 4)), quant=(1e-12, 0))  # the kernels assert on the ratio of scales
    with pytest.raises(InputError, match=r"cannot run ADD .*aborted"):
        run_reference(b.build())
    assert run_reference(model_of("ADD", "int8")).outputs


def total(model):
    return int(flat(run_reference(model, seed=3).outputs).sum())


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_pool_workers_get_children_of_their_own():
    models = [model_of("MUL", "int8", seed) for seed in range(6)]
    expected = [total(model) for model in models]
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
        assert list(pool.map(total, models)) == expected


def test_seeded_inputs_repeat_differ_in_kind_and_are_cached():
    model = model_of("ADD", "int16")
    first = run_reference(model, seed=1)
    assert run_reference(model, seed=1) is first
    assert np.array_equal(flat(run_reference(model, runs=6, seed=1).inputs[:5]), flat(first.inputs))
    assert not np.array_equal(flat(run_reference(model, seed=2).inputs), flat(first.inputs))
    assert len(set(first.kinds)) == 5
    assert (flat(first.inputs).min(), flat(first.inputs).max()) == (-32768, 32767)


def test_float_inputs_span_the_range_of_their_quantiser():
    b = Builder()
    b.unary("QUANTIZE", b.input((1, 4000), "float32"), dtype="int8", quant=(3.0, -100))
    assert len(np.unique(flat(run_reference(b.build()).outputs))) == 256


@pytest.mark.parametrize(
    ("inputs", "complaint"),
    [
        ([np.zeros((1, 4), np.int8)], "2 inputs"),
        ([np.zeros((1, 4), np.int8), np.zeros((1, 4))], "not float64"),
        ([np.zeros((1, 4), np.int8), np.zeros((1, 5), np.int8)], r"int8\[1, 4\]"),
        ([np.zeros((2, 1, 4), np.int8), np.zeros((3, 4), np.int8)], "same number"),
    ],
)
def test_unsuitable_inputs_are_refused(inputs, complaint):
    b = Builder()
    b.add(b.input((1, 4)), b.input((1, 4)))
    with pytest.raises(InputError, match=complaint):
        run_reference(b.build(), inputs)


def test_cutting_keeps_only_what_the_new_outputs_need():
    b = Builder()
    inner = b.conv(b.input((1, 6, 6, 3)), 4)
    logits = b.fully_connected(inner, 7)
    model = b.build(b.op("DEQUANTIZE", [b.softmax(logits)], dtype="float32"))
    for cut, end, kept in ((without_softmax(model), logits, 2), (cut_at(model, inner.name), inner, 1)):
        assert len(read(cut).graph.ops) == kept
        assert np.array_equal(flat(run_reference(cut).outputs), flat(run_reference(b.build(end)).outputs))
    assert without_softmax(b.build(logits)) == b.build(logits)
    with pytest.raises(InputError, match="no tensor 'missing'"):
        cut_at(model, "missing")
