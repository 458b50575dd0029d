"""The flags that fit a model to its firmware and to vendors' scripts, and what a compile explains."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

import ethos_cp
from devkit.builder import Builder
from devkit.bundled import MODELS
from devkit.subgraphs import accumulator, joined
from ethos_cp.analysis.vela import vela_command
from ethos_cp.formats.tflite import read

TALL = MODELS / "tiny_mobilenet.tflite"


def figure(summary, label):
    return int(re.search(rf"^{label} +([\d,]+)", summary, re.MULTILINE)[1].replace(",", ""))


def float_edges():
    b = Builder()
    x = b.conv(b.unary("QUANTIZE", b.input((1, 16, 16, 3), "float32"), dtype="int8"), 2, 3)
    b.op("DEQUANTIZE", [x], dtype="float32")
    return joined(b.graph(), signatures=["serve"])


@pytest.mark.parametrize("flags", [(), ("--ignore-ops", "MAX_POOL_2D"), ("--accelerator-config", "ethos-u65-256")])
def test_the_tensor_arena_is_a_hard_limit(build, refusal, flags):
    message = refusal("net.tflite", *flags, "--tensor-arena-size", 64, status=1)
    least = int(re.search(r"least that fits \D*(\d+).*raise --tensor-arena-size", message)[1])
    refusal("net.tflite", *flags, "--tensor-arena-size", least - 1, status=1)
    for size in (least, least + 100, 2 * least):
        assert figure(build(*flags, "--tensor-arena-size", size).out, "Tensor arena to declare") <= size


def test_what_cmsis_nn_adds_is_said(build):
    assert "CMSIS" not in build().out
    summary = build("--ignore-ops", "CONV_2D", "--optimise", "Size").out
    assert figure(summary, "CMSIS-NN's kernels add") > 0
    limit = figure(summary, "Tensor arena to declare")
    assert "more than --tensor-arena-size" in build("--ignore-ops", "CONV_2D", "--tensor-arena-size", limit).out


def test_a_float_edge_at_the_peak_points_to_integer_io(build, refusal, run):
    assert re.search("Arena peak: QUANTIZE 0.*\n.*--integer-io", before := build(model=float_edges()).out)
    assert "--integer-io" in refusal("net.tflite", "--arena-cache-size", 2000, status=1)
    after = build("--integer-io", "--arena-cache-size", 2000).out
    assert figure(after, "Planned arena") < figure(before, "Planned arena") and "CPU operators = 0" in after
    assert run("verify", "net.tflite", "output/net_vela.tflite").status == 0
    source, compiled = read(float_edges()), read(Path("output/net_vela.tflite").read_bytes())
    (signature,) = compiled.model.signatureDefs
    edges = [compiled.tensors[entry.tensorIndex] for entry in (*signature.inputs, *signature.outputs)]
    assert [(t.name, t.dtype) for t in edges] == [(t.name, "int8") for t in source.graph.inputs + source.graph.outputs]


def test_an_integer_front_end_passes_through(build, run):
    b = Builder()
    samples = b.op("CAST", [b.input((1, 40), "int32")], dtype="float32")
    b.op("MUL", [samples, b.constant([0.5], "float32")])
    assert "runs wholly on the CPU" in build(model=b.build()).out
    assert run("verify", "net.tflite", "output/net_vela.tflite").status == 0


def test_a_float_network_passes_through_only_if_asked(build, refusal, run):
    b = Builder("float32")
    b.fully_connected(b.input((1, 8)), 4)
    assert "runs wholly on the CPU" in build("--allow-float", model=b.build()).out
    assert run("verify", "net.tflite", "output/net_vela.tflite").status == 0
    assert re.search("a float model.*--allow-float", refusal("net.tflite"))


def test_the_header_counts_resource_variables(build):
    build("--allow-float", "--emit-c", model=accumulator())
    assert "#define NET_RESOURCE_VARIABLE_COUNT 1\n" in Path("output/net_vela.h").read_text()


@pytest.mark.parametrize(("text", "cycles"), [("2ms", 1_000_000), ("1.5 MS", 750_000), ("900us", 450_000)])
def test_a_cycle_limit_may_be_a_time(build, text, cycles):
    build("--max-cycles", text)
    assert json.loads(Path("output/net_plan.json").read_text())["options"]["max_cycles"] == cycles


def test_a_time_that_cannot_be_kept_is_refused_in_milliseconds(refusal):
    assert "(0.001 ms)" in refusal("net.tflite", "--max-cycles", "1us", status=1)
    assert "such as 2ms" in refusal("net.tflite", "--max-cycles", "2 minutes")


def test_balanced_is_the_knee_of_the_curve():
    options = ethos_cp.Options(solver="greedy")
    front = ethos_cp.explore(TALL, options=options)
    built = ethos_cp.compile(TALL, options=replace(options, optimise="Balanced"))
    assert (built.sram_bytes, built.cycles) == (front.knee.sram_bytes, front.knee.cycles)
    assert front.compilations[0].sram_bytes < built.sram_bytes < front.compilations[-1].sram_bytes
    assert ethos_cp.rebuild(TALL, built.plan_json.encode()).model == built.model


def test_a_wasteful_shape_is_named(build):
    def summary(width, depth):
        b = Builder()
        b.conv(b.input((1, 8, width, 32)), depth, 3)
        return build("--disable", "forms,column-folding", model=b.build()).out

    assert re.search("Slow layer: CONV_2D 0 .* ms, 100%.*17 channels .* 16 would .*odd width, 5", summary(5, 17), re.S)
    assert not re.search("channels take|odd width", summary(6, 16))


def test_compare_names_the_decision_that_differs():
    layers = ethos_cp.compare(TALL).layers
    differing = layers[layers.differs_in != "neighbours"]
    assert len(differing) and (differing.decided_cpsat != differing.decided_greedy).all()


def test_the_advice_for_aligned_corners_can_be_followed():
    def reasons(size):
        b = Builder()
        b.resize("RESIZE_BILINEAR", b.input((1, 16, 16, 4)), (size, size), align_corners=True)
        return [step.reason for step in ethos_cp.compile(b.build()).cpu_ops]

    assert re.search("aligned corners.*resize to 31x31", reasons(32)[0])
    assert not reasons(31)


def test_a_plan_that_gives_other_bytes_builds_with_a_warning(run):
    plan = Path(__file__).parents[1] / "pipeline" / "format_1_plan.json"
    npu = ethos_cp.read_tables(plan).summary.accelerator[0]
    result = run("net.tflite", "--accelerator-config", npu, "--plan", plan)
    assert result.status == 0 and "warning: the bytes differ" in result.err


def test_a_link_named_vela_is_not_taken_for_vela(tmp_path, monkeypatch):
    (tmp_path / "ethos-cp").touch(0o755)
    (tmp_path / "vela").symlink_to("ethos-cp")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("importlib.util.find_spec", lambda _: None)
    with pytest.raises(ethos_cp.InputError, match="not installed"):
        vela_command()
