"""The runtime copies tensors between an operator and its subgraphs. Where it is safe, both get one address."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain

from ethos_cp.ir.control import arguments, callees
from ethos_cp.ir.graph import Graph, Op, Tensor
from ethos_cp.ir.program import Buffer, CpuOp, Kernel, Program, Segment, View
from ethos_cp.plan.solution import BoxId, Plan
from ethos_cp.schedule.sequenced import BuiltProblem
from ethos_cp.schedule.storage import in_place_inputs


def tensors_of(step: Segment | CpuOp) -> tuple[Tensor, ...]:
    return (*step.inputs, *step.outputs) if isinstance(step, Segment) else (*step.op.operands, *step.op.outputs)


def with_loops_in_place(program: Program, keep_inputs: bool) -> Program:
    """Each output of a WHILE takes the buffer of its input, if nothing else needs that afterwards."""
    ports, merged = dict(program.ports), dict[Buffer, Buffer]()
    for position, step in enumerate(program.steps):
        if isinstance(step, CpuOp) and step.op.kind == "WHILE":
            later = chain.from_iterable(map(tensors_of, program.steps[position + 1 :]))
            needed = {*later, *program.outputs, *(program.inputs if keep_inputs else ())}
            for old, new in zip(step.op.operands, step.op.outputs, strict=False):
                is_free = old in ports and old not in needed and step.op.operands.count(old) == 1
                if is_free and new in ports and old.size_bytes == new.size_bytes:
                    merged[ports[new]] = ports[old]
                    ports[new] = ports[old]

    def moved(view: View) -> View:
        return replace(view, buffer=merged.get(view.buffer, view.buffer))

    def rewritten(kernel: Kernel) -> Kernel:
        return kernel.with_views(moved)

    steps = (
        replace(s, kernels=tuple(map(rewritten, s.kernels))) if isinstance(s, Segment) else s for s in program.steps
    )
    return replace(program, steps=tuple(steps), ports=ports) if merged else program


def loans(op: Op, caller: Program, callee: Program, graphs: Mapping[int, Graph]) -> Iterator[tuple[Buffer, Buffer]]:
    """Buffers of the callee, each with the caller's that it can lie in."""
    if op.kind == "IF":
        pairs = [*zip(callee.inputs, arguments(op), strict=True), *zip(callee.outputs, op.outputs, strict=True)]
    else:
        body = graphs[callees(op)[1]]
        # The results are copied one by one, so an input that becomes another output must outlast those before it.
        moved = {old for old, new in zip(body.inputs, body.outputs, strict=True) if old is not new}
        moved.intersection_update(body.outputs)
        sides = zip(callee.inputs, op.outputs, body.inputs, strict=True)
        pairs = [(own, lender) for own, lender, in_body in sides if in_body not in moved]
    seen: set[Tensor] = set()
    for own, lender in pairs:
        if own not in seen and own in callee.ports and lender in caller.ports:
            yield callee.ports[own], caller.ports[lender]
        seen.add(own)


def successors(body: Program, borrowed: Mapping[Buffer, Buffer]) -> dict[Buffer, Buffer]:
    """The outputs of a loop's body that may lie on the input which they replace, each with that input."""
    pairs = zip(body.inputs, body.outputs, strict=True)
    buffers = [(body.ports[old], body.ports[new]) for old, new in pairs if old in body.ports and new in body.ports]
    inputs = {body.ports.get(tensor) for tensor in body.inputs}
    return {new: old for old, new in buffers if old in borrowed and new not in inputs}


def too_early(built: BuiltProblem, plan: Plan, replacing: Mapping[Buffer, Buffer]) -> Iterator[Buffer]:
    """Those of `successors` that this plan writes while it still needs their input."""
    for new, old in replacing.items():
        born, dying = (plan.boxes[BoxId("value", built.liveness.index[buffer])] for buffer in (new, old))
        step, *others = (built.liveness.steps[s] for s in built.problem.modes[plan.selection.modes[born.first]].steps)
        is_in_place = (
            isinstance(step, Kernel) and not others and any(view.buffer is old for view in in_place_inputs(step))
        )
        if born.first < dying.last + (not is_in_place):
            yield new
