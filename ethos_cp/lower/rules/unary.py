"""Functions of one value: ReLUs, changes of type and scale, and tables."""

import math
from collections.abc import Iterator
from dataclasses import replace

from ethos_cp.ir.graph import Op
from ethos_cp.ir.operators import Requantisation, Term
from ethos_cp.ir.program import BuiltIn, Operation, Rounding, Scale, View
from ethos_cp.ir.semantics import type_range
from ethos_cp.lower.machinery import functions
from ethos_cp.lower.machinery.broadcast import aligned
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.kernels import UNSCALED, combine, keep_low_bits, place, widen
from ethos_cp.lower.machinery.luts import (
    centred_values,
    clamp,
    grid_of,
    sample_segments,
    stored_as,
    stored_values,
    tabulate,
)
from ethos_cp.lower.machinery.rescaling import operand_views, rescale_32, term_32
from ethos_cp.lower.machinery.rule import QUANTISED_TYPES, SAME_TYPE, Limit, Rule, meaning
from ethos_cp.lower.machinery.scaling import activation_range, apply_scale, scale_of
from ethos_cp.lower.machinery.sums import weighted
from ethos_cp.lower.machinery.views import raw

BUILT_IN_STEPS = 3 * 4096  # to 1.0, at the input of the NPU's tanh and sigmoid
_BUILT_INS = {"LOGISTIC": BuiltIn.SIGMOID, "TANH": BuiltIn.TANH}
_SIGNED = ("int8", "int16")


def _views(op: Op, build: Builder) -> Iterator[tuple[View, ...]]:
    return aligned(build, op.operands[0], op.outputs[0])


def rescale(build: Builder, ifm: View, ofm: View, scale: Scale, bounds: tuple[int, int] | None = None) -> View:
    """Like `map_values`, but a copy is left as a move, which may cost nothing."""
    if scale.multiplier == 1 << scale.shift and (ifm.dtype, ifm.zero_point) == (ofm.dtype, ofm.zero_point):
        return clamp(build, ifm, ofm, *(bounds or type_range(ofm.dtype)))
    return build.map_values(ifm, ofm, scale, bounds)


def _lower_relu(op: Op, build: Builder) -> None:
    source = op.operands[0]
    for ifm, ofm in _views(op, build):
        if op.kind == "RELU6" and source.dtype in _SIGNED:
            clamp(build, ifm, ofm, *activation_range(op.kind, source))
        else:
            scale = functions.rescaling(op)
            rescale(build, ifm, ofm, scale, activation_range(op.kind, op.outputs[0]))


def _lower_quantize(op: Op, build: Builder) -> None:
    typed = meaning(op, Requantisation)
    last, (source_type, result_type) = typed.rescale, typed.dtypes(op)
    for ifm, ofm in operand_views(op, build):
        ifm, ofm = replace(ifm, dtype=source_type), replace(ofm, dtype=result_type)
        if ofm.dtype == "int32" and not ofm.zero_point:
            term_32(build, ifm, Term(0, last.scale, last.rounding), ofm)
        elif "int32" in (ifm.dtype, ofm.dtype):
            rescale_32(build, term_32(build, ifm, Term()), last, ofm)
        elif last.rounding is Rounding.DOUBLE or last.scale.shift <= 31:  # where the two roundings are one
            rescale(build, ifm, ofm, last.scale, last.clamp)
        else:
            build.add(Operation.AVERAGE_POOL, ifm, ofm, scale=last.scale, rounding=last.rounding, clamp=last.clamp)


def _lower_cast(op: Op, build: Builder) -> None:
    for ifm, ofm in _views(op, build):
        if ofm.element_bytes < ifm.element_bytes:
            keep_low_bits(build, ifm, ofm)
        elif ofm.dtype == "int32":
            widen(build, raw(ifm), raw(ofm))
        else:
            rescale(build, raw(ifm), raw(ofm), UNSCALED)


def _lower_abs(op: Op, build: Builder) -> None:
    scale = functions.rescaling(op)
    for ifm, ofm in _views(op, build):
        if ifm.element_bytes == 1:
            tabulate(build, ifm, ofm, stored_as(op.outputs[0], apply_scale(abs(centred_values(op.operands[0])), scale)))
        else:
            build.add(Operation.ABS, ifm, ofm, scale=scale)


def _lower_neg(op: Op, build: Builder) -> None:
    """The least value has no opposite, and wraps round to itself."""
    for ifm, ofm in _views(op, build):
        if ifm.element_bytes == 1:
            tabulate(build, ifm, ofm, (-stored_values("int8")).astype("int8").astype("int64"))
            continue
        if build.limits.wraps:
            combine(build, Operation.SUB, 0, raw(ifm), raw(ofm), clip_type="int32")
            continue
        # Of the two least values, 2x + 65535 takes one to -1 and the other to 1; the scale makes those the limits.
        least = clamp(build, ifm, place(build, "int16", ifm.shape), -32768, -32767)
        spread = weighted(2, 3)
        ceilings = combine(
            build, Operation.ADD, least, 65535 // 3, "int16", operand_scaling=spread, scale=Scale(1 << 15)
        )
        combine(build, Operation.MIN, combine(build, Operation.MUL, raw(ifm), -1, "int16"), ceilings, raw(ofm))


def _lower_function(op: Op, build: Builder) -> None:
    source, target = op.operands[0], op.outputs[0]
    for ifm, ofm in _views(op, build):
        if ifm.element_bytes == 1:
            tabulate(build, ifm, ofm, functions.byte_entries(op))
        elif op.kind in _BUILT_INS:
            build.map_values(raw(ifm), raw(ofm), _built_in_scale(op), activation=_BUILT_INS[op.kind])
        else:
            build.look_up(ifm, ofm, sample_segments(functions.real_function(op), grid_of(source), grid_of(target)))


def _built_in_scale(op: Op) -> Scale:
    """The reference snaps a scale that is nearly the ideal power of two, and cuts any other to 15 bits."""
    scale = scale_of(op.operands[0])
    for power in (-12, -11) if op.kind == "TANH" else (-12,):
        if abs(math.log2(scale) - power) < 1e-3:
            return Scale(BUILT_IN_STEPS >> -power, 0)
    multiplier, shift = scale * BUILT_IN_STEPS, 0
    while multiplier <= 32767 / 2 and shift <= 30:
        multiplier, shift = multiplier * 2, shift + 1
    return Scale(int(multiplier), shift)


def _overflowing_scale(op: Op) -> float | None:
    source = op.operands[0]
    return scale_of(source) if source.dtype == "int16" and not 2**-40 <= scale_of(source) <= 5 else None


def _narrowed_types(op: Op) -> str | None:
    source, target = op.operands[0].dtype, op.outputs[0].dtype
    (low, high), (floor, ceiling) = type_range(source), type_range(target)
    return None if floor <= low and high <= ceiling else f"{source} to {target}"


RULES = (
    Rule(("RELU", "RELU_0_TO_1", "RELU_N1_TO_1"), _lower_relu, (SAME_TYPE,)),
    Rule(
        ("RELU6",),
        _lower_relu,
        (SAME_TYPE,),
        note="As in TensorFlow Lite Micro, int8 and int16 values keep the input's scale and zero point.",
    ),
    Rule(("QUANTIZE",), _lower_quantize, output_types=(*QUANTISED_TYPES, "int32")),
    Rule(
        ("CAST",),
        _lower_cast,
        (Limit("the output type must hold every input value", _narrowed_types, "use QUANTIZE, which saturates"),),
        output_types=(*QUANTISED_TYPES, "int32"),
        quantised=False,
    ),
    Rule(("ABS",), _lower_abs, (SAME_TYPE,)),
    Rule(
        ("NEG",),
        _lower_neg,
        (SAME_TYPE,),
        types=_SIGNED,
        note="As in LiteRT, stored values are negated whatever their zero point.",
    ),
    Rule(
        tuple(_BUILT_INS),
        _lower_function,
        (SAME_TYPE, Limit("an int16 input's scale must be 2**-40 to 5", _overflowing_scale, "calibrate it again")),
    ),
    Rule(("EXP", "GELU", "LOG"), _lower_function, (SAME_TYPE,)),
    Rule(
        ("ELU", "HARD_SWISH"),
        _lower_function,
        (SAME_TYPE,),
        note="No reference kernel runs int16, so that table is sampled as for EXP.",
    ),
)
