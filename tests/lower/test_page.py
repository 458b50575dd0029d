from pathlib import Path

from ethos_cp.hw.registry import NPUS
from ethos_cp.hw.u85.npus import as_u85
from ethos_cp.lower import supported_operators_page
from ethos_cp.lower.page import VELA_OPERATORS
from ethos_cp.lower.rules import RULES
from ethos_cp.npu.u55.capabilities import CAPABILITIES
from ethos_cp.npu.u85.capabilities import capabilities_of

U85 = capabilities_of(as_u85(NPUS["ethos-u85-256"]))
PAGE = Path(__file__).parents[2] / "docs" / "operators.md"


def test_the_page_in_the_docs_is_current():
    assert PAGE.read_text() == supported_operators_page(CAPABILITIES, U85), "run: python -m tools.operator_page"


def test_every_operator_of_vela_has_a_rule():
    assert len(VELA_OPERATORS) == 55
    assert set(VELA_OPERATORS) <= set(RULES["tflite"])
