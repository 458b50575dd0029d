"""Encodes commands as words: only the registers that change, and the waits that byte ranges call for."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ethos_cp.hw.driver import PAYLOAD_BIT
from ethos_cp.hw.npu import KERNELS_IN_FLIGHT, LUT_SLOT_BYTES, LUT_SLOTS, Npu
from ethos_cp.hw.registers import LUT_REGION, Code
from ethos_cp.ir.program import ELEMENT_BYTES, Kernel, View
from ethos_cp.npu.header import with_header
from ethos_cp.options import Options
from ethos_cp.schedule.launches import DmaLaunch, KernelLaunch, lut_range
from ethos_cp.schedule.placed_views import ByteRange, PlacedView

OFM_SIDES = Code.OFM_HEIGHT_M1, Code.OFM_WIDTH_M1, Code.OFM_DEPTH_M1
BLOCK_SIDES = Code.OFM_BLK_HEIGHT_M1, Code.OFM_BLK_WIDTH_M1, Code.OFM_BLK_DEPTH_M1
_MAP_FIELDS = "REGION BASE0 BASE1 BASE2 BASE3 HEIGHT0_M1 HEIGHT1_M1 WIDTH0_M1 STRIDE_Y STRIDE_X STRIDE_C"

_MAP_CODES = {name: [Code[f"{name}_{field}"] for field in _MAP_FIELDS.split()] for name in ("IFM", "IFM2", "OFM")}


class Accesses(NamedTuple):
    reads: list[ByteRange]
    writes: list[ByteRange]

    def conflict(self, other: "Accesses") -> bool:
        return _meet(self.writes, other.reads + other.writes) or _meet(self.reads, other.writes)


def _meet(some: list[ByteRange], others: list[ByteRange]) -> bool:
    return any(one.meets(other) for one in some for other in others)


def precision(view: View, bricked: bool, size_bit: int) -> int:
    signed = not view.dtype.startswith("u")
    return signed | (view.element_bytes.bit_length() - 1) << size_bit | bricked << 6


def clamp_of(kernel: Kernel) -> tuple[int, int]:
    """What its registers hold, which have 16 bits."""
    dtype = kernel.clip_type or kernel.ofm.dtype
    bits = min(16, 8 * ELEMENT_BYTES[dtype])
    lowest = 0 if dtype.startswith("u") else -(1 << bits - 1)
    return kernel.clamp or (lowest, lowest + (1 << bits) - 1)


class StreamWriter(ABC):
    """Writes one stream. Each family adds its kernels."""

    keeps_up_unused = False  # the registers that a map does not use, as Vela does

    def __init__(self, npu: Npu, options: Options) -> None:
        self.npu, self.options = npu, options
        self.words: list[int] = []
        self._registers: dict[int, int] = {}
        self._kernels: deque[Accesses] = deque(maxlen=KERNELS_IN_FLIGHT)
        self._dmas: deque[Accesses] = deque()
        self._previous: KernelLaunch | None = None

    def payload(self, commands: Iterable[KernelLaunch | DmaLaunch], sram_bytes: int) -> bytes:
        """The stream, behind the header that Arm's driver reads."""
        for command in commands:
            if isinstance(command, KernelLaunch):
                self.add_kernel(command)
            else:
                self.add_dma(command)
        return with_header([*self.words, 0xFFFF << 16 | Code.STOP], self.npu, sram_bytes, self.options)

    @abstractmethod
    def add_kernel(self, launch: KernelLaunch) -> None: ...

    def add_dma(self, dma: DmaLaunch) -> None:
        self._set(Code.DMA0_SRC_REGION, dma.source.region)
        self._set(Code.DMA0_SRC, dma.source.start)
        self._set(Code.DMA0_DST_REGION, dma.destination.region)
        self._set(Code.DMA0_DST, dma.destination.start)
        self._set(Code.DMA0_LEN, dma.source.end - dma.source.start)
        self._start_dma(Accesses([], [dma.destination]), dma.is_held)

    def _start_dma(self, accesses: Accesses, is_held: bool = False) -> None:
        self._wait_for_conflicts(Code.DMA_WAIT, self._dmas, accesses)
        # DMA_START may block while its queue is full, but no stream of Vela's relies on that.
        self._wait(Code.DMA_WAIT, self._dmas, self.npu.dmas_in_flight - 1)
        if accesses.writes[0].region == LUT_REGION and self.npu.shares_lut_memory:
            self._wait(Code.KERNEL_WAIT, self._kernels, 0)
        self._wait_for_conflicts(Code.KERNEL_WAIT, self._kernels, accesses)
        if is_held:
            self._wait(Code.KERNEL_WAIT, self._kernels, 1)
        self._dmas.append(accesses)
        self.words.append(Code.DMA_START)

    def _await_transfers(self, launch: KernelLaunch) -> None:
        """Comes just before a kernel starts, and notes what it then uses."""
        reads = [*(each for ifm in launch.inputs for each in ifm.ranges()), *launch.weights, *launch.scales]
        writes = launch.ofm.ranges()
        if (lut := launch.kernel.lut) and launch.lut_slot is not None:
            reads.append(lut_range(self.npu, launch.lut_slot, len(lut.data)))
        elif self.npu.shares_lut_memory:
            writes.append(lut_range(self.npu, 0, LUT_SLOTS * LUT_SLOT_BYTES))
        accesses = Accesses(reads, writes)
        self._wait_for_conflicts(Code.DMA_WAIT, self._dmas, accesses)
        self._kernels.append(accesses)
        self._previous = launch

    def _wait_for_conflicts(self, code: Code, in_flight: deque[Accesses], accesses: Accesses) -> None:
        for newer, other in enumerate(reversed(in_flight)):
            if accesses.conflict(other):
                self._wait(code, in_flight, newer)
                return

    def _wait(self, code: Code, in_flight: deque[Accesses], most_left: int) -> None:
        if len(in_flight) > most_left:
            most_left = 0 if code is Code.DMA_WAIT and self.options.conservative else most_left
            self.words.append(most_left << 16 | code)
        while len(in_flight) > most_left:
            in_flight.popleft()

    def _set(self, code: int, value: int) -> None:
        if self._registers.get(code) == value:
            return
        self._registers[code] = value
        if code & PAYLOAD_BIT:
            # The param holds bits 39:32 of an address or a stride, or further fields.
            self.words += (((value >> 32) & (0xFF if value < 0 else 0xFFFF)) << 16 | code, value & 0xFFFFFFFF)
        else:
            self.words.append((value & 0xFFFF) << 16 | code)

    def _set_unused(self, code: int, value: int) -> None:
        """A register that the command ignores is set once, so that none is ever left at its reset value."""
        if code not in self._registers:
            self._set(code, value)

    def _set_map(self, name: str, part: PlacedView) -> None:
        region, base0, base1, base2, base3, height0, height1, width0, stride_y, stride_x, stride_c = _MAP_CODES[name]
        self._set(region, part.region)
        self._set(base0, part.top_base)
        self._set(height0, part.top_rows - 1)
        self._set(width0, part.width - 1)
        set_ignored = self._set if self.keeps_up_unused or self.options.conservative else self._set_unused
        if part.top_rows < part.height:
            self._set(base2, part.wrapped_base)
        else:
            set_ignored(base2, 0)
        set_ignored(base1, 0)
        set_ignored(base3, 0)
        set_ignored(height1, part.top_rows - 1)
        self._set(stride_y, part.stride_y)
        self._set(stride_x, part.stride_x)
        if part.bricked:
            self._set(stride_c, part.stride_c)
        else:
            set_ignored(stride_c, part.view.element_bytes)

    def _set_window(self, launch: KernelLaunch, part_kernel_first: bool) -> None:
        window = launch.kernel.window
        for code, padding in enumerate(launch.padding, Code.IFM_PAD_TOP):
            self._set(code, padding)
        self._set(Code.KERNEL_HEIGHT_M1, window.span_y - 1)
        self._set(Code.KERNEL_WIDTH_M1, window.span_x - 1)
        x, y = window.stride_x - 1, window.stride_y - 1
        strides = x & 1 | (y & 1) << 1 | x >> 1 << 6 | y >> 1 << 9
        dilations = (window.dilation_x - 1) << 3 | (window.dilation_y - 1) << 4
        self._set(Code.KERNEL_STRIDE, strides | dilations | part_kernel_first << 2)

    def _set_sides(self, codes: Sequence[int], sides: Sequence[int]) -> None:
        for code, side in zip(codes, sides, strict=True):
            self._set(code, side - 1)

    def _set_range(self, base: int, place: ByteRange) -> None:
        """Its length is the next register."""
        (self._set if place.end > place.start else self._set_unused)(base, place.start)
        self._set(base + 1, place.end - place.start)
