import json
import re
from pathlib import Path

import pytest

import ethos_cp
from devkit.bundled import MODELS
from devkit.targets import target_for
from ethos_cp import InputError, Options
from ethos_cp.analysis.vela import build_with_vela
from ethos_cp.cli import main

MODEL = MODELS / "tiny_mobilenet.tflite"
CASES = {
    "cascades": (target_for(), Options(optimise="Size")),
    "cpu": (target_for("ethos-u55-32"), Options(ignore_ops=("ADD",))),
    "cache": (target_for("ethos-u65-512", "Dedicated_Sram_384KB"), Options()),
}


@pytest.fixture(scope="module", params=CASES)
def built(request):
    return ethos_cp.compile(MODEL, *CASES[request.param])


@pytest.fixture
def inspected(tmp_path, capsys):
    def inspected(compiled):
        (tmp_path / "file.tflite").write_bytes(compiled)
        assert main(["inspect", "--json", tmp_path / "file.tflite"]) == 0
        return json.loads(capsys.readouterr().out)

    return inspected


def assert_totals(tables, facts):
    summary, buffers, kernels = tables.summary.iloc[0], tables.buffers, tables.kernels
    assert kernels.cycles.sum() == summary.cycles == facts["cycles"] > 0
    assert kernels.macs.sum() == summary.macs == facts["macs"]
    assert kernels.groupby("segment").cycles.sum().tolist() == [each["cycles"] for each in facts["segments"]]
    for region in ("arena", "cache"):
        top = max((buffers.address + buffers.size_bytes)[buffers.region == region], default=0)
        assert top == summary[f"{region}_bytes"] == facts["memory"][f"{region}_bytes"]
    assert summary.file_bytes == facts["memory"]["file_bytes"]
    assert tables.cpu_ops.kind.tolist() == [each["kind"] for each in facts["cpu_operators"]]
    assert len(tables.shram) == len(kernels)
    assert (tables.shram.free_banks >= 0).all()
    assert len(tables.luts) == (tables.dmas.destination == "shram").sum() > 0
    assert tables.luts.slot.between(0, 7).all()


def test_totals_equal_what_inspect_reads(built, inspected):
    facts = inspected(built.model)
    assert_totals(built.tables, facts)
    assert_totals(ethos_cp.read_tables(built.model), facts)
    layers = built.tables.layers
    assert (layers.cycles.sum(), layers.macs.sum()) == (facts["cycles"], facts["macs"])
    assert layers.mac_use.between(0, 1).all()
    assert built.tables.cpu_ops.reason.notna().all()


def test_velas_files_have_tables(inspected):
    pytest.importorskip("ethosu.vela")
    compiled = build_with_vela(MODEL.read_bytes(), target_for(), Options(optimise="Size"))
    tables = ethos_cp.read_tables(compiled)
    assert_totals(tables, inspected(compiled))
    assert tables.layers.empty


def test_a_source_model_has_none():
    with pytest.raises(InputError, match="not compiled"):
        ethos_cp.read_tables(MODEL)


def test_the_documented_columns_are_the_real_ones(built):
    page = (Path(__file__).parents[2] / "docs/analysis.md").read_text()
    for name in built.tables.sheets:
        section = page.split(f"### {name}\n")[1].split("\n#")[0]
        documented = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|([^|]*)", section, re.MULTILINE)))
        assert sorted(documented) == sorted(getattr(built.tables, name).columns), name
