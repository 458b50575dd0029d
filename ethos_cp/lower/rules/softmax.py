"""SOFTMAX, step for step as the reference computes it, so that every rounding falls the same way."""

import math

import numpy as np

from ethos_cp.hw.npu import MAX_EXTENT
from ethos_cp.ir.graph import Array, Op
from ethos_cp.ir.program import Lut, Operation, Rounding, View
from ethos_cp.ir.semantics import type_range
from ethos_cp.lower.machinery import fixed_point, functions
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.channels import greatest_channel, in_rows
from ethos_cp.lower.machinery.fixed_point import INT32_MAX, NEWTON_INTERCEPT, NEWTON_ONE, NEWTON_SLOPE, NEWTON_STEPS
from ethos_cp.lower.machinery.headroom import require_headroom
from ethos_cp.lower.machinery.kernels import (
    UNSCALED,
    combine,
    convolve,
    largest_divisor,
    leading_zeros,
    like,
    multiply_32,
    multiply_by_whole,
    place,
    shift_right,
    uniform_weights,
    with_zero_point,
)
from ethos_cp.lower.machinery.luts import SEGMENT_LENGTH, SEGMENTS, byte_lut, clamp, sample_segments, segment_lut
from ethos_cp.lower.machinery.rule import Rule, between, one_of
from ethos_cp.lower.machinery.scaling import apply_scale, quantise_multiplier, scale_of
from ethos_cp.lower.machinery.views import natural_shape, raw, reshape

_SUM_INTEGER_BITS = 12


def _lower_softmax(op: Op, build: Builder) -> None:
    source, target = op.operands[0], op.outputs[0]
    real_scale = scale_of(source) * op.options.get("beta", 1.0)
    shape = natural_shape(source.shape)
    ifm, ofm = raw(build.view(source)), raw(build.view(target, shape))
    if source.dtype == "int16":
        for rows, results in in_rows(build, ifm, ofm):
            _softmax_16(build, rows, results, real_scale)
    elif ifm.depth <= 2 and max(shape) <= MAX_EXTENT:
        _softmax_by_difference(build, ifm, ofm, _exponentials(real_scale))
    else:
        for rows, results in in_rows(build, ifm, ofm):
            _softmax_8(build, rows, results, _exponentials(real_scale))


def _exponentials(real_scale: float) -> Array:
    """In Q0, for inputs 0 to 255 steps below the greatest."""
    scale = quantise_multiplier(min(real_scale * 2**26, INT32_MAX))
    radius, steps = math.floor(31 * 2.0 ** (scale.shift - 5)), np.arange(256)
    return np.where(steps <= radius, fixed_point.exp_of_negative(apply_scale(-np.minimum(steps, radius), scale), 5), 0)


def _softmax_by_difference(build: Builder, ifm: View, ofm: View, exponentials: Array) -> None:
    """One class always wins. With two, each result depends only on its lead over the other, so a table holds it."""
    low, high = type_range(ofm.dtype)
    if ifm.depth == 1:
        clamp(build, ifm, ofm, high, high)
        return
    results = np.minimum(_two_class_shares(exponentials, 8 * ofm.element_bytes) + low, high)

    def at(leads: Array) -> Array:
        return np.asarray(results[np.clip(leads, -255, 255) + 255])

    # Several positions share a pixel, to fill the NPU's lanes.
    fold = largest_divisor(ifm.width, build.limits.channel_lanes // 2)
    ifm, ofm = (reshape(view, (view.height, view.width // fold, 2 * fold)) for view in (ifm, ofm))
    differences = np.kron(np.eye(fold), [[1, -1], [-1, 1]])[:, None, None, :]

    def look_up(target: View, offset: int, entries: Array) -> View:
        weights = uniform_weights(differences, biases=offset)
        return convolve(build, Operation.CONV, ifm, target, weights, activation=byte_lut(entries))

    steps = np.arange(256)
    if ofm.dtype == "int16":
        weights = uniform_weights(differences * SEGMENT_LENGTH)
        table = segment_lut(at(np.arange(SEGMENTS) - SEGMENTS // 2), np.zeros(SEGMENTS))
        build.look_up(convolve(build, Operation.CONV, ifm, like(build, ofm), weights), ofm, table)
    elif np.array_equal(at(np.clip(np.arange(-255, 256), -128, 127)), results):
        look_up(ofm, low + 128, at(steps - 128))
    else:
        behind = look_up(like(build, ofm), high, at(steps - 255))
        ahead = look_up(like(build, ofm), low, np.where(steps > 0, at(steps), low))
        combine(build, Operation.MAX, behind, ahead, ofm)


def _two_class_shares(exponentials: Array, output_bits: int) -> Array:
    """For leads of -255 to 255."""
    leads = np.arange(-255, 256)
    own, other = exponentials[np.maximum(-leads, 0)], exponentials[np.maximum(leads, 0)]
    total = fixed_point.shift_right(own, _SUM_INTEGER_BITS) + fixed_point.shift_right(other, _SUM_INTEGER_BITS)
    bits = fixed_point.bit_length(total)
    inverse = fixed_point.shift_left(fixed_point.reciprocal(total << (31 - bits)), 1)
    return fixed_point.shift_right(fixed_point.multiply(own, inverse), bits + _SUM_INTEGER_BITS - 1 - output_bits)


def _softmax_8(build: Builder, ifm: View, ofm: View, exponentials: Array) -> None:
    table = Lut(exponentials[::-1].astype("<i4").tobytes())
    greatest, powers = greatest_channel(build, ifm), place(build, "int32", ifm.shape, zero_point=127)
    powers = raw(combine(build, Operation.SUB, ifm, greatest, powers, activation=table, clip_type="int8"))
    zeros, total = _normalised_sum(build, shift_right(build, powers, _SUM_INTEGER_BITS))
    inverse = combine(build, Operation.ADD, multiply_32(build, total, NEWTON_SLOPE), NEWTON_INTERCEPT)
    for _ in range(NEWTON_STEPS):
        error = combine(build, Operation.SUB, NEWTON_ONE, multiply_32(build, total, inverse))
        step = multiply_by_whole(build, multiply_32(build, error, inverse), 4)
        inverse = combine(build, Operation.ADD, step, inverse)
    # The largest sum has the fewest leading zeros. Bits that are cut off first do not change how the rest round.
    most_bits, fewest_zeros = _SUM_INTEGER_BITS + 31 - 8 * ofm.element_bytes, 13 - ifm.depth.bit_length()
    early_bits = max(most_bits - max(fewest_zeros, 1) - build.limits.shift_bits, 0)
    bits = combine(build, Operation.SUB, most_bits - early_bits, zeros)
    shares, low = multiply_32(build, powers, inverse, 30), type_range(ofm.dtype)[0]
    if early_bits:
        shares = combine(build, Operation.SHR, shares, early_bits, rounding=Rounding.FLOOR)
    if ofm.dtype == "int16":  # nothing shows that the NPU can add a zero point to a value beyond 16 bits
        combine(build, Operation.ADD, shift_right(build, shares, bits), low, ofm)
    else:
        shift_right(build, shares, bits, with_zero_point(ofm, low))


def _softmax_16(build: Builder, ifm: View, ofm: View, real_scale: float) -> None:
    low, high = type_range("int16")
    unit = 1 / (high - low)
    require_headroom((high - low) * real_scale / (10 * unit))
    exp_lut = sample_segments(functions.exp, (10 * unit, high), (2 * unit, 0))
    inverse_lut = sample_segments(lambda x: 1 / (1 + x), (unit, low), (2 * unit, 0))
    gaps = combine(build, Operation.SUB, ifm, greatest_channel(build, ifm))
    gaps = multiply_32(build, gaps, *quantise_multiplier(real_scale / (10 / (high - low))))
    powers = combine(build, Operation.ADD, gaps, high, "int16", activation=exp_lut)
    zeros, total = _normalised_sum(build, powers)
    inverse = combine(build, Operation.SUB, shift_right(build, total, 14), 3 << 15, "int16", activation=inverse_lut)
    bits = combine(build, Operation.SUB, 31, zeros)
    shift_right(build, combine(build, Operation.MUL, powers, inverse), bits, ofm)


def _normalised_sum(build: Builder, terms: View) -> tuple[View, View]:
    """Each position's sum: its leading zeros, and itself shifted to leave just one."""
    height, width, _ = terms.shape
    total = place(build, "int32", (height, width, 1))
    wide = terms.dtype == "int16"
    build.add(Operation.REDUCE_SUM, terms, total, scale=UNSCALED, rounding=Rounding.NATURAL, wide_accumulators=wide)
    zeros = leading_zeros(build, total)
    return zeros, combine(build, Operation.SHL, total, combine(build, Operation.SUB, zeros, 1))


RULES = (
    Rule(
        ("SOFTMAX",),
        _lower_softmax,
        (
            one_of(
                "the types",
                lambda op: f"{op.operands[0].dtype} to {op.outputs[0].dtype}",
                ("int8 to int8", "uint8 to uint8", "int16 to int16", "int8 to int16"),
                "convert between types with a QUANTIZE",
            ),
            between(
                "the last axis", lambda op: natural_shape(op.operands[0].shape)[2], 1, MAX_EXTENT, "use fewer classes"
            ),
            between("beta", lambda op: op.options.get("beta", 1.0), 0, math.inf, "negate the input"),
        ),
    ),
)
