"""Assembles small streams by register, with nothing of the compiler's."""

from ethos_cp.hw.registers import LUT_REGION
from ethos_cp.hw.registry import NPUS
from ethos_cp.ir.graph import Tensor
from ethos_cp.ir.image import Image, NpuCall
from tests.sim.test_decode import payload

SHAPE = (8, 8, 16)
SIZE = 1024  # of a feature map, in bytes
A, B, C, D = range(0, 4 * SIZE, SIZE)  # A is the model's input, and B its output
SCRATCH = 8 * SIZE
CONSTANTS = bytes(range(256)) * 16


def feature_map(name, address, shape=SHAPE, bricked=False, size=1):
    height, width, depth = shape
    stored = depth + -depth % 16 * bricked
    precision = 1 | (size // 2) << (1 if name == "OFM" else 2) | 0x40 * bricked | 0x100 * (name == "OFM")
    fields = {"REGION": 1, "BASE0": address, "PRECISION": precision, "ZERO_POINT": 0, "WIDTH0_M1": width - 1}
    fields |= {"HEIGHT0_M1": height - 1, "HEIGHT1_M1": height - 1}
    fields |= {"STRIDE_X": depth * size, "STRIDE_Y": width * stored * size, "STRIDE_C": width * 16 * size}
    if name == "OFM":
        fields |= {"HEIGHT_M1": height - 1, "WIDTH_M1": width - 1, "DEPTH_M1": depth - 1}
    return {f"{name}_{field}": value for field, value in fields.items()}


def kernel(source=A, result=B, start=("POOL", 1), shape=SHAPE, **changes):
    """By default a copy, in 2x8x16 blocks that suit every NPU."""
    registers = feature_map("IFM", source, shape) | feature_map("OFM", result, shape)
    registers |= {f"IFM_PAD_{side}": 0 for side in ("TOP", "LEFT", "BOTTOM", "RIGHT")}
    registers |= {"KERNEL_HEIGHT_M1": 0, "KERNEL_WIDTH_M1": 0, "KERNEL_STRIDE": 0, "IFM_UPSCALE": 0}
    registers |= {"OFM_BLK_HEIGHT_M1": 1, "OFM_BLK_WIDTH_M1": 7, "OFM_BLK_DEPTH_M1": 15, "IFM_DEPTH_M1": shape[2] - 1}
    registers |= {"IFM_IB_END": 10, "AB_START": 10, "ACC_FORMAT": 0, "BLOCKDEP": 0, "OFM_SCALE": 1}
    registers |= {"ACTIVATION": 0, "ACTIVATION_MIN": 0xFF80, "ACTIVATION_MAX": 127}
    return registers | changes | dict([start])


def elementwise(mode, source=A, second=A, result=B, size=1, shape=SHAPE, **changes):
    registers = feature_map("IFM", source, shape, size=size) | feature_map("IFM2", second, shape, size=size)
    registers |= feature_map("OFM", result, shape, size=size) | {"IFM2_BROADCAST": 0, "OPA_SCALE": 1, "OPB_SCALE": 1}
    registers |= {"IFM2_IB_START": 10, "IFM_IB_END": 22, "AB_START": 22}
    return kernel(start=("ELEMENTWISE", mode), shape=shape, **registers | changes)


def convolution(source=A, result=B, **changes):
    streams = {"WEIGHT_REGION": 0, "WEIGHT_BASE": 0, "WEIGHT_LENGTH": 64, "OFM_PRECISION": 1}
    streams |= {"SCALE_REGION": 0, "SCALE_BASE": 64, "SCALE_LENGTH": 160}
    return kernel(source, result, ("CONV", 0), **streams | changes)


def dma(source, destination, length=SIZE, regions=(0, 1), **changes):
    registers = {"DMA0_SRC_REGION": regions[0], "DMA0_DST_REGION": regions[1], "DMA0_LEN": length}
    return registers | {"DMA0_SRC": source, "DMA0_DST": destination} | changes | {"DMA_START": 0}


def table(slot=0, length=256, npu="ethos-u55-128", source=0):
    return dma(source, NPUS[npu].lut_address + 256 * slot, length, (0, LUT_REGION))


def tensor(name, dtype="int8", shape=(1, *SHAPE), **fields):
    return Tensor(name, shape, dtype, **fields)


def call(steps, inputs, outputs, npu="ethos-u55-128", cache_bytes=None, constants=CONSTANTS):
    data = payload(*steps, npu=npu)
    data = data[:12] + NPUS[npu].architecture.to_bytes(4, "little") + data[16:]
    return NpuCall(data, constants, SCRATCH, cache_bytes, tuple(inputs), tuple(outputs))


def image(*steps, dtype="int8", shape=SHAPE, **options):
    x, y = tensor("x", dtype, shape), tensor("y", dtype, shape)
    return Image((call(steps, [x], [y], **options),), (x,), (y,), {x: A, y: B})
