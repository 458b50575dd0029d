"""Signatures, WHILE and IF share one arena plan."""

import re
from dataclasses import replace

import numpy as np
import pytest

import ethos_cp
from devkit.builder import Builder
from devkit.fuzz import layers
from devkit.subgraphs import joined
from ethos_cp import BudgetError, InputError, Options
from ethos_cp.formats.tflite import read, read_image
from ethos_cp.ir.graph import Graph, Op, Tensor
from ethos_cp.sim.findings import Kind
from ethos_cp.sim.registry import simulator_for
from ethos_cp.verify import verify
from ethos_cp.verify.reference import run_reference
from tests.support import compile_and_verify

QUANT = 0.05, -3
SHAPE = 1, 12, 6, 8


def network(*depths, seed=0):
    b = Builder(seed=seed)
    x = b.input(SHAPE, quant=QUANT)
    for depth in depths:
        x = b.conv(x, depth, 3, quant=QUANT)
    return b.graph(x)


def with_counter(graph):
    b = Builder()
    counter = b.input((), "int32")
    after = b.op("ADD", [counter, b.constant(1)])
    return Graph((*b.ops, *graph.ops), (counter, *graph.inputs), (after, *graph.outputs))


def condition(maps=1, shape=SHAPE):
    b = Builder()
    counter = b.input((), "int32")
    for _ in range(maps):
        b.input(shape, quant=QUANT)
    return b.graph(b.op("LESS", [counter, b.constant(3)], dtype="bool"))


def looping(body, loops=1, keeps_input=False):
    b, maps = Builder(seed=1), len(body.inputs) - 1
    first = [b.conv(b.input(SHAPE, quant=QUANT), 8, quant=QUANT) for _ in range(maps)]
    ops, carried = list(b.ops), first
    for _ in range(loops):
        results = [replace(tensor, name="result") for tensor in carried]
        outputs = Tensor("rounds", (), "int32"), *results
        ops.append(
            Op("WHILE", (b.constant(0), *carried), outputs, {"cond_subgraph_index": 1, "body_subgraph_index": 2})
        )
        carried = results
    main = Graph(tuple(ops), tuple(b.inputs), (*carried, *first * keeps_input))
    return joined(main, condition(maps), body)


def branching(then, otherwise):
    b = Builder(seed=1)
    x = b.conv(b.input(SHAPE, quant=QUANT), 8, quant=QUANT)
    flag, result = Tensor("flag", (1,), "bool"), replace(x, name="result")
    choice = Op("IF", (flag, x), (result,), {"then_subgraph_index": 1, "else_subgraph_index": 2})
    return joined(Graph((*b.ops, choice), (*b.inputs, flag), (result,)), then, otherwise)


def swapping():
    first, other = network(8), Tensor("other", SHAPE, "int8", network().inputs[0].quantisation)
    return with_counter(Graph(first.ops, (other, *first.inputs), (*first.outputs, other)))


def two_signatures():
    return joined(network(16, 8), network(32, 4, seed=1), signatures=("encode", "decode"))


MODELS = {
    "loop": lambda: looping(with_counter(network(32, 8))),
    "loop of one layer": lambda: looping(with_counter(network(8))),
    "loop whose input lives on": lambda: looping(with_counter(network(32, 8)), keeps_input=True),
    "loops that share subgraphs": lambda: looping(with_counter(network(32, 8)), loops=2),
    "loop that swaps": lambda: looping(swapping()),
    "branch": lambda: branching(network(32, 8), network(8, seed=1)),
    "branch that hands on": lambda: branching(network(32, 8), network()),
    "signatures": two_signatures,
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    "request_", [{}, {"optimise": "Size"}, {"npu": "ethos-u65-256", "mode": "Dedicated_Sram"}], ids=str
)
def test_every_layer_goes_to_the_npu(name, request_):
    model = MODELS[name]()
    built = compile_and_verify(model, cpu_ops=None, **request_)
    assert {op.kind for op in read_image(built.model).cpu_ops} <= {"WHILE", "LESS", "IF"}
    assert built.tables.layers.cycles.sum() == built.cycles and built.tables.layers.subgraph.max() > 0
    assert len(ethos_cp.read_tables(built.model).cpu_ops) == len(built.tables.cpu_ops)
    assert ethos_cp.rebuild(model, built.plan_json.encode()).plan_json == built.plan_json


@pytest.mark.parametrize("name", [name for name in MODELS if name != "signatures"])
def test_micro_itself_computes_the_same_with_our_addresses(name):
    """With every layer on the CPU, the real runtime makes its copies between the tensors that share an address."""
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    model = MODELS[name]()
    built, reference = ethos_cp.compile(model, options=Options(ignore_ops=("ADD", "CONV_2D"))), run_reference(model)
    interpreter = runtime.Interpreter.from_bytes(built.model, arena_size=1 << 16)
    for inputs, outputs in zip(reference.inputs, reference.outputs, strict=True):
        for number, array in enumerate(inputs):
            interpreter.set_input(array, number)
        interpreter.invoke()
        assert all(np.array_equal(interpreter.get_output(number), array) for number, array in enumerate(outputs))


def test_a_loop_keeps_one_copy_of_what_it_carries():
    built = compile_and_verify(MODELS["loop"](), cpu_ops=["WHILE", "LESS"], disable=("cascades", "overlap"))
    assert built.sram_bytes == 12 * 6 * (8 + 32) + 16


def test_signatures_share_the_arena():
    sizes = [
        compile_and_verify(two_signatures(), optimise="Size", signature=s).sram_bytes for s in ("encode", "decode")
    ]
    assert compile_and_verify(two_signatures(), optimise="Size").sram_bytes == max(sizes) > min(sizes)


def test_a_refusal_names_the_layer_in_the_loop_and_a_size_that_fits():
    with pytest.raises(BudgetError, match=r"set by WHILE 1 .*CONV_2D") as refusal:
        compile_and_verify(MODELS["loop"](), arena_cache_size=1024)
    compile_and_verify(MODELS["loop"](), cpu_ops=None, arena_cache_size=refusal.value.least_bytes)


def test_micro_users_are_told_to_compile_one_signature():
    both = ethos_cp.compile(two_signatures())
    assert "--signature NAME" in both.notes[0] and "--signature NAME" in str(verify(two_signatures(), both.model))
    alone = ethos_cp.compile(two_signatures(), options=Options(signature="decode"))
    (signature,) = read(alone.model).model.signatureDefs
    assert (signature.signatureKey, signature.subgraphIndex, alone.notes) == (b"decode", 0, ())
    with pytest.raises(InputError, match="the nearest is decode"):
        ethos_cp.compile(two_signatures(), options=Options(signature="decoder"))


def test_a_wrong_second_signature_fails_verification():
    other = joined(network(16, 8), network(32, 4, seed=2))
    assert "of subgraph 1" in verify(two_signatures(), ethos_cp.compile(other).model).difference


def test_a_body_that_overwrites_its_callers_tensor_is_a_hazard():
    image = ethos_cp.compile(MODELS["loop whose input lives on"]()).image
    kept, (flag,) = image.outputs[-1], image.later[1].outputs
    hazards = simulator_for(image).hazards(replace(image, offsets=image.offsets | {flag: image.offsets[kept]}))
    assert (hazards[0].kind, hazards[0].subgraph) == (Kind.COLLISION, 1)
    assert not simulator_for(image).hazards(image)


def test_a_loop_that_changes_shapes_is_passed_through_with_the_reason():
    main, _, body = read(MODELS["loop"]()).subgraphs
    built = ethos_cp.compile(joined(main, condition(shape=(1, 2)), body))
    assert [step.op.kind for step in built.cpu_ops] == ["WHILE", "LESS", "ADD", "CONV_2D", "CONV_2D"]
    assert re.match("subgraph 2 is passed through whole.*export fixed shapes", built.cpu_ops[-1].reason)


def test_recursion_is_refused():
    main = read(MODELS["branch"]()).graph
    with pytest.raises(InputError, match="runs itself"):
        ethos_cp.compile(joined(main, main, network(8)))


def recurrent(seed=0):
    b = layers.Grower("int8", seed, 0)
    layers.lstm(b, b.input((1, 2, 3, 8)))
    return b.graph(*b.outputs)


def test_state_in_the_plan_is_pointed_out_and_can_be_left_to_the_runtime():
    planned, left = (
        compile_and_verify(joined(recurrent()), cpu_ops=None, runtime_state=each) for each in (False, True)
    )
    assert any(tensor.is_variable for tensor in read_image(planned.model).offsets)
    assert re.search("February 2023.*--runtime-state", planned.notes[0])
    assert not any(tensor.is_variable for tensor in read_image(left.model).offsets) and not left.notes
    assert [step.op.kind for step in left.cpu_ops] == ["RESHAPE"] * 4


def test_each_signature_keeps_its_state_while_the_other_runs():
    file = read(compile_and_verify(joined(recurrent(), recurrent(1)), cpu_ops=None, require_npu=True).model)
    offsets = np.frombuffer(file.metadata("OfflineMemoryAllocation"), "<i4")[3:]
    # Micro looks a later subgraph's variable up by its index in that subgraph.
    assert [offsets[tensor.index] for tensor in file.tensor_lists[1] if tensor.is_variable] == [-1, -1]
