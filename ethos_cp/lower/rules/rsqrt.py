"""RSQRT. The reference fails on a negative input; the NPU cannot, and treats it as zero."""

import math

import numpy as np

from ethos_cp.ir.graph import Op
from ethos_cp.ir.program import Operation, Scale, View
from ethos_cp.ir.semantics import type_range
from ethos_cp.lower.machinery.broadcast import aligned
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.fixed_point import (
    HALF_ROOT_TWO,
    RSQRT_FRACTION_BITS,
    RSQRT_ONE,
    RSQRT_STEPS,
    inverse_square_root,
)
from ethos_cp.lower.machinery.headroom import require_headroom
from ethos_cp.lower.machinery.kernels import (
    combine,
    leading_zeros,
    like,
    multiply_32,
    multiply_by_whole,
    shift_right,
    widen,
)
from ethos_cp.lower.machinery.luts import centred_values, clamp, stored_as, tabulate
from ethos_cp.lower.machinery.rule import SAME_TYPE, Rule
from ethos_cp.lower.machinery.scaling import apply_scale, quantise_multiplier, scale_of
from ethos_cp.lower.machinery.unsupported import UnsupportedError
from ethos_cp.lower.machinery.views import raw


def _lower_rsqrt(op: Op, build: Builder) -> None:
    source, target = op.operands[0], op.outputs[0]
    real = 1 / (math.sqrt(scale_of(source)) * scale_of(target))
    require_headroom(real)
    if real < 2**-11:  # the reference then shifts right by more than 31 bits
        raise UnsupportedError(f"results must reach 2**-11 output steps, found {real:.3g}: calibrate the model again")
    scale, high = quantise_multiplier(real / 2**RSQRT_FRACTION_BITS), type_range(target.dtype)[1]
    inputs = centred_values(source)
    roots = stored_as(target, apply_scale(inverse_square_root(np.maximum(inputs, 1)), scale))
    results = np.where(inputs > 0, roots, high)
    for ifm, ofm in aligned(build, source, target):
        if source.dtype == "int8":
            tabulate(build, ifm, ofm, results)
        elif results.min() == high:  # every root is beyond the output's range
            clamp(build, ifm, ofm, high, high)
        else:
            positive = widen(build, clamp(build, ifm, like(build, ifm), ifm.zero_point + 1, high))
            roots_view = multiply_32(build, _iterate(build, positive), *scale, like(build, ofm))
            at_zero = combine(build, Operation.SUB, 1, ifm, like(build, ofm), scale=Scale(high, 0))
            combine(build, Operation.MAX, raw(roots_view), raw(at_zero), raw(ofm))


def _iterate(build: Builder, values: View) -> View:
    """`inverse_square_root` as kernels: TensorFlow Lite Micro iterates, so an interpolated table would not match."""
    pairs = shift_right(build, combine(build, Operation.SUB, leading_zeros(build, values), 6), 1)  # less one
    half_input = combine(build, Operation.SHL, values, combine(build, Operation.ADD, pairs, pairs))
    x = combine(build, Operation.SUB, RSQRT_ONE * 3 // 16, multiply_32(build, half_input, RSQRT_ONE))
    for _ in range(RSQRT_STEPS - 1):
        x = multiply_by_whole(build, x, 8)
        cube = multiply_by_whole(build, multiply_32(build, multiply_32(build, x, x), x), 64)
        excess = multiply_32(build, cube, half_input)
        x = combine(build, Operation.SUB, multiply_32(build, x, RSQRT_ONE * 3 // 2), excess)
    bits = combine(build, Operation.SUB, 41 - RSQRT_FRACTION_BITS, pairs)
    return shift_right(build, multiply_32(build, x, HALF_ROOT_TWO, 28), bits)


RULES = (
    Rule(
        ("RSQRT",),
        _lower_rsqrt,
        (SAME_TYPE,),
        types=("int8", "int16"),
        note="In int16 it takes 43 kernels, as TensorFlow Lite Micro's result is not that of a table.",
    ),
)
