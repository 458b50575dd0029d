"""Writes docs/operators.md again from the lowering rules."""

from pathlib import Path

from ethos_cp.hw.registry import NPUS
from ethos_cp.hw.u85.npus import as_u85
from ethos_cp.lower import supported_operators_page
from ethos_cp.npu.u55.capabilities import CAPABILITIES
from ethos_cp.npu.u85.capabilities import capabilities_of

U85 = capabilities_of(as_u85(NPUS["ethos-u85-256"]))
PAGE = Path(__file__).parent.parent / "docs/operators.md"

if __name__ == "__main__":
    PAGE.write_text(supported_operators_page(CAPABILITIES, U85), encoding="utf-8")
