"""Operators that only move data. Each is a few moves between strided regions, and most of those cost nothing."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ethos_cp.ir.graph import Op, Tensor
from ethos_cp.ir.program import Lut, View
from ethos_cp.ir.semantics import fused_activation, zero_point_of
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.filters import picking_filters
from ethos_cp.lower.machinery.regions import Region
from ethos_cp.lower.machinery.rule import (
    FUSED_ACTIVATION,
    QUANTISED_TYPES,
    Limit,
    Rule,
    constant,
    one_of,
    operand,
    same,
    values_of,
)
from ethos_cp.lower.machinery.scaling import activation_range, quantise_multiplier, scale_of
from ethos_cp.lower.machinery.unsupported import UnsupportedError
from ethos_cp.lower.machinery.views import natural_shape, raw

WIDE_TYPES = (*QUANTISED_TYPES, "int32")
_MOST_CHANNEL_RUNS = 4  # a gather of channels in more pieces than this is cheaper as a convolution
_MAX_SELECTION_WEIGHTS = 1 << 20


def integers(op: Op, index: int) -> list[int]:
    return [int(value) for value in values_of(operand(op, index)).reshape(-1)]


def _axis(axis: int, tensor: Tensor) -> int:
    rank = len(tensor.shape)
    if not -rank <= axis < rank:
        raise UnsupportedError(f"the axis must be {-rank} to {rank - 1}, found {axis}: convert the model again")
    return axis % rank


def move_into(build: Builder, source: Region, result: Tensor) -> None:
    """Lays the elements of `source`, in order, into a whole tensor."""
    build.move(source, build.region(result, source.shape))


def _lower_reshape(op: Op, build: Builder) -> None:
    move_into(build, build.region(operand(op, 0)), op.outputs[0])


def _lower_transpose(op: Op, build: Builder) -> None:
    source = operand(op, 0)
    order = [_axis(axis, source) for axis in integers(op, 1)]
    if sorted(order) != list(range(len(source.shape))):
        raise UnsupportedError(f"the order must name each axis once, found {order}: convert the model again")
    build.move(build.region(source).permuted(order), build.region(op.outputs[0]))


def _lower_reverse(op: Op, build: Builder) -> None:
    region = build.region(operand(op, 0))
    for axis in integers(op, 1):
        region = region.along(_axis(axis, operand(op, 0)), slice(None, None, -1))
    move_into(build, region, op.outputs[0])


def _lower_tile(op: Op, build: Builder) -> None:
    source = operand(op, 0)
    spaced = tuple(extent for size in source.shape for extent in (1, size))
    tiled = [extent for pair in zip(integers(op, 1), source.shape, strict=True) for extent in pair]
    move_into(build, build.region(source, spaced).broadcast(tiled), op.outputs[0])


def _lower_broadcast(op: Op, build: Builder) -> None:
    source, result = operand(op, 0), op.outputs[0]
    shape = (1,) * (len(result.shape) - len(source.shape)) + source.shape
    move_into(build, build.region(source, shape).broadcast(result.shape), result)


def _lower_slice(op: Op, build: Builder) -> None:
    bounds = zip(integers(op, 1), integers(op, 2), strict=True)
    slices = [slice(begin, None if size == -1 else begin + size) for begin, size in bounds]
    build.move(build.region(operand(op, 0))[slices], build.region(op.outputs[0]))


def _lower_strided_slice(op: Op, build: Builder) -> None:
    source = operand(op, 0)
    slices: list[slice] = []
    rest: list[slice] = []  # those after an ellipsis
    current = slices
    for index, (begin, end, step) in enumerate(zip(integers(op, 1), integers(op, 2), integers(op, 3), strict=True)):
        masks = {name for name in _MASKS if op.options.get(f"{name}_mask", 0) >> index & 1}
        if "ellipsis" in masks:
            current = rest
        elif "new_axis" not in masks:
            current.append(_strided(begin, end, step, masks))
    whole = [slice(None)] * (len(source.shape) - len(slices) - len(rest))
    move_into(build, build.region(source)[[*slices, *whole, *rest]], op.outputs[0])


_MASKS = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")


def _strided(begin: int, end: int, step: int, masks: set[str]) -> slice:
    if "shrink_axis" in masks:
        first = 0 if "begin" in masks else begin
        return slice(first, first + 1 or None)
    return slice(None if "begin" in masks else begin, None if "end" in masks else end, step)


def _parts(whole: Region, axis: int, extents: Sequence[int]) -> Iterator[Region]:
    if sum(extents) != whole.shape[axis]:
        raise UnsupportedError(f"the parts must add up to {whole.shape[axis]}, found {sum(extents)}: convert it again")
    start = 0
    for extent in extents:
        yield whole.along(axis, slice(start, start + extent))
        start += extent


def _lower_split(op: Op, build: Builder) -> None:
    source, axis = (operand(op, 1), integers(op, 0)) if op.kind == "SPLIT" else (operand(op, 0), integers(op, 2))
    index = _axis(axis[0], source)
    extents = [result.shape[index] for result in op.outputs]
    for part, result in zip(_parts(build.region(source), index, extents), op.outputs, strict=True):
        build.move(part, build.region(result))


def _lower_unpack(op: Op, build: Builder) -> None:
    source = operand(op, 0)
    parts = _parts(build.region(source), _axis(op.options.get("axis", 0), source), [1] * len(op.outputs))
    for part, result in zip(parts, op.outputs, strict=True):
        move_into(build, part, result)


def _lower_pack(op: Op, build: Builder) -> None:
    result = op.outputs[0]
    parts = _parts(build.region(result), _axis(op.options.get("axis", 0), result), [1] * len(op.operands))
    for source, part in zip(op.operands, parts, strict=True):
        build.move(build.region(source, part.shape), part)


def _lower_concatenation(op: Op, build: Builder) -> None:
    result = op.outputs[0]
    axis = _axis(op.options.get("axis", 0), result)
    parts = _parts(build.region(result), axis, [source.shape[axis] for source in op.operands])
    for source, part in zip(op.operands, parts, strict=True):
        if source.size:
            rescaled = _rescaled(op, build, source)
            build.move(replace(build.region(source), buffer=rescaled.buffer), part)


def _rescaled(op: Op, build: Builder, source: Tensor) -> View:
    """The reference kernels rescale a uint8 part and copy an int16 one. They refuse int8, which follows QUANTIZE."""
    view, result = build.view(source), op.outputs[0]
    if source.quantisation != result.quantisation and source.quantisation and result.quantisation:
        target = build.scratch("rescaled", source.dtype, view.shape, zero_point_of(result))
        if source.dtype == "uint8":
            view = build.look_up(view, target, _rescaling_lut(source, result))
        elif source.dtype == "int8":
            view = build.map_values(view, target, quantise_multiplier(scale_of(source) / scale_of(result)))
    if fused_activation(op) != "NONE":
        clamp = activation_range(fused_activation(op), result)
        view = build.map_values(raw(view), build.scratch("clamped", source.dtype, view.shape), clamp=clamp)
    return view


def _rescaling_lut(source: Tensor, result: Tensor) -> Lut:
    """The reference works in float32."""
    scale = np.float32(scale_of(source)) * (np.float32(1) / np.float32(scale_of(result)))
    reals = (np.arange(256, dtype=np.float32) * scale + np.float32(-zero_point_of(source)) * scale).astype(np.float64)
    rounded = np.copysign(np.floor(np.abs(reals) + 0.5), reals)
    return Lut(np.clip(rounded + zero_point_of(result), 0, 255).astype(np.uint8).tobytes())


def _lower_gather(op: Op, build: Builder) -> None:
    source, indices = operand(op, 0), integers(op, 1)
    axis = _axis(op.options.get("axis", 0), source)
    _require_within(indices, source.shape[axis])
    _gather(op, build, source.shape, axis, indices)


def _lower_gather_nd(op: Op, build: Builder) -> None:
    """The axes that are indexed count as one."""
    shape, indices = operand(op, 0).shape, values_of(operand(op, 1))
    columns = indices.reshape(-1, indices.shape[-1]).T
    for column, extent in zip(columns, shape, strict=False):
        _require_within(column.tolist(), extent)
    indexed, rest = shape[: len(columns)], shape[len(columns) :]
    flat = np.asarray(np.ravel_multi_index(tuple(columns), indexed))
    _gather(op, build, (math.prod(indexed), *rest), 0, flat.tolist())


def _require_within(indices: list[int], extent: int) -> None:
    if outside := [index for index in indices if not 0 <= index < extent]:
        raise UnsupportedError(f"each index must be 0 to {extent - 1}, found {outside[0]}: correct the indices")


def _gather(op: Op, build: Builder, source_shape: tuple[int, ...], axis: int, indices: list[int]) -> None:
    source, result, extent = operand(op, 0), op.outputs[0], source_shape[axis]
    shape = (*source_shape[:axis], len(indices), *source_shape[axis + 1 :])
    runs = list(progressions(indices))
    is_channels = math.prod(source_shape[axis + 1 :]) == 1 and extent * len(indices) <= _MAX_SELECTION_WEIGHTS
    if is_channels and len(runs) > _MOST_CHANNEL_RUNS:
        ifm = build.view(source, natural_shape(source_shape[: axis + 1]))
        ofm = build.view(result, natural_shape(shape[: axis + 1]))
        picking_filters(np.array(indices), extent).apply(build, raw(ifm), raw(ofm))
        return
    whole = build.region(source, source_shape)
    for run, part in zip(runs, _parts(build.region(result, shape), axis, list(map(len, runs))), strict=True):
        build.move(whole.along(axis, as_slice(run)), part)


def as_slice(run: range) -> slice:
    return slice(run.start, run.stop if run.stop >= 0 else None, run.step)


def progressions(indices: list[int]) -> Iterator[range]:
    start = 0
    while start < len(indices):
        step = (indices[start + 1] - indices[start] if start + 1 < len(indices) else 0) or 1
        stop = start + 1
        while stop < len(indices) and indices[stop] - indices[stop - 1] == step:
            stop += 1
        yield range(indices[start], indices[stop - 1] + step, step)
        start = stop


def _lower_blocks(op: Op, build: Builder) -> None:
    ends, side = (operand(op, 0), op.outputs[0]), op.options["block_size"]
    spatial, deep = ends if op.kind == "SPACE_TO_DEPTH" else ends[::-1]
    blocks = build.region(spatial).split(2, side).split(1, side).permuted((0, 1, 3, 2, 4, 5))
    regions = blocks, build.region(deep, blocks.shape)
    build.move(*(regions if op.kind == "SPACE_TO_DEPTH" else regions[::-1]))


def moves_data(
    kinds: tuple[str, ...],
    lower: Callable[[Op, Builder], None],
    *limits: Limit,
    feature_maps: tuple[int, ...] | None = (0,),
    types: tuple[str, ...] = QUANTISED_TYPES,
    note: str = "",
) -> Rule:
    def dtypes(op: Op) -> list[str]:
        return [tensor.dtype for tensor in (*rule.inputs_of(op), *op.outputs)]

    one_type = same("input and output types", dtypes, "convert between types with a QUANTIZE")
    rule = Rule(kinds, lower, (one_type, *limits), feature_maps, types, quantised=False, note=note)
    return rule


def _zero(option: str, fix: str) -> Limit:
    return one_of(option, lambda op: int(op.options.get(option, 0)), (0,), fix)


_VIEW = "A view wherever strides allow."
RULES = (
    moves_data(("RESHAPE", "SQUEEZE", "EXPAND_DIMS"), _lower_reshape, types=WIDE_TYPES, note=_VIEW),
    moves_data(("TRANSPOSE",), _lower_transpose, constant("the order", 1), types=WIDE_TYPES, note="Any permutation."),
    moves_data(("REVERSE_V2",), _lower_reverse, constant("the axes", 1), note="Any axes."),
    moves_data(("TILE",), _lower_tile, constant("the multiples", 1)),
    moves_data(("BROADCAST_TO",), _lower_broadcast, constant("the shape", 1)),
    moves_data(("SLICE",), _lower_slice, constant("begin and size", 1, 2), note=_VIEW),
    moves_data(
        ("STRIDED_SLICE",),
        _lower_strided_slice,
        constant("begin, end and strides", 1, 2, 3),
        _zero("offset", "give the end as a position"),
        note=f"All five masks, and any stride on any axis. {_VIEW}",
    ),
    moves_data(("SPLIT",), _lower_split, constant("the axis", 0), feature_maps=(1,), note=_VIEW),
    moves_data(("SPLIT_V",), _lower_split, constant("the sizes and the axis", 1, 2), note=_VIEW),
    moves_data(("UNPACK",), _lower_unpack, note=_VIEW),
    moves_data(("PACK",), _lower_pack, feature_maps=None, note=_VIEW),
    moves_data(("CONCATENATION",), _lower_concatenation, FUSED_ACTIVATION, feature_maps=None, note=_VIEW),
    moves_data(("GATHER",), _lower_gather, constant("the indices", 1), _zero("batch_dims", "gather each batch apart")),
    moves_data(("GATHER_ND",), _lower_gather_nd, constant("the indices", 1)),
    moves_data(("SPACE_TO_DEPTH", "DEPTH_TO_SPACE"), _lower_blocks),
)
