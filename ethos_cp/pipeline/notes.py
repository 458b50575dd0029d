"""What the user should know about a build before shipping it."""

from collections.abc import Iterator

from ethos_cp.formats.registry import read_compiled
from ethos_cp.ir.micro import UNLOADABLE, describe_missing, is_unloadable, missing_kernels
from ethos_cp.pipeline.build import Build
from ethos_cp.pipeline.compiler import Compiler

OLDEST_MICRO_WITH_PLANNED_STATE = "13 February 2023"


def notes_on(compiler: Compiler, build: Build, granted_bytes: int | None) -> Iterator[str]:
    image, options, budget = build.image, build.options, build.budget
    running = {op for graph in build.graphs.values() for op in graph.ops}
    once = (op for op in compiler.source.all_ops if op not in running)
    if missing := missing_kernels([*image.cpu_ops, *once]):
        yield describe_missing(missing)
    if is_unloadable(image):
        yield UNLOADABLE
    if not image.calls:
        yield "the NPU can run none of this model, so the file runs wholly on the CPU, with a planned arena"
    if any(tensor.is_variable for tensor in image.offsets):
        yield (
            "the model's state lives in the planned arena. That needs TensorFlow Lite Micro of "
            f"{OLDEST_MICRO_WITH_PLANNED_STATE} or later, and an arena that no other interpreter shares. Older "
            "releases and NXP's delegate lose the state without an error: give --runtime-state for those"
        )
    if (limit_bytes := options.tensor_arena_size) is not None:
        allowance = read_compiled(build.model).allowance(optimised_kernels=True)
        if (over_bytes := allowance.declared_bytes(max(image.arena_bytes, image.cache_bytes)) - limit_bytes) > 0:
            yield (
                f"with CMSIS-NN's kernels the arena may need {over_bytes:,} bytes more than --tensor-arena-size: if "
                "the runtime is built with them, take what they add off that limit"
            )
    if options.force_block_config and (count := compiler.planner.kernels_without_forced_block(build.program)):
        yield f"the forced block config is illegal for {count} kernels, which keep the solver's choice"
    if budget.origin == "default" and granted_bytes and granted_bytes > (budget.size_bytes or 0):
        yield (
            f"the memory mode grants {granted_bytes:,} bytes, more than the default budget: "
            f"--arena-cache-size {granted_bytes} would use them"
        )
