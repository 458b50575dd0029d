"""WHILE and IF, around any other blocks. `grow` takes a grower and a map, and adds a few of those."""

from dataclasses import replace

import numpy as np

from devkit.cases import number, pick
from devkit.fuzz import layers
from ethos_cp.ir.graph import Op, Tensor
from ethos_cp.simplify.driver import without_dead_ops


def loop(b, x, grow):
    """Carries a counter and one or two maps, which the body may change, hand on or swap."""
    carried = [x, *[pick(b, x, b.unary("RELU", x))] * b.chance(0.4)]

    def condition(inner):
        counter, *_ = _inputs(inner, carried, with_counter=True)
        return [inner.op("LESS", [counter, inner.constant(number(b, 0, 3))], dtype="bool")]

    def body(inner):
        counter, *maps = _inputs(inner, carried, with_counter=True)
        results = [_like(inner, grow(inner, maps[0]), maps[-1]), *(pick(b, *maps, None) for _ in maps[1:])]
        results = [result or inner.add(*maps) for result in results]
        return [inner.op("ADD", [counter, inner.constant(1)]), *results[:: pick(b, 1, 1, -1)]]

    numbers = {"cond_subgraph_index": _subgraph(b, condition), "body_subgraph_index": _subgraph(b, body)}
    counter = Tensor("counter", (), "int32")
    for _ in range(pick(b, 1, 1, 1, 2)):  # two loops share their subgraphs
        operands, carried = (b.constant(0), *carried), [b.twin(tensor) for tensor in carried]
        b.ops.append(Op("WHILE", operands, (replace(counter), *carried), numbers))
    return carried[0] if len(carried) == 1 or b.chance(0.3) else b.add(*carried)


def branch(b, x, grow):
    def computes(inner):
        (given,) = _inputs(inner, [x])
        return [_like(inner, grow(inner, given), given)]

    bodies = [computes, pick(b, computes, computes, lambda inner: _inputs(inner, [x]))][:: pick(b, 1, -1)]
    first, second = (_subgraph(b, body) for body in bodies)
    flag = Tensor(f"flag {len(b.ops)}", (1,), "bool")
    b.inputs.append(flag)
    result = b.twin(x)
    b.ops.append(Op("IF", (flag, x), (result,), {"then_subgraph_index": first, "else_subgraph_index": second}))
    return result


def _inputs(inner, like, with_counter=False):
    counters = [inner.input((), "int32")] if with_counter else []
    inner.given = [*counters, *(inner.input(x.shape, x.dtype, x.quantisation) for x in like)]
    return inner.given


def _subgraph(b, build):
    """Draws until the blocks take no further input and no resource variable. Returns its number."""
    while True:
        inner, count = b.child(), len(b.subgraphs)
        outputs = build(inner)
        if inner.inputs == inner.given and not inner.initialisers:
            b.subgraphs.append(without_dead_ops(inner.graph(*outputs)))
            return len(b.subgraphs)
        del b.subgraphs[count:]


def _like(b, y, x):
    """A map of the shape of `x` that depends on `y`."""
    if y.shape[:3] != x.shape[:3]:
        y = b.mean(b.reshape(y, (1, 1, int(np.prod(y.shape[:3])), y.shape[3])), keep_dims=True)
    y = layers.pointwise(b, y, x.shape[3], quant=x.quantisation)
    return y if y.shape == x.shape and b.chance(0.6) else b.add(x, y, quant=x.quantisation)
