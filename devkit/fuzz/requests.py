"""Draws a target and options for a model."""

import contextlib

from devkit.cases import number, pick
from devkit.fuzz.case import SIGNATURES, Case
from ethos_cp.ir.control import unreferenced
from ethos_cp.options import LEVERS, Options

SYSTEMS = {
    "u55": ("Ethos_U55_High_End_Embedded", "Ethos_U55_Deep_Embedded"),
    "u65": ("Ethos_U65_High_End", "Ethos_U65_Client_Server", "Ethos_U65_Mid_End"),
    "u85": tuple(f"Ethos_U85_SYS_{name}" for name in ("DRAM_Low", "DRAM_Mid", "DRAM_High", "Flash_Low", "Flash_High")),
}
MODES = {"u55": ("Shared_Sram",) * 4 + ("Sram_Only",), "u65": ("Dedicated_Sram",) * 4 + ("Shared_Sram", "Sram_Only")}
MODES["u85"] = ("Dedicated_Sram",) * 3 + MODES["u55"]


def drawn_case(b, subgraphs, npus, is_tosa=False):
    system = _system(b, npus)
    options = _options(b, subgraphs[0], "Dedicated" in system[2]) | _format_options(b, subgraphs, is_tosa)
    if options.get("preserve_inputs") and not is_tosa and b.chance(0.3):  # a late CPU kernel could overwrite them
        options["ignore_ops"] = (subgraphs[0].ops[-1].kind,)
    if options.get("separate_io_regions"):
        options.pop("tensor_arena_size", None)
    case = Case(subgraphs, system, Options(**options), is_tosa, not is_tosa and b.chance(0.05))
    return _with_limit(b, case)


def _system(b, npus):
    npu = pick(b, *npus)
    family = npu.split("-")[1]
    mode = pick(b, *MODES[family])
    return npu, pick(b, *(name for name in SYSTEMS[family] if "Flash" not in name or "Dedicated" not in mode)), mode


def _taken(b, choices):
    return {name: value for name, (share, value) in choices.items() if b.chance(share)}


def _options(b, graph, has_cache):
    """Most budgets are near what the largest operator needs, where plans are hardest."""
    largest_bytes = max(
        sum(t.size_bytes or 0 for t in (*op.operands, *op.outputs) if t.data is None) for op in graph.ops
    )
    budget_bytes = int(largest_bytes * 2 ** b.rng.uniform(-4 if has_cache else -0.9, 1.8))
    choices = {
        "optimise": (0.2 if has_cache else 0.4, pick(b, *["Size"] * 11, "Balanced")),
        "solver": (0.5, "greedy"),
        "arena_cache_size": (0.85 if has_cache else 0.45, budget_bytes),
        "tensor_arena_size": (0.08, int(largest_bytes * 2 ** b.rng.uniform(-0.5, 2)) + number(b, 0, 3000)),
        "time_limit": (1, pick(b, 1.0, 1.0, 1.0, 0.2, 0.001)),
        "prove": (0.1, True),
        "preserve_inputs": (0.2, True),
        "conservative": (0.2, True),
        "disable": (0.25, tuple(lever for lever in LEVERS if b.chance(0.25))),
        "force_block_config": (0.1, (pick(b, 1, 2, 4, 8, 32), pick(b, 2, 4, 8, 64), pick(b, 8, 16, 32, 128))),
        "block_config_limit": (0.1, number(b, 0, 4)),
        "max_block_dependency": (0.1, number(b, 0, 7)),
        "allocation_alignment": (0.1, pick(b, 32, 128, 1024)),
        "cpu_tensor_alignment": (0.1, pick(b, 32, 256)),
        "tensor_allocator": (0.15, pick(b, "Greedy", "LinearAlloc")),
    }
    return _taken(b, choices)


def _format_options(b, subgraphs, is_tosa):
    header = {"cop_format": "COP2", "separate_io_regions": b.chance(0.7)} if b.chance(0.3 if is_tosa else 0.05) else {}
    if is_tosa:
        return header
    ops = subgraphs[0].ops
    entries = unreferenced(dict(enumerate(subgraphs)), [op for graph in subgraphs for op in graph.ops])
    choices = {
        "runtime_state": (0.2, True),
        "integer_io": (0.3, True),
        "ignore_ops": (0.2, (pick(b, *ops, *ops[-1:] * 4).kind,)),
        "require_npu": (0.04, True),
        "allow_float": (1 if all(t.dtype == "float32" for op in ops for t in op.outputs) else 0.02, True),
        "signature": (0.4 if len(entries) > 1 else 0.01, pick(b, *SIGNATURES[: len(entries)])),
    }
    return header | _taken(b, choices)


def _with_limit(b, case):
    """A limit on cycles or flash is drawn near what a compile without it gives."""
    if b.chance(0.12):
        with contextlib.suppress(Exception):  # the case then meets the same error when it is checked
            free = case.compile(solver="greedy")
            cycles = {"max_cycles": int(free.cycles * b.rng.uniform(0.7, 1.15))}
            flash = {"max_flash": int(free.file_bytes * b.rng.uniform(0.9, 1.03))}
            return case.changed(**pick(b, cycles, cycles, flash, flash, cycles | flash))
    return case
