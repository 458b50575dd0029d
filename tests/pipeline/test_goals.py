import re
import subprocess
import sys
from itertools import pairwise

import pytest

import ethos_cp
from devkit.builder import Builder
from devkit.bundled import MODELS
from devkit.targets import U55_NPUS, target_for
from ethos_cp import BudgetError, Options, UnmetRequestError
from ethos_cp.formats.tflite import read_image
from ethos_cp.pipeline import goals, limits
from ethos_cp.schedule.modes import Candidates
from ethos_cp.verify import judge, run_reference, without_softmax
from tests.support import compile_and_verify

RESNET = MODELS / "tiny_resnet.tflite"


def build(model=RESNET, **options):
    return ethos_cp.compile(model, target_for(), Options(**options))


@pytest.fixture(scope="module")
def smallest():
    return build(optimise="Size")


@pytest.fixture(scope="module")
def default():
    return build()


def test_every_budget_is_kept_and_more_memory_is_never_predicted_slower(smallest, default):
    step = (default.sram_bytes - smallest.sram_bytes) // 5
    budgets = [smallest.sram_bytes + step * index for index in range(8)]
    found = [compile_and_verify(RESNET, solver="cpsat", arena_cache_size=budget) for budget in budgets]
    assert all(read_image(each.model).arena_bytes <= budget for each, budget in zip(found, budgets, strict=True))
    assert all(more.predicted_cycles <= less.predicted_cycles for less, more in pairwise(found))
    assert found[-1].cycles < found[0].cycles


@pytest.mark.parametrize("goal", ["Size", "Performance"])
def test_sixteen_bytes_under_the_least_is_refused_with_the_least_and_a_layer(smallest, goal):
    with pytest.raises(BudgetError, match=f"{smallest.sram_bytes} bytes, set by [A-Z_2]+ [0-9]+ '") as refusal:
        build(optimise=goal, arena_cache_size=smallest.sram_bytes - 16)
    assert refusal.value.least_bytes == smallest.sram_bytes


def test_the_least_sram_is_proved_and_its_price_is_named(smallest, default):
    assert (smallest.status, smallest.bound) == ("optimal", smallest.sram_bytes)
    assert 0 < smallest.floor_bytes <= smallest.sram_bytes < default.sram_bytes
    assert any("a quarter more SRAM would save" in note for note in smallest.notes)


def test_size_under_a_cycle_limit_takes_only_the_sram_that_the_limit_needs(smallest, default):
    limit = (smallest.cycles + default.cycles) // 2
    found = build(optimise="Size", max_cycles=limit)
    assert found.cycles <= limit
    assert smallest.sram_bytes < found.sram_bytes < default.sram_bytes


@pytest.mark.parametrize("goal", ["Size", "Performance"])
def test_a_flash_limit_is_kept(goal, smallest, default):
    limit = len((smallest if goal == "Size" else default).model) - 32
    assert len(build(optimise=goal, max_flash=limit).model) <= limit


@pytest.mark.parametrize("limit", [{"max_cycles": 100}, {"max_flash": 100}])
def test_a_limit_that_cannot_be_kept_is_refused_with_the_best_figure(limit):
    with pytest.raises(UnmetRequestError, match=r"\d+ (cycles \(.* ms\)|bytes), over the limit of 100"):
        build(**limit)


def three_layers():
    b = Builder()
    return b.build(b.conv(b.conv(b.conv(b.input((1, 12, 8, 4)), 16, 3), 24, 3), 4, 1))


def refusal_bytes(target, max_flash):
    """The smallest file that the refusal of a limit names."""
    with pytest.raises(UnmetRequestError) as refusal:
        ethos_cp.compile(three_layers(), target, Options(solver="greedy", max_flash=max_flash))
    return int(re.search(r"has (\d+) bytes", str(refusal.value))[1])


@pytest.fixture
def budgets(monkeypatch):
    """Grows by each budget that is planned for."""
    planned, fastest = [], goals.Planner.fastest
    monkeypatch.setattr(goals.Planner, "fastest", lambda *args: planned.append(args[1]) or fastest(*args))
    return planned


@pytest.fixture
def refused(budgets):
    """For a limit on flash: the size that its refusal names, and the budgets that were planned first."""

    def refuse(max_flash):
        budgets.clear()
        return refusal_bytes(target_for(), max_flash), list(budgets)

    return refuse


def test_near_limits_on_flash_are_sought_among_the_same_budgets(refused):
    least_bytes, _ = refused(100)
    least_bytes, explored = refused(least_bytes - 400)
    assert len(explored) > 5
    assert refused(least_bytes - 1) == (least_bytes, explored)
    assert build(three_layers(), solver="greedy", max_flash=least_bytes).file_bytes == least_bytes


def test_only_cheap_budgets_are_tried_beyond_the_usual_number(refused, monkeypatch):
    least_bytes, _ = refused(100)
    monkeypatch.setattr(limits, "MAX_BUDGETS", 4)

    def tried(work):
        monkeypatch.setattr(limits, "QUICK_WORK", work)
        _, budgets = refused(least_bytes - 400)
        return len(budgets)

    assert 4 <= tried(0) < tried(500) < tried(10**6)


def test_searches_for_an_order_count_as_work(budgets, monkeypatch):
    b = Builder()
    x = b.input((1, 8))
    total, *products = (b.fully_connected(x, 64) for _ in range(4))
    for product in products:
        total = b.add(b.fully_connected(b.unary("TANH", total), 64), product)
    model, target = b.build(), target_for("ethos-u55-32")
    cycles = ethos_cp.compile(model, target, Options(arena_cache_size=1 << 20)).cycles
    monkeypatch.setattr(limits, "MAX_BUDGETS", 1)
    monkeypatch.setattr(limits, "MAX_QUICK_BUDGETS", 3)

    def tried(work):
        budgets.clear()
        monkeypatch.setattr(goals, "ORDER_WORK", work)
        with pytest.raises(UnmetRequestError):
            ethos_cp.compile(model, target, Options(max_cycles=cycles * 92 // 100))
        return len(budgets)

    assert tried(limits.QUICK_WORK) < tried(0)


def test_a_cascade_is_priced_once_for_all_sizes_of_cache(monkeypatch):
    target = target_for("ethos-u65-256", "Dedicated_Sram")
    least_bytes = refusal_bytes(target, 100)
    priced, price = [], Candidates._of_cascade
    monkeypatch.setattr(Candidates, "_of_cascade", lambda *args: priced.append(args) or price(*args))
    refusal_bytes(target, least_bytes - 400)
    assert len(priced) == len(set(priced)) > 0
    assert sum(candidates.striped.cache_info().hits for candidates in {each for each, _ in priced}) > len(priced)


def test_a_stricter_request_does_not_beat_a_looser_ones_bound():
    loose = build(arena_cache_size=200_000)
    for limit in ({"arena_cache_size": loose.sram_bytes - 16}, {"max_flash": len(loose.model) - 64}):
        strict = build(**{"arena_cache_size": 200_000} | limit)
        assert strict.objective >= loose.bound
    assert strict.bound <= strict.objective


def test_more_memory_does_not_turn_a_cycle_limit_into_a_refusal(smallest):
    met = build(arena_cache_size=2 * smallest.sram_bytes)
    for factor in (3, 4, 16):
        assert build(arena_cache_size=factor * smallest.sram_bytes, max_cycles=met.cycles).cycles <= met.cycles


def test_the_file_and_the_plan_do_not_depend_on_the_hash_seed():
    script = (
        "import ethos_cp, hashlib, sys\n"
        "found = ethos_cp.compile(sys.argv[1], options=ethos_cp.Options(arena_cache_size=40000))\n"
        "print(hashlib.sha256(found.model + found.plan_json.encode()).hexdigest())"
    )
    command = [sys.executable, "-c", script, str(MODELS / "tiny_mobilenet.tflite")]
    runs = [
        subprocess.run(command, env={"PYTHONHASHSEED": seed}, cwd=MODELS.parent, capture_output=True, check=True)
        for seed in "12"
    ]
    assert runs[0].stdout == runs[1].stdout


def test_the_api_prints_nothing(capfd):
    build()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("name", "npu"),
    list(
        zip(
            ("ad01", "resnet8", "kws_dscnn", "str_ww", "vww_96", "person_detect", "micro_speech"),
            (*U55_NPUS, U55_NPUS[2]),
            strict=True,
        )
    ),
)
def test_real_models_verify_under_both_solvers_also_without_their_softmax(corpus, name, npu):
    whole = (corpus / "models" / f"{name}.tflite").read_bytes()
    for model, solver, goal in ((whole, "cpsat", "Performance"), (without_softmax(whole), "greedy", "Size")):
        compilation = ethos_cp.compile(model, target_for(npu), Options(solver=solver, optimise=goal))
        verdict = judge(run_reference(model), compilation.model)
        assert verdict.ok, str(verdict)
        assert not compilation.program.cpu_ops


def test_a_cycle_limit_that_every_plan_just_misses_is_kept_by_tuning(monkeypatch):
    b = Builder()
    model = b.build(b.conv(b.depthwise(b.conv(b.input((1, 9, 7, 8)), 24, 3)), 8))
    request = {"solver": "greedy", "arena_cache_size": 4000}
    with monkeypatch.context() as patch:
        patch.setattr(goals, "near_misses", lambda *_: [])
        with pytest.raises(UnmetRequestError) as refusal:
            build(model, max_cycles=build(model, **request).cycles * 19 // 20, **request)
    limit = int(re.search(r"takes (\d+) cycles", str(refusal.value))[1]) - 1
    tuned = compile_and_verify(model, max_cycles=limit, **request)
    assert tuned.cycles <= limit
    assert ethos_cp.rebuild(model, tuned.plan_json.encode()).model == tuned.model
