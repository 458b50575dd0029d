"""Every harmful change to a stream of ours is caught, and no change to one gets a traceback."""

import contextlib
import random
import time
import tracemalloc
from typing import NamedTuple

import pytest
from hypothesis import settings

from devkit.builder import Builder
from devkit.simulation import decode, find_hazards, machine_for
from ethos_cp.errors import InputError
from ethos_cp.formats.tflite import read_image
from ethos_cp.hw.registers import Code
from ethos_cp.ir.image import Image
from ethos_cp.sim.findings import Kind
from ethos_cp.verify import Reference, judge, run_reference
from tests.sim import mutants
from tests.support import compile_and_verify

EFFORT = max(1, settings.default.max_examples // 20)  # 25 with --hypothesis-profile campaign


class Subject(NamedTuple):
    compiled: bytes
    image: Image
    reference: Reference
    wider_reference: Reference

    def changed(self, codes, change):
        payloads = list(mutants.changed(self.image.calls[0].payload, codes, change))
        return random.Random(0).sample(payloads, min(6 * EFFORT, len(payloads)))

    def verdict(self, payload, reference):
        return judge(reference, self.compiled.replace(self.image.calls[0].payload, payload))


def network():
    """Wide in the middle, which calls for rings; with tables, and with weights that are worth buffering."""
    b = Builder(seed=4)
    x = b.unary("TANH", b.conv(b.input((1, 16, 16, 8)), 48, 3))
    x = b.unary("HARD_SWISH", b.depthwise(b.conv(x, 8, 3)))
    return b.build(b.unary("LOGISTIC", b.conv(b.conv(b.add(x, b.conv(x, 8, 3)), 32, 3, 2), 64, 3)))


@pytest.fixture(scope="module", params=["u55-64 u55-256 u65-512", "u85-128 u85-256 u85-1024"])
def subjects(request):
    source, (small, usual, cached) = network(), (f"ethos-{npu}" for npu in request.param.split())
    builds = [
        compile_and_verify(source, small, optimise="Size"),
        compile_and_verify(source, usual),
        compile_and_verify(source, cached, "Dedicated_Sram"),
    ]
    references = run_reference(source, runs=1), run_reference(source, seed=9)
    return [Subject(build.model, read_image(build.model), *references) for build in builds]


def test_our_streams_pass_the_independent_judges(subjects):
    inputs = [command.ifm for command in decode(subjects[0].image.calls[0].payload).commands if hasattr(command, "ifm")]
    assert any(ifm.shape.height > ifm.height0 for ifm in inputs), "no ring to shorten"
    for subject in subjects:
        assert not mutants.fails_on_slow_hardware(subject.image, subject.reference)
        assert not mutants.runs_too_far_ahead(decode(subject.image.calls[0].payload))


@pytest.mark.parametrize("wait", [Code.DMA_WAIT, Code.KERNEL_WAIT])
def test_dropping_a_wait(subjects, wait):
    harmful = 0
    for subject in subjects:
        for payload in subject.changed([wait], lambda _: mutants.NO_OPERATION):
            image = mutants.with_payload(subject.image, payload)
            if mutants.fails_on_slow_hardware(image, subject.reference):
                harmful += 1
                assert Kind.MISSING_WAIT in {hazard.kind for hazard in find_hazards(image)}
    assert harmful


def test_raising_a_blockdep(subjects):
    harmful = 0
    for subject in subjects:
        most = (7 if decode(subject.image.calls[0].payload).npu.family == "u85" else 3) << 16 | Code.BLOCKDEP
        for payload in subject.changed([Code.BLOCKDEP], lambda word, most=most: min(word + 0x10000, most)):
            if mutants.runs_too_far_ahead(decode(payload)):
                harmful += 1
                hazards = find_hazards(mutants.with_payload(subject.image, payload))
                assert Kind.BLOCKDEP in {hazard.kind for hazard in hazards}
    assert harmful


ADDRESSES = [code for code in Code if "BASE" in code.name or code in (Code.DMA0_SRC, Code.DMA0_DST)]


def in_another_slot(word):
    """A table's function and its slot lie in other bits on U85."""
    return word ^ 0x10000 if word & 0x100000 else word ^ 0x200000 if word & 0x1F0000 else word


VALUE_CHANGES = {
    "shift an address": (ADDRESSES, lambda word: word + 16),
    "swap a table's slot": ([Code.ACTIVATION], in_another_slot),
    "shorten a ring": ([Code.IFM_HEIGHT0_M1, Code.OFM_HEIGHT0_M1], lambda word: word - 0x10000 if word >> 16 else word),
}


@pytest.mark.parametrize("name", VALUE_CHANGES)
def test_a_change_that_passes_is_harmless_on_other_inputs_too(subjects, name):
    caught = 0
    for subject in subjects:
        for payload in subject.changed(*VALUE_CHANGES[name]):
            if subject.verdict(payload, subject.reference).ok:
                assert subject.verdict(payload, subject.wider_reference).ok
                assert not mutants.fails_on_slow_hardware(
                    mutants.with_payload(subject.image, payload), subject.reference
                )
            else:
                caught += 1
    assert caught >= 3


def scrambled(payload, chance):
    for _ in range(chance.choice([1, 1, 2, 8])):
        number = chance.randrange(len(payload) // 4)
        word = int.from_bytes(payload[4 * number : 4 * number + 4], "little")
        value = chance.choice([0, 1, 0x7F, 0xFFFF, chance.getrandbits(4), chance.getrandbits(16)])
        word = chance.choice([word & 0xFFFF | value << 16, word ^ 1 << chance.randrange(32), value, -value])
        payload = mutants.with_word(payload, number, word)
    return payload


def survive(subject, payload):
    """What became of a payload. Anything but an InputError is raised."""
    image = mutants.with_payload(subject.image, payload)
    hazards = find_hazards(image, strict=True)
    if any(hazard.kind.prevents_running for hazard in hazards):
        return "refused"
    with contextlib.suppress(InputError):
        machine_for(image, run_on_cpu=None).run(subject.reference.inputs[0])
    return "ran"


def test_scrambled_streams_take_bounded_time_and_memory(subjects):
    chance, outcomes = random.Random(1), set()
    tracemalloc.start()
    try:
        for subject in subjects * 12 * EFFORT:
            start = time.process_time()
            outcomes.add(survive(subject, scrambled(subject.image.calls[0].payload, chance)))
            assert time.process_time() - start < 10
        assert tracemalloc.get_traced_memory()[1] < 200 << 20
    finally:
        tracemalloc.stop()
    assert outcomes == {"refused", "ran"}


def test_scrambled_files_get_a_verdict_or_an_input_error(subjects):
    chance, subject, outcomes = random.Random(2), subjects[1], set()
    (call,) = subject.image.calls
    skipped = subject.compiled.index(call.constants), len(call.constants)
    structure = [at for at in range(len(subject.compiled)) if not 0 <= at - skipped[0] < skipped[1]]
    for _ in range(60 * EFFORT):
        damaged = bytearray(subject.compiled)
        damaged[chance.choice(structure)] = chance.getrandbits(8)
        try:
            outcomes.add(judge(subject.reference, bytes(damaged)).ok)
        except InputError:
            outcomes.add("refused")
    assert outcomes == {True, False, "refused"}
