"""Every command on a TOSA model, and the forms of its output."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest

import ethos_cp
from devkit.targets import target_for
from devkit.tosa import blocks
from devkit.tosa.builder import TosaBuilder
from devkit.vela_builds import VelaRequest, compile_with_vela
from ethos_cp.cli import main
from ethos_cp.verify import verify
from tests.support import compile_and_verify

LINUX = {"cop_format": "COP2", "separate_io_regions": True}
MODELS = "denoiser_16x8 ds_cnn lstm mlp mobilenet_v2 resnet squeeze_excite tcn transformer unet yolo"


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    b = TosaBuilder()
    window = {"pad": (1,) * 4, "stride": (1, 1), "dilation": (1, 1), "acc_type": "int32"}
    x = first = b.input((1, 16, 8, 8))
    for depth in (32, 8):
        operands = b.random((depth, 3, 3, x.shape[3])), b.constant([0], "int32"), b.zero_point("int8")
        x = b.rescale(b.op("CONV2D", x, *operands, b.constant([0], "int8"), **window), "int8", 1e-3)
    Path("net.tosa").write_bytes(b.build(x, blocks.clamp(b, first)))
    return Path("net.tosa")


def run(*words):
    assert main(words) == 0


def test_compile_verify_inspect_and_rebuild(model, capsys):
    run(model, "--report", "--memory-map", "--verbose-all", "--show-minimum-possible-allocation")
    assert "Tensor arena to declare" not in capsys.readouterr().out
    run("verify", model, "output/net_vela.npz")
    assert "TOSA reference model" in capsys.readouterr().out
    run("inspect", "output/net_vela.npz", "--json")
    raw = np.load("output/net_vela.npz", allow_pickle=False)
    assert json.loads(capsys.readouterr().out)["memory"]["arena_bytes"] == raw["scratch_shape"][0]
    assert raw["output_shape"].tolist() == [[1, 1, 1, 16, 8, 8]] * 2
    run(model, "--plan", "output/net_plan.json", "--output-dir", "again")
    assert Path("again/net_vela.npz").read_bytes() == Path("output/net_vela.npz").read_bytes()
    assert set(ethos_cp.read_tables("output/net_plan.json").layers.op_kind) == {"CONV2D", "CLAMP"}


def test_explore_and_compare_with_vela(model, capsys):
    run("explore", model, "--points", "3")
    assert len(ethos_cp.read_results("output/net_front.csv")) >= 2
    run("compare", model, "--vela")
    assert "vela" in capsys.readouterr().out.lower()


def test_it_can_be_wrapped_for_micro(model):
    run(model, "--output-format", "tflite", "--self-test", "--tensor-arena-size", "8192")
    run("verify", model, "output/net_vela.tflite")
    assert "TENSOR_ARENA" in Path("output/net_vela.h").read_text()


def test_a_flash_limit_counts_commands_and_constants(model):
    raw = compile_and_verify(model).image
    assert compile_and_verify(model, max_flash=raw.flash_bytes).image.flash_bytes <= raw.flash_bytes


@pytest.mark.parametrize(("npu", "mode"), [("ethos-u55-128", "Shared_Sram"), ("ethos-u65-256", "Dedicated_Sram")])
def test_separate_regions_and_the_second_header(model, npu, mode):
    image, usual = compile_and_verify(model, npu, mode, **LINUX).image, compile_and_verify(model, npu, mode).image
    (call,) = image.calls
    assert sorted(call.separate.values()) == [(3, 0), (4, 0), (4, 1024)]
    assert call.payload[:4] == b"COP2" and call.payload[60:64] == b"\xff" * 4
    assert struct.unpack_from("<IQ", call.payload, 48) == (2, image.cache_bytes or image.arena_bytes)
    assert not usual.calls[0].separate


def test_inputs_and_outputs_in_regions_of_their_own_leave_the_arena(model):
    small = [compile_and_verify(model, optimise="Size", **options).sram_bytes for options in (LINUX, {})]
    assert small[0] <= small[1] - 1024


@pytest.mark.parametrize(("npu", "mode"), [("ethos-u55-128", "Shared_Sram"), ("ethos-u65-256", "Dedicated_Sram")])
def test_one_kernel_between_separate_regions_needs_no_arena(npu, mode):
    b = TosaBuilder()
    model = b.build(b.op("BITWISE_NOT", b.input((1, 5, 4, 17))))
    assert compile_and_verify(model, npu, mode, cpu_tensor_alignment=256, **LINUX).image.arena_bytes == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--separate-io-regions"], "add --cop-format COP2"),
        (["--separate-io-regions", "--cop-format=COP2", "--emit-c"], "is for raw output"),
        (["--signature=main"], "no signatures"),
    ],
)
def test_flags_that_do_not_apply_are_refused(model, capsys, flags, message):
    assert main([model, *flags]) == 2
    assert message in capsys.readouterr().err
    assert not Path("output").exists()


@pytest.mark.parametrize(("turn", "name"), list(enumerate(MODELS.split())))
def test_a_real_export_verifies_and_so_does_velas_build(corpus, turn, name):
    """The benchmark has every NPU and goal."""
    source, npu = (
        (corpus / f"tosa/{name}.tosa").read_bytes(),
        ("ethos-u55-32", "ethos-u55-128", "ethos-u65-256")[turn % 3],
    )
    compile_and_verify(source, npu, solver="greedy", optimise=("Size", "Performance")[turn % 2])
    assert verify(source, compile_with_vela(source, VelaRequest(npu)), runs=2).ok


def test_a_file_for_the_u85_is_refused_by_name(corpus):
    with pytest.raises(ethos_cp.UnmetRequestError, match=r"(?s)2 operators.*GREATER 15.*SELECT 18"):
        ethos_cp.compile(corpus / "tosa/masked_attention_u85.tosa", target_for("ethos-u55-128", "Shared_Sram"))
