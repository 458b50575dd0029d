"""Scales sums of up to 39 bits exactly, as the reference does in 64 bits, with the NPU's 32-bit operations."""

from ethos_cp.ir.program import Operation, Scale, View
from ethos_cp.lower.machinery.builder import Builder
from ethos_cp.lower.machinery.kernels import combine, multiply_by_whole, shift_right
from ethos_cp.lower.machinery.unsupported import UnsupportedError

LOW_BITS = 8
LARGEST_PART = (1 << 31) - (1 << 24)  # leaves room for the carry from the low part
_LIMB_BITS = 15  # times a 15-bit multiplier, it fits 32 bits
_LAST_BITS = 13  # a value that then saturates 16 bits gives a result that does


def scale_wide(build: Builder, high: View, low: View, scale: Scale, ofm: View) -> None:
    """`((high << LOW_BITS) + low) * multiplier >> shift`, with halves rounded up, for a multiplier of 15 bits.

    It is a long multiplication. Each round cuts the low bits off the value, and keeps what they carry into the product.
    """
    bits_left = scale.shift - LOW_BITS
    if bits_left < 1:
        raise UnsupportedError(f"the rescaling shift must be over {LOW_BITS}, found {scale.shift}: calibrate it again")
    value, carry = _cut(build, low, None, LOW_BITS, scale.multiplier)
    value = combine(build, Operation.ADD, high, value)
    while bits_left > _LAST_BITS:
        bits = min(bits_left - _LAST_BITS, _LIMB_BITS)
        value, carry = _cut(build, value, carry, bits, scale.multiplier)
        bits_left -= bits
    saturated = combine(build, Operation.ADD, value, 0, "int16")
    total = combine(build, Operation.ADD, combine(build, Operation.MUL, saturated, scale.multiplier), carry)
    shift_right(build, total, bits_left, ofm)


def _cut(build: Builder, value: View, carry: View | None, bits: int, multiplier: int) -> tuple[View, View]:
    """A new value and carry, whose `value * multiplier + carry` is the old one's shifted right and rounded down."""
    top = shift_right(build, value, bits)
    rest = combine(build, Operation.SUB, value, combine(build, Operation.SHL, top, bits))
    total = multiply_by_whole(build, rest, multiplier)
    if carry:
        total = combine(build, Operation.ADD, total, carry)
    return top, shift_right(build, combine(build, Operation.SUB, total, 1 << bits - 1), bits)
