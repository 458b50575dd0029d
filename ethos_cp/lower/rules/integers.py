"""Operators on plain integers, which only TOSA has: tables, shifts, and a scale for each channel."""

from dataclasses import replace

import numpy as np

from ethos_cp.ir.graph import Array, Op, Tensor
from ethos_cp.ir.operators import Requantisation, Table, Term
from ethos_cp.ir.program import Operation, Scale, View
from ethos_cp.ir.semantics import type_range
from ethos_cp.lower.machinery.broadcast import aligned
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.channels import in_rows
from ethos_cp.lower.machinery.kernels import as_32, channel_scales, combine, convolve, like, low_bits_in, shift_right
from ethos_cp.lower.machinery.luts import SEGMENT_LENGTH, SEGMENTS, segment_lut, tabulate
from ethos_cp.lower.machinery.rescaling import clamp_of, input_view, output_view, rescale_32, term_32
from ethos_cp.lower.machinery.rule import Limit, meaning, values_of


def lower_table(op: Op, build: Builder) -> None:
    entries = np.array(meaning(op, Table).entries)
    # TOSA defines no result within a steeper segment, such as the one across a reciprocal's pole.
    slopes = np.diff(entries).clip(*type_range("int16"))
    for ifm, ofm in aligned(build, op.operands[0], op.outputs[0]):
        if ifm.element_bytes == 1:
            tabulate(build, ifm, ofm, entries)
        elif ofm.dtype == "int16":
            build.look_up(ifm, ofm, segment_lut(entries[:-1], slopes))
        elif build.limits.has_wide_tables:
            table = segment_lut(entries[:-1], slopes)
            build.add(Operation.AVERAGE_POOL, ifm, ofm, scale=Scale(), activation=table, clip_type="int16")
        else:
            _interpolate_unrounded(build, ifm, ofm, entries[:-1], slopes)


def _interpolate_unrounded(build: Builder, ifm: View, ofm: View, starts: Array, rises: Array) -> None:
    """The NPU's own interpolation rounds, so three tables give its parts."""
    zeros = np.zeros(SEGMENTS)
    tables = (starts, zeros), (rises, zeros), (zeros, zeros + SEGMENT_LENGTH)
    bases, slopes, fractions = (build.look_up(ifm, like(build, ifm), segment_lut(*table)) for table in tables)
    fine_bases = combine(build, Operation.MUL, bases, SEGMENT_LENGTH)
    combine(build, Operation.ADD, fine_bases, combine(build, Operation.MUL, slopes, fractions), ofm)


def lower_channel_scales(op: Op, build: Builder) -> None:
    typed = meaning(op, Requantisation)
    rescale, (source_type, result_type) = typed.rescale, typed.dtypes(op)
    weights = channel_scales(np.array(rescale.multipliers), np.array(rescale.shifts))
    whole_ifm = replace(input_view(op, build, op.operands[0]), dtype=source_type)
    for ifm, ofm in in_rows(build, whole_ifm, replace(output_view(op, build), dtype=result_type)):
        is_wide = ofm.dtype == "int32"
        if build.limits.pools_scale_channels and ifm.dtype in ("int8", "int16") and not (is_wide and ofm.zero_point):
            clamp = clamp_of(rescale, ofm.dtype)
            build.add(Operation.NO_POOL, ifm, ofm, weights=weights, rounding=rescale.rounding, clamp=clamp)
        elif ifm.dtype != "int32" and not is_wide:
            convolve(build, Operation.DEPTHWISE, ifm, ofm, weights, rounding=rescale.rounding, clamp=rescale.clamp)
        else:
            rescale_32(build, term_32(build, ifm, Term()), rescale, ofm)


def lower_unary_32(op: Op, build: Builder) -> None:
    for ifm, ofm in aligned(build, op.operands[0], op.outputs[0]):
        build.add(Operation[op.kind], ifm, ofm, scale=Scale())


def lower_left_shift(op: Op, build: Builder) -> None:
    """This NPU shifts only 32 bits."""
    for values, bits, ofm in aligned(build, *op.operands, op.outputs[0]):
        with low_bits_in(build, ofm) as result:
            combine(build, Operation.SHL, as_32(build, values), as_32(build, bits), result)


def lower_right_shift(op: Op, build: Builder) -> None:
    """This NPU shifts only 32 bits, and always rounds. Taking a half off first undoes that."""
    source, amounts = op.operands
    constants = [] if amounts.data is None else [_like(amounts, amounts.data)]
    if not op.options["round"]:
        halves = 1 << values_of(amounts).astype(np.int64).clip(0, 31) >> 1
        constants += [_like(amounts, each) for each in (halves, halves - (1 << 31))]
    for values, bits, *others, ofm in aligned(build, source, *constants or [amounts], op.outputs[0]):
        wide = as_32(build, values)
        if others and values.dtype == "int32":  # the least values give one result, and must not overflow
            wide = combine(build, Operation.MAX, wide, others[1])
        if others:
            wide = combine(build, Operation.SUB, wide, others[0])
        shift_right(build, wide, as_32(build, bits), ofm)


def _like(tensor: Tensor, values: Array) -> Tensor:
    return replace(tensor, dtype="int32", data=values.astype(np.int32))


def _unrounded_amounts(op: Op) -> str | None:
    amounts = op.operands[1]
    return None if op.options["round"] or amounts.data is not None else f"one by {amounts.name!r}"


ROUNDS_OR_IS_CONSTANT = Limit("a right shift must round or be by a constant", _unrounded_amounts, "set `round`")
