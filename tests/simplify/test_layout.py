"""Transposes, shuffles and channel padding."""

from itertools import permutations

import numpy as np
import pytest

from devkit.builder import Builder
from devkit.lowering import lowered
from ethos_cp.ir.program import Operation

TO_NCHW, TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)


def test_two_transposes_become_one_or_none(kinds_left):
    for order in permutations(range(4)):
        b = Builder()
        b.unary("TANH", b.transpose(b.transpose(b.input((2, 3, 4, 5)), TO_NCHW), order))
        assert kinds_left(b.build()) == (["TANH"] if order == TO_NHWC else ["TRANSPOSE", "TANH"])


def test_moving_extents_of_one_is_a_reshape(kinds_left):
    b = Builder()
    b.transpose(b.input((1, 1, 1, 5)), TO_NCHW)
    assert kinds_left(b.build()) == ["RESHAPE"]


def test_transposes_cancel_through_what_ignores_order(kinds_left):
    b = Builder()
    x = b.transpose(b.conv(b.input((1, 4, 5, 3)), 6), TO_NCHW)
    y = b.add(b.mul(x, b.unary("LOGISTIC", x)), b.random((6, 1, 5)), quant=x.quantisation)
    y = b.pad(b.concatenate([x, y], 1), [(0, 0), (0, 0), (1, 0), (0, 2)])
    b.conv(b.transpose(y, TO_NHWC), 4)
    assert kinds_left(b.build()) == ["CONV_2D", "LOGISTIC", "MUL", "ADD", "CONCATENATION", "PAD", "CONV_2D"]


def test_a_transpose_does_not_pass_an_operator_on_the_cpu(kinds_left):
    b = Builder()
    b.transpose(b.unary("TANH", b.transpose(b.input((1, 4, 5, 3)), TO_NCHW)), TO_NHWC)
    assert kinds_left(b.build(), ignore_ops=("TANH",)) == ["TRANSPOSE", "TANH", "TRANSPOSE"]


@pytest.mark.parametrize("kind", ["MEAN", "SUM", "REDUCE_MAX"])
@pytest.mark.parametrize("keep_dims", [False, True])
@pytest.mark.parametrize("axes", [(2, 3), (-1,), (1,)])
def test_a_reduction_comes_before_a_transpose(kinds_left, kind, keep_dims, axes):
    b = Builder()
    b.reduce(kind, b.transpose(b.input((1, 4, 5, 6)), TO_NCHW), axes, keep_dims)
    kinds = kinds_left(b.build())
    assert kinds[0] == kind
    assert ("TRANSPOSE" in kinds) == (axes == (-1,))


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_transpose_folds_into_fully_connected_weights(kinds_left, per_channel):
    b = Builder()
    flat = b.reshape(b.transpose(b.input((1, 3, 4, 5)), TO_NCHW), (1, 60))
    b.fully_connected(flat, 7, per_channel=per_channel)
    assert kinds_left(b.build()) == ["FULLY_CONNECTED"]


def test_a_transpose_across_rows_does_not_fold(kinds_left):
    b = Builder()
    b.fully_connected(b.transpose(b.input((4, 4)), (1, 0)), 7)
    assert kinds_left(b.build()) == ["TRANSPOSE", "FULLY_CONNECTED"]


def shuffle(b, x, groups=2):
    split = b.reshape(x, (*x.shape[:3], groups, -1))
    return b.reshape(b.transpose(split, (0, 1, 2, 4, 3)), x.shape)


def gather(b, x, channels):
    return b.op("GATHER", [x, b.constant(channels)], (*x.shape[:-1], len(channels)), axis=-1)


def test_a_shuffle_folds_into_the_weights_around_it(kinds_left):
    b = Builder()
    b.conv(b.max_pool(b.depthwise(shuffle(b, b.conv(b.input((1, 4, 4, 3)), 24), 3))), 5)
    assert kinds_left(b.build()) == ["CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D", "CONV_2D"]


def test_a_gather_folds_into_the_weights_before_or_after_it(kinds_left):
    b = Builder()
    gather(b, b.conv(gather(b, b.input((1, 4, 4, 6)), [5, 0, 3]), 20), range(19, 0, -2))
    assert kinds_left(b.build()) == ["CONV_2D", "RESHAPE"]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_a_shuffle_with_no_weights_near_takes_one_kernel(kinds_left, dtype):
    b = Builder(dtype)
    shuffle(b, b.input((1, 4, 4, 32)))
    assert kinds_left(b.build()) == ["CONV_2D"]


def test_shufflenet_units_need_no_copy(simplified):
    b = Builder()
    x, quant = b.input((1, 4, 4, 3)), (0.04, -9)
    left, right = b.conv(x, 32, quant=quant), b.conv(x, 32, quant=quant)
    for _ in range(6):
        mixed = shuffle(b, b.concatenate([left, right]))
        left, right = b.op_with_outputs("SPLIT", [b.constant(3), mixed], [left.shape] * 2, num_splits=2)
        right = b.conv(b.depthwise(b.conv(right, 32)), 32, quant=quant)
    b.conv(b.concatenate([left, right]), 8)
    program = lowered(simplified(b.build()))
    assert not program.cpu_ops
    assert {kernel.operation for kernel in program.kernels} == {Operation.CONV, Operation.DEPTHWISE}


@pytest.mark.parametrize(("border", "kinds"), [(0, ["CONV_2D"]), (1, ["PAD", "CONV_2D"])])
def test_a_convolution_needs_no_padded_channels(simplified, border, kinds):
    b = Builder()
    b.conv(b.pad(b.input((1, 4, 4, 3)), [(0, 0), (border, 0), (0, 0), (2, 3)]), 4, 3)
    graph = simplified(b.build())
    assert [op.kind for op in graph.ops] == kinds
    assert graph.ops[-1].inputs[1].shape == (4, 3, 3, 3)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("amounts", [(0, 4), (1, 3)])
def test_a_sum_needs_no_padded_channels(kinds_left, dtype, amounts):
    b = Builder(dtype)
    x = b.input((1, 4, 4, 6))
    padded = b.pad(x, [(0, 0)] * 3 + [amounts])
    b.sub(b.conv(x, 10), padded, "RELU") if amounts[0] else b.add(padded, b.conv(x, 10))
    kinds = kinds_left(b.build())
    assert "PAD" not in kinds
    assert kinds.count("SLICE") == 1 + np.count_nonzero(amounts)
