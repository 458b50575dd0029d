"""The memories that the commands of one `ethos-u` operator reach, as feature maps and as bytes."""

from collections.abc import Mapping, Sequence

import numpy as np

from ethos_cp.errors import InputError
from ethos_cp.hw.npu import BRICK_CHANNELS, LUT_SLOT_BYTES
from ethos_cp.hw.registers import LUT_REGION
from ethos_cp.ir.graph import Array
from ethos_cp.sim.commands import DmaCommand, FeatureMap, KernelCommand, Range
from ethos_cp.sim.footprint import Tile, all_tiles, dma_view
from ethos_cp.sim.memory_map import MappedRegion


class Device:
    def __init__(self, memory: Array, random: np.random.Generator) -> None:
        self.regions: Mapping[int, MappedRegion] = {}  # of the current operator
        self.weights: dict[object, Array] = {}  # that have been decoded, by their streams and layout
        self.accumulators: Array | None = None  # that the last command kept
        self._memory, self._random = memory, random

    def streams(self, ranges: Sequence[Range]) -> tuple[bytes, ...]:
        return tuple(self._bytes(*each).tobytes() for each in ranges)

    def lut(self, command: KernelCommand) -> Array | None:
        if command.lut_slot is None:
            return None
        start = self.regions[LUT_REGION].first + command.lut_slot * LUT_SLOT_BYTES
        return self._bytes(LUT_REGION, start, command.lut_bytes)

    def read(self, feature_map: FeatureMap) -> Array:
        values = np.empty(feature_map.shape, np.int64)
        for tile in all_tiles(feature_map):
            pixels = self._tile_view(feature_map, tile).reshape(tile.height, tile.width, -1)
            values[_part(tile)] = pixels[:, :, : feature_map.shape.depth]
        return values

    def write(self, feature_map: FeatureMap, values: Array) -> None:
        height, width, depth = feature_map.shape
        values = np.broadcast_to(values, feature_map.shape).astype(feature_map.dtype)
        if feature_map.bricked and (unused := -depth % BRICK_CHANNELS):
            junk = np.frombuffer(self._random.bytes(height * width * unused * values.itemsize), values.dtype)
            values = np.concatenate([values, junk.reshape(height, width, unused)], axis=2)
        for tile in all_tiles(feature_map):
            view = self._tile_view(feature_map, tile)
            view[...] = values[_part(tile)].reshape(view.shape)

    def _tile_view(self, feature_map: FeatureMap, tile: Tile) -> Array:
        """As (y, x, brick, channel). NHWC has one brick."""
        depth = feature_map.shape.depth
        bricks = (-(-depth // BRICK_CHANNELS), BRICK_CHANNELS) if feature_map.bricked else (1, depth)
        strides = feature_map.stride_y, feature_map.stride_x, feature_map.stride_c, feature_map.element_bytes
        start = self.regions[feature_map.region].base + tile.address
        return np.ndarray((tile.height, tile.width, *bricks), feature_map.dtype, self._memory, start, strides)

    def transfer(self, command: DmaCommand) -> None:
        source, *numbers, destination = (
            dma_view(self._memory, end, self.regions[end.region].base) for end in command.maps
        )
        if not command.indices:
            destination[...] = source
            return
        rows, planes = np.ascontiguousarray(numbers[0]).view("<i4")[..., 0], np.arange(command.planes)[:, None]
        if rows.min() < 0 or rows.max() >= command.indices.rows:
            raise InputError(
                f"an index lies outside 0 to {command.indices.rows - 1}. Give inputs that the model allows"
            )
        if command.indices.scatters:
            destination[planes, rows] = source
        else:
            destination[...] = source[planes, rows]

    def _bytes(self, region: int, address: int, size_bytes: int) -> Array:
        return self._memory[self.regions[region].base + address :][:size_bytes]


def _part(tile: Tile) -> tuple[slice, slice]:
    return slice(tile.top, tile.top + tile.height), slice(tile.left, tile.left + tile.width)
