"""Writes docs/operators.md again from the lowering rules."""

from pathlib import Path

from ethos_cp.lower import supported_operators_page
from ethos_cp.npu.u55.capabilities import CAPABILITIES

PAGE = Path(__file__).parent.parent / "docs/operators.md"

if __name__ == "__main__":
    PAGE.write_text(supported_operators_page(CAPABILITIES), encoding="utf-8")
