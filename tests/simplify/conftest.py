"""The judge of every rewrite: the reference kernels, on the graph before and after."""

import numpy as np
import pytest

from devkit.lowering import objection
from ethos_cp.dialects.tflite import resolve
from ethos_cp.formats.tflite import read, write_graph
from ethos_cp.options import Options
from ethos_cp.simplify import simplify
from ethos_cp.verify import run_reference


def _simplified(model, runs=4, **settings):
    options, source = Options(**settings), resolve(read(model).graph)
    graph = simplify(source, options, lambda op: objection(op, options) is None)
    assert (graph.inputs, graph.outputs) == (source.inputs, source.outputs)
    assert {op.index for op in graph.ops} <= {op.index for op in source.ops}
    if graph.ops != source.ops:
        before, after = run_reference(model, runs=runs), run_reference(write_graph(graph), runs=runs)
        np.testing.assert_equal(after.outputs, before.outputs)
    return graph


@pytest.fixture(scope="session")
def simplified():
    """Simplifies a model's bytes under the given options, checks the result, and returns the graph."""
    return _simplified


@pytest.fixture(scope="session")
def kinds_left():
    return lambda model, **settings: [op.kind for op in _simplified(model, **settings).ops]
