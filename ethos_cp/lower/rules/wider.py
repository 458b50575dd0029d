"""The rules for an NPU that also compares, divides, gathers, resizes and multiplies matrices by itself."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from ethos_cp.ir.operators import Resampling
from ethos_cp.lower.machinery.rule import QUANTISED_TYPES, Limit, Rule
from ethos_cp.lower.rules import arg_max, indexed, logic, reduce, resampling
from ethos_cp.lower.rules.binary import NO_INT32_PRODUCT, RuleBody, or_plain
from ethos_cp.lower.rules.computed_filters import PLAIN_CHANNELS, or_computed
from ethos_cp.lower.rules.convolution import CONSTANT_FILTERS
from ethos_cp.lower.rules.matmul import COMPUTED_SUMS, WIDE_TERMS
from ethos_cp.lower.rules.tosa import tosa_rules

_INTEGERS = (*QUANTISED_TYPES, "int32")
_MOVED = (*_INTEGERS, "bool")
_MOVES = """BROADCAST_TO CONCATENATION DEPTH_TO_SPACE EXPAND_DIMS GATHER_ND MIRROR_PAD PACK PAD PADV2 RESHAPE
    REVERSE_V2 SLICE SPACE_TO_DEPTH SPLIT SPLIT_V SQUEEZE STRIDED_SLICE TILE TRANSPOSE UNPACK"""


def wider_tflite_rules(shared: Mapping[str, Rule]) -> Iterator[Rule]:
    def changed(kind: str, without: Collection[Limit] = (), **fields: Any) -> Rule:
        limits = tuple(limit for limit in shared[kind].limits if limit not in without)
        return replace(replace(shared[kind], limits=limits), **fields)

    yield from logic.RULES
    yield from indexed.RULES
    yield from (replace(rule, types=_MOVED) for rule in dict.fromkeys(map(shared.__getitem__, _MOVES.split())))
    yield changed("MUL", [NO_INT32_PRODUCT], lower=or_plain(shared["MUL"].lower))
    for kind in ("CONV_2D", "DEPTHWISE_CONV_2D"):
        yield _with_computed_filters(replace(shared[kind], lower=or_computed(shared[kind].lower)))
    yield changed("MAXIMUM", types=_INTEGERS)
    yield changed("BATCH_MATMUL", [WIDE_TERMS])
    yield changed(
        "CAST", lower=logic.lower_cast(shared["CAST"].lower), limits=(), types=_MOVED, output_types=(*_MOVED, "int64")
    )
    lower, limits = indexed.lower_gather(shared["GATHER"].lower), (shared["GATHER"].limits[0], indexed.INDEX_TYPE)
    yield changed(
        "GATHER", lower=lower, limits=limits, types=_MOVED, note="The indices may be computed, and must be in range."
    )
    yield changed("ARG_MAX", lower=arg_max.lower_by_pool)
    yield changed("REDUCE_MAX", lower=reduce.lower_by_pool, types=_INTEGERS)
    yield changed("REDUCE_MAX", lower=reduce.lower_by_pool, types=("bool",), kinds=("REDUCE_ANY", "REDUCE_ALL"))
    for kind in Resampling.KINDS:
        yield changed(kind, lower=resampling.lower_resize, note="Any sizes, down to a sixteenth.")


def wider_tosa_rules(shared: Mapping[str, Rule]) -> Iterator[Rule]:
    """`shared` are those above."""
    signed = ("int8", "int16", "int32")
    anything = (*signed, "bool")

    def own(kinds: str, lower: RuleBody, types: tuple[str, ...], note: str = "", names: str = "") -> Rule:
        return Rule(
            tuple(kinds.split()), lower, (), None, types, anything, False, note, names or kinds.replace(" ", ", ")
        )

    for rule in tosa_rules(shared):
        if "CAST" in rule.kinds or rule.kinds[0] in (*_MOVES.split(), "GATHER"):
            yield replace(rule, limits=(), types=anything, output_types=anything)
        elif CONSTANT_FILTERS in rule.limits:
            yield _with_computed_filters(rule)
        elif rule.kinds[0].endswith("SHIFT"):
            continue
        elif "REDUCE_MAX" in rule.kinds:
            yield replace(rule, types=signed)
        else:
            yield replace(rule, limits=tuple(limit for limit in rule.limits if limit is not WIDE_TERMS))
    yield own("EQUAL GREATER GREATER_EQUAL", logic.lower_comparison, signed)
    yield own("SELECT", logic.lower_select, anything)
    yield own("BITWISE_AND BITWISE_OR BITWISE_XOR BITWISE_NOT", logic.lower_bitwise, signed)
    yield own("LOGICAL_AND LOGICAL_OR LOGICAL_XOR LOGICAL_NOT", logic.lower_bitwise, ("bool",))
    yield own("ARITHMETIC_RIGHT_SHIFT", logic.lower_arithmetic_shift, signed)
    yield own("LOGICAL_LEFT_SHIFT", logic.lower_left_shift, signed)
    yield own("LOGICAL_RIGHT_SHIFT", logic.lower_logical_shift, signed)
    yield own("INTDIV", logic.lower_division, ("int32",))
    yield own("REDUCE_ANY REDUCE_ALL", reduce.lower_by_pool, anything)
    yield own("SCATTER", indexed.lower_scatter, signed)


def _with_computed_filters(rule: Rule) -> Rule:
    limits = (*(limit for limit in rule.limits if limit is not CONSTANT_FILTERS), PLAIN_CHANNELS, COMPUTED_SUMS)
    return replace(rule, limits=limits, note=f"{rule.note} The weights and bias may be computed.")
