"""Turns a driver payload into commands."""

from functools import lru_cache
from typing import Any

from ethos_cp.hw.npu import LUT_SLOTS, Hwc
from ethos_cp.hw.registers import LUT_REGION, Code
from ethos_cp.hw.u55 import registers
from ethos_cp.hw.u55.npus import U55Npu, as_u55
from ethos_cp.hw.u55.registers import U55Code
from ethos_cp.ir.program import BuiltIn, OperandScaling, Operation, Rounding, Scaled
from ethos_cp.sim.commands import DmaCommand, DmaEnd, Stream
from ethos_cp.sim.decoding import Registers, choose, commands_of, feature_map, ranges, sixteen_bits, window_fields
from ethos_cp.sim.payload import malformed, unwrap
from ethos_cp.sim.u55.decoded import U55Command

_OPERATIONS = {
    Code.CONV: (Operation.CONV,),
    Code.DEPTHWISE: (Operation.DEPTHWISE,),
    Code.POOL: tuple(Operation[name] for name in registers.POOL_MODES),
    Code.ELEMENTWISE: tuple(Operation[name] for name in registers.ELEMENTWISE_MODES),
}
_UNARY = (Operation.LEAKY_RELU, Operation.ABS, Operation.CLZ)
_ROUNDINGS = tuple(Rounding[name] for name in registers.ROUNDINGS)
_SCALED = tuple(Scaled[name] for name in registers.SCALED_OPERANDS)
_CLIP_TYPES = {0: None, 2: "uint8", 3: "int8", 5: "int16"}
_ACTIVATIONS: dict[int, tuple[int | None, BuiltIn | None]] = {
    0: (None, None),
    **{value: (None, BuiltIn[name]) for name, value in registers.BUILT_INS.items()},
    **{16 + slot: (slot, None) for slot in range(LUT_SLOTS)},
}
_WEIGHT_BASES = (Code.WEIGHT_BASE, Code.WEIGHT1_BASE)
_SCALE_BASES = (Code.SCALE_BASE, U55Code.SCALE1_BASE)


@lru_cache(maxsize=256)
def decode(payload: bytes) -> Stream:
    npu, _, offset_bytes, words = unwrap(payload)
    if not isinstance(npu, U55Npu):
        raise malformed(f"it is for {npu.name}, unlike the model's first")
    state = Registers(npu, registers.CODES)

    def start(position: int, code: int, mode: int) -> U55Command | DmaCommand:
        if code == Code.DMA_START:
            return _dma(state, position)
        return _kernel(state, position, choose(_OPERATIONS[Code(code)], mode, "an operation's mode"))

    return Stream(npu, tuple(commands_of(words, state, start)), len(words), offset_bytes)


def _kernel(state: Registers, position: int, operation: Operation) -> U55Command:
    shape = state.ofm_shape
    ofm = feature_map(state, "OFM", shape)
    elementwise = operation.is_elementwise
    fields = (_elementwise_fields if elementwise else _window_fields)(state, operation, shape)
    precision, activation = state[Code.OFM_PRECISION], state[Code.ACTIVATION]
    if activation & 0xFFF not in _ACTIVATIONS or activation >> 12 not in _CLIP_TYPES:
        raise malformed(f"the activation has the reserved value {activation:#x}")
    lut_slot, built_in = _ACTIVATIONS[activation & 0xFFF]
    clip_type = _CLIP_TYPES[activation >> 12]
    signed = ofm.signed if clip_type is None else clip_type != "uint8"
    return U55Command(
        position=position,
        operation=operation,
        ofm=ofm,
        block=state.block,
        blockdep=state[Code.BLOCKDEP],
        ib_end=state[U55Code.IFM_IB_END],
        ab_start=state[U55Code.AB_START],
        ifm2_ib_start=state[U55Code.IFM2_IB_START] if "ifm2" in fields else None,
        wide_accumulators=not elementwise and choose((False, True), state[Code.ACC_FORMAT], "the accumulator format"),
        rounding=choose(_ROUNDINGS, precision >> 14, "the output rounding"),
        scale=state.scale(Code.OFM_SCALE) if precision & 0x100 else None,
        clamp=(sixteen_bits(state[Code.ACTIVATION_MIN], signed), sixteen_bits(state[Code.ACTIVATION_MAX], signed)),
        lut_slot=lut_slot,
        built_in=built_in,
        clip_type=clip_type,
        unset=state.take_unset(),  # last, when every register has been read
        **fields,
    )


def _window_fields(state: Registers, operation: Operation, ofm: Hwc) -> dict[str, Any]:
    shape, fields = window_fields(state, operation, ofm)
    fields["ifm"] = feature_map(state, "IFM", shape)
    if operation in (Operation.CONV, Operation.DEPTHWISE):
        cores = 2 if state.npu.cores > 1 and state[U55Code.PARALLEL_MODE] else 1
        fields["weights"] = ranges(state, Code.WEIGHT_REGION, _WEIGHT_BASES[:cores])
        fields["scales"] = ranges(state, Code.SCALE_REGION, _SCALE_BASES[:cores])
    return fields


def _elementwise_fields(state: Registers, operation: Operation, ofm: Hwc) -> dict[str, Any]:
    fields: dict[str, Any] = {"ifm": feature_map(state, "IFM", ofm)}
    if operation in _UNARY:
        return fields
    broadcast = state[Code.IFM2_BROADCAST]
    fields["swapped"] = bool(broadcast & 0x40)
    if broadcast & 0x80:
        signed = bool(state[Code.IFM2_PRECISION] & 1)
        fields["scalar"] = sixteen_bits(state[U55Code.IFM2_SCALAR], signed)
        fields["scalar_zero_point"] = sixteen_bits(state[Code.IFM2_ZERO_POINT], signed)
    else:
        shape = Hwc(*(1 if broadcast >> axis & 1 else extent for axis, extent in enumerate(ofm)))
        fields["ifm2"] = feature_map(state, "IFM2", shape)
    if operation in (Operation.ADD, Operation.SUB):
        precision = state[Code.IFM_PRECISION]
        scaled = choose(_SCALED, precision >> 8 & 3, "the operand scaling mode")
        opb = state[U55Code.OPB_SCALE] & 0xFFFF if scaled is Scaled.BOTH else 1
        rounding = choose(_ROUNDINGS, precision >> 14, "the operand rounding")
        fields["operand_scaling"] = OperandScaling(scaled, state.scale(U55Code.OPA_SCALE), opb, rounding)
    return fields


def _dma(state: Registers, position: int) -> DmaCommand:
    source, destination = state[Code.DMA0_SRC_REGION], state[Code.DMA0_DST_REGION]
    dimensions = choose(
        (1, 2, 3) if as_u55(state.npu).product else (1,), max(source, destination) >> 9, "a DMA's stride mode"
    )
    row_bytes = state.address(Code.DMA0_LEN)
    rows = state[Code.DMA0_SIZE0] if dimensions > 1 else 1
    planes = state[Code.DMA0_SIZE1] if dimensions > 2 else 1

    def end(region: int, address: Code) -> DmaEnd:
        row_skip = state.stride(U55Code.DMA0_SKIP0) if region >> 9 > 0 else 0
        plane_skip = state.stride(U55Code.DMA0_SKIP1) if region >> 9 > 1 else 0
        number = LUT_REGION if region & 0x100 else region & 0xFF
        return DmaEnd(number, state.address(address), row_bytes + row_skip, rows * row_bytes + plane_skip)

    ends = end(source, Code.DMA0_SRC), end(destination, Code.DMA0_DST)
    return DmaCommand(position, state.take_unset(), *ends, row_bytes, rows, planes)
