"""Folding, identities and dead operators."""

import time

import numpy as np
import pytest

from devkit.builder import Builder
from ethos_cp.dialects.tflite import resolve
from ethos_cp.ir.graph import Graph, Op, Tensor
from ethos_cp.options import Options
from ethos_cp.simplify import simplify


def batch_of(b, x):
    shape = b.op("SHAPE", [x], (len(x.shape),), "int32", out_type="INT32")
    return b.op("STRIDED_SLICE", [shape, *(b.constant([n]) for n in (0, 1, 1))], (), shrink_axis_mask=1)


def test_keras_reshape_needs_no_cpu(kinds_left):
    b = Builder()
    x = b.conv(b.input((1, 4, 4, 3)), 6)
    target = b.op("PACK", [batch_of(b, x), b.constant(16), b.constant(6)], (3,), values_count=3)
    b.op("RESHAPE", [x, target], (1, 16, 6))
    assert kinds_left(b.build()) == ["CONV_2D", "RESHAPE"]


def test_a_filled_initial_state_becomes_a_constant(kinds_left):
    b = Builder()
    x = b.input((1, 8))
    extents = b.op("PACK", [batch_of(b, x), b.constant(8)], (2,), values_count=2)
    state = b.op("FILL", [extents, b.constant(0.75, "float32")], (1, 8), "float32")
    b.add(x, b.op("QUANTIZE", [state], dtype="int8", quant=(0.5, 3)))
    assert kinds_left(b.build()) == ["ADD"]


def counted(b, value):
    """Makes plain integers visible in the output."""
    return b.build(b.op("ADD", [b.input(value.shape, "int32"), value]))


@pytest.mark.parametrize("kind", ["ADD", "SUB", "MUL", "DIV", "FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM"])
def test_integer_arithmetic_folds(kinds_left, kind):
    b = Builder()
    value = b.op(kind, [b.constant([7, -7, 7, -7]), b.constant([2, 2, -2, -3])])
    assert kinds_left(counted(b, value)) == ["ADD"]


MOVES = {
    "CAST": lambda b, c: b.op("CAST", [b.constant(c.data, "int64")], dtype="int32"),
    "CONCATENATION": lambda b, c: b.op("CONCATENATION", [c, c], (2, 6), axis=-1),
    "GATHER": lambda b, c: b.op("GATHER", [c, b.constant([2, 0])], (2, 2), axis=1),
    "PAD": lambda b, c: b.op("PAD", [c, b.constant([[1, 0], [0, 2]])], (3, 5)),
    "REDUCE_PROD": lambda b, c: b.op("REDUCE_PROD", [c, b.constant([-1])], (2,)),
    "REVERSE_V2": lambda b, c: b.op("REVERSE_V2", [c, b.constant([1])]),
    "SLICE": lambda b, c: b.op("SLICE", [c, b.constant([1, 1]), b.constant([1, -1])], (1, 2)),
    "SPLIT": lambda b, c: b.op_with_outputs("SPLIT", [b.constant(1), c], [(2, 1)] * 3, num_splits=3)[1],
    "STRIDED_SLICE": lambda b, c: b.op(
        "STRIDED_SLICE", [c, *map(b.constant, ([0, -1], [2, 0], [1, -2]))], (2, 2), end_mask=2
    ),
    "TILE": lambda b, c: b.op("TILE", [c, b.constant([2, 1])], (4, 3)),
    "TRANSPOSE": lambda b, c: b.op("TRANSPOSE", [c, b.constant([1, 0])], (3, 2)),
    "UNPACK": lambda b, c: b.op_with_outputs("UNPACK", [c], [(2,)] * 3, num=3, axis=1)[2],
}


@pytest.mark.parametrize("kind", MOVES)
def test_moves_of_constants_fold(kinds_left, kind):
    b = Builder()
    assert kinds_left(counted(b, MOVES[kind](b, b.constant([[1, 2, 3], [4, 5, 6]])))) == ["ADD"]


def unchanged(graph):
    return simplify(graph, Options(), lambda op: False).ops == graph.ops


def test_what_cannot_be_known_or_would_bloat_stays():
    b = Builder()
    assert unchanged(b.graph(b.op("NEG", [b.op("FLOOR_DIV", [b.constant([1]), b.constant([0])])])))
    b = Builder()
    assert unchanged(b.graph(b.op("NEG", [b.op("FILL", [b.constant([999, 999]), b.constant(1)], (999, 999))])))
    b = Builder()
    found = b.op("WHERE", [b.input((4,), "float32")], (1, 1), "int64")
    assert unchanged(b.graph(b.op("NEG", [b.op("SHAPE", [found], (2,), "int32")])))


def test_identities_and_dead_operators_go(kinds_left):
    b = Builder()
    x = b.input((1, 4, 4, 3))
    b.conv(x, 5)
    x = b.max_pool(b.pad(b.reshape(x, x.shape), [(0, 0)] * 4), 1)
    x = b.concatenate([b.unary("QUANTIZE", x, quant=x.quantisation)])
    x = b.op("STRIDED_SLICE", [x, *map(b.constant, ([0] * 4, x.shape, [1] * 4))])
    b.conv(b.resize("RESIZE_BILINEAR", x, (4, 4)), 4)
    assert kinds_left(b.build()) == ["CONV_2D"]


def test_lookalikes_of_identities_stay(kinds_left):
    b = Builder()
    x = b.max_pool(b.input((1, 4, 4, 3)), 1, activation="RELU")
    x = b.unary("QUANTIZE", b.max_pool(x, 3, 1, "SAME"), quant=(0.05, 0))
    b.conv(b.op("REVERSE_V2", [x, b.constant([1])]), 4)
    assert kinds_left(b.build()) == ["MAX_POOL_2D", "MAX_POOL_2D", "QUANTIZE", "REVERSE_V2", "CONV_2D"]


def test_an_output_is_still_written(kinds_left):
    b = Builder()
    b.max_pool(b.input((1, 4, 4, 3)), 1)
    assert kinds_left(b.build()) == ["RESHAPE"]


def test_a_constant_output_is_still_written(kinds_left):
    b = Builder()
    assert kinds_left(b.build(b.conv(b.input((1, 2, 2, 3)), 2), b.transpose(b.random((2, 3)), (1, 0)))) == [
        "CONV_2D",
        "RESHAPE",
    ]


def test_an_ignored_operator_stays(kinds_left):
    b = Builder()
    b.conv(b.max_pool(b.input((1, 4, 4, 3)), 1), 4)
    assert kinds_left(b.build(), ignore_ops=("MAX_POOL_2D",)) == ["MAX_POOL_2D", "CONV_2D"]


def test_a_copy_of_state_is_not_the_state():
    state = Tensor("state", (4,), "float32", is_variable=True)
    copy, result = Tensor("copy", (4,), "float32"), Tensor("result", (4,), "float32")
    ops = Op("RESHAPE", (state,), (copy,)), Op("CUSTOM", (state,), ()), Op("NEG", (copy,), (result,))
    assert unchanged(Graph(ops, (), (result,)))


def test_time_grows_with_the_graph_and_no_faster():
    def seconds(blocks):
        b = Builder()
        x = b.input((1, 2, 3, 4))
        for _ in range(blocks):
            turned = b.transpose(x, (0, 3, 1, 2))
            x = b.conv(
                b.transpose(b.add(turned, turned, quant=(0.1, 0)), (0, 2, 3, 1)), 4, weights=np.diag([0.5, 0.5, 0.5, 0])
            )
        start = time.process_time()
        assert len(simplify(resolve(b.graph()), Options(), lambda op: True).ops) == 2 * blocks
        return time.process_time() - start

    # The best of three, since one collection of the whole test process's garbage can outlast the work.
    assert min(seconds(500) for _ in range(3)) < 30 * seconds(50)


@pytest.mark.parametrize(("count", "kinds"), [(64, ["ADD"]), (2048, ["CAST", "ADD"])])
def test_a_large_constant_stays_narrow_in_flash(count, kinds):
    b = Builder()
    wide = b.op("CAST", [b.constant(np.arange(count) % 100, "int8")], dtype="int32")
    graph = resolve(b.graph(b.op("ADD", [b.input((count,), "int32"), wide])))
    assert [op.kind for op in simplify(graph, Options(), lambda op: True).ops] == kinds
