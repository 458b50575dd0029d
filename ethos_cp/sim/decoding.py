"""Reads the instructions and the registers that all families share."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from enum import IntEnum
from typing import Any, TypeVar

from ethos_cp.hw.driver import PAYLOAD_BIT
from ethos_cp.hw.npu import BRICK_CHANNELS, Hwc, Npu
from ethos_cp.hw.registers import UPSCALES, Code
from ethos_cp.ir.program import Operation, Scale, Upscale, Window
from ethos_cp.sim.commands import Command, DmaCommand, DmaWait, FeatureMap, KernelCommand, KernelWait, Range, Stop
from ethos_cp.sim.payload import malformed

T = TypeVar("T")

_FIRST_REGISTER = 0x100
_UPSCALES = tuple(Upscale[name] for name in UPSCALES)
_MAP_FIELDS = ("PRECISION", "REGION", "ZERO_POINT", "WIDTH0_M1", "HEIGHT0_M1", "HEIGHT1_M1", "BASE0", "STRIDE_X")

_MAP_CODES = {name: [int(Code[f"{name}_{field}"]) for field in _MAP_FIELDS] for name in ("IFM", "IFM2", "OFM")}


def choose(choices: Sequence[T], value: int, field: str) -> T:
    if value >= len(choices):
        raise malformed(f"{field} has the reserved value {value}")
    return choices[value]


def sign_extended(value: int, bits: int) -> int:
    value &= (1 << bits) - 1
    return value - (value >> (bits - 1) << bits)


def sixteen_bits(value: int, signed: bool) -> int:
    return sign_extended(value, 16) if signed else value


class Registers(dict[int, int]):
    """A two-word register holds `param << 32 | payload`. Reading one that was never set is noted."""

    def __init__(self, npu: Npu, codes: Mapping[str, IntEnum]) -> None:
        self.npu = npu
        self.codes = {int(code): code for code in codes.values()}
        self._address_mask = (1 << npu.address_bits) - 1
        self._unset: set[int] = set()

    def __missing__(self, code: int) -> int:
        self._unset.add(code)
        return 0

    def take_unset(self) -> tuple[IntEnum, ...]:
        unset, self._unset = self._unset, set()
        return tuple(self.codes[code] for code in sorted(unset)) if unset else ()

    def address(self, code: int) -> int:
        return self[code] & self._address_mask

    def stride(self, code: int) -> int:
        return sign_extended(self[code], self.npu.address_bits)

    def scale(self, code: int) -> Scale:
        return Scale(self[code] & 0xFFFFFFFF, self[code] >> 32 & 0x3F)

    def sides(self, height: int, width: int, depth: int) -> Hwc:
        return Hwc(self[height] + 1, self[width] + 1, self[depth] + 1)

    @property
    def ofm_shape(self) -> Hwc:
        return self.sides(Code.OFM_HEIGHT_M1, Code.OFM_WIDTH_M1, Code.OFM_DEPTH_M1)

    @property
    def block(self) -> Hwc:
        return self.sides(Code.OFM_BLK_HEIGHT_M1, Code.OFM_BLK_WIDTH_M1, Code.OFM_BLK_DEPTH_M1)


Start = Callable[[int, int, int], KernelCommand | DmaCommand]  # from the position, code and param of its instruction


def commands_of(words: Sequence[int], state: Registers, start: Start) -> Iterator[Command]:
    """As far as the STOP."""
    for position, code, value in instructions(words, state.codes):
        if code >= _FIRST_REGISTER:
            state[code] = value
        elif code == Code.DMA_WAIT:
            yield DmaWait(position, value & 0xF)
        elif code == Code.KERNEL_WAIT:
            yield KernelWait(position, value & 0xF)
        elif code == Code.STOP:
            yield Stop(position)
            return
        elif code not in (Code.IRQ, Code.PMU_MASK):
            yield start(position, code, value)
    raise malformed("the command stream has no STOP")


def instructions(words: Sequence[int], codes: Container[int]) -> Iterator[tuple[int, int, int]]:
    """The position, code and value of each instruction."""
    numbered = enumerate(words)
    for position, word in numbered:
        code, value = word & 0xFFFF, word >> 16
        if code not in codes:
            raise malformed(f"word {position} of the command stream has the unknown code {code:#06x}")
        if code & PAYLOAD_BIT:
            if position + 1 == len(words):
                raise malformed("the command stream ends inside an instruction")
            value = value << 32 | next(numbered)[1]
        yield position, code, value


def element_type(state: Registers, name: str, sizes: Sequence[int]) -> tuple[int, bool]:
    """The bytes of an element, and whether it is signed."""
    precision = state[_MAP_CODES[name][0]]
    return choose(sizes, precision >> (1 if name == "OFM" else 2) & 3, "an element size"), bool(precision & 1)


def feature_map(state: Registers, name: str, shape: Hwc, sizes: Sequence[int] = (1, 2, 4)) -> FeatureMap:
    """Reads only the registers of the tiles and strides that the shape uses, since a stream need set no others."""
    precision_code, region, zero_point, width0_m1, height0_m1, height1_m1, base, stride_x = _MAP_CODES[name]
    (size, signed), bricked = element_type(state, name, sizes), bool(state[precision_code] & 0x40)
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
        sixteen_bits(state[zero_point], signed),
    )


def window_fields(state: Registers, operation: Operation, ofm: Hwc) -> tuple[Hwc, dict[str, Any]]:
    """The shape of the IFM, which no register holds, and the fields of a command that describe its window."""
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
        upscale=choose(_UPSCALES, state[Code.IFM_UPSCALE], "the upscaling mode"),
    )
    pad_bottom, pad_right = state[Code.IFM_PAD_BOTTOM], state[Code.IFM_PAD_RIGHT]
    rows = (ofm.height - 1) * window.stride_y + window.span_y - window.pad_top - pad_bottom
    columns = (ofm.width - 1) * window.stride_x + window.span_x - window.pad_left - pad_right
    depth = state[Code.IFM_DEPTH_M1] + 1 if operation.mixes_channels else ofm.depth
    shape = Hwc(max(0, -(-rows // window.zoom)), max(0, -(-columns // window.zoom)), depth)
    paddings = {"pad_bottom": pad_bottom, "pad_right": pad_right}
    return shape, {"window": window, "part_kernel_first": bool(stride & 4), **paddings}


def ranges(state: Registers, region: int, bases: Sequence[int]) -> tuple[Range, ...]:
    """The base of an idle decoder does not matter."""
    sizes = [state[base + 1] & 0xFFFFFFFF for base in bases]
    return tuple(
        Range(state[region], state.address(base) if size_bytes or base == bases[0] else 0, size_bytes)
        for base, size_bytes in zip(bases, sizes, strict=True)
    )
