"""The hard limit on the planned memory, and what to say when no plan keeps it."""

from collections.abc import Iterator

from ethos_cp.errors import BudgetError
from ethos_cp.ir.control import callees
from ethos_cp.ir.edges import converts_an_edge
from ethos_cp.ir.program import CpuOp, Kernel, origin_of, short_name
from ethos_cp.options import Options
from ethos_cp.pipeline.build import Budget, Build
from ethos_cp.pipeline.compiler import Compiler
from ethos_cp.pipeline.planner import Draft
from ethos_cp.plan import bounds

NAMED_LAYERS = 5


def limit_of(compiler: Compiler, options: Options, use_cache: bool) -> Budget:
    """The tightest of those that bear on the memory which is planned for."""
    target, limits = compiler.target, []
    if options.tensor_arena_size is not None:  # the runtime reserves room for the cache's tensor too
        limits.append(Budget(max(0, compiler.allowance.room_bytes(options.tensor_arena_size)), "tensor arena"))
    if (use_cache or not target.has_cache) and options.arena_cache_size is not None:
        limits.append(Budget(options.arena_cache_size, "flag"))
    elif (use_cache or not target.has_cache) and target.arena_cache_size is not None:
        limits.append(Budget(target.arena_cache_size, "memory mode"))
    return min(limits, key=lambda limit: limit.size_bytes or 0, default=Budget())


def over_budget(compiler: Compiler, options: Options, limit: Budget, draft: Draft, least_bytes: int) -> BudgetError:
    """`draft` is the smallest, and takes `least_bytes`."""
    steps = list(_blocking_steps(draft))
    names = list(dict.fromkeys(short_name(origin_of(step)) for step in steps))
    listed = ", ".join(names[:NAMED_LAYERS]) + (f" and {len(names) - NAMED_LAYERS} more" * (len(names) > NAMED_LAYERS))
    remedy = "make those smaller"
    if any(isinstance(step, CpuOp) and converts_an_edge(step.op, compiler.source.subgraphs) for step in steps):
        remedy = "give --integer-io, which drops the float conversions at the model's edges"
    if limit.origin != "tensor arena":
        return BudgetError(
            f"no plan fits in {limit.size_bytes} bytes of SRAM. The least that fits is {least_bytes} bytes, "
            f"set by {listed}: raise --arena-cache-size to that, or {remedy}",
            least_bytes,
        )
    declared_bytes = compiler.allowance.declared_bytes(least_bytes)
    least = "The least that fits" + " without the cache" * compiler.target.has_cache
    return BudgetError(
        f"no plan fits in a tensor arena of {options.tensor_arena_size} bytes. {least} is {declared_bytes} "
        f"bytes, of which the runtime takes {declared_bytes - least_bytes} and the rest is set by {listed}: "
        f"raise --tensor-arena-size to that, or {remedy}",
        declared_bytes,
    )


def _blocking_steps(draft: Draft) -> Iterator[Kernel | CpuOp]:
    """In the subgraph that sets the peak, and then in those that such a step runs."""
    pending = [max(draft, key=lambda number: draft[number].result.plan.height_bytes())]
    for number in pending:
        built, result = draft[number].built, draft[number].result
        cap_bytes = min(result.plan.height_bytes(), bounds.least_bytes(built.problem)) - 1
        for step in (built.liveness.steps[step] for step in bounds.blocking_steps(built.problem, cap_bytes)):
            yield step
            if isinstance(step, CpuOp) and (inner := [number for number in callees(step.op) if number in draft]):
                pending.append(max(inner, key=lambda number: draft[number].result.plan.height_bytes()))


def overflows(compiler: Compiler, options: Options, build: Build) -> bool:
    """Whether its arena is too large for --tensor-arena-size."""
    limit_bytes = options.tensor_arena_size
    return limit_bytes is not None and build.image.arena_bytes > compiler.allowance.room_bytes(limit_bytes)
