"""The judge on Vela's files, whole and with planted faults."""

from dataclasses import replace

import numpy as np
import pytest

from devkit.builder import Builder
from devkit.simulation import decode
from devkit.subgraphs import accumulator
from devkit.vela_builds import VelaRequest, compile_with_vela
from ethos_cp.errors import InputError
from ethos_cp.formats.tflite import read, read_image, write_graph
from ethos_cp.formats.tflite.container import pack, unpack
from ethos_cp.sim.findings import Kind
from ethos_cp.verify import judge, run_reference, verify


@pytest.fixture(scope="module")
def pair():
    b = Builder()
    x = b.conv(b.unary("QUANTIZE", b.input((1, 8, 8, 3), "float32"), dtype="int8"), 8, 3)
    source = b.build(b.fully_connected(b.unary("TANH", x), 200))
    return source, compile_with_vela(source, VelaRequest())


def test_a_correct_file_verifies(pair):
    verdict = verify(*pair)
    assert (verdict.ok, verdict.runs, verdict.warnings) == (True, 5, ())
    assert str(verdict).startswith("Verified")


def test_it_also_verifies_without_micro(pair):
    assert judge(run_reference(pair[0], runs=20, use_micro=False), pair[1]).ok


def test_given_inputs_replace_the_seeded_ones(pair):
    assert verify(*pair, [np.zeros((2, 1, 8, 8, 3), np.float32)]).runs == 2


def test_a_wrong_bias_is_named_by_output_and_index(pair):
    source, compiled = pair
    (call,) = read_image(compiled).calls
    last = [command for command in decode(call.payload).commands if getattr(command, "scales", None)][-1]
    assert last.scales[0].region == 0
    damaged = bytearray(compiled)
    damaged[compiled.index(call.constants) + last.scales[0].address + 10 * 7 + 1] ^= 0x40
    verdict = verify(source, bytes(damaged))
    assert (verdict.ok, verdict.hazards) == (False, ())
    assert "run 1 (uniform noise), output 'fully_connected" in str(verdict) and "at [0, 7]" in str(verdict)


def test_a_hazard_fails_a_file_whose_values_are_right(pair):
    source, compiled = pair
    (call,) = read_image(compiled).calls
    hasty = call.payload.replace(b"\x11\0\0\0", b"\x11\0\1\0")
    verdict = verify(source, compiled.replace(call.payload, hasty))
    assert (verdict.ok, verdict.difference, verdict.hazards[0].kind) == (False, None, Kind.MISSING_WAIT)
    assert str(verdict).startswith("Hazard: missing wait")


def test_a_damaged_weight_stream_fails(pair):
    source, compiled = pair
    (call,) = read_image(compiled).calls
    assert "did not finish" in str(verify(source, compiled.replace(call.constants, b"\xff" * len(call.constants))))


def test_buffers_and_options_must_suit_the_driver(pair):
    source, compiled = pair
    model = unpack(compiled)
    npu = model.subgraphs[0].operators[1]
    npu.customOptions = np.array([2, 4, 1], np.uint8)
    details = set()
    for length in range(0, 16, 4):  # the schema's own packer aligns to 4 bytes only
        model.subgraphs[0].name = "x" * length
        details |= {hazard.detail.split()[-1] for hazard in verify(source, pack(model)).hazards}
    assert details == {"1", "16"}


def test_changed_quantisation_fails(pair):
    graph = read(pair[0]).graph
    output = replace(graph.outputs[0], quantisation=replace(graph.outputs[0].quantisation, scales=(0.5,)))
    changed = replace(graph, ops=(*graph.ops[:-1], replace(graph.ops[-1], outputs=(output,))), outputs=(output,))
    assert "scale and zero point" in verify(pair[0], write_graph(changed)).difference


def test_files_that_do_not_belong_together_are_refused(pair):
    with pytest.raises(InputError, match="do not belong together"):
        verify(accumulator(), pair[1])
    with pytest.raises(InputError, match="already compiled"):
        verify(pair[1], pair[0])


def test_state_that_starts_too_late_is_a_difference():
    assert verify(accumulator(), accumulator()).ok
    assert "run 1" in verify(accumulator(), accumulator(initialise_at=2)).difference


def test_saturated_outputs_get_a_warning():
    b = Builder()
    b.conv(b.input((1, 8, 8, 3)), 8, quant=(1e-4, 0))
    verdict = verify(b.build(), b.build())
    assert verdict.ok and "saturated" in verdict.warnings[0]


def test_an_unknown_custom_operator_must_get_the_same_inputs():
    def model(seed):
        b = Builder(seed=seed)
        x = b.conv(b.input((1, 4, 4, 3)), 8, quant=(0.1, 0))
        return b.build(*b.op_with_outputs("CUSTOM", [x], [x.shape], custom_code="Mystery"))

    verdict = verify(model(0), model(0))
    assert verdict.ok and "Mystery" in verdict.warnings[0]
    assert not verify(model(0), model(1)).ok
