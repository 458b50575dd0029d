"""The rules for the operators that TOSA's dialect leaves. Most lower as TFLite's do, with other types and limits.

TOSA's checks have passed by now, so shapes agree. There is no CPU, so 32-bit data stays on the NPU too.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from ethos_cp.lower.machinery.rule import Limit, Rule, constant
from ethos_cp.lower.rules import integers, matmul, transpose_conv
from ethos_cp.lower.rules.binary import RuleBody
from ethos_cp.lower.rules.convolution import CONSTANT_FILTERS

_NARROW = ("int8", "int16")
_ANY = (*_NARROW, "int32")
_FUSED = "With the RESCALE after it, in one kernel."
_MOVES = {
    "CONCATENATION": "CONCAT",
    "GATHER": "GATHER",
    "PADV2": "PAD",
    "RESHAPE": "RESHAPE, IDENTITY",
    "REVERSE_V2": "REVERSE",
    "SLICE": "SLICE",
    "STRIDED_SLICE": "",
    "TILE": "TILE",
    "TRANSPOSE": "TRANSPOSE",
}


def tosa_rules(shared: Mapping[str, Rule]) -> Iterator[Rule]:
    def like(kinds: str, names: str, types: tuple[str, ...], *limits: Limit, note: str = "") -> Rule:
        rule = shared[kinds.split()[0]]
        return Rule(tuple(kinds.split()), rule.lower, limits, rule.feature_maps, types, _ANY, False, note, names)

    def own(kinds: str, names: str, lower: RuleBody, types: tuple[str, ...], note: str = "") -> Rule:
        return Rule(tuple(kinds.split()), lower, (), None, types, _ANY, False, note, names)

    yield like("CONV_2D", "CONV2D, CONV3D", _NARROW, CONSTANT_FILTERS, note=f"Any stride, dilation and batch. {_FUSED}")
    yield like("DEPTHWISE_CONV_2D", "DEPTHWISE_CONV2D", _NARROW, CONSTANT_FILTERS, note=f"Any multiplier. {_FUSED}")
    note = "A 1x1 kernel on 1x1 images, as for `nn.Linear`. Its weights may be computed."
    yield like("FULLY_CONNECTED", "CONV2D", _NARROW, matmul.COMPUTED_SUMS, note=note)
    limits = constant("weights and bias", 1, 3), *transpose_conv.STRIDES
    yield like("TRANSPOSE_CONV", "TRANSPOSE_CONV2D", _NARROW, *limits, note=f"The two strides may differ. {_FUSED}")
    yield like("BATCH_MATMUL", "MATMUL", _NARROW, matmul.WIDE_TERMS, note="Either side may be computed.")
    yield like("AVERAGE_POOL_2D MAX_POOL_2D", "AVG_POOL2D, MAX_POOL2D", _NARROW, note="Any stride, padding and batch.")
    note = "With the RESCALEs around it, in one kernel for 8 bits. Two 16-bit inputs with unequal scales take five."
    yield like("ADD SUB", "ADD, SUB, NEGATE", _ANY, note=note)
    yield like("MUL", "MUL", _ANY, note="With the RESCALEs around it, in one kernel.")
    yield like("MAXIMUM MINIMUM", "MAXIMUM, MINIMUM", _ANY)
    yield like("QUANTIZE", "RESCALE, CLAMP", _ANY, note="Either rounding, and unsigned ends.")
    yield own("QUANTIZE_CHANNELS", "RESCALE", integers.lower_channel_scales, _ANY, "With a scale for each channel.")
    yield like("CAST", "CAST", _ANY)
    yield own(
        "TABLE", "TABLE", integers.lower_table, _NARROW, "In 16 bits it is free with the RESCALE by 1/128 after it."
    )
    yield own("ABS CLZ", "ABS, CLZ", integers.lower_unary_32, ("int32",))
    yield own("LOGICAL_LEFT_SHIFT", "LOGICAL_LEFT_SHIFT", integers.lower_left_shift, _ANY)
    shift = own("ARITHMETIC_RIGHT_SHIFT", "ARITHMETIC_RIGHT_SHIFT", integers.lower_right_shift, _ANY)
    yield replace(shift, limits=(integers.ROUNDS_OR_IS_CONSTANT,))
    yield like("SUM", "REDUCE_SUM", _ANY, note="With the RESCALEs around it, in one kernel.")
    yield like("REDUCE_MAX REDUCE_MIN", "REDUCE_MAX, REDUCE_MIN", _NARROW, *shared["REDUCE_MAX"].limits[2:])
    yield like("ARG_MAX", "ARGMAX", _NARROW, *shared["ARG_MAX"].limits[1:2], note="Over any axis.")
    note = "A bilinear one needs outputs on sixteenths of an input, and a RESCALE that only divides by its gain."
    yield like("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", "RESIZE", _NARROW, note=note)
    for kind, names in _MOVES.items():
        yield like(kind, names, _ANY, *[constant("the indices", 1)] * (kind == "GATHER"))
