"""How much of the NPU's internal memory a command needs, in banks."""

from ethos_cp.hw.npu import SUB_KERNEL_SIDE
from ethos_cp.hw.u55.npus import BANK_BYTES, LUT_BANKS, OUTPUT_BANKS, U55Npu
from ethos_cp.integers import round_up
from ethos_cp.ir.program import Upscale
from ethos_cp.sim.family import BankUse
from ethos_cp.sim.u55.decoded import U55Command


def ifm_banks(command: U55Command, npu: U55Npu) -> int:
    window, block, size = command.window, command.block, command.ifm.element_bytes

    def side(outputs: int, stride: int, span: int, micro_block: int) -> int:
        inputs = (outputs - 1) * stride + min(span, SUB_KERNEL_SIDE) + (window.upscale is Upscale.NEAREST)
        return round_up(-(-inputs // window.zoom), micro_block)

    depth = block.depth
    if command.operation.mixes_channels:
        depth = round_up(min(command.ifm.shape.depth, command.slice_depth), 4 if size == 2 else 8)
    height = side(block.height, window.stride_y, window.span_y, npu.micro_block.height)
    width = side(block.width, window.stride_x, window.span_x, npu.micro_block.width)
    granule = npu.ifm32_granule_banks if size == 4 else npu.ifm_granule_banks
    return _double_buffered(height * width * round_up(depth * size, 8), granule)


def accumulator_banks(command: U55Command, npu: U55Npu) -> int:
    if command.operation.is_elementwise:
        return 0
    height, width, depth = command.block
    if npu.micro_block.height == 2 and command.ofm.shape.height == 1 and command.window.height == 1:
        height = 1
    size, granule = (5, npu.acc40_granule_banks) if command.wide_accumulators else (4, npu.acc32_granule_banks)
    return _double_buffered(height * width * round_up(depth, 8) * size, granule)


def usable_banks(command: U55Command, npu: U55Npu) -> int:
    return npu.banks if command.destroys_luts(npu) else npu.banks - LUT_BANKS


def _double_buffered(size_bytes: int, granule: int) -> int:
    return round_up(2 * -(-size_bytes // BANK_BYTES), granule)


def bank_use(command: U55Command, npu: U55Npu) -> BankUse:
    inputs = ifm_banks(command, npu) * len(command.inputs)
    accumulators, usable = accumulator_banks(command, npu), usable_banks(command, npu)
    free = usable - OUTPUT_BANKS - inputs - accumulators
    return BankUse(OUTPUT_BANKS, inputs, accumulators, npu.banks - usable, free)
