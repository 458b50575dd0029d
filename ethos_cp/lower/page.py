"""The supported-operators page, made from the rows that decide where each operator runs."""

from collections.abc import Iterator, Mapping

from ethos_cp.hw.limits import KernelLimits
from ethos_cp.hw.npu import MAX_EXTENT
from ethos_cp.lower.capabilities import Capabilities
from ethos_cp.lower.machinery.builder import MAX_COMMANDS
from ethos_cp.lower.machinery.rule import Rule

# The U55 and U65 table of Vela 5.2's SUPPORTED_OPS.md, with the limits there that matter most in practice.
VELA_OPERATORS = {
    **dict.fromkeys(
        """ABS ADD BATCH_MATMUL CONCATENATION EXP EXPAND_DIMS FULLY_CONNECTED HARD_SWISH LEAKY_RELU LOGISTIC MIRROR_PAD
        MUL NEG PACK PAD PADV2 PRELU QUANTIZE REDUCE_MAX REDUCE_MIN RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 RESHAPE SLICE
        SPLIT SPLIT_V SQUARED_DIFFERENCE SQUEEZE SUB SUM TANH TILE UNPACK""".split(),  # noqa: SIM905
        "yes",
    ),
    **dict.fromkeys(("CONV_2D", "MAX_POOL_2D"), "strides above 3 only with VALID padding"),
    **dict.fromkeys(("MAXIMUM", "MINIMUM"), "one quantisation throughout"),
    **dict.fromkeys(("LOG", "RSQRT"), "int8, int16"),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), "by 2, 4 or 8"),
    "ARG_MAX": "over at most 127 channels",
    "AVERAGE_POOL_2D": "up to 8x8 and stride 3 with SAME padding",
    "DEPTHWISE_CONV_2D": "strides 1 to 3",
    "ELU": "int8",
    "GELU": "int8, uint8",
    "MEAN": "batch 1; over channels only if a side is 1",
    "REVERSE_V2": "some axes",
    "SOFTMAX": "under 65536 pixels",
    "STRIDED_SLICE": "positive strides, over rows and columns",
    "TRANSPOSE": "sides up to 65536",
    "TRANSPOSE_CONV": "strides 1x1 and 2x2; 2x1 and 1x2 on one row or column",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "no peephole, projection or normalisation",
}


_TOSA = """## TOSA

These give the same bits as the TOSA reference model. They include all that Vela 5.2 takes from TOSA on U55 and U65. The
limits on sizes, kernels and weights at the top of this page hold here too. There is no CPU to fall back on, so any
other operator stops the compile, with its name and a remedy.

- Any chain of elementwise operators from one int8 tensor to another is one table. Comparisons, SELECT, INTDIV and the
  bitwise and logical operators run only inside such a chain, or on constants.
- A 48-bit result must go to a RESCALE, perhaps through a reshape, slice or transpose. No tensor may be bool.
- What does not fuse runs in 32 bits, at several times the cost."""


_U85 = """## Ethos-U85

U85 runs all of the above. The tables below list what it runs besides, or with other types or limits. A tensor may be
bool, a 16-bit input must have a zero point of 0, and a bias fits 32 bits, or {bias_bits} for a 16-bit input.
[Resource variables](firmware.md#models-with-state) go to the NPU too."""


def _introduction(limits: KernelLimits) -> str:
    return f"""# Supported operators

This page is generated from the compiler's own rules: `python -m tools.operator_page` rewrites it.

An operator runs on the NPU only if it gives the same bits there as in TensorFlow Lite Micro, or in LiteRT's reference
kernels where Micro cannot run it. Any other stays on the CPU unchanged, and the summary names the limit that it broke,
the value found and what to change. `--ignore-ops` keeps the operators that it names on the CPU. `--require-npu` fails
if any stay, apart from float conversions at the model's inputs and outputs.

The page describes U55 and U65. [Its last section](#ethos-u85) says how U85 differs.

Operators whose inputs are all constant, such as the SHAPE arithmetic before a reshape, are worked out at compile time.

## What takes no command

| In the model | On the NPU |
|---|---|
| A reshape, slice, split or swap of rows and columns | Its readers use the same buffer with other strides. |
| A concatenation | Its producers write into it, unless a part is an input or is read before the last is made. |
| A PAD before a convolution or a pool | The window pads for itself, if the fill value allows. |
| SPACE_TO_BATCH_ND, a convolution, BATCH_TO_SPACE_ND | One dilated convolution. |
| 8-bit functions of one value, in any chain | One table in the producer, if nothing else reads its result. |
| A ReLU that keeps the scale | The producer's clamp. |
| A QUANTIZE between uint8 and int8 beside a convolution | That convolution's zero point. |

## Limits on every operator

- Feature maps have a fixed shape with no empty axis, and under 2 GiB. A batch of -1 means 1.
- An operator takes at most {MAX_COMMANDS} commands.
- Unless the operator only moves data, each 8-bit or 16-bit feature map has one positive scale, and a zero point that
  fits its type.
- Each side of a feature map is at most {MAX_EXTENT}, once the axes before the last two are folded into rows.
  Convolutions, pools and data movement are cut into parts, so for them this holds only for input channels.
- A depthwise kernel has at most {limits.kernel_area} elements, and one side of at most {limits.kernel_rows}.
  For a pool the figures are {limits.pool_area} and {limits.pool_rows}.
- A filter's absolute weights sum to at most {limits.weight_sum}, and a bias fits {limits.bias_bits} bits.
"""


def supported_operators_page(capabilities: Capabilities, u85: Capabilities) -> str:
    """In Markdown. The first capabilities are those of U55 and U65."""
    by_kind, introduction = capabilities.rules["tflite"], _introduction(capabilities.limits)
    kinds = sorted({*by_kind, *VELA_OPERATORS})
    rules = dict.fromkeys(by_kind[kind] for kind in kinds if kind in by_kind)
    table = [
        "| Operator | Input types | Notes | Vela 5.2 |",
        "|---|---|---|---|",
        *(_row(kind, by_kind.get(kind)) for kind in kinds),
    ]
    sections = ["## Operators", "\n".join(table), "## Limits on each operator"]
    sections += [_limits(rule, ", ".join(rule.kinds)) for rule in rules if rule.limits]
    sections += [*_tosa_sections(capabilities.rules["tosa"]), *_u85_sections(capabilities, u85)]
    return "\n\n".join([introduction.rstrip(), *sections]) + "\n"


def _u85_sections(usual: Capabilities, u85: Capabilities) -> Iterator[str]:
    yield _U85.format(bias_bits=u85.limits.bias_bits)
    for dialect, title in (("tflite", "TFLite"), ("tosa", "TOSA")):
        before = usual.rules[dialect]
        found = (rule for kind, rule in u85.rules[dialect].items() if _shown(rule) != _shown(before.get(kind)))
        names = {rule: rule.names if dialect == "tosa" else ", ".join(rule.kinds) for rule in found}
        rules = sorted(filter(names.get, names), key=names.__getitem__)
        rows = (f"| {names[rule]} | {', '.join(rule.types)} | {rule.note} |" for rule in rules)
        yield "\n".join([f"| {title} operator | Input types | Notes |", "|---|---|---|", *rows])
        for rule in rules:
            if rule.limits and _shown(rule)[2:] != _shown(before.get(rule.kinds[0]))[2:]:
                yield _limits(rule, f"U85, {title}: {names[rule]}")


def _shown(rule: Rule | None) -> tuple[object, ...]:
    return (rule.types, rule.note, [limit.requirement for limit in rule.limits]) if rule else ()


def _tosa_sections(by_kind: Mapping[str, Rule]) -> list[str]:
    rules = sorted((rule for rule in dict.fromkeys(by_kind.values()) if rule.names), key=lambda rule: rule.names)
    rows = (f"| {rule.names} | {', '.join(rule.types)} | {rule.note} |" for rule in rules)
    table = "\n".join(["| Operator | Input types | Notes |", "|---|---|---|", *rows])
    return [_TOSA, table, *(_limits(rule, f"TOSA: {rule.names}") for rule in rules if rule.limits)]


def _row(kind: str, rule: Rule | None) -> str:
    types, note = (", ".join(rule.types), rule.note) if rule else ("none", "Stays on the CPU.")
    return f"| {kind} | {types} | {note} | {VELA_OPERATORS.get(kind, 'no')} |"


def _limits(rule: Rule, title: str) -> str:
    rows = (f"| {limit.requirement} | {limit.fix} |" for limit in rule.limits)
    return "\n".join([f"### {title}", "", "| Limit | If it is broken |", "|---|---|", *rows])
