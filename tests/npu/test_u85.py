"""What only a U85 does."""

from itertools import permutations

import numpy as np
import pytest

from devkit.builder import Builder
from devkit.cases import TYPES
from devkit.fuzz import wider
from devkit.fuzz.layers import Grower
from devkit.fuzz.motifs import streaming
from devkit.simulation import decode
from devkit.subgraphs import joined
from devkit.targets import U85_NPUS
from devkit.tosa.blocks import U85_BLOCKS, planes
from devkit.tosa.models import one_block
from devkit.tosa.writer import write
from ethos_cp.ir.graph import Graph, Op
from ethos_cp.sim.commands import KernelCommand
from tests.support import compile_and_verify

NPU = "ethos-u85-256"


def commands_of(compilation):
    streams = (decode(call.payload) for call in compilation.image.calls)
    return [command for stream in streams for command in stream.commands if isinstance(command, KernelCommand)]


@pytest.mark.parametrize("block", [*wider.BLOCKS, wider.planes], ids=lambda block: block.__name__)
@pytest.mark.parametrize("seed", range(5))
def test_its_own_tflite_operators_are_exact(block, seed):
    types = getattr(block, "types", TYPES)
    b = Grower(types[seed % len(types)], seed, 0.3)
    x = b.input((1, 3 + seed, 5, 7))
    result = block(b, x)
    model = b.build(*b.outputs, *[result] * (result is not x))
    compile_and_verify(model, U85_NPUS[seed], solver="greedy", conservative=seed == 4)


@pytest.mark.parametrize("block", U85_BLOCKS, ids=lambda block: block.__name__)
@pytest.mark.parametrize("seed", range(5))
def test_its_own_tosa_operators_are_exact(block, seed):
    compile_and_verify(write(one_block(block, seed)), U85_NPUS[seed], solver="greedy")


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_16_bit_layer_with_a_long_multiplier_keeps_its_wide_sums(per_channel):
    b = Builder("int16")
    model = b.build(b.unary("TANH", b.conv(b.input((1, 6, 5, 8)), 24, 3, bias_dtype="int32", per_channel=per_channel)))
    assert all(command.wide_accumulators for command in commands_of(compile_and_verify(model, NPU)) if command.weights)


def residual():
    b = Builder()
    x = b.conv(b.input((1, 32, 16, 4)), 16, 3)
    return b.build(b.conv(b.add(x, b.conv(b.conv(x, 64), 16)), 4, 3))


def test_a_chain_saves_cycles_and_can_be_striped():
    chained, apart = (compile_and_verify(residual(), NPU, disable=levers) for levers in ((), ("chains",)))
    assert chained.cycles < apart.cycles and not any(command.links for command in commands_of(apart))
    small = compile_and_verify(residual(), NPU, optimise="Size")
    assert sum(bool(command.links) for command in commands_of(small)) > 1


@pytest.mark.parametrize(("lever", "field"), [("sparsity", "sparse_weights"), ("fast-weights", "fast_weights")])
def test_a_weight_format_is_used_where_it_is_faster(lever, field):
    b = Builder()
    weights = b.rng.integers(1, 8, (64, 3, 3, 64)) * np.tile([0, 1, -1, 0] if lever == "sparsity" else [1] * 4, 16)
    model = b.build(
        b.conv(b.input((1, 16 if lever == "sparsity" else 1, 4, 64)), 64, 3, weights=weights / 99, per_channel=False)
    )
    used, unused = (compile_and_verify(model, NPU, "Sram_Only", disable=levers) for levers in ((), (lever,)))
    assert all(getattr(command, field) for command in commands_of(used))
    assert not any(getattr(command, field) for command in commands_of(unused))
    assert used.cycles < 0.9 * unused.cycles


def with_resource_variables(seed):
    b = Grower("int8", seed, 0)
    result = streaming(b, streaming(b, b.input((1, 3, 4, 8))))
    start = Op("CALL_ONCE", (), (), {"init_subgraph_index": 1})
    return joined(Graph((start, *b.ops), tuple(b.inputs), (result,)), Graph(tuple(b.initialisers), (), ()))


@pytest.mark.parametrize("seed", range(3))
def test_resource_variables_live_in_the_plan_whatever_their_first_values(seed):
    assert len(compile_and_verify(with_resource_variables(seed), NPU).image.calls) == 1


@pytest.mark.parametrize("options", [{"runtime_state": True}, {"ignore_ops": ("READ_VARIABLE",)}])
def test_resource_variables_can_be_left_to_the_runtime(options):
    compilation = compile_and_verify(with_resource_variables(0), NPU, cpu_ops=None, **options)
    assert "READ_VARIABLE" in {step.op.kind for step in compilation.program.cpu_ops}


def test_the_default_budget_has_no_room_for_products_that_a_u85_never_stores():
    b = Builder()
    model = b.build(b.matmul(b.input((1, 24, 32)), b.input((1, 24, 32)), adj_y=True))
    assert compile_and_verify(model, NPU).budget.size_bytes == 2 * 24 * 32 + 24 * 24


def test_a_roomy_cache_holds_an_odd_depth_in_bricks():
    b = Builder()
    model = b.build(b.conv(b.depthwise(b.conv(b.input((1, 32, 32, 8)), 43), 3), 8))
    roomy = compile_and_verify(model, "ethos-u85-2048", "Dedicated_Sram", arena_cache_size=1 << 18)
    assert all(command.ofm.bricked for command in commands_of(roomy) if command.ofm.shape.depth == 43)


def test_a_roomy_cache_takes_a_layers_weights_whole_while_the_layer_before_streams_its_own():
    b = Builder()
    model = b.build(b.fully_connected(b.fully_connected(b.input((1, 256)), 256), 96))
    roomy = compile_and_verify(model, "ethos-u85-512", "Dedicated_Sram", arena_cache_size=1 << 18)
    assert [command.weights[0].region for command in commands_of(roomy)] == [0, 2]


@pytest.mark.parametrize("depth", [3, 11, 20])
def test_the_buffer_of_a_padded_layer_has_the_size_of_its_stream(depth):
    b = Builder()
    model = b.build(b.conv(b.conv(b.input((1, 40, 40, 8)), depth, 3), 240, 1))
    compilation = compile_and_verify(model, NPU, solver="greedy", arena_cache_size=1 << 20, disable=("forms",))
    (plan,) = compilation.schedule.turns[-1].kernels
    assert [buffer.size_bytes for buffer in plan.weight_buffers] == [compilation.weight_bytes[-1]]


def transposed_layer(order, dtype="int8", size=20, **window):
    b = Builder(dtype)
    return b.build(b.unary("TANH", b.transpose(b.conv(b.input((1, size, size + 4, 8)), 40, **window), (0, *order))))


@pytest.mark.parametrize("order", list(permutations((1, 2, 3)))[1:])
@pytest.mark.parametrize("optimise", ["Performance", "Size"])
def test_a_layer_stores_its_output_transposed(order, optimise):
    compilation = compile_and_verify(transposed_layer(order), NPU, optimise=optimise)
    assert {command.axes for command in commands_of(compilation)} == {tuple(axis - 1 for axis in order)}
    assert len(list(compilation.program.kernels)) == 1


@pytest.mark.parametrize("seed", range(30))
def test_any_layer_before_a_transposition_is_exact(seed):
    compile_and_verify(write(one_block(planes, seed)), U85_NPUS[seed % len(U85_NPUS)], solver="greedy")


def test_a_planar_output_saves_cycles_and_memory():
    stored, copied = (compile_and_verify(transposed_layer((3, 1, 2)), NPU, disable=off) for off in ((), ("views",)))
    assert stored.cycles < copied.cycles and stored.sram_bytes < copied.sram_bytes


def test_a_window_that_leaves_no_block_for_planes_is_followed_by_a_copy():
    model = transposed_layer((3, 1, 2), "int16", 60, kernel=8, stride=3)
    assert not any(kernel.ofm.plane_bytes for kernel in compile_and_verify(model, "ethos-u85-128").program.kernels)


@pytest.mark.parametrize("shape", [(1, 6, 5, 8), (1, 30, 1, 8)])
def test_a_sum_stores_whole_planes(shape):
    b = Builder()
    model = b.build(b.transpose(b.add(b.input(shape), b.input(shape)), (0, 3, 1, 2)))
    roomy = compile_and_verify(model, NPU, arena_cache_size=4096)
    assert [command.axes for command in commands_of(roomy)] == [(2, 0, 1)]
