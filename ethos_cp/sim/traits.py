"""The traits of a kernel command that every family has. A trait is a line such as `types: conv from int8 to int8`."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from ethos_cp.hw.npu import BRICK_CHANNELS
from ethos_cp.hw.registers import Code
from ethos_cp.ir.program import Upscale
from ethos_cp.sim.commands import FeatureMap, KernelCommand
from ethos_cp.sim.mlw import codings_in

_codings_in = lru_cache(maxsize=256)(codings_in)


def map_traits(command: KernelCommand, use: str, registers: Mapping[int, int]) -> Iterator[str]:
    """`use` names the kind of operation. Some traits lie in registers that the command ought to ignore."""
    for role, feature_map in (("IFM", command.ifm), ("IFM2", command.ifm2), ("OFM", command.ofm)):
        if feature_map and feature_map.in_memory:
            layout = "NHCWB16" if feature_map.bricked else "NHWC"
            yield f"layouts: {use} with an {role} in {layout}"
            yield f"layouts: an {role} of {8 * feature_map.element_bytes} bits in {layout}"
            yield from (f"tiles: {trait}" for trait in _tiles(role, feature_map, registers))
            yield from (f"strides: {trait}" for trait in _strides(use, role, feature_map, registers))


def window_traits(command: KernelCommand, name: str) -> Iterator[str]:
    window = command.window
    if command.is_padded:
        yield f"operation: {name} with padding"
    rows, columns = max(window.pad_top, command.pad_bottom), max(window.pad_left, command.pad_right)
    if rows >= window.span_y or columns >= window.span_x:
        yield f"operation: {name} with a window that holds only padding"
    if max(window.stride_y, window.stride_x) > 1:
        yield f"operation: {name} with a stride"
    if max(window.dilation_y, window.dilation_x) > 1:
        yield f"operation: {name} with dilation"
    if window.upscale is not Upscale.NONE:
        yield f"operation: {name} with upscaling by {window.upscale.name.lower()}"


def weight_traits(command: KernelCommand, mlw_streams: Iterable[bytes]) -> Iterator[str]:
    for stream in filter(None, mlw_streams):
        yield from (f"weights: {coding}" for coding in _codings_in(stream))
    if command.weights and command.scales and command.weights[0].region != command.scales[0].region:
        yield "weights: in another region than their scales"


def _tiles(role: str, feature_map: FeatureMap, registers: Mapping[int, int]) -> Iterator[str]:
    splits, wraps = feature_map.shape.width > feature_map.width0, feature_map.shape.height > feature_map.height0
    side = "output" if role == "OFM" else "input"
    if splits:
        yield f"an {side} that splits columns"
    if wraps:
        yield f"an {side} that wraps rows"
    if not wraps and registers.get(Code[f"{role}_BASE2"]):
        yield "an unused tile with a stale base"
    if not splits and feature_map.height1 != feature_map.height0:
        yield "an unused tile with another height"


def _strides(use: str, role: str, feature_map: FeatureMap, registers: Mapping[int, int]) -> Iterator[str]:
    (height, width, depth), size = feature_map.shape, feature_map.element_bytes
    stride_y, stride_x, side = feature_map.stride_y, feature_map.stride_x, "output" if role == "OFM" else "input"
    if feature_map.bricked:
        if registers[Code[f"{role}_STRIDE_X"]] != BRICK_CHANNELS * size:
            yield "a stale column stride in NHCWB16"
        return
    if registers.get(Code[f"{role}_STRIDE_C"]) != size:
        yield "a stale channel stride in NHWC"
    if (height > 1 and stride_y < 0) or (width > 1 and stride_x < 0):
        yield f"{use} with a reversed {side}"
    elif height > 1 and width > 1 and stride_y < stride_x:
        yield f"{use} with a transposed {side}"
    elif width > 1 and stride_x > depth * size:
        yield f"an {side} with gaps between pixels"
    elif height > 1 and stride_y > width * depth * size:
        yield f"an {side} with gaps between rows"
