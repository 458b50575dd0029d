"""Orders, views, forms and variants are taken where they pay, and give the same bits."""

import json

import pytest

import ethos_cp
from devkit.builder import Builder
from devkit.targets import target_for
from ethos_cp.pipeline.plan_file import sealed
from ethos_cp.pipeline.planner import Planner
from tests.support import compile_and_verify

ROOMY = {"arena_cache_size": 1 << 20}


def with_and_without(b, lever, **options):
    return [compile_and_verify(b.build(), disable=levers, **options) for levers in ((), (lever,))]


def forms(compilation):
    return {plan.form.partition(" ")[0] for turn in compilation.schedule.turns for plan in turn.kernels}


def test_input_products_wait_for_their_steps():
    b = Builder()
    x = b.input((1, 8))
    total, *products = (b.fully_connected(x, 512) for _ in range(30))
    for product in products:
        total = b.add(b.unary("TANH", total), product)
    ordered, hoisted = with_and_without(b, "order", optimise="Size")
    assert (ordered.sram_bytes, hoisted.sram_bytes) == (2 * 512 + 16, 30 * 512 + 16)


def test_the_solver_finds_an_order_that_the_heuristics_miss():
    def model(seed):
        b = Builder(seed=seed)
        maps = [b.input((1, 64))]
        for _ in range(9):
            source = maps[b.rng.integers(len(maps))]
            maps.append(b.fully_connected(source, int(b.rng.choice((16, 64, 256, 512)))))
        return b.build(*(b.fully_connected(each, 1) for each in maps[1:]))

    sizes = [
        [compile_and_verify(model(seed), optimise="Size", solver=solver).sram_bytes for solver in ("cpsat", "greedy")]
        for seed in range(4)
    ]
    assert all(solved <= greedy for solved, greedy in sizes)
    assert any(solved < greedy for solved, greedy in sizes)


def test_a_crop_is_copied_only_if_memory_is_short():
    b = Builder()
    shape = (1, 8, 8, 32)
    b.mean(b.op("SLICE", [b.conv(b.input((1, 32, 32, 4)), 32), b.constant((0, 12, 12, 0)), b.constant(shape)], shape))
    small, copied = with_and_without(b, "views", optimise="Size")
    assert small.sram_bytes == copied.sram_bytes < 32 * 32 * 32 / 2
    assert compile_and_verify(b.build(), **ROOMY).schedule.variant == "plain"


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize(
    ("shape", "channels", "kernel", "form"),
    [((1, 24, 24, 36), 16, 3, "regrouped"), ((1, 50, 3, 64), 64, 1, "flat"), ((1, 50, 3, 32), 32, 3, "transposed")],
)
def test_a_kernel_takes_the_form_that_fills_the_array(shape, channels, kernel, form, dtype):
    b = Builder(dtype)
    b.conv(b.input(shape), channels, kernel)
    formed, plain = with_and_without(b, "forms", **ROOMY)
    assert (forms(formed), formed.cycles < 0.95 * plain.cycles) == ({form}, True)
    assert ethos_cp.rebuild(b.build(), formed.plan_json.encode()).model == formed.model


def test_a_plan_with_a_form_that_its_kernel_lacks_is_not_followed():
    b = Builder()
    b.conv(b.input((1, 50, 3, 64)), 64)
    plan = compile_and_verify(b.build(), **ROOMY).plan_json
    assert '"flat"' in plan
    forged = json.dumps(sealed(json.loads(plan.replace('"flat"', '"regrouped 0 0"')))).encode()
    assert "has no such form" in ethos_cp.rebuild(b.build(), forged).notes[-1]


@pytest.mark.parametrize("seed", range(4))
def test_a_prelu_becomes_a_depthwise_layer(seed):
    b = Builder(seed=seed)
    b.binary("PRELU", b.input((1, 32, 32, 16)), b.random((16,), -1, 1.5))
    fast, plain = with_and_without(b, "two-pass-prelu", **ROOMY)
    assert fast.cycles < 0.7 * plain.cycles


def test_a_prelu_with_a_slope_that_no_weights_give_keeps_its_passes():
    b = Builder()
    x = b.input((1, 32, 32, 16))
    b.binary("PRELU", x, b.random((16,), -900, 900), quant=(x.quantisation.scale * 1.5, 0))
    assert not any(kernel.weights for kernel in compile_and_verify(b.build(), **ROOMY).program.kernels)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_fully_connected_layer_sums_by_stripe(dtype):
    b = Builder(dtype)
    b.fully_connected(b.conv(b.input((1, 27, 10, 1)), 16, 3), 5, "RELU")
    summed, whole = with_and_without(b, "partial-sums", optimise="Size")
    assert summed.sram_bytes < whole.sram_bytes / 2


@pytest.mark.parametrize("zero_points", [(0, 3), (-128, 9), (127, 127), (-128, 127)])
@pytest.mark.parametrize(("heads", "rows", "units"), [(1, 21, 30), (1, 30, 19), (3, 12, 12)])
def test_a_product_of_two_activations(heads, rows, units, zero_points):
    b = Builder()
    left, right = (
        b.input((heads, n, 40), quant=(0.03, zero)) for n, zero in zip((rows, units), zero_points, strict=True)
    )
    b.matmul(left, right, adj_y=True)
    fast, wide = (compile_and_verify(b.build(), conservative=each, **ROOMY) for each in (False, True))
    small = compile_and_verify(b.build(), optimise="Size")
    assert fast.cycles < 0.95 * wide.cycles
    assert small.sram_bytes < fast.sram_bytes


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize("output_scale", [2**-22, 3e-5, 7e-4, 0.02, 11.0])
def test_a_16_bit_product_is_exact_at_any_scale(output_scale, is_constant):
    b = Builder("int16")
    left, right = b.input((2, 9, 200 if output_scale > 1e-5 else 2)), (b.random if is_constant else b.input)
    factors = [left, right((2, left.shape[2], 7))]
    b.op("BATCH_MATMUL", factors, (2, 9, 7), quant=(output_scale, 0), adj_x=False, adj_y=False)
    compile_and_verify(b.build())


@pytest.mark.parametrize("layer", ["conv", "depthwise", "fully_connected"])
@pytest.mark.parametrize("per_channel", [False, True])
def test_4_bit_weights(layer, per_channel):
    b = Builder()
    x = b.input((1, 5, 5, 7))
    b.with_int4_weights(getattr(b, layer)(x, 3, per_channel=per_channel))
    compile_and_verify(b.build())


def test_a_table_stays_in_its_slot_from_one_cascade_to_the_next():
    b = Builder()
    x = b.input((1, 32, 8, 4))
    for _ in range(3):
        x = b.conv(b.unary("TANH", b.conv(x, 64, quant=(0.05, 0))), 4)
        x = b.add(x, b.mean(x, keep_dims=True))  # no cascade crosses it
    compilation = compile_and_verify(b.build(), optimise="Size")
    assert sum(len(turn.kernels) > 1 for turn in compilation.schedule.turns) >= 3
    assert [each.kind for each in compilation.served].count("lut") == 1


def test_blocks_suit_their_neighbours():
    b = Builder()
    x = b.input((1, 14, 14, 8))
    for depth in (18, 36, 24):
        x = b.conv(b.depthwise(b.conv(x, depth)), 8)
    suited, plain = with_and_without(b, "neighbours", **ROOMY)
    assert suited.cycles < plain.cycles


def two_short_branches():
    b = Builder()
    ends = [b.fully_connected(b.fully_connected(b.input((1, 16)), 16), 16) for _ in range(2)]
    b.add(*ends)
    return b


def test_short_branches_take_turns_so_that_neither_waits():
    mixed, in_file = with_and_without(two_short_branches(), "order", mode="Sram_Only", **ROOMY)
    assert mixed.cycles < in_file.cycles
    assert (mixed.predicted_cycles, mixed.status) == (in_file.predicted_cycles, "optimal")


def test_ctrl_c_among_the_orders_keeps_the_plan_so_far(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Planner, "swapped", interrupt)
    compilation = compile_and_verify(two_short_branches().build(), **ROOMY)
    assert (compilation.status, compilation.proof.stopped_by) == ("optimal", "interrupt")


@pytest.mark.parametrize("optimise", ["Performance", "Size"])
def test_ctrl_c_before_the_search_still_gives_a_plan(optimise):
    b = Builder()
    b.conv(b.conv(b.input((1, 16, 16, 4)), 32), 4, 3)
    stages = []

    def interrupt_once(progress):
        stages.append(progress.stage)
        if stages.count("search") == 1 and progress.stage == "search":
            raise KeyboardInterrupt

    target = target_for("ethos-u55-128", "Shared_Sram")
    compilation = ethos_cp.compile(b.build(), target, ethos_cp.Options(optimise=optimise), interrupt_once)
    assert (compilation.status, compilation.proof.stopped_by) == ("greedy", "interrupt")
    assert (compilation.sram_bytes < 16 * 16 * 32) == (optimise == "Size")


def test_a_cascade_runs_through_the_transpose_of_a_planar_input():
    b = Builder()
    x = b.transpose(b.input((1, 3, 64, 64)), (0, 2, 3, 1))
    b.conv(b.conv(x, 8, 3, stride=2), 8, 3, stride=2)
    compilation = compile_and_verify(b.build(), optimise="Size")
    assert "repacked" in compilation.schedule.variant
    assert compilation.sram_bytes < 1.5 * x.size


def test_an_input_outside_the_cache_is_copied_in_before_its_elements_are_picked():
    b = Builder()
    b.conv(b.transpose(b.input((1, 16, 16, 16)), (0, 3, 1, 2)), 5)
    model, target = b.build(), target_for("ethos-u65-256", "Dedicated_Sram")
    staged = compile_and_verify(model, "ethos-u65-256", "Dedicated_Sram", **ROOMY)
    direct = ethos_cp.compile(model, target, ethos_cp.Options(arena_cache_size=0))
    assert "staged" in staged.schedule.variant
    assert staged.cycles < direct.cycles / 2
    assert ethos_cp.rebuild(model, staged.plan_json.encode()).model == staged.model
