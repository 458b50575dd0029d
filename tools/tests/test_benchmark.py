from pathlib import Path

import pytest

import ethos_cp
from devkit.bundled import MODELS
from ethos_cp import Options
from ethos_cp.analysis.results import result_table
from tools.benchmark import bench, run, suites, tables

ROOT = Path(__file__).parents[2]


def test_a_run_verifies_resumes_and_names_no_path(tmp_path):
    pytest.importorskip("ethosu.vela")
    flags = ["--models=tiny_keywords", f"--work={tmp_path}/work", f"--results={tmp_path}", "--jobs=1", "--resume=test"]
    command = [str(MODELS), *flags, "--suites", "default", "size"]
    assert run.main(command) == 0
    first = [(tmp_path / name).read_text() for name in ("default.csv", "size.csv")]
    assert not any("/" in text for text in first)
    default, size = (ethos_cp.read_results(tmp_path / name) for name in ("default.csv", "size.csv"))
    assert default.verified.tolist() == size.verified.tolist() == [True, True]
    assert (default[["wall_seconds", "vela_wall_seconds", "peak_memory_bytes"]] > 0).all(axis=None)
    assert (size.vela_sram_bytes <= default.vela_sram_bytes).all()
    assert run.main(command) == 0
    assert [(tmp_path / name).read_text() for name in ("default.csv", "size.csv")] == first  # times too
    page = tables.filled((ROOT / "docs/benchmark.md").read_text(), tmp_path)
    assert "| Builds that compile and verify | 4 of 4 |" in page
    assert "| Size compiles proved least | 1 of 1 |" in page
    assert "the `levers` suite has not been run" in page


def test_a_wrong_file_does_not_count_as_verified(tmp_path):
    source = (MODELS / "tiny_keywords.tflite").read_bytes()
    good = ethos_cp.compile(source, suites.MAIN, Options())
    constants = good.image.calls[0].constants
    measured = bench.Bench(MODELS / "tiny_keywords.tflite", tmp_path, 1, "test")
    assert measured._checked(good.model)["verified"]
    assert not measured._checked(good.model.replace(constants, bytes(len(constants))))["verified"]


def test_velas_side_is_its_fastest_build_that_fits():
    class Stub:
        name = "net"

        def vela_builds(self, _):
            builds = ((100, 50), (40, 90), (40, 80), (70, 45), (120, 10))  # the default build comes first
            same = {"arena_bytes": 0, "cpu_operators": 0, "cpu_kinds": ""}
            return [{"sram_bytes": sram, "cycles": cycles, "file_bytes": sram + 1, **same} for sram, cycles in builds]

        def ours(self, _, requests):
            return [{"budget_bytes": request.arena_cache_size, "cpu_kinds": "ADD"} for request in requests]

    default, least, *_ = suites.matched(Stub())
    assert (default["budget_bytes"], default["vela_cycles"], default["vela_file_bytes"]) == (100, 45, 71)
    assert (least["budget_bytes"], least["vela_cycles"], least["same_cpu_operators"]) == (40, 80, False)


def test_a_measure_is_a_geometric_mean_over_like_models():
    same = {"solver": "cpsat", "accelerator": "ethos-u55-128", "vela_budget": "default", "verified": True}
    same |= {f"{side}{name}": 100 for side in ("", "vela_") for name in ("sram_bytes", "file_bytes", "wall_seconds")}
    builds = result_table(
        same | {"model": model, "cycles": cycles, "vela_cycles": 100, "same_cpu_operators": model != "apart"}
        for model, cycles in (("a", 25), ("b", 144), ("apart", 900))
    )
    assert "default build | 2 | 0.600 | 1.440 (b) |" in tables.measures(lambda _: builds)


def test_the_published_tables_are_those_of_the_published_results():
    for page in tables.PAGES:
        text = (ROOT / page).read_text()
        assert tables.filled(text, ROOT / run.RESULTS) == text, "run python -m tools.benchmark.tables"
