"""Each rule has a planted fault, beside a stream that differs only in not having it."""

from dataclasses import replace

import pytest

from devkit.simulation import find_hazards
from ethos_cp.errors import InputError
from ethos_cp.hw.registers import LUT_REGION
from ethos_cp.ir.graph import Op
from ethos_cp.ir.image import Image
from ethos_cp.sim.findings import Kind
from ethos_cp.sim.u55.hazards import RULES
from tests.sim.streams import (
    SCRATCH,
    SIZE,
    A,
    B,
    C,
    D,
    call,
    convolution,
    dma,
    elementwise,
    feature_map,
    image,
    kernel,
    table,
    tensor,
)

U55, SMALL, U65, DUAL = "ethos-u55-128", "ethos-u55-64", "ethos-u65-256", "ethos-u65-512"
DMA_WAIT, KERNEL_WAIT = {"DMA_WAIT": 0}, {"KERNEL_WAIT": 0}
LOOK_UP = {"ACTIVATION": 16}
WINDOW = {"KERNEL_HEIGHT_M1": 2, "IFM_PAD_TOP": 1, "IFM_PAD_BOTTOM": 1}
UPWARDS = {"OFM_STRIDE_Y": (1 << 32) - 128}
HALF_PIXELS = {"OFM_DEPTH_M1": 7}  # with the strides of 16 channels
SUM = ("POOL", 2)
WRAPPED = {"IFM_BASE0": A + SIZE // 2, "IFM_HEIGHT0_M1": 3, "IFM_BASE2": A}
REPEATED = {"IFM_STRIDE_X": 1, "IFM_STRIDE_Y": 1}
REPEATED |= dict.fromkeys(("KERNEL_HEIGHT_M1", "KERNEL_WIDTH_M1", "IFM_HEIGHT0_M1", "IFM_WIDTH0_M1"), 15)


def kinds(made, **options):
    return {hazard.kind for hazard in find_hazards(made, **options)}


def wide(mode, **changes):
    return elementwise(mode, size=4, shape=(8, 8, 4), **changes)


def bricks(name, address, depth):
    return feature_map(name, address, (8, 8, depth), bricked=True)


def strided(skip):
    return dma(0, C, 16, (0, 1 | 1 << 9), DMA0_SIZE0=4, DMA0_SKIP0=skip % (1 << 40))


# Name: kind, NPU, the faulty stream, the sound one.
FAULTS = {
    "kernel reads an unfinished DMA": (
        Kind.MISSING_WAIT, U55, [dma(0, C), kernel(C)], [dma(0, C), DMA_WAIT, kernel(C)]),
    "weights are still arriving": (
        Kind.MISSING_WAIT, U55,
        [dma(0, C), convolution(WEIGHT_REGION=1, WEIGHT_BASE=C)],
        [dma(0, C), DMA_WAIT, convolution(WEIGHT_REGION=1, WEIGHT_BASE=C)]),
    "a later DMA is no wait for an earlier one": (
        Kind.MISSING_WAIT, U55, [dma(0, C), dma(0, D), kernel(C)], [dma(0, C), DMA_WAIT, dma(0, D), kernel(C)]),
    "another slot loaded beside a table kernel on 16 banks": (
        Kind.MISSING_WAIT, SMALL,
        [table(npu=SMALL), DMA_WAIT, kernel(**LOOK_UP), table(1, npu=SMALL)],
        [table(npu=SMALL), DMA_WAIT, kernel(**LOOK_UP), KERNEL_WAIT, table(1, npu=SMALL)]),
    "U65 has two DMAs in flight": (
        Kind.MISSING_WAIT, U65, [dma(0, C), dma(0, D), kernel(C)], [dma(0, C), dma(0, D), {"DMA_WAIT": 1}, kernel(C)]),
    "DMA overwrites a running kernel's input": (
        Kind.MISSING_WAIT, U55,
        [kernel(A, C), kernel(C, B), dma(0, A)], [kernel(A, C), kernel(C, B), {"KERNEL_WAIT": 1}, dma(0, A)]),
    "DMA reads a running kernel's output": (
        Kind.MISSING_WAIT, U55,
        [kernel(A, C), dma(C, B, regions=(1, 1))], [kernel(A, C), KERNEL_WAIT, dma(C, B, regions=(1, 1))]),
    "kernel and DMA write the same bytes": (
        Kind.MISSING_WAIT, U55, [dma(0, B), kernel()], [dma(0, B), DMA_WAIT, kernel()]),
    "DMA reads an unfinished DMA": (
        Kind.MISSING_WAIT, U65,
        [dma(0, C), dma(C, B, regions=(1, 1))], [dma(0, C), DMA_WAIT, dma(C, B, regions=(1, 1))]),
    "table replaced while in use": (
        Kind.MISSING_WAIT, U55,
        [table(), DMA_WAIT, kernel(**LOOK_UP), table()], [table(), DMA_WAIT, kernel(**LOOK_UP), table(1)]),
    "table loaded under a kernel on 16 banks": (
        Kind.MISSING_WAIT, SMALL, [kernel(), table(npu=SMALL)], [kernel(), KERNEL_WAIT, table(npu=SMALL)]),
    "BLOCKDEP with a window": (  # the first block reads row 2 of 8, from the third last block
        Kind.BLOCKDEP, U55,
        [kernel(A, C), kernel(C, B, BLOCKDEP=3, **WINDOW)], [kernel(A, C), kernel(C, B, BLOCKDEP=2, **WINDOW)]),
    "BLOCKDEP after a single block": (
        Kind.BLOCKDEP, U55,
        [kernel(A, C, OFM_BLK_HEIGHT_M1=7), kernel(C, B, BLOCKDEP=1)],
        [kernel(A, C, OFM_BLK_HEIGHT_M1=7), KERNEL_WAIT, kernel(C, B, BLOCKDEP=1)]),
    "BLOCKDEP on a broadcast operand": (
        Kind.BLOCKDEP, U55,
        [kernel(A, C), elementwise(1, second=D - 128, IFM2_BROADCAST=1, BLOCKDEP=1)],
        [kernel(A, C), elementwise(1, second=C, IFM2_BROADCAST=1, BLOCKDEP=3)]),
    "BLOCKDEP lets a kernel destroy a table in use": (
        Kind.BLOCKDEP, SMALL,
        [table(npu=SMALL), DMA_WAIT, kernel(A, C, **LOOK_UP), kernel(BLOCKDEP=1)],
        [table(npu=SMALL), DMA_WAIT, kernel(A, C, **LOOK_UP), kernel()]),
    "block off the micro-block": (Kind.BLOCK, U55, [kernel(OFM_BLK_WIDTH_M1=6)], [kernel(OFM_BLK_WIDTH_M1=5)]),
    "block too high": (
        Kind.BLOCK, U55,
        [kernel(OFM_BLK_HEIGHT_M1=32, OFM_BLK_WIDTH_M1=1, IFM_IB_END=6, AB_START=6)],
        [kernel(OFM_BLK_HEIGHT_M1=31, OFM_BLK_WIDTH_M1=1, IFM_IB_END=6, AB_START=6)]),
    "block splits a brick": (Kind.BLOCK, U55, [kernel(OFM_BLK_DEPTH_M1=7)], [kernel(OFM_BLK_DEPTH_M1=23)]),
    "input buffer too small": (Kind.SHRAM, U55, [kernel(IFM_IB_END=5)], [kernel(IFM_IB_END=6)]),
    "buffers overlap": (Kind.SHRAM, U55, [kernel(IFM_IB_END=11)], [kernel()]),
    "accumulators reach the tables": (Kind.SHRAM, U55, [kernel(AB_START=15)], [kernel(AB_START=14)]),
    "wide accumulators need more": (
        Kind.SHRAM, U55, [kernel(AB_START=14, ACC_FORMAT=1)], [kernel(AB_START=10, ACC_FORMAT=1)]),
    "table banks taken with a table": (
        Kind.SHRAM, SMALL,
        [table(npu=SMALL), DMA_WAIT, kernel(AB_START=12, **LOOK_UP)], [kernel(AB_START=12)]),
    "second input too small": (Kind.SHRAM, U55, [elementwise(1, IFM2_IB_START=19)], [elementwise(1, IFM2_IB_START=18)]),
    "bricks off 16 bytes": (
        Kind.ALIGNMENT, U55, [kernel(), kernel(**bricks("OFM", C + 8, 16))], [kernel(), kernel(A, C + 8)]),
    "elements off their size": (
        Kind.ALIGNMENT, U55, [wide(1), wide(1, result=C + 2)], [wide(1), wide(1, result=C + 4)]),
    "weights off 16 bytes": (Kind.ALIGNMENT, U55, [convolution(WEIGHT_BASE=8)], [convolution(WEIGHT_BASE=16)]),
    "U55 DMA off 16 bytes": (Kind.ALIGNMENT, U55, [kernel(), dma(0, C, 24)], [kernel(), dma(0, C, 32)]),
    "U65 table off 16 bytes": (Kind.ALIGNMENT, U65, [kernel(), table(0, 24, U65)], [kernel(), dma(3, C + 1, 24)]),
    "table off its size": (
        Kind.ALIGNMENT, U55,
        [table(0, 2048), DMA_WAIT, kernel(), kernel(**feature_map("OFM", C, size=4), ACTIVATION=0x3011)],
        [table(0, 2048), DMA_WAIT, kernel(), kernel(**feature_map("OFM", C, size=4), ACTIVATION=0x3014)]),
    "table in another slot": (
        Kind.ABSENT_LUT, U55, [table(1), DMA_WAIT, kernel(**LOOK_UP)], [table(), DMA_WAIT, kernel(**LOOK_UP)]),
    "table destroyed on 16 banks": (
        Kind.ABSENT_LUT, SMALL,
        [table(npu=SMALL), DMA_WAIT, kernel(), kernel(**LOOK_UP)],
        [table(npu=SMALL), DMA_WAIT, kernel(**LOOK_UP), kernel(**LOOK_UP)]),
    "input never written": (Kind.UNDEFINED_READ, U55, [kernel(A + 1)], [kernel()]),
    "output never written": (Kind.UNDEFINED_READ, U55, [kernel(A, B + 1)], [kernel()]),
    "undefined bytes copied, then read": (
        Kind.UNDEFINED_READ, U55,
        [dma(C, D, regions=(1, 1)), DMA_WAIT, kernel(D)], [dma(C, D, regions=(1, 1)), DMA_WAIT, kernel()]),
    "partial brick spoils its other channels": (
        Kind.UNDEFINED_READ, U55,
        [kernel(A, C), kernel(**bricks("OFM", C, 8)), kernel(C)],
        [kernel(**bricks("OFM", C, 8)), kernel(A, C), kernel(C)]),
    "read past the constants": (
        Kind.OUT_OF_RANGE, U55, [kernel(3 * SIZE + 1, IFM_REGION=0)], [kernel(3 * SIZE, IFM_REGION=0)]),
    "write past the scratch": (
        Kind.OUT_OF_RANGE, U55, [kernel(), kernel(A, SCRATCH - SIZE + 1)], [kernel(), kernel(A, SCRATCH - SIZE)]),
    "negative stride below the scratch": (
        Kind.OUT_OF_RANGE, U55,
        [kernel(), kernel(B, 895, **UPWARDS)], [kernel(), kernel(B, 896, **UPWARDS)]),
    "no such region": (Kind.OUT_OF_RANGE, U55, [kernel(), kernel(IFM_REGION=5)], [kernel(IFM_REGION=3)]),
    "DMA into the working banks": (Kind.OUT_OF_RANGE, U55, [kernel(), table(-1)], [kernel(), table(7)]),
    "write to constants": (Kind.CONSTANT_WRITE, U55, [kernel(), kernel(OFM_REGION=0)], [kernel()]),
    "output shifted over its input": (
        Kind.OVERLAP, U55, [kernel(), kernel(A, C), kernel(C, C + 16)], [kernel(), kernel(A, C), kernel(C, C)]),
    "window in place": (
        Kind.OVERLAP, U55, [kernel(), kernel(B, B, **WINDOW)], [kernel(), kernel(B, **bricks("OFM", B, 16))]),
    "convolution in place": (Kind.OVERLAP, U55, [kernel(), convolution(B, B)], [convolution()]),
    "interleaved bytes meet": (
        Kind.OVERLAP, U55,
        [kernel(), kernel(A, A + 7, **HALF_PIXELS)],
        [kernel(), kernel(A, A + 8, **HALF_PIXELS)]),
    "DMA shifted over its source": (
        Kind.OVERLAP, U55, [kernel(), dma(C, C + 16, regions=(1, 1))], [kernel(), dma(C, C, regions=(1, 1))]),
    "output overlaps itself": (Kind.LIMIT, U55, [kernel(), kernel(A, C, OFM_STRIDE_Y=127)], [kernel()]),
    "DMA overlaps itself": (Kind.LIMIT, U65, [kernel(), strided(-8)], [kernel(), strided(8)]),
    "input repeated without end": (
        Kind.LIMIT, U55, [kernel(), kernel(A, C, shape=(1, 1, 16), **REPEATED)], [kernel()]),
    "empty DMA": (Kind.LIMIT, U55, [kernel(), dma(0, C, 0)], [kernel(), dma(0, C, 16)]),
    "DMA from SHRAM": (
        Kind.UNKNOWN_BEHAVIOUR, U55, [kernel(), dma(22 * 1024, C, regions=(LUT_REGION, 1))], [kernel()]),
    "input stride of zero": (Kind.UNKNOWN_BEHAVIOUR, U55, [kernel(IFM_STRIDE_Y=0)], [kernel()]),
    "input elements overlap": (Kind.UNKNOWN_BEHAVIOUR, U55, [kernel(IFM_STRIDE_Y=112)], [kernel(IFM_STRIDE_Y=128)]),
    "NHWC leaves tile 0": (
        Kind.UNKNOWN_BEHAVIOUR, U55, [kernel(**WRAPPED)], [kernel(**bricks("IFM", A, 16) | WRAPPED)]),
    "register never set": (
        Kind.UNSET_REGISTER, U55, [{k: v for k, v in kernel().items() if k != "BLOCKDEP"}], [kernel()]),
}  # fmt: skip


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_caught(name):
    kind, npu, faulty, sound = FAULTS[name]
    assert find_hazards(image(*sound, npu=npu)) == ()
    assert find_hazards(image(*faulty, npu=npu))[0].kind is kind


BROKEN_SETTINGS = [
    kernel(KERNEL_STRIDE=0x41),
    kernel(IFM_PAD_TOP=128),
    kernel(IFM_PAD_TOP=8),
    convolution(KERNEL_HEIGHT_M1=64),
    convolution(WEIGHT_LENGTH=0),
    convolution(SCALE_LENGTH=144),
    kernel(start=SUM),
    kernel(KERNEL_STRIDE=8),
    kernel(BLOCKDEP=4),
    kernel(IFM_UPSCALE=1, KERNEL_STRIDE=1),
    kernel(KERNEL_HEIGHT_M1=256),
    kernel(KERNEL_HEIGHT_M1=8, IFM_PAD_TOP=8),
    kernel(IFM_PRECISION=9),
    elementwise(8),
    elementwise(1, IFM2_PRECISION=5),
    kernel(start=SUM, IFM_PRECISION=0x49),
    kernel(OFM_PRECISION=0x105, **LOOK_UP),
    kernel(ACTIVATION_MIN=5, ACTIVATION_MAX=4),
    kernel(ACTIVATION=3),
    wide(1, IFM2_BROADCAST=0x80, IFM2_SCALAR=1),
    wide(1, IFM2_ZERO_POINT=1),
    convolution(OFM_PRECISION=0x101),
    elementwise(0, OFM_PRECISION=1),
    kernel(OFM_PRECISION=1),
]


@pytest.mark.parametrize(("rule", "step"), list(zip(RULES, BROKEN_SETTINGS, strict=True)))
def test_each_rule_on_settings_is_enforced(rule, step):
    assert any(hazard.kind is rule.kind and rule.text in hazard.detail for hazard in find_hazards(image(step)))


@pytest.mark.parametrize(
    ("npu", "step", "kind"),
    [
        (U55, elementwise(1, IFM2_BROADCAST=7, IFM2_IB_START=22), Kind.SHRAM),
        (DUAL, kernel(start=SUM, **bricks("IFM", A, 16), **feature_map("OFM", C, (8, 8, 1))), Kind.LIMIT),
    ],
)
def test_only_strict_checking_refuses_the_liberties_of_velas_default_core(npu, step, kind):
    made = image(kernel(), step, npu=npu)
    assert (kinds(made), kinds(made, strict=True)) == (set(), {kind})


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"COP2" + data[4:],
        lambda data: data + b"\0",
        lambda data: data + bytes(4),
        lambda data: data[:-4],
        lambda data: data[:8] + bytes(4) + data[12:],
        lambda data: data[:15] + b"\x20" + data[16:],
        lambda data: data[:16] + data[20:],
    ],
    ids=["tag", "length", "trailing action", "truncated", "NPU", "architecture", "stream alignment"],
)
def test_the_drivers_checks(damage):
    sound = image(kernel())
    assert kinds(replace(sound, steps=(replace(sound.steps[0], payload=damage(sound.steps[0].payload)),))) == {
        Kind.DRIVER
    }


def test_the_driver_wants_aligned_bases():
    sound = image(kernel(A, B + 8))
    assert kinds(replace(sound, offsets={sound.inputs[0]: A, sound.outputs[0]: B + 8})) == {Kind.DRIVER}


def two_calls(first, second, cpu_at=C, kind="NEG", last_at=D, also_needed=False, **options):
    """x at A -> NPU -> y at B -> CPU -> z -> NPU -> w."""
    x, y, z, w = map(tensor, "xyzw")
    steps = call(first, [x], [y], **options), Op(kind, (y,), (z,)), call(second, [z], [w], **options)
    return Image(steps, (x,), (w, x) if also_needed else (w,), {x: A, y: B, z: cpu_at, w: last_at})


def test_a_cpu_operator_may_not_write_over_a_live_tensor():
    assert kinds(two_calls([kernel()], [kernel(A, D)], cpu_at=A)) == set()
    assert kinds(two_calls([kernel()], [kernel(A, D)], cpu_at=A, also_needed=True)) == {Kind.COLLISION}
    assert kinds(two_calls([kernel()], [kernel(B, D)], cpu_at=B)) == {Kind.COLLISION}
    assert kinds(two_calls([kernel()], [kernel(B, D)], cpu_at=B, kind="RESHAPE")) == set()


def test_the_npu_may_not_write_over_a_live_tensor():
    second = [kernel(C, A), kernel(A, D)]
    assert kinds(two_calls([kernel()], second)) == set()
    assert kinds(two_calls([kernel()], second, also_needed=True)) == {Kind.COLLISION}


def test_tables_and_the_cache_do_not_survive_between_calls():
    assert kinds(two_calls([table(), kernel()], [kernel(C, D, **LOOK_UP)])) == {Kind.ABSENT_LUT}
    first, second = [kernel(), kernel(A, 0, OFM_REGION=2)], [kernel(0, D, IFM_REGION=2)]
    assert kinds(two_calls(first + second, [kernel(C, D)], cache_bytes=SIZE)) == set()
    assert kinds(two_calls(first, second, cache_bytes=SIZE)) == {Kind.UNDEFINED_READ}


def test_undeclared_scratch_survives_only_where_the_runtime_leaves_it_alone():
    made = two_calls([kernel(), kernel(A, 4 * SIZE)], [kernel(4 * SIZE, D)])
    assert (kinds(made), kinds(made, strict=True)) == (set(), {Kind.UNDEFINED_READ})


def test_inputs_and_variables_may_not_share_bytes():
    x, state, y = tensor("x"), tensor("state", is_variable=True), tensor("y")
    made = Image((Op("ADD", (x, state), (y,)),), (x,), (y,), {x: A, state: B, y: C})
    assert kinds(made) == set()
    assert kinds(replace(made, offsets={x: A, state: B - 1, y: C})) == {Kind.COLLISION}


def test_a_call_that_does_no_work_is_refused_in_our_own_files():
    sound = image(kernel())
    made = replace(sound, steps=(*sound.steps, call([], [], [])))
    assert (kinds(made), kinds(made, strict=True)) == (set(), {Kind.DRIVER})


def test_state_must_be_listed_after_the_last_cpu_operator_that_takes_memory():
    state, y, z, shape = tensor("state", is_variable=True), tensor("y"), tensor("z"), tensor("shape", "int32", (4,))
    steps = call([kernel()], [state], [y]), Op("MEAN", (y,), (z,))
    made = Image(steps, (), (z,), {state: A, y: B, z: C, shape: D})
    assert kinds(made, strict=True) == {Kind.COLLISION}
    assert kinds(replace(made, steps=(*steps, Op("SHAPE", (state,), (shape,)))), strict=True) == set()


def test_tensors_must_be_written_first_and_aligned():
    x, y = tensor("x", "int16"), tensor("y", "int16")
    made = Image((Op("NEG", (x,), (y,)),), (x,), (y,), {x: A, y: C})
    assert kinds(replace(made, inputs=())) == kinds(replace(made, steps=())) == {Kind.UNDEFINED_READ}
    assert kinds(replace(made, offsets={x: A, y: C + 1})) == {Kind.ALIGNMENT}


def test_a_plan_too_large_to_hold_is_refused():
    made = image(kernel())
    with pytest.raises(InputError, match="1 GiB"):
        find_hazards(replace(made, offsets={made.inputs[0]: 1 << 31}))


def test_a_hazard_names_its_place():
    hazard = find_hazards(image(dma(0, C), kernel(C)))[0]
    assert str(hazard).startswith(
        f"missing wait in operator 0 at word {hazard.position}: it reads what the DMA at word 8"
    )
