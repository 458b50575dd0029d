"""A short campaign, the faults that longer ones found, and proof that the campaign's checks can fail."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

import ethos_cp
from devkit.builder import Builder
from devkit.fuzz import promises, rival
from devkit.fuzz.campaign import Trial, run_seed
from devkit.fuzz.case import Case
from devkit.fuzz.damage import reading_of
from devkit.fuzz.generate import generate
from devkit.fuzz.promises import check
from devkit.fuzz.shrink import shrink
from devkit.fuzz.tally import Tally
from devkit.subgraphs import function, joined
from ethos_cp import BudgetError, InputError, Options, UnmetRequestError
from ethos_cp.options import LEVERS

SYSTEM = "ethos-u55-128", "Ethos_U55_High_End_Embedded", "Shared_Sram"
FAULTS = sorted(Path(__file__).with_name("faults").glob("*.json"))
# The prediction for these is off, which a campaign counts but does not fail on.
MISPREDICTED = {"copies_chain_only_without_views"}
LOSSES = sorted(Path(__file__).with_name("losses").glob("*.json"))


@pytest.mark.parametrize("seed", range(30))
def test_a_generated_model_keeps_every_promise(seed):
    assert run_seed(seed).fault is None


@pytest.mark.parametrize("path", FAULTS, ids=lambda path: path.stem)
def test_a_fault_stays_fixed(path):
    fault = check(Case.load(path)).fault
    assert fault is None or (fault.kind == promises.MISPREDICTED and path.stem in MISPREDICTED)


@pytest.mark.parametrize("path", LOSSES, ids=lambda path: path.stem)
def test_a_loss_to_vela_stays_fixed(path):
    pytest.importorskip("ethosu.vela")
    loss, _, excuse = rival.compare(Case.load(path))
    assert (loss, excuse) == (None, None)


def test_only_the_loop_inputs_that_a_file_leaves_out_add_to_its_sram():
    case = Case.load(LOSSES[0].with_name("loop_inputs_left_to_the_runtime.json"))
    ours, map_bytes = case.compile(), case.graph.inputs[0].size_bytes
    assert rival.Figures.of(ours.model, case).sram_bytes == ours.sram_bytes
    # The loop has three maps and its condition two, and each has a counter.
    assert {each.figures.sram_bytes for each in rival.rivals_of(case)} == {5 * map_bytes + 2 * 16}


def test_damaged_files_are_read_or_refused():
    def is_read(seed):
        with suppress(InputError, UnmetRequestError):
            reading_of(seed)[1]()
            return True
        return False

    assert set(map(is_read, range(1, 90))) == {False, True}


def test_a_later_subgraph_that_reads_what_nothing_writes_is_refused():
    b = Builder("float32")
    b.op("WHILE", [b.input((1,))], cond_subgraph_index=1, body_subgraph_index=2)
    body = function("MUL", 2).graph()
    unwired = replace(body, inputs=(replace(body.inputs[0]),))
    model = joined(b.graph(), function("LESS", 9, "bool").graph(), unwired)
    with pytest.raises(InputError, match="nothing writes"):
        ethos_cp.compile(model, options=Options(allow_float=True))


def test_a_seed_gives_one_case_which_survives_saving(tmp_path):
    generate(3).save(tmp_path / "case")
    loaded, again = Case.load(tmp_path / "case.json"), generate(3)
    assert (loaded.model, loaded.system, loaded.options) == (again.model, again.system, again.options)


def test_a_tally_survives_saving_and_counts_a_feature_where_it_applies(tmp_path):
    tally, features = Tally("code", 5), frozenset({"execution: chain", "outcome: fault"})
    for seed, family in enumerate(("U85", "U55 or U65"), 5):
        tally.add(Trial(seed, None, None, features, frozenset({"all", family})))
    tally.save(tmp_path / "tally.csv")
    assert Tally.load(tmp_path / "tally.csv") == tally
    assert (tally.features["execution: chain"], tally.faults) == (1, 2)
    assert "execution: striped chain (0 of 1)" in tally.rare
    assert not any("TOSA" in line or "execution: chain " in line for line in tally.rare)


def chain(seed=0, **options):
    b = Builder(seed=seed)
    x = b.max_pool(b.conv(b.input((1, 12, 8, 8), quant=(0.03, 0)), 8, 3))
    b.add(b.conv(b.unary("TANH", x), 8), x, quant=(0.05, 0))
    return Case((b.graph(),), SYSTEM, Options(**options))


def ignoring(**changes):
    return lambda compile, model, target, options: compile(model, target, replace(options, **changes))


def misstating_the_least(error_bytes):
    def faulty(compile, *arguments):
        try:
            return compile(*arguments)
        except BudgetError as error:
            raise BudgetError(str(error), error.least_bytes + error_bytes) from None

    return faulty


def refusing_limits(compile, model, target, options):
    if options.max_cycles:
        raise UnmetRequestError("too slow")
    return compile(model, target, options)


def refusing_more_memory(compile, model, target, options):
    if options.arena_cache_size > 4000:
        raise UnmetRequestError("too slow")
    return compile(model, target, options)


def proving_too_much(compile, model, target, options):
    """Every other request is met by the same plan, for which the first claims ten times the cycles."""
    found = compile(model, target, Options(arena_cache_size=4000))
    cycles = found.predicted_cycles * (10 if options == found.options else 1)
    return replace(found, predicted_cycles=cycles, proof=replace(found.proof, bound_cycles=cycles))


def harmed_by_levers(field):
    def faulty(compile, model, target, options):
        """With every lever it takes the plainest plan, and calls that the best."""
        if options.disable:
            return compile(model, target, options)
        found = compile(model, target, replace(options, disable=tuple(LEVERS)))
        return replace(found, proof=replace(found.proof, is_solved=True, **{field: found.objective}))

    return faulty


def a_million_cycles(compile, *request):
    return replace(compile(*request), timing=SimpleNamespace(cycles=10**6))


def slower_with_cpsat(compile, model, target, options):
    greedy = compile(model, target, replace(options, solver="greedy"))
    return replace(greedy, predicted_cycles=greedy.predicted_cycles + (options.solver == "cpsat"))


@pytest.mark.parametrize(
    ("faulty", "options", "kind"),
    [
        (lambda compile, _, *request: compile(chain(seed=1).model, *request), {}, "mismatch"),
        (lambda *_: 1 / 0, {}, "ZeroDivisionError"),
        (lambda compile, *request: replace(compile(*request), predicted_cycles=1), {}, "the bound is above"),
        (ignoring(arena_cache_size=None), {"arena_cache_size": 100}, "sram_bytes is over"),
        (ignoring(max_cycles=None), {"max_cycles": 100}, "cycles is over"),
        (ignoring(max_flash=None), {"max_flash": 100}, "file_bytes is over"),
        (ignoring(tensor_arena_size=None), {"tensor_arena_size": 100}, "declared_bytes is over"),
        (ignoring(preserve_inputs=False), {"preserve_inputs": True, "optimise": "Size"}, "an input is overwritten"),
        (misstating_the_least(-16), {"arena_cache_size": 100}, "the least size does not fit"),
        (misstating_the_least(16), {"arena_cache_size": 100}, "less than the least size fits"),
        (refusing_limits, {"max_cycles": 10**9}, "refused a limit"),
        (harmed_by_levers("bound_bytes"), {"optimise": "Size"}, "less than the least without a lever"),
        (harmed_by_levers("bound_cycles"), {"arena_cache_size": 9000}, "faster than the optimum without a lever"),
        (slower_with_cpsat, {"solver": "cpsat"}, "CP-SAT is worse"),
        (ignoring(ignore_ops=("TANH",)), {}, "an operator is on the CPU for no good reason"),
        (ignoring(conservative=False), {"conservative": True}, "a command is outside the envelope"),
        (refusing_more_memory, {"arena_cache_size": 4000}, "a looser request is refused"),
        (proving_too_much, {"arena_cache_size": 4000}, "a stricter request beats the bound"),
    ],
)
def test_a_faulty_compiler_is_caught(monkeypatch, faulty, options, kind):
    compile = ethos_cp.compile
    monkeypatch.setattr(ethos_cp, "compile", lambda *arguments: faulty(compile, *arguments))
    assert check(chain(**options)).fault.kind.startswith(kind)


@pytest.mark.parametrize(
    ("faulty", "kind"),
    [
        (ignoring(), None),
        (ignoring(ignore_ops=("TANH",)), "on the CPU, though Vela runs it exactly"),
        (ignoring(allocation_alignment=1024, preserve_inputs=True), "more SRAM than Vela"),
        (a_million_cycles, "slower than Vela in its SRAM"),
    ],
)
def test_a_loss_to_vela_is_caught(monkeypatch, faulty, kind):
    compile = ethos_cp.compile
    monkeypatch.setattr(ethos_cp, "compile", lambda *arguments: faulty(compile, *arguments))
    loss, _, excuse = rival.compare(chain())
    assert (loss and loss.kind, excuse) == (kind, None)


def test_shrinking_keeps_only_what_the_fault_needs():
    def fails(case):
        return "views" in case.options.disable and any(op.kind == "TANH" for op in case.graph.ops)

    shrunk = shrink(chain(disable=("order", "views"), preserve_inputs=True), fails)
    assert [op.kind for op in shrunk.graph.ops] == ["TANH"]
    assert shrunk.options == Options(solver="greedy", disable=("views",))


def test_too_much_work_is_caught(monkeypatch):
    monkeypatch.setattr(promises, "BASE_SECONDS", -10)
    assert check(chain()).fault.kind == "too much work"


def test_too_much_memory_is_caught(monkeypatch):
    monkeypatch.setattr(promises, "_peak_bytes", iter((0, 2 << 30)).__next__)
    assert check(chain()).fault.kind == "too much memory"


def test_a_depthwise_layer_with_no_stated_multiplier_verifies():
    b = Builder()
    b.depthwise(b.input((1, 6, 6, 4)), multiplier=2)
    b.ops[0] = replace(b.ops[0], options={**b.ops[0].options, "depth_multiplier": 0})
    assert check(Case((b.graph(),), SYSTEM, Options(solver="greedy"))).fault is None


@pytest.mark.parametrize("channels", [1, 8])
def test_a_large_fill_compiles(channels):
    b = Builder()
    b.pad(b.input((1, 200, 200, 3)), [(0, 0), (0, 0), (0, 0), (0, channels)])
    assert check(Case((b.graph(),), SYSTEM, Options(solver="greedy"))).fault is None
