"""Turns a driver payload into commands."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, TypeVar

from ethos_cp.hw.driver import PAYLOAD_BIT
from ethos_cp.hw.npu import BRICK_CHANNELS, LUT_SLOTS, Hwc
from ethos_cp.hw.u55 import registers
from ethos_cp.hw.u55.npus import U55Npu
from ethos_cp.hw.u55.registers import SHRAM_REGION, Code
from ethos_cp.ir.program import BuiltIn, OperandScaling, Operation, Rounding, Scale, Scaled, Upscale, Window
from ethos_cp.sim.payload import malformed, unwrap
from ethos_cp.sim.u55.decoded import (
    Command,
    DmaCommand,
    DmaEnd,
    DmaWait,
    FeatureMap,
    KernelCommand,
    KernelWait,
    Range,
    Stop,
    Stream,
)

T = TypeVar("T")

_CODES = frozenset(int(code) for code in Code)
_FIRST_REGISTER = 0x100
_OPERATIONS = {
    Code.CONV: (Operation.CONV,),
    Code.DEPTHWISE: (Operation.DEPTHWISE,),
    Code.POOL: tuple(Operation[name] for name in registers.POOL_MODES),
    Code.ELEMENTWISE: tuple(Operation[name] for name in registers.ELEMENTWISE_MODES),
}
_UNARY = (Operation.LEAKY_RELU, Operation.ABS, Operation.CLZ)
_ROUNDINGS = tuple(Rounding[name] for name in registers.ROUNDINGS)
_UPSCALES = tuple(Upscale[name] for name in registers.UPSCALES)
_SCALED = tuple(Scaled[name] for name in registers.SCALED_OPERANDS)
_ELEMENT_BYTES = (1, 2, 4)
_CLIP_TYPES = {0: None, 2: "uint8", 3: "int8", 5: "int16"}
_ACTIVATIONS: dict[int, tuple[int | None, BuiltIn | None]] = {
    0: (None, None),
    **{value: (None, BuiltIn[name]) for name, value in registers.BUILT_INS.items()},
    **{16 + slot: (slot, None) for slot in range(LUT_SLOTS)},
}
_MAP_FIELDS = ("PRECISION", "REGION", "ZERO_POINT", "WIDTH0_M1", "HEIGHT0_M1", "HEIGHT1_M1", "BASE0", "STRIDE_X")
_IFM, _IFM2, _OFM = (tuple(int(Code[f"{name}_{field}"]) for field in _MAP_FIELDS) for name in ("IFM", "IFM2", "OFM"))
_WEIGHT_BASES = (Code.WEIGHT_BASE, Code.WEIGHT1_BASE)
_SCALE_BASES = (Code.SCALE_BASE, Code.SCALE1_BASE)


def _choose(choices: Sequence[T], value: int, field: str) -> T:
    if value >= len(choices):
        raise malformed(f"{field} has the reserved value {value}")
    return choices[value]


def _signed(value: int, bits: int) -> int:
    value &= (1 << bits) - 1
    return value - (value >> (bits - 1) << bits)


def _sixteen_bits(value: int, signed: bool) -> int:
    return _signed(value, 16) if signed else value


class _Registers(dict[int, int]):
    """A two-word register holds `param << 32 | payload`. Reading one that was never set is noted."""

    def __init__(self, npu: U55Npu) -> None:
        self.npu = npu
        self.address_bits = npu.address_bits
        self.address_mask = (1 << self.address_bits) - 1
        self._unset: set[int] = set()

    def __missing__(self, code: int) -> int:
        self._unset.add(code)
        return 0

    def take_unset(self) -> tuple[Code, ...]:
        unset, self._unset = self._unset, set()
        return tuple(map(Code, sorted(unset))) if unset else ()

    def address(self, code: int) -> int:
        return self[code] & self.address_mask

    def stride(self, code: int) -> int:
        return _signed(self[code], self.address_bits)

    def scale(self, code: int) -> Scale:
        return Scale(self[code] & 0xFFFFFFFF, self[code] >> 32 & 0x3F)


@lru_cache(maxsize=256)
def decode(payload: bytes) -> Stream:
    """Decodes the first input of an `ethos-u` operator, as far as its STOP."""
    npu, _, offset_bytes, words = unwrap(payload)
    if not isinstance(npu, U55Npu):
        raise malformed(f"it is for {npu.name}, unlike the model's first")
    state = _Registers(npu)
    commands: list[Command] = []
    for position, code, value in instructions(words):
        if code >= _FIRST_REGISTER:
            state[code] = value
        elif code in _OPERATIONS:
            commands.append(_kernel(state, position, _choose(_OPERATIONS[Code(code)], value, "an operation's mode")))
        elif code == Code.DMA_START:
            commands.append(_dma(state, position))
        elif code == Code.DMA_WAIT:
            commands.append(DmaWait(position, value & 0xF))
        elif code == Code.KERNEL_WAIT:
            commands.append(KernelWait(position, value & 0xF))
        elif code == Code.STOP:
            return Stream(npu, (*commands, Stop(position)), len(words), offset_bytes)
    raise malformed("the command stream has no STOP")


def instructions(words: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """The position, code and value of each instruction."""
    numbered = enumerate(words)
    for position, word in numbered:
        code, value = word & 0xFFFF, word >> 16
        if code not in _CODES:
            raise malformed(f"word {position} of the command stream has the unknown code {code:#06x}")
        if code & PAYLOAD_BIT:
            if position + 1 == len(words):
                raise malformed("the command stream ends inside an instruction")
            value = value << 32 | next(numbered)[1]
        yield position, code, value


def _feature_map(state: _Registers, codes: tuple[int, ...], shape: Hwc) -> FeatureMap:
    """Reads only the registers of the tiles and strides that the shape uses, since a stream need set no others."""
    precision_code, region, zero_point, width0_m1, height0_m1, height1_m1, base, stride_x = codes
    precision = state[precision_code]
    signed, bricked = bool(precision & 1), bool(precision & 0x40)
    size = _choose(_ELEMENT_BYTES, precision >> (1 if codes is _OFM else 2) & 3, "an element size")
    width0, height0 = state[width0_m1] + 1, state[height0_m1] + 1
    split = shape.width > width0
    height1 = (state[height1_m1] if split else state.get(height1_m1, 0)) + 1
    bases = (
        state.address(base),
        state.address(base + 1) if split else 0,
        state.address(base + 2) if shape.height > height0 else 0,
        state.address(base + 3) if split and shape.height > height1 else 0,
    )
    return FeatureMap(
        state[region],
        shape,
        bases,
        width0,
        height0,
        height1,
        state.stride(stride_x + 1),
        BRICK_CHANNELS * size if bricked else state.stride(stride_x),
        state.stride(stride_x + 2) if bricked else 0,
        bricked,
        size,
        signed,
        _sixteen_bits(state[zero_point], signed),
    )


def _kernel(state: _Registers, position: int, operation: Operation) -> KernelCommand:
    shape = Hwc(state[Code.OFM_HEIGHT_M1] + 1, state[Code.OFM_WIDTH_M1] + 1, state[Code.OFM_DEPTH_M1] + 1)
    ofm = _feature_map(state, _OFM, shape)
    elementwise = operation.is_elementwise
    fields = (_elementwise_fields if elementwise else _window_fields)(state, operation, shape)
    precision, activation = state[Code.OFM_PRECISION], state[Code.ACTIVATION]
    if activation & 0xFFF not in _ACTIVATIONS or activation >> 12 not in _CLIP_TYPES:
        raise malformed(f"the activation has the reserved value {activation:#x}")
    lut_slot, built_in = _ACTIVATIONS[activation & 0xFFF]
    clip_type = _CLIP_TYPES[activation >> 12]
    signed = ofm.signed if clip_type is None else clip_type != "uint8"
    return KernelCommand(
        position=position,
        operation=operation,
        ofm=ofm,
        block=Hwc(
            state[Code.OFM_BLK_HEIGHT_M1] + 1, state[Code.OFM_BLK_WIDTH_M1] + 1, state[Code.OFM_BLK_DEPTH_M1] + 1
        ),
        blockdep=state[Code.BLOCKDEP],
        ib_end=state[Code.IFM_IB_END],
        ab_start=state[Code.AB_START],
        ifm2_ib_start=state[Code.IFM2_IB_START] if "ifm2" in fields else None,
        wide_accumulators=not elementwise and _choose((False, True), state[Code.ACC_FORMAT], "the accumulator format"),
        rounding=_choose(_ROUNDINGS, precision >> 14, "the output rounding"),
        scale=state.scale(Code.OFM_SCALE) if precision & 0x100 else None,
        clamp=(_sixteen_bits(state[Code.ACTIVATION_MIN], signed), _sixteen_bits(state[Code.ACTIVATION_MAX], signed)),
        lut_slot=lut_slot,
        built_in=built_in,
        clip_type=clip_type,
        unset=state.take_unset(),  # last, when every register has been read
        **fields,
    )


def _window_fields(state: _Registers, operation: Operation, ofm: Hwc) -> dict[str, Any]:
    stride = state[Code.KERNEL_STRIDE]
    dilation_y, dilation_x = (stride >> 4 & 1) + 1, (stride >> 3 & 1) + 1
    window = Window(
        height=state[Code.KERNEL_HEIGHT_M1] // dilation_y + 1,
        width=state[Code.KERNEL_WIDTH_M1] // dilation_x + 1,
        stride_y=(stride >> 1 & 1 | stride >> 8 & 0xE) + 1,
        stride_x=(stride & 1 | stride >> 5 & 0xE) + 1,
        dilation_y=dilation_y,
        dilation_x=dilation_x,
        pad_top=state[Code.IFM_PAD_TOP],
        pad_left=state[Code.IFM_PAD_LEFT],
        upscale=_choose(_UPSCALES, state[Code.IFM_UPSCALE], "the upscaling mode"),
    )
    pad_bottom, pad_right = state[Code.IFM_PAD_BOTTOM], state[Code.IFM_PAD_RIGHT]
    rows = (ofm.height - 1) * window.stride_y + window.span_y - window.pad_top - pad_bottom
    columns = (ofm.width - 1) * window.stride_x + window.span_x - window.pad_left - pad_right
    depth = state[Code.IFM_DEPTH_M1] + 1 if operation.mixes_channels else ofm.depth
    shape = Hwc(max(0, -(-rows // window.zoom)), max(0, -(-columns // window.zoom)), depth)
    fields = {
        "ifm": _feature_map(state, _IFM, shape),
        "window": window,
        "pad_bottom": pad_bottom,
        "pad_right": pad_right,
        "part_kernel_first": bool(stride & 4),
    }
    if operation in (Operation.CONV, Operation.DEPTHWISE):
        cores = 2 if state.npu.cores > 1 and state[Code.PARALLEL_MODE] else 1
        fields["weights"] = _ranges(state, Code.WEIGHT_REGION, _WEIGHT_BASES[:cores])
        fields["scales"] = _ranges(state, Code.SCALE_REGION, _SCALE_BASES[:cores])
    return fields


def _ranges(state: _Registers, region: Code, bases: Sequence[Code]) -> tuple[Range, ...]:
    return tuple(Range(state[region], state.address(base), state[base + 1] & 0xFFFFFFFF) for base in bases)


def _elementwise_fields(state: _Registers, operation: Operation, ofm: Hwc) -> dict[str, Any]:
    fields: dict[str, Any] = {"ifm": _feature_map(state, _IFM, ofm)}
    if operation in _UNARY:
        return fields
    broadcast = state[Code.IFM2_BROADCAST]
    fields["swapped"] = bool(broadcast & 0x40)
    if broadcast & 0x80:
        signed = bool(state[Code.IFM2_PRECISION] & 1)
        fields["scalar"] = _sixteen_bits(state[Code.IFM2_SCALAR], signed)
        fields["scalar_zero_point"] = _sixteen_bits(state[Code.IFM2_ZERO_POINT], signed)
    else:
        shape = Hwc(*(1 if broadcast >> axis & 1 else extent for axis, extent in enumerate(ofm)))
        fields["ifm2"] = _feature_map(state, _IFM2, shape)
    if operation in (Operation.ADD, Operation.SUB):
        precision = state[Code.IFM_PRECISION]
        scaled = _choose(_SCALED, precision >> 8 & 3, "the operand scaling mode")
        opb = state[Code.OPB_SCALE] & 0xFFFF if scaled is Scaled.BOTH else 1
        rounding = _choose(_ROUNDINGS, precision >> 14, "the operand rounding")
        fields["operand_scaling"] = OperandScaling(scaled, state.scale(Code.OPA_SCALE), opb, rounding)
    return fields


def _dma(state: _Registers, position: int) -> DmaCommand:
    source, destination = state[Code.DMA0_SRC_REGION], state[Code.DMA0_DST_REGION]
    dimensions = _choose((1, 2, 3) if state.npu.product else (1,), max(source, destination) >> 9, "a DMA's stride mode")
    row_bytes = state.address(Code.DMA0_LEN)
    rows = state[Code.DMA0_SIZE0] if dimensions > 1 else 1
    planes = state[Code.DMA0_SIZE1] if dimensions > 2 else 1

    def end(region: int, address: Code) -> DmaEnd:
        row_skip = state.stride(Code.DMA0_SKIP0) if region >> 9 > 0 else 0
        plane_skip = state.stride(Code.DMA0_SKIP1) if region >> 9 > 1 else 0
        number = SHRAM_REGION if region & 0x100 else region & 0xFF
        return DmaEnd(number, state.address(address), row_bytes + row_skip, rows * row_bytes + plane_skip)

    ends = end(source, Code.DMA0_SRC), end(destination, Code.DMA0_DST)
    return DmaCommand(position, state.take_unset(), *ends, row_bytes, rows, planes)
