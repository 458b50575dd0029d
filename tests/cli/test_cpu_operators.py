"""Every operator that stays on the CPU is counted and named, and so is each that TensorFlow Lite Micro lacks."""

import re
from pathlib import Path

import pytest

from devkit.builder import Builder
from devkit.subgraphs import accumulator, joined
from ethos_cp.formats.tflite import read
from ethos_cp.ir.graph import Graph, Op, Tensor


def dense(seed):
    b = Builder(seed=seed)
    b.fully_connected(b.input((1, 16)), 16)
    return b


def test_the_subgraph_that_only_initialises_variables_is_not_counted(build):
    (main, start), layer = read(accumulator()).subgraphs, dense(0).graph()
    both = Graph(main.ops + layer.ops, main.inputs + layer.inputs, main.outputs + layer.outputs)
    assert re.findall(r"CPU: (\w+)", build(model=joined(both, start)).out) == [op.kind for op in main.ops]


def best_two():
    b = dense(0)
    x = b.ops[0].outputs[0]
    outputs = Tensor("values", (1, 2), "int8", x.quantisation), Tensor("indices", (1, 2), "int32")
    b.ops.append(Op("TOPK_V2", (x, b.constant(2)), outputs))
    return b.build(*outputs)


def cast_from_uint8():
    b = dense(0)
    return b.build(b.ops[0].outputs[0], b.op("CAST", [b.input((1, 4), "uint8")], dtype="float32"))


@pytest.mark.parametrize(("model", "missing"), [(best_two, "TOPK_V2"), (cast_from_uint8, "CAST .*uint8")])
def test_compile_and_verify_name_what_micro_lacks(build, run, model, missing):
    warning = f"TensorFlow Lite Micro cannot run this file, as it has no kernel for {missing}"
    assert re.search(warning, build("--emit-c", model=model()).out)
    assert re.search(warning, run("verify", "net.tflite", "output/net_vela.tflite").out)
    methods = set(re.findall(r"\.(Add\w+)\(", Path("output/net_vela.h").read_text()))
    assert methods - {"AddCast"} == {"AddEthosU"}


def test_nothing_is_said_of_operators_that_micro_has(build, run):
    assert "cannot run this file" not in build("--ignore-ops", "MAX_POOL_2D").out
    assert "cannot run this file" not in run("verify", "net.tflite", "output/net_vela.tflite").out
