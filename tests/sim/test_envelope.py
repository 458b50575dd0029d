"""Our streams hold only what Vela's hold, or what docs/internals/hardware.md lists with its evidence.

`compile_and_verify` and the generated models check that of every file that they make.
"""

import pytest

import ethos_cp
from devkit import envelope_list
from devkit.builder import Builder
from devkit.bundled import MODELS
from devkit.cases import layers_with_functions
from devkit.envelope_list import unlisted_traits
from devkit.simulation import traits_of
from devkit.targets import target_for
from devkit.vela_builds import VelaRequest, compile_with_vela
from ethos_cp import InternalError, Options
from ethos_cp.formats.tflite import read_image
from ethos_cp.sim.envelope import vela_envelope
from tests.support import compile_and_verify

U55 = "ethos_cp.sim.u55"
VELA = vela_envelope(U55)
BUNDLED = sorted(MODELS.glob("*.tflite"))


def unusual(dtype):
    """Operators that the normal build runs in ways of its own."""
    b = Builder(dtype, seed=3)
    x = b.input((1, 6, 5, 8))
    turned = b.conv(b.transpose(b.conv(x, 8, 3), (0, 2, 1, 3)), 8)
    clamped = b.unary("TANH", b.unary("RELU", b.conv(x, 8, quant=(0.02, 0)), quant=(0.02, 0)))
    reversed_rows = b.op("REVERSE_V2", [x, b.constant([1])], x.shape, quant=x.quantisation)
    return b.build(turned, clamped, reversed_rows, b.add(x, b.max_pool(x, 3, 1, "SAME")), b.average_pool(x, 2))


@pytest.mark.parametrize("npu", ["ethos-u55-32", "ethos-u55-128", "ethos-u65-512"])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_conservative_does_without_every_trait_of_our_own(npu, dtype):
    normal, conservative = (compile_and_verify(unusual(dtype), npu, conservative=flag) for flag in (False, True))
    assert len(traits_of(normal.image) - VELA) > 1
    assert traits_of(conservative.image) <= VELA


@pytest.mark.parametrize("model", BUNDLED, ids=lambda path: path.stem)
def test_conservative_still_needs_no_more_sram_than_vela(model):
    ours = compile_and_verify(model, cpu_ops=None, conservative=True, optimise="Size")
    theirs = read_image(compile_with_vela(model.read_bytes(), VelaRequest("ethos-u55-128", "Shared_Sram", "Size")))
    assert ours.image.arena_bytes <= theirs.arena_bytes
    assert traits_of(theirs) <= VELA, "run python -m tools.envelope"


def test_the_stored_envelope_covers_a_fresh_build_of_velas():
    traits = traits_of(read_image(compile_with_vela(layers_with_functions("int8"), VelaRequest())))
    assert "activation: average_pool with a table" in traits <= VELA


def test_what_the_page_calls_our_own_is_not_in_the_envelope():
    assert len(envelope_list.listed_patterns(U55)) > 10
    assert not VELA & set(envelope_list.listed_patterns(U55))


def test_a_trait_that_the_page_does_not_list_fails(monkeypatch):
    image = compile_and_verify(unusual("int8")).image
    dropped = "activation: a narrowed clamp before a table"
    kept = tuple(pattern for pattern in envelope_list.listed_patterns(U55) if pattern != dropped)
    monkeypatch.setattr(envelope_list, "listed_patterns", lambda _: kept)
    assert unlisted_traits(image) == {dropped}


def test_an_operator_with_no_form_inside_the_envelope_stays_on_the_cpu(monkeypatch):
    smaller = frozenset(trait for trait in VELA if "max_pool" not in trait)
    monkeypatch.setattr("ethos_cp.sim.simulator.vela_envelope", lambda _: smaller)
    b = Builder()
    model = b.build(b.max_pool(b.conv(b.input((1, 8, 8, 8)), 8), 2))
    (step,) = compile_and_verify(model, cpu_ops=["MAX_POOL_2D"], conservative=True).program.cpu_ops
    assert step.reason.startswith("--conservative allows only what Vela emits")


def test_a_conservative_compile_checks_its_own_file(monkeypatch):
    monkeypatch.setattr("ethos_cp.pipeline.subgraphs.within_envelope", lambda program, *_: program)
    monkeypatch.setattr("ethos_cp.sim.simulator.vela_envelope", lambda _: frozenset())
    with pytest.raises(InternalError, match="Vela never emits"):
        ethos_cp.compile(unusual("int8"), target_for(), Options(conservative=True))


@pytest.mark.parametrize("name", ["kws_dscnn", "mnist_lstm", "nxp_yolo_face", "rnnoise", "seanet_tconv_int16"])
@pytest.mark.parametrize("conservative", [False, True])
@pytest.mark.parametrize("npu", ["ethos-u55-64", "ethos-u85-256"])
def test_real_models_keep_to_the_envelope(corpus, name, conservative, npu):
    options = Options(optimise="Size", conservative=conservative)
    image = ethos_cp.compile(corpus / "models" / f"{name}.tflite", target_for(npu), options).image
    assert not unlisted_traits(image, conservative)
