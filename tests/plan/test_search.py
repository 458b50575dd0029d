from dataclasses import replace

import pytest

from ethos_cp.errors import InternalError
from ethos_cp.options import Options
from ethos_cp.plan import bounds
from ethos_cp.plan.cpsat.selection import Selector
from ethos_cp.plan.prefetch import Prefetched
from ethos_cp.plan.problem import LutSpec, Mode, Problem, Step
from ethos_cp.plan.search import Search
from ethos_cp.plan.solution import status_of
from tests.plan.problems import (
    UNIT,
    brute_force,
    chain_problem,
    fastest,
    prefetching_problem,
    random_problem,
    sliding_problem,
)


def status(result):
    return status_of(result.proof, result.plan.cycles, result.proof.bound_cycles)


def test_the_random_problems_have_every_feature():
    problems = [random_problem(seed) for seed in range(60)]
    chosen = [p.modes[i] for p in problems for i in Search(p, Options()).smallest().plan.selection.modes]
    assert sum(any(step.is_barrier for step in problem.steps) for problem in problems) >= 10
    assert sum(bool(mode.scratch) for mode in chosen) >= 5
    assert sum(bool(mode.overlap and mode.overlap.in_place) for mode in chosen) >= 5


@pytest.mark.parametrize("seed", range(60))
def test_the_optimum_equals_brute_force_and_never_loses_to_greedy(seed):
    problem = random_problem(seed)
    for spare in (0, 1, 3):
        cap_bytes = bounds.least_bytes(problem) + spare * UNIT
        best, heuristic = (fastest(problem, cap_bytes, solver=solver) for solver in ("cpsat", "greedy"))
        assert (best and best.proof.bound_cycles) == brute_force(problem, cap_bytes)
        if best:
            assert status(best) != "greedy"
        if heuristic:
            assert status(heuristic) == "greedy"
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


def test_a_selection_that_cannot_be_placed_is_cut_off_and_the_proof_still_holds():
    result = fastest(sliding_problem(), 3 * UNIT)
    assert (result.plan.cycles, status(result), result.proof.cuts) == (30, "optimal", 1)
    assert fastest(sliding_problem(), 4 * UNIT).plan.cycles == 20


def test_a_selection_that_cannot_be_mended_gives_way_to_one_with_slack_and_not_to_the_smallest(monkeypatch):
    modes = tuple(Mode(0, 0, 100 - size, size * UNIT, scratch=(size * UNIT,)) for size in (2, 8, 10))
    monkeypatch.setattr("ethos_cp.plan.repair.packable", lambda *_: None)
    assert fastest(Problem((Step("a"),), (), modes), 10 * UNIT, solver="greedy").plan.cycles == 92


@pytest.mark.parametrize(("streamed_cycles", "cycles"), [(50, 140), (20, 120)])
def test_prefetch_that_finds_no_room_is_charged_or_selected_away(monkeypatch, streamed_cycles, cycles):
    assert fastest(prefetching_problem(streamed_cycles), 5 * UNIT).plan.cycles == 110
    monkeypatch.setattr(
        "ethos_cp.plan.finish._Prefetcher.best", lambda self, _: Prefetched(0, dict(self.boxes.boxes), self.addresses)
    )
    assert fastest(prefetching_problem(streamed_cycles), 5 * UNIT).plan.cycles == 110  # by the prefetch model
    monkeypatch.setattr("ethos_cp.plan.finish.MOST_WINDOWS", 0)
    result = fastest(prefetching_problem(streamed_cycles), 5 * UNIT)
    assert (result.plan.cycles, status(result), result.proof.bound_cycles) == (cycles, "feasible", 110)


def test_a_bound_above_a_known_plan_is_an_internal_error(monkeypatch):
    solve = Selector.solve
    monkeypatch.setattr(Selector, "solve", lambda *arguments: solve(*arguments)._replace(bound_cycles=21))
    with pytest.raises(InternalError, match="20 cycles beats the proved bound of 21"):
        fastest(sliding_problem(), 4 * UNIT)


@pytest.mark.parametrize("solver", ["cpsat", "greedy"])
@pytest.mark.parametrize(("sequence", "large_slots", "loads"), [("abcbcDEb", 8, 6), ("abCbCDaC", 4, 5)])
def test_table_loads_are_minimal(sequence, large_slots, loads, solver):
    luts = [LutSpec(ord(name), large_slots if name.isupper() else 1, 100) for name in sequence]
    result = fastest(chain_problem(luts), 0, solver=solver)
    assert sum(use.loads for use in result.plan.selection.luts.values()) == loads


def test_no_time_for_the_solver_gives_the_greedy_plan_and_says_so():
    result = fastest(random_problem(1), 10 * UNIT, time_limit=0)
    assert (status(result), result.proof.stopped_by) == ("greedy", "time limit")


def test_an_interrupt_gives_the_best_plan_so_far(monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("ethos_cp.plan.cpsat.selection.Selector.solve", interrupted)
    result = fastest(random_problem(1), 10 * UNIT)
    assert (status(result), result.proof.stopped_by) == ("greedy", "interrupt")


def test_the_wall_clock_guard_is_reported(monkeypatch):
    monkeypatch.setattr("ethos_cp.plan.cpsat.engine.GUARD_SECONDS", -1e6)
    result = fastest(random_problem(1), 10 * UNIT)
    assert (status(result), result.proof.stopped_by) == ("greedy", "wall clock")


def test_a_search_that_stalls_near_its_bound_stops_unless_it_must_prove(monkeypatch):
    problem = prefetching_problem(50)
    problem = replace(problem, modes=tuple(mode._replace(cycles=mode.cycles + 10**6) for mode in problem.modes))
    solve = Selector._solve

    def slow_to_prove(self, engine, hint, on_solution, **limits):
        answer = solve(self, engine, hint, on_solution, **limits)
        return answer._replace(outcome="feasible", bound_cycles=0) if limits else answer

    monkeypatch.setattr(Selector, "_solve", slow_to_prove)
    stalled, proved = (fastest(problem, 4 * UNIT, prove=prove) for prove in (False, True))
    assert (status(stalled), stalled.proof.stopped_by) == ("feasible", "stalled")
    assert (status(proved), proved.proof.stopped_by) == ("optimal", None)
