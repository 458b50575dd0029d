"""The memories and layouts in which each buffer may be stored."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import networkx as nx

from ethos_cp.hw.npu import BRICK_CHANNELS
from ethos_cp.hw.target import ARENA, CACHE, CONSTANTS
from ethos_cp.integers import round_up
from ethos_cp.ir.program import Buffer, Kernel, Operation, Program, View, Window
from ethos_cp.options import Options
from ethos_cp.schedule.costs import CostModel, Storage
from ethos_cp.schedule.geometry import RowGeometry, geometries_of, views_by_buffer

Layouts = tuple[bool, ...]  # whether bricked, smallest first


@dataclass(frozen=True)
class StorageSpace:
    """Which region the budget counts, and each buffer's storages, the one that costs the budget least first."""

    budget_region: int
    alignment_bytes: int
    geometries: Mapping[Buffer, RowGeometry]
    brickable: frozenset[Buffer]  # those that may be in NHCWB16
    storages: Mapping[Buffer, tuple[Storage, ...]]

    def aligned(self, size_bytes: int) -> int:
        return round_up(size_bytes, self.alignment_bytes)

    def line_bytes(self, buffer: Buffer, choice: int) -> int:
        return self.geometries[buffer].stored_line_bytes(self.storages[buffer][choice].bricked)

    def size_bytes(self, buffer: Buffer, choice: int) -> int:
        return self.aligned(max(1, self.geometries[buffer].lines * self.line_bytes(buffer, choice)))

    def unspilled_choice(self, buffer: Buffer) -> int:
        """The smallest storage in the budget's region, which cascades use; the only storage if it has none."""
        return int(len(self.storages[buffer]) > 1 and self.storages[buffer][0].region != self.budget_region)

    def in_place_choices(self, source: Buffer, target: Buffer) -> list[tuple[int, int]]:
        """The storages in which two buffers can lie at one address, element for element."""
        return [
            (choice, self.storages[target].index(storage))
            for choice, storage in enumerate(self.storages[source])
            if storage.region == self.budget_region
            and storage in self.storages[target]
            and not (storage.bricked and self.geometries[source] != self.geometries[target])
        ]

    def in_bricks(self) -> "StorageSpace":
        """Every buffer that has the choice takes NHCWB16."""
        storages = {
            buffer: tuple(each for each in choices if each.bricked) or choices
            for buffer, choices in self.storages.items()
        }
        return replace(self, storages=storages)


def storage_space(
    program: Program, model: CostModel, options: Options, use_cache: bool, reshaped: Iterable[Buffer]
) -> StorageSpace:
    """`reshaped` are the buffers that some form of a kernel needs in NHWC."""
    geometries = geometries_of(program)
    brickable = _brickable(program, geometries, model)
    ports = set(program.ports.values())
    layouts = {buffer: _layouts(geometry, buffer in brickable, options) for buffer, geometry in geometries.items()}
    for buffer in reshaped if options.allows("nhwc") else ():
        layouts[buffer] = (False, True) if layouts[buffer] == (True,) else layouts[buffer]
    spilled_layouts = {buffer: choices[-1] for buffer, choices in layouts.items()}
    in_place = [(view.buffer, kernel.ofm.buffer) for kernel in program.kernels for view in in_place_inputs(kernel)]
    if use_cache:  # nothing works in place outside it
        in_place = [pair for pair in in_place if ports.isdisjoint(pair)]
    if options.allows("nhwc"):
        layouts = _matched(layouts, in_place)

    def storages(buffer: Buffer) -> tuple[Storage, ...]:
        if buffer.data is not None:
            return (Storage(CONSTANTS),)
        if buffer in ports or buffer.is_state:
            return (Storage(ARENA),)
        if use_cache:
            return Storage(ARENA, spilled_layouts[buffer]), *(Storage(CACHE, bricked) for bricked in layouts[buffer])
        return tuple(Storage(ARENA, bricked) for bricked in layouts[buffer])

    return StorageSpace(
        budget_region=CACHE if use_cache else ARENA,
        alignment_bytes=max(options.allocation_alignment, options.cpu_tensor_alignment),
        geometries=geometries,
        brickable=brickable,
        storages={buffer: storages(buffer) for buffer in geometries},
    )


def _matched(layouts: Mapping[Buffer, Layouts], in_place: list[tuple[Buffer, Buffer]]) -> dict[Buffer, Layouts]:
    """Working in place needs one layout on both sides, so NHWC spreads to the neighbours of a buffer that needs it."""
    matched = dict(layouts)
    without_choice = nx.Graph(pair for pair in in_place if all(len(layouts[buffer]) == 1 for buffer in pair))
    for group in nx.connected_components(without_choice):
        if any(layouts[buffer] == (False,) for buffer in group):
            matched |= dict.fromkeys(group, (False,))
    return matched


def _brickable(program: Program, geometries: Mapping[Buffer, RowGeometry], model: CostModel) -> frozenset[Buffer]:
    nhwc = {*program.ports.values(), *(view.buffer for kernel in program.kernels for view in model.nhwc_views(kernel))}
    outputs: dict[Buffer, list[View]] = defaultdict(list)
    for kernel in program.kernels:
        outputs[kernel.ofm.buffer].append(kernel.ofm)
    return frozenset(
        buffer
        for buffer, views in views_by_buffer(program).items()
        if buffer.data is None and buffer not in nhwc and _fits_bricks(geometries[buffer], views, outputs[buffer])
    )


def _fits_bricks(geometry: RowGeometry, views: Iterable[View], outputs: Iterable[View]) -> bool:
    """Every view starts a brick, and no output ends inside one that another fills: the write may clobber the rest."""
    if not geometry.pixel_bytes:
        return False

    def channel(view: View) -> int:
        return view.offset % geometry.pixel_bytes // geometry.element_bytes

    ends = (channel(view) + view.depth for view in outputs)
    return not any(channel(view) % BRICK_CHANNELS for view in views) and all(
        end % BRICK_CHANNELS == 0 or end == geometry.depth for end in ends
    )


def _layouts(geometry: RowGeometry, may_brick: bool, options: Options) -> Layouts:
    """Up to 16 channels NHWC is dense, and so no slower."""
    if not (may_brick and options.allows("nhcwb16")):
        return (False,)
    if not options.allows("nhwc"):
        return (True,)
    if geometry.depth <= BRICK_CHANNELS or geometry.width == 1:
        return (False,)
    return (False, True) if geometry.depth % BRICK_CHANNELS else (True,)


def in_place_inputs(kernel: Kernel) -> list[View]:
    """The inputs whose every element lies where its result would, were the two buffers at one address."""
    is_pool = kernel.operation in (Operation.MAX_POOL, Operation.AVERAGE_POOL) and kernel.window == Window()
    is_pointwise = kernel.operation.is_elementwise or is_pool or kernel.is_scaling_pool
    if not (is_pointwise or kernel.links):
        return []

    def footprint(view: View) -> tuple[object, ...]:
        strides = view.stride_y, view.stride_x, view.stride_c
        return view.shape, strides, view.offset, view.element_bytes, view.buffer.size_bytes

    wanted = footprint(kernel.ofm)
    windowed = () if is_pointwise else (kernel.ifm.buffer, kernel.ifm2 and kernel.ifm2.buffer)
    return [
        view
        for view in kernel.inputs
        if view.buffer.data is None
        and view.buffer not in windowed
        and all(footprint(other) == wanted for other in kernel.inputs if other.buffer is view.buffer)
    ]
