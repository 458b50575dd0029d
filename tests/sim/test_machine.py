"""Arithmetic and memory on assembled streams, against plain Python."""

from fractions import Fraction
from math import floor, trunc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from devkit.simulation import find_hazards, machine_for
from ethos_cp.ir.program import Rounding
from ethos_cp.sim.arithmetic import rescale
from tests.sim.streams import SHAPE, SIZE, A, B, C, dma, elementwise, feature_map, image, kernel, table

X = np.random.default_rng(0).integers(-128, 128, SHAPE, np.int8)


def run(*steps, x=X, sound=True, **options):
    made = image(*steps, dtype=x.dtype.name, shape=x.shape, **options)
    assert bool(find_hazards(made)) != sound
    return machine_for(made, run_on_cpu=None).run([x])[0]


@given(st.lists(st.integers(-(1 << 40), 1 << 40), min_size=1), st.integers(0, (1 << 32) - 1), st.integers(11, 63))
def test_rescaling_is_exact_beyond_64_bits(values, multiplier, shift):
    def rounded(mode):
        return rescale(np.array(values), multiplier, shift, mode).tolist()

    exact = [Fraction(value * multiplier, 1 << shift) for value in values]
    assert rounded(Rounding.NATURAL) == [floor(value + Fraction(1, 2)) for value in exact]
    assert rounded(Rounding.TRUNCATE) == [trunc(value) for value in exact]


@given(st.integers(-(1 << 31), 1 << 31), st.integers(1 << 30, (1 << 31) - 1), st.integers(1, 31))
def test_double_rounding_is_two_roundings(value, multiplier, right):
    high = floor(Fraction(value * multiplier, 1 << 31) + Fraction(1, 2))
    away = floor(Fraction(abs(high), 1 << right) + Fraction(1, 2))
    assert rescale(np.array([value]), multiplier, 31 + right, Rounding.DOUBLE)[0] == (away if high > 0 else -away)


def test_a_rolling_buffer_wraps_through_its_tiles():
    ring = {"HEIGHT0_M1": 2, "BASE0": C + 5 * 128, "BASE2": C}
    write, read = (
        feature_map(name, C, bricked=True) | {f"{name}_{field}": value for field, value in ring.items()}
        for name in ("OFM", "IFM")
    )
    assert np.array_equal(run(kernel(**write), kernel(**read)), X)
    assert np.array_equal(run(kernel(**write), kernel(C)), np.roll(X, 5, axis=0))


def test_bricks_hold_sixteen_channels_of_a_row_together():
    x = X.reshape(4, 8, 32)
    found = run(kernel(shape=x.shape, **feature_map("OFM", B, x.shape, bricked=True)), x=x)
    assert np.array_equal(found.ravel(), x.reshape(4, 8, 2, 16).swapaxes(1, 2).ravel())


def test_a_negative_stride_reverses():
    assert np.array_equal(run(kernel(A, B + SIZE - 128, OFM_STRIDE_Y=(1 << 32) - 128)), X[::-1])


def test_a_strided_dma_gathers_rows():
    halves = [dma(A + 8 - at, B + at, 8, (0x201, 0x201), DMA0_SIZE0=64, DMA0_SKIP0=8) for at in (0, 8)]
    assert np.array_equal(run(*halves, npu="ethos-u65-256"), np.roll(X, 8, axis=2))


def test_a_table_is_indexed_after_the_zero_point_and_the_clamp():
    found = run(table(3), {"DMA_WAIT": 0}, kernel(ACTIVATION=19, OFM_ZERO_POINT=10, ACTIVATION_MAX=100))
    assert np.array_equal(found.view(np.uint8), np.minimum(X.astype(int) + 10, 100) + 128)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        (0, lambda x: (x * x + (1 << 31)) % (1 << 32) - (1 << 31)),  # it wraps, and the multiplier of 3 is ignored
        (7, lambda x: 32 - (x % (1 << 32)).bit_length()),
    ],
)
def test_32_bit_operations(mode, expected):
    x = X.view(np.int32) >> np.arange(0, 32, 8, dtype=np.int32)
    found = run(elementwise(mode, size=4, shape=x.shape, OFM_SCALE=3, OFM_ZERO_POINT=9), x=x)
    assert found.ravel().tolist() == [expected(value) for value in x.ravel().tolist()]


def test_what_nothing_vouches_for_is_junk():
    never_written = run(kernel(C), sound=False)
    partial_brick = run(kernel(), kernel(**feature_map("OFM", B, (8, 8, 8), bricked=True)), sound=False)
    small = "ethos-u55-64"
    lost_table = run(table(npu=small), {"DMA_WAIT": 0}, kernel(), kernel(ACTIVATION=16), npu=small, sound=False)
    assert len(np.unique(never_written)) > 200
    assert np.mean(partial_brick[:, :, 8:] == X[:, :, 8:]) < 0.05
    assert np.mean(lost_table == X ^ -128) < 0.05
