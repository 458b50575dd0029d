"""Programs that compute the same bits, and trade SRAM for cycles in ways that no schedule can."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache

from ethos_cp.ir.program import Kernel, Program, Segment, View, Weights, Window
from ethos_cp.options import Options
from ethos_cp.schedule.columns import folded, gathered
from ethos_cp.schedule.costs import CostModel

NOTABLE_SHARE = 1 / 8
MAX_WINDOW_ROWS = 64
LEAST_UPRIGHT_COLUMNS = 4


def variants_of(program: Program, model: CostModel, options: Options) -> dict[str, Program]:
    """By name, the fastest first. `plain` is always there."""
    folds = options.allows("column-folding")
    fold = cache(lambda kernel: folded(kernel, model) if folds else (kernel,))

    def gather(kernel: Kernel) -> tuple[Kernel, ...]:
        return pair if folds and len(pair := gathered(kernel, model)) > 1 else fold(kernel)

    plain = _rewritten(program, fold)
    turned: dict[Weights, Weights] = {}
    found = {
        "gathered": _rewritten(program, gather),
        "plain": plain,
        "upright": _rewritten(plain, lambda kernel: (_upright(kernel, turned),)),
    }
    # Each variant is planned by itself, so it must change a kernel that matters.
    kernels = list(plain.kernels)
    measures: dict[str, Callable[[Kernel], float]] = {"gathered": model.busy_cycles, "upright": _size_bytes}
    for name, measure in measures.items():
        changed = set(kernels).difference(found[name].kernels)
        if not changed or max(map(measure, changed)) < NOTABLE_SHARE * max(map(measure, kernels)):
            del found[name]
    return found


def _size_bytes(kernel: Kernel) -> int:
    return sum(math.prod(view.shape) * view.element_bytes for view in kernel.views)


def _rewritten(program: Program, rule: Callable[[Kernel], tuple[Kernel, ...]]) -> Program:
    steps = [
        replace(step, kernels=tuple(new for kernel in step.kernels for new in rule(kernel)))
        if isinstance(step, Segment)
        else step
        for step in program.steps
    ]
    return replace(program, steps=tuple(steps))


def _upright(kernel: Kernel, turned: dict[Weights, Weights]) -> Kernel:
    """Stands a one-row kernel, as 1-D models have, on end. It then wastes half of a micro-block but can be striped."""
    window = kernel.window
    if (
        any(view.height > 1 or view.stride_x <= 0 for view in kernel.views)
        or kernel.ofm.width < LEAST_UPRIGHT_COLUMNS
        or (window.height, window.pad_top, window.zoom) != (1, 0, 1)
        or window.span_x > MAX_WINDOW_ROWS
    ):
        return kernel

    def stood(view: View) -> View:
        return replace(view, height=view.width, width=1, stride_y=view.stride_x)

    weights = kernel.weights
    if weights and weights not in turned:
        turned[weights] = replace(weights, values=weights.values.swapaxes(1, 2))
    return replace(
        kernel,
        ifm=stood(kernel.ifm),
        ifm2=kernel.ifm2 and stood(kernel.ifm2),
        ofm=stood(kernel.ofm),
        window=Window(
            height=window.width, stride_y=window.stride_x, dilation_y=window.dilation_x, pad_top=window.pad_left
        ),
        weights=weights and turned[weights],
    )
