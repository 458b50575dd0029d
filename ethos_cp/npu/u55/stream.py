"""Encodes commands as words: only the registers that change, and the waits that byte ranges call for."""

import struct
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from ethos_cp.hw.driver import ACTION_CONFIG, ACTION_NOP, ACTION_STREAM, PAYLOAD_BIT, PAYLOAD_TAG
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
from ethos_cp.lower.machinery.scaling import average_scale
from ethos_cp.npu.u55.blockdep import blockdep
from ethos_cp.options import Options
from ethos_cp.schedule.launches import Copy, Work
from ethos_cp.schedule.placed_views import Map, Span

FIRST_TABLE_ACTIVATION = 16
_CLIP_TYPES = {None: 0, "uint8": 2, "int8": 3, "int16": 5}
_UNSCALED = (Operation.MIN, Operation.MAX, Operation.CLZ, Operation.SHR, Operation.SHL)
_MAP_FIELDS = "REGION BASE0 BASE1 BASE2 BASE3 HEIGHT0_M1 HEIGHT1_M1 WIDTH0_M1 STRIDE_Y STRIDE_X STRIDE_C"
_MAP_CODES = {name: [Code[f"{name}_{field}"] for field in _MAP_FIELDS.split()] for name in ("IFM", "IFM2", "OFM")}
_CORE_CODES = (
    ((Code.WEIGHT_BASE, Code.WEIGHT_LENGTH), (Code.SCALE_BASE, Code.SCALE_LENGTH)),
    ((Code.WEIGHT1_BASE, Code.WEIGHT1_LENGTH), (Code.SCALE1_BASE, Code.SCALE1_LENGTH)),
)


class _Accesses(NamedTuple):
    reads: list[Span]
    writes: list[Span]

    def conflict(self, other: "_Accesses") -> bool:
        return _meet(self.writes, other.reads + other.writes) or _meet(self.reads, other.writes)


def _meet(some: list[Span], others: list[Span]) -> bool:
    return any(one.meets(other) for one in some for other in others)


def table_span(npu: U55Npu, slot: int, size_bytes: int) -> Span:
    start = npu.lut_address + slot * LUT_SLOT_BYTES
    return Span(SHRAM_REGION, start, start + size_bytes)


def payload_of(npu: U55Npu, commands: Iterable[Work | Copy], options: Options) -> bytes:
    """The stream, behind the header that Arm's driver reads."""
    stream = _Stream(npu, options)
    for command in commands:
        stream.add_work(command) if isinstance(command, Work) else stream.add_copy(command)
    words = [*stream.words, 0xFFFF << 16 | Code.STOP]
    start = (len(words) & 0xFFFF) << 16 | len(words) >> 16 << 8 | ACTION_STREAM
    header = [ACTION_CONFIG, npu.config_word, registers.ARCHITECTURE_ID, *[ACTION_NOP] * 3, start]
    return PAYLOAD_TAG + struct.pack(f"<{len(header) + len(words)}I", *header, *words)


class _Stream:
    def __init__(self, npu: U55Npu, options: Options) -> None:
        self.npu, self.options = npu, options
        self.words: list[int] = []
        self._registers: dict[int, int] = {}
        self._kernels: deque[_Accesses] = deque(maxlen=KERNELS_IN_FLIGHT)
        self._copies: deque[_Accesses] = deque()
        self._previous: Work | None = None
        if npu.product:
            self._set(Code.PARALLEL_MODE, npu.cores - 1)

    def add_copy(self, copy: Copy) -> None:
        self._set(Code.DMA0_SRC_REGION, copy.source.region)
        self._set(Code.DMA0_SRC, copy.source.start)
        self._set(Code.DMA0_DST_REGION, copy.destination.region)
        self._set(Code.DMA0_DST, copy.destination.start)
        self._set(Code.DMA0_LEN, copy.source.end - copy.source.start)
        accesses = _Accesses([], [copy.destination])
        self._wait_for_conflicts(Code.DMA_WAIT, self._copies, accesses)
        # DMA_START may block while its queue is full, but no stream of Vela's relies on that.
        self._wait(Code.DMA_WAIT, self._copies, self.npu.dmas_in_flight - 1)
        if copy.destination.region == SHRAM_REGION and self.npu.shares_lut_memory:
            self._wait(Code.KERNEL_WAIT, self._kernels, 0)
        self._wait_for_conflicts(Code.KERNEL_WAIT, self._kernels, accesses)
        if copy.is_held:
            self._wait(Code.KERNEL_WAIT, self._kernels, 1)
        self._copies.append(accesses)
        self.words.append(Code.DMA_START)

    def add_work(self, work: Work) -> None:
        kernel, operation = work.kernel, work.kernel.operation
        self._set_inputs(work)
        self._set_output(work)
        self._set_block(work)
        if not operation.is_elementwise:
            self._set_window(work)
        self._set_weights(work)
        self._set_scaling(work)
        self._set_activation(kernel, work.table_slot)
        safe = blockdep(self.npu, self._previous, work, self.options.conservative)
        self._set(Code.BLOCKDEP, min(self.options.max_block_dependency, safe))

        accesses = _Accesses([span for ifm in work.inputs for span in ifm.spans()], work.ofm.spans())
        accesses.reads.extend((*work.weights, *work.scales))
        if kernel.lut and work.table_slot is not None:
            accesses.reads.append(table_span(self.npu, work.table_slot, len(kernel.lut.data)))
        elif self.npu.shares_lut_memory:
            accesses.writes.append(table_span(self.npu, 0, LUT_BANKS * BANK_BYTES))
        self._wait_for_conflicts(Code.DMA_WAIT, self._copies, accesses)
        self._kernels.append(accesses)
        self._previous = work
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

    def _set_map(self, name: str, part: Map) -> None:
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

    def _set_inputs(self, work: Work) -> None:
        kernel, ifm, scaling = work.kernel, work.inputs[0], work.kernel.operand_scaling
        self._set_map("IFM", ifm)
        self._set(Code.IFM_DEPTH_M1, ifm.depth - 1)
        self._set(Code.IFM_ZERO_POINT, kernel.ifm.zero_point)
        scaled, rounding = SCALED_OPERANDS.index(scaling.scaled.name), ROUNDINGS.index(scaling.rounding.name)
        self._set(Code.IFM_PRECISION, _precision(ifm, 2) | scaled << 8 | rounding << 14)
        upscale = Upscale.NONE if kernel.operation.is_elementwise else kernel.window.upscale
        self._set(Code.IFM_UPSCALE, UPSCALES.index(upscale.name))
        if kernel.ifm2:
            second, ofm = work.inputs[1], work.ofm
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

    def _set_output(self, work: Work) -> None:
        kernel, ofm = work.kernel, work.ofm
        self._set_map("OFM", ofm)
        self._set(Code.OFM_HEIGHT_M1, ofm.height - 1)
        self._set(Code.OFM_WIDTH_M1, ofm.width - 1)
        self._set(Code.OFM_DEPTH_M1, ofm.depth - 1)
        self._set(Code.OFM_ZERO_POINT, kernel.ofm.zero_point)
        global_scale = not kernel.weights and kernel.operation not in _UNSCALED
        rounding = ROUNDINGS.index(kernel.rounding.name)
        self._set(Code.OFM_PRECISION, _precision(ofm, 1) | global_scale << 8 | rounding << 14)

    def _set_block(self, work: Work) -> None:
        block, shram = work.plan.block, work.plan.shram
        self._set(Code.OFM_BLK_HEIGHT_M1, block.height - 1)
        self._set(Code.OFM_BLK_WIDTH_M1, block.width - 1)
        self._set(Code.OFM_BLK_DEPTH_M1, block.depth - 1)
        self._set(Code.IFM_IB_END, shram.input_end)
        self._set(Code.AB_START, shram.accumulator_start)
        if work.kernel.ifm2 or work.kernel.scalar is not None:
            self._set(Code.IFM2_IB_START, shram.second_input_start)
        self._set(Code.ACC_FORMAT, int(shram.accumulator_bits == 40))

    def _set_window(self, work: Work) -> None:
        window = work.kernel.window
        for code, padding in enumerate(work.padding, Code.IFM_PAD_TOP):
            self._set(code, padding)
        self._set(Code.KERNEL_HEIGHT_M1, window.span_y - 1)
        self._set(Code.KERNEL_WIDTH_M1, window.span_x - 1)
        x, y = window.stride_x - 1, window.stride_y - 1
        strides = x & 1 | (y & 1) << 1 | x >> 1 << 6 | y >> 1 << 9
        dilations = (window.dilation_x - 1) << 3 | (window.dilation_y - 1) << 4
        self._set(Code.KERNEL_STRIDE, strides | dilations | (work.plan.traversal is Traversal.PART_KERNEL_FIRST) << 2)

    def _set_weights(self, work: Work) -> None:
        if not work.weights:
            return
        self._set(Code.WEIGHT_REGION, work.weights[0].region)
        self._set(Code.SCALE_REGION, work.scales[0].region)
        for codes, spans in zip(_CORE_CODES, zip(work.weights, work.scales, strict=True), strict=False):
            for (base, length), span in zip(codes, spans, strict=True):
                (self._set if span.end > span.start else self._set_unused)(base, span.start)
                self._set(length, span.end - span.start)

    def _set_scaling(self, work: Work) -> None:
        kernel, scale = work.kernel, work.kernel.scale
        if kernel.weights:
            return
        if scale is None and kernel.operation is Operation.AVERAGE_POOL and not any(work.padding):
            # The hardware divides by itself only in a command with padding.
            scale = average_scale(kernel.window.height * kernel.window.width)
        self._set_scale(Code.OFM_SCALE, scale or Scale())
        if kernel.operation in (Operation.ADD, Operation.SUB):
            self._set_scale(Code.OPA_SCALE, kernel.operand_scaling.opa)
            self._set(Code.OPB_SCALE, kernel.operand_scaling.opb)

    def _set_scale(self, code: Code, scale: Scale) -> None:
        self._set(code, int(scale.shift) << 32 | int(scale.multiplier))

    def _set_activation(self, kernel: Kernel, table_slot: int | None) -> None:
        function = BUILT_INS[kernel.activation.name] if isinstance(kernel.activation, BuiltIn) else 0
        if table_slot is not None:
            function = FIRST_TABLE_ACTIVATION + table_slot
        dtype = kernel.clip_type or kernel.ofm.dtype
        bits = min(16, 8 * ELEMENT_BYTES[dtype])
        lowest = 0 if dtype.startswith("u") else -(1 << bits - 1)
        low, high = kernel.clamp or (lowest, lowest + (1 << bits) - 1)
        self._set(Code.ACTIVATION, function | _CLIP_TYPES[kernel.clip_type] << 12)
        self._set(Code.ACTIVATION_MIN, low)
        self._set(Code.ACTIVATION_MAX, high)


def _precision(part: Map, size_bit: int) -> int:
    signed = not part.view.dtype.startswith("u")
    return signed | (part.view.element_bytes.bit_length() - 1) << size_bit | part.bricked << 6
