"""The promises about SRAM that a user of Vela's flags can rely on."""

import json
import re
from pathlib import Path

import pytest

from devkit.builder import Builder

DEDICATED = "--accelerator-config", "ethos-u65-256", "--memory-mode", "Dedicated_Sram_384KB"


def chain(channels):
    builder = Builder()
    x = builder.input((1, 24, 24, 3))
    for _ in range(3):
        x = builder.conv(x, channels)
    return builder.build(x)


@pytest.fixture
def measure(run):
    """The arena and the cycles of a build."""

    def measure(*flags, channels=16):
        Path("net.tflite").write_bytes(chain(channels))
        result = run("net.tflite", *flags)
        assert result.status == 0, result.err
        facts = json.loads(run("inspect", "output/net_vela.tflite", "--json").out)
        return facts["memory"]["arena_bytes"], facts["cycles"]

    return measure


def test_a_budget_that_cannot_be_met_fails_and_names_one_that_can(run, measure):
    least, _ = measure("--optimise", "Size")
    result = run("net.tflite", "--arena-cache-size", least - 16, "--output-dir", "none")
    assert (result.status, Path("none").exists()) == (1, False)
    assert str(least) in re.findall(r"\d+", result.err.replace(",", ""))
    assert "Warning: SRAM target for arena memory area exceeded." in result.out


def test_every_feasible_budget_is_kept_and_more_is_never_slower(measure):
    least, _ = measure("--optimise", "Size")
    budgets = [least, least + 1001, least * 3 // 2, least * 3]
    arenas, cycles = zip(*(measure("--arena-cache-size", budget) for budget in budgets), strict=True)
    assert all(arena <= budget for arena, budget in zip(arenas, budgets, strict=True))
    assert list(cycles) == sorted(cycles, reverse=True)


def test_one_more_channel_does_not_double_the_default_arena(measure):
    assert measure(channels=17)[0] < 1.5 * measure(channels=16)[0]


@pytest.mark.parametrize(
    ("flags", "line"),
    [
        ((), r"SRAM budget +[\d,]+ bytes, the default"),
        (("--arena-cache-size", 50000), r"SRAM budget +50,000 bytes, from --arena-cache-size"),
        (DEDICATED, r"SRAM budget +393,216 bytes, from the memory mode"),
    ],
)
def test_the_summary_states_the_budget_and_its_origin(build, flags, line):
    assert re.search(line, build(*flags, model=chain(16)).out)


def test_the_summary_says_when_the_bound_covers_a_narrow_search(build, monkeypatch):
    roomy = "--arena-cache-size", "1M"
    assert "narrow" not in build(*roomy, model=chain(16)).out
    monkeypatch.setattr("ethos_cp.schedule.problems.WIDE_KERNELS", 0)
    assert re.search("Scope of the search +narrow", build(*roomy, model=chain(16)).out)


def test_a_memory_mode_that_grants_more_than_the_default_is_pointed_out(build):
    areas = "const_mem_area=Axi1\narena_mem_area=Axi0\ncache_mem_area=Axi0"
    Path("board.ini").write_text(f"[Memory_Mode.Board]\n{areas}\narena_cache_size=900000\n")
    flags = "--config", "board.ini", "--memory-mode", "Board"
    assert "--arena-cache-size 900000 would use them" in build(*flags).out
    assert "would use" not in build(*flags, "--arena-cache-size", 900000).out
