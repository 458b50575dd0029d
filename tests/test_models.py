"""The bundled models, and the builder that makes them."""

import numpy as np
import pytest

from devkit.bundled import GENERATORS, MODELS, TOSA_GENERATORS
from ethos_cp.formats.registry import read_source
from ethos_cp.formats.tflite import read
from ethos_cp.verify import run_reference, without_softmax


def test_every_bundled_model_has_a_generator():
    assert {path.name for path in MODELS.glob("*.tflite")} == set(GENERATORS)
    assert {path.name for path in MODELS.glob("*.tosa")} == set(TOSA_GENERATORS)


@pytest.mark.parametrize("name", TOSA_GENERATORS)
def test_bundled_tosa_models_are_current(name):
    """Their bytes differ between releases of the flatbuffers library."""

    def contents(model):
        graph = read_source(model).graph
        constants = [tensor.data.tolist() for op in graph.ops for tensor in op.operands if tensor.data is not None]
        return str(graph), [op.options for op in graph.ops], constants

    assert contents((MODELS / name).read_bytes()) == contents(TOSA_GENERATORS[name]())


@pytest.mark.parametrize("name", GENERATORS)
def test_bundled_models_are_current(name):
    """Calibration is in floating point, so its last bits may vary between machines."""
    bundled, fresh = read((MODELS / name).read_bytes()), read(GENERATORS[name]())
    assert str(bundled.graph) == str(fresh.graph), "run `python -m tools.bundled_models`"
    assert [op.options for op in bundled.graph.ops] == [op.options for op in fresh.graph.ops]
    for old, new in zip(bundled.tensors, fresh.tensors, strict=True):
        if old.quantisation:
            np.testing.assert_allclose(old.quantisation.scales, new.quantisation.scales, rtol=1e-5)
        if old.data is not None:
            np.testing.assert_allclose(old.data, new.data, rtol=1e-5, atol=1)


@pytest.mark.parametrize("name", GENERATORS)
def test_bundled_models_have_logits_that_vary_and_seldom_saturate(name):
    logits = np.array(run_reference(without_softmax((MODELS / name).read_bytes())).outputs)
    limits = np.iinfo(logits.dtype)
    assert np.isin(logits, (limits.min, limits.max)).mean() < 0.25
    assert len(np.unique(logits)) > logits.size / 2
