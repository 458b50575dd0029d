"""Reading TOSA files and raw archives, sound or not."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ethos_cp
from devkit.tosa import blocks
from devkit.tosa.builder import TosaBuilder
from devkit.tosa.models import one_block
from devkit.tosa.writer import write
from ethos_cp import InputError, Options, UnmetRequestError
from ethos_cp.formats.registry import read_compiled, read_source
from ethos_cp.ir.graph import Graph, Op, Tensor

QUICK = Options(solver="greedy")
SAMPLES = [write(one_block(block, 0)) for block in blocks.BLOCKS]
EDITS = st.lists(st.tuples(st.integers(8, 1 << 20), st.sampled_from([0, 1, 2, 3, 4, 8, 127, 128, 255])), max_size=3)


def damaged(data, edits):
    changed = bytearray(data)
    for place, value in edits:
        changed[8 + place % (len(data) - 8)] = value
    return bytes(changed)


@settings(max_examples=settings().max_examples * 15)
@given(st.sampled_from(SAMPLES), EDITS.filter(bool), st.booleans())
def test_a_damaged_file_compiles_or_is_refused(sample, edits, is_cut):
    data = damaged(sample, edits)
    with suppress(InputError, UnmetRequestError):
        assert ethos_cp.compile(data[: edits[0][0] % len(data)] if is_cut else data, options=QUICK).model


@pytest.fixture(scope="module")
def archive():
    return ethos_cp.compile(SAMPLES[0], options=QUICK).model


@settings(max_examples=settings().max_examples * 10)
@given(EDITS)
def test_a_damaged_archive_is_read_or_refused(archive, edits):
    with suppress(InputError):
        assert read_compiled(damaged(archive, edits)).image.calls


def test_packed_constants_come_back_as_they_were():
    b = TosaBuilder("int16")
    weights = b.constant(np.arange(-7, 8).reshape(3, 1, 1, 5), "int8", blocks.PACKED)
    bias = b.constant([-(2**47), 2**47 - 1, -3], "int64")
    window = {"pad": (0,) * 4, "stride": (1, 1), "dilation": (1, 1), "acc_type": "int48"}
    result = b.op("CONV2D", b.input((1, 2, 2, 5)), weights, bias, b.zero_point("int16"), b.zero_point("int8"), **window)
    (op,) = read_source(b.build(result)).graph.ops
    np.testing.assert_equal([tensor.data for tensor in op.operands[1:3]], [weights.data, bias.data])


def one_op(kind="ABS", dtype="int32", shape=(4,)):
    x, y = Tensor("x", (4,), dtype), Tensor("y", shape, dtype)
    return Graph((Op(kind, (x,), (y,)),), (x,), (y,))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (write(one_op(), version=(1, 1)), "TOSA 1.1, and we read only 1.0: export it as TOSA-1.0, or upgrade"),
        (write(one_op(), version=(0, 80)), "TOSA 0.80.*newer exporter"),
        (write(one_op(dtype="float32")), "float model.*EthosUQuantizer"),
        (write(one_op(shape=(5,))), r"ABS 0 .* is not valid TOSA: its output must be int32\[4\], found int32\[5\]"),
        (write(one_op(shape=(1 << 30, 1 << 30))), "use a smaller input"),
        (write(replace(one_op(), outputs=())), "no outputs"),
        (write(one_op())[:200], "truncated or damaged"),
    ],
    ids=["too new", "too old", "float", "wrong shape", "huge", "no outputs", "cut short"],
)
def test_a_bad_file_is_refused_with_its_cause(data, message):
    with pytest.raises(InputError, match=message):
        ethos_cp.compile(data)
