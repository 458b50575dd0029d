"""The two CSV files. Vela's columns come first, in its order and units, because build scripts read them."""

import math
from collections.abc import Iterator, Mapping

from ethos_cp.report.facts import KIB, accelerator_label
from ethos_cp.report.footprint import MEMORY_LABELS, MEMORY_STEMS
from ethos_cp.report.layers import LAYER_COLUMNS, layer_rows
from ethos_cp.report.outcome import Outcome
from ethos_cp.report.text import csv_bytes
from ethos_cp.report.traffic import compute_cycles, memory_traffic
from ethos_cp.version import VERSION

_GIB = 1 << 30

Cells = Iterator[tuple[str, object]]


def summary_csv(outcome: Outcome) -> bytes:
    row = dict([*_setting(outcome), *_results(outcome), *_additions(outcome)])
    return csv_bytes(list(row), [row])


def layers_csv(outcome: Outcome) -> bytes:
    return csv_bytes(LAYER_COLUMNS, layer_rows(outcome.compilation))


def _per_memory(pattern: str, values: Mapping[str, float], unit: float = 1) -> Cells:
    for kind, stem in MEMORY_STEMS.items():
        yield pattern.format(stem), values.get(kind, 0) / unit


def _setting(outcome: Outcome) -> Cells:
    target, options = outcome.compilation.target, outcome.compilation.options
    # The whole range of addresses stands for no budget.
    budgets = options.arena_cache_size, target.arena_cache_size, 1 << target.npu.address_bits
    yield "experiment", "default"
    yield "network", outcome.network
    yield "accelerator_configuration", accelerator_label(target)
    yield "system_config", target.system_config
    yield "memory_mode", target.memory_mode
    yield "core_clock", target.core_clock
    yield "arena_cache_size", next(budget for budget in budgets if budget is not None) / KIB
    speeds = {memory.kind: target.bytes_per_cycle(memory) * target.core_clock for memory in target.regions}
    yield from _per_memory("{}_bandwidth", speeds, _GIB)
    yield "weights_storage_area", MEMORY_LABELS[target.constants.kind]
    yield "feature_map_storage_area", MEMORY_LABELS[target.arena.kind]


def _results(outcome: Outcome) -> Cells:
    compilation = outcome.compilation
    timing = compilation.timing
    seconds = timing.cycles / compilation.target.core_clock or math.nan  # the CPU's work is not free
    traffic = memory_traffic(compilation.image, timing, compilation.target)
    yield "inferences_per_second", 1 / seconds
    yield "batch_size", 1
    yield "inference_time", seconds
    yield "passes_before_fusing", len(compilation.graph.ops)
    yield "passes_after_fusing", len(list(compilation.program.kernels)) + outcome.cpu_operators
    yield from _per_memory("{}_memory_used", outcome.footprint.by_memory, KIB)
    yield "total_original_weights", outcome.original_weight_bytes
    yield "total_npu_encoded_weights", outcome.encoded_constant_bytes
    for kind, stem in MEMORY_STEMS.items():
        yield from ((f"{stem}_{name}", count) for name, count in traffic[kind].byte_counts.items())
    yield "nn_macs", timing.macs
    yield "nn_tops", 2 * timing.macs / seconds / 1e12
    yield "cycles_npu", compute_cycles(timing.commands)
    yield from ((f"cycles_{stem}_access", traffic[kind].busy_cycles) for kind, stem in MEMORY_STEMS.items())
    yield "cycles_total", timing.cycles


def _additions(outcome: Outcome) -> Cells:
    yield "compiler", f"ethos-cp {VERSION}"
    yield "solver_status", outcome.compilation.status
    yield from outcome.footprint.sizes.items()
    yield "npu_operators", outcome.npu_operators
    yield "cpu_operators", outcome.cpu_operators
    yield "npu_segments", len(outcome.compilation.image.calls)
