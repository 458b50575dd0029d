"""Says which tensors are alive at each step of a compiled model, and what the runtime copies between subgraphs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ethos_cp.errors import InputError
from ethos_cp.ir.control import arguments, callees
from ethos_cp.ir.graph import Op, Tensor
from ethos_cp.ir.image import NpuCall, Subgraph
from ethos_cp.sim.boxes import ByteBox
from ethos_cp.sim.memory_map import MemoryMap, operands

COPY = "the runtime's copy"  # of each input to the output in its position
_READ = "the runtime's read"
_MOST_VISITS = 100_000

Step = NpuCall | Op
Tensors = Sequence[Tensor]


class Moment(NamedTuple):
    step: Step
    before: tuple[Tensor, ...]  # those that this step or a later one still needs
    after: tuple[Tensor, ...]
    lost: tuple[ByteBox, ...]  # where, outside the tensors of `before`, nothing from the NPU's last call is left


class Position(NamedTuple):
    step: int | None
    subgraph: int


def moments(memory_map: MemoryMap, steps: Sequence[Step], given: Tensors, wanted: Tensors) -> Iterator[Moment]:
    """Of steps that start with the `given` tensors and must end with the `wanted` ones."""
    needed = [{*wanted, *memory_map.variables}]
    for step in reversed(steps):
        needed.append(needed[-1].difference(t for t in step.outputs if not t.is_variable).union(operands(step)))
    live = tuple(filter(needed.pop().__contains__, dict.fromkeys((*given, *memory_map.variables))))
    internal = ByteBox(memory_map.cache.start, memory_map.luts.end)
    everything: tuple[ByteBox, ...] = memory_map.arena, internal
    lost = everything
    for step in steps:
        after = tuple(filter(needed.pop().__contains__, dict.fromkeys((*live, *step.outputs))))
        yield Moment(step, live, after, lost if isinstance(step, NpuCall) else ())
        live = after
        if isinstance(step, Op):
            places = (memory_map.places[tensor] for tensor in step.outputs if tensor in memory_map.places)
            lost = everything if callees(step) else (*lost, *places)
        elif memory_map.strict:
            lost = everything
        else:
            end = step.scratch_offset + step.scratch_bytes
            lost = ByteBox(0, step.scratch_offset), ByteBox(end, memory_map.arena.end), internal


def trace(memory_map: MemoryMap, entry: int) -> Iterator[tuple[Moment, Position]]:
    """One inference, with a WHILE as one round of its loop, and an IF as each of its branches in turn."""
    subgraphs = memory_map.image.subgraphs
    positions = {step: Position(index, n) for n, each in subgraphs.items() for index, step in enumerate(each.steps)}
    visits = iter(range(_MOST_VISITS))

    def expanded(
        steps: Sequence[Step], given: Tensors, wanted: Tensors, caller: Position
    ) -> Iterator[tuple[Moment, Position]]:
        if next(visits, None) is None:
            raise InputError("the model's subgraphs call each other too often to be checked: export it again")
        for moment in moments(memory_map, steps, given, wanted):
            step, position = moment.step, positions.get(moment.step, caller)
            if isinstance(step, Op) and (inner := called(memory_map, step)):
                for path in _paths(step, *inner, memory_map.strict):
                    yield from expanded(path, moment.before, moment.after, position)
            else:
                yield moment, position

    steps, inputs, outputs = subgraphs[entry]
    yield from expanded([*steps, _read(outputs)], inputs, (), Position(None, entry))


def called(memory_map: MemoryMap, op: Op) -> tuple[Subgraph, Subgraph] | None:
    """The subgraphs of a WHILE or an IF."""
    if not callees(op):
        return None
    first, second = map(memory_map.image.later.get, callees(op))
    if first and second and len(first.inputs) == len(second.inputs) == len(arguments(op)):
        results = 1 if op.kind == "WHILE" else len(op.outputs)
        is_closed = op.kind == "IF" or len(op.outputs) == len(op.operands)
        if op.operands and is_closed and (len(first.outputs), len(second.outputs)) == (results, len(op.outputs)):
            return first, second
    raise InputError(f"{op.kind} '{op.name}' does not match its subgraphs: export the model again")


def _paths(op: Op, first: Subgraph, second: Subgraph, with_older_runtimes: bool) -> Iterator[list[Step]]:
    given = arguments(op)
    if op.kind == "IF":
        for branch in (first, second):
            yield [_read(op.operands), _copy(given, branch.inputs), *branch.steps, _copy(branch.outputs, op.outputs)]
        return
    start = [_copy(given * 2, (*first.inputs, *op.outputs)), *first.steps, _read(first.outputs)]
    yield [*start, _copy(op.outputs, second.inputs), *second.steps, _copy(second.outputs, op.outputs)]
    if with_older_runtimes:  # they go back to the operator's inputs once the condition has run
        yield [*start, _copy(given * 2, (*second.inputs, *op.outputs))]


def _copy(sources: Tensors, targets: Tensors) -> Op:
    return Op(COPY, tuple(sources), tuple(targets))


def _read(tensors: Tensors) -> Op:
    return Op(_READ, tuple(tensors), ())
