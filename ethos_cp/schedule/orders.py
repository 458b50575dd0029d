"""Orders in which a program's kernels can run. Kernels never leave their segment."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from ethos_cp.ir.graph import Op
from ethos_cp.ir.program import Buffer, CpuOp, Kernel, Program, Segment

Order = tuple[Kernel | CpuOp, ...]
Needs = list[set[int]]

_ARRIVAL = CpuOp(Op("the model's inputs", (), ()), "")


def has_arrival(program: Program) -> bool:
    """Whether orders start with a step that does nothing. An input that nothing reads is live in that step alone."""
    read = {t for step in program.steps for t in (step.inputs if isinstance(step, Segment) else step.op.operands)}
    return any(tensor in program.ports and tensor not in read for tensor in program.inputs)


def file_order(program: Program) -> Order:
    return _applied(program, lambda kernels, _: range(len(kernels)))


def candidate_orders(program: Program) -> list[Order]:
    """The file's order first, then any others that differ from it."""
    ways = (_least_live, _depth_first)
    return list(dict.fromkeys([file_order(program), *(_applied(program, way) for way in ways)]))


def needs_of(kernels: Sequence[Kernel]) -> Needs:
    """For each kernel, those that must run before it."""
    writers: dict[Buffer, list[int]] = defaultdict(list)
    state_user: dict[Buffer, int] = {}
    needs: Needs = []
    for index, kernel in enumerate(kernels):
        needs.append({writer for view in kernel.inputs for writer in writers[view.buffer]})
        for buffer in {view.buffer for view in kernel.views if view.buffer.is_state}:
            needs[-1] |= {state_user[buffer]} if buffer in state_user else set()
            state_user[buffer] = index
        if not kernel.ofm.buffer.is_state:
            writers[kernel.ofm.buffer].append(index)
    return needs


def _applied(program: Program, way: Callable[[Sequence[Kernel], Needs], Sequence[int]]) -> Order:
    order: list[Kernel | CpuOp] = [_ARRIVAL] if has_arrival(program) else []
    for step in program.steps:
        if isinstance(step, Segment):
            order += [step.kernels[index] for index in way(step.kernels, needs_of(step.kernels))]
        else:
            order.append(step)
    return tuple(order)


def _depth_first(kernels: Sequence[Kernel], needs: Needs) -> list[int]:
    """Finishes one output before the next is begun, the one nearest the inputs first."""
    depth: list[int] = []
    for before in needs:
        depth.append(1 + max((depth[index] for index in before), default=0))
    needed = set[int]().union(*needs)
    done: dict[int, None] = {}
    stack = sorted(set(range(len(kernels))) - needed, key=lambda index: (depth[index], index), reverse=True)
    while stack:
        if waiting := [index for index in needs[stack[-1]] if index not in done]:
            stack += sorted(waiting, key=lambda index: (depth[index], index), reverse=True)
        else:
            done[stack.pop()] = None
    return list(done)


def _least_live(kernels: Sequence[Kernel], needs: Needs) -> list[int]:
    """Always takes the kernel that adds least to the live bytes."""
    reads = [{view.buffer for view in kernel.inputs if view.buffer.data is None} for kernel in kernels]
    readers_left = Counter(buffer for buffers in reads for buffer in buffers)
    unlocks: list[list[int]] = [[] for _ in kernels]
    for index, before in enumerate(needs):
        for other in before:
            unlocks[other].append(index)
    waiting = [len(before) for before in needs]
    born: set[Buffer] = set()

    def growth(index: int) -> tuple[int, int]:
        output = kernels[index].ofm.buffer
        freed = sum(buffer.size_bytes for buffer in reads[index] if readers_left[buffer] == 1)
        return output.size_bytes * (output not in born) - freed, index

    ready, order = {index for index, count in enumerate(waiting) if not count}, []
    while ready:
        index = min(ready, key=growth)
        ready.remove(index)
        order.append(index)
        born.add(kernels[index].ofm.buffer)
        readers_left.subtract(reads[index])
        for other in unlocks[index]:
            waiting[other] -= 1
            if not waiting[other]:
                ready.add(other)
    return order
