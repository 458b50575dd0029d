"""Each of U85's rules has a planted fault, beside a stream that differs only in not having it."""

import pytest

from devkit.simulation import find_hazards
from devkit.targets import target_for
from ethos_cp.hw.registers import LUT_REGION
from ethos_cp.hw.u85.registers import ELEMENTWISE_MODES, POOL_MODES, UNCLAMPED
from ethos_cp.sim.findings import Kind
from ethos_cp.sim.registry import simulator_for
from ethos_cp.sim.u85.hazards import RULES
from tests.sim import streams
from tests.sim.streams import SHAPE, A, B, C, D, dma

NPU = "ethos-u85-256"
GLOBAL, BRICKS, CHAINED, UNSTORED = 0x100, 0x40, 2 << 14, 3 << 14  # bits of a precision
PAIRS, SQUARES = 1 << 8, 3 << 8  # micro-blocks of 1x2x16 and 2x2x8
NO_OUTPUT, WIDE = 0x40, 1


def image(*steps):
    return streams.image(*steps, npu=NPU)


def feature_map(name, address, shape=SHAPE, size=1, flags=0):
    registers = streams.feature_map(name, address, shape, bool(flags & BRICKS), size)
    return registers | {
        f"{name}_PRECISION": 1 | size.bit_length() - 1 << (1 if name == "OFM" else 2) | flags | GLOBAL * (name == "OFM")
    }


def kernel(start, source=A, result=B, **changes):
    registers = streams.kernel(source, result) | feature_map("IFM", source) | feature_map("OFM", result)
    for name in ("IFM_IB_END", "AB_START", "POOL"):
        del registers[name]
    return registers | {"ACC_FORMAT": SQUARES} | changes | start


def pool(mode="MAX_POOL", source=A, result=B, **changes):
    return kernel({"POOL": POOL_MODES[mode]}, source, result, **{"ACC_FORMAT": PAIRS} | changes)


def convolution(start="CONV", **changes):
    constants = {"WEIGHT_REGION": 0, "WEIGHT_BASE": 0, "WEIGHT_LENGTH": 64, "WEIGHT_FORMAT": 0, "OFM_PRECISION": 1}
    constants |= {"SCALE_REGION": 0, "SCALE_BASE": 64, "SCALE_LENGTH": 160}
    return kernel({start: 0}, **constants | changes)


def matmul(**changes):
    row = (1, 8, 16)
    maps = feature_map("IFM", A, row) | feature_map("IFM2", A, (1, 16, 16)) | feature_map("OFM", B, row)
    return kernel({"CONV": 1}, **maps | {"WEIGHT_FORMAT": 0, "ACC_FORMAT": 2 << 8, "OFM_BLK_HEIGHT_M1": 0} | changes)


def elementwise(mode="ADD", source=A, result=B, size=1, **changes):
    shape = (8 // size, 8, 16)
    registers = feature_map("IFM", source, shape, size) | feature_map("IFM2", A, shape, size)
    registers |= feature_map("OFM", result, shape, size) | {"IFM_BROADCAST": 0, "IFM2_BROADCAST": 0}
    registers |= {"IFM_SCALE": 1, "IFM2_SCALE": 1, "ACC_FORMAT": PAIRS}
    return kernel({"ELEMENTWISE": ELEMENTWISE_MODES[mode]}, **registers | changes)


def resize(**changes):
    """By 1, with a unit of 2."""
    registers = {"KERNEL_HEIGHT_M1": 7, "KERNEL_WIDTH_M1": 7, "IFM2_ZERO_POINT": 0, "ACC_FORMAT": PAIRS}
    registers |= {"OFM_BLK_HEIGHT_M1": 0, "OFM_BLK_WIDTH_M1": 0}
    for axis in "XY":
        registers |= {f"RESIZE_{axis}_UNIT_M1": 1, f"RESIZE_{axis}_STEP": 1 << 32, f"RESIZE_{axis}_OFFSET": 0}
    return kernel({"RESIZE": 2}, **registers | changes)


def link(reads=None, writes=None, **changes):
    """A member of a chain, with the numbers of its buffers."""
    if reads is not None:
        changes = {"IFM_PRECISION": 1 | CHAINED, "IFM_REGION": reads} | changes
    if writes is not None:
        changes = {"OFM_PRECISION": 1 | GLOBAL | CHAINED, "OFM_REGION": writes} | changes
    return elementwise(**changes)


def table(slot=0):
    return dma(0, 256 * slot, 256, (0, LUT_REGION))


def stored_as(transposition=0, reversed_axis=0, flags=0):
    return {"OFM_PRECISION": 1 | GLOBAL | transposition << 11 | reversed_axis << 9 | flags}


SCALAR = {"IFM2_PRECISION": 1 | UNSTORED, "IFM2_BROADCAST": 8, "OP_SCALAR": 1}
ONE_CHANNEL = feature_map("OFM", B, (8, 8, 1))
SOUND = [pool(), pool("AVERAGE"), convolution(), matmul(), elementwise(), elementwise("DIV", size=4), resize()]

BROKEN_SETTINGS = [
    pool(KERNEL_STRIDE=0x41),
    pool(IFM_PAD_TOP=128),
    pool(IFM_PAD_TOP=8),
    convolution(KERNEL_HEIGHT_M1=64),
    convolution(WEIGHT_LENGTH=0),
    convolution(SCALE_LENGTH=144),
    pool("REDUCE_SUM"),
    pool(KERNEL_STRIDE=8),
    pool(BLOCKDEP=8),
    pool("AVERAGE", KERNEL_HEIGHT_M1=8, IFM_PAD_TOP=8),
    convolution(IFM_PRECISION=9),
    elementwise("DIV"),
    elementwise(IFM2_PRECISION=5),
    elementwise(IFM_PRECISION=1 | UNSTORED, IFM_BROADCAST=8, **SCALAR),
    pool("REDUCE_SUM", ACC_FORMAT=WIDE | PAIRS, **ONE_CHANNEL),
    pool("ARG_MAX", KERNEL_HEIGHT_M1=1),
    matmul(KERNEL_WIDTH_M1=1),
    matmul(WEIGHT_FORMAT=1),
    None,  # only the larger parts have a second stream
    resize(RESIZE_X_UNIT_M1=2048),
    resize(RESIZE_X_OFFSET=2),
    resize(OFM_BLK_WIDTH_M1=1),
    pool(OFM_SCALE=1 << 31),
    pool(**stored_as(1, 1)),
    elementwise(**stored_as(1)),
    resize(**stored_as(1)),
    pool(**stored_as(0, 3, BRICKS)),
    pool(OFM_PRECISION=7 | GLOBAL),
    pool(ACC_FORMAT=PAIRS | NO_OUTPUT),
    pool(**stored_as(2, 0, BRICKS), OFM_BLK_WIDTH_M1=3),
    pool(IFM_PRECISION=4),
    pool(IFM_UPSCALE=1),
    pool(ACTIVATION_MIN=5, ACTIVATION_MAX=4),
    pool(ACTIVATION=4 | UNCLAMPED),
    pool(ACTIVATION=5),
    elementwise(size=4, IFM2_ZERO_POINT=1),
    pool(OFM_STRIDE_Y=(1 << 40) - 128, OFM_BASE0=B + 7 * 128),
    convolution(OFM_PRECISION=1 | GLOBAL),
    elementwise(OFM_PRECISION=1, SCALE_REGION=0, SCALE_BASE=0, SCALE_LENGTH=160),
    elementwise("MAX", OFM_SCALE=3),
    elementwise("MUL", IFM_SCALE=3),
]


@pytest.mark.parametrize("step", SOUND)
def test_the_unchanged_commands_are_sound(step):
    assert [hazard for hazard in find_hazards(image(pool(), step)) if hazard.kind is not Kind.BLOCKDEP] == []


@pytest.mark.parametrize(("rule", "step"), list(zip(RULES, BROKEN_SETTINGS, strict=True)), ids=range(len(RULES)))
def test_each_rule_on_settings_is_enforced(rule, step):
    second_stream = convolution(WEIGHT_FORMAT=1, WEIGHT1_BASE=64, WEIGHT1_LENGTH=64)
    made = image(step) if step else streams.image(second_stream, npu="ethos-u85-512")
    assert any(hazard.kind is rule.kind and rule.text in hazard.detail for hazard in find_hazards(made))


CHAIN = [link(writes=0), link(reads=0)]
LONGEST = [link(writes=0), link(0, 1, **SCALAR), link(1, 2, **SCALAR)]
WAIT, LOOK_UP = {"DMA_WAIT": 0}, {"ACTIVATION": 4}
FOUR_DMAS = [dma(0, C + 256 * number, 256) for number in range(4)]
ROWS = {"DMA0_SRC_REGION": 1 << 9, "DMA0_SIZE0": 2, "DMA0_SRC_STRIDE0": 512, "DMA0_DST_STRIDE0": 256}

# The words of the hazard, a stream with the fault, and one without.
FAULTS = {
    "micro-block": ("cannot use the micro-block", [elementwise(ACC_FORMAT=0)], [elementwise()]),
    "block of a resize": ("at most 1x", [resize(OFM_BLK_HEIGHT_M1=1, RESIZE_Y_STEP=17 << 32)], [resize()]),
    "odd block": ("multiple of 2", [pool(OFM_BLK_WIDTH_M1=2)], [pool(OFM_BLK_WIDTH_M1=3)]),
    "shallow block": ("multiple of 16", [convolution(OFM_BLK_DEPTH_M1=7)], [convolution()]),
    "accumulators": ("accumulator buffer", [pool(OFM_BLK_HEIGHT_M1=63)], [pool(OFM_BLK_HEIGHT_M1=7)]),
    "input buffer": ("input buffer", [pool(OFM_BLK_HEIGHT_M1=31, KERNEL_STRIDE=0x240)], [pool()]),
    "unfilled link": ("nothing has filled", [link(reads=0)], CHAIN),
    "five members": ("at most 4 members", [*LONGEST, link(2, 3, **SCALAR), link(3)], [*LONGEST, link(2)]),
    "four inputs": (
        "inputs in memory", [link(writes=0), link(0, 1), link(1)], [link(writes=0), link(0, 1, **SCALAR), link(1)]),
    "resize in a chain": (
        "cannot start a chain", [resize(OFM_PRECISION=1 | GLOBAL | CHAINED, OFM_REGION=0), link(0)], CHAIN),
    "transposed chain": ("chain cannot transpose", [link(writes=0), link(0, **stored_as(2))], CHAIN),
    "pool in a chain": ("cannot follow", [link(writes=0), pool(IFM_PRECISION=1 | CHAINED, IFM_REGION=0)], CHAIN),
    "two blocks": ("one shape, block", [link(writes=0), link(0, OFM_BLK_HEIGHT_M1=3)], CHAIN),
    "wrong buffer": ("in turn", [link(writes=1), link(1)], CHAIN),
    "wrong width": (
        "width that it was written with", [link(writes=0, OFM_PRECISION=3 | GLOBAL | CHAINED), link(0)], CHAIN),
    "register from before a chain": (
        "IFM2_BASE0", [link(writes=0), {k: v for k, v in link(0).items() if k != "IFM2_BASE0"}], CHAIN),
    "strides without indices": ("no indices", [pool(), dma(0, C, 256, **ROWS)], [pool(), dma(0, C, 256)]),
    "table not waited for": ("DMA", [table(), pool(**LOOK_UP)], [table(), WAIT, pool(**LOOK_UP)]),
    "fourth DMA": ("DMA", [*FOUR_DMAS, {"DMA_WAIT": 1}, pool(source=C)], [*FOUR_DMAS, WAIT, pool(source=C)]),
    "two DMAs": ("DMA", [pool(), dma(0, C), dma(0, C)], [pool(), dma(0, C), WAIT, dma(0, C)]),
    "link's input not waited for": (
        "DMA", [dma(0, D), link(writes=0), link(0, IFM2_BASE0=D)],
        [dma(0, D), link(writes=0), WAIT, link(0, IFM2_BASE0=D)]),
    "BLOCKDEP": (
        "BLOCKDEP", [pool(result=C), pool(source=C, BLOCKDEP=4)], [pool(result=C), pool(source=C, BLOCKDEP=3)]),
}  # fmt: skip


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_caught(name):
    words, faulty, sound = FAULTS[name]
    assert find_hazards(image(*sound), strict=True) == ()
    assert any(words in str(hazard) for hazard in find_hazards(image(*faulty), strict=True))


def test_a_kernel_that_reads_only_padding_can_be_timed():
    sound, empty = image(pool()), image(pool(IFM_PAD_LEFT=SHAPE[1]))
    cycles = [simulator_for(each).time(each, target_for(NPU)).cycles for each in (empty, sound)]
    assert 0 < cycles[0] <= cycles[1]
