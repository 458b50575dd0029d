import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import ethos_cp
from devkit.builder import Builder
from devkit.targets import target_for
from ethos_cp.cli import main
from ethos_cp.formats.registry import read_compiled
from ethos_cp.formats.tflite import read, read_image, write_graph
from ethos_cp.ir.graph import Graph, Op
from ethos_cp.options import Options
from ethos_cp.report.footprint import Footprint
from tests.formats.samples import small_model

SECTION = "__DATA,model" if sys.platform == "darwin" else ".rodata.model"
HOSTILE = '*/ "\n#error ??/ \\ \u00e9'

USER = r"""
#include <stdio.h>
#include "9 caf\u00e9-net_vela.h"
static const char *names[MODEL_9_CAF_NET_OPERATOR_COUNT] = {MODEL_9_CAF_NET_OPERATOR_NAMES};
static void add(void) { printf("registered|"); }
static struct { void (*AddEthosU)(void), (*AddMaxPool2D)(void); } resolver = {add, add};
int main(void) {
    MODEL_9_CAF_NET_REGISTER_OPERATORS(resolver);
    printf("%s|%s|%s|%d|", names[0], names[1], names[2], (int)((uintptr_t)model_9_caf_net_model % 16));
    printf("%d|", MODEL_9_CAF_NET_SRAM_BYTES);
    return !fwrite(model_9_caf_net_model, sizeof model_9_caf_net_model, 1, stdout);
}
""".replace(r"\u00e9", "\u00e9")


@pytest.mark.parametrize(("compiler", "language"), [("cc", "c99"), ("c++", "c++11")])
def test_the_files_compile_and_hold_the_model(tmp_path, monkeypatch, compiler, language):
    if shutil.which(compiler) is None:
        pytest.skip(f"no {compiler}")
    monkeypatch.chdir(tmp_path)
    graph = read(small_model()).graph
    result = replace(graph.outputs[0], name="result")
    custom = Op("CUSTOM", graph.outputs, (result,), custom_code=HOSTILE)
    (tmp_path / "9 caf\u00e9-net.tflite").write_bytes(write_graph(Graph((*graph.ops, custom), graph.inputs, (result,))))
    flags = f"--solver greedy --ignore-ops MAX_POOL_2D --emit-c --output-dir . --c-section {SECTION}"
    assert main(["9 caf\u00e9-net.tflite", *flags.split()]) == 0
    (tmp_path / "user.c").write_text(USER, encoding="utf-8")
    source = tmp_path / "9 caf\u00e9-net_vela.c"
    assert f'section("{SECTION}")' in source.read_text(encoding="utf-8")
    strict = ["-x", language[:-2], f"-std={language}", "-Wall", "-Wextra", "-pedantic", "-Werror"]
    subprocess.run([compiler, *strict, "user.c", source, "-o", "user"], check=True)
    model = source.with_suffix(".tflite").read_bytes()
    expected = f"registered|registered|ethos-u|MAX_POOL_2D|{HOSTILE}|0|{read_image(model).arena_bytes}|".encode()
    assert subprocess.run(["./user"], capture_output=True, check=True).stdout == expected + model


def wide_model():
    builder = Builder()
    return builder.build(builder.softmax(builder.mean(builder.conv(builder.input((1, 4, 4, 8)), 1024))))


def assert_the_runtime_fits(model):
    """With every operator left to the CPU, the real runtime can load our file, and so judge our figure."""
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    kinds = tuple({op.kind for op in read(model).graph.ops})
    data = ethos_cp.compile(model, target_for(), Options(ignore_ops=kinds)).model
    footprint = Footprint.of(read_compiled(data), target_for())
    outputs = []
    for file, arena_bytes in ((data, footprint.tensor_arena_bytes), (model, 1 << 23)):
        interpreter = runtime.Interpreter.from_bytes(file, arena_size=arena_bytes)
        for number, tensor in enumerate(read(model).graph.inputs):
            interpreter.set_input(np.arange(tensor.size).astype(tensor.dtype).reshape(tensor.shape), number)
        interpreter.invoke()
        outputs.append(interpreter.get_output(0).tobytes())
    assert outputs[0] == outputs[1]


@pytest.mark.parametrize("model", [small_model, wide_model])
def test_the_declared_arena_is_enough(model):
    assert_the_runtime_fits(model())


@pytest.mark.parametrize("name", ["kws_dscnn", "keyword_scrambled", "mnist_lstm", "mww_okay_nabu_v2", "person_detect"])
def test_the_declared_arena_is_enough_for_real_models(corpus, name):
    assert_the_runtime_fits((corpus / "models" / f"{name}.tflite").read_bytes())
