"""Rules for the operators that do arithmetic without learned filters."""

from ethos_cp.lower.maths import binary, lstm, prelu, reduce, resize, rsqrt, softmax, unary
from ethos_cp.lower.rules import Rule

RULES: tuple[Rule, ...] = (
    *unary.RULES,
    *rsqrt.RULES,
    *binary.RULES,
    *prelu.RULES,
    *softmax.RULES,
    *reduce.RULES,
    *resize.RULES,
    *lstm.RULES,
)
