"""Turns resource variables, which only the runtime can reach, into variable tensors, which can live in the plan.

The runtime resets a variable tensor to zero, so each holds its value XOR whatever makes the first value that zero.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from ethos_cp.formats.tflite.reader import TfliteFile
from ethos_cp.formats.tflite.writer import with_one_subgraph
from ethos_cp.ir.graph import Op, Tensor
from ethos_cp.ir.runtime import initial_state, variable_names

_ACCESSES = ("READ_VARIABLE", "ASSIGN_VARIABLE")
_TYPES = ("int8", "uint8", "int16", "int32")


def with_variable_tensors(source: TfliteFile) -> bytes | None:
    """None unless the model has one subgraph, and its initialiser does nothing but assign constants."""
    graph, names = source.graph, variable_names(source.all_ops)
    starts = [op for op in graph.ops if op.kind == "CALL_ONCE"]
    initialiser = [op for each in source.subgraphs[1:] for op in each.ops if op.kind != "VAR_HANDLE"]
    accesses = [op for op in graph.ops if op.kind in _ACCESSES]
    users = [op for op in source.all_ops if any(tensor.dtype == "resource" for tensor in op.operands)]
    if not accesses or len(source.subgraphs) != 1 + len(starts) or users != accesses + initialiser:
        return None
    if not all(op.kind in _ACCESSES and op.operands[0] in names and len(_ends(op)) == 2 for op in users):
        return None
    if any(graph.ops.index(start) > graph.ops.index(accesses[0]) for start in starts):
        return None
    values = {names[op.operands[0]]: _ends(op)[1] for op in users}
    firsts = {names[op.operands[0]]: _ends(op)[1] for op in initialiser}
    is_uniform = all(_form(_ends(op)[1]) == _form(values[names[op.operands[0]]]) for op in users)
    if not is_uniform or any(first.data is None for first in firsts.values()):
        return None
    if any(value.dtype not in _TYPES or min(value.shape, default=1) < 1 for value in values.values()):
        return None
    states = {name: _Variable(str(name[1]), value, firsts.get(name)) for name, value in values.items()}
    ops = _rewritten(graph.ops, {handle: states[name] for handle, name in names.items() if name in states})
    return with_one_subgraph(source, replace(graph, ops=tuple(ops)))


def _ends(access: Op) -> tuple[Tensor, ...]:
    """Its handle and its value."""
    return *access.operands, *access.outputs


def _form(tensor: Tensor) -> tuple[object, ...]:
    return tensor.shape, tensor.dtype


class _Variable:
    def __init__(self, name: str, like: Tensor, first: Tensor | None) -> None:
        self.state = Tensor(name, like.shape, like.dtype, like.quantisation, is_variable=True)
        # The runtime clears the bytes of a resource variable that nothing has assigned.
        bits = initial_state(self.state) ^ (0 if first is None or first.data is None else first.data)
        bits = bits.reshape(-1)[:1] if np.all(bits == bits.flat[0]) else bits
        self.mask = Tensor(f"{name}/mask", bits.shape, like.dtype, data=bits) if bits.any() else None

    def read(self, result: Tensor) -> Iterator[Op]:
        copy = self._twin() if self.mask else result
        yield self._copy(self.state, copy)
        if self.mask:
            yield Op("BITWISE_XOR", (copy, self.mask), (result,))

    def assign(self, value: Tensor) -> Iterator[Op]:
        stored = self._twin() if self.mask else value
        if self.mask:
            yield Op("BITWISE_XOR", (value, self.mask), (stored,))
        yield self._copy(stored, self.state)

    def _twin(self) -> Tensor:
        return replace(self.state, name=f"{self.state.name}/stored", is_variable=False)

    def _copy(self, source: Tensor, target: Tensor) -> Op:
        return Op("RESHAPE", (source,), (target,), {"new_shape": self.state.shape})


def _rewritten(ops: tuple[Op, ...], variables: Mapping[Tensor, _Variable]) -> Iterator[Op]:
    for op in ops:
        if op.kind == "READ_VARIABLE":
            yield from variables[op.operands[0]].read(op.outputs[0])
        elif op.kind == "ASSIGN_VARIABLE":
            yield from variables[op.operands[0]].assign(op.operands[1])
        elif op.kind not in ("VAR_HANDLE", "CALL_ONCE"):
            yield op
