"""Every command on a U85, with a model whose layers include a chain and a gather."""

from pathlib import Path

import pytest

import ethos_cp
from devkit.builder import Builder

NPU = "--accelerator-config", "ethos-u85-512"


@pytest.fixture
def model(run):
    b = Builder()
    x = b.conv(b.input((1, 12, 8, 4)), 16, 3)
    x = b.conv(b.unary("TANH", b.add(x, b.conv(x, 16, 3))), 16)
    best = b.op("ARG_MAX", [x, b.constant(3)], x.shape[:3], "int32", output_type="INT32")
    table = b.random((16, 5))
    Path("net.tflite").write_bytes(b.build(b.op("GATHER", [table, best], (*best.shape, 5), "int8", table.quantisation)))


def test_a_compile_writes_every_output_and_its_plan_rebuilds_it(build, run, model):
    build(*NPU, "--report", "--memory-map", "--self-test", "--verbose-all")
    assert "buffers in use" in Path("output/net_report.html").read_text("utf-8")
    tables = ethos_cp.read_tables("output/net_plan.json")
    assert "gather" in tables.layers.operation.tolist()
    assert tables.layers.cycles.sum() == tables.summary.cycles[0]
    assert run("verify", "net.tflite", "output/net_vela.tflite").status == 0
    assert "Ethos_U85_512" in run("inspect", "output/net_vela.tflite").out
    assert run("net.tflite", *NPU, "--plan", "output/net_plan.json", "--output-dir", "again").status == 0
    assert Path("again/net_vela.tflite").read_bytes() == Path("output/net_vela.tflite").read_bytes()


def test_compare_and_explore_run_vela_too(run, model):
    assert run("compare", "net.tflite", *NPU, "--vela").status == 0
    builds = ethos_cp.read_results("output/net_compare.csv").set_index("build")
    parts = [f"{part}_cycles" for part in ("conv", "depthwise", "pool", "elementwise", "wait")]
    assert builds[parts].sum(axis=1).tolist() == builds.cycles.tolist()
    assert run("explore", "net.tflite", *NPU, "--points", "2", "--vela").status == 0


def test_velas_flag_switches_chains_off(build, model):
    def commands(*flags):
        build(*NPU, *flags)
        return len(ethos_cp.read_tables("output/net_plan.json").layers)

    assert commands() < commands("--disable-chaining", "--disable-fwd")


def test_a_vendors_limit_on_reads_slows_the_model_and_travels_with_the_file(build, run, model):
    def cycles(keys):
        Path("board.ini").write_text(f"[System_Config.Board]\ninherit = System_Config.Ethos_U85_SYS_DRAM_Mid\n{keys}")
        build(*NPU, "--config", "board.ini", "--system-config", "Board", "--memory-mode", "Shared_Sram")
        found = ethos_cp.read_tables("output/net_plan.json").summary.cycles[0]
        assert f" {found} cycles" in run("inspect", "output/net_vela.tflite").out
        return found

    assert cycles("") < cycles("Dram_max_reads = 1")
