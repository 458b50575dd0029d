"""The simulator's weight reader, against streams that Vela's encoder made."""

import contextlib

import numpy as np
import pytest
from ethosu import mlw_codec

from ethos_cp.errors import InputError
from ethos_cp.hw.registry import NPUS
from ethos_cp.sim.mlw import decode_mlw
from ethos_cp.sim.u55.weights import WeightLayout, read_scales, read_weights


def patchwork(rng):
    """Stretches that differ in spread, sparsity and alphabet, so that every kind of slice appears."""
    pieces = []
    for _ in range(rng.integers(1, 6)):
        size = int(rng.choice([1, 7, 100, 3000]))
        values = [
            rng.laplace(0, rng.choice([0.5, 3, 20, 90]), size).round(),
            rng.integers(-255, 256, size),
            rng.choice(rng.integers(-255, 256, rng.integers(1, 33)), size),
        ][rng.integers(3)]
        pieces.append(values * (rng.random(size) < rng.choice([1, 1, 0.5, 0.1, 0.01, 0])))
    return np.concatenate(pieces).clip(-255, 255).astype(np.int16)


def vela_stream(values):
    return bytes(mlw_codec.encode(values.tolist()))


def test_decodes_what_vela_encodes():
    rng = np.random.default_rng(0)
    for _ in range(300):
        values = patchwork(rng)
        np.testing.assert_array_equal(decode_mlw(vela_stream(values)), values)


def test_decodes_streams_that_follow_one_another():
    values = np.arange(-100, 100)
    np.testing.assert_array_equal(decode_mlw(vela_stream(values) * 2), np.tile(values, 2))


@pytest.mark.parametrize("npu", ["ethos-u55-32", "ethos-u55-128", "ethos-u65-512"])
@pytest.mark.parametrize("traversal", ["depth first", "part kernel first", "depthwise"])
def test_undoes_velas_order(npu, traversal):
    rng, npu = np.random.default_rng(1), NPUS[npu]
    for _ in range(25):
        layout = WeightLayout(
            outputs=int(rng.integers(1, 70)),
            height=int(rng.integers(1, 11)),
            width=int(rng.integers(1, 11)),
            inputs=1 if traversal == "depthwise" else int(rng.integers(1, 50)),
            block_depth=int(rng.choice([16, 32, 48])),
            ifm_bits=int(rng.choice([8, 16])),
            depthwise=traversal == "depthwise",
            part_kernel_first=traversal == "part kernel first",
            dilation_y=int(rng.integers(1, 3)),
            dilation_x=int(rng.integers(1, 3)),
        )
        weights = rng.integers(-20, 20, (layout.outputs, layout.height, layout.width, layout.inputs), np.int16)
        streams = [
            vela_ordered_stream(weights[core :: npu.cores], layout, npu) if core < layout.outputs else b""
            for core in range(npu.cores)
        ]
        np.testing.assert_array_equal(read_weights(streams, layout, npu), weights)


def vela_ordered_stream(weights, layout, npu):
    flags = (layout.depthwise, layout.part_kernel_first, layout.ifm_bits)
    sub_kernel = (8 // layout.dilation_y, 8 // layout.dilation_x)
    share = np.ascontiguousarray(weights)
    depth = layout.block_depth // npu.cores
    return bytes(mlw_codec.reorder_encode(8, npu.micro_block.depth, share, depth, *flags, *sub_kernel)[0])


def test_a_stream_cut_short_is_refused():
    stream = vela_stream(np.arange(-200, 200)).rstrip(b"\xff")
    for length in range(1, len(stream) - 1):
        with pytest.raises(InputError, match="damaged"):
            decode_mlw(stream[:length])


def test_a_damaged_stream_gives_weights_or_an_input_error():
    rng = np.random.default_rng(2)
    for _ in range(300):
        stream = bytearray(vela_stream(patchwork(rng)[:500]))
        stream[rng.integers(len(stream))] ^= 1 << rng.integers(8)
        with contextlib.suppress(InputError):
            assert np.abs(decode_mlw(bytes(stream))).max(initial=0) <= 255


@pytest.mark.parametrize(("count", "message"), [(255, "holds 255 weights"), (256, "padding")])
def test_a_stream_must_suit_its_operation(count, message):
    layout = WeightLayout(outputs=8, height=1, width=1, inputs=30, block_depth=8)
    with pytest.raises(InputError, match=message):
        read_weights([vela_stream(np.ones(count, int))], layout, NPUS["ethos-u55-128"])


def test_scale_records_alternate_between_cores():
    records = [(-(2**39), 2**32 - 1, 63), (2**39 - 1, 5, 0), (-1, 2**30, 31)]
    packed = [b.to_bytes(5, "little", signed=True) + m.to_bytes(4, "little") + bytes([s]) for b, m, s in records]
    assert list(zip(*read_scales([packed[0] + packed[2], packed[1]], 3), strict=True)) == records
    with pytest.raises(InputError, match="scale stream"):
        read_scales([packed[0]], 2)
