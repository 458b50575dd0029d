"""Chains of operators that only move values. Following the elements shows what a chain amounts to."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ethos_cp.ir.graph import Array, Op, Tensor
from ethos_cp.simplify.driver import Replacement, Rewrite, Rewriter
from ethos_cp.simplify.evaluate import SELECTIONS, evaluate, source_position
from ethos_cp.simplify.parts import RESHAPES, gather_channels, has_values, reshape, rewired, taken, values

_LONGEST_CHAIN = 8
_MOST_ELEMENTS = 1 << 23
_REORDERING = frozenset(("GATHER", "REVERSE_V2", "TRANSPOSE"))


class _Origin(NamedTuple):
    tensor: Tensor
    places: Array  # for each element at the chain's end, its flat index in `tensor`
    chain: tuple[Op, ...]

    @property
    def reorders(self) -> bool:
        return any(op.kind in _REORDERING for op in self.chain)


def _source(op: Op) -> Tensor | None:
    """The tensor that an operator selects from, if all else about it is constant."""
    operands, position = list(op.operands), source_position(op)
    source = operands.pop(position) if position < len(operands) else None
    return source if source and 0 < source.size <= _MOST_ELEMENTS and all(map(has_values, operands)) else None


def _origins(last: Op, output: Tensor, rewriter: Rewriter) -> Iterator[_Origin]:
    """The tensors that `output` is selected from, the nearest first; but none if the whole chain keeps the order."""
    links, op = list[tuple[Op, Tensor, Tensor]](), last
    while len(links) < _LONGEST_CHAIN and (source := _source(op)):
        links.append((op, source, output))
        if not (earlier := rewriter.producer(source, SELECTIONS)):
            break
        op, output = earlier, source
    if not any(op.kind in _REORDERING for op, _, _ in links):
        links = [
            (op, whole, part) for op, whole, part in links[:1] if whole.size == part.size and op.kind not in RESHAPES
        ]
    places, chain = None, tuple[Op, ...]()
    for op, source, output in links:
        numbered = np.arange(source.size, dtype=np.int32).reshape(source.shape)
        results = evaluate(op, [numbered if tensor is source else values(tensor) for tensor in op.operands])
        if results is None:
            return
        step = results[op.outputs.index(output)].ravel()
        places, chain = step if places is None else step[places], (*chain, op)
        yield _Origin(source, places, chain)


def _columns(origin: _Origin, depth: int, source_depth: int) -> Array | None:
    """Which elements of a row of the origin make a row of `depth` at the end, if that is the same for every row."""
    if len(origin.places) * source_depth != origin.tensor.size * depth or len(origin.places) % depth:
        return None
    rows = origin.places.reshape(-1, depth)
    starts = np.arange(0, origin.tensor.size, source_depth)[:, None]
    return rows[0] if rows[0].max() < source_depth and np.array_equal(rows, rows[0] + starts) else None


def _shortcut(op: Op, output: Tensor, rewriter: Rewriter) -> Op | None:
    for origin in reversed(list(_origins(op, output, rewriter))):
        source, is_direct = origin.tensor, len(origin.chain) == 1
        if source.size == output.size and np.array_equal(origin.places, np.arange(source.size)):
            return None if is_direct and op.kind in RESHAPES else reshape(op, source, output)
        if origin.reorders and source.shape[:-1] == output.shape[:-1] and source.shape and output.shape:
            channels = _columns(origin, output.shape[-1], source.shape[-1])
            if channels is not None:
                return None if is_direct and op.kind == "GATHER" else gather_channels(op, source, channels, output)
    return None


def _shorten(op: Op, rewriter: Rewriter) -> Replacement | None:
    """A chain that leaves the order alone is a reshape, and one that only picks channels is one GATHER."""
    shortcuts = [found for output in op.outputs if output.size and (found := _shortcut(op, output, rewriter))]
    if len(shortcuts) < len(op.outputs):
        return None
    unchanged = all(
        found.kind == "RESHAPE" and found.operands[0].shape == found.outputs[0].shape for found in shortcuts
    )
    if unchanged and not any(output in rewriter.graph.outputs for output in op.outputs):
        return [found.operands[0] for found in shortcuts]
    return shortcuts


def _reorder_weights(op: Op, rewriter: Rewriter) -> Replacement | None:
    """A fully connected layer takes its rows in any shape, and in any order if its weights follow."""
    source, weights = op.operands[:2]
    before = rewriter.producer(source, SELECTIONS)
    if not before or not has_values(weights):
        return None
    depth = weights.shape[-1]
    keeps_shape = op.options.get("keep_num_dims")
    for origin in reversed(list(_origins(before, source, rewriter))):
        suits = origin.reorders and (not keeps_shape or origin.tensor.shape == source.shape)
        columns = _columns(origin, depth, depth) if suits else None
        if columns is not None and len(np.unique(columns)) == depth:
            return [rewired(op, {0: origin.tensor, 1: taken(weights, np.argsort(columns), 1)})]
    # Without the flattening, the layer's weights line up with the channels before it.
    unflattened = _source(before) if before.kind in RESHAPES and not keeps_shape else None
    if unflattened and evaluate(before, [np.empty(unflattened.shape, bool)]) and unflattened.shape:
        return [rewired(op, {0: unflattened})] if depth % unflattened.shape[-1] == 0 else None
    return None


RULES = (Rewrite(SELECTIONS, _shorten, npu_only=False), Rewrite(("FULLY_CONNECTED",), _reorder_weights))
