import re
import shutil
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest

import ethos_cp
from devkit.bundled import MODELS
from ethos_cp.analysis import vela


@pytest.fixture
def model(run):
    return Path(shutil.copy(MODELS / "tiny_resnet.tflite", "net.tflite")).read_bytes()


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("src", "href")) or name.startswith("on")]


def test_a_plan_rebuilds_the_same_files(build, refusal, run, model):
    build("--optimise", "Size")
    assert run("net.tflite", "--plan", "output/net_plan.json", "--output-dir", "again").status == 0
    assert all(Path("again", path.name).read_bytes() == path.read_bytes() for path in Path("output").iterdir())
    message = refusal("net.tflite", "--plan", "output/net_plan.json", "--accelerator-config", "ethos-u55-32")
    assert "net_plan.json: the plan was made for ethos-u55-256" in message


def test_the_report_is_offline_and_escapes_names(build, model):
    hostile = model.replace(b"conv_2d", b"<i>\"&\x1b'")
    assert hostile != model
    build("--report", "--memory-map", "--ignore-ops", "ADD", model=hostile)
    text = Path("output/net_report.html").read_text(encoding="utf-8")
    page = Page(text)
    assert (page.tags.count("svg"), page.tags.count("table"), page.links) == (5, 2, ["data:,"])
    assert not {"i", "script"} & set(page.tags)
    assert "&lt;i&gt;&quot;&amp;\\x1b&#x27;" in text
    assert not re.search(r"url\(|@import", text)
    arena_bytes = ethos_cp.read_tables("output/net_plan.json").summary.arena_bytes[0]
    assert f"of {arena_bytes:,} bytes" in "".join(ElementTree.parse("output/net_memory.svg").getroot().itertext())


@pytest.mark.parametrize(
    ("flags", "charts"),
    [(("--accelerator-config", "ethos-u65-256"), {"cache", "arena"}), (("--ignore-ops", "CONV_2D"), {"arena"})],
)
def test_the_report_maps_each_memory_in_use(build, model, flags, charts):
    build("--report", *flags)
    assert set(re.findall(r'aria-label="The (\w+) in', Path("output/net_report.html").read_text("utf-8"))) == charts


def test_explore_prints_and_plots_the_curve(build, run, model):
    build()
    result = run("explore", "net.tflite", "--points", "3", "--against", "output/net_vela.tflite")
    assert (result.status, result.out.count("<- knee")) == (0, 1), result.err
    points = ethos_cp.read_results("output/net_front.csv")
    assert len(points) == 3
    assert all(f"{cycles:,}" in result.out for cycles in points.cycles)
    assert "net_vela.tflite" in ElementTree.parse("output/net_front.svg").getroot().itertext()


def test_compare_accounts_for_every_cycle_and_byte(build, run, model):
    pytest.importorskip("ethosu.vela")
    build()
    result = run("compare", "net.tflite", "--vela", "--against", "output/net_vela.tflite")
    assert result.status == 0, result.err
    builds = ethos_cp.read_results("output/net_compare.csv").set_index("build")
    assert builds.index.tolist() == ["cpsat", "greedy", "net_vela.tflite", "vela"]
    parts = [f"{part}_cycles" for part in ("conv", "depthwise", "pool", "elementwise", "wait")]
    assert builds[parts].sum(axis=1).tolist() == builds.cycles.tolist()
    assert (builds[["command_bytes", "constant_bytes", "other_bytes"]] > 0).all(axis=None)
    figures = ["sram_bytes", "file_bytes", "cycles", *parts]
    assert builds.loc["cpsat", figures].equals(builds.loc["net_vela.tflite", figures])
    assert builds.predicted_cycles["cpsat"] <= builds.predicted_cycles["greedy"]
    assert all(f"{cycles:,}" in result.out for cycles in builds.cycles)


@pytest.mark.parametrize("command", ["explore", "compare"])
def test_files_that_do_not_compare_are_refused(build, refusal, command, monkeypatch):
    build("--accelerator-config", "ethos-u55-32")
    compiled = "output/net_vela.tflite"
    assert "compiled for ethos-u55-32" in refusal(command, "net.tflite", "--against", compiled)
    assert "inputs or outputs differ" in refusal(command, MODELS / "tiny_keywords.tflite", "--against", compiled)
    assert "not compiled" in refusal(command, "net.tflite", "--against", "net.tflite")
    assert "nowhere" in refusal(command, "nowhere.tflite")
    monkeypatch.setattr(vela.importlib.util, "find_spec", lambda _: None)
    monkeypatch.setenv("PATH", "")
    assert "Vela is not installed" in refusal(command, "net.tflite", "--vela")
