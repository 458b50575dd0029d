from dataclasses import replace

import pytest

from ethos_cp.errors import InternalError
from ethos_cp.options import Options
from ethos_cp.plan import bounds
from ethos_cp.plan.check import check
from ethos_cp.plan.cpsat.selection import Selector
from ethos_cp.plan.prefetch import Prefetched
from ethos_cp.plan.problem import Home, Limits, Option, Overlap, Problem, Step, Table, Value
from ethos_cp.plan.search import Search
from ethos_cp.plan.solution import BoxId, TableUse
from tests.plan.problems import UNIT, brute_force, chain_problem, random_problem


def fastest(problem, cap_bytes, flash_bytes=None, **options):
    return Search(problem, Options(**options)).fastest(Limits(cap_bytes, flash_bytes))


@pytest.mark.parametrize("seed", range(60))
def test_the_optimum_equals_brute_force_and_never_loses_to_greedy(seed):
    problem = random_problem(seed)
    for spare in (0, 1, 3):
        cap_bytes = bounds.least_bytes(problem) + spare * UNIT
        best, heuristic = (fastest(problem, cap_bytes, solver=solver) for solver in ("cpsat", "greedy"))
        assert (best and best.proof.bound_cycles) == brute_force(problem, cap_bytes)
        if best:
            assert (best.proof.status == "optimal") == (best.plan.cycles == best.proof.bound_cycles)
        if heuristic:
            assert heuristic.proof.status == "greedy"
            assert heuristic.proof.bound_cycles <= best.plan.cycles <= heuristic.plan.cycles


@pytest.mark.parametrize("seed", range(15))
def test_the_optimum_under_a_flash_limit_equals_brute_force(seed):
    problem = random_problem(seed)
    cap_bytes = bounds.least_bytes(problem) + 2 * UNIT
    flash_bytes = bounds.least_flash_bytes(problem, cap_bytes) + 2
    best = fastest(problem, cap_bytes, flash_bytes)
    assert (best and best.proof.bound_cycles) == brute_force(problem, cap_bytes, flash_bytes)


@pytest.mark.parametrize("seed", range(30))
def test_the_smallest_plan_is_the_smallest_that_brute_force_can_place(seed):
    problem = random_problem(seed)
    least = next(size for size in range(0, 20 * UNIT, UNIT) if brute_force(problem, size) is not None)
    result = Search(problem, Options()).smallest()
    assert result.proof.bound_bytes <= result.plan.height_bytes() == least


def sliding_problem():
    """Each step may write one unit below its input. Two such steps in a row slide out of three units."""
    values = tuple(Value(f"v{i}", max(i - 1, 0), min(i, 1), (Home(2 * UNIT),)) for i in range(3))
    options = []
    for step in range(2):
        homes = ((step, 0), (step + 1, 0))
        options.append(Option(step, step, 10, 3 * UNIT, homes, overlap=Overlap(step, step + 1, UNIT, 2 * UNIT)))
        options.append(Option(step, step, 20 + step, 3 * UNIT, homes, overlap=Overlap(step, step + 1, 2 * UNIT, UNIT)))
    return Problem((Step("a"), Step("b")), values, tuple(options))


def test_a_selection_that_cannot_be_placed_is_cut_off_and_the_proof_still_holds():
    result = fastest(sliding_problem(), 3 * UNIT)
    assert (result.plan.cycles, result.proof.status, result.proof.cuts) == (30, "optimal", 1)
    assert fastest(sliding_problem(), 4 * UNIT).plan.cycles == 20


def prefetching_problem(streamed_cycles):
    """The second step's weights can arrive during the first, or be streamed."""
    values = Value("a", 0, 0, (Home(2 * UNIT),)), Value("b", 0, 1, (Home(2 * UNIT),))
    sliding = Overlap(0, 1, UNIT, UNIT)
    first = Option(0, 0, 100, 3 * UNIT, ((0, 0), (1, 0)), overlap=sliding, idle_cycles=100)
    resident = Option(1, 1, 10, 4 * UNIT, ((1, 0),), preloads=(2 * UNIT,), preload_cycles=30)
    streamed = Option(1, 1, streamed_cycles, 2 * UNIT, ((1, 0),))
    return Problem((Step("a"), Step("b")), values, (first, resident, streamed))


@pytest.mark.parametrize(("streamed_cycles", "cycles"), [(50, 140), (20, 120)])
def test_prefetch_that_finds_no_room_is_charged_or_selected_away(monkeypatch, streamed_cycles, cycles):
    assert fastest(prefetching_problem(streamed_cycles), 5 * UNIT).plan.cycles == 110
    monkeypatch.setattr(
        "ethos_cp.plan.finish._Prefetcher.best", lambda self, _: Prefetched(0, dict(self.boxes.boxes), self.addresses)
    )
    plan, proof = fastest(prefetching_problem(streamed_cycles), 5 * UNIT)
    assert (plan.cycles, proof.status, proof.bound_cycles) == (cycles, "feasible", 110)


def test_a_bound_above_a_known_plan_is_an_internal_error(monkeypatch):
    solve = Selector.solve
    monkeypatch.setattr(Selector, "solve", lambda *arguments: solve(*arguments)._replace(bound_cycles=21))
    with pytest.raises(InternalError, match="20 cycles beats the proved bound of 21"):
        fastest(sliding_problem(), 4 * UNIT)


@pytest.mark.parametrize("solver", ["cpsat", "greedy"])
@pytest.mark.parametrize(("sequence", "large_slots", "loads"), [("abcbcDEb", 8, 6), ("abCbCDaC", 4, 5)])
def test_table_loads_are_minimal(sequence, large_slots, loads, solver):
    tables = [Table(ord(name), large_slots if name.isupper() else 1, 100) for name in sequence]
    result = fastest(chain_problem(tables), 0, solver=solver)
    assert sum(use.loads for use in result.plan.selection.tables.values()) == loads


def test_no_time_for_the_solver_gives_the_greedy_plan_and_says_so():
    proof = fastest(random_problem(1), 10 * UNIT, time_limit=0).proof
    assert (proof.status, proof.stopped_by) == ("greedy", "time limit")


def test_an_interrupt_gives_the_best_plan_so_far(monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("ethos_cp.plan.cpsat.selection.Selector.solve", interrupted)
    proof = fastest(random_problem(1), 10 * UNIT).proof
    assert (proof.status, proof.stopped_by) == ("greedy", "interrupt")


def test_the_wall_clock_guard_is_reported(monkeypatch):
    monkeypatch.setattr("ethos_cp.plan.cpsat.engine.GUARD_SECONDS", -1e6)
    proof = fastest(random_problem(1), 10 * UNIT).proof
    assert (proof.status, proof.stopped_by) == ("greedy", "wall clock")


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
        (lambda plan: with_selection(plan, options=plan.selection.options[:1]), "do not cover"),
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
    small, large = Table(0, 1, 10), Table(1, 4, 10)
    problem = chain_problem([small, large, small])
    spoilt = with_selection(fastest(problem, 0).plan, tables={step: TableUse(*use) for step, use in enumerate(uses)})
    assert any(complaint in fault for fault in check(problem, Limits(0), spoilt))
