from dataclasses import replace

import pytest

from ethos_cp.plan.check import check
from ethos_cp.plan.problem import Limits, LutSpec, Mode, Overlap, Problem, Step, StorageChoice, Value
from ethos_cp.plan.solution import BoxId, LutUse
from tests.plan.problems import UNIT, chain_problem, fastest, prefetching_problem, sliding_problem


def moved(plan, key, address):
    return replace(plan, addresses={**plan.addresses, key: address})


def with_selection(plan, **changes):
    return replace(plan, selection=replace(plan.selection, **changes))


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda plan: moved(plan, BoxId("value", 1), plan.addresses[BoxId("value", 0)]), "share bytes"),
        (lambda plan: moved(plan, BoxId("value", 0), 4 * UNIT), "beyond the memory limit"),
        (lambda plan: moved(plan, BoxId("value", 0), 8), "misaligned"),
        (lambda plan: with_selection(plan, modes=plan.selection.modes[:1]), "do not cover"),
        (
            lambda plan: replace(plan, boxes={k: b._replace(size_bytes=UNIT) for k, b in plan.boxes.items()}),
            "too small",
        ),
        (lambda plan: replace(plan, boxes={k: b._replace(last=b.first) for k, b in plan.boxes.items()}), "short-lived"),
        (lambda plan: replace(plan, cycles=plan.cycles - 1), "claims 19 cycles, but takes 20"),
        (lambda plan: replace(plan, cycles=plan.cycles + 1), "claims 21 cycles, but takes 20"),
    ],
)
def test_the_checker_catches_a_spoilt_placement(spoil, complaint):
    problem, limits = sliding_problem(), Limits(4 * UNIT)
    plan = fastest(problem, limits.memory_bytes).plan
    assert check(problem, limits, plan) == []
    assert any(complaint in fault for fault in check(problem, limits, spoil(plan)))


@pytest.mark.parametrize(
    ("uses", "complaint"),
    [
        ([(0, True), (0, True), (0, False)], "is not in slot 0"),
        ([(0, True), (2, True), (0, False)], "no legal slot"),
    ],
)
def test_the_checker_catches_a_table_that_is_not_there(uses, complaint):
    small, large = LutSpec(0, 1, 10), LutSpec(1, 4, 10)
    problem = chain_problem([small, large, small])
    spoilt = with_selection(fastest(problem, 0).plan, luts={step: LutUse(*use) for step, use in enumerate(uses)})
    assert any(complaint in fault for fault in check(problem, Limits(0), spoilt))


def test_the_checker_catches_a_value_in_another_storage():
    value = Value("v", 0, 0, (StorageChoice(UNIT), StorageChoice(2 * UNIT)))
    problem, limits = Problem((Step("a"),), (value,), (Mode(0, 0, 1, 2 * UNIT, ((0, 1),)),)), Limits(2 * UNIT)
    plan = fastest(problem, limits.memory_bytes).plan
    assert check(problem, limits, plan) == []
    assert check(problem, limits, with_selection(plan, storages=(0,))) == ["step 0 expects v in another storage"]


def test_the_checker_catches_modes_over_the_flash_limit():
    problem = Problem((Step("a"),), (), (Mode(0, 0, 1, 0, flash_bytes=10),))
    plan = fastest(problem, 0).plan
    assert check(problem, Limits(0, 10), plan) == []
    assert check(problem, Limits(0, 9), plan) == ["the modes exceed the flash limit"]


def test_the_checker_catches_weights_held_across_a_barrier():
    problem, limits = prefetching_problem(50), Limits(5 * UNIT)
    plan = fastest(problem, limits.memory_bytes).plan
    assert plan.boxes[BoxId("preload", 1)].first == 0
    barred = replace(problem, steps=(Step("a", is_barrier=True), Step("b")))
    assert check(barred, limits, plan) == [f"{BoxId('preload', 1)} is held across a barrier"]


def test_the_checker_catches_a_table_kept_across_a_barrier():
    lut = LutSpec(0, 1, 10)
    problem = chain_problem([lut, None, lut])
    plan = fastest(problem, 0).plan
    assert check(problem, Limits(0), plan) == []
    barred = replace(problem, steps=(problem.steps[0], Step("cpu", is_barrier=True), problem.steps[2]))
    assert check(barred, Limits(0), plan) == ["the table of step2 is not in slot 0"]


def test_the_checker_allows_in_place_only_at_one_address():
    values = tuple(Value(name, 0, 0, (StorageChoice(2 * UNIT),)) for name in "ab")
    mode = Mode(0, 0, 1, 2 * UNIT, ((0, 0), (1, 0)), overlap=Overlap(0, 1, 2 * UNIT, 2 * UNIT, in_place=True))
    problem = Problem((Step("a"),), values, (mode,))
    plan = fastest(problem, 2 * UNIT).plan
    assert check(problem, Limits(3 * UNIT), plan) == []
    (fault,) = check(problem, Limits(3 * UNIT), moved(plan, BoxId("value", 1), UNIT))
    assert "share bytes" in fault
