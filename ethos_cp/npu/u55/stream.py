"""Encodes commands as words: only the registers that change, and the waits that byte ranges call for."""

import struct
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from ethos_cp.hw.driver import (
    ACTION_CONFIG,
    ACTION_NOP,
    ACTION_STREAM,
    ENTRY_STREAM,
    LOCAL_ADDRESSES,
    METADATA_TAG,
    PAYLOAD_2_HEADER,
    PAYLOAD_2_TAG,
    PAYLOAD_BIT,
    PAYLOAD_TAG,
    SHARED_ADDRESSES,
)
from ethos_cp.hw.npu import LUT_SLOT_BYTES
from ethos_cp.hw.u55 import registers
from ethos_cp.hw.u55.npus import BANK_BYTES, KERNELS_IN_FLIGHT, LUT_BANKS, U55Npu
from ethos_cp.hw.u55.rates import Traversal
from ethos_cp.hw.u55.registers import (
    BUILT_INS,
    ELEMENTWISE_MODES,
    POOL_MODES,
    ROUNDINGS,
    SCALED_OPERANDS,
    SHRAM_REGION,
    UPSCALES,
    Code,
)
from ethos_cp.ir.program import ELEMENT_BYTES, BuiltIn, Kernel, Operation, Scale, Upscale
from ethos_cp.npu.u55.blockdep import blockdep
from ethos_cp.npu.u55.blocks import as_u55_config
from ethos_cp.options import Options
from ethos_cp.schedule.launches import DmaLaunch, KernelLaunch
from ethos_cp.schedule.placed_views import ByteRange, PlacedView

FIRST_LUT_ACTIVATION = 16
_CLIP_TYPES = {None: 0, "uint8": 2, "int8": 3, "int16": 5}
_UNSCALED = (Operation.MIN, Operation.MAX, Operation.CLZ, Operation.SHR, Operation.SHL)
_MAP_FIELDS = "REGION BASE0 BASE1 BASE2 BASE3 HEIGHT0_M1 HEIGHT1_M1 WIDTH0_M1 STRIDE_Y STRIDE_X STRIDE_C"
_MAP_CODES = {name: [Code[f"{name}_{field}"] for field in _MAP_FIELDS.split()] for name in ("IFM", "IFM2", "OFM")}
_CORE_CODES = (
    ((Code.WEIGHT_BASE, Code.WEIGHT_LENGTH), (Code.SCALE_BASE, Code.SCALE_LENGTH)),
    ((Code.WEIGHT1_BASE, Code.WEIGHT1_LENGTH), (Code.SCALE1_BASE, Code.SCALE1_LENGTH)),
)


class _Accesses(NamedTuple):
    reads: list[ByteRange]
    writes: list[ByteRange]

    def conflict(self, other: "_Accesses") -> bool:
        return _meet(self.writes, other.reads + other.writes) or _meet(self.reads, other.writes)


def _meet(some: list[ByteRange], others: list[ByteRange]) -> bool:
    return any(one.meets(other) for one in some for other in others)


def lut_range(npu: U55Npu, slot: int, size_bytes: int) -> ByteRange:
    start = npu.lut_address + slot * LUT_SLOT_BYTES
    return ByteRange(SHRAM_REGION, start, start + size_bytes)


def payload_of(
    npu: U55Npu, commands: Iterable[KernelLaunch | DmaLaunch], options: Options, sram_bytes: int = 0
) -> bytes:
    """The stream, behind the header that Arm's driver reads."""
    stream = _Stream(npu, options)
    for command in commands:
        if isinstance(command, KernelLaunch):
            stream.add_kernel(command)
        else:
            stream.add_dma(command)
    words = [*stream.words, 0xFFFF << 16 | Code.STOP]
    if options.cop_format == "COP2":
        return _second_header(npu, 4 * len(words), sram_bytes, options) + struct.pack(f"<{len(words)}I", *words)
    start = (len(words) & 0xFFFF) << 16 | len(words) >> 16 << 8 | ACTION_STREAM
    header = [ACTION_CONFIG, npu.config_word, registers.ARCHITECTURE_ID, *[ACTION_NOP] * 3, start]
    return PAYLOAD_TAG + struct.pack(f"<{len(header) + len(words)}I", *header, *words)


def _second_header(npu: U55Npu, stream_bytes: int, sram_bytes: int, options: Options) -> bytes:
    """It has one entry, whose metadata is padded so that the stream starts at byte 64."""
    features = LOCAL_ADDRESSES if options.separate_io_regions else SHARED_ADDRESSES
    file_fields = PAYLOAD_2_TAG, 1, 0, 48 + stream_bytes
    entry_fields = ENTRY_STREAM, 40 + stream_bytes, 36
    metadata = METADATA_TAG, 1, 0, 20, npu.config_word, registers.ARCHITECTURE_ID, features, sram_bytes
    return struct.pack(PAYLOAD_2_HEADER, *file_fields, *entry_fields, *metadata).ljust(64, b"\xff")


class _Stream:
    def __init__(self, npu: U55Npu, options: Options) -> None:
        self.npu, self.options = npu, options
        self.words: list[int] = []
        self._registers: dict[int, int] = {}
        self._kernels: deque[_Accesses] = deque(maxlen=KERNELS_IN_FLIGHT)
        self._dmas: deque[_Accesses] = deque()
        self._previous: KernelLaunch | None = None
        if npu.product:
            self._set(Code.PARALLEL_MODE, npu.cores - 1)

    def add_dma(self, dma: DmaLaunch) -> None:
        self._set(Code.DMA0_SRC_REGION, dma.source.region)
        self._set(Code.DMA0_SRC, dma.source.start)
        self._set(Code.DMA0_DST_REGION, dma.destination.region)
        self._set(Code.DMA0_DST, dma.destination.start)
        self._set(Code.DMA0_LEN, dma.source.end - dma.source.start)
        accesses = _Accesses([], [dma.destination])
        self._wait_for_conflicts(Code.DMA_WAIT, self._dmas, accesses)
        # DMA_START may block while its queue is full, but no stream of Vela's relies on that.
        self._wait(Code.DMA_WAIT, self._dmas, self.npu.dmas_in_flight - 1)
        if dma.destination.region == SHRAM_REGION and self.npu.shares_lut_memory:
            self._wait(Code.KERNEL_WAIT, self._kernels, 0)
        self._wait_for_conflicts(Code.KERNEL_WAIT, self._kernels, accesses)
        if dma.is_held:
            self._wait(Code.KERNEL_WAIT, self._kernels, 1)
        self._dmas.append(accesses)
        self.words.append(Code.DMA_START)

    def add_kernel(self, launch: KernelLaunch) -> None:
        kernel, operation = launch.kernel, launch.kernel.operation
        self._set_inputs(launch)
        self._set_output(launch)
        self._set_block(launch)
        if not operation.is_elementwise:
            self._set_window(launch)
        self._set_weights(launch)
        self._set_scaling(launch)
        self._set_activation(kernel, launch.lut_slot)
        safe = blockdep(self.npu, self._previous, launch, self.options.conservative)
        self._set(Code.BLOCKDEP, min(self.options.max_block_dependency, safe))

        reads = [*(each for ifm in launch.inputs for each in ifm.ranges()), *launch.weights, *launch.scales]
        writes = launch.ofm.ranges()
        if kernel.lut and launch.lut_slot is not None:
            reads.append(lut_range(self.npu, launch.lut_slot, len(kernel.lut.data)))
        elif self.npu.shares_lut_memory:
            writes.append(lut_range(self.npu, 0, LUT_BANKS * BANK_BYTES))
        accesses = _Accesses(reads, writes)
        self._wait_for_conflicts(Code.DMA_WAIT, self._dmas, accesses)
        self._kernels.append(accesses)
        self._previous = launch
        if operation.is_elementwise:
            self.words.append(ELEMENTWISE_MODES.index(operation.name) << 16 | Code.ELEMENTWISE)
        elif operation.name in POOL_MODES:
            self.words.append(POOL_MODES.index(operation.name) << 16 | Code.POOL)
        else:
            self.words.append(Code[operation.name])

    def _wait_for_conflicts(self, code: Code, in_flight: deque[_Accesses], accesses: _Accesses) -> None:
        for newer, other in enumerate(reversed(in_flight)):
            if accesses.conflict(other):
                self._wait(code, in_flight, newer)
                return

    def _wait(self, code: Code, in_flight: deque[_Accesses], most_left: int) -> None:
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
            # The param holds bits 39:32 of an address or a stride, or the shift of a scale.
            self.words += (((value >> 32) & 0xFF) << 16 | code, value & 0xFFFFFFFF)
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
        # Vela also keeps up the registers that a map does not use.
        set_ignored = self._set if self.options.conservative else self._set_unused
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

    def _set_inputs(self, launch: KernelLaunch) -> None:
        kernel, ifm, scaling = launch.kernel, launch.inputs[0], launch.kernel.operand_scaling
        self._set_map("IFM", ifm)
        self._set(Code.IFM_DEPTH_M1, ifm.depth - 1)
        self._set(Code.IFM_ZERO_POINT, kernel.ifm.zero_point)
        scaled, rounding = SCALED_OPERANDS.index(scaling.scaled.name), ROUNDINGS.index(scaling.rounding.name)
        self._set(Code.IFM_PRECISION, _precision(ifm, 2) | scaled << 8 | rounding << 14)
        upscale = Upscale.NONE if kernel.operation.is_elementwise else kernel.window.upscale
        self._set(Code.IFM_UPSCALE, UPSCALES.index(upscale.name))
        if kernel.ifm2:
            second, ofm = launch.inputs[1], launch.ofm
            self._set_map("IFM2", second)
            self._set(Code.IFM2_ZERO_POINT, kernel.ifm2.zero_point)
            self._set(Code.IFM2_PRECISION, _precision(second, 2))
            repeats = (second.height < ofm.height) | (second.width < ofm.width) << 1 | (second.depth < ofm.depth) << 2
            self._set(Code.IFM2_BROADCAST, repeats | kernel.swapped << 6)
        elif kernel.scalar is not None:
            self._set(Code.IFM2_SCALAR, kernel.scalar)
            self._set(Code.IFM2_ZERO_POINT, kernel.scalar_zero_point)
            self._set(Code.IFM2_PRECISION, _precision(ifm._replace(bricked=False), 2))
            self._set(Code.IFM2_BROADCAST, 1 << 7 | kernel.swapped << 6)

    def _set_output(self, launch: KernelLaunch) -> None:
        kernel, ofm = launch.kernel, launch.ofm
        self._set_map("OFM", ofm)
        self._set(Code.OFM_HEIGHT_M1, ofm.height - 1)
        self._set(Code.OFM_WIDTH_M1, ofm.width - 1)
        self._set(Code.OFM_DEPTH_M1, ofm.depth - 1)
        self._set(Code.OFM_ZERO_POINT, kernel.ofm.zero_point)
        global_scale = not kernel.weights and kernel.operation not in _UNSCALED
        rounding = ROUNDINGS.index(kernel.rounding.name)
        self._set(Code.OFM_PRECISION, _precision(ofm, 1) | global_scale << 8 | rounding << 14)

    def _set_block(self, launch: KernelLaunch) -> None:
        block, shram = launch.plan.config.block, as_u55_config(launch.plan.config).shram
        self._set(Code.OFM_BLK_HEIGHT_M1, block.height - 1)
        self._set(Code.OFM_BLK_WIDTH_M1, block.width - 1)
        self._set(Code.OFM_BLK_DEPTH_M1, block.depth - 1)
        self._set(Code.IFM_IB_END, shram.input_end)
        self._set(Code.AB_START, shram.accumulator_start)
        if launch.kernel.ifm2 or launch.kernel.scalar is not None:
            self._set(Code.IFM2_IB_START, shram.second_input_start)
        self._set(Code.ACC_FORMAT, int(shram.accumulator_bits == 40))

    def _set_window(self, launch: KernelLaunch) -> None:
        window = launch.kernel.window
        for code, padding in enumerate(launch.padding, Code.IFM_PAD_TOP):
            self._set(code, padding)
        self._set(Code.KERNEL_HEIGHT_M1, window.span_y - 1)
        self._set(Code.KERNEL_WIDTH_M1, window.span_x - 1)
        x, y = window.stride_x - 1, window.stride_y - 1
        strides = x & 1 | (y & 1) << 1 | x >> 1 << 6 | y >> 1 << 9
        dilations = (window.dilation_x - 1) << 3 | (window.dilation_y - 1) << 4
        part_kernel_first = as_u55_config(launch.plan.config).traversal is Traversal.PART_KERNEL_FIRST
        self._set(Code.KERNEL_STRIDE, strides | dilations | part_kernel_first << 2)

    def _set_weights(self, launch: KernelLaunch) -> None:
        if not launch.weights:
            return
        self._set(Code.WEIGHT_REGION, launch.weights[0].region)
        self._set(Code.SCALE_REGION, launch.scales[0].region)
        for codes, ranges in zip(_CORE_CODES, zip(launch.weights, launch.scales, strict=True), strict=False):
            for (base, length), each in zip(codes, ranges, strict=True):
                (self._set if each.end > each.start else self._set_unused)(base, each.start)
                self._set(length, each.end - each.start)

    def _set_scaling(self, launch: KernelLaunch) -> None:
        kernel, scale = launch.kernel, launch.kernel.scale
        if kernel.weights:
            return
        if kernel.operation is Operation.AVERAGE_POOL and any(launch.padding):
            scale = None  # in a command with padding the hardware divides by itself
        self._set_scale(Code.OFM_SCALE, scale or Scale())
        if kernel.operation in (Operation.ADD, Operation.SUB):
            self._set_scale(Code.OPA_SCALE, kernel.operand_scaling.opa)
            self._set(Code.OPB_SCALE, kernel.operand_scaling.opb)

    def _set_scale(self, code: Code, scale: Scale) -> None:
        self._set(code, int(scale.shift) << 32 | int(scale.multiplier))

    def _set_activation(self, kernel: Kernel, lut_slot: int | None) -> None:
        function = BUILT_INS[kernel.activation.name] if isinstance(kernel.activation, BuiltIn) else 0
        if lut_slot is not None:
            function = FIRST_LUT_ACTIVATION + lut_slot
        dtype = kernel.clip_type or kernel.ofm.dtype
        bits = min(16, 8 * ELEMENT_BYTES[dtype])
        lowest = 0 if dtype.startswith("u") else -(1 << bits - 1)
        low, high = kernel.clamp or (lowest, lowest + (1 << bits) - 1)
        self._set(Code.ACTIVATION, function | _CLIP_TYPES[kernel.clip_type] << 12)
        self._set(Code.ACTIVATION_MIN, low)
        self._set(Code.ACTIVATION_MAX, high)


def _precision(part: PlacedView, size_bit: int) -> int:
    signed = not part.view.dtype.startswith("u")
    return signed | (part.view.element_bytes.bit_length() - 1) << size_bit | part.bricked << 6
