"""Runs the commands of an Ethos-U55 or U65."""

from collections.abc import Mapping, Sequence

import numpy as np

from ethos_cp.hw.npu import BRICK_CHANNELS, LUT_SLOT_BYTES
from ethos_cp.hw.u55.npus import U55Npu
from ethos_cp.ir.graph import Array
from ethos_cp.ir.image import Image, NpuCall
from ethos_cp.ir.program import Operation
from ethos_cp.sim.machine import Machine, RunOnCpu
from ethos_cp.sim.memory_map import MappedRegion
from ethos_cp.sim.u55 import shram
from ethos_cp.sim.u55.decode import decode
from ethos_cp.sim.u55.decoded import DmaCommand, FeatureMap, KernelCommand, Range
from ethos_cp.sim.u55.footprint import Tile, all_tiles, dma_view
from ethos_cp.sim.u55.kernels import Operands, compute, lut_bytes
from ethos_cp.sim.u55.weights import WeightLayout, read_scales, read_weights

MappedRegions = Mapping[int, MappedRegion]


class U55Machine(Machine):
    def __init__(self, image: Image, run_on_cpu: RunOnCpu, strict: bool = False) -> None:
        super().__init__(image, run_on_cpu, strict)
        self._weights: dict[tuple[tuple[bytes, ...], WeightLayout], Array] = {}

    def _call(self, call: NpuCall) -> None:
        stream = decode(call.payload)
        regions = shram.regions(self._memory_map, call, stream.npu)
        for command in stream.commands:
            if isinstance(command, KernelCommand):
                self._write(command.ofm, regions, compute(command, self._operands(command, regions, stream.npu)))
                if shram.destroys_luts(command, stream.npu):
                    self._spoil(self._memory_map.luts)
            elif isinstance(command, DmaCommand):
                ends = command.source, command.destination
                source, destination = (dma_view(self._memory, command, end, regions[end.region].base) for end in ends)
                destination[...] = source

    def _operands(self, command: KernelCommand, regions: MappedRegions, npu: U55Npu) -> Operands:
        weights = scales = lut = None
        if command.weights:
            key = self._streams(command.weights, regions), _weight_layout(command)
            if key not in self._weights:
                self._weights[key] = read_weights(*key, npu)
            weights = self._weights[key]
            scales = read_scales(self._streams(command.scales, regions), command.ofm.shape.depth)
        if command.lut_slot is not None:
            lut = self._memory_map.luts.of(self._memory)[command.lut_slot * LUT_SLOT_BYTES :][: lut_bytes(command)]
        ifm2 = self._read(command.ifm2, regions) if command.ifm2 else None
        return Operands(self._read(command.ifm, regions), ifm2, weights, scales, lut)

    def _streams(self, ranges: Sequence[Range], regions: MappedRegions) -> tuple[bytes, ...]:
        return tuple(self._memory[regions[number].base + start :][:size].tobytes() for number, start, size in ranges)

    def _tile_view(self, feature_map: FeatureMap, regions: MappedRegions, tile: Tile) -> Array:
        """As (y, x, brick, channel). NHWC has one brick."""
        depth = feature_map.shape.depth
        bricks = (-(-depth // BRICK_CHANNELS), BRICK_CHANNELS) if feature_map.bricked else (1, depth)
        strides = feature_map.stride_y, feature_map.stride_x, feature_map.stride_c, feature_map.element_bytes
        start = regions[feature_map.region].base + tile.address
        return np.ndarray((tile.height, tile.width, *bricks), feature_map.dtype, self._memory, start, strides)

    def _read(self, feature_map: FeatureMap, regions: MappedRegions) -> Array:
        values = np.empty(feature_map.shape, np.int64)
        for tile in all_tiles(feature_map):
            pixels = self._tile_view(feature_map, regions, tile).reshape(tile.height, tile.width, -1)
            values[_part(tile)] = pixels[:, :, : feature_map.shape.depth]
        return values

    def _write(self, feature_map: FeatureMap, regions: MappedRegions, values: Array) -> None:
        height, width, depth = feature_map.shape
        values = np.broadcast_to(values, feature_map.shape).astype(feature_map.dtype)
        if feature_map.bricked and (unused := -depth % BRICK_CHANNELS):
            junk = np.frombuffer(self._random.bytes(height * width * unused * values.itemsize), values.dtype)
            values = np.concatenate([values, junk.reshape(height, width, unused)], axis=2)
        for tile in all_tiles(feature_map):
            view = self._tile_view(feature_map, regions, tile)
            view[...] = values[_part(tile)].reshape(view.shape)


def _part(tile: Tile) -> tuple[slice, slice]:
    return slice(tile.top, tile.top + tile.height), slice(tile.left, tile.left + tile.width)


def _weight_layout(command: KernelCommand) -> WeightLayout:
    window, depthwise = command.window, command.operation is Operation.DEPTHWISE
    return WeightLayout(
        outputs=command.ofm.shape.depth,
        height=window.height,
        width=window.width,
        inputs=1 if depthwise else command.ifm.shape.depth,
        block_depth=command.block.depth,
        ifm_bits=8 * command.ifm.element_bytes,
        depthwise=depthwise,
        part_kernel_first=command.part_kernel_first,
        dilation_y=window.dilation_y,
        dilation_x=window.dilation_x,
    )
