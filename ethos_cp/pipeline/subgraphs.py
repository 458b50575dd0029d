"""Lowers each subgraph of a model, callers first, and says what each takes from its caller."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain

from ethos_cp.dialects import DIALECTS
from ethos_cp.errors import InputError
from ethos_cp.formats.format import Source
from ethos_cp.integers import round_up
from ethos_cp.ir.control import arguments, callees, unreferenced
from ethos_cp.ir.graph import Graph, Op, Tensor
from ethos_cp.ir.program import Buffer, CpuOp, Origin, Program
from ethos_cp.lower import Translator, lower
from ethos_cp.npu.backend import Backend
from ethos_cp.options import Options
from ethos_cp.pipeline.conservative import within_envelope
from ethos_cp.pipeline.control_flow import loans, successors, tensors_of, with_loops_in_place
from ethos_cp.pipeline.cpu_operators import refuse_cpu_operators, why_malformed
from ethos_cp.schedule.problems import Lowering
from ethos_cp.simplify import simplify

Stage = Callable[[str], AbstractContextManager[None]]


@dataclass(frozen=True, eq=False)
class Lowered:
    """One subgraph."""

    number: int
    graph: Graph
    options: Options
    lowering: Lowering
    borrowed: Mapping[Buffer, Buffer]  # as in `Program`
    replacing: Mapping[Buffer, Buffer]  # outputs that lie on these inputs, in a plan that is done with those by then
    callees: Mapping[int | None, tuple[Lowered, ...]]  # by the index of the operator that runs them

    @property
    def program(self) -> Program:
        return self.lowering(frozenset())

    def family(self) -> Iterator[Lowered]:
        """It, and then all that it runs."""
        yield self
        for callee in chain.from_iterable(self.callees.values()):
            yield from callee.family()

    def held_bytes(self, index: int | None, alignment_bytes: int) -> int:
        """What it keeps in the arena while the operator with this index runs its subgraphs."""
        program = self.program
        position = next(n for n, s in enumerate(program.steps) if isinstance(s, CpuOp) and s.op.index == index)
        before = {*program.inputs, *chain.from_iterable(map(tensors_of, program.steps[: position + 1]))}
        after = {*program.outputs, *chain.from_iterable(map(tensors_of, program.steps[position:]))}
        after.update(program.inputs if self.options.preserve_inputs else ())
        held = {buffer for tensor, buffer in program.ports.items() if buffer.is_state or tensor in before & after}
        return sum(round_up(buffer.size_bytes, alignment_bytes) for buffer in held - self.borrowed.keys())

    def amended(self, program: Program, sizes: Sequence[int], apart: Set[Buffer]) -> Program:
        """One of its variants, with workspaces of these sizes, and with what it borrows but for the outputs `apart`."""
        workspace_bytes = dict(zip(self.callees, sizes, strict=True))
        reused = {new: self.borrowed[old] for new, old in self.replacing.items() if new not in apart}
        ports, steps = dict(program.ports), list(program.steps)
        for position, step in enumerate(steps):
            if isinstance(step, CpuOp) and (size_bytes := workspace_bytes.get(step.op.index)):
                workspace = Tensor(f"the subgraphs of {step.op.name}", (size_bytes,), "uint8")
                ports[workspace] = Buffer(workspace.name, size_bytes)
                steps[position] = replace(step, workspace=workspace)
        return replace(program, steps=tuple(steps), ports=ports, borrowed={**self.borrowed, **reused})


class Subgraphs:
    """`entries` are those that the application runs. Those in `passed_through` stay as they are, on the CPU."""

    def __init__(self, source: Source, backend: Backend, options: Options, stage: Stage) -> None:
        self._source, self._backend, self._stage = source, backend, stage
        self._dialect, self._reasons = DIALECTS[source.dialect], dict[int, str]()
        with stage("read"):
            self._graphs = {number: self._dialect.resolve(graph) for number, graph in source.subgraphs.items()}
        numbers = unreferenced(self._graphs, source.all_ops)
        # Entries share the whole arena, and a subgraph's part of it is lent to others between its runs.
        self._later_options = replace(options, runtime_state=True, preserve_inputs=False)
        first_options = replace(options, runtime_state=True) if len(numbers) > 1 else options
        self.entries = tuple(filter(None, (self._lowered(number, first_options) for number in numbers)))
        self.lowered = {each.number: each for entry in self.entries for each in entry.family()}
        self.passed_through = {
            number: Program(tuple(CpuOp(op, self._reason(number)) for op in graph.ops), graph.inputs, graph.outputs, {})
            for number, graph in self._graphs.items()
            if number not in self.lowered
        }

    def _reason(self, number: int) -> str:
        cause = self._reasons.get(number, "no WHILE or IF of a compiled subgraph runs it: export it as a model")
        return f"subgraph {number} is passed through whole, since {cause}"

    def _lowered(self, number: int, options: Options, call: tuple[Op, Program] | None = None) -> Lowered | None:
        graph = self._graphs[number]
        try:
            self._source.require_plannable(number)
        except InputError as error:
            self._reasons[number] = str(error)
            return None
        without = partial(self._lowering, number, options, options.preserve_inputs or bool(call))
        lowering = (
            within_envelope(without({}), self._backend, options, without) if options.conservative else without({})
        )
        program = lowering(frozenset())
        if not self._dialect.has_cpu:
            refuse_cpu_operators(program, self._source.graph)
        if not program.steps and number == 0:
            raise InputError("the model computes nothing: its outputs are its inputs or constants, so export it again")
        if not program.steps:
            self._reasons[number] = "none of its outputs depends on its operators: remove those"
            return None
        borrowed = dict(loans(*call, program, self._graphs)) if call else {}
        is_body = call and call[0].kind == "WHILE" and callees(call[0])[1] == number
        replacing = successors(program, borrowed) if is_body else {}
        inner = {step.op.index: self._callees(step.op, program) for step in program.cpu_ops if callees(step.op)}
        return Lowered(
            number, graph, options, lowering, borrowed, replacing, {key: each for key, each in inner.items() if each}
        )

    def _callees(self, op: Op, caller: Program) -> tuple[Lowered, ...]:
        numbers = [number for number in callees(op) if number in self._graphs]
        if len(numbers) < len(callees(op)) or not _has_fixed_shapes(op, *map(self._graphs.__getitem__, numbers)):
            cause = f"its inputs or outputs differ in shape or type from those of its {op.kind}: export fixed shapes"
            self._reasons |= dict.fromkeys(numbers, cause)
            return ()
        return tuple(filter(None, (self._lowered(number, self._later_options, (op, caller)) for number in numbers)))

    def _lowering(self, number: int, options: Options, keep_inputs: bool, barred: Mapping[Origin, str]) -> Lowering:
        source, graph = self._source, self._graphs[number]
        with self._stage("simplify"):
            original, has_cpu = source.subgraphs[number], self._dialect.has_cpu
            why = partial(why_malformed, source, original) if has_cpu else lambda _: None
            kinds = {} if has_cpu else {op.index: op.kind for op in original.ops}
            translator = Translator(self._backend.capabilities, options, why, barred, source.dialect, kinds)
            simplified = simplify(graph, options, translator.on_npu)
        lowering = cache(lambda taken: with_loops_in_place(lower(simplified, translator, taken), keep_inputs))
        with self._stage("lower"):
            lowering(frozenset())
        return lowering


def _has_fixed_shapes(op: Op, first: Graph, second: Graph) -> bool:
    def agree(*sides: Sequence[Tensor]) -> bool:
        return len({tuple((tensor.dtype, tensor.size) for tensor in side) for side in sides}) == 1

    if op.kind == "IF":
        return agree(arguments(op), first.inputs, second.inputs) and agree(op.outputs, first.outputs, second.outputs)
    return agree(op.operands, op.outputs, first.inputs, second.inputs, second.outputs)
