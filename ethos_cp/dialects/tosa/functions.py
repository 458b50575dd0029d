"""Works elementwise operators out at compile time: on constants, or on all 256 values of one 8-bit tensor."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ethos_cp.ir.graph import Array, Graph, Op, Tensor
from ethos_cp.ir.operators import Product, Requantisation, Sum, Table, scaled
from ethos_cp.ir.program import Rounding
from ethos_cp.lower.machinery.fixed_point import bit_length
from ethos_cp.simplify.constants import outgrows_operands
from ethos_cp.simplify.driver import Replacement, Rewriter, without_dead_ops
from ethos_cp.simplify.parts import holding, values

_BYTES = np.arange(-128, 128)
_MOST_ROOTS = 4  # that are followed through a chain


def _requantise(op: Op, x: Array) -> Array:
    assert isinstance(op.typed, Requantisation)
    return op.typed.rescale(x.astype(op.typed.dtypes(op)[0]).astype(np.int64) - op.typed.zero_points[0])


def _look_up(op: Op, x: Array) -> Array:
    assert isinstance(op.typed, Table)
    entries = np.array(op.typed.entries)
    if op.operands[0].dtype == "int8":
        return np.asarray(entries[x + 128])
    fine = (entries[(x >> 7) + 256] << 7) + np.diff(entries)[(x >> 7) + 256] * (x & 127)
    return np.asarray(fine if op.outputs[0].dtype == "int32" else (fine + 64) >> 7)


def _combine(op: Op, a: Array, b: Array) -> Array:
    assert isinstance(op.typed, Sum | Product)
    return op.typed(a, b)


def _shift_right(op: Op, x: Array, bits: Array) -> Array:
    return scaled(x, 1, bits & 31, Rounding.NATURAL) if op.options["round"] else x >> (bits & 31)


def _plain(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda _, *operands: function(*operands)


# From an operator and its operands, in int64, to a result that is then cut to its type.
FUNCTIONS: dict[str, Callable[..., Array]] = {
    **dict.fromkeys(("ADD", "MUL", "SUB"), _combine),
    **dict.fromkeys(("QUANTIZE", "QUANTIZE_CHANNELS"), _requantise),
    **dict.fromkeys(("BITWISE_AND", "LOGICAL_AND"), _plain(np.bitwise_and)),
    **dict.fromkeys(("BITWISE_OR", "LOGICAL_OR"), _plain(np.bitwise_or)),
    **dict.fromkeys(("BITWISE_XOR", "LOGICAL_XOR"), _plain(np.bitwise_xor)),
    "ABS": _plain(np.abs),
    "ARITHMETIC_RIGHT_SHIFT": _shift_right,
    "BITWISE_NOT": _plain(np.invert),
    "CAST": _plain(np.asarray),
    "CLZ": lambda _, x: 32 - bit_length(x & 0xFFFFFFFF),
    "EQUAL": _plain(np.equal),
    "GREATER": _plain(np.greater),
    "GREATER_EQUAL": _plain(np.greater_equal),
    "INTDIV": lambda _, a, b: (a - np.fmod(a, b)) // b,
    "LOGICAL_LEFT_SHIFT": lambda _, x, bits: x << (bits & 31),
    "LOGICAL_NOT": _plain(np.logical_not),
    "MAXIMUM": _plain(np.maximum),
    "MINIMUM": _plain(np.minimum),
    "SELECT": _plain(np.where),
    "TABLE": _look_up,
}


def _is_function(op: Op) -> bool:
    return op.kind in FUNCTIONS and all(tensor.size_bytes for tensor in (*op.operands, *op.outputs))


def _results(op: Op, operands: Sequence[Array]) -> Array:
    with np.errstate(all="ignore"):  # TOSA defines no result where one overflows or divides by zero
        found = FUNCTIONS[op.kind](op, *(np.asarray(each, np.int64) for each in operands))
    return np.asarray(found).astype(op.outputs[0].dtype)


def fold(op: Op, _: Rewriter) -> Replacement | None:
    result = op.outputs[0]
    if not _is_function(op) or any(tensor.data is None for tensor in op.operands) or outgrows_operands(op):
        return None
    return [holding(result, _results(op, list(map(values, op.operands))))]


class _Chain(NamedTuple):
    """A tensor as a function of each of the 8-bit tensors that alone decide it, the nearest last."""

    by_root: dict[Tensor, Array]
    op_index: int | None  # of the operator that it is named after


def with_tables(graph: Graph) -> Graph:
    """Each 8-bit result that one 8-bit tensor decides, element by element, is read from a table."""
    numbers: dict[Tensor, Array] = {}  # the tensors whose elements are all one constant
    chains: dict[Tensor, _Chain] = {}
    ops = []
    for op in graph.ops:
        for tensor in op.operands:
            if tensor.data is not None and _is_function(op) and tensor.data.min() == tensor.data.max():
                numbers[tensor] = tensor.data.ravel()[:1]
        if not _is_function(op) or op.kind == "QUANTIZE_CHANNELS":
            ops.append(op)
            continue
        result = op.outputs[0]
        if all(tensor in numbers for tensor in op.operands):
            numbers[result] = _results(op, [numbers[tensor] for tensor in op.operands])
        elif chain := _chain(op, numbers, chains):
            chains[result] = chain
            if result.dtype == "int8":
                root, entries = list(chain.by_root.items())[-1]
                op = Op("TABLE", (root,), op.outputs, index=chain.op_index, typed=Table(tuple(entries.tolist())))
        ops.append(op)
    return without_dead_ops(replace(graph, ops=tuple(ops)))


def _chain(op: Op, numbers: Mapping[Tensor, Array], chains: Mapping[Tensor, _Chain]) -> _Chain | None:
    def by_root(tensor: Tensor) -> dict[Tensor, Array]:
        own = {tensor: _BYTES} if tensor.dtype == "int8" and tensor.data is None else {}
        return (chains[tensor].by_root if tensor in chains else {}) | own

    varying = {tensor: by_root(tensor) for tensor in op.operands if tensor not in numbers}
    first, *others = varying.values()
    roots = [root for root in first if root.shape == op.outputs[0].shape and all(root in each for each in others)]
    found = {
        root: _results(op, [varying[tensor][root] if tensor in varying else numbers[tensor] for tensor in op.operands])
        for root in roots[-_MOST_ROOTS:]
    }
    source = op.operands[0]
    only_ends = op.kind in ("CAST", "QUANTIZE") and source.dtype != "int8" and source in chains
    return _Chain(found, chains[source].op_index if only_ends else op.index) if found else None
