"""One rule for each operator: when the NPU can run it exactly, and the kernels that do."""

from collections.abc import Mapping
from types import MappingProxyType

from ethos_cp.lower.machinery.rule import Rule
from ethos_cp.lower.rules import (
    arg_max,
    binary,
    convolution,
    lstm,
    matmul,
    movement,
    padding,
    pooling,
    prelu,
    reduce,
    resize,
    rsqrt,
    softmax,
    transpose_conv,
    unary,
)
from ethos_cp.lower.rules.tosa import tosa_rules
from ethos_cp.lower.rules.wider import wider_tflite_rules, wider_tosa_rules

_LAYERS = (convolution, transpose_conv, matmul, pooling, lstm)
_ARITHMETIC = (unary, rsqrt, binary, prelu, softmax, reduce, arg_max, resize)
_MODULES = (*_LAYERS, *_ARITHMETIC, movement, padding)

_TFLITE = {kind: rule for module in _MODULES for rule in module.RULES for kind in rule.kinds}
_TOSA = {kind: rule for rule in tosa_rules(_TFLITE) for kind in rule.kinds}

RULES: Mapping[str, Mapping[str, Rule]] = MappingProxyType({"tflite": _TFLITE, "tosa": _TOSA})

_WIDER_TFLITE = _TFLITE | {kind: rule for rule in wider_tflite_rules(_TFLITE) for kind in rule.kinds}
_WIDER_TOSA = {kind: rule for rule in wider_tosa_rules(_WIDER_TFLITE) for kind in rule.kinds}
WIDER_RULES: Mapping[str, Mapping[str, Rule]] = MappingProxyType({"tflite": _WIDER_TFLITE, "tosa": _WIDER_TOSA})
