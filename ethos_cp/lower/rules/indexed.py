"""Gathers by indices in memory, which a DMA does, and scatters."""

from dataclasses import replace
from itertools import product
from math import prod

import numpy as np

from ethos_cp.hw.npu import MAX_EXTENT
from ethos_cp.ir.graph import Array, Op
from ethos_cp.ir.program import Operation, View, Window
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.kernels import combine, like, place, spans
from ethos_cp.lower.machinery.regions import Region
from ethos_cp.lower.machinery.rule import QUANTISED_TYPES, Limit, constant, one_of, operand, values_of
from ethos_cp.lower.machinery.unsupported import UnsupportedError
from ethos_cp.lower.machinery.views import crop, raw
from ethos_cp.lower.rules.binary import RuleBody
from ethos_cp.lower.rules.movement import as_slice, moves_data, progressions

_RUNS_PER_DMA = 4


def lower_gather(by_constants: RuleBody) -> RuleBody:
    """Adds computed indices and batches to a rule for constant ones."""

    def lower(op: Op, build: Builder) -> None:
        source, indices = op.operands
        batch_axes = op.options.get("batch_dims", 0) % max(len(indices.shape) + 1, 1)
        axis = op.options.get("axis", 0) % len(source.shape)
        if indices.data is not None and not batch_axes and not _is_scattered(indices.data, source.shape, axis):
            by_constants(op, build)
            return
        batches, outer, depth = (
            prod(source.shape[:batch_axes]),
            prod(source.shape[:axis]),
            prod(source.shape[axis + 1 :]),
        )
        count = indices.size // batches
        if indices.data is None:
            numbers = build.scratch("indices", "int32", (batches, 1, count))
            low_words = replace(build.region(indices, numbers.shape), dtype="int32")  # which come first
            build.move(low_words, numbers)
        else:
            numbers = build.constant(indices.data.reshape(batches, 1, count), "int32")
        rows, results = (
            build.view(source, (outer, source.shape[axis], depth)),
            build.view(op.outputs[0], (outer, count, depth)),
        )
        for row in spans(outer, 1):
            own = row.start * batches // outer
            _gather_rows(build, crop(rows, row), crop(numbers, slice(own, own + 1)), crop(results, row))

    return lower


def _is_scattered(indices: Array, shape: tuple[int, ...], axis: int) -> bool:
    """Whether DMAs take far fewer commands than copies of evenly spaced rows. Channels have a way of their own."""
    is_sound = indices.min(initial=0) >= 0 and indices.max(initial=0) < shape[axis] < MAX_EXTENT
    runs = len(list(progressions(indices.ravel().tolist())))
    return bool(is_sound) and prod(shape[axis + 1 :]) > 1 and runs > _RUNS_PER_DMA * prod(shape[:axis])


def _gather_rows(build: Builder, source: View, numbers: View, target: View) -> None:
    for part, channels in product(spans(target.width, MAX_EXTENT - 1), spans(target.depth)):
        build.add(
            Operation.GATHER,
            raw(crop(source, c=channels)),
            raw(crop(target, x=part, c=channels)),
            ifm2=crop(numbers, c=part),
        )


def lower_scatter(op: Op, build: Builder) -> None:
    """TOSA's. A byte is written only once, so for computed indices it works out each row's source, and gathers."""
    old, indices, _ = op.operands
    (batches, count, _), updates = old.shape, indices.shape[1]
    if indices.data is not None and _are_distinct_rows(indices.data, count):
        _scatter_by_constants(op, build, (indices.data + count * np.arange(batches)[:, None]).ravel())
        return
    both = _old_and_new_rows(op, build, batches)
    rows = build.constant(np.arange(count), "int32")
    for batch in spans(batches, 1):
        wanted = crop(build.view(indices, (batches, updates, 1)), batch)
        hits = combine(build, Operation.EQUAL, wanted, rows, place(build, "int32", (1, updates, count)))
        sources = combine(build, Operation.AND, hits, build.constant(count + np.arange(updates)[:, None], "int32"))
        last = build.add(Operation.MAX_POOL, sources, like(build, rows), window=Window(1, updates))
        numbers = combine(build, Operation.MAX, last, rows)
        _gather_rows(build, crop(both, batch), numbers, crop(build.view(op.outputs[0]), batch))


def _scatter_by_constants(op: Op, build: Builder, places: Array) -> None:
    """The places count the rows of all batches. One gather takes fewer commands, but moves each row twice."""
    (old, _, new), result = op.operands, op.outputs[0]
    count, depth = prod(old.shape[:2]), old.shape[2]
    sources = np.arange(count)
    sources[places] = count + np.arange(len(places))
    if _is_scattered(sources, (count + len(places), depth), 0) and build.takes("indexed"):
        both = _old_and_new_rows(op, build, batches=1)
        _gather_rows(build, both, build.constant(sources, "int32"), build.view(result, (1, count, depth)))
        return
    before, after = (build.region(tensor, (count, depth)) for tensor in (old, result))
    for gap in _scatter_rows(build, build.region(new, (len(places), depth)), after, places):
        build.move(before.along(0, gap), after.along(0, gap))


def _old_and_new_rows(op: Op, build: Builder, batches: int) -> View:
    """One map with a scatter's old rows and then its new ones, for each of so many batches."""
    old, _, new = op.operands
    (count, updates), depth = (prod(each.shape[:2]) // batches for each in (old, new)), old.shape[2]
    both = build.scratch("rows", old.dtype, (batches, count + updates, depth))
    build.move(build.view(old, (batches, count, depth)), crop(both, x=slice(count)))
    build.move(build.view(new, (batches, updates, depth)), crop(both, x=slice(count, None)))
    return both


def _are_distinct_rows(indices: Array, count: int) -> bool:
    return bool(indices.min() >= 0 and indices.max() < count and np.diff(np.sort(indices)).all())


def _flat_indices(op: Op) -> Array:
    indices, shape = values_of(operand(op, 0)), op.outputs[0].shape
    columns = indices.reshape(-1, indices.shape[-1]).T
    if not all(column.min() >= 0 and column.max() < extent for column, extent in zip(columns, shape, strict=False)):
        raise UnsupportedError(f"each index must lie within {shape}, found one outside: correct the indices")
    return np.asarray(np.ravel_multi_index(tuple(columns), shape[: len(columns)]))


def _lower_scatter_nd(op: Op, build: Builder) -> None:
    """Rows that no index names hold 0."""
    flat, updates, result = _flat_indices(op), operand(op, 1), op.outputs[0]
    depth = updates.size // len(flat)
    source, target = build.region(updates, (len(flat), depth)), build.region(result, (result.size // depth, depth))
    for gap in _scatter_rows(build, source, target, flat):
        build.fill(target.along(0, gap), 0)


def _scatter_rows(build: Builder, source: Region, target: Region, places: Array) -> list[slice]:
    """Moves each row of the source to its place, and gives the rows of the target that are left."""
    first = 0
    for run in progressions(places.tolist()):
        build.move(source.along(0, slice(first, first + len(run))), target.along(0, as_slice(run)))
        first += len(run)
    return list(map(as_slice, progressions(np.setdiff1d(np.arange(target.shape[0]), places).tolist())))


def _repeated_index(op: Op) -> str | None:
    flat = _flat_indices(op)
    return "one twice" if len(np.unique(flat)) < len(flat) else None


INDEX_TYPE = one_of(
    "the indices' type", lambda op: operand(op, 1).dtype, ("int32", "int64"), "convert them with a CAST"
)

RULES = (
    moves_data(
        ("SCATTER_ND",),
        _lower_scatter_nd,
        constant("the indices and the shape", 0, 2),
        Limit("no index may repeat", _repeated_index, "add the updates up first"),
        feature_maps=(1,),
        types=(*QUANTISED_TYPES, "int32"),
    ),
)
