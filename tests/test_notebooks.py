import re
from pathlib import Path

import pytest

import ethos_cp

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("name", ["fit_a_budget", "against_vela", "inside_a_solve"])
def test_a_notebook_runs_on_the_public_api_and_draws(name, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebook = nbformat.read(ROOT / f"notebooks/{name}.ipynb", as_version=4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    source = "\n".join(cell.source for cell in code)
    assert set(re.findall(r"ethos_cp\.(\w+)", source)) <= set(ethos_cp.__all__)
    if not all((ROOT / table).exists() for table in re.findall(r"results/[\w/]+\.csv", source)):
        pytest.skip("run the benchmark first")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    nbclient.execute(notebook, cwd=str(ROOT / "notebooks"))
    assert any("image/png" in output.get("data", {}) for cell in code for output in cell.outputs)
