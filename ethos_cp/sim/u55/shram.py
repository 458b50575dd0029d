"""How much of the NPU's internal memory a command needs, in banks."""

from ethos_cp.hw.u55.npus import BANK_BYTES, LUT_BANKS, SUB_KERNEL_SIDE, U55Npu
from ethos_cp.hw.u55.registers import SHRAM_REGION
from ethos_cp.integers import round_up
from ethos_cp.ir.image import NpuCall
from ethos_cp.ir.program import Upscale
from ethos_cp.sim.memory_map import MappedRegion, MemoryMap
from ethos_cp.sim.u55.decoded import KernelCommand


def ifm_slice_depth(command: KernelCommand) -> int:
    """How many input channels one job of a convolution or a reduce-sum takes."""
    return 16 if command.part_kernel_first or command.ifm.element_bytes == 2 else 32


def ifm_banks(command: KernelCommand, npu: U55Npu) -> int:
    window, block, size = command.window, command.block, command.ifm.element_bytes

    def side(outputs: int, stride: int, span: int, micro_block: int) -> int:
        inputs = (outputs - 1) * stride + min(span, SUB_KERNEL_SIDE) + (window.upscale is Upscale.NEAREST)
        return round_up(-(-inputs // window.zoom), micro_block)

    depth = block.depth
    if command.operation.mixes_channels:
        depth = round_up(min(command.ifm.shape.depth, ifm_slice_depth(command)), 4 if size == 2 else 8)
    height = side(block.height, window.stride_y, window.span_y, npu.micro_block.height)
    width = side(block.width, window.stride_x, window.span_x, npu.micro_block.width)
    granule = npu.ifm32_granule_banks if size == 4 else npu.ifm_granule_banks
    return _double_buffered(height * width * round_up(depth * size, 8), granule)


def accumulator_banks(command: KernelCommand, npu: U55Npu) -> int:
    if command.operation.is_elementwise:
        return 0
    height, width, depth = command.block
    if npu.micro_block.height == 2 and command.ofm.shape.height == 1 and command.window.height == 1:
        height = 1
    size, granule = (5, npu.acc40_granule_banks) if command.wide_accumulators else (4, npu.acc32_granule_banks)
    return _double_buffered(height * width * round_up(depth, 8) * size, granule)


def destroys_luts(command: KernelCommand, npu: U55Npu) -> bool:
    """No register says where the accumulators end, so any command that may use the table banks is taken to."""
    return npu.shares_lut_memory and command.lut_slot is None


def usable_banks(command: KernelCommand, npu: U55Npu) -> int:
    return npu.banks if destroys_luts(command, npu) else npu.banks - LUT_BANKS


def _double_buffered(size_bytes: int, granule: int) -> int:
    return round_up(2 * -(-size_bytes // BANK_BYTES), granule)


def regions(memory_map: MemoryMap, call: NpuCall, npu: U55Npu) -> dict[int, MappedRegion]:
    """With SHRAM, of which a stream may name only the tables' banks."""
    shram = MappedRegion(memory_map.luts.start - npu.lut_address, npu.banks * BANK_BYTES, first=npu.lut_address)
    return memory_map.regions(call) | {SHRAM_REGION: shram}
