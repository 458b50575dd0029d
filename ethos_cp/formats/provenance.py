"""The record that a compiled file keeps of how it was made. It costs flash, so it leaves out all defaults."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import astuple, fields
from functools import lru_cache
from typing import Any

from ethos_cp.errors import InputError
from ethos_cp.hw.config import MEMORY_KEYS, MEMORY_KINDS, load_target
from ethos_cp.hw.config_values import choose, parse_count, parse_number
from ethos_cp.hw.registry import NPUS
from ethos_cp.hw.target import Memory, Target
from ethos_cp.options import Options
from ethos_cp.version import VERSION


def provenance_of(target: Target, options: Options) -> dict[str, Any]:
    names = [target.npu.name, target.system_config, target.memory_mode]
    record: dict[str, Any] = {"version": VERSION, "target": names}
    if not _is_arms(target):
        record["system"] = [target.core_clock, target.arena_cache_size, *map(_row, target.regions)]
    chosen = {f.name: getattr(options, f.name) for f in fields(options) if getattr(options, f.name) != f.default}
    return record | ({"options": chosen} if chosen else {})


def recorded_target(record: Mapping[str, Any]) -> Target:
    try:
        npu, system_config, memory_mode = map(str, record["target"])
        if "system" not in record:
            return load_target(npu, system_config, memory_mode)
        clock, budget, *rows = record["system"]
        constants, arena, cache = (_memory(*map(str, row)) for row in rows)
        budget = None if budget is None else parse_count(str(budget))
        clock = parse_number(str(clock), 1)
        return Target(NPUS[npu], system_config, memory_mode, clock, constants, arena, cache, budget)
    except (KeyError, TypeError, ValueError, InputError):
        raise InputError("the file's record of its target is damaged: compile the source again") from None


@lru_cache  # a search writes many files, and loading a target takes as long as writing a small one
def _is_arms(target: Target) -> bool:
    with suppress(InputError):
        return target == load_target(target.npu.name, target.system_config, target.memory_mode)
    return False


def _row(memory: Memory) -> tuple[object, ...]:
    """The last three fields are for U85 alone."""
    row = astuple(memory)
    return row[:-3] if Memory(*row[:-3]) == memory else row


def _memory(
    kind: str, port: str, clock_scale: str, burst_bytes: str, read_latency: str, write_latency: str, *counts: str
) -> Memory:
    return Memory(
        choose(kind, MEMORY_KINDS, "memory"),
        parse_count(port, most=1),
        MEMORY_KEYS["clock_scale"](clock_scale),
        MEMORY_KEYS["burst_length"](burst_bytes),
        MEMORY_KEYS["read_latency"](read_latency),
        MEMORY_KEYS["write_latency"](write_latency),
        *(
            MEMORY_KEYS[key](count)
            for key, count in zip(("ports_used", "max_reads", "max_writes"), counts, strict=False)
        ),
    )
