"""Turns a driver payload into commands."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from math import prod
from typing import Any

from ethos_cp.hw.npu import LUT_SLOT_BYTES, Hwc
from ethos_cp.hw.registers import LUT_REGION, Code
from ethos_cp.hw.u85 import registers
from ethos_cp.hw.u85.buffers import slice_depth
from ethos_cp.hw.u85.npus import U85Npu
from ethos_cp.hw.u85.registers import U85Code
from ethos_cp.ir.program import BuiltIn, InputScale, Operation, Rounding, Window
from ethos_cp.sim.commands import IN_CHAIN, NOWHERE, Command, DmaCommand, DmaEnd, DmaWait, FeatureMap, Indices, Stream
from ethos_cp.sim.decoding import (
    Registers,
    choose,
    commands_of,
    element_type,
    feature_map,
    ranges,
    sign_extended,
    sixteen_bits,
    window_fields,
)
from ethos_cp.sim.payload import malformed, unwrap
from ethos_cp.sim.u85.decoded import U85Command, traversal_of

_SIZES = (1, 2, 4, 8)
_MODES = {
    Code.CONV: registers.CONV_MODES,
    Code.DEPTHWISE: {"DEPTHWISE": 0},
    Code.POOL: registers.POOL_MODES,
    Code.ELEMENTWISE: registers.ELEMENTWISE_MODES,
    U85Code.RESIZE: registers.RESIZE_MODES,
}
_NAMES = {(int(code), mode): name for code, modes in _MODES.items() for name, mode in modes.items()}
_UNARY = (Operation.LEAKY_RELU, Operation.ABS, Operation.CLZ, Operation.NOT)
_ROUNDINGS = tuple(Rounding[name] for name in registers.ROUNDINGS)
_AXES = {value: axes for axes, value in registers.TRANSPOSITIONS.items()}
_FUNCTIONS: dict[int, tuple[tuple[str, str] | None, BuiltIn | None]] = {
    0: (None, None),
    **{function: (types, None) for types, (function, _) in registers.LUT_FUNCTIONS.items()},
    **{function: (("int16", "int16"), BuiltIn[name]) for name, function in registers.BUILT_INS.items()},
}


@lru_cache(maxsize=256)
def decode(payload: bytes) -> Stream:
    npu, _, offset_bytes, words = unwrap(payload)
    if not isinstance(npu, U85Npu):
        raise malformed(f"it is for {npu.name}, unlike the model's first")
    decoder = _Decoder(npu)
    return Stream(npu, tuple(_chained(commands_of(words, decoder.state, decoder.start))), len(words), offset_bytes)


def _chained(commands: Iterable[Command]) -> Iterator[Command]:
    """Makes each chain one command, and puts the waits between its members after it."""
    members: list[U85Command] = []
    waits: list[DmaWait] = []
    for command in commands:
        if members and isinstance(command, DmaWait):
            waits.append(command)
        elif isinstance(command, U85Command) and (members or command.ofm.region == IN_CHAIN):
            members.append(replace(command, dmas_left=min(wait.outstanding for wait in waits)) if waits else command)
            if command.ofm.region != IN_CHAIN:
                yield replace(members[0], links=tuple(members[1:]))
                yield from waits
                members, waits = [], []
        elif members:
            raise malformed(f"the chain at word {members[0].position} breaks off at word {command.position}")
        else:
            yield command


class _Decoder:
    def __init__(self, npu: U85Npu) -> None:
        self.npu, self.state = npu, Registers(npu, registers.CODES)
        self._older: dict[int, int] = {}  # values from before the last kernel, which no chain may rely on

    def start(self, position: int, code: int, mode: int) -> U85Command | DmaCommand:
        if code == Code.DMA_START:
            return self._dma(position)
        if (code, mode) not in _NAMES:
            raise malformed(f"an operation's mode has the reserved value {mode}")
        state = self.state
        if state.get(Code.OFM_PRECISION, 0) >> 14 != registers.CHAINED:
            state.update({code: value for code, value in self._older.items() if code not in state})
        command = self._kernel(position, _NAMES[code, mode])
        self._older = {code: state.pop(code) for code in registers.SPOILT_BY_CHAINS if code in state}
        if any(buffer is not None for buffer in command.chain_buffers):
            self._older = {}
        return command

    def _kernel(self, position: int, name: str) -> U85Command:
        state, operation = self.state, Operation.AVERAGE_POOL if name in ("AVERAGE", "SUM") else Operation[name]
        precision, sums, shape = state[Code.OFM_PRECISION], state[Code.ACC_FORMAT], state.ofm_shape
        if precision >> 11 & 7 not in _AXES:
            raise malformed(f"the transposition has the reserved value {precision >> 11 & 7}")
        axes, has_output = _AXES[precision >> 11 & 7], not sums & 0x40
        ofm = self._map("OFM", Hwc(*(shape[axis] for axis in axes)), is_used=has_output)
        area = choose(registers.MICRO_BLOCK_AREAS, sums >> 8 & 7, "the micro-block")
        micro, source = (
            Hwc(*area, self.npu.macs // 8 // prod(area)),
            choose(range(3), sums >> 4 & 3, "the accumulators' start"),
        )
        if operation.is_elementwise:
            fields = self._elementwise_fields(operation, shape)
        elif operation.is_resize:
            fields = self._resize_fields(operation, shape)
        else:
            fields = self._window_fields(operation, shape, source == registers.FROM_IFM2)
        is_global = bool(precision & 0x100)
        if not is_global and has_output:
            fields["scales"] = ranges(state, Code.SCALE_REGION, [Code.SCALE_BASE])
        traversal = traversal_of(operation, fields.get("part_kernel_first", False))
        sparse, scaling = fields.get("sparse_weights", False), state[Code.OFM_SCALE] >> 32
        maps = {"IFM": fields["ifm"], "IFM2": fields.get("ifm2"), "OFM": ofm}
        a, b, c = (
            state[Code[f"{role}_REGION"]] if each and each.region == IN_CHAIN else None for role, each in maps.items()
        )
        return U85Command(
            position=position,
            operation=operation,
            ofm=ofm,
            computed=shape,
            axes=axes,
            reversed_axis=registers.REVERSED_AXES[precision >> 9 & 3],
            block=state.block,
            micro_block=micro,
            input_slice=slice_depth(self.npu, traversal, fields["ifm"].element_bytes, micro.depth, sparse),
            blockdep=state[Code.BLOCKDEP],
            wide_accumulators=bool(sums & 1),
            resumes=source == registers.FROM_KEPT,
            starts_from_ifm2=source == registers.FROM_IFM2,
            divides=name == "AVERAGE",
            chain_buffers=(a, b, c),
            rounding=choose(_ROUNDINGS, scaling >> 13, "the output rounding"),
            headroom=scaling >> 6 & 31,
            scale=state.scale(Code.OFM_SCALE) if is_global else None,
            **self._activation_fields(ofm),
            unset=state.take_unset(),  # last, when every register has been read
            **fields,
        )

    def _map(self, name: str, shape: Hwc, is_used: bool = True) -> FeatureMap:
        state = self.state
        storage = state[Code[f"{name}_PRECISION"]] >> 14
        if storage == registers.IN_MEMORY and is_used:
            return feature_map(state, name, shape, _SIZES)
        if storage == 1:
            raise malformed(f"the {name} is in three stacked tiles, which no known stream uses")
        size, signed = element_type(state, name, _SIZES)
        zero_point = sixteen_bits(state[Code[f"{name}_ZERO_POINT"]], signed)
        region = IN_CHAIN if storage == registers.CHAINED else NOWHERE
        return FeatureMap(
            region,
            shape,
            (0, 0, 0, 0),
            shape.width,
            shape.height,
            shape.height,
            0,
            0,
            0,
            False,
            size,
            signed,
            zero_point,
        )

    def _activation_fields(self, ofm: FeatureMap) -> dict[str, Any]:
        state = self.state
        activation = state[Code.ACTIVATION]
        if activation & 31 not in _FUNCTIONS:
            raise malformed(f"the activation has the reserved value {activation:#x}")
        types, built_in = _FUNCTIONS[activation & 31]
        slots = registers.LUT_FUNCTIONS[types][1] // LUT_SLOT_BYTES if types else 0
        return {
            "clamp": tuple(
                sixteen_bits(state[code], ofm.signed) for code in (Code.ACTIVATION_MIN, Code.ACTIVATION_MAX)
            ),
            "is_clamped": not activation & registers.UNCLAMPED,
            "lut_types": types,
            "lut_slot": (activation >> 5 & 7) * slots if types else None,
            "built_in": built_in,
        }

    def _window_fields(self, operation: Operation, ofm: Hwc, starts_from_ifm2: bool) -> dict[str, Any]:
        state = self.state
        shape, fields = window_fields(state, operation, ofm)
        fields["ifm"] = self._map("IFM", shape, is_used=operation is not Operation.NO_POOL)
        if starts_from_ifm2:
            fields["ifm2"] = self._map("IFM2", ofm)
        if operation is Operation.MATMUL:
            fields["ifm2"] = self._map("IFM2", Hwc(1, ofm.depth, shape.depth))
        if operation in (Operation.CONV, Operation.DEPTHWISE, Operation.MATMUL):
            weight_format = state[U85Code.WEIGHT_FORMAT]
            fields |= {"fast_weights": bool(weight_format & 1), "sparse_weights": bool(weight_format & 0x10)}
        if operation in (Operation.CONV, Operation.DEPTHWISE):
            fields["weights"] = ranges(state, Code.WEIGHT_REGION, registers.WEIGHT_BASES[: self.npu.decoders])
        return fields

    def _elementwise_fields(self, operation: Operation, ofm: Hwc) -> dict[str, Any]:
        state, fields = self.state, dict[str, Any]()
        inputs = (("IFM", U85Code.IFM_BROADCAST), ("IFM2", Code.IFM2_BROADCAST))
        for name, code in inputs[: 1 if operation in _UNARY else 2]:
            broadcast = state[code]
            is_scalar = bool(broadcast & registers.SCALAR_BROADCAST)
            shape = Hwc(*(1 if is_scalar or broadcast >> axis & 1 else extent for axis, extent in enumerate(ofm)))
            fields[name.lower()] = source = self._map(name, shape)
            if is_scalar != (source.region == NOWHERE):
                raise malformed(f"the {name}'s precision and broadcast disagree on whether it is a scalar")
            if is_scalar:
                fields["scalar"] = sign_extended(state[U85Code.OP_SCALAR], 32)
        has_second = "ifm2" in fields or operation is Operation.LEAKY_RELU
        scales = (
            self._input_scale(U85Code.IFM_SCALE),
            self._input_scale(U85Code.IFM2_SCALE) if has_second else InputScale(),
        )
        return fields | {"input_scales": scales}

    def _input_scale(self, code: int) -> InputScale:
        param = self.state[code] >> 32
        return InputScale(
            self.state.scale(code), choose(_ROUNDINGS[:2], param >> 13, "an input's rounding"), param >> 6 & 31
        )

    def _resize_fields(self, operation: Operation, ofm: Hwc) -> dict[str, Any]:
        """Its window covers the inputs that each output is made from."""
        state, units, steps, offsets, block_steps = self.state, [], [], [], []
        for axis in "YX":
            unit, packed = state[U85Code[f"RESIZE_{axis}_UNIT_M1"]] + 1, state[U85Code[f"RESIZE_{axis}_STEP"]]
            units.append(unit)
            steps.append((packed >> 32 & 15) * unit + (packed & 0x7FF))
            block_steps.append((packed >> 36 & 0x7FF) * unit + (packed >> 16 & 0x7FF))
            offsets.append(sign_extended(state[U85Code[f"RESIZE_{axis}_OFFSET"]], 12))
        is_nearest = operation is Operation.RESIZE_NEAREST
        height, width = (1, 1) if is_nearest else units
        top, left = (-offset - unit // 2 * is_nearest for offset, unit in zip(offsets, units, strict=True))
        window = Window(height, width, steps[0], steps[1], pad_top=top, pad_left=left, units=(units[0], units[1]))
        shape = Hwc(state[Code.KERNEL_HEIGHT_M1] + 1, state[Code.KERNEL_WIDTH_M1] + 1, ofm.depth)
        if state[Code.IFM2_ZERO_POINT]:
            raise malformed("a resize has a zero point for a second input")
        return {
            "ifm": self._map("IFM", shape),
            "window": window,
            "offsets": tuple(offsets),
            "block_steps": tuple(block_steps),
        }

    def _dma(self, position: int) -> DmaCommand:
        state = self.state
        source, destination = state[Code.DMA0_SRC_REGION], state[Code.DMA0_DST_REGION]
        dimensions, row_bytes = choose((1, 2, 3), source >> 9 & 3, "a DMA's stride mode"), state.address(Code.DMA0_LEN)
        rows = state[Code.DMA0_SIZE0] if dimensions > 1 else 1
        planes = state[Code.DMA0_SIZE1] if dimensions > 2 else 1

        def end(region: int, address: int, strides: int) -> DmaEnd:
            row_stride = state.stride(strides) if dimensions > 1 or region & registers.INDEXED else row_bytes
            plane_stride = state.stride(strides + 1) if dimensions > 2 else rows * row_stride
            return DmaEnd(
                LUT_REGION if region & 0x100 else region & 0xFF, state.address(address), row_stride, plane_stride
            )

        ends = (
            end(source, Code.DMA0_SRC, U85Code.DMA0_SRC_STRIDE0),
            end(destination, Code.DMA0_DST, U85Code.DMA0_DST_STRIDE0),
        )
        indices = None
        if source & destination & registers.INDEXED:
            raise malformed("both ends of a DMA have indices")
        if (source | destination) & registers.INDEXED:
            skip = state.stride(U85Code.DMA0_IDX_SKIP1) if dimensions > 2 else 0
            place = DmaEnd(state[U85Code.DMA0_IDX_REGION], state.address(U85Code.DMA0_IDX), 4, 4 * rows + skip)
            indices = Indices(
                place, (state[U85Code.DMA0_IDX_MAX] & 0xFFFFFFFF) + 1, bool(destination & registers.INDEXED)
            )
        return DmaCommand(position, state.take_unset(), *ends, row_bytes, rows, planes, indices)
