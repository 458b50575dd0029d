import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from devkit.targets import U55_NPUS
from ethos_cp.errors import InputError
from ethos_cp.formats.tflite import read_image
from ethos_cp.hw.registers import LUT_REGION, Code
from ethos_cp.hw.registry import NPUS
from ethos_cp.ir.program import BuiltIn, OperandScaling, Operation, Rounding, Scale, Scaled, Upscale, Window
from ethos_cp.sim.commands import DmaEnd, DmaWait, KernelWait, Range, Stop
from ethos_cp.sim.disassemble import disassemble
from ethos_cp.sim.registry import simulator_of
from ethos_cp.sim.u55.decode import decode
from ethos_cp.sim.u55.family import U55


def payload(*steps, npu="ethos-u55-128", stop=True):
    """Each step maps names of codes to values. A two-word value is `param << 32 | payload`."""
    words = []
    for step in (*steps, *[{"STOP": 0xFFFF}] * stop):
        for name, value in step.items():
            code = simulator_of(NPUS[npu]).family.codes[name]
            words += [(value >> 32) << 16 | code, value & 0xFFFFFFFF] if code & 0x4000 else [value << 16 | code]
    header = [0x00100001, NPUS[npu].config_word, 0, 5, 5, 5, len(words) << 16 | 2]
    return b"COP1" + struct.pack(f"<{7 + len(words)}I", *header, *words)


def first(*steps, **options):
    return decode(payload(*steps, **options)).commands[0]


OFM = {"OFM_HEIGHT_M1": 3, "OFM_WIDTH_M1": 4, "OFM_DEPTH_M1": 15}
CONV = {"CONV": 0}


@pytest.mark.parametrize("npu", U55_NPUS)
def test_the_header_names_the_npu(npu):
    stream = decode(payload(npu=npu))
    assert (stream.npu.name, stream.words, stream.offset_bytes) == (npu, 1, 32)


def test_positions_count_payload_words_and_decoding_ends_at_stop():
    stream = decode(payload({"IFM_BASE0": 0x12, "DMA_WAIT": 1, "KERNEL_WAIT": 0, "STOP": 0xFFFF}, CONV))
    assert [(type(each), *each) for each in stream.commands] == [(DmaWait, 2, 1), (KernelWait, 3, 0), (Stop, 4)]


def test_the_window_gives_the_input_shape():
    window = {"KERNEL_HEIGHT_M1": 4, "KERNEL_WIDTH_M1": 1, "KERNEL_STRIDE": 1 << 6 | 1 << 1 | 1 << 4 | 1 << 2}
    padding = {"IFM_PAD_TOP": 2, "IFM_PAD_LEFT": 1, "IFM_PAD_BOTTOM": 1}
    command = first(OFM, window, padding, {"IFM_DEPTH_M1": 2}, CONV)
    assert command.window == Window(3, 2, stride_y=2, stride_x=3, dilation_y=2, pad_top=2, pad_left=1)
    assert command.part_kernel_first
    assert command.ifm.shape == (3 * 2 + 5 - 3, 4 * 3 + 2 - 1, 3)


def test_an_upscaled_pool_reads_half_the_rows_and_the_outputs_depth():
    command = first(OFM, {"IFM_UPSCALE": 1, "IFM_DEPTH_M1": 2, "POOL": 1})
    assert (command.operation, command.window.upscale) == (Operation.AVERAGE_POOL, Upscale.NEAREST)
    assert command.ifm.shape == (2, 3, 16)


def test_input_and_output_precisions_keep_their_size_in_different_bits():
    precisions = {"IFM_PRECISION": 1 << 2 | 0x40, "OFM_PRECISION": 1 | 2 << 1 | 2 << 14}
    command = first(precisions, {"IFM_ZERO_POINT": 0xFFFF, "OFM_ZERO_POINT": 0xFFFF}, CONV)
    assert (command.ifm.dtype, command.ifm.zero_point, command.ifm.stride_x) == ("uint16", 65535, 32)
    assert (command.ofm.dtype, command.ofm.zero_point, command.rounding) == ("int32", -1, Rounding.NATURAL)


@pytest.mark.parametrize(("npu", "bits"), [("ethos-u55-128", 32), ("ethos-u65-256", 40)])
def test_strides_are_signed_and_as_wide_as_addresses(npu, bits):
    command = first({"OFM_STRIDE_Y": (1 << bits) - 48, "OFM_BASE0": 1 << 32 | 16}, CONV, npu=npu)
    assert (command.ofm.stride_y, command.ofm.bases[0]) == (-48, (1 << 32 | 16) % (1 << bits))


def test_registers_keep_their_values_and_only_needed_ones_are_unset():
    tiles = {"OFM_WIDTH0_M1": 4, "OFM_HEIGHT0_M1": 3, "OFM_BASE0": 64}
    whole, rolling, _ = decode(payload(OFM, tiles, CONV, {"OFM_HEIGHT0_M1": 1, "POOL": 0})).commands
    assert whole.ofm.bases[0] == rolling.ofm.bases[0] == 64
    assert Code.WEIGHT_BASE in set(whole.unset) - set(rolling.unset)
    assert Code.OFM_BASE2 in set(rolling.unset) - set(whole.unset)
    assert {Code.OFM_BASE0, Code.OFM_BASE1, Code.IFM2_BASE0}.isdisjoint(whole.unset + rolling.unset)


def test_each_core_has_its_own_weights():
    weights = {"WEIGHT_REGION": 2, "WEIGHT_BASE": 16, "WEIGHT_LENGTH": 32, "WEIGHT1_BASE": 48, "WEIGHT1_LENGTH": 64}
    command = first(weights, {"PARALLEL_MODE": 1}, CONV, npu="ethos-u65-512")
    assert command.weights == (Range(2, 16, 32), Range(2, 48, 64))


def test_elementwise_operands():
    scaling = {"IFM_PRECISION": 2 << 8, "OPA_SCALE": 9 << 32 | 77, "OFM_PRECISION": 0x100, "OFM_SCALE": 3 << 32 | 5}
    broadcast = first(OFM, scaling, {"KERNEL_HEIGHT_M1": 2, "IFM2_BROADCAST": 0x45, "ELEMENTWISE": 2})
    assert (broadcast.ifm.shape, broadcast.ifm2.shape, broadcast.swapped) == ((4, 5, 16), (1, 5, 1), True)
    assert (broadcast.operand_scaling, broadcast.scale) == (OperandScaling(Scaled.B, Scale(77, 9)), Scale(5, 3))
    scalar = first({"IFM2_BROADCAST": 0x80, "IFM2_PRECISION": 1, "IFM2_SCALAR": 0xFFFE, "ELEMENTWISE": 0})
    assert (scalar.operation, scalar.ifm2, scalar.scalar) == (Operation.MUL, None, -2)
    assert first({"ELEMENTWISE": 6}).ifm2 is None


def test_activations():
    table = first({"ACTIVATION": 3 << 12 | 20, "ACTIVATION_MIN": 0xFF80, "ACTIVATION_MAX": 127}, CONV)
    assert (table.lut_slot, table.clip_type, table.clamp) == (4, "int8", (-128, 127))
    assert first({"ACTIVATION": 4}, CONV).built_in is BuiltIn.SIGMOID


STRIDED_DMA = {
    "DMA0_SRC_REGION": 1,
    "DMA0_DST_REGION": 2 | 2 << 9,
    "DMA0_SRC": 0,
    "DMA0_DST": 0x100,
    "DMA0_LEN": 10,
    "DMA0_SIZE0": 3,
    "DMA0_SIZE1": 2,
    "DMA0_SKIP0": 6,
    "DMA0_SKIP1": 70,
    "DMA_START": 0,
}


def test_dmas():
    strided = first(STRIDED_DMA, npu="ethos-u65-256")
    assert (strided.source, strided.destination) == (DmaEnd(1, 0, 10, 30), DmaEnd(2, 0x100, 16, 100))
    assert (strided.size_bytes, strided.unset) == (60, ())
    assert first({"DMA0_DST_REGION": 0x100, "DMA_START": 0}).destination.region == LUT_REGION


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "COP1"),
        (b"COP1", "no command stream"),
        (b"COP1" + struct.pack("<I", 2), "names no NPU"),
        (b"COP1" + struct.pack("<3I", 1, 0x20000007, 0), "no supported NPU"),
        (payload(CONV)[:-4], "1 of the command stream's 2 words"),
        (payload(CONV, stop=False), "no STOP"),
        (payload()[:-4] + struct.pack("<I", 0x3FF), "unknown code"),
        (payload()[:-4] + struct.pack("<I", Code.IFM_BASE0), "inside an instruction"),
        (payload({"POOL": 3}), "reserved value 3"),
        (payload({"ACTIVATION": 9}, CONV), "activation"),
        (payload(STRIDED_DMA), "stride mode"),
    ],
)
def test_malformed_payloads_are_named(data, cause):
    with pytest.raises(InputError, match=cause):
        decode(data)


@settings(max_examples=200)
@given(st.data())
def test_a_damaged_payload_is_disassembled_or_refused(data):
    damaged = bytearray(payload(OFM, CONV, STRIDED_DMA, {"ELEMENTWISE": 1}, npu="ethos-u65-512"))
    damaged[data.draw(st.integers(0, len(damaged) - 1))] = data.draw(st.integers(0, 255))
    try:
        assert disassemble(U55, bytes(damaged))[-1].endswith("STOP")
    except InputError as error:
        assert "malformed" in str(error)


def test_disassembly():
    lines = disassemble(U55, payload(OFM, {"ACTIVATION": 17}, CONV, STRIDED_DMA, {"DMA_WAIT": 0}, npu="ethos-u65-256"))
    assert lines[0] == "     4  CONV 4x5x1 -> 4x5x16, block 1x1x1, blockdep 0"
    assert any("table in slot 1" in line for line in lines)
    assert any("unset" in line and "WEIGHT_BASE" in line for line in lines)
    assert lines[-3:] == [
        "    19  DMA 2x3x10 bytes, r1+0x0 (strides 30/10) -> r2+0x100 (strides 100/16)",
        "    20  DMA_WAIT 0",
        "    21  STOP",
    ]


def test_vendors_streams_set_every_register_that_they_need(corpus):
    images = [read_image(path.read_bytes()) for path in (corpus / "compiled").glob("*.tflite")]
    commands = [command for image in images for call in image.calls for command in decode(call.payload).commands]
    assert len(commands) > 100
    assert not any(getattr(command, "unset", ()) for command in commands)
