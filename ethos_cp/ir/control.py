"""Operators that run other subgraphs of their file."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from ethos_cp.ir.graph import Op, Tensor

Step = TypeVar("Step")

_CALLEE_KEYS = {
    "WHILE": ("cond_subgraph_index", "body_subgraph_index"),
    "IF": ("then_subgraph_index", "else_subgraph_index"),
}


def references(op: Op) -> dict[str, int]:
    """The options that hold a subgraph's number."""
    return {key: number for key, number in op.options.items() if key.endswith("subgraph_index")}


def callees(op: Op) -> tuple[int, ...]:
    """The condition and the body of a WHILE, or the two branches of an IF."""
    return tuple(op.options[key] for key in _CALLEE_KEYS.get(op.kind, ()))


def arguments(op: Op) -> tuple[Tensor, ...]:
    """What a WHILE or an IF hands to its subgraphs. The first input of an IF only picks the branch."""
    return op.operands[1:] if op.kind == "IF" else op.operands


def unreferenced(numbers: Iterable[int], ops: Iterable[Op]) -> list[int]:
    """The subgraphs that only the application can run."""
    referenced = {number for op in ops for number in references(op).values()}
    return [number for number in numbers if number == 0 or number not in referenced]


def inlined(bodies: Mapping[int, Sequence[Step]], op_of: Callable[[Step], Op | None]) -> Iterator[tuple[int, Step]]:
    """The steps of all subgraphs, each once. Those of a subgraph follow the first operator that runs it."""
    unseen = dict(bodies)

    def walk(number: int) -> Iterator[tuple[int, Step]]:
        for step in unseen.pop(number, ()):
            yield number, step
            for callee in callees(op) if (op := op_of(step)) else ():
                yield from walk(callee)

    ops = filter(None, (op_of(step) for steps in bodies.values() for step in steps))
    for number in (*unreferenced(sorted(bodies), ops), *sorted(bodies)):
        yield from walk(number)
