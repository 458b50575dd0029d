"""Dead channels, alone and in random graphs with shuffles."""

import numpy as np
import pytest

from devkit.builder import Builder
from devkit.lowering import objection
from ethos_cp.formats.tflite import read
from ethos_cp.options import Options
from ethos_cp.verify import without_softmax

WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")


def pruned(b, x, channels, dead=(), unread=(), kernel=1, bias=0.7, **layer):
    weights = b.rng.normal(0, 0.6 / kernel / x.shape[-1] ** 0.5, (channels, kernel, kernel, x.shape[-1]))
    weights[list(dead)] = weights[..., list(unread)] = 0
    return b.conv(x, channels, kernel, weights=weights, bias=np.broadcast_to(bias, channels), **layer)


def depths(graph):
    return [op.outputs[0].shape[-1] for op in graph.ops]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_constant_and_unread_channels_go(simplified, dtype):
    b = Builder(dtype)
    x = pruned(b, b.input((1, 6, 6, 3)), 8, dead=(1, 4), bias=0.001 if dtype == "int16" else 0.7, quant=(0.02, 0))
    pruned(b, b.max_pool(x), 5, unread=(7,))
    assert depths(simplified(b.build())) == [5, 5, 5]
    assert depths(simplified(b.build(), disable=("dead-channels",))) == [8, 8, 5]


@pytest.mark.parametrize(("padding", "bias", "depth"), [("VALID", 0.7, 6), ("SAME", 0.7, 8), ("SAME", -0.7, 6)])
def test_padding_keeps_a_constant_unless_it_is_zero(simplified, padding, bias, depth):
    b = Builder()
    x = pruned(b, b.input((1, 6, 6, 3)), 8, dead=(1, 4), bias=bias, activation="RELU", quant=(0.02, -128))
    b.conv(x, 5, 3, padding=padding)
    assert depths(simplified(b.build())) == [depth, 5]


@pytest.mark.parametrize(("weight", "depth"), [(0.3, 4), (-0.3, 3)])
def test_a_depthwise_border_is_kept_unless_the_clamp_hides_it(simplified, weight, depth):
    b = Builder()
    x = pruned(b, b.input((1, 6, 6, 3)), 4, dead=(0,))
    b.conv(b.depthwise(x, weights=np.full(36, weight), bias=[0.5] * 4, activation="RELU"), 5)
    assert depths(simplified(b.build())) == [depth, depth, 5]


def test_a_filter_that_never_leaves_its_clamp_goes(simplified):
    b = Builder()
    b.conv(pruned(b, b.input((1, 6, 6, 3)), 4, bias=[0, -50, 0, 50], activation="RELU6"), 5)
    assert depths(simplified(b.build())) == [2, 5]


def test_death_spreads_both_ways(simplified):
    b = Builder()
    x = b.conv(b.input((1, 4, 4, 3)), 4)
    x = b.conv(x, 4, weights=np.diag([1, 1, 1, 0]))
    x = b.conv(x, 4, weights=np.eye(4), bias=False)
    b.fully_connected(b.reshape(x, (1, 64)), 3, weights=b.rng.normal(size=(48, 4)) * [0, 1, 1, 1], bias=False)
    assert depths(simplified(b.build())) == [2, 2, 2, 3]


def test_a_residual_keeps_what_either_side_needs(simplified):
    b = Builder()
    x = pruned(b, b.input((1, 4, 4, 3)), 8, dead=(0, 1))
    b.conv(b.add(x, pruned(b, x, 8, dead=(1, 2))), 5)
    assert depths(simplified(b.build())) == [7, 7, 7, 5]


def test_a_concatenation_shrinks_but_keeps_whole_bricks(simplified):
    b = Builder()
    x, quant = b.input((1, 4, 4, 3)), (0.03, 5)
    parts = [pruned(b, x, 32, dead=range(20), quant=quant), pruned(b, x, 6, dead=(2,), quant=quant)]
    b.conv(b.concatenate(parts), 5)
    assert depths(simplified(b.build())) == [16, 5, 21, 5]


def test_a_branch_that_reads_few_channels_gets_a_slice(simplified):
    b = Builder()
    x = b.conv(b.input((1, 4, 4, 3)), 40)
    graph = simplified(b.build(b.conv(x, 5), pruned(b, b.depthwise(x), 6, unread=range(0, 40, 2))))
    assert [op.kind for op in graph.ops] == ["CONV_2D", "CONV_2D", "SLICE", "DEPTHWISE_CONV_2D", "CONV_2D"]
    assert depths(graph) == [40, 5, 20, 20, 6]


def test_the_slice_comes_before_a_shared_pad(kinds_left):
    b = Builder()
    x = b.pad(b.conv(b.input((1, 4, 4, 3)), 40), [(0, 0), (1, 1), (1, 1), (0, 0)])
    model = b.build(b.conv(x, 5), pruned(b, b.depthwise(x, padding="VALID"), 6, unread=range(0, 40, 2)))
    assert kinds_left(model)[-4:] == ["SLICE", "PAD", "DEPTHWISE_CONV_2D", "CONV_2D"]


def test_outputs_and_cpu_operators_keep_their_channels(simplified):
    b = Builder()
    x = pruned(b, b.input((1, 4, 4, 3)), 8, dead=(0, 1))
    y = b.conv(b.max_pool(x), 5)
    assert depths(simplified(b.build(x, y))) == [8, 8, 5]
    assert depths(simplified(b.build(y), ignore_ops=("MAX_POOL_2D",))) == [8, 8, 5]


def random_layer(b, tensors):
    rng = b.rng
    x = tensors[-1 - min(rng.geometric(0.6) - 1, len(tensors) - 1)]
    depth = x.shape[-1]

    def some(count):
        return np.flatnonzero(rng.random(count) < rng.choice([0, 0.3, 0.7, 1], p=[0.2, 0.4, 0.35, 0.05]))

    def zero_point():
        return 0 if b.dtype == "int16" else int(rng.choice([0, 100, 140])) + np.iinfo(b.dtype).min

    def conv(channels=None, **layer):
        channels = channels or int(rng.choice([1, 3, 8, 16, 40]))
        layer = {"quant": (rng.uniform(0.01, 0.05) / (100 if b.dtype == "int16" else 1), zero_point())} | layer
        layer |= {"activation": rng.choice(["NONE", "RELU", "RELU6"]), "bias": rng.normal(0, 1, channels)}
        return pruned(b, x, channels, some(channels), some(depth), int(rng.choice([1, 1, 3])), **layer)

    def gather():
        channels = rng.choice(depth, rng.integers(1, depth + 1), replace=rng.random() < 0.2)
        return b.op("GATHER", [x, b.constant(channels)], (*x.shape[:3], len(channels)), axis=3)

    def binary():
        others = [t for t in tensors if t.shape[-1] in (1, depth)] + [conv(depth), b.random((depth,))]
        return [b.add, b.sub, b.mul][rng.integers(3)](x, others[rng.integers(len(others))])

    def concatenate():
        others = [t for t in tensors if t.quantisation == x.quantisation] + [conv(quant=x.quantisation)]
        return b.concatenate([x, others[rng.integers(len(others))], others[-1]][: rng.integers(2, 4)])

    layers = [
        *[conv, conv, gather, binary, concatenate],
        lambda: b.depthwise(x, activation=rng.choice(["NONE", "RELU"]), dilation=int(rng.integers(1, 3))),
        lambda: b.depthwise(b.pad(x, [(0, 0), (1, 1), (2, 0), (0, 0)]), padding="VALID"),
        lambda: [b.max_pool, b.average_pool][rng.integers(2)](x, 3, 1, "SAME"),
        lambda: b.resize("RESIZE_NEAREST_NEIGHBOR", b.depthwise(x, stride=2, activation="RELU"), x.shape[1:3]),
        lambda: b.unary(rng.choice(["RELU", "RELU6", "QUANTIZE"] + ["HARD_SWISH", "TANH"] * (b.dtype == "int8")), x),
        lambda: b.mul(x, b.mean(x, keep_dims=True)),
        lambda: b.add(b.pad(x, [(0, 0)] * 3 + [(0, 2)]), conv(depth + 2)),
    ]
    return layers[rng.integers(len(layers))]()


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_keep_their_results(simplified, seed):
    b = Builder(["int8", "int8", "uint8", "int16"][seed % 4], seed)
    tensors = [b.input((1, 4, 6, 5))]
    for _ in range(10):
        tensors.append(random_layer(b, tensors))
    loose = [tensor for tensor in tensors if not b.graph().consumers(tensor)]
    ends = [tensor if b.rng.random() < 0.2 else b.conv(tensor, 4, bias=[0] * 4) for tensor in loose]
    simplified(b.build(*ends))


def macs(graph):
    layers = [op for op in graph.ops if op.kind in WEIGHTED]
    return sum(op.outputs[0].size // op.outputs[0].shape[-1] * op.inputs[1].size for op in layers)


def test_half_of_a_pruned_mobilenet_goes(simplified, corpus):
    model = without_softmax((corpus / "models/vww_96.tflite").read_bytes())
    assert macs(simplified(model)) < macs(read(model).graph) / 2


def test_a_real_shufflenet_leaves_nothing_for_the_cpu(simplified, corpus):
    graph = simplified((corpus / "models/fastestdet_shufflenet.tflite").read_bytes(), runs=2)
    assert [op.kind for op in graph.ops if objection(op, Options()) or op.kind in ("GATHER", "TRANSPOSE")] == []
