import random
from dataclasses import replace

import pytest

from ethos_cp.plan import bounds
from ethos_cp.plan.problem import Mode, Problem, Step
from ethos_cp.plan.prune import fastest_within, needed_cascades, unbeaten

STEPS = 6


def random_problem(seed):
    rng = random.Random(seed)
    spans = [(first, last) for first in range(STEPS) for last in range(first, min(first + 3, STEPS))]
    modes = [
        Mode(first, last, rng.randint(50, 100) * (last - first + 1), 16 * rng.randint(4, 40))
        for first, last in spans
        for _ in range(5)
    ]
    return Problem(tuple(Step(str(step)) for step in range(STEPS)), (), tuple(modes))


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("prune", [unbeaten, lambda modes: needed_cascades(modes, STEPS, 64)])
def test_pruning_drops_modes_but_slows_no_budget(prune, seed):
    problem = random_problem(seed)
    pruned = replace(problem, modes=tuple(problem.modes[index] for index in prune(problem.modes)))
    assert len(pruned.modes) < len(problem.modes)
    for cap_bytes in range(64, 16 * 41, 16):
        assert bounds.least_cycles(pruned, cap_bytes) == bounds.least_cycles(problem, cap_bytes)


@pytest.mark.parametrize(
    "difference", [{"storages": ((0, 1),)}, {"uses_lut": True}, {"wipes_luts": True}, {"last": 1}, {"memory_bytes": 16}]
)
def test_a_slower_mode_stays_if_it_offers_something_else(difference):
    fast, slow = Mode(0, 0, 100, 32), Mode(0, 0, 200, 32)
    assert unbeaten([fast, slow]) == [0]
    assert unbeaten([fast, slow._replace(**difference)]) == [0, 1]


def test_a_mode_that_is_faster_only_with_prefetch_stays_beside_the_other():
    streamed, resident = Mode(0, 0, 100, 32), Mode(0, 0, 80, 32, preloads=(16,), preload_cycles=50)
    assert unbeaten([streamed, resident]) == [0, 1]


def test_each_cap_keeps_its_fastest_mode():
    modes = [
        Mode(0, 0, cycles, size_bytes) for cycles, size_bytes in ((50, 16), (40, 32), (30, 48), (20, 64), (10, 80))
    ]
    assert fastest_within(modes, (0, 32, 70)) == [1, 3]
