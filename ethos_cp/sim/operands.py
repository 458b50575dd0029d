"""A decoded command's operands, in the cycle model's terms."""

from ethos_cp.hw.workload import ConstantStream, MapLayout, WindowAxis
from ethos_cp.sim.commands import FeatureMap, KernelCommand, Range
from ethos_cp.sim.memory_map import memory_region


def layout_of(feature_map: FeatureMap) -> MapLayout:
    region = memory_region(feature_map.region)
    return MapLayout(region, feature_map.bricked, feature_map.element_bytes, feature_map.stride_x)


def constant_stream(ranges: tuple[Range, ...]) -> ConstantStream:
    if not ranges:
        return ConstantStream()
    return ConstantStream(memory_region(ranges[0].region), sum(part.size_bytes for part in ranges))


def window_axes(command: KernelCommand) -> tuple[WindowAxis, WindowAxis]:
    window = command.window
    return (
        WindowAxis(window.height, window.stride_y, window.dilation_y, window.pad_top, window.zoom),
        WindowAxis(window.width, window.stride_x, window.dilation_x, window.pad_left, window.zoom_x),
    )
