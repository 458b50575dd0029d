"""U85's streams, read back by the simulator, which has read Vela's."""

import numpy as np
import pytest

from devkit.targets import U85_NPUS
from ethos_cp.errors import InputError
from ethos_cp.hw.registry import NPUS
from ethos_cp.hw.workload import Traversal, WindowAxis
from ethos_cp.ir.program import Window
from ethos_cp.npu.u85.costs import Layer
from ethos_cp.npu.u85.weights import Ordering, alphabet_of, encode_weights, fast_bytes, stream_shape
from ethos_cp.sim.u85.weights import WeightLayout, fast_coding, read_weights


def random_layer(rng, npu, values_from, sparse):
    mixing = [Traversal.DEPTH_FIRST, Traversal.PART_KERNEL_FIRST]
    traversal = rng.choice(mixing if sparse or values_from is not STANDARD else [*mixing, Traversal.DEPTHWISE])
    inputs = 1 if traversal is Traversal.DEPTHWISE else int(rng.choice([4, 8, 20, 48, 72]))
    height, width, stride, dilation = (int(rng.choice(c)) for c in ([1, 3, 9], [1, 3, 5], [1, 2, 3], [1, 2]))
    values = rng.choice(values_from, (int(rng.choice([1, 16, 27, 70])), height, width, inputs)).astype(np.int16)
    if sparse:
        values *= rng.permuted(np.broadcast_to([0, 0, 1, 1], (values.size // 4, 4)), axis=1).reshape(values.shape)
    group, size = int(rng.choice([micro.depth for micro in npu.micro_blocks])), int(rng.choice([1, 2]))
    axes = (WindowAxis(taps=taps, stride=stride, dilation=dilation) for taps in (height, width))
    window = Window(height, width, stride, stride, dilation, dilation)
    return values, Ordering(traversal, max(group, 32), group, size, *axes, sparse), window


def read_back(streams, values, ordering, window, npu, fast):
    layout = WeightLayout(
        outputs=len(values),
        inputs=values.shape[3],
        window=window,
        slice_depth=ordering.slice_depth(npu),
        fast=fast,
        **{name: getattr(ordering, name) for name in ("traversal", "block_depth", "group", "element_bytes", "sparse")},
    )
    return read_weights(streams, layout, npu)


STANDARD = np.arange(-127, 128)
FAST = {"raw": np.arange(-3, 253), "four-bit indices": np.arange(-7, 9) * 31, "two-bit indices": [-255, 0, 1, 255]}


@pytest.mark.parametrize("npu", [NPUS.get(name) for name in U85_NPUS], ids=U85_NPUS)
@pytest.mark.parametrize("sparse", [False, True])
def test_each_decoder_gets_its_own_standard_stream(npu, sparse):
    rng = np.random.default_rng(1)
    for _ in range(15):
        values, ordering, window = random_layer(rng, npu, STANDARD, sparse)
        streams = encode_weights(values, ordering, npu, fast=False)
        assert len(streams) == npu.decoders
        np.testing.assert_array_equal(read_back(streams, values, ordering, window, npu, False), values)


@pytest.mark.parametrize("npu", [NPUS.get(name) for name in U85_NPUS], ids=U85_NPUS)
def test_fast_streams_have_the_size_that_was_planned(npu):
    rng, codings = np.random.default_rng(2), set()
    for values_from, sparse in [*((each, False) for each in FAST.values()), (STANDARD.copy(), True)] * 4:
        values, ordering, window = random_layer(rng, npu, values_from, sparse)
        streams = encode_weights(values, ordering, npu, fast=True)
        np.testing.assert_array_equal(read_back(streams, values, ordering, window, npu, True), values)
        count = -(-len(values) // ordering.group) * ordering.group * ordering.values_per_output(npu, values.shape[3])
        assert len(streams[0]) <= fast_bytes(count, alphabet_of(values).fast_bits(sparse))
        codings.add(fast_coding(streams[0]))
    assert codings == set(FAST)


def test_three_weights_in_four_are_not_sparse():
    npu = NPUS["ethos-u85-256"]
    values, ordering, window = random_layer(np.random.default_rng(3), npu, STANDARD, True)
    assert alphabet_of(values).is_sparse
    values[0, 0, 0, :3] = 1
    assert not alphabet_of(values).is_sparse
    with pytest.raises(InputError, match="marked as sparse"):
        read_back(encode_weights(values, ordering, npu, False), values, ordering, window, npu, False)


@pytest.mark.parametrize("outputs", [3, 17, 34, 49, 51, 92])
@pytest.mark.parametrize("traversal", [Traversal.DEPTH_FIRST, Traversal.PART_KERNEL_FIRST])
def test_a_buffer_holds_the_zeros_of_a_part_filled_micro_block(outputs, traversal):
    npu, values = NPUS["ethos-u85-2048"], np.random.default_rng(outputs).normal(0, 40, (outputs, 3, 3, 64))
    values = values.round().clip(-127, 127).astype(np.int16)
    ordering = Ordering(traversal, 128, 64, 1, WindowAxis(3), WindowAxis(3))
    real = sum(map(len, encode_weights(values, ordering, npu, fast=False)))
    assert real <= Layer(values).bound_bytes(stream_shape(ordering, npu, 64), 0, outputs) <= 1.4 * real
