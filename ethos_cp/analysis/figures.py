"""The figures of one build. They are read from the file and timed by the simulator, whichever compiler made it."""

from typing import Any

from ethos_cp.formats.format import CompiledFile
from ethos_cp.formats.provenance import recorded_target
from ethos_cp.formats.registry import read_compiled
from ethos_cp.hw.config import load_target
from ethos_cp.hw.config_arm import SYSTEMS_WITH_DRAM
from ethos_cp.hw.registry import NPUS
from ethos_cp.hw.target import Target
from ethos_cp.pipeline.build import Build
from ethos_cp.sim.payload import unwrap
from ethos_cp.sim.registry import simulator_for
from ethos_cp.sim.timing import Timing

Row = dict[str, Any]


def target_figures(target: Target) -> Row:
    return {"accelerator": target.npu.name, "system_config": target.system_config, "memory_mode": target.memory_mode}


def target_of_file(file: CompiledFile) -> Target:
    """The stream names its NPU. Only our own files name the system around it: for others, this is the likeliest."""
    image = file.image
    if file.provenance is not None:
        return recorded_target(file.provenance)
    npu = unwrap(image.calls[0].payload).npu.name if image.calls else "ethos-u55-256"
    if image.cache_bytes:
        return load_target(npu, SYSTEMS_WITH_DRAM[NPUS[npu].series], "Dedicated_Sram")
    return load_target(npu, memory_mode="Shared_Sram")


def file_figures(compiled: bytes, target: Target, timing: Timing | None = None) -> Row:
    """`timing` saves simulating a file again."""
    file = read_compiled(compiled)
    image = file.image
    timing = timing or simulator_for(image).time(image, target)
    return {
        "sram_bytes": image.cache_bytes if target.has_cache else image.arena_bytes,
        "arena_bytes": image.arena_bytes,
        "cache_bytes": image.cache_bytes,
        "file_bytes": file.size_bytes,
        "cycles": timing.cycles,
        "macs": timing.macs,
        "npu_segments": len(image.calls),
        "cpu_operators": len(image.cpu_ops),
    }


def gap_of(objective: int, bound: int) -> float:
    return round(1 - bound / objective, 6) if objective else 0.0


def solver_figures(build: Build) -> Row:
    objective, bound = build.objective, build.bound
    return {
        "predicted_cycles": build.predicted_cycles,
        "status": build.status,
        "objective": objective,
        "bound": bound,
        "gap": gap_of(objective, bound),
    }


def compile_figures(build: Build) -> Row:
    return file_figures(build.model, build.target, build.timing) | solver_figures(build)
