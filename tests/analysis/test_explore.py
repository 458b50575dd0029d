from dataclasses import replace

import pytest

import ethos_cp
from devkit.bundled import MODELS
from devkit.targets import target_for
from ethos_cp import BudgetError, InputError, Options

MODEL = MODELS / "tiny_resnet.tflite"
GREEDY = Options(solver="greedy")


@pytest.mark.parametrize(
    ("target", "options"), [(target_for(), Options()), (target_for("ethos-u65-256", "Dedicated_Sram_384KB"), GREEDY)]
)
def test_the_curve_falls_from_the_least_sram_and_each_point_can_be_compiled(target, options):
    front = ethos_cp.explore(MODEL, target, options, points=4)
    points = front.points
    assert (len(points), points.knee.sum()) == (4, 1)
    assert (points.sram_bytes.diff()[1:] > 0).all()
    assert (points.cycles.diff()[1:] < 0).all()
    smallest = ethos_cp.compile(MODEL, target, replace(options, optimise="Size"))
    assert points.sram_bytes[0] == smallest.tables.summary.sram_bytes[0]
    for budget, point in zip(points.budget_bytes.tolist(), front.compilations, strict=True):
        assert ethos_cp.compile(MODEL, target, replace(options, arena_cache_size=budget)).model == point.model


def test_a_budget_ends_the_curve():
    with pytest.raises(BudgetError) as refusal:
        ethos_cp.explore(MODEL, target_for(), Options(arena_cache_size=16))
    least = refusal.value.least_bytes
    front = ethos_cp.explore(MODEL, target_for(), Options(arena_cache_size=least))
    assert front.points.budget_bytes.tolist() == [least]


def test_an_interrupt_keeps_the_points_so_far():
    def interrupt(progress):
        if progress.stage.startswith("2 of"):
            raise KeyboardInterrupt

    assert len(ethos_cp.explore(MODEL, target_for(), progress=interrupt).points) == 2


@pytest.mark.parametrize("arguments", [{"points": 1}, {"options": Options(optimise="Size")}])
def test_what_makes_no_curve_is_refused(arguments):
    with pytest.raises(InputError):
        ethos_cp.explore(MODEL, **arguments)
