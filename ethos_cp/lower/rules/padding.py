"""The operators that pad."""

from collections.abc import Sequence
from itertools import product

from ethos_cp.ir.graph import Op, Tensor
from ethos_cp.ir.semantics import zero_point_of
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.regions import Region
from ethos_cp.lower.machinery.rule import Limit, constant, operand, optional_operand
from ethos_cp.lower.machinery.views import natural_shape
from ethos_cp.lower.rules.movement import WIDE_TYPES, as_slice, integers, move_into, moves_data

Margins = Sequence[tuple[int, int]]


def margins_of(op: Op, index: int = 1) -> list[tuple[int, int]]:
    values = integers(op, index)
    return list(zip(values[::2], values[1::2], strict=True))


def fill_value(op: Op) -> int:
    return zero_point_of(op.outputs[0]) if optional_operand(op, 2) is None else integers(op, 2)[0]


def _lower_pad(op: Op, build: Builder) -> None:
    build.pad(build.region(operand(op, 0)), build.region(op.outputs[0]), margins_of(op), fill_value(op))


def _lower_mirror_pad(op: Op, build: Builder) -> None:
    source, target = build.region(operand(op, 0)), build.region(op.outputs[0])
    skip = int(op.options.get("mode", "REFLECT") == "REFLECT")

    def bands(size: int, before: int, after: int) -> list[tuple[slice, slice]]:
        leading = slice(-before - skip, size - skip), slice(before)
        trailing = slice(skip, skip + after), slice(before + size, None)
        mirrored = [(_mirrored(size, band), place) for band, place in (leading, trailing)]
        return [
            (slice(None), slice(before, before + size)),
            *(mirrored[:1] * (before > 0)),
            *(mirrored[1:] * (after > 0)),
        ]

    for choice in product(*(bands(size, *margin) for size, margin in zip(source.shape, margins_of(op), strict=True))):
        build.move(source[[band for band, _ in choice]], target[[place for _, place in choice]])


def _mirrored(size: int, band: slice) -> slice:
    """The slice that takes this band of the reversed axis."""
    return as_slice(range(size)[::-1][band])


def _blocks_as_batch(image: Region, block: list[int]) -> Region:
    for axis in reversed(range(len(block))):
        image = image.split(axis + 1, block[axis])
    end = 2 * len(block) + 1
    return image.permuted((*range(2, end, 2), 0, *range(1, end, 2), *range(end, len(image.shape))))


def _with_margins(op: Op, build: Builder, image: Tensor) -> tuple[Region, Margins]:
    """Room for the image of a SPACE_TO_BATCH_ND or BATCH_TO_SPACE_ND before it is cropped or once it is padded."""
    margins = [(0, 0), *margins_of(op, 2)]
    margins += [(0, 0)] * (len(image.shape) - len(margins))
    shape = tuple(before + size + after for size, (before, after) in zip(image.shape, margins, strict=True))
    return Region.dense(build.scratch("padded", image.dtype, natural_shape(shape)).buffer, image.dtype, shape), margins


def _lower_space_to_batch(op: Op, build: Builder) -> None:
    padded, margins = _with_margins(op, build, operand(op, 0))
    build.pad(build.region(operand(op, 0)), padded, margins, zero_point_of(op.outputs[0]))
    move_into(build, _blocks_as_batch(padded, integers(op, 1)), op.outputs[0])


def _lower_batch_to_space(op: Op, build: Builder) -> None:
    padded, margins = _with_margins(op, build, op.outputs[0])
    blocks = _blocks_as_batch(padded, integers(op, 1))
    build.move(build.region(operand(op, 0), blocks.shape), blocks)
    move_into(build, padded[[slice(before, -after or None) for before, after in margins]], op.outputs[0])


def _not_negative(index: int) -> Limit:
    def violation(op: Op) -> int | None:
        return next((margin for margin in integers(op, index) if margin < 0), None)

    return Limit("margins must not be negative", violation, "crop with a SLICE")


def _wide_zero_point(op: Op) -> int | None:
    """Micro pads int16 with 0, and LiteRT with the zero point."""
    return zero_point_of(op.outputs[0]) or None if op.outputs[0].dtype == "int16" else None


RULES = (
    moves_data(
        ("PAD", "PADV2"),
        _lower_pad,
        constant("the margins and the fill value", 1, 2),
        _not_negative(1),
        Limit("an int16 zero point must be 0", _wide_zero_point, "quantise int16 tensors symmetrically"),
        note="Any axes. Folded into a convolution or a pool wherever that is exact.",
    ),
    moves_data(("MIRROR_PAD",), _lower_mirror_pad, constant("the margins", 1), _not_negative(1), types=WIDE_TYPES),
    moves_data(
        ("SPACE_TO_BATCH_ND",),
        _lower_space_to_batch,
        constant("block and margins", 1, 2),
        _not_negative(2),
    ),
    moves_data(("BATCH_TO_SPACE_ND",), _lower_batch_to_space, constant("block and margins", 1, 2), _not_negative(2)),
)
