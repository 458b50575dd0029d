"""Vela's flags that have no counterpart here. Each gets a note, or is refused if it would change the output."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from ethos_cp.errors import InputError
from ethos_cp.hw.config_values import parse_number

if TYPE_CHECKING:
    from ethos_cp.ir.graph import Graph

_ONE_CORE = "there is only one compiler core"
_NO_ESTIMATE = "the search uses the real size of encoded weights"
_NO_PARETO = "--optimise and --arena-cache-size set the goal"
_FROM_SYSTEM = "memory speeds come from --system-config"
_SOLVER_PLACES = "the solver decides where scales are kept"
_SOFTMAX_EXP_RANGE = 10.0


class _Idle(NamedTuple):
    takes_value: bool
    why: str


IDLE_FLAGS = {
    "--batch-size": _Idle(True, "the batch size comes from the model"),
    "--cache-bias-scale-tensor": _Idle(True, _SOLVER_PLACES),
    "--debug-force-legacy-core": _Idle(False, _ONE_CORE),
    "--debug-force-regor": _Idle(False, _ONE_CORE),
    "--dram-bandwidth": _Idle(True, _FROM_SYSTEM),
    "--enable-debug-db": _Idle(False, "no debug database is written; the plan file records every decision"),
    "--experimental-softmax-int16-neg-exp-range": _Idle(True, "softmax always matches the reference kernel"),
    "--force-symmetric-int-weights": _Idle(False, "this model's signed weights are symmetric already"),
    "--global-memory-clock-scale": _Idle(True, _FROM_SYSTEM),
    "--hillclimb-max-iterations": _Idle(True, "--time-limit bounds the search"),
    "--inter-pass-cycle-delay": _Idle(True, "cycles come from the command stream"),
    "--keep-scale-placement": _Idle(False, _SOLVER_PLACES),
    "--pareto-metric": _Idle(True, _NO_PARETO),
    "--permanent-storage": _Idle(True, "--memory-mode places the constants"),
    "--recursion-limit": _Idle(True, "the size of a model needs no such limit"),
    "--verbose-pareto-frontier-schedules": _Idle(False, _NO_PARETO),
    "--weight-estimation-scaling": _Idle(True, _NO_ESTIMATE),
}


def add_vela_flags(parser: argparse.ArgumentParser) -> None:
    for flag, idle in IDLE_FLAGS.items():
        action = "store" if idle.takes_value else "store_true"
        parser.add_argument(flag, dest=flag, action=action, default=None, help=argparse.SUPPRESS)


def idle_flags_in(arguments: argparse.Namespace) -> dict[str, str]:
    return {flag: value for flag in IDLE_FLAGS if (value := getattr(arguments, flag)) is not None}


def notes_on_idle_flags(arguments: argparse.Namespace, graph: Graph) -> list[str]:
    given = idle_flags_in(arguments)
    for flag, changes_results in _INEXACT_FLAGS.items():
        if flag in given and changes_results(graph, given[flag]):
            raise InputError(f"{flag} is not supported for this model, whose results it would change: leave it out")
    return [f"{flag} has no effect: {IDLE_FLAGS[flag].why}" for flag in given]


def _has_asymmetric_weights(graph: Graph, _: str) -> bool:
    weighted = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")
    weights = (tensor for op in graph.ops if op.kind in weighted for tensor in op.operands[1:2])
    return any(t.dtype in ("int8", "int16") and t.quantisation and any(t.quantisation.zero_points) for t in weights)


def _changes_softmax(graph: Graph, exp_range: str) -> bool:
    inputs = (tensor for op in graph.ops if op.kind == "SOFTMAX" for tensor in op.operands)
    return any(tensor.dtype == "int16" for tensor in inputs) and parse_number(exp_range, 0) != _SOFTMAX_EXP_RANGE


_INEXACT_FLAGS: dict[str, Callable[[Graph, str], bool]] = {
    "--force-symmetric-int-weights": _has_asymmetric_weights,
    "--experimental-softmax-int16-neg-exp-range": _changes_softmax,
}
