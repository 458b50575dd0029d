"""Each way of executing is chosen where it pays, saves what it should, and gives the same bits."""

import math
import struct

import pytest

from devkit.builder import Builder
from devkit.bundled import MODELS
from devkit.simulation import decode
from devkit.targets import NPUS
from ethos_cp import BudgetError
from ethos_cp.hw.registers import LUT_REGION, Code
from ethos_cp.npu.u55.costs import U55KernelCosts
from ethos_cp.sim.commands import DmaCommand, KernelCommand
from tests.support import compile_and_verify

MOBILENET = MODELS / "tiny_mobilenet.tflite"


def commands(compilation, kind):
    streams = [decode(call.payload) for call in compilation.image.calls]
    return [command for stream in streams for command in stream.commands if isinstance(command, kind)]


def table_loads(compilation):
    return sum(command.destination.region == LUT_REGION for command in commands(compilation, DmaCommand))


def least(model, *disable, **options):
    return compile_and_verify(model, optimise="Size", disable=disable, **options)


def convolutions(shape, *depths, kernel=3, dtype="int8"):
    b = Builder(dtype, seed=1)
    x = b.input(shape)
    for depth in depths:
        x = b.conv(x, depth, kernel, activation="RELU")
    return b.build(x)


def inverted_residual():
    b = Builder("int8", seed=2)
    x = b.input((1, 24, 16, 8))
    return b.build(b.add(x, b.conv(b.depthwise(b.conv(x, 72, 1, activation="RELU6"), 3), 8, 1)))


@pytest.mark.parametrize("npu", NPUS)
@pytest.mark.parametrize("mode", ["Sram_Only", "Shared_Sram", "Dedicated_Sram"])
def test_every_target_verifies_under_both_goals(npu, mode):
    for goal in ("Size", "Performance"):
        compile_and_verify(inverted_residual(), npu, mode, optimise=goal, solver="cpsat")


def test_a_seventeenth_channel_does_not_double_the_arena():
    sixteen, seventeen = (compile_and_verify(convolutions((1, 32, 32, n), n, n, n)).sram_bytes for n in (16, 17))
    assert seventeen <= sixteen * 1.15


def test_a_ring_holds_exactly_the_rows_that_its_reader_needs():
    compilation = least(convolutions((1, 32, 16, 4), 32, 4), "overlap")
    assert [(b.kind, b.size_bytes) for b in compilation.buffers if b.kind == "ring"] == [("ring", 3 * 16 * 32)]


@pytest.mark.parametrize("npu", ["ethos-u55-128", "ethos-u85-256"])
@pytest.mark.parametrize(("margins", "stride"), [((4, 0), 1), ((0, 4), 1), ((5, 6), 2)])
def test_a_layer_with_rows_that_read_only_padding_is_striped(npu, margins, stride):
    b = Builder(seed=3)
    padded = b.pad(b.input((1, 40, 8, 4)), [(0, 0), margins, (0, 0), (0, 0)])
    wide = b.conv(padded, 64, 2, stride)
    compilation = least(b.build(b.conv(wide, 2)), npu=npu)
    assert compilation.sram_bytes < wide.size_bytes / 2
    assert len(list(compilation.program.kernels)) == 2  # the PAD is still folded


def test_a_cascade_spans_a_residual_block():
    model = inverted_residual()
    assert len({layer.turn for layer in least(model).layers}) == 1
    assert least(model).sram_bytes < least(model, "cascades").sram_bytes / 3


def test_channel_slices_shrink_the_ring_of_an_expansion():
    model = inverted_residual()
    assert least(model, "channel-slices").sram_bytes - least(model).sram_bytes == 3 * 16 * (80 - 16)


def test_outputs_overwrite_their_inputs_in_alternating_directions():
    model = convolutions((1, 32, 16, 16), 16, 16, 16, 16)
    compilation = least(model, "cascades", solver="cpsat")
    assert compilation.sram_bytes == (32 + 2) * 16 * 16
    assert {turn.stripes[0].first_row == 0 for turn in compilation.schedule.turns} == {True, False}
    assert least(model, "cascades", "bottom-up").sram_bytes > compilation.sram_bytes


def test_preserved_inputs_share_no_byte():
    compilation = least(convolutions((1, 32, 16, 16), 16, 16), preserve_inputs=True)
    given, *others = compilation.buffers
    assert all(
        b.address >= given.address + given.size_bytes or b.address + b.size_bytes <= given.address for b in others
    )


def test_an_input_that_nothing_reads_takes_no_bytes_of_its_own():
    b = Builder("int8", seed=1)
    unread, x = b.input((1, 64)), b.input((1, 256))
    compilation = least(b.build(b.fully_connected(x, 128)))
    at = {tensor.name: offset for tensor, offset in compilation.image.offsets.items()}
    assert compilation.image.arena_bytes == 256 + 128
    assert at[unread.name] + 64 <= at[x.name] or at[x.name] + 256 <= at[unread.name]


def test_a_large_input_that_nothing_reads_counts_in_the_budget_and_the_floor():
    b = Builder("int8", seed=1)
    b.input((1, 4096))
    model = b.build(b.fully_connected(b.input((1, 256)), 128))
    compilation = least(model)
    assert compilation.sram_bytes == compilation.floor_bytes == compilation.image.arena_bytes == 4096 + 256
    with pytest.raises(BudgetError, match=r"least that fits is 4352 bytes, set by the model's inputs"):
        compile_and_verify(model, arena_cache_size=1024)


def test_a_last_cpu_operator_lists_preserved_inputs_in_place_of_an_empty_call():
    b = Builder("int8", seed=1)
    model = b.build(b.mean(b.conv(b.input((1, 8, 8, 4)), 8, 3)))
    compile_and_verify(model, cpu_ops=["MEAN"], ignore_ops=("MEAN",))
    image = compile_and_verify(model, cpu_ops=["MEAN", "SHAPE"], ignore_ops=("MEAN",), preserve_inputs=True).image
    assert (len(image.calls), image.steps[-1].operands) == (1, image.inputs)


@pytest.mark.parametrize(("kernel", "layout", "ring_bytes"), [(1, "NHWC", 16 * 24), (3, "NHCWB16", 3 * 16 * 32)])
def test_a_ring_is_nhwc_only_if_no_window_spans_its_wrap(kernel, layout, ring_bytes):
    compilation = least(convolutions((1, 32, 16, 4), 24, 4, kernel=kernel), "overlap")
    assert [(b.layout, b.size_bytes) for b in compilation.buffers if b.kind == "ring"] == [(layout, ring_bytes)]


def test_stripes_are_cut_where_an_nhwc_ring_wraps():
    b = Builder("int8", seed=2)
    x = b.conv(b.input((1, 41, 16, 2)), 24, 1)
    shape = 1, 40, 16, 24
    early, late = (
        b.op("SLICE", [x, b.constant([0, top, 0, 0]), b.constant(shape)], shape, quant=x.quantisation) for top in (0, 1)
    )
    model = b.build(b.conv(b.add(early, late), 2, 1))
    compilation = compile_and_verify(model, arena_cache_size=9000, disable=("nhcwb16",))
    (turn,) = compilation.schedule.turns
    heights = [stripe.end_row - stripe.first_row for stripe in turn.stripes if stripe.member == 1]
    assert {buffer.layout for buffer in compilation.buffers if buffer.kind == "ring"} == {"NHWC"}
    assert len(set(heights[1:-1])) > 1


def test_elementwise_kernels_run_in_place():
    b = Builder("int8", seed=3)
    model = b.build(b.add(b.input((1, 1, 1, 4096)), b.input((1, 1, 1, 4096))))
    assert (least(model).sram_bytes, least(model, "in-place", "overlap").sram_bytes) == (2 * 4096, 3 * 4096)


def test_another_order_finishes_one_wide_branch_before_the_next():
    b = Builder("int8", seed=4)
    x = b.input((1, 64))
    wide = [b.fully_connected(x, 1024) for _ in range(3)]
    model = b.build(*(b.fully_connected(branch, 16) for branch in wide))
    assert least(model).sram_bytes < 1200 < 3 * 1024 < least(model, "order").sram_bytes


def test_softmax_runs_in_chunks():
    b = Builder("int8", seed=5)
    model = b.build(b.softmax(b.input((1, 32, 16, 12))))
    assert least(model).sram_bytes < 2 * 32 * 16 * 12


def test_a_one_row_model_is_stood_on_end_only_when_memory_is_short():
    model = convolutions((1, 1, 256, 8), 64, 8, kernel=(1, 5))
    assert compile_and_verify(model).schedule.variant == "plain"
    small = least(model)
    assert (small.schedule.variant, small.sram_bytes < 256 * 64 / 4) == ("upright", True)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize(("depth", "kernel", "stride", "variant"), [(3, 5, 2, "plain"), (1, (10, 4), 1, "gathered:0")])
def test_columns_fold_into_channels(depth, kernel, stride, variant, dtype):
    b = Builder(dtype, seed=6)
    model = b.build(b.conv(b.input((1, 40, 20, depth)), 64, kernel, stride=stride))
    levers = ("forms",), ("forms", "column-folding")
    folded, plain = (compile_and_verify(model, arena_cache_size=1 << 18, disable=each) for each in levers)
    assert folded.cycles < 0.8 * plain.cycles
    assert folded.schedule.variant == variant or dtype == "int16"


def test_weights_are_fetched_while_earlier_layers_compute():
    b = Builder("int8", seed=7)
    x = b.conv(b.conv(b.input((1, 32, 32, 16)), 16, 3), 16, 3)
    model = b.build(b.fully_connected(b.max_pool(x, 8), 128))
    fast, slow = (compile_and_verify(model, arena_cache_size=80_000, disable=d) for d in ((), ("prefetch",)))
    last = fast.layers[-1]
    assert last.plan.weight_buffers[0].first_turn < last.turn - 1
    assert fast.cycles < slow.cycles - 0.8 * last.weight_bytes


def test_weights_that_outgrow_their_estimate_are_read_from_flash(monkeypatch):
    monkeypatch.setattr("ethos_cp.npu.mlw.estimate.SizeEstimator.bound_bytes", lambda *_: 16)
    compilation = compile_and_verify(convolutions((1, 16, 16, 16), 32, 32), arena_cache_size=80_000)
    assert any(layer.plan.weight_buffers for layer in compilation.layers)
    assert {command.weights[0].region for command in commands(compilation, KernelCommand)} == {0}


def test_a_small_cache_spills_and_a_large_one_does_not():
    small, large = (
        compile_and_verify(MOBILENET, "ethos-u65-256", "Dedicated_Sram", arena_cache_size=size)
        for size in (2048, 1 << 18)
    )
    assert small.image.cache_bytes <= 2048
    assert small.image.arena_bytes > large.image.arena_bytes
    assert small.cycles > large.cycles


def test_a_tighter_budget_changes_a_block_depth_a_weight_buffer_and_the_addresses():
    model = convolutions((1, 16, 16, 128), 128, kernel=1)
    roomy, tight = (
        compile_and_verify(model, "ethos-u55-256", arena_cache_size=size, disable=("overlap",))
        for size in (120_000, 75_000)
    )
    (loose,), (cramped,) = roomy.layers, tight.layers
    assert cramped.block.depth < loose.block.depth
    assert sum(b.size_bytes for b in cramped.plan.weight_buffers) < sum(b.size_bytes for b in loose.plan.weight_buffers)
    assert {b.address for b in tight.buffers} != {b.address for b in roomy.buffers}


def test_on_sixteen_banks_a_smaller_block_keeps_a_table_resident():
    b = Builder("int8", seed=8)
    x = b.input((1, 8, 8, 32), quant=(0.05, 0))
    for _ in range(4):
        x = b.conv(b.conv(b.unary("TANH", x), 32, 3), 32, 1, quant=(0.05, 0))
    kept, reloaded = (
        compile_and_verify(b.build(x), "ethos-u55-32", solver=solver, disable=("buffering",))
        for solver in ("cpsat", "greedy")
    )
    keeping, free = kept.layers[1].plan.config, reloaded.layers[1].plan.config
    assert (keeping.shram.lut_start, free.shram.lut_start) == (14, 16)
    assert math.prod(keeping.block) < math.prod(free.block)
    assert (table_loads(kept), table_loads(reloaded)) == (2, 4)
    assert kept.cycles < reloaded.cycles


def test_tables_are_loaded_no_more_often_than_they_must_be():
    b = Builder("int8", seed=9)
    functions = {"a": "LOGISTIC", "b": "TANH", "c": "HARD_SWISH", "D": "EXP", "E": "EXP"}
    results = {"c": (0.03, 0), "D": (1e-3, 0), "E": (2e-3, 0)}
    outputs = []
    for name in "abcbcDEb":
        x = b.input((1, 4, 4, 8), "int16", (1e-4, 0)) if name.isupper() else b.input((1, 4, 4, 8), quant=(0.05, 0))
        outputs.append(b.unary(functions[name], x, quant=results.get(name)))
    assert table_loads(compile_and_verify(b.build(*outputs), disable=("order",))) == 6


def test_no_register_is_written_with_the_value_that_it_holds():
    (call,) = least(MOBILENET).image.calls
    words = iter(memoryview(call.payload[32:]).cast("I"))
    held = {}
    for word in words:
        code, value = word & 0xFFFF, (word >> 16, next(words) if word & 0x4000 else None)
        assert code < 0x100 or held.get(code) != value
        held[code] = value


def test_a_negative_stride_is_sign_extended_to_forty_bits():
    b = Builder("int8", seed=1)
    x = b.input((1, 6, 4, 8))
    (call,) = compile_and_verify(b.build(b.op("REVERSE_V2", [x, b.constant([1])], x.shape))).image.calls
    assert struct.pack("<Ii", 0xFF << 16 | Code.OFM_STRIDE_Y, -4 * 8) in call.payload


@pytest.mark.parametrize("limit", [0, 2])
def test_blockdep_keeps_to_its_limit(limit):
    compilation = compile_and_verify(inverted_residual(), max_block_dependency=limit)
    assert max(command.blockdep for command in commands(compilation, KernelCommand)) == limit


def test_a_block_config_limit_of_0_costs_every_block_in_full(monkeypatch):
    costed, exact = [], U55KernelCosts._exact
    monkeypatch.setattr(U55KernelCosts, "_exact", lambda *arguments: costed.append(arguments[2]) or exact(*arguments))

    def blocks(limit):
        costed.clear()
        compile_and_verify(convolutions((1, 16, 16, 8), 32), block_config_limit=limit)
        return len(costed)

    assert blocks(1) < blocks(None) < blocks(8) < blocks(0)
