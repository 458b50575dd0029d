import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import ethos_cp
from devkit.builder import Builder
from devkit.targets import target_for
from ethos_cp.cli import main
from ethos_cp.formats.registry import read_compiled
from ethos_cp.formats.tflite import read, read_image, write_graph
from ethos_cp.hw.config import load_target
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
    for file, arena_bytes in ((data, footprint.host_arena_bytes), (model, 1 << 23)):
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


# The least arena with which AllocateTensors() succeeds, beyond the plan, for default builds on U55-128. Measured on
# TensorFlow Lite Micro of August 2026 with its Ethos-U kernel: for 32-bit Arm, for that with CMSIS-NN's buffer sizes
# for Helium, and for x86-64.
MEASURED = {
    "kws_dscnn": (464, 464, 784),
    "rnnoise": (1104, 1104, 1808),
    "mww_okay_nabu_v2": (5888, 5888, 7840),
    "keyword_scrambled": (15696, 17104, 17696),
    "movenet_lightning": (3024, 3024, 5136),
}


@pytest.mark.parametrize(("name", "measured"), MEASURED.items())
def test_the_allowance_is_just_above_what_real_builds_need(corpus, name, measured):
    data = ethos_cp.compile(corpus / "models" / f"{name}.tflite", target_for()).model
    footprint, (plain, optimised, host) = Footprint.of(read_compiled(data), target_for()), measured
    assert plain <= footprint.allowance_bytes <= 1.25 * plain + 512
    assert optimised <= footprint.allowance_bytes + footprint.optimised_kernel_bytes <= 1.25 * optimised + 512
    assert host <= footprint.host_arena_bytes - footprint.arena_bytes


EDGES = """
#include <stdio.h>
#include "net_vela.h"
static const int shape[NET_INPUT_0_RANK] = NET_INPUT_0_SHAPE;
int main(void) {
    NET_INPUT_0_TYPE input[NET_INPUT_0_BYTES];
    printf("%s %d %d %d ", NET_INPUT_0_NAME, (int)sizeof input, shape[3], 1 -NET_INPUT_0_ZERO_POINT);
    printf("%a %d %d", NET_OUTPUT_0_SCALE, NET_RESOURCE_VARIABLE_COUNT, NET_TENSOR_ARENA_BYTES);
    return 0;
}
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")
def test_the_header_describes_integer_edges_and_suits_a_64_bit_host(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    b = Builder()
    x = b.input((1, 4, 4, 3), "float32")
    y = b.conv(b.unary("QUANTIZE", x, dtype="int8", quant=(0.1, -7)), 8)
    b.op("DEQUANTIZE", [y], dtype="float32")
    Path("net.tflite").write_bytes(b.build())
    assert main(["net.tflite", "--integer-io", "--self-test", "--output-dir", "."]) == 0
    Path("user.c").write_text(EDGES)
    subprocess.run(["cc", "-std=c99", "-Wall", "-Werror", "user.c", "-o", "user"], check=True)
    *facts, scale, variables, arena_bytes = subprocess.run(["./user"], capture_output=True, text=True).stdout.split()
    assert (facts, float.fromhex(scale), variables) == ([x.name, "48", "3", "8"], y.quantisation.scale, "0")
    footprint = Footprint.of(read_compiled(Path("net_vela.tflite").read_bytes()), load_target())
    assert int(arena_bytes) == footprint.host_arena_bytes > footprint.tensor_arena_bytes
