"""Our streams, judged by Vela's decoder and by the simulator's."""

import itertools
import pickle
import subprocess
import sys
from dataclasses import asdict

import numpy as np
import pytest
from ethosu import mlw_codec

from devkit.targets import U55_NPUS
from ethos_cp.errors import InternalError
from ethos_cp.hw.registry import NPUS
from ethos_cp.hw.workload import Traversal
from ethos_cp.npu.mlw.codings import codes_of
from ethos_cp.npu.mlw.compress import compress
from ethos_cp.npu.mlw.estimate import SizeEstimator
from ethos_cp.npu.mlw.search import MAX_SLICE, choose_slices
from ethos_cp.npu.u55.weights import Ordering, canonical, encode_scales, encode_weights, stream_shape
from ethos_cp.sim.mlw import decode_mlw
from ethos_cp.sim.u55.weights import WeightLayout, read_scales, read_weights

U55 = NPUS["ethos-u55-128"]
SOURCES = {
    "normal": lambda rng, size: rng.normal(0, 35, size),
    "narrow": lambda rng, size: rng.laplace(0, 2, size),
    "uniform": lambda rng, size: rng.integers(-127, 128, size),
    "nine bits": lambda rng, size: rng.integers(-255, 256, size),
    "clustered": lambda rng, size: rng.choice(rng.integers(-127, 128, 16), size),
    "binary": lambda rng, size: rng.choice([-127, 127], size),
    "constant": lambda rng, size: np.full(size, -255),
    "half zeros": lambda rng, size: rng.normal(0, 35, size) * (rng.random(size) < 0.5),
    "sparse": lambda rng, size: rng.normal(0, 35, size) * (rng.random(size) < 0.03),
    "zeros": lambda rng, size: np.zeros(size),
}


def draw(rng, source, size):
    return np.round(SOURCES[source](rng, size)).clip(-255, 255).astype(np.int16)


def decoded_by_vela(streams):
    """In a child process, because that decoder exits on a bad stream."""
    script = (
        "import pickle, sys; from ethosu.mlw_codec import decode;"
        "pickle.dump([decode(bytearray(s)) for s in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)"
    )
    child = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(streams), capture_output=True, check=True)
    return pickle.loads(child.stdout)


def test_both_decoders_give_back_every_weight():
    rng = np.random.default_rng(0)
    cases = [draw(rng, source, size) for source in SOURCES for size in (1, 13, MAX_SLICE, MAX_SLICE + 1, 70000)]
    for _ in range(300):
        stretches = [draw(rng, source, rng.choice([5, 64, 300, 3000])) for source in rng.choice(list(SOURCES), 5)]
        cases.append(np.concatenate(stretches))
    streams = [compress(values) for values in cases]
    for values, stream, decoded in zip(cases, streams, decoded_by_vela(streams), strict=True):
        assert len(stream) % 16 == 0
        assert decoded == values.tolist()
        np.testing.assert_array_equal(decode_mlw(stream), values)


@pytest.mark.parametrize("source", SOURCES)
def test_streams_are_no_larger_than_velas(source):
    rng = np.random.default_rng(1)
    for size in (64, 1000, 40000):
        cases = [draw(rng, source, size) for _ in range(4)]
        assert sum(len(compress(v)) for v in cases) <= sum(len(mlw_codec.encode(v.tolist())) for v in cases)


def test_alphabets_that_change_along_the_stream_get_their_own_palettes():
    rng = np.random.default_rng(2)
    values = np.concatenate([draw(rng, "clustered", 4096) for _ in range(12)])
    stream = compress(values)
    np.testing.assert_array_equal(decode_mlw(stream), values)
    assert len(stream) <= len(mlw_codec.encode(values.tolist()))


def test_slices_are_long():
    values = draw(np.random.default_rng(3), "normal", 100000)
    assert len(values) / len(choose_slices(codes_of(values))) > 5000


def random_layer(rng, source="normal"):
    traversal = rng.choice([Traversal.DEPTH_FIRST, Traversal.PART_KERNEL_FIRST, Traversal.DEPTHWISE])
    inputs = 1 if traversal is Traversal.DEPTHWISE else int(rng.choice([1, 3, 8, 20, 48, 70]))
    shape = (int(rng.choice([1, 5, 16, 27, 64, 70])), *rng.choice([1, 1, 3, 3, 5, 9], 2).tolist(), inputs)
    ordering = Ordering(traversal, *(int(rng.choice(c)) for c in ([16, 32, 48], [8, 16], [1, 2], [1, 2])))
    return draw(rng, source, shape), ordering


@pytest.mark.parametrize("npu", ["ethos-u55-32", "ethos-u55-128", "ethos-u65-512"])
def test_the_simulator_reads_layers_back(npu):
    rng, npu = np.random.default_rng(4), NPUS[npu]
    for _ in range(60):
        values, ordering = random_layer(rng)
        fields = asdict(ordering)
        traversal = fields.pop("traversal")
        layout = WeightLayout(
            **dict(zip(("outputs", "height", "width", "inputs"), values.shape, strict=True)),
            **fields,
            depthwise=traversal is Traversal.DEPTHWISE,
            part_kernel_first=traversal is Traversal.PART_KERNEL_FIRST,
        )
        streams = encode_weights(values, ordering, npu)
        assert [bool(stream) for stream in streams] == [core < len(values) for core in range(npu.cores)]
        np.testing.assert_array_equal(read_weights(streams, layout, npu), values)
        assert encode_weights(values, canonical(ordering, npu, values.shape), npu) == streams


def test_orderings_with_one_stream_have_one_name():
    choices = itertools.product([16, 32, 128], [8, 16], [1, 2], [1, 2])
    assert len({canonical(Ordering(Traversal.DEPTHWISE, *choice), U55, (100, 3, 3, 1)) for choice in choices}) == 1


def test_estimates_are_near_and_bounds_hold():
    rng = np.random.default_rng(5)
    sizes = []
    for source, npu in itertools.product(list(SOURCES) * 5, map(NPUS.get, U55_NPUS)):
        values, ordering = random_layer(rng, source)
        first = 16 * int(rng.integers(-(-len(values) // 16)))
        last = min(first + int(rng.choice([16, 32, 128])), len(values))
        estimator, real = SizeEstimator(values), sum(map(len, encode_weights(values[first:last], ordering, npu)))
        sizes.append(
            [
                real,
                *(
                    size(stream_shape(ordering, npu, values.shape), first, last)
                    for size in (estimator.size_bytes, estimator.bound_bytes)
                ),
            ]
        )
    real, likely, bound = np.array(sizes).T
    assert np.mean(real > bound) < 0.01
    large = real > 1000
    assert np.median(np.abs(likely / real - 1)[large]) < 0.02
    assert np.median((bound / real)[large]) < 1.05


@pytest.mark.parametrize("npu", ["ethos-u55-128", "ethos-u65-512"])
@pytest.mark.parametrize("channels", [1, 3])
def test_scales_read_back(npu, channels):
    fields = np.array([[-(2**39), 2**39 - 1, -5], [2**32 - 1, 0, 2**30], [63, 0, 31]])[:, :channels]
    streams = encode_scales(*fields, NPUS[npu])
    assert [len(stream) % 16 for stream in streams] == [0] * NPUS[npu].cores
    np.testing.assert_array_equal(read_scales(streams, channels), fields)


def test_values_out_of_range_are_not_wrapped():
    with pytest.raises(InternalError, match="weight"):
        encode_weights(np.full((1, 1, 1, 1), 256), Ordering(Traversal.DEPTHWISE, 8), U55)
    with pytest.raises(InternalError, match="bias"):
        encode_scales(np.array([2**39]), np.array([1]), np.array([0]), U55)
