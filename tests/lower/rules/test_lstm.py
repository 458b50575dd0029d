import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from devkit.builder import Builder
from devkit.lowering import objection
from ethos_cp.options import Options
from tests.lower.rules.strategies import builders, kernels_of, npus
from tests.support import compile_and_verify

KIND = "UNIDIRECTIONAL_SEQUENCE_LSTM"


def lstm(b, batch=1, steps=3, features=6, units=5, time_major=False, cell_power=-11, cell_clip=0.0, peepholes=False):
    x = b.input((steps, batch, features) if time_major else (batch, steps, features))
    hidden_quant = (1 / 32000, 0) if b.dtype == "int16" else (1 / 131, -3)
    weights = [b.weights(b.rng.normal(0, 0.8, (units, depth))) for depth in [features] * 4 + [units] * 4]
    biases = [b.bias(b.rng.normal(0, 1, units), x, gate) for gate in weights[:4]]
    states = (
        b.variable((batch, units), b.dtype, hidden_quant),
        b.variable((batch, units), "int16", (2.0**cell_power, 0)),
    )
    peephole = b.quantised(np.ones(units), "int16") if peepholes else None
    inputs = [x, *weights, *[peephole] * 3, *biases, None, None, *states, *[None] * 4]
    options = {"time_major": time_major, "cell_clip": cell_clip, "fused_activation_function": "TANH"}
    return b.op(KIND, inputs, (*x.shape[:2], units), quant=hidden_quant, **options)


@given(
    builders(("int8", "int16")),
    st.tuples(st.integers(1, 3), st.integers(1, 4), st.integers(1, 40), st.integers(1, 20)),
    st.booleans(),
    st.integers(-15, -9),
    st.sampled_from([0.0, 0.7, 10.0]),
    npus,
)
def test_lstm_is_exact_over_successive_runs(b, sizes, time_major, cell_power, cell_clip, npu):
    compile_and_verify(b.build(lstm(b, *sizes, time_major, cell_power, cell_clip)), npu)


@pytest.mark.parametrize("time_major", [False, True])
def test_a_step_takes_eleven_kernels_whatever_the_batch(time_major):
    b = Builder()
    model = b.build(lstm(b, batch=3, steps=4, time_major=time_major))
    stacked, apart = compile_and_verify(model, arena_cache_size=1 << 16), compile_and_verify(model, optimise="Size")
    assert (len(kernels_of(stacked)), len(kernels_of(apart))) == (4 * 11 + 1, 4 * 17 + 1)


def test_peepholes_are_named_as_the_reason_for_the_cpu():
    b = Builder()
    lstm(b, peepholes=True)
    assert "found peepholes" in objection(b.ops[-1], Options())
