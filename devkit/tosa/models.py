"""Whole TOSA graphs from a seed."""

from itertools import permutations

from devkit.cases import number, pick
from devkit.tosa.blocks import BLOCKS, DEPTHS, table, types_of
from devkit.tosa.builder import TosaBuilder
from ethos_cp.simplify.driver import without_dead_ops

_MOST = (2, 48, 48, 64)


def one_block(block, seed):
    types = types_of(block)
    b = TosaBuilder(types[seed % len(types)], (seed, *block.__name__.encode()))
    x = b.input((pick(b, 1, 1, 1, 2), pick(b, 1, 2, 5, 8), pick(b, 1, 3, 6, 11), pick(b, *DEPTHS)))
    return without_dead_ops(b.graph(block(b, x)))


def wide_move(kind, **options):
    b = TosaBuilder()
    return b.graph(b.op(kind, b.input((1, 5, 6, 40), "int32"), **options))


def wide_moves():
    """Each transposition and reversal of a 32-bit map."""
    yield from (wide_move("TRANSPOSE", perms=(0, *order)) for order in list(permutations((1, 2, 3)))[1:])
    yield from (wide_move("REVERSE", axis=axis) for axis in (1, 2, 3))


def chain(b, blocks=BLOCKS):
    x = b.input((pick(b, *[1] * 7, 2), pick(b, 1, 5, number(b, 9, 32)), number(b, 3, 16), pick(b, *DEPTHS)))
    if b.chance(0.04):
        x = _part_of_large_map(b, x.shape)
    suitable = [block for block, weight in blocks.items() if b.dtype in types_of(block) for _ in range(weight)]
    for _ in range(number(b, 2, 6)):
        x = pick(b, *suitable)(b, x)
        if any(extent > most for extent, most in zip(x.shape, _MOST, strict=True)) or x.size > 20000:
            x = b.slice(x, (0,) * 4, tuple(map(min, x.shape, (1, 24, 16, 32))))
        if b.chance(0.1):
            b.outputs.append(pick(b, x, *b.inputs))
    b.outputs += [x] * b.chance(0.05)
    if b.chance(0.05):  # nothing reads it
        b.input((1, 100))
    return without_dead_ops(b.graph(x))


def _part_of_large_map(b, shape):
    """The large map takes the place of the first input."""
    b.inputs.clear()
    margins = pick(b, (0, 90, 100, 0), (1, 0, 150, 8), (0, 300, 0, 0))
    whole = b.input([side + margin for side, margin in zip(shape, margins, strict=True)])
    return b.slice(whole, [number(b, 0, margin) for margin in margins], shape)


def narrowed_table(source, result):
    b = TosaBuilder(result)
    return b.graph(table(b, b.rescale(b.input((1, 5, 6, 16), source), result, 0.004, scale32=True)))


def narrowed_tables():
    return [narrowed_table("int32", "int8"), narrowed_table("int32", "int16"), narrowed_table("int16", "int8")]
