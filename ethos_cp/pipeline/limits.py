"""Looks among budgets for a plan that keeps the limits on cycles and flash.

Those limits hold for the finished file, whose figures wander by a little around the planner's. So the plan with the
most memory need not be the fastest or the smallest, and any nearly as good may keep a limit that it misses.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from ethos_cp.hw.npu import ALIGNMENT_BYTES
from ethos_cp.hw.target import Target, milliseconds
from ethos_cp.options import Options
from ethos_cp.pipeline.build import Build

MAX_BUDGETS = 32
MAX_QUICK_BUDGETS = 80  # for a model of few commands that the solver is soon done with
QUICK_COMMANDS = 48
QUICK_SECONDS = 0.1  # of the solver's deterministic time, for one budget
QUICK_WORK = 10_000  # commands in all the files built. A budget takes many files if other orders are tried
ORDER_WORK = 100  # building so many commands takes about as long as one search by CP-SAT for a faster order
MOST_TUNED = 6
TUNABLE = 1.05  # times each limit
ROOMIER = (1, 1.1, 1.4, 2)  # times what a plan takes. Just that much can give another plan too
MOST_BETWEEN = 4  # more budgets, between those
NEAR_MISS = 0.001  # closer than this to the limits is no more promising
WANDER = 1.1  # a plan this much slower than the best is beyond the planner's error, and so are those with less SRAM
WANDER_CYCLES = 5000  # on top of that, since the planner's charges for commands are much of a short run
WEIGHT_WANDER = 1.02  # how the weights are sliced changes their encoded size by less


def is_hopeless(options: Options, plan: Build) -> bool:
    """Whether it misses a limit by so much that no plan with less SRAM will keep it."""
    is_far_too_slow = options.max_cycles is not None and _is_far_slower(plan, options.max_cycles)
    return is_far_too_slow or (options.max_flash is not None and _fixed_bytes(plan) > WEIGHT_WANDER * options.max_flash)


def _is_far_slower(plan: Build, cycles: int) -> bool:
    return plan.cycles > WANDER * cycles + WANDER_CYCLES


def _fixed_bytes(plan: Build) -> int:
    """What any plan's file would hold. Kernels that share weights may each have had them encoded in their own way."""
    kernels, forms = list(plan.program.kernels), defaultdict(set)
    for each in (each for turn in plan.schedule.turns for each in turn.kernels):
        if weights := kernels[each.kernel].weights:
            forms[id(weights.values), weights.most_bytes].add((each.config, each.slice_depth))
    repeated_bytes = sum((len(found) - 1) * size_bytes for (_, size_bytes), found in forms.items())
    return plan.file_bytes - repeated_bytes - sum(len(call.payload) for call in plan.image.calls)


def keeps_flash(options: Options, file_bytes: float) -> bool:
    return options.max_flash is None or file_bytes <= options.max_flash


def misses(options: Options, target: Target, cycles: int, file_bytes: int, has_budget: bool = False) -> Iterator[str]:
    if options.max_cycles is not None and cycles > options.max_cycles:
        more = " or allow more SRAM" * has_budget
        yield (
            f"the fastest plan found takes {cycles} cycles ({milliseconds(cycles, target)}), over the limit of "
            f"{options.max_cycles} ({milliseconds(options.max_cycles, target)}): raise it{more}"
        )
    if not keeps_flash(options, file_bytes):
        yield f"the smallest file found has {file_bytes} bytes, over the limit of {options.max_flash}: raise it"


def near_misses(options: Options, plans: Iterable[Build]) -> list[Build]:
    """The fastest few that tuning may bring within the limits. It shrinks a file too, when it drops a transfer."""
    if options.max_cycles is None or not options.allows("neighbours"):
        return []
    near = {
        (not keeps_flash(options, plan.file_bytes), plan.cycles): plan
        for plan in plans
        if plan.cycles <= TUNABLE * options.max_cycles and keeps_flash(options, plan.file_bytes / TUNABLE)
    }
    return [near[key] for key in sorted(near)[:MOST_TUNED]]


class _Tried(NamedTuple):
    """A range of budgets, inclusive, that is taken to give one plan."""

    low_bytes: int
    high_bytes: int
    miss: float = 1  # by what share that plan exceeds the limits


def _miss(plan: Build) -> float:
    if plan.options.max_cycles is None:  # the smallest files differ by chance, so none is more promising
        return NEAR_MISS
    figures = (plan.cycles, plan.options.max_cycles), (plan.file_bytes, plan.options.max_flash)
    return max([NEAR_MISS, *(figure / limit - 1 for figure, limit in figures if limit)])


def _gaps(tried: list[_Tried], unit_bytes: int) -> list[tuple[_Tried, _Tried]]:
    return [(below, above) for below, above in pairwise(tried) if above.low_bytes - below.high_bytes > unit_bytes]


def _promise(gap: tuple[_Tried, _Tried]) -> float:
    below, above = gap
    return (above.low_bytes - below.high_bytes) / min(below.miss, above.miss)


def plans_above(
    top: Build, limit_bytes: int | None, plan_within: Callable[[int | None], Build | None]
) -> Iterator[Build | None]:
    """For budgets that `top` would fit as well. Unused room steers the search to a plan, even room beyond the limit."""
    sizes: dict[int, int | None] = {}  # of the plan that each budget gave

    def planned(budget_bytes: int) -> Build | None:
        plan = plan_within(budget_bytes)
        sizes[budget_bytes] = plan.sram_bytes if plan else None
        return plan

    yield from (planned(round(top.sram_bytes * factor)) for factor in ROOMIER)
    if limit_bytes is not None:
        yield plan_within(None)
    # A third plan may lie between two budgets whose plans differ.
    for _ in range(MOST_BETWEEN):
        gaps = [(high - low, low) for low, high in pairwise(sorted(sizes)) if sizes[low] != sizes[high]]
        width, low = max(gaps, default=(0, 0))
        if width <= ALIGNMENT_BYTES:
            return
        yield planned(low + width // 2)


def budget_count(top: Build, problem_count: int) -> int:
    """How many are worth trying, if each takes so many problems like the one that gave `top`."""
    seconds = problem_count * max((step.seconds for step in top.proof.history), default=0)
    is_quick = len(top.timing.commands) <= QUICK_COMMANDS and seconds <= QUICK_SECONDS
    return MAX_QUICK_BUDGETS if is_quick else MAX_BUDGETS


def while_cheap(plans: Iterator[Build], work_done: Callable[[], int]) -> Iterator[Build]:
    """As many as any model gets, and more for as long as they have taken little work."""
    most_work = work_done() + QUICK_WORK
    for count, plan in enumerate(plans, 1):
        yield plan
        if count >= MAX_BUDGETS and work_done() > most_work:
            return


def plans_below(
    top: Build, least_bytes: int, unit_bytes: int, count: int, plan_within: Callable[[int], Build | None]
) -> Iterator[Build]:
    """Other plans with less SRAM than `top`, first from the wide ranges of untried budgets beside a near miss."""
    too_few_bytes = least_bytes - unit_bytes
    tried = [_Tried(too_few_bytes, too_few_bytes), _Tried(top.sram_bytes, top.sram_bytes, _miss(top))]
    best_cycles = top.cycles
    for attempt in range(count):
        # A range can hide a second plan of the same size, so the later attempts go inside the ranges.
        only_caps = [each._replace(low_bytes=each.high_bytes) for each in tried]
        tried = tried if _gaps(tried, unit_bytes) and attempt != MAX_BUDGETS // 2 else only_caps
        if not (gaps := _gaps(tried, unit_bytes)):
            return
        below, above = max(gaps, key=_promise)
        low, high = below.high_bytes, above.low_bytes
        # Where plans take less than their budgets, one may settle the whole gap, and its top finds that out.
        from_top = attempt % 2 and any(each.low_bytes < each.high_bytes for each in (below, above))
        cap_bytes = high - unit_bytes if from_top else (low + high) // 2 // unit_bytes * unit_bytes
        found = plan_within(cap_bytes)
        if found is None or (top.options.max_cycles is not None and _is_far_slower(found, best_cycles)):
            tried = [_Tried(cap_bytes, cap_bytes), *(each for each in tried if each.low_bytes > cap_bytes)]
        else:
            tried = sorted([*tried, _Tried(max(found.sram_bytes, low + unit_bytes), cap_bytes, _miss(found))])
            best_cycles = min(best_cycles, found.cycles)
        if found:
            yield found
