"""One test for each effect of the cycle model. SRAM moves 8 bytes a cycle on U55, and flash 1."""

from dataclasses import replace
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from ethos_cp.errors import InputError
from ethos_cp.hw.npu import Hwc
from ethos_cp.hw.registers import LUT_REGION
from ethos_cp.hw.registry import NPUS
from ethos_cp.hw.target import Memory, Target
from ethos_cp.hw.u55 import rates
from ethos_cp.ir.program import OperandScaling, Operation, Rounding, Scaled, Upscale, Window
from ethos_cp.sim.commands import DmaCommand, DmaEnd, DmaWait, FeatureMap, KernelWait, Range, Stop, Stream
from ethos_cp.sim.timer import time_streams
from ethos_cp.sim.timing import Bound
from ethos_cp.sim.u55.decoded import U55Command
from ethos_cp.sim.u55.family import U55

SRAM = Memory("Sram", 0, 1.0, 32, 32, 32)
FLASH = Memory("OffChipFlash", 1, 0.125, 128, 64, 64)
DRAM = Memory("Dram", 1, 0.25, 128, 500, 250)
EXTRA = rates.OUTPUT_EXTRA_CYCLES
POINT = Window()


def target(npu):
    """On U65, region 1 is SRAM as on U55, and region 2 is DRAM."""
    slow = DRAM if "u65" in npu else FLASH
    return Target(NPUS[f"ethos-{npu}"], "", "", 1e9, slow, SRAM, slow)


def fm(shape, region=1, bricked=True, size=1, pitch=None):
    stride_x = 16 * size if bricked else pitch or shape[2] * size
    return FeatureMap(region, Hwc(*shape), (0,) * 4, 1 << 16, 1 << 16, 1, 0, stride_x, 0, bricked, size, True, 0)


def kernel(operation, ifm, ofm, block, /, blockdep=0, **fields):
    work = {"operation": operation, "ifm": ifm, "ofm": ofm, "block": Hwc(*block), "blockdep": blockdep}
    layout = {"ib_end": 0, "ab_start": 0, "ifm2_ib_start": None, "wide_accumulators": False}
    result = {"rounding": Rounding.DOUBLE, "clamp": (-128, 127)}
    absent = dict.fromkeys(("scale", "clip_type", "lut_slot", "built_in"))
    return U55Command(position=0, unset=(), **work | layout | result | absent | fields)


def conv(shape, inputs, block, window=POINT, weight_bytes=16, weight_region=1, operation=Operation.CONV, **fields):
    """With SAME padding."""
    constants = {"weights": (Range(weight_region, 0, weight_bytes),), "scales": (Range(weight_region, 0, 0),)}
    return kernel(operation, fm((*shape[:2], inputs)), fm(shape), block, window=window, **constants | fields)


def add(shape, block, region=1, **fields):
    each = fm(shape, region)
    return kernel(Operation.ADD, each, each, block, **{"ifm2": each} | fields)


def dma(size_bytes, source=0, destination=1, rows=1, row_stride=None):
    total = size_bytes * rows
    ends = DmaEnd(source, 0, size_bytes, total), DmaEnd(destination, 0, row_stride or size_bytes, total)
    return DmaCommand(0, (), *ends, size_bytes, rows)


def at(command, position):
    is_kernel = isinstance(command, U55Command)
    return replace(command, position=position) if is_kernel else command._replace(position=position)


def stream(commands, npu, words_each=1):
    placed = [at(command, index * words_each) for index, command in enumerate((*commands, Stop(0)))]
    return Stream(target(npu).npu, tuple(placed), placed[-1].position + 1, 32)


def run(*commands, npu="u55-256", words_each=1):
    return time_streams(U55, [stream(commands, npu, words_each)], target(npu))


def only(command, npu="u55-256"):
    return run(command, npu=npu).commands[0]


SAME_3X3 = Window(3, 3, pad_top=1, pad_left=1)
HEAVY = conv((32, 32, 32), 64, (8, 8, 32), SAME_3X3)


@pytest.mark.parametrize("npu", ["u55-32", "u55-64", "u55-128", "u55-256", "u65-256", "u65-512"])
def test_a_large_convolution_keeps_every_mac_busy(npu):
    timing = run(HEAVY, npu=npu)
    assert timing.macs == 32 * 32 * 32 * 9 * 64
    assert timing.commands[0].bound is Bound.MAC
    assert 1 < timing.cycles / (timing.macs / target(npu).npu.macs) < 1.04


def test_the_output_unit_bounds_a_convolution_of_few_inputs():
    timing = only(conv((64, 64, 64), 8, (16, 16, 64), part_kernel_first=True))
    assert (timing.bound, timing.output_cycles) == (Bound.OUTPUT, 64**3 * (0.25 + EXTRA))
    assert timing.end < 1.05 * timing.output_cycles < timing.output_cycles + timing.mac_cycles


@pytest.mark.parametrize(
    ("fields", "rate"),
    [
        ({}, 0.5),
        ({"operand_scaling": OperandScaling(Scaled.A)}, 0.75),
        ({"operation": Operation.MUL}, 0.375),
        ({"operation": Operation.MUL, "ofm": fm((8, 8, 16), size=4)}, 0.5),
        ({"ifm": fm((8, 8, 16), size=4)}, 1.125),
        ({"ifm": fm((8, 8, 16), size=4), "operation": Operation.CLZ}, 0.625),
        ({"operation": Operation.MAX}, 0.25),
        ({"operation": Operation.MAX, "lut_slot": 0}, 1.0),
    ],
)
def test_output_rates(fields, rate):
    assert only(replace(add((8, 8, 16), (8, 8, 16)), **fields)).output_cycles == 1024 * (rate + EXTRA)


def test_blocks_under_eight_micro_blocks_wait_for_the_weight_decoder():
    small, enough, large = (only(replace(HEAVY, block=Hwc(2, width, 32))).mac_cycles for width in (4, 16, 32))
    assert small == 4 * enough == 4 * large


@pytest.mark.parametrize(
    ("inputs", "fields", "steps"),
    [
        (33, {}, 9 * 2),
        (9, {"part_kernel_first": True}, 3 * 2),
        (8, {"operation": Operation.DEPTHWISE}, 3),
        (32, {"ifm": fm((8, 8, 32), size=2)}, 9 * 2),
        (8, {"operation": Operation.MAX_POOL}, 9 / 4),
    ],
)
def test_traversals_pad_channels_and_taps(inputs, fields, steps):
    assert only(replace(conv((8, 8, 8), inputs, (8, 8, 8), SAME_3X3), **fields)).mac_cycles == steps * 4 * 16


def test_outputs_are_padded_to_the_micro_block_and_to_each_core():
    assert only(add((1, 1, 3), (2, 2, 8))).output_cycles == only(add((2, 2, 8), (2, 2, 8))).output_cycles
    narrow = conv((8, 8, 8), 32, (8, 8, 8))
    assert only(narrow, "u65-512").mac_cycles == only(narrow, "u65-256").mac_cycles


def test_one_row_stripes_waste_half_of_the_array():
    stripe = conv((1, 32, 32), 64, (2, 32, 32), Window(3, 3, pad_left=1), ifm=fm((3, 32, 64)), blockdep=3)
    assert run(*[stripe] * 32).cycles == approx(2 * run(HEAVY).cycles, rel=0.02)


def test_a_flat_convolution_of_one_row_wastes_nothing():
    assert 2 * only(conv((1, 64, 8), 32, (2, 64, 8))).mac_cycles == only(conv((2, 64, 8), 32, (2, 64, 8))).mac_cycles


def test_nothing_is_reused_between_blocks():
    command = conv((16, 16, 32), 16, (8, 8, 16), SAME_3X3, 1600, 0, scales=(Range(0, 0, 320),))
    traffic = only(command).traffic
    assert traffic.read_bytes == (4 * (1600 + 320), 2 * 18 * 18 * 16, 0)
    assert traffic.written_bytes == (0, 16 * 16 * 32, 0)


def test_sub_kernels_reread_the_input_and_upscaling_reads_a_quarter():
    tall = conv((8, 8, 16), 16, (8, 8, 16), Window(10, 1), weight_region=0, ifm=fm((17, 8, 16)))
    assert only(tall).traffic.read_bytes[1] == (15 + 9) * 8 * 16
    upscaled = conv((8, 8, 16), 16, (4, 8, 16), Window(upscale=Upscale.NEAREST), weight_region=0, ifm=fm((4, 4, 16)))
    assert only(upscaled).traffic.read_bytes[1] == 4 * 4 * 16


def test_a_broadcast_operand_is_read_once_a_block():
    assert only(add((16, 16, 16), (8, 8, 16), ifm2=fm((1, 1, 16), region=0))).traffic.read_bytes[0] == 4 * 16


def test_bricks_move_whole_and_short_bursts_take_a_request_slot():
    def read(**layout):
        source = fm((16, 16, 4), region=1, **layout)
        traffic = only(kernel(Operation.ABS, source, fm((16, 16, 4), region=2), (16, 16, 8))).traffic
        return traffic.read_bytes[1], traffic.busy_cycles[1]

    assert read() == (256 * 16, 256 * 2)
    assert read(bricked=False) == (256 * 4, 256 / 2)
    assert read(bricked=False, pitch=64) == (256 * 8, 256 * 32 / 8)


def test_reads_and_writes_share_a_port():
    timing = only(add((32, 32, 16), (8, 8, 16), region=2))
    assert timing.bound is Bound.AXI1
    assert timing.end == approx(3 * 32 * 32 * 16, rel=0.01)


def test_latency_limits_streamed_weights_but_not_a_dma():
    layer = conv((1, 1, 512), 512, (2, 2, 128), weight_bytes=256_000, weight_region=0)
    streamed = only(layer, "u65-256")
    assert (streamed.bound, streamed.end) == (Bound.WEIGHTS, approx(256_000 * 500 / 1024, rel=0.02))
    assert only(layer, "u65-512").end == approx(256_000 / 4, rel=0.02)
    assert only(dma(256_000), "u65-256").end == approx(256_000 / 4, rel=0.02)


def test_small_blocks_in_dram_pay_its_latency():
    small, large = (only(add((32, 32, 16), block, region=2), "u65-256") for block in ((2, 2, 16), (16, 16, 16)))
    assert (small.bound, large.bound) == (Bound.LATENCY, Bound.AXI1)
    assert small.end > 256 * 500 / 2 > 4 * large.end


def test_a_higher_blockdep_hides_more_of_the_drain():
    layer = conv((16, 16, 32), 32, (4, 16, 32), SAME_3X3)
    cycles = [run(layer, replace(layer, blockdep=blockdep)).cycles for blockdep in range(4)]
    assert cycles == sorted(cycles, reverse=True)
    assert cycles[0] - cycles[3] > 4 * 16 * 32 * 0.25 + 64
    assert cycles[3] - run(layer).cycles == approx(only(layer).mac_cycles)


def test_dependent_one_block_kernels_pay_a_write_and_a_read_latency():
    tiny = add((1, 1, 8), (2, 2, 8), region=2)
    each = (run(*[tiny] * 11, npu="u65-256").cycles - run(tiny, npu="u65-256").cycles) / 10
    assert 750 < each < 900
    assert only(tiny, "u65-256").bound is Bound.LATENCY


def test_at_most_two_kernels_are_in_flight():
    kernels = run(HEAVY, HEAVY, HEAVY, dma(16)).commands
    assert kernels[3].start == approx(kernels[0].end)


def test_a_dma_runs_beside_a_kernel_unless_a_wait_orders_them():
    alone = run(HEAVY).cycles
    assert run(dma(40_000), HEAVY).cycles == approx(alone, rel=0.01)
    assert run(dma(40_000), DmaWait(0, 0), HEAVY).cycles == approx(alone + 40_000, rel=0.01)
    assert run(HEAVY, KernelWait(0, 0), dma(40_000)).cycles == approx(alone + 40_000, rel=0.01)


@pytest.mark.parametrize(("npu", "queue"), [("u55-256", 1), ("u65-256", 2)])
def test_a_full_dma_queue_holds_up_the_kernels_behind_it(npu, queue):
    assert run(*[dma(40_000)] * queue, HEAVY, npu=npu).commands[-1].start < 1000
    blocked = run(*[dma(40_000)] * (queue + 1), HEAVY, npu=npu).commands
    assert blocked[-1].start == approx(blocked[0].end)


def test_a_second_dma_in_flight_hides_its_latency():
    one, two = (run(*[dma(8000, destination=LUT_REGION)] * count, npu="u65-256").cycles for count in (1, 2))
    assert two - one == approx(8000 / 4, abs=5)


def test_a_strided_dma_pays_for_each_row():
    dense, strided = (only(dma(4, 1, 2, rows=1000, row_stride=stride), "u65-256") for stride in (4, 64))
    assert (dense.traffic.busy_cycles[2], strided.traffic.busy_cycles[2]) == (1000, 1000 * 250 / 16)


def test_a_dma_and_a_kernel_share_a_port_equally():
    layer = conv((1, 1, 128), 128, (2, 2, 128), weight_bytes=20_000, weight_region=0)
    transfer, shared = run(dma(60_000), layer).commands
    assert (shared.end, transfer.end) == (approx(40_000, rel=0.02), approx(80_000, rel=0.02))


def test_commands_are_fetched_from_the_constants_memory():
    tiny = add((1, 1, 8), (2, 2, 8), blockdep=3)
    wordy = run(*[tiny] * 100, words_each=100)
    assert wordy.cycles == approx(100 * 100 * 4, rel=0.02)
    assert wordy.traffic.read_bytes[0] == 4 * (100 * 100 + 1)
    assert run(*[dma(1000)] * 100, words_each=100).cycles > 100 * (1000 + 400)
    assert run(*[HEAVY] * 10, words_each=100).cycles == approx(run(*[HEAVY] * 10).cycles, rel=0.001)


def test_calls_follow_one_another():
    timing = time_streams(U55, [stream([HEAVY], "u55-256")] * 2, target("u55-256"))
    assert timing.cycles == sum(timing.call_cycles) == 2 * run(HEAVY).cycles
    assert timing.commands[1].call == 1
    assert timing.commands[1].start > timing.commands[0].end


def test_a_model_without_npu_calls_takes_no_cycles():
    assert time_streams(U55, [], target("u55-256")).cycles == 0


def test_a_stream_for_another_npu_is_refused():
    with pytest.raises(InputError, match="ethos-u55-128, not ethos-u55-256"):
        time_streams(U55, [stream([], "u55-128")], target("u55-256"))


def job_by_job(shape, inputs, block):
    """A 3x3 convolution on U55-128 as a loop, with two input buffers, two of accumulators and a port to itself."""
    fetched, mac_ends, output_ends, read_bytes = 0, [0, 0], [0, 0], 0
    for corner in product(*(range(0, extent, side) for extent, side in zip(shape, block, strict=True))):
        height, width, depth = (min(side, end - at) for side, end, at in zip(block, shape, corner, strict=True))
        rows = min(corner[0] + height + 1, shape[0]) - max(corner[0] - 1, 0)
        columns = min(corner[1] + width + 1, shape[1]) - max(corner[1] - 1, 0)
        micro_blocks = height * -(-width // 2)
        for _ in range(inputs // 32):
            read_bytes += rows * columns * 32
            fetched = max(fetched, mac_ends[-2] + SRAM.read_latency) + rows * columns * 32 / 8
            mac_ends.append(max(fetched, mac_ends[-1], output_ends[-2]) + 9 * max(32, 4 * micro_blocks) * depth / 8)
        output_ends.append(max(mac_ends[-1], output_ends[-1]) + 2 * micro_blocks * depth * (0.5 + EXTRA))
    return output_ends[-1] + SRAM.write_latency, read_bytes


@settings(max_examples=100)
@given(
    shape=st.tuples(st.integers(1, 24), st.integers(1, 24), st.sampled_from([8, 24, 64])),
    inputs=st.sampled_from([32, 96]),
    block=st.tuples(st.integers(1, 12), st.sampled_from([2, 4, 10, 16]), st.sampled_from([16, 32])),
)
def test_the_closed_form_agrees_with_a_loop_over_jobs(shape, inputs, block):
    cycles, read_bytes = job_by_job(shape, inputs, block)
    timing = only(conv(shape, inputs, block, SAME_3X3, weight_region=0), "u55-128")
    assert timing.traffic.read_bytes[1] == read_bytes
    assert timing.end - timing.start == approx(cycles, rel=0.05, abs=100)
