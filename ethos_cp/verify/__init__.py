"""Shows that a compiled file computes the same bits as its source, or says where it does not."""

from ethos_cp.verify.cut import cut_at, without_softmax
from ethos_cp.verify.reference import Reference, run_reference
from ethos_cp.verify.verdict import Verdict, judge, verify

__all__ = ["Reference", "Verdict", "cut_at", "judge", "run_reference", "verify", "without_softmax"]
