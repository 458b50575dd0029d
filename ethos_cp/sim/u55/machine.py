"""Runs a compiled model over real bytes.

Commands run one after another. That is what the hardware computes only if `find_hazards` finds nothing.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from ethos_cp.errors import InputError
from ethos_cp.hw.npu import BRICK_CHANNELS, LUT_SLOT_BYTES
from ethos_cp.hw.u55.npus import U55Npu
from ethos_cp.ir.graph import Array, Op, Tensor
from ethos_cp.ir.image import Image, NpuCall
from ethos_cp.ir.program import Operation
from ethos_cp.sim.layout import Layout, Region
from ethos_cp.sim.u55 import shram
from ethos_cp.sim.u55.decode import decode
from ethos_cp.sim.u55.decoded import DmaCommand, FeatureMap, KernelCommand, Range
from ethos_cp.sim.u55.footprint import Box, Tile, dma_view, tiles, whole
from ethos_cp.sim.u55.kernels import Operands, compute, table_bytes
from ethos_cp.sim.u55.weights import WeightLayout, read_scales, read_weights

# Takes a CPU operator and the values of its computed inputs; gives its outputs, and any variable that it changed.
RunOnCpu = Callable[[Op, Mapping[Tensor, Any]], Mapping[Tensor, Any]]
Regions = Mapping[int, Region]

_thread_pools = cache(ThreadpoolController)


def initial_state(tensor: Tensor) -> Array:
    """What the runtime puts in a variable tensor."""
    zero = tensor.quantisation.zero_point if tensor.quantisation and tensor.dtype == "int8" else 0
    return np.full(tensor.shape, np.array(zero).astype(tensor.dtype))


class Machine:
    """Keeps variables from one inference to the next. Every byte that nothing vouches for holds junk."""

    def __init__(self, image: Image, run_on_cpu: RunOnCpu, strict: bool = False) -> None:
        self._layout = layout = Layout(image, strict)
        self._run_on_cpu = run_on_cpu
        self._random = np.random.default_rng(0)
        self._memory = np.zeros(layout.size_bytes, np.uint8)
        self._unplaced: dict[Tensor, Any] = {}
        self._weights: dict[tuple[tuple[bytes, ...], WeightLayout], Array] = {}
        for place, data in layout.constants:
            place.of(self._memory)[:] = data
        for tensor in layout.variables:
            self._store(tensor, initial_state(tensor))

    def run(self, inputs: Sequence[Array]) -> tuple[Array, ...]:
        """One inference."""
        image = self._layout.image
        for tensor, value in zip(image.inputs, inputs, strict=True):
            self._store(tensor, value)
        for step, live, _, lost in self._layout.moments():
            if isinstance(step, NpuCall):
                self._forget(lost, live)
                # On a busy machine, BLAS threads that wait for each other make small products several times slower.
                with _thread_pools().limit(limits=1, user_api="blas"):
                    self._call(step)
            else:
                values = {tensor: self._load(tensor) for tensor in step.operands if tensor.data is None}
                for tensor, value in self._run_on_cpu(step, values).items():
                    self._store(tensor, value)
        return tuple(self._load(tensor) for tensor in image.outputs)

    def _load(self, tensor: Tensor) -> Any:
        if tensor.data is not None:
            return tensor.data
        if place := self._layout.places.get(tensor):
            return place.of(self._memory).copy().view(tensor.dtype).reshape(tensor.shape)
        if tensor not in self._unplaced:
            raise InputError(f"nothing in the compiled model writes tensor '{tensor.name}'. Compile it again")
        return self._unplaced[tensor]

    def _store(self, tensor: Tensor, value: Any) -> None:
        place = self._layout.places.get(tensor)
        if place is None:
            self._unplaced[tensor] = value
        elif value.nbytes == tensor.size_bytes:
            place.of(self._memory)[:] = np.frombuffer(value.tobytes(), np.uint8)
        else:
            raise InputError(
                f"tensor '{tensor.name}' needs {value.nbytes} bytes, but the memory plan gives it {tensor.size_bytes}. "
                "Give it a fixed shape"
            )

    def _spoil(self, place: Box) -> None:
        place.of(self._memory)[:] = np.frombuffer(self._random.bytes(place.end - place.start), np.uint8)

    def _forget(self, lost: Sequence[Box], live: Sequence[Tensor]) -> None:
        kept = [(place, place.of(self._memory).copy()) for place in map(self._layout.places.get, live) if place]
        for place in lost:
            self._spoil(place)
        for place, data in kept:
            place.of(self._memory)[:] = data

    def _call(self, call: NpuCall) -> None:
        stream = decode(call.payload)
        regions = self._layout.regions(call, stream.npu)
        for command in stream.commands:
            if isinstance(command, KernelCommand):
                self._write(command.ofm, regions, compute(command, self._operands(command, regions, stream.npu)))
                if shram.destroys_tables(command, stream.npu):
                    self._spoil(self._layout.tables)
            elif isinstance(command, DmaCommand):
                ends = command.source, command.destination
                source, destination = (dma_view(self._memory, command, end, regions[end.region].base) for end in ends)
                destination[...] = source

    def _operands(self, command: KernelCommand, regions: Regions, npu: U55Npu) -> Operands:
        weights = scales = table = None
        if command.weights:
            key = self._streams(command.weights, regions), _weight_layout(command)
            if key not in self._weights:
                self._weights[key] = read_weights(*key, npu)
            weights = self._weights[key]
            scales = read_scales(self._streams(command.scales, regions), command.ofm.shape.depth)
        if command.lut_slot is not None:
            table = self._layout.tables.of(self._memory)[command.lut_slot * LUT_SLOT_BYTES :][: table_bytes(command)]
        ifm2 = self._read(command.ifm2, regions) if command.ifm2 else None
        return Operands(self._read(command.ifm, regions), ifm2, weights, scales, table)

    def _streams(self, ranges: Sequence[Range], regions: Regions) -> tuple[bytes, ...]:
        return tuple(self._memory[regions[number].base + start :][:size].tobytes() for number, start, size in ranges)

    def _tile_view(self, feature_map: FeatureMap, regions: Regions, tile: Tile) -> Array:
        """As (y, x, brick, channel). NHWC has one brick."""
        depth = feature_map.shape.depth
        bricks = (-(-depth // BRICK_CHANNELS), BRICK_CHANNELS) if feature_map.bricked else (1, depth)
        strides = feature_map.stride_y, feature_map.stride_x, feature_map.stride_c, feature_map.element_bytes
        start = regions[feature_map.region].base + tile.address
        return np.ndarray((tile.height, tile.width, *bricks), feature_map.dtype, self._memory, start, strides)

    def _read(self, feature_map: FeatureMap, regions: Regions) -> Array:
        values = np.empty(feature_map.shape, np.int64)
        for tile in tiles(feature_map, *whole(feature_map)[:2]):
            pixels = self._tile_view(feature_map, regions, tile).reshape(tile.height, tile.width, -1)
            values[_part(tile)] = pixels[:, :, : feature_map.shape.depth]
        return values

    def _write(self, feature_map: FeatureMap, regions: Regions, values: Array) -> None:
        height, width, depth = feature_map.shape
        values = np.broadcast_to(values, feature_map.shape).astype(feature_map.dtype)
        if feature_map.bricked and (unused := -depth % BRICK_CHANNELS):
            junk = np.frombuffer(self._random.bytes(height * width * unused * values.itemsize), values.dtype)
            values = np.concatenate([values, junk.reshape(height, width, unused)], axis=2)
        for tile in tiles(feature_map, *whole(feature_map)[:2]):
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
