"""A program in one order: when each buffer is live, and what a span of steps touches."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from ethos_cp.hw.npu import BRICK_CHANNELS
from ethos_cp.ir.program import Buffer, CpuOp, Kernel, Operation, Program, View
from ethos_cp.plan.problem import StorageChoice, Value
from ethos_cp.schedule.orders import Order
from ethos_cp.schedule.storage import StorageSpace, in_place_inputs
from ethos_cp.schedule.stripes import Rows, has_blind_rows, may_stripe, rows_of

FAR_STEPS = 64  # more than any cascade has


class StepSpan(NamedTuple):
    """Steps `first` to `last`. Values are indices into `Liveness.values`."""

    first: int
    last: int
    stored: tuple[int, ...]  # touched, and needed before or after
    inner: tuple[int, ...]  # can be rings; in the order in which they became so as the span grew backwards
    other_bytes: int  # of the values that are live meanwhile but not touched
    dying: tuple[int, ...]  # stored values that it may overwrite, largest first
    born: tuple[int, ...]  # stored values that nothing has written before, largest first


class Liveness:
    def __init__(self, program: Program, order: Order, space: StorageSpace, preserve_inputs: bool) -> None:
        self.steps, self.space = order, space
        self.buffers = buffers_of(program)
        self.index = {buffer: index for index, buffer in enumerate(self.buffers)}
        self._borrowed, self._external = program.borrowed, program.external
        self._ports = {self.index[buffer] for buffer in program.ports.values()}
        self.reads, self.writes = zip(*(self._touched(program, step) for step in order), strict=True)
        self.touches = [(*reads, *writes) for reads, writes in zip(self.reads, self.writes, strict=True)]

        inputs, outputs = (
            {self.index[program.ports[tensor]] for tensor in tensors if tensor in program.ports}
            for tensors in (program.inputs, program.outputs)
        )
        state = {index for index, buffer in enumerate(self.buffers) if buffer.is_state}
        self.given = inputs | state  # live from the start
        self.kept = outputs | state | (inputs if preserve_inputs else set())  # live to the end
        uses: list[list[int]] = [[0] * (index in self.given) for index in range(len(self.buffers))]
        self._uses = uses
        self._last_write = [-1] * len(self.buffers)
        for step, (reads, writes) in enumerate(zip(self.reads, self.writes, strict=True)):
            for index in (*reads, *writes):
                uses[index].append(step)
            for index in writes:
                self._last_write[index] = step
        self.values = tuple(
            Value(
                buffer.name,
                min(steps, default=0),
                len(order) - 1 if index in self.kept else max(steps, default=0),
                self._storages(buffer),
            )
            for index, (buffer, steps) in enumerate(zip(self.buffers, uses, strict=True))
        )
        self.unspilled = [space.unspilled_choice(buffer) for buffer in self.buffers]
        self.unspilled_bytes = [
            value.storages[choice].budget_bytes for value, choice in zip(self.values, self.unspilled, strict=True)
        ]
        self._least = _Totals(self.values, [value.storages[0].budget_bytes for value in self.values], len(order))
        self._unspilled = _Totals(self.values, self.unspilled_bytes, len(order))
        self.whole_peak_bytes = max(map(self.whole_bytes, range(len(order))))
        self._rows: dict[tuple[int, bool], Rows] = {}
        self.stripeable = [isinstance(step, Kernel) and may_stripe(step) for step in order]
        self.last_parts = set(filter(self._reads_last_part, range(len(order))))
        self.pairs = {step for step in range(len(order) - 1) if self._starts_pair(step, uses)}

    def kernel(self, step: int) -> Kernel:
        kernel = self.steps[step]
        assert isinstance(kernel, Kernel)
        return kernel

    def rows(self, step: int, bottom_up: bool) -> Rows:
        if (step, bottom_up) not in self._rows:
            self._rows[step, bottom_up] = rows_of(self.kernel(step), self.space.geometries, bottom_up)
        return self._rows[step, bottom_up]

    def signature(self, step: int) -> tuple[object, ...]:
        """All of a stripeable step that its cascades depend on. Equal series of these have equal rings and overlaps."""

        def use(view: View) -> tuple[object, ...]:
            index, space = self.index[view.buffer], self.space
            uses = self._uses[index]
            later = uses[bisect_right(uses, step) :][:1]
            storage = space.geometries[view.buffer], space.storages[view.buffer], view.buffer in space.brickable
            sizes = self.values[index].storages  # a borrowed buffer has none here
            roles = uses[0] == step, index in self._ports, index in self.kept, index in self.given
            place = view.shape, view.stride_y, view.stride_x, view.stride_c, view.offset, view.element_bytes
            return (
                place,
                storage,
                sizes,
                roles,
                touches.index(index),
                tuple(min(use - step, FAR_STEPS) for use in later),
            )

        kernel, touches = self.kernel(step), self.touches[step]
        uses = tuple(use(view) for view in kernel.views if view.buffer.data is None)
        return kernel.window, len(kernel.link_inputs), uses, step in self.pairs, step - 1 in self.pairs

    def live_buffers(self, steps: Iterable[int]) -> set[Buffer]:
        """At any of these steps."""
        ranked = sorted(steps)
        pairs = zip(self.buffers, self.values, strict=True)
        return {
            buffer for buffer, value in pairs if bisect_left(ranked, value.first) < bisect_right(ranked, value.last)
        }

    def whole_bytes(self, step: int) -> int:
        """What the step needs if nothing is striped, overwritten or spilled."""
        return self._unspilled.live(step, step)

    def cut_bytes(self, step: int) -> int:
        """What is handed from `step` to the next. Step -1 hands over the model's inputs."""
        return self._unspilled.live(step + 1, step) if step >= 0 else sum(self.unspilled_bytes[i] for i in self.given)

    def spans_ending_at(self, last: int) -> Iterator[StepSpan]:
        """The step alone, and then ever longer spans for as long as their kernels can be striped."""
        stored: dict[int, None] = {}
        inner: list[int] = []
        touched_bytes = 0
        for first in range(last, -1, -1):
            if first < last and not (self.stripeable[first] and self.stripeable[last]):
                return
            for index in self.touches[first]:
                if index not in stored:
                    stored[index] = None
                    touched_bytes += self.values[index].storages[0].budget_bytes
            for index in self.writes[first] if first < last else ():
                value, has_rows = self.values[index], self.space.geometries[self.buffers[index]].has_rows
                if value.first == first and value.last <= last and has_rows and index not in self._ports:
                    inner.append(index)
                    del stored[index]
            unspilled = sorted(
                (index for index in stored if self.unspilled_bytes[index]), key=lambda i: -self.unspilled_bytes[i]
            )
            finished = (i for i in unspilled if self.values[i].last <= last and self._last_write[i] < first)
            yield StepSpan(
                first=first,
                last=last,
                stored=tuple(stored),
                inner=tuple(inner),
                other_bytes=self._least.live(first, last) - touched_bytes,
                dying=tuple(i for i in finished if i not in self.kept),
                born=tuple(i for i in unspilled if self.values[i].first >= first and i not in self.given),
            )

    def in_place_source(self, span: StepSpan) -> int | None:
        """The value that a span of one kernel may overwrite element for element."""
        step = self.steps[span.first]
        if isinstance(step, CpuOp) or self.index[step.ofm.buffer] not in span.born:
            return None
        dying = (view.buffer for view in in_place_inputs(step) if self.index[view.buffer] in span.dying)
        return next((self.index[each] for each in dying if self.space.in_place_choices(each, step.ofm.buffer)), None)

    def in_place_saving(self, span: StepSpan) -> int:
        """The bytes that this saves at best. A storage that both values allow may be larger than the smallest."""
        if (source := self.in_place_source(span)) is None:
            return 0
        target = self.writes[span.first][0]
        choices = self.space.in_place_choices(self.buffers[source], self.buffers[target])
        joint_bytes = min(self.values[target].storages[choice].budget_bytes for _, choice in choices)
        return max(0, self.unspilled_bytes[source] + self.unspilled_bytes[target] - joint_bytes)

    def _reads_last_part(self, step: int) -> bool:
        """Whether it is the last of the kernels that each make one row of a few rows of a buffer."""
        kernel = self.steps[step]
        if isinstance(kernel, CpuOp) or not kernel.weights or kernel.links or kernel.ifm.buffer.data is not None:
            return False
        geometry, uses = self.space.geometries[kernel.ifm.buffer], self._uses[self.reads[step][0]]
        is_part = geometry.has_rows and kernel.ifm.height < geometry.lines and kernel.ofm.height == 1
        return is_part and len(uses) > 2 and uses[-2:] == [step - 1, step]

    def _starts_pair(self, step: int, uses: list[list[int]]) -> bool:
        """Whether this kernel and the next, which keeps channels apart, can take turns on 16 channels at a time."""
        if not (self.stripeable[step] and self.stripeable[step + 1]):
            return False
        first, second = self.kernel(step), self.kernel(step + 1)
        between, index = first.ofm, self.writes[step][0]
        return (
            first.operation is Operation.CONV
            and second.operation in (Operation.DEPTHWISE, Operation.MAX_POOL, Operation.AVERAGE_POOL)
            and not (first.links or second.links)
            and first.window.zoom == second.window.zoom == 1
            and not has_blind_rows(first)
            and between.depth >= 2 * BRICK_CHANNELS
            and between.height > 1
            and between == View.dense(between.buffer, between.dtype, between.shape, between.zero_point)
            and between.buffer.size_bytes == between.height * between.stride_y
            and second.ifm == replace(between, zero_point=second.ifm.zero_point)
            and uses[index] == [step, step + 1]
            and index not in self._ports
        )

    def _storages(self, buffer: Buffer) -> tuple[StorageChoice, ...]:
        if buffer in self._external:
            return (StorageChoice(0, spilled=True),)
        if buffer in self._borrowed:
            return (StorageChoice(self.space.alignment_bytes, spilled=True),)
        return tuple(
            StorageChoice(self.space.size_bytes(buffer, choice), storage.region != self.space.budget_region)
            for choice, storage in enumerate(self.space.storages[buffer])
        )

    def _touched(self, program: Program, step: Kernel | CpuOp) -> tuple[tuple[int, ...], tuple[int, ...]]:
        if isinstance(step, CpuOp):
            sides = step.op.operands, (*step.op.outputs, *step.op.intermediates, step.workspace)
            reads, writes = ([program.ports[t] for t in side if t and t in program.ports] for side in sides)
        else:
            reads, writes = [view.buffer for view in step.inputs if view.buffer.data is None], [step.ofm.buffer]
        return tuple(self.index[buffer] for buffer in reads), tuple(self.index[buffer] for buffer in writes)


def buffers_of(program: Program) -> tuple[Buffer, ...]:
    """Those that need a place, numbered the same in every order."""
    used = (view.buffer for kernel in program.kernels for view in kernel.views if view.buffer.data is None)
    return tuple(dict.fromkeys((*program.ports.values(), *used)))


class _Totals:
    def __init__(self, values: tuple[Value, ...], sizes: list[int], step_count: int) -> None:
        born, dead = [0] * step_count, [0] * (step_count + 1)
        for value, size in zip(values, sizes, strict=True):
            born[value.first] += size
            dead[value.last + 1] += size
        self._born, self._dead = list(accumulate(born)), list(accumulate(dead))

    def live(self, first: int, last: int) -> int:
        """The bytes of the values that are born by `last` and not dead by `first`."""
        return self._born[last] - self._dead[first]
