"""The objective of the selection model. `plan.cost` computes the same figure for a finished selection."""

from ortools.sat.python.cp_model import LinearExpr

from ethos_cp.plan.cpsat.variables import Variables
from ethos_cp.plan.problem import Problem


def total_cycles(problem: Problem, v: Variables) -> LinearExpr:
    running = v.total(v.chosen, lambda mode: mode.cycles)
    waiting = v.total(v.chosen, lambda mode: mode.preload_cycles) - LinearExpr.sum(v.hidden_cycles)
    loading = LinearExpr.sum(
        [
            use.lut.load_cycles * (use.used - use.kept) + problem.lut_clash_cycles * use.clashes
            for use in v.luts.values()
        ]
    )
    return running + waiting + loading
