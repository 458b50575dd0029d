"""Programs that compute the same bits, and trade SRAM for cycles in ways that no schedule can."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import replace
from itertools import chain

from ethos_cp.hw.limits import KernelLimits
from ethos_cp.ir.program import CHOICES, Buffer, Choice, Kernel, Operation, Program, Segment, View, Weights
from ethos_cp.lower.machinery.turning import transposed_outline
from ethos_cp.options import Options
from ethos_cp.schedule.columns import folded, gathered
from ethos_cp.schedule.costs import CostModel
from ethos_cp.schedule.geometry import RowGeometry, geometries_of, geometry_of
from ethos_cp.schedule.partial_sums import summed
from ethos_cp.schedule.spans import MAX_KERNELS
from ethos_cp.schedule.staged_reads import picked_from, with_copies

NOTABLE_SHARE = 1 / 8
MAX_WINDOW_ROWS = 64
LEAST_UPRIGHT_COLUMNS = 4


def name_of(taken: Set[Choice]) -> str:
    words = (choice.kind if choice.op_index is None else f"{choice.kind}:{choice.op_index}" for choice in taken)
    return " ".join(sorted(words)) or "plain"


def choices_named(name: str) -> frozenset[Choice] | None:
    """None if no variant could have this name."""
    words = [re.fullmatch(r"([a-z-]+)(?::([0-9]{1,9}))?", word) for word in name.split() if word != "plain"]
    choices = frozenset(Choice(word[1], int(word[2]) if word[2] else None) for word in words if word)
    return choices if all(words) and all(choice.kind in CHOICES for choice in choices) else None


class Reshaper:
    """Takes the choices that need the NPU's costs."""

    def __init__(self, model: CostModel, limits: KernelLimits, options: Options, use_cache: bool) -> None:
        self._model, self._limits, self._folds = model, limits, options.allows("column-folding")
        self._repacks = options.allows("cascades") and not options.conservative
        self._sums = options.allows("partial-sums") and not options.conservative
        self._stages = use_cache and not options.conservative
        self._turned: dict[Weights, Weights] = {}

    def variant(self, program: Program, taken: Set[Choice]) -> Program:
        choices = {choice: set(buffers) for choice, buffers in program.choices.items()}
        # Each variant is planned by itself, so gathering must change a kernel that matters.
        notable_cycles = NOTABLE_SHARE * max(map(self._model.busy_cycles, program.kernels), default=0)

        counts = Counter(kernel.origin for kernel in program.kernels)  # hundreds of lines, each in stripes, fill flash
        outputs: dict[Buffer, list[View]] = defaultdict(list)
        for kernel in program.kernels:
            outputs[kernel.ofm.buffer].append(kernel.ofm)

        def offer(choice: Choice, kernels: Iterable[Kernel]) -> bool:
            choices.setdefault(choice, set()).update(view.buffer for kernel in kernels for view in kernel.views)
            return choice.is_in(taken)

        def rewritten(kernel: Kernel) -> Iterator[Kernel]:
            found = folded(kernel, self._model) if self._folds else (kernel,)
            is_notable = self._folds and self._model.busy_cycles(found[0]) >= notable_cycles
            if is_notable and len(pair := gathered(kernel, self._model)) > 1:
                found = pair if offer(Choice("gathered", kernel.origin.op_index), pair) else found
            source = kernel.ifm.buffer
            if self._sums and kernel.weights and source in outputs and not source.is_state:
                parts = summed(kernel, geometry_of(source, outputs[source]), self._limits)
                if len(parts) > 1 and offer(Choice("summed", kernel.origin.op_index), [kernel]):
                    yield from parts
                    return
            for each in found:
                # A buffer has one length of row, so kernels stand on end all together or not at all.
                stood = _upright(each, self._turned) if counts[each.origin] <= MAX_KERNELS else each
                yield stood if stood is not each and offer(Choice("upright"), [each]) else each

        program = _with_each(program, rewritten)
        geometries, ports = geometries_of(program), set(program.ports.values())
        writers = {kernel.ofm.buffer: kernel for kernel in program.kernels if kernel.ofm.buffer not in ports}

        def repacked(kernel: Kernel) -> Iterable[Kernel]:
            writer = writers.get(kernel.ifm.buffer)
            if not (self._repacks and writer and _bars_a_ring(kernel, geometries[kernel.ifm.buffer])):
                return [kernel]
            is_taken = offer(Choice("repacked", kernel.origin.op_index), [writer, kernel])
            return _repacked(kernel) if is_taken else [kernel]

        def staged(step: Segment) -> Segment:
            picked = picked_from(step, ports) if self._stages else set()
            # It saves no memory, so it bears on no buffer.
            is_taken = picked and offer(Choice("staged"), [])
            return replace(step, kernels=tuple(with_copies(step, picked))) if is_taken else step

        steps = tuple(
            staged(step) if isinstance(step, Segment) else step for step in _with_each(program, repacked).steps
        )
        return replace(program, steps=steps, choices=choices)


def _with_each(program: Program, rewritten: Callable[[Kernel], Iterable[Kernel]]) -> Program:
    steps = (
        replace(step, kernels=tuple(chain.from_iterable(map(rewritten, step.kernels))))
        if isinstance(step, Segment)
        else step
        for step in program.steps
    )
    return replace(program, steps=tuple(steps))


def _bars_a_ring(kernel: Kernel, source: RowGeometry) -> bool:
    """Windows that share rows cross a ring's wrap. That takes bricks, and bricks take views that agree on pixels."""
    shares_rows = kernel.window.span_y > kernel.window.stride_y and kernel.ofm.height > 1
    return shares_rows and source.has_rows and not source.pixel_bytes


def _repacked(kernel: Kernel) -> tuple[Kernel, Kernel]:
    ifm = kernel.ifm
    buffer = Buffer(f"{kernel.origin.name}/repacked", math.prod(ifm.shape) * ifm.element_bytes)
    own = View.dense(buffer, ifm.dtype, ifm.shape)
    copy = Kernel(Operation.MAX_POOL, replace(ifm, zero_point=0), own, kernel.origin)
    return copy, replace(kernel, ifm=replace(own, zero_point=ifm.zero_point))


def _upright(kernel: Kernel, turned: dict[Weights, Weights]) -> Kernel:
    """Stands a one-row kernel, as 1-D models have, on end. It then wastes half of a micro-block but can be striped."""
    window = kernel.window
    if (
        any(view.height > 1 or view.stride_x <= 0 for view in kernel.views)
        or not kernel.operation.keeps_axes
        or kernel.ofm.plane_bytes
        or kernel.ofm.width < LEAST_UPRIGHT_COLUMNS
        or (window.height, window.pad_top, window.zoom) != (1, 0, 1)
        or window.span_x > MAX_WINDOW_ROWS
    ):
        return kernel
    weights = kernel.weights
    if weights and weights not in turned:
        turned[weights] = replace(weights, values=weights.values.swapaxes(1, 2))
    # Each row is now one pixel, so it has no use for a stride or a dilation of its own.
    stood = transposed_outline(kernel).with_views(lambda view: replace(view, stride_x=view.stride_y))
    return replace(stood, window=replace(stood.window, stride_x=1, dilation_x=1), weights=weights and turned[weights])
