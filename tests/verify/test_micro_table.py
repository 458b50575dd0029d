"""The table of TensorFlow Lite Micro's kernels, against the runtime itself."""

import pytest

from ethos_cp.formats.sandbox import Refusal, Runtime, has_micro, infer
from ethos_cp.ir.micro import TYPES, missing_kernels
from tests.verify.micro_probes import DATA_TYPES, PROBES, probe

# Micro checks no type here, and then misreads the data.
UNCHECKED = {"LOGICAL_AND", "LOGICAL_OR"}
UNCHECKED_WEIGHTS = {("UNIDIRECTIONAL_SEQUENCE_LSTM", "float32"), ("TRANSPOSE_CONV", "int16")}


def runs(op, model, inputs):
    try:
        infer(Runtime.MICRO, model, [*op.operands, *op.outputs], len(op.outputs), [inputs])
    except Refusal:
        return False
    return True


@pytest.mark.skipif(not has_micro(), reason="needs tflite-micro")
@pytest.mark.parametrize("kind", PROBES)
def test_the_table_names_just_what_the_runtime_refuses(kind):
    is_paired = any(">" in types for types in TYPES[kind])
    pairs = [(first, second) for first in DATA_TYPES for second in DATA_TYPES]
    for types in pairs if is_paired else [(first,) for first in DATA_TYPES]:
        op, model, inputs = probe(kind, *types)
        is_listed = not missing_kernels([op])
        if is_listed or not (kind in UNCHECKED or (kind, types[0]) in UNCHECKED_WEIGHTS):
            assert is_listed == runs(op, model, inputs), types


def test_only_control_flow_and_variables_have_no_probe():
    assert TYPES.keys() - PROBES.keys() == {
        "ASSIGN_VARIABLE",
        "CALL_ONCE",
        "IF",
        "READ_VARIABLE",
        "VAR_HANDLE",
        "WHILE",
    }
