import json
import random
import re
from dataclasses import replace
from pathlib import Path

import pytest

import ethos_cp
from devkit.bundled import MODELS
from devkit.targets import target_for
from ethos_cp import InputError, Options
from ethos_cp.pipeline.plan_file import sealed
from ethos_cp.plan.search import Search
from ethos_cp.verify import verify
from tests.formats.samples import small_model

MODEL = MODELS / "tiny_resnet.tflite"
OPTIONS = Options(optimise="Size", max_block_dependency=2)
FORGERIES = (-1, 0, 1, 7, 16, 1 << 40, 0.5, None, True, "x", [], {}, [[]])


@pytest.fixture(scope="module")
def built():
    return ethos_cp.compile(MODEL, target_for(), OPTIONS)


def encoded(record):
    return json.dumps(record).encode()


def test_a_plan_repeats_and_states_the_solve(built):
    assert ethos_cp.compile(MODEL, target_for(), OPTIONS).plan_json == built.plan_json
    record = json.loads(built.plan_json)
    assert record["format_version"] == 1
    assert record["solver"].items() >= {"status": built.status, "objective": built.sram_bytes}.items()
    assert record["solver"]["bound"] <= built.sram_bytes


def test_a_plan_loads_into_the_same_tables(built):
    loaded = ethos_cp.read_tables(built.plan_json.encode())
    assert all(getattr(loaded, name).equals(getattr(built.tables, name)) for name in built.tables.sheets)


def test_a_plan_of_format_1_still_loads():
    """Never write this file again: it stands for the plans that users have kept."""
    tables = ethos_cp.read_tables(Path(__file__).with_name("format_1_plan.json"))
    assert tables.layers.cycles.sum() == tables.summary.cycles[0] > 0


def test_the_first_releases_plan_builds_within_its_sram():
    path = Path(__file__).with_name("format_1_plan.json")
    again, planned = ethos_cp.rebuild(small_model(), path), ethos_cp.read_tables(path).summary.iloc[0]
    assert verify(small_model(), again.model).ok
    assert again.sram_bytes <= planned.sram_bytes and again.target.npu.name == planned.accelerator
    assert again.notes[-1].startswith("the bytes differ") and "ethos-cp 0.1.0" in again.notes[-1]
    assert not ethos_cp.rebuild(small_model(), again.plan_json.encode()).notes


def test_an_earlier_releases_safe_decisions_stand_in_if_no_new_plan_fits(monkeypatch):
    def refuse(*_):
        raise ethos_cp.BudgetError("no plan fits", 1 << 20)

    monkeypatch.setattr("ethos_cp.pipeline.rebuild.meet_goal", refuse)
    path = Path(__file__).with_name("format_1_plan.json")
    again = ethos_cp.rebuild(small_model(), path)
    assert verify(small_model(), again.model).ok
    assert again.tables.buffers.equals(ethos_cp.read_tables(path).buffers) and again.status == "feasible"


def test_an_earlier_releases_plan_with_unsafe_rings_is_solved_again():
    """Never write this file again either."""
    path = Path(__file__).with_name("format_1_plan_with_nhwc_rings.json")
    planned, again = ethos_cp.read_tables(path), ethos_cp.rebuild(MODEL, path)
    assert "NHWC" in planned.buffers.query("kind == 'ring'").layout.tolist()
    assert verify(MODEL.read_bytes(), again.model).ok
    assert again.notes[-1].endswith(f"takes {again.sram_bytes:,} bytes of SRAM, where the plan took 12,544")
    assert ethos_cp.rebuild(MODEL, again.plan_json.encode()).model == again.model


def test_rebuilding_gives_the_same_files_without_solving(built, monkeypatch):
    monkeypatch.delattr(Search, "__init__")
    reformatted = json.dumps(json.loads(built.plan_json), sort_keys=True, indent=3).encode()
    again = ethos_cp.rebuild(MODEL, reformatted, target_for())
    assert (again.model, again.plan_json) == (built.model, built.plan_json)


def test_a_vendors_system_travels_with_the_plan():
    target = replace(target_for(), system_config="Board", core_clock=123e6)
    first = ethos_cp.compile(MODEL, target, Options())
    assert ethos_cp.rebuild(MODEL, first.plan_json.encode()).model == first.model


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"model": MODELS / "tiny_keywords.tflite"}, "another model"),
        ({"target": target_for("ethos-u55-64")}, "made for ethos-u55-128, .* not for ethos-u55-64"),
        ({"target": replace(target_for(), core_clock=1e6)}, "other clocks or memories"),
        ({"options": Options(arena_cache_size=64)}, "arena_cache_size=None, not 64"),
        ({"plan": b"\xff{"}, "not JSON"),
        ({"plan": b"[" * 100_000}, "not JSON"),
        ({"plan": b"[]"}, "no format_version"),
        ({"plan": b'{"format_version": 2}'}, "upgrade"),
        ({"plan": "missing.json"}, "missing.json"),
    ],
)
def test_a_plan_that_does_not_belong_is_refused(built, changes, reason):
    with pytest.raises(InputError, match=reason):
        ethos_cp.rebuild(**{"model": MODEL, "plan": built.plan_json.encode()} | changes)


def test_an_edit_is_noticed(built):
    record = json.loads(built.plan_json)
    record["solver"]["bound"] += 1
    with pytest.raises(InputError, match="edited"):
        ethos_cp.read_tables(encoded(record))


def test_a_plan_of_another_lowering_names_its_release_and_still_loads(built):
    record = json.loads(built.plan_json) | {"version": "0.0.1"}
    record["schedule"]["turns"].pop()
    again = ethos_cp.rebuild(MODEL, encoded(sealed(record)))
    assert re.search(r"ethos-cp 0\.0\.1.*kernels are not the model's", again.notes[-1])
    assert (again.sram_bytes, again.options.max_block_dependency) == (built.sram_bytes, 2)
    assert ethos_cp.read_tables(encoded(sealed(record))) == built.tables


def forge(record, chance):
    """Changes, drops or repeats one value somewhere."""
    parent, key = record, chance.choice([*record, *["schedule"] * len(record)])
    while isinstance(parent[key], dict | list) and parent[key] and chance.random() < 0.95:
        parent = parent[key]
        key = chance.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
    action = chance.random()
    if action < 0.1:
        del parent[key]
    elif action < 0.2 and isinstance(parent, list):
        parent.append(parent[key])
    elif action < 0.6 and type(parent[key]) is int:
        parent[key] += chance.choice((-16, -1, 1, 16, 4096))
    else:
        parent[key] = chance.choice(FORGERIES)


@pytest.mark.parametrize("seed", range(40))
def test_a_forged_plan_is_refused_or_solved_again_or_gives_the_same_streams(built, seed, monkeypatch):
    """Its checksum is made to match, so that the checks behind that are tried."""
    record = json.loads(built.plan_json)
    forge(record, random.Random(seed))
    monkeypatch.setattr("ethos_cp.pipeline.rebuild.meet_goal", lambda *_: built)  # any other streams are the forger's
    try:
        again = ethos_cp.rebuild(MODEL, encoded(sealed(record)))
    except InputError:
        return
    assert [call.payload for call in again.image.calls] == [call.payload for call in built.image.calls]
    assert ethos_cp.read_tables(again.plan_json.encode()).buffers.equals(built.tables.buffers)
