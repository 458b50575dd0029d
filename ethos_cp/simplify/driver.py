"""Applies rules to each operator in turn, in time proportional to the graph.

A rule sees one operator, whose inputs are already final, and gives what takes its place. It leaves the operators
that it looked through alone: they go when nothing needs them.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ethos_cp.ir.graph import Graph, Op, Tensor
from ethos_cp.simplify.parts import ELEMENTWISE, PADS, REDUCTIONS, kinds, reshape

_MAX_SWEEPS = 8
_DATA_SHAPED = kinds("CUSTOM IF NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 UNIQUE WHERE WHILE")
_SHAPED_BY_INTEGERS = kinds(
    "BROADCAST_TO EXPAND_DIMS FILL MIRROR_PAD PAD PADV2 RANGE RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SLICE "
    "SPLIT_V STRIDED_SLICE TILE TRANSPOSE TRANSPOSE_CONV"
)
ORDER_BLIND = ELEMENTWISE | PADS | {"CONCATENATION"}  # a transpose can pass through these

# For each output either the tensor that already holds its values, or nothing, with operators that make it.
Replacement = Sequence[Tensor] | Sequence[Op]


@dataclass(frozen=True)
class Rewrite:
    kinds: Collection[str]
    apply: Callable[[Op, Rewriter], Replacement | None]
    npu_only: bool = True  # otherwise it also takes operators that would stay on the CPU
    trusts_shapes: bool = True  # otherwise it also takes operators whose shapes the runtime may change


class Rewriter:
    """One pass over a graph, and what a rule may ask about it."""

    def __init__(self, graph: Graph, on_npu: Callable[[Op], bool], ignored: Collection[str]) -> None:
        self.graph = graph  # as it was before the pass, so good for judging profit but not for exactness
        self.on_npu = on_npu
        self._ignored = ignored
        self._producer: dict[Tensor, Op] = {}
        self._unsettled: set[Tensor] = set()
        self._substitutes: dict[Tensor, Tensor] = {}

    def producer(self, tensor: Tensor, wanted: Collection[str]) -> Op | None:
        """The operator that makes a tensor, if it is of these kinds and a rule may look through it."""
        op = self._producer.get(tensor)
        return op if op and op.kind in wanted and self._is_open(op) else None

    @cached_property
    def before_transposes(self) -> set[Tensor]:
        """The tensors from which a transpose could move on to something that absorbs it."""
        found: set[Tensor] = set()
        for op in reversed(self.graph.ops):
            absorbs = op.kind in ("TRANSPOSE", "FULLY_CONNECTED") or op.kind in REDUCTIONS
            if absorbs or ((op.kind in ORDER_BLIND or op.kind == "RESHAPE") and found.intersection(op.outputs)):
                found.update(op.operands)
        return found

    def run(self, rules: Mapping[str, Sequence[Rewrite]]) -> tuple[Op, ...]:
        done, pending = [], list(reversed(self.graph.ops))
        while pending:
            op = self._substituted(pending.pop())
            replacement = self._replacement(op, rules.get(op.kind, ()))
            if replacement is None:
                self._note(op)
                done.append(op)
            else:
                pending += reversed(replacement)
        return tuple(done)

    def _is_open(self, op: Op) -> bool:
        return not op.touches_state and op.kind not in self._ignored and bool(op.operands)

    def _substituted(self, op: Op) -> Op:
        inputs = tuple(tensor and self._substitutes.get(tensor, tensor) for tensor in op.inputs)
        return op if inputs == op.inputs else replace(op, inputs=inputs)

    def _replacement(self, op: Op, rules: Sequence[Rewrite]) -> Sequence[Op] | None:
        if not rules or not self._is_open(op):
            return None
        for rule in rules:
            if rule.trusts_shapes and self._unsettled.intersection(op.operands):
                continue
            found = None if rule.npu_only and not self.on_npu(op) else rule.apply(op, self)
            if found is None:
                continue
            ops = [item for item in found if isinstance(item, Op)]
            equals = dict(zip(op.outputs, [item for item in found if isinstance(item, Tensor)], strict=False))
            # The model's outputs must still be written, and a RESHAPE is the least that can do it.
            written = [output for output in equals if output in self.graph.outputs]
            if written and op.kind == "RESHAPE":
                continue
            ops += [reshape(op, equals.pop(output), output) for output in written]
            if all(map(self.on_npu, ops)):
                self._substitutes |= equals
                return ops
        return None

    def _note(self, op: Op) -> None:
        self._producer |= dict.fromkeys(op.outputs, op)
        counts_computed = any(tensor.data is None and tensor.dtype in ("int32", "int64") for tensor in op.operands)
        if (
            op.kind in _DATA_SHAPED
            or (op.kind in _SHAPED_BY_INTEGERS and counts_computed)
            or self._unsettled.intersection(op.operands)
        ) and not self.on_npu(op):
            self._unsettled.update(op.outputs)


def rewrite(graph: Graph, rules: Sequence[Rewrite], on_npu: Callable[[Op], bool], ignored: Collection[str]) -> Graph:
    by_kind: dict[str, list[Rewrite]] = {}
    for rule in rules:
        for kind in rule.kinds:
            by_kind.setdefault(kind, []).append(rule)
    graph = without_dead_ops(graph)
    for _ in range(_MAX_SWEEPS):
        ops = Rewriter(graph, on_npu, ignored).run(by_kind)
        if ops == graph.ops:
            break
        graph = without_dead_ops(replace(graph, ops=ops))
    return graph


def without_dead_ops(graph: Graph) -> Graph:
    return graph.needed(lambda op: op.touches_state)
