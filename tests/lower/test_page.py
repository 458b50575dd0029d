from pathlib import Path

from ethos_cp.lower import supported_operators_page
from ethos_cp.lower.page import VELA_OPERATORS
from ethos_cp.lower.rules import RULES
from ethos_cp.npu.u55.capabilities import CAPABILITIES

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"


def test_the_page_in_the_docs_is_current():
    assert PAGE.read_text() == supported_operators_page(CAPABILITIES), "run: python -m tools.operator_page"


def test_every_operator_of_vela_has_a_rule():
    assert len(VELA_OPERATORS) == 55
    assert set(VELA_OPERATORS) <= set(RULES["tflite"])
